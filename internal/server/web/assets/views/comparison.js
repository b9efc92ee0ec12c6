// A value against a parameter, over all of a sweep's tasks.
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, number, resultName } from "../lib/format.js";
import { card, empty } from "../lib/parts.js";
import { Cursor, dots, line, menu, plot } from "../lib/plot.js";
import { complaintOf, Query } from "../lib/query.js";
import { brief, categories, linear, logarithmic } from "../lib/scales.js";
import { plottedValue } from "./curves.js";
/** @import { Page } from "../lib/page.js" */
/** @import { Place } from "../lib/plot.js" */

/** So few settings are spaced evenly, each with its label. */
const fewSettings = 7;

/**
 * @param {Page} page
 * @returns {(job: api.Job, header: api.ResultsHeader, rows: api.TaskResult[], tasks: api.ListPointsRequest) => Content}
 */
export function comparisonCard(page) {
  const query = new Query(page, (/** @type {api.ListPointsRequest} */ request) => call("Result/ListPoints", request), 3000);
  const cursor = new Cursor(page);
  return (job, header, rows, tasks) => {
    const { params = [] } = header;
    const param = params.find((name) => name === page.get("x")) ?? params[0];
    const answer = query.ask({ ...tasks, x: `params.${param}`, y: `values.${plottedValue(page, header, rows)}` }, job.endTime);
    return card("By parameter", menu("Parameter", params.map((name) => [name, name]), param, (x) => page.set({ x })), complaintOf(query),
      answer && (answer.reply.points ? drawPoints(page, job, header, cursor, answer.request, answer.reply) : empty("No points", "No task has both this parameter and a number under this name.")));
  };
}

/** @param {api.Point} point */
const setting = ({ x }) => x.text ?? brief(x.number ?? 0, 15);

/** settingScale also returns each point's place on the scale. @param {api.Point[]} points */
function settingScale(points) {
  const labels = [...new Set(points.map(setting))];
  const numbers = points.map(({ x }) => x.number ?? 0);
  if (labels.length <= fewSettings || points.some(({ x }) => x.text !== undefined)) {
    const [scale, indices] = [categories(labels), new Map(labels.map((label, i) => [label, i]))];
    return { scale, across: (/** @type {api.Point} */ point) => scale.place(indices.get(setting(point)) ?? 0) };
  }
  // Settings that span decades were mostly chosen by ratios, which crowds them at the low end.
  const [least, middle, most] = [0, 0.5, 1].map((part) => numbers.toSorted((a, b) => a - b)[Math.floor(part * (numbers.length - 1))]);
  const scale = (least > 0 && most >= 50 * least && middle < most / 5 ? logarithmic : linear)(numbers);
  return { scale, across: (/** @type {api.Point} */ point) => scale.place(point.x.number ?? 0) };
}

/** bySetting puts numbers before texts. @param {api.Point} a @param {api.Point} b */
const bySetting = ({ x: a }, { x: b }) =>
  Number(a.text !== undefined) - Number(b.text !== undefined) || (a.number ?? 0) - (b.number ?? 0) || (a.text ?? "").localeCompare(b.text ?? "", "en", { numeric: true });

/** @param {Page} page @param {api.Job} job @param {api.ResultsHeader} header @param {Cursor} cursor @param {api.ListPointsRequest} request @param {api.ListPointsResponse} reply */
function drawPoints(page, job, header, cursor, request, { points: byValue = [], medians = [], found }) {
  const [param, value] = [request.x, request.y].map((key = "") => key.slice(key.indexOf(".") + 1));
  const { scale: x, across } = settingScale([...medians, ...byValue.toSorted(bySetting)]);
  const y = (page.get("log") ? logarithmic : linear)(byValue.map(({ y = 0 }) => y));
  /** @param {api.Point} point @returns {Place} */
  const place = (point) => [across(point), y.place(point.y ?? 0)];
  const points = byValue.filter((point) => place(point).every(Number.isFinite)).sort((a, b) => across(a) - across(b));
  /** @param {api.Point} point */
  const nameOf = ({ task, earlierJob }) => resultName(job, header, { stage: task?.stage ?? "", task: task?.index, earlierJob });
  /** @param {api.Point} point */
  const words = (point) => `${brief(point.y ?? 0)} at ${param}=${setting(point)}, task ${nameOf(point)}`;
  const pointed = points.at(cursor.among(points.length));
  const repeats = medians.length > 0 && medians.length < Number(found);
  const median = repeats && pointed && medians.find((median) => setting(median) === setting(pointed));
  const reading = pointed ? `${words(pointed)}${median ? `; the median there is ${brief(median.y ?? 0)}` : ""}` : "";
  const marks = [
    dots(points.length > 200 ? "busy many" : "busy", points.map(place)),
    repeats && (medians.every(({ x }) => x.text === undefined) ? line : dots)("median", medians.map(place)),
  ];
  /** @param {string} label @param {string} text */
  const fact = (label, text) => h("div", null, h("dt", null, label), h("dd", null, h("bdi", null, text)));
  return [
    plot({ label: `${value} by ${param}`, x, y, marks, stops: points.map(place), cursor, reading }),
    h(".readout", null,
      h("p", null, h("bdi", null, `${value} by ${param}`)),
      h("ul.legend", null,
        h("li", null, h("i.busy"), points.length < Number(found) ? `${number(points.length)} of ${count(found, "task")}` : count(found, "task")),
        repeats && h("li", null, h("i.median"), "median")),
      h("dl", null, fact("Least", words(byValue[0])), fact("Greatest", words(byValue[byValue.length - 1])), cursor.moved && fact("Marked", reading))),
  ];
}
