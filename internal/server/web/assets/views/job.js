import { call } from "../lib/api.js";
import { announce, h } from "../lib/dom.js";
import { commandLine, count, duration, length, moment, number, queueName, span } from "../lib/format.js";
import { figure, pill, progress, records, stateOf } from "../lib/parts.js";
import { cameFrom } from "../lib/places.js";
import { attemptsCard, listAttempts, shownAttempt } from "./attempts.js";
import { cancelButton } from "./cancel.js";
import { estimates } from "./estimate.js";
import { filesCard } from "./files.js";
import { gangSizeCards } from "./gangsize.js";
import { Log } from "./log.js";
import { pipelineCard } from "./pipeline.js";
import { resultsCards } from "./results.js";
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
  const [estimate, gangSizes, results, files] = [estimates(page, id), gangSizeCards(page), resultsCards(page), filesCard(page)];

  // The spec can be large, and never changes, so it is fetched once.
  page.poll(async () => {
    const before = found && stateOf(found.job);
    if (!found) found = await call("Allot/GetJob", { job: id });
    else found.job = (await call("Allot/ListJobs", { includeEnded: true, before: String(BigInt(id) + 1n), limit: 1 })).jobs?.find((job) => job.id === id) ?? found.job;
    if (before && before !== stateOf(found.job)) announce(`Job ${id}: ${stateOf(found.job)}`);
    if (before !== stateOf(found.job)) explain();
  });
  const explain = page.poll(async () => {
    waits = found?.job.counts.waiting ? (await call("Allot/ExplainJob", { job: id })).waits : undefined;
  }, 2000);
  page.poll(async () => {
    const listing = await listAttempts(page, id);
    if (!listing.attempts && page.rewind()) return;
    [attempts, chosen] = [listing, await shownAttempt(page, id, listing.attempts ?? [], chosen)];
  });
  /** @param {api.Attempt} attempt */
  const choose = (attempt) => {
    chosen = attempt;
    page.set({ attempt: attempt.id });
    document.querySelector(".pair > .card")?.scrollIntoView({ block: "nearest" });
  };

  page.show(() => {
    if (!found) return null;
    const { job, spec, controlled } = found;
    return [
      backLink(),
      h(".heading", null, h("h1", null, h("bdi", null, job.name), " ", h("span.id", null, `#${job.id}`)), pill(stateOf(job)), controlled && cancel(job)),
      job.note && h("p.notice.quiet", null, job.note),
      job.counts.waiting && waits && whyCard(job, waits, estimate),
      pipelineCard(job, spec),
      facts(job, spec),
      gangSizes(job, spec),
      controlled && [results(job, spec), files(job)],
      attempts && attemptsCard(page, job, attempts, chosen, choose),
      chosen && h(".pair", null, log.card(found, chosen), useCard(spec, chosen)),
    ];
  });
}

/** backLink returns to the view that led here, as it was left, or else leads to all jobs. */
function backLink() {
  const from = cameFrom() ?? "";
  const [, section] = from.match(/^#\/(\w*)(?:\?|$)/) ?? [];
  if (section === undefined) return h("a.back", { href: "#/jobs" }, "← Jobs");
  /** @param {MouseEvent} event */
  const back = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.back();
  };
  return h("a.back", { href: from, onclick: back }, `← ${section ? section.charAt(0).toUpperCase() + section.slice(1) : "Cluster"}`);
}

/** @param {api.Job} job @param {api.Wait[]} waits @param {(wait: api.Wait) => Content} estimate */
const whyCard = (job, waits, estimate) =>
  h("section.notice.warn", { "aria-label": "Why it waits" }, h("h2", null, "Why it waits"), waits.map((wait) =>
    h("p", { key: wait.stage }, h("code", null, wait.reason), " ", h("b", null, count(wait.tasks, "task"), job.stages.length > 1 && ` of ${wait.stage}`, ": "), wait.message, estimate(wait))));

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
        h("span", { title: stage.note }, pill(stateOf(stage))),
        progress(stage.counts),
        lines((role) => [roles.length > 1 && `${role.name}: `, requestWords(role.resources)]),
        lines((role) => (role.command ? h("code.prose", null, commandLine(role.command)) : h("span.muted", null, "private"))),
      ],
    };
  });
  return h("section.card", { "aria-label": "Summary" },
    h("dl.figures.small", null,
      figure("User", job.user),
      figure("Queue", queueName(job.queue).split(/(?<=\.)/).map((part) => [part, h("wbr")]), job.priority && `priority ${number(job.priority)}`),
      figure("Submitted", moment(job.submitTime)),
      figure("Waited", duration(waited[1] - waited[0]), job.retryTime && "since its retry"),
      figure("Ran for", job.startTime ? duration(length(job)) : "–", job.exitCode !== undefined && `exit code ${job.exitCode}`)),
    records("Stages", ["Stage", "State|unlabelled", "Tasks succeeded", "Each task asks for", "Command|whole-row"], stages));
}
