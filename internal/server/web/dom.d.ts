// What assets/lib/dom.js draws. JSDoc cannot state a type that holds itself.

type Content = Tag | string | number | false | null | undefined | Content[];

interface Tag {
  tag: string;
  key: Props[string];
  props: Props;
  children: Content[];
}

type Props = Record<string, string | number | boolean | null | undefined | ((event: KeyboardEvent & PointerEvent & { target: HTMLInputElement; currentTarget: HTMLElement }) => void)>;
