// The course of one value, for each task on the page of results.
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { resultName } from "../lib/format.js";
import { card, empty, toggle } from "../lib/parts.js";
import { Cursor, dots, line, menu, plot } from "../lib/plot.js";
import { complaintOf, Query } from "../lib/query.js";
import { brief, linear, logarithmic } from "../lib/scales.js";
/** @import { Page } from "../lib/page.js" */
/** @import { Place } from "../lib/plot.js" */

/** @typedef {{name: string, params: string, colour: string, steps: number[], numbers: number[]}} Curve */

/** seriesColour is the class of the row at a place on the page. @param {number} place */
export const seriesColour = (place) => `series-${place}`;

/**
 * plottedValue returns the value that the plots show: the one that was chosen, or that the table is sorted by, or else the first number.
 * One that the rows have only as text, such as a checkpoint's name, must be chosen.
 * @param {Page} page
 * @param {api.ResultsHeader} header
 * @param {api.TaskResult[]} rows
 */
export function plottedValue(page, { values = [] }, rows) {
  const cells = Map.groupBy(rows.flatMap((row) => row.values ?? []), ({ name }) => name);
  const guesses = [page.get("sort").match(/^-?values\.(.*)/s)?.[1], "loss", ...values.filter((name) => !["step", "epoch"].includes(name))];
  const numbers = [...guesses, ...values].filter((name) => !cells.get(name)?.every(({ text }) => text !== undefined));
  return [page.get("y"), ...numbers].find((name) => name && values.includes(name)) ?? values[0];
}

/**
 * @param {Page} page
 * @returns {(job: api.Job, header: api.ResultsHeader, rows: api.TaskResult[]) => Content}
 */
export function curvesCard(page) {
  const query = new Query(page, (/** @type {api.ListSeriesRequest[]} */ requests) => Promise.all(requests.map((request) => call("Result/ListSeries", request))), 3000);
  const cursor = new Cursor(page);
  return (job, header, rows) => {
    const value = plottedValue(page, header, rows);
    const byJob = [...Map.groupBy(rows, (row) => row.earlierJob ?? job.id)];
    const answer = query.ask(byJob.map(([job, rows]) => ({ job, tasks: rows.map(({ stage, task }) => ({ stage, index: task })), names: [value] })), job.endTime);
    const byTask = new Map(answer?.reply.flatMap(({ tasks = [] }, i) => tasks.map(({ stage, task = "0", series }) => [`${answer.request[i].job}.${stage}.${task}`, series?.[0]])));
    const curves = rows.flatMap((row, place) => {
      const [name, params] = [resultName(job, header, row), row.params?.map(({ name, value = "" }) => `${name}=${value}`).join(" ") ?? ""];
      const { steps, numbers } = byTask.get(`${row.earlierJob ?? job.id}.${row.stage}.${row.task ?? "0"}`) ?? {};
      return steps && numbers ? [{ name, params, colour: seriesColour(place), steps: steps.map(Number), numbers: numbers.map(Number) }] : [];
    });
    const tools = [
      menu("Value", (header.values ?? []).slice(0, 1000).map((name) => [name, name]), value, (y) => page.set({ y })),
      toggle("Log scale", !!page.get("log"), (on) => page.set({ log: on && "1" })),
    ];
    const unit = [...byTask.values()].some((series) => series && !series.counted) ? "step" : "report";
    return card("Curves", tools, complaintOf(query), answer && (curves.length
      ? drawCurves(page, cursor, curves, answer.request[0].names?.[0] ?? "", unit)
      : empty("No curve", "No task on this page has reported numbers under this name.")));
  };
}

/** @param {Page} page @param {Cursor} cursor @param {Curve[]} curves @param {string} value @param {string} unit */
function drawCurves(page, cursor, curves, value, unit) {
  const steps = [...new Set(curves.flatMap((curve) => curve.steps))].filter(Number.isFinite).sort((a, b) => a - b);
  const [x, y] = [linear(steps), (page.get("log") ? logarithmic : linear)(curves.flatMap((curve) => curve.numbers).filter(Number.isFinite))];
  const step = steps[cursor.among(steps.length)] ?? 0;
  const chosen = curves.find(({ name }) => name === page.get("task"));
  /** @param {Curve} curve @param {number} i @returns {Place} */
  const place = ({ steps, numbers }, i) => [x.place(steps[i]), Number.isFinite(numbers[i]) ? y.place(numbers[i]) : NaN];
  const readings = curves.map((curve) => {
    const i = curve.steps.findLastIndex((some) => some <= step);
    return { curve, i, number: i < 0 ? "–" : brief(curve.numbers[i]), when: i >= 0 && curve.steps[i] !== step ? ` at ${brief(curve.steps[i])}` : "" };
  });
  const marks = readings.map(({ curve, i }) => {
    const kind = `${curve.colour}${chosen && chosen !== curve ? " faint" : ""}`;
    return [line(kind, curve.steps.map((_, i) => place(curve, i))), i >= 0 && dots(kind, [place(curve, i)])];
  });
  const title = `${value} at ${unit} ${brief(step)}`;
  const reading = `${title}: ${readings.map(({ curve, number, when }) => `${curve.params || curve.name}, ${number}${when}`).join("; ")}`;
  return [
    plot({ label: `${value} by ${unit}`, x, y, marks, stops: steps.map((step) => [x.place(step)]), cursor, reading }),
    h(".readout", null, h("p", null, h("bdi", null, title)), h("ul.legend.columns", null, readings.map(({ curve, number, when }) =>
      h("li", { key: curve.name }, h("i", { class: curve.colour }), h("bdi", null, curve.params || curve.name), h("span", null, h("b", null, number), when))))),
  ];
}
