import { call } from "../lib/api.js";
import { announce, h } from "../lib/dom.js";
import { commandLine, count, duration, length, moment, number, queueName, span, word } from "../lib/format.js";
import { figure, pill, progress, table } from "../lib/parts.js";
import { attemptsCard, listAttempts } from "./attempts.js";
import { cancelButton } from "./cancel.js";
import { Log } from "./log.js";
import { requestWords, useCard } from "./use.js";
/** @import { Listing } from "./attempts.js" */
/** @import { Page } from "../lib/page.js" */

/** @param {Page} page @param {string} id */
export function showJob(page, id) {
  /** @type {api.GetJobResponse | undefined} */
  let found;
  /** @type {api.Wait[] | undefined} */
  let waits;
  /** @type {Listing | undefined} */
  let attempts;
  /** @type {api.Attempt | undefined} */
  let chosen;
  const log = new Log(page, id);
  const cancel = cancelButton(page);

  // The spec can be large, and never changes, so it is fetched once.
  page.poll(async () => {
    const before = found?.job.state;
    if (!found) found = await call("Allot/GetJob", { job: id });
    else found.job = (await call("Allot/ListJobs", { includeEnded: true, before: String(BigInt(id) + 1n), limit: 1 })).jobs?.find((job) => job.id === id) ?? found.job;
    if (before && before !== found.job.state) announce(`Job ${id}: ${word(found.job.state)}`);
    if (before !== found.job.state) explain();
  });
  const explain = page.poll(async () => {
    waits = found?.job.counts.waiting ? (await call("Allot/ExplainJob", { job: id })).waits : undefined;
  }, 2000);
  page.poll(async () => {
    attempts = await listAttempts(page, id);
    chosen = await current(id, attempts.attempts ?? [], page.id("attempt"), chosen);
  });

  page.show(() => {
    if (!found) return null;
    const { job, spec, controlled } = found;
    return [
      h("a.back", { href: "#/jobs" }, "← Jobs"),
      h(".heading", null, h("h1", null, h("bdi", null, job.name), " ", h("span.id", null, `#${job.id}`)), pill(word(job.state)), controlled && cancel(job)),
      job.note && h("p.notice.quiet", null, job.note),
      job.counts.waiting && waits && whyCard(job, waits),
      facts(job, spec),
      attempts && attemptsCard(page, job, attempts, chosen),
      chosen && h(".pair", null, log.card(found, chosen), useCard(spec, chosen)),
    ];
  });
}

/**
 * current returns the attempt whose output is shown: the one asked for, or else the first
 * that was shown, until its task has another. It need not be on the page of attempts.
 * @param {string} job
 * @param {api.Attempt[]} listed
 * @param {string} [asked]
 * @param {api.Attempt} [last]
 */
async function current(job, listed, asked, last) {
  const successor = last && listed.find((a) => a.stage === last.stage && a.task === last.task && a.number > last.number);
  const id = asked || (successor ?? last ?? listed.find((a) => !a.task) ?? listed[0])?.id;
  if (!id) return undefined;
  return listed.find((a) => a.id === id) ?? (await call("Allot/ListAttempts", { job, after: String(BigInt(id) - 1n), limit: 1 })).attempts?.[0];
}

/** @param {api.Job} job @param {api.Wait[]} waits */
const whyCard = (job, waits) =>
  h("section.notice.warn", { "aria-label": "Why it waits" }, h("h2", null, "Why it waits"), waits.map((wait) =>
    h("p", { key: wait.stage }, h("code", null, wait.reason), " ", h("b", null, count(wait.tasks, "task"), job.stages.length > 1 && ` of ${wait.stage}`, ": "), wait.message)));

/** @param {api.Job} job @param {api.JobSpec} spec */
function facts(job, spec) {
  const waited = span({ startTime: job.retryTime ?? job.submitTime, endTime: job.startTime ?? job.endTime });
  const stages = job.stages.map((stage, i) => {
    /** @type {api.RoleSpec[]} */
    const roles = spec.stages[i].roles ?? [{ command: spec.stages[i].command, resources: spec.stages[i].resources }];
    /** @param {(role: api.RoleSpec) => Content} describe */
    const lines = (describe) => roles.map((role) => h("div", null, describe(role)));
    return {
      key: stage.name,
      cells: [
        [h("b", null, stage.name), spec.stages[i].gang && h("span.tag", null, "gang")],
        h("span", { title: stage.note }, pill(word(stage.state))),
        progress(stage.counts),
        lines((role) => [roles.length > 1 && `${role.name}: `, requestWords(role.resources)]),
        lines((role) => (role.command ? h("code.prose", null, commandLine(role.command)) : h("span.muted", null, "private"))),
      ],
    };
  });
  return h("section.card", { "aria-label": "Summary" },
    h("dl.figures.small", null,
      figure("User", job.user),
      figure("Queue", queueName(job.queue), job.priority && `priority ${number(job.priority)}`),
      figure("Submitted", moment(job.submitTime)),
      figure("Waited", duration(waited[1] - waited[0]), job.retryTime && "since its retry"),
      figure("Ran for", job.startTime ? duration(length(job)) : "–", job.exitCode !== undefined && `exit code ${job.exitCode}`)),
    table("Stages", ["Stage", "State", "Tasks succeeded", "Each task asks for", "Command"], stages));
}
