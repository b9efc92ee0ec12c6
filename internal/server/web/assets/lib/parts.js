// The pieces that several views have.
import { h } from "./dom.js";
import { number, word } from "./format.js";
/** @import { Page } from "./page.js" */

/** @typedef {{key: string, class?: string, onclick?: () => void, cells: Content[]}} Row */

const tones = {
  good: ["ready", "succeeded", "idle"],
  busy: ["running", "busy", "borrowing", "starting", "connecting"],
  warn: ["waiting", "paused", "pending", "away", "draining", "suspect", "evicted", "requeued", "lost", "returning", "retiring", "cancelling", "evicting", "stopping", "stopped"],
  bad: ["failed", "faulty", "down", "set-aside", "failing", "worker gone", "over its limit"],
};

/** @param {string} state */
export const tone = (state) => Object.entries(tones).find(([, states]) => states.includes(state))?.[0] ?? "quiet";

/** @param {string} state */
export const pill = (state) => h("span.pill", { class: tone(state) }, state);

/** stateOf returns the word for the state of a job or a stage, which may be on its way to an end. @param {api.Job | api.Stage} run */
export const stateOf = ({ state, desiredState }) => (desiredState ? (desiredState === "STATE_CANCELLED" ? "cancelling" : "stopping") : word(state));

/** @param {string} title @param {Content[]} beside */
export const heading = (title, ...beside) => h(".heading", null, h("h1", null, title), beside);

/** @param {string} title @param {Content} tools @param {Content[]} body */
export const card = (title, tools, ...body) =>
  h("section.card", { "aria-label": title }, h("header", null, h("h2", null, title), h(".tools", null, tools)), body);

/** @param {string} title @param {Content[]} advice */
export const empty = (title, ...advice) => h(".empty", null, h("strong", null, title), h("p", null, advice));

/** @param {string} label @param {Content} value @param {Content} [note] */
export const figure = (label, value, note) => h(".figure", null, h("dt", null, label), h("dd", null, h("b", null, value), h("small", null, note)));

/** @param {string} id @param {Content[]} children */
export const jobLink = (id, ...children) => h("a", { href: `#/jobs/${id}` }, children);

/**
 * table takes each column's title, with a class after a bar: "Tasks|numeric". Any other value is a chart's title.
 * @param {string} label
 * @param {Content[]} columns
 * @param {Row[]} rows
 */
export function table(label, columns, rows) {
  /** @type {[Content, string?][]} */
  const head = columns.map((column) => (typeof column === "string" ? [column.split("|")[0], column.split("|")[1]] : [column, "chart"]));
  const titles = head.map(([title]) => (typeof title === "string" ? title : null));
  return h(".scroller", { tabindex: 0, role: "group", "aria-label": label },
    h("table", null,
      h("thead", null, h("tr", null, head.map(([title, kind]) => h("th", { scope: "col", class: kind }, title)))),
      h("tbody", null, rows.map(({ cells, ...props }) => h("tr", props, cells.map((cell, i) => h("td", { class: head[i][1], "data-label": titles[i] }, cell)))))));
}

/**
 * records is a table that never scrolls sideways: where it would not fit, each row becomes a block, with each value beside its
 * column's title. The class "unlabelled" leaves that title out, and "whole-row" gives a value a line of its own.
 * @type {typeof table}
 */
export const records = (label, columns, rows) => h(".records", null, table(label, columns, rows));

/**
 * meter draws parts, each as [class, amount], of a whole. Its text must stand beside it.
 * @param {number} whole
 * @param {[string, number][]} parts
 */
export const meter = (whole, ...parts) =>
  h(".meter", { "aria-hidden": true }, parts.map(([kind, part]) => part > 0 && h("i", { class: kind, "--part": Math.min(1, part / whole) })));

/** progress shows a job's or a stage's tasks by state. @param {api.Counts} counts */
export function progress(counts = {}) {
  const parts = /** @type {const} */ (["succeeded", "failed", "cancelled", "running", "waiting"]).map((state) => ({ state, tasks: Number(counts[state] ?? 0) }));
  const total = parts.reduce((sum, { tasks }) => sum + tasks, 0);
  const words = parts.filter(({ tasks }) => tasks).map(({ state, tasks }) => `${number(tasks)} ${state}`).join(", ");
  return h(".progress.tasks", { role: "img", title: words, "aria-label": words },
    meter(total, ...parts.slice(0, -1).map(({ state, tasks }) => /** @type {[string, number]} */ ([tone(state), tasks]))),
    h("span", null, `${number(counts.succeeded)} / ${number(total)}`));
}

/**
 * choice is a row of radio buttons, each given as [value, label].
 * @param {string} label
 * @param {string[][]} options
 * @param {string} current
 * @param {(value: string) => void} choose
 */
export const choice = (label, options, current, choose) =>
  h(".choice", { role: "radiogroup", "aria-label": label }, options.map(([value, text]) =>
    h("label", { key: value }, h("input.unseen", { type: "radio", name: label, value, checked: value === current, onchange: () => choose(value) }), text)));

/** @param {string} label @param {boolean} checked @param {(checked: boolean) => void} change */
export const toggle = (label, checked, change) =>
  h("label.toggle", null, h("input", { type: "checkbox", checked, onchange: (event) => change(event.target.checked) }), label);

/** The most characters in a search. */
export const maxSearch = 200;

/** @param {string} label @param {string} value @param {(value: string) => void} change */
export const search = (label, value, change) =>
  h("input", { type: "search", placeholder: label, "aria-label": label, "aria-keyshortcuts": "/", maxlength: maxSearch, value, oninput: (event) => change(event.target.value) });

/**
 * pager takes each button as [label, action]. One without an action can keep the focus, and does nothing.
 * @param {Content} place
 * @param {[string, (() => void) | false | undefined][]} buttons
 */
export const pager = (place, ...buttons) =>
  buttons.some(([, action]) => action) && h(".pager", null, h("span", null, place),
    buttons.map(([label, action]) => h("button", { type: "button", "aria-disabled": !action, onclick: action || null }, label)));

/**
 * pagesBack pages through a list that goes from the newest id down, by the filter "before".
 * @param {Page} page
 * @param {{id: string}[]} [items]
 * @param {boolean} [more]
 */
export const pagesBack = (page, items, more) =>
  pager("", ["Newest", !!page.id("before") && (() => page.set({ before: "" }))], ["Older", more && (() => page.set({ before: items?.at(-1)?.id }))]);
