import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, date, duration, length, queueName, word } from "../lib/format.js";
import { choice, empty, heading, jobLink, maxSearch, pagesBack, pill, progress, records, search, stateOf, toggle } from "../lib/parts.js";
/** @import { Page } from "../lib/page.js" */

const pageSize = 50;
/** @type {api.State[]} */
const states = ["STATE_WAITING", "STATE_RUNNING", "STATE_SUCCEEDED", "STATE_FAILED", "STATE_CANCELLED"];
const filters = [["", "All"], ["waiting", "Waiting"], ["running", "Running"], ["succeeded", "Succeeded"], ["failed", "Failed"], ["cancelled", "Cancelled"]];
const columns = ["Job", "State|unlabelled", "User", "Queue", "Tasks succeeded", "Submitted|numeric", "Ran for|numeric"];

/** @param {Page} page */
export function showJobs(page) {
  /** @type {api.ListJobsResponse | undefined} */
  let list;
  /** @param {Record<string, string | false>} changes */
  const filter = (changes) => page.set({ ...changes, before: "" });
  page.poll(async () => {
    const found = await listJobs(page);
    if (found.jobs || !page.rewind()) list = found;
  });
  page.show(() => [
    heading("Jobs"),
    h(".filters", null,
      choice("State", filters, page.get("state"), (state) => filter({ state })),
      page.get("queue") && h("button", { type: "button", title: "Show all queues", onclick: () => filter({ queue: "" }) }, `In ${page.get("queue")} ×`),
      page.query.has("partition") && h("button", { type: "button", title: "Show all partitions", onclick: () => filter({ partition: "" }) },
        page.get("partition") ? `Partition ${page.get("partition")} ×` : "Default partition ×"),
      toggle("Only mine", !!page.get("mine"), (on) => filter({ mine: on && "1" })),
      search("Number, name, user or queue", page.get("search"), (text) => filter({ search: text }))),
    list && h("section.card", null, list.jobs
      ? records("Jobs", columns, list.jobs.map(jobRow))
      : page.query.size
        ? empty("No job matches", "Try fewer filters.")
        : empty("No jobs yet", "Start one with ", h("code", null, "allot run --gpu 1 -- python train.py"), ".")),
    list && pagesBack(page, list.jobs, list.more),
  ]);
}

/**
 * listJobs returns the page that the filters pick. The job whose number was typed comes first, however many newer ones have it in their names.
 * @param {Page} page
 * @returns {Promise<api.ListJobsResponse>}
 */
async function listJobs(page) {
  const request = {
    includeEnded: true,
    states: states.filter((state) => word(state) === page.get("state")),
    mine: !!page.get("mine"),
    search: page.get("search").slice(0, maxSearch).trim(),
    queue: page.get("queue"),
    partition: page.query.get("partition") ?? undefined,
    before: page.id("before"),
    limit: pageSize,
  };
  const list = await call("Allot/ListJobs", request);
  if (request.before || !/^\d+$/.test(request.search)) return list;
  const [exact] = (await call("Allot/ListJobs", { ...request, search: `#${request.search}` })).jobs ?? [];
  const others = list.jobs?.filter(({ id }) => id !== exact?.id) ?? [];
  return exact ? { ...list, jobs: [exact, ...others] } : list;
}

/** @param {api.Job} job */
const jobRow = (job) => ({
  key: job.id,
  cells: [
    h(".job-name", null, jobLink(job.id, h("span.id", null, job.id), " ", h("bdi", { title: job.name }, job.name))),
    [pill(stateOf(job)), job.paused && !job.endTime && h("span.tag", null, "paused")],
    job.user,
    queueName(job.queue),
    progress(job.counts),
    h("time", { datetime: job.submitTime, title: date(job.submitTime) }, ago(job.submitTime)),
    job.startTime ? duration(length(job)) : h("span.muted", null, "–"),
  ],
});
