// A job's table of results. The server sorts and pages it, so that its size does not matter here.
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { csvContent, Downloads } from "../lib/download.js";
import { count, duration, number, resultName, word } from "../lib/format.js";
import { card, choice, empty, jobLink, pill } from "../lib/parts.js";
import { menu } from "../lib/plot.js";
import { complaintOf, Query, turner } from "../lib/query.js";
import { brief } from "../lib/scales.js";
import { comparisonCard } from "./comparison.js";
import { curvesCard, seriesColour } from "./curves.js";
/** @import { Page } from "../lib/page.js" */

/** @typedef {{key: string, title: string, class?: string, cell: (row: api.TaskResult) => Content}} Column key sorts by it */

const pageSize = 10; // each row's curve has a colour of its own
const maxValueColumns = 30;
/** The server reads every task to make a table, so for a larger job it does so only on request. */
const maxUnaskedTasks = 200_000;
/** @type {api.State[]} */
const states = ["STATE_RUNNING", "STATE_SUCCEEDED", "STATE_FAILED"];
const filters = [["", "All"], ["running", "Running"], ["succeeded", "Succeeded"], ["failed", "Failed"]];

/**
 * resultsCards returns what draws the table and its plots, if the job's tasks have parameters or values.
 * @param {Page} page
 * @returns {(job: api.Job, spec: api.JobSpec) => Content}
 */
export function resultsCards(page) {
  const query = new Query(page, (/** @type {api.ListResultsRequest} */ request) => call("Result/ListResults", request), 1000);
  const [downloads, curves, comparison] = [new Downloads(page), curvesCard(page), comparisonCard(page)];
  /** @param {Record<string, string>} changes */
  const arrange = (changes) => page.set({ ...changes, row: "" });

  return (job, { completes }) => {
    const tasks = Object.values(job.counts).reduce((sum, some) => sum + Number(some), 0);
    if (tasks > maxUnaskedTasks && !page.get("results")) {
      return card("Results", h("button", { type: "button", onclick: () => page.set({ results: 1 }) }, `Read those of ${count(tasks, "task")}`));
    }
    const stages = page.get("stage") ? [page.get("stage")] : [];
    const chosen = { job: job.id, withEarlier: !!completes, stages, states: states.filter((state) => word(state) === page.get("state")) };
    const sort = page.get("sort") ? [page.get("sort")] : [];
    const answer = query.ask({ ...chosen, sort, offset: page.id("row"), limit: pageSize }, job.endTime);
    if (query.complaint) {
      const plain = h("button", { type: "button", onclick: () => arrange({ sort: "", state: "", stage: "" }) }, "Show all, unsorted");
      return card("Results", sort.length + chosen.states.length + stages.length > 0 && plain, complaintOf(query));
    }
    if (!answer) return null;
    const { header, results: rows = [], found = 0 } = answer.reply;
    if (!header.params && !header.values && !stages.length && !page.get("results")) return null;

    const [allStages, several] = [header.stages ?? [], tasks > 1 || !!completes];
    const csv = `job-${job.id}-results.csv`;
    const tools = [
      allStages.length > 1 && menu("Stage", [["", "All stages"], ...allStages.map((name) => [name, name])], stages[0] ?? "", (stage) => arrange({ stage, sort: "" })),
      several && choice("State of tasks", filters, page.get("state"), (state) => arrange({ state })),
      h("button", { type: "button", "aria-disabled": downloads.received.has(csv), onclick: () => downloads.save(csv, csvContent({ ...chosen, sort })) }, "Download CSV"),
    ];
    const unshown = (header.values?.length ?? 0) - maxValueColumns;
    return [
      card("Results", tools,
        complaintOf(downloads),
        rows.length ? resultsTable(page, job, header, rows, answer.request.sort?.[0] ?? "") : empty("No task matches"),
        completes && h("p.footnote", null, `Job ${job.id} ran some tasks of `, jobLink(completes, `job ${completes}`), " again. Each task is shown as it last ran."),
        unshown > 0 && h("p.footnote", null, `The CSV has ${count(unshown, "more value")}.`),
        rows.some((row) => !row.earlierJob && resultName(job, header, row) === page.get("task")) && h("p.footnote", null, `Only the files and attempts of ${page.get("task")} are shown below. `,
          h("button.plain", { type: "button", onclick: () => document.getElementById("log")?.focus() }, "Go to its output")),
        turner(page, "row", Number(answer.request.offset ?? 0), Number(found), pageSize)),
      header.values && h(".plots", null, curves(job, header, rows), several && header.params && comparison(job, header, rows, chosen)),
    ];
  };
}

