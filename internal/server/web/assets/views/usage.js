// Who has held the GPUs over the last days, and how much of that time they used them.
import { call, now } from "../lib/api.js";
import { paletteSize, userColours } from "../lib/colours.js";
import { h } from "../lib/dom.js";
import { duration, number, queueName } from "../lib/format.js";
import { card, choice, empty, figure, heading, meter, records } from "../lib/parts.js";
import { Cursor, plot, shapes } from "../lib/plot.js";
import { complaintOf, onePage, Query } from "../lib/query.js";
import { categories, linear } from "../lib/scales.js";
import { bookingsCard } from "./bookings.js";
import { idleCard } from "./idle.js";
import { standingsCard } from "./standings.js";
/** @import { Page } from "../lib/page.js" */
/** @import { Place } from "../lib/plot.js" */

/** @typedef {"gpuHours" | "busyGpuHours" | "idleGpuHours"} Measure */
/** @typedef {{name: string, colour: string, rows: api.Usage[]}} Holder a user or a queue, with its days */

const [hour, day] = [3_600_000, 86_400_000];
const periods = [["7", "7 days"], ["", "30 days"], ["90", "90 days"]];
const dayNames = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

/** @param {api.Usage[] | undefined} rows @param {Measure} measure */
const sum = (rows = [], measure) => rows.reduce((total, row) => total + (row[measure] ?? 0), 0);

/** @param {number} value */
const rounded = (value = 0) => (value > 0 && value < 0.005 ? "<0.01" : number(value.toFixed(value >= 100 ? 0 : 2)));

/** @param {Page} page */
export function showUsage(page) {
  const query = new Query(page, (/** @type {api.GetUsageRequest} */ request) => call("Usage/GetUsage", request), 60_000);
  const [cursor, idle, bookings, standings] = [new Cursor(page), idleCard(page), bookingsCard(page), standingsCard(page)];
  page.show(() => {
    const [days] = periods.find(([days]) => days === page.get("days")) ?? [""];
    const by = page.get("by") === "queue" ? "queue" : "";
    const since = new Date((Math.floor(now() / day) - Number(days || 30) + 1) * day).toISOString();
    const answer = query.ask({ period: { since }, by: by ? "GROUPING_QUEUE" : "GROUPING_USER", daily: true });
    return [
      heading("Usage",
        choice("Group", [["", "By user"], ["queue", "By queue"]], by, (by) => page.set({ by, holder: "" })),
        h("div", null, choice("Period", periods, days, (days) => page.set({ days, holder: "" })))),
      complaintOf(query),
      answer && history(page, cursor, answer.request.by === "GROUPING_QUEUE" ? "Queue" : "User", answer.reply),
      idle(),
      bookings(),
      standings(),
    ];
  });
}

/** @param {Page} page @param {Cursor} cursor @param {"User" | "Queue"} kind @param {api.GetUsageResponse} usage */
function history(page, cursor, kind, { rows = [], total, period, estimated }) {
  if (!total.gpuHours) return h("section.card", null, empty("No GPU was held", "No task had one in this period."));
  const groups = [...Map.groupBy(rows.filter((row) => row.gpuHours), (row) => row.user ?? queueName(row.queue ?? ""))]
    .map(([name, rows]) => ({ name, rows, held: sum(rows, "gpuHours") })).sort((a, b) => b.held - a.held);
  const colourOf = userColours(groups.map(({ name }) => name));
  const holders = groups.map(({ name, rows }) => ({ name, rows, colour: colourOf(name) }));
  const others = { name: `other ${kind.toLowerCase()}s`, colour: "others", rows: holders.slice(paletteSize).flatMap(({ rows }) => rows) };
  const { gpuHours: held, busyGpuHours: busy = 0, idleGpuHours: idle = 0 } = total;
  /** @param {string} label @param {number} part */
  const share = (label, part) => (busy + idle ? figure(label, rounded(part), `${Math.round((100 * part) / held)}%`) : figure(label, "–", "not measured"));
  return [
    h("section.card", { "aria-label": "Summary" }, h("dl.figures", null,
      figure("GPU-hours held", rounded(held), estimated && "estimated"), share("Busy", busy), share("Idle", idle),
      figure("Median wait", total.waits ? duration(1000 * parseFloat(total.medianWait ?? "0")) : "–"))),
    daysCard(cursor, [...holders.slice(0, paletteSize), others].filter(({ rows }) => rows.length), period),
    holdersCard(page, kind, holders),
  ];
}

