// Views describe what they show with h, and draw changes only what differs, so that
// focus, scroll and selection outlast an update. A string only ever becomes a text node.

/**
 * h describes an element. In props, "on…" is a handler, "--…" a CSS variable, and "key" tells siblings apart as they come and go.
 * @param {string} selector as "tag.class.class"
 * @param {Props | null} [props]
 * @param {Content[]} children
 * @returns {Tag}
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { key, ...rest } = props ?? {};
  rest.class = [...classes, rest.class].filter(Boolean).join(" ") || null;
  return { tag: tag || "div", key, props: rest, children };
}

/** Each node's identity among its siblings, and its props. @type {WeakMap<Node, {id: string, props: Props}>} */
const drawn = new WeakMap();

/**
 * draw makes parent's children match. One that is null or false leaves its place empty, so that the others keep theirs.
 * @param {Element} parent
 * @param {Content[]} children
 */
export function draw(parent, ...children) {
  const old = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.id, node]));
  const nodes = [];
  for (const [id, child] of identified(children, "")) {
    const node = typeof child === "string" ? drawText(old.get(id), unambiguous(child)) : drawTag(old.get(id), child);
    old.delete(id);
    drawn.set(node, { id, props: typeof child === "string" ? {} : child.props });
    nodes.push(node);
  }
  /** @type {Set<Node>} */
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) {
    if (!kept.has(node)) node.remove();
  }
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * unambiguous spells out the characters that reorder text, as the command line does. With them a file named "gnp.exe" could read as "exe.png".
 * @param {string} text
 */
const unambiguous = (text) => text.replace(/\p{Bidi_Control}/gu, (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** @param {Node | undefined} old @param {string} text */
function drawText(old, text) {
  const node = old instanceof Text ? old : new Text();
  if (node.data !== text) node.data = text;
  return node;
}

/** @param {Node | undefined} old @param {Tag} tag */
function drawTag(old, { tag, props, children }) {
  const element = old instanceof HTMLElement || old instanceof SVGElement ? old : create(tag);
  draw(element, children);
  setProps(element, drawn.get(element)?.props ?? {}, props);
  return element;
}

/** @param {string} tag */
const create = (tag) => (tag === "svg" || tag === "path" ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag));

/** @param {Content[]} children @param {string} path @returns {Generator<[string, Tag | string]>} */
function* identified(children, path) {
  for (const [place, child] of children.entries()) {
    if (!child && child !== 0) continue;
    if (typeof child !== "object") yield [`${path}${place}`, String(child)];
    else if ("tag" in child) yield [`${path}${child.key === undefined ? place : `=${child.key}`} ${child.tag}`, child];
    else yield* identified(child, `${path}${place}/`);
  }
}

/** @param {HTMLElement | SVGElement} element @param {Props} before @param {Props} after */
function setProps(element, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    const value = after[name] ?? null;
    if (value === (before[name] ?? null)) continue;
    if (name.startsWith("on") || name === "value" || name === "checked") Reflect.set(element, name, value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value ?? ""));
    else if (name.startsWith("aria-") && value !== null) element.setAttribute(name, String(value));
    else if (value === null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
}

/** frame returns one of the elements of index.html. @param {"top" | "outage" | "view" | "announcer"} id */
export const frame = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** announce tells a screen reader of a change. @param {string} text */
export function announce(text) {
  frame("announcer").textContent = text;
}