/** @param {api.Job} job @param {api.ResultsHeader} header @returns {Column[]} */
function columnsOf(job, header) {
  const { params = [], values = [] } = header;
  /** @param {api.Value | undefined} value */
  const valueCell = (value) => (value ? (value.text === undefined ? brief(Number(value.number ?? 0)) : textCell(value.text)) : none);
  /** @param {api.Param | undefined} param */
  const paramCell = (param) => (param ? textCell(param.value ?? "") : none);
  return [
    { key: "own.task", title: "Task", cell: (row) => resultName(job, header, row) },
    ...params.map((name) => ({ key: `params.${name}`, title: name, cell: (/** @type {api.TaskResult} */ row) => paramCell(row.params?.find((param) => param.name === name)) })),
    {
      key: "own.state", title: "State",
      cell: (row) => [pill(word(row.state)), !!row.exitCode && h("span.tag", null, `exit ${number(row.exitCode)}`), row.note && h("small.aside", null, row.note)],
    },
    ...values.slice(0, maxValueColumns).map((name) => ({
      key: `values.${name}`, title: name, class: "numeric", cell: (/** @type {api.TaskResult} */ row) => valueCell(row.values?.find((value) => value.name === name)),
    })),
    { key: "own.time", title: "Ran for", class: "numeric", cell: (row) => (row.runTime ? duration(1000 * parseFloat(row.runTime)) : none) },
  ];
}

const none = h("span.muted", null, "–");

/** @param {string} text */
const textCell = (text) => h("bdi.cell-text", { class: text.length > 24 && "long" }, text.length > 300 ? `${text.slice(0, 300)}…` : text);

/** @param {Page} page @param {api.Job} job @param {api.ResultsHeader} header @param {api.TaskResult[]} rows @param {string} sort */
function resultsTable(page, job, header, rows, sort) {
  const columns = columnsOf(job, header);
  const titles = columns.map(({ key, title, class: kind }) =>
    h("th", { key, scope: "col", class: kind, "aria-sort": sort === key ? "ascending" : sort === `-${key}` ? "descending" : null },
      h("button.plain", { type: "button", onclick: () => page.set({ sort: page.get("sort") === key ? `-${key}` : key, row: "" }) }, h("bdi", null, title))));
  const lines = rows.map((row, place) => {
    const name = resultName(job, header, row);
    const chosen = page.get("task") === name;
    const [first, ...cells] = columns.map(({ cell }) => cell(row));
    const choose = () => {
      if (row.earlierJob) location.hash = `#/jobs/${row.earlierJob}?${new URLSearchParams({ task: name })}`; // which has its files and output
      else page.set({ task: !chosen && name, attempt: "", before: "", outcome: "" });
    };
    return h("tr", { key: name, class: chosen && "chosen", onclick: choose },
      h("td", null, h("button.plain", { type: "button", class: row.state === "STATE_FAILED" && "bad", "aria-pressed": chosen, title: "Show only its files, attempts and output" },
        row.values && h("i.swatch", { class: seriesColour(place) }), first)),
      cells.map((cell, i) => h("td", { class: columns[i + 1].class }, cell)));
  });
  return h(".scroller.results", { tabindex: 0, role: "group", "aria-label": "Results" },
    h("table", null, h("thead", null, h("tr", null, titles)), h("tbody", null, lines)));
}