/** @param {Cursor} cursor @param {Holder[]} holders @param {api.Period} period */
function daysCard(cursor, holders, { since = "", until = "" }) {
  const [first, end] = [Date.parse(since), Date.parse(until)];
  const starts = Array.from({ length: Math.max(1, Math.ceil((end - first) / day)) }, (_, i) => first + i * day);
  /** Each holder's mean number of GPUs on each day. Today's is over the hours so far. @param {Measure} measure */
  const means = (measure) => holders.map(({ rows }) => {
    const byDay = Map.groupBy(rows, (row) => Date.parse(row.day ?? ""));
    return starts.map((start) => sum(byDay.get(start), measure) / (Math.max(1, Math.min(day, end - start)) / hour));
  });
  const [held, busy, idle] = [means("gpuHours"), means("busyGpuHours"), means("idleGpuHours")];
  /** @param {number[][]} some @param {number} i */
  const onDay = (some, i) => some.reduce((total, days) => total + days[i], 0);
  const [x, y] = [categories(starts.map((start) => dayNames.format(start))), linear([0, ...starts.map((_, i) => onDay(held, i))])];
  const chosen = cursor.among(starts.length);
  /** @param {number[]} gpus held, busy and idle */
  const useWords = ([held, busy, idle]) => (!held ? "" : busy + idle ? `, ${rounded(busy)} busy` : ", not measured");
  const title = `${dayNames.format(starts[chosen])}: ${rounded(onDay(held, chosen))} GPUs held${useWords([held, busy, idle].map((gpus) => onDay(gpus, chosen)))}`;
  /** @param {string} label @param {number[][]} gpus */
  const stack = (label, gpus) => {
    const marks = holders.map(({ colour }, k) => shapes(colour, starts.flatMap((_, i) => {
      const below = onDay(gpus.slice(0, k), i);
      const [left, right, bottom, top] = [x.place(i - 0.4), x.place(i + 0.4), y.place(below), y.place(below + gpus[k][i])];
      return gpus[k][i] ? [/** @type {Place[]} */ ([[left, bottom], [left, top], [right, top], [right, bottom]])] : [];
    })));
    const reading = `${title}. ${holders.map(({ name }, k) => `${name} ${rounded(gpus[k][chosen])}`).join(", ")}`;
    return h("div", null, h("h3", null, label), plot({ label: `${label} by day`, x, y, marks, stops: starts.map((_, i) => [x.place(i)]), cursor, reading }));
  };
  return card("GPUs by day", h("span.muted", null, "The mean of each day, in UTC"),
    h(".plots", null, stack("Held", held), stack("Measured to be busy", busy)),
    h(".readout", null, h("p", null, title), h("ul.legend", null, holders.map(({ name, colour }, k) =>
      h("li", { key: colour }, h("i", { class: colour }), h("bdi", null, name), h("span", null, h("b", null, rounded(held[k][chosen])), " held", useWords([held, busy, idle].map((gpus) => gpus[k][chosen]))))))));
}

/** @param {Page} page @param {string} kind @param {Holder[]} holders */
function holdersCard(page, kind, holders) {
  const most = sum(holders[0]?.rows, "gpuHours");
  const [shown, buttons] = onePage(page, "holder", holders, paletteSize);
  const rows = shown.map(({ name, colour, rows }) => {
    const [held, busy, idle] = [sum(rows, "gpuHours"), sum(rows, "busyGpuHours"), sum(rows, "idleGpuHours")];
    const unknown = held - busy - idle > 1e-6 * held ? held - busy - idle : 0;
    return {
      key: name,
      cells: [[h("i.swatch", { class: colour }), h("bdi", null, name)], meter(most, ["good", busy], ["warn", idle], ["quiet", unknown]), ...[held, busy, idle, unknown].map((value) => rounded(value))],
    };
  });
  const key = h("ul.legend", { "aria-hidden": true }, [["good", "busy"], ["warn", "idle"], ["quiet", "not measured"]].map(([tone, name]) => h("li", null, h("i", { class: tone }), name)));
  return card("GPU-hours", key, records("GPU-hours", [kind, "Use|chart", "Held|numeric", "Busy|numeric", "Idle|numeric", "Not measured|numeric"], rows), buttons);
}
