// Views describe what they show with h, and draw changes only what differs, so that
// focus, scroll and selection outlast an update. A string only ever becomes a text node.

// h describes an element, named as "tag.class.class". In props, "on…" is a handler,
// "--…" a CSS variable, and "key" tells siblings apart as they come and go.
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { key, ...rest } = props ?? {};
  rest.class = [...classes, rest.class].filter(Boolean).join(" ") || null;
  return { tag: tag || "div", key, props: rest, children };
}

const drawn = new WeakMap(); // each node's identity among its siblings, and its props

// draw makes parent's children match. One that is null or false leaves its place empty,
// so that the others keep theirs.
export function draw(parent, ...children) {
  const old = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.id, node]));
  const nodes = [];
  for (const [id, child] of identified(children, "")) {
    const node = old.get(id) ?? (child.tag ? document.createElement(child.tag) : document.createTextNode(""));
    old.delete(id);
    if (child.tag) {
      draw(node, ...child.children);
      setProps(node, drawn.get(node)?.props ?? {}, child.props);
    } else if (node.data !== String(child)) {
      node.data = child;
    }
    drawn.set(node, { id, props: child.props });
    nodes.push(node);
  }
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) {
    if (!kept.has(node)) node.remove();
  }
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function* identified(children, path) {
  for (const [place, child] of children.entries()) {
    if (Array.isArray(child)) yield* identified(child, `${path}${place}/`);
    else if (child || child === 0) yield [`${path}${child.key === undefined ? place : `=${child.key}`} ${child.tag}`, child];
  }
}

function setProps(element, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    const value = after[name] ?? null;
    if (value === (before[name] ?? null)) continue;
    if (name.startsWith("on") || name === "value" || name === "checked") element[name] = value;
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name.startsWith("aria-") && value !== null) element.setAttribute(name, value);
    else if (value === null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
}

// announce tells a screen reader of a change.
export function announce(text) {
  document.getElementById("announcer").textContent = text;
}
