// The jobs that hold GPUs and use none of them just now.
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, number, queueName } from "../lib/format.js";
import { card, jobLink, records } from "../lib/parts.js";
import { complaintOf, onePage, Query } from "../lib/query.js";
/** @import { Page } from "../lib/page.js" */

/** idleJobs returns them with the one that has wasted the most first. */
async function idleJobs() {
  const found = [];
  for (let before, more = true; more; ) {
    /** @type {api.ListJobsResponse} */
    const list = await call("Allot/ListJobs", { states: ["STATE_RUNNING"], activity: true, maxNodes: 1, before });
    for (const job of list.jobs ?? []) {
      const { gpus, idleGpus, idleFor = "0" } = list.activities?.[job.id] ?? {};
      if (idleGpus) found.push({ job, gpus, idleGpus, idleFor: 1000 * parseFloat(idleFor) });
    }
    [before, more] = [list.jobs?.at(-1)?.id, !!list.more];
  }
  return found.sort((a, b) => b.idleGpus * b.idleFor - a.idleGpus * a.idleFor);
}

/** @param {Page} page @returns {() => Content} */
export function idleCard(page) {
  const query = new Query(page, idleJobs, 10_000);
  return () => {
    const jobs = query.ask(null)?.reply;
    const [shown, buttons] = onePage(page, "idle", jobs ?? [], 10);
    const rows = shown.map(({ job, gpus, idleGpus, idleFor }) => ({
      key: job.id,
      cells: [h(".job-name", null, jobLink(job.id, h("span.id", null, job.id), " ", h("bdi", null, job.name))), job.user, queueName(job.queue), `${number(idleGpus)} of ${number(gpus)}`, duration(idleFor)],
    }));
    return card("Idle holders", jobs?.length === 0 && h("span.muted", null, "No job's GPUs are measured to be idle"), complaintOf(query),
      rows.length > 0 && records("Idle holders", ["Job", "User", "Queue", "Idle GPUs|numeric", "Idle for|numeric"], rows), buttons);
  };
}
