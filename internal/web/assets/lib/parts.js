// The pieces that several views have.
import { h } from "./dom.js";
import { number } from "./format.js";

const tones = {
  good: ["ready", "succeeded", "idle"],
  busy: ["running", "busy", "borrowing", "starting", "connecting"],
  warn: ["waiting", "paused", "pending", "away", "draining", "evicted", "lost", "returning", "retiring"],
  bad: ["failed", "faulty", "down", "set-aside", "failing"],
};

export const tone = (state) => Object.keys(tones).find((name) => tones[name].includes(state)) ?? "quiet";

export const pill = (state) => h("span.pill", { class: tone(state) }, state);

export const heading = (title, ...beside) => h(".heading", null, h("h1", null, title), beside);

export const card = (title, tools, ...body) =>
  h("section.card", { "aria-label": title }, h("header", null, h("h2", null, title), h(".tools", null, tools)), body);

export const empty = (title, ...advice) => h(".empty", null, h("strong", null, title), h("p", null, advice));

export const figure = (label, value, note) => h(".figure", null, h("dt", null, label), h("dd", null, h("b", null, value), h("small", null, note)));

export const jobLink = (id, ...children) => h("a", { href: `#/jobs/${id}` }, children);

// table takes each column's title, with a class after a bar: "Tasks|numeric". Any other value is a chart's title.
export function table(label, columns, rows) {
  const head = columns.map((column) => (typeof column === "string" ? column.split("|") : [column, "chart"]));
  return h(".scroller", { tabindex: 0, role: "group", "aria-label": label },
    h("table", null,
      h("thead", null, h("tr", null, head.map(([title, kind]) => h("th", { scope: "col", class: kind }, title)))),
      h("tbody", null, rows.map(({ cells, ...props }) => h("tr", props, cells.map((cell, i) => h("td", { class: head[i][1] }, cell)))))));
}

// meter draws parts, each as [class, amount], of a whole. Its text must stand beside it.
export const meter = (whole, ...parts) =>
  h(".meter", { "aria-hidden": true }, parts.map(([kind, part]) => part > 0 && h("i", { class: kind, "--part": Math.min(1, part / whole) })));

// progress shows a job's or a stage's tasks by state.
export function progress(counts = {}) {
  const parts = ["succeeded", "failed", "cancelled", "running", "waiting"].map((state) => [state, Number(counts[state] ?? 0)]);
  const total = parts.reduce((sum, [, tasks]) => sum + tasks, 0);
  const words = parts.filter(([, tasks]) => tasks).map(([state, tasks]) => `${number(tasks)} ${state}`).join(", ");
  return h(".progress", { role: "img", title: words, "aria-label": words },
    meter(total, ...parts.slice(0, -1).map(([state, tasks]) => [tone(state), tasks])),
    h("span", null, `${number(parts[0][1])} / ${number(total)}`));
}

// choice is a row of radio buttons, each given as [value, label].
export const choice = (label, options, current, choose) =>
  h(".choice", { role: "radiogroup", "aria-label": label }, options.map(([value, text]) =>
    h("label", { key: value }, h("input.unseen", { type: "radio", name: label, value, checked: value === current, onchange: () => choose(value) }), text)));

export const toggle = (label, checked, change) =>
  h("label.toggle", null, h("input", { type: "checkbox", checked, onchange: (event) => change(event.target.checked) }), label);

export const search = (label, value, change) =>
  h("input", { type: "search", placeholder: label, "aria-label": label, "aria-keyshortcuts": "/", maxlength: 200, value, oninput: (event) => change(event.target.value) });

// pager takes each button as [label, action]. One without an action can keep the focus, and does nothing.
export const pager = (place, ...buttons) =>
  buttons.some(([, action]) => action) && h(".pager", null, h("span", null, place),
    buttons.map(([label, action]) => h("button", { type: "button", "aria-disabled": !action, onclick: action || null }, label)));

// pagesBack pages through a list that goes from the newest id down, by the filter "before".
export const pagesBack = (page, items, more) =>
  pager("", ["Newest", page.get("before") && (() => page.set({ before: "" }))], ["Older", more && (() => page.set({ before: items.at(-1).id }))]);
