import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, date, duration, length, queueName, word } from "../lib/format.js";
import { choice, empty, heading, jobLink, pagesBack, pill, progress, search, table, toggle } from "../lib/parts.js";
/** @import { Page } from "../lib/page.js" */

const pageSize = 50;
/** @type {api.State[]} */
const states = ["STATE_WAITING", "STATE_RUNNING", "STATE_SUCCEEDED", "STATE_FAILED", "STATE_CANCELLED"];
const filters = [["", "All"], ["waiting", "Waiting"], ["running", "Running"], ["succeeded", "Succeeded"], ["failed", "Failed"], ["cancelled", "Cancelled"]];
const columns = ["Job", "State", "User|wide-only", "Queue|wide-only", "Tasks succeeded|wide-only", "Submitted|numeric wide-only", "Ran for|numeric"];

/** @param {Page} page */
export function showJobs(page) {
  /** @type {api.ListJobsResponse | undefined} */
  let list;
  /** @param {Record<string, string | false>} changes */
  const filter = (changes) => page.set({ ...changes, before: "" });
  page.poll(async () => {
    list = await call("Allot/ListJobs", {
      includeEnded: true,
      states: states.filter((state) => word(state) === page.get("state")),
      mine: !!page.get("mine"),
      search: page.get("search").trim(),
      queue: page.get("queue"),
      before: page.id("before"),
      limit: pageSize,
    });
  });
  page.show(() => [
    heading("Jobs"),
    h(".filters", null,
      choice("State", filters, page.get("state"), (state) => filter({ state })),
      page.get("queue") && h("button", { type: "button", title: "Show all queues", onclick: () => filter({ queue: "" }) }, `In ${page.get("queue")} ×`),
      toggle("Only mine", !!page.get("mine"), (on) => filter({ mine: on && "1" })),
      search("Name or user", page.get("search"), (text) => filter({ search: text }))),
    list && h("section.card", null, list.jobs
      ? table("Jobs", columns, list.jobs.map(jobRow))
      : page.query.size
        ? empty("No job matches", "Try fewer filters.")
        : empty("No jobs yet", "Start one with ", h("code", null, "allot run --gpu 1 -- python train.py"), ".")),
    list && pagesBack(page, list.jobs, list.more),
  ]);
}

/** @param {api.Job} job */
const jobRow = (job) => ({
  key: job.id,
  cells: [
    h(".job-name", null, jobLink(job.id, h("span.id", null, job.id), " ", h("bdi", { title: job.name }, job.name))),
    [pill(word(job.state)), job.paused && !job.endTime && h("span.tag", null, "paused")],
    job.user,
    queueName(job.queue),
    progress(job.counts),
    h("time", { datetime: job.submitTime, title: date(job.submitTime) }, ago(job.submitTime)),
    job.startTime ? duration(length(job)) : h("span.muted", null, "–"),
  ],
});
