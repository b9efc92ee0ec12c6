// Plots. Their marks are SVG that stretches to any size, and their words are HTML, so nothing is measured.
import { h } from "./dom.js";
/** @import { Page } from "./page.js" */
/** @import { Scale } from "./scales.js" */

/** @typedef {[number, number]} Place from the left and from the bottom, each from 0 to 1 */

// Cursor is the stop of a plot that the reader has chosen, by pointer, finger or arrow keys.
export class Cursor {
  #page;
  /** @type {number | null} */
  #index = null;

  /** @param {Page} page */
  constructor(page) {
    this.#page = page;
  }

  /** Whether the reader has chosen any. */
  get moved() {
    return this.#index !== null;
  }

  /** among returns the chosen one of so many stops, which is at first the last. @param {number} stops */
  among(stops) {
    return Math.max(0, Math.min(this.#index ?? Infinity, stops - 1));
  }

  /** @param {number} index @param {number} stops */
  move(index, stops) {
    const before = this.#index;
    this.#index = Math.max(0, Math.min(index, stops - 1));
    if (this.#index !== before) this.#page.redraw();
  }
}

/**
 * plot draws marks between two axes. To the keyboard and to a screen reader it is a slider over its stops.
 * @param {object} plot
 * @param {string} plot.label
 * @param {Scale} plot.x
 * @param {Scale} plot.y
 * @param {Content} plot.marks
 * @param {(Place | [number])[]} plot.stops points, or whole columns, from left to right
 * @param {Cursor} plot.cursor
 * @param {string} plot.reading what there is at the cursor, which the view must also show
 */
export function plot({ label, x, y, marks, stops, cursor, reading }) {
  const index = cursor.among(stops.length);
  const [left, bottom] = stops[index] ?? [];
  /** @param {KeyboardEvent} event */
  const step = (event) => {
    const far = stops.length;
    const by = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -Math.ceil(far / 10), PageUp: Math.ceil(far / 10), Home: -far, End: far }[event.key];
    if (!by || event.altKey || event.metaKey) return;
    event.preventDefault();
    cursor.move(index + by, stops.length);
  };
  /** @param {PointerEvent & {currentTarget: HTMLElement}} event */
  const point = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const distances = stops.map(([x, y]) => Math.hypot(box.left + x * box.width - event.clientX, y === undefined ? 0 : box.bottom - y * box.height - event.clientY));
    cursor.move(distances.indexOf(Math.min(...distances)), stops.length);
  };
  return h(".plot", { "--letters": Math.max(2, ...y.ticks.map(({ label }) => label.length)) },
    h(".y-axis", { "aria-hidden": true }, y.ticks.map(({ at, label }) => h("span", { "--at": at }, label))),
    h(".plot-area", {
      role: "slider", tabindex: 0, "aria-label": label, "aria-valuemin": 1, "aria-valuemax": stops.length, "aria-valuenow": index + 1, "aria-valuetext": reading,
      onkeydown: step, onpointerdown: point, onpointermove: point,
    },
    y.ticks.map(({ at }) => h("i.rule", { "--at": at })),
    canvas(marks),
    left !== undefined && h("i.cursor", { class: `${bottom === undefined ? "column" : "ring"}${cursor.moved ? " moved" : ""}`, "--x": left, "--y": bottom })),
    xAxis(x));
}

/** xAxis moves a label at either end inwards, so that it is whole. @param {Scale} scale */
export const xAxis = ({ ticks }) =>
  h(".x-axis", { "aria-hidden": true, class: ticks.length > 2 && ticks.map(({ label }) => label).join("  ").length > 32 && "crowded", "--ticks": ticks.length },
    ticks.map(({ at, label }) => h("span", { "--at": at, "--anchor": at < 0.06 || at > 0.94 ? at : 0.5 }, label)));

/** canvas holds paths, in a square of 1,000 that is stretched over its parent. @param {Content[]} paths */
export const canvas = (...paths) => h("svg.canvas", { viewBox: "0 0 1000 1000", preserveAspectRatio: "none", "aria-hidden": true }, paths);

/** @param {Place} place */
const xy = ([x, y]) => `${(1000 * x).toFixed(1)} ${(1000 - 1000 * y).toFixed(1)}`;

/** @param {Place | undefined} place */
const exists = (place) => place?.every(Number.isFinite);

/** line breaks where a place is not finite. One that stands alone is a dot. @param {string} kind @param {Place[]} places */
export const line = (kind, places) =>
  h("path.line", { class: kind, d: places.map((place, i) => (!exists(place) ? "" : exists(places[i - 1]) ? `L${xy(place)}` : `M${xy(place)}h0`)).join("") });

/** @param {string} kind @param {Place[]} places */
export const dots = (kind, places) => h("path.dots", { class: kind, d: places.filter(exists).map((place) => `M${xy(place)}h0`).join("") });

/** shapes fills each outline. @param {string} kind @param {Place[][]} outlines */
export const shapes = (kind, outlines) => h("path.shape", { class: kind, d: outlines.map((places) => `M${places.map(xy).join("L")}Z`).join("") });

/**
 * menu chooses one of any number of options, each given as [value, label].
 * @param {string} label
 * @param {string[][]} options
 * @param {string} current
 * @param {(value: string) => void} choose
 */
export const menu = (label, options, current, choose) =>
  h("select", { "aria-label": label, value: current, onchange: (event) => choose(event.target.value) },
    options.map(([value, text]) => h("option", { key: value, value }, text)));
