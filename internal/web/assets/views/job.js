import { call } from "../lib/api.js";
import { announce, h } from "../lib/dom.js";
import { commandLine, count, duration, length, moment, number, queueName, span, word } from "../lib/format.js";
import { figure, pill, progress, table } from "../lib/parts.js";
import { attemptsCard, listAttempts } from "./attempts.js";
import { cancelButton } from "./cancel.js";
import { Log } from "./log.js";
import { requestWords, useCard } from "./use.js";

export function showJob(page, id) {
  let job, spec, controlled, waits, attempts, chosen;
  const log = new Log(page, id);
  const cancel = cancelButton(page);

  // The spec can be large, and never changes, so it is fetched once.
  page.poll(async () => {
    const before = job?.state;
    if (!spec) ({ job, spec, controlled } = await call("Allot/GetJob", { job: id }));
    else job = (await call("Allot/ListJobs", { includeEnded: true, before: String(BigInt(id) + 1n), limit: 1 })).jobs?.find((found) => found.id === job.id) ?? job;
    if (before && before !== job.state) announce(`Job ${id}: ${word(job.state)}`);
    if (before !== job.state) explain();
  });
  const explain = page.poll(async () => {
    waits = job?.counts.waiting && (await call("Allot/ExplainJob", { job: id })).waits;
  }, 2000);
  page.poll(async () => {
    attempts = await listAttempts(page, id);
    chosen = await current(id, attempts.attempts ?? [], page.get("attempt"), chosen);
  });

  page.show(() => {
    log.follow(controlled && chosen);
    return job && [
      h("a.back", { href: "#/jobs" }, "← Jobs"),
      h(".heading", null, h("h1", null, h("bdi", null, job.name), " ", h("span.id", null, `#${job.id}`)), pill(word(job.state)), controlled && cancel(job)),
      job.note && h("p.notice.quiet", null, job.note),
      job.counts.waiting && waits && whyCard(job, waits),
      facts(job, spec),
      attempts && attemptsCard(page, job, attempts, chosen),
      chosen && h(".pair", null, log.card(job, chosen, controlled), useCard(spec, chosen)),
    ];
  });
}

// current returns the attempt whose output is shown: the one asked for, or else the first
// that was shown, until its task has another. It need not be on the page of attempts.
async function current(job, listed, asked, last) {
  const successor = last && listed.find((a) => a.stage === last.stage && a.task === last.task && a.number > last.number);
  const id = asked || (successor ?? last ?? listed.find((a) => !a.task) ?? listed[0])?.id;
  if (!id) return null;
  return listed.find((a) => a.id === id) ?? (await call("Allot/ListAttempts", { job, after: String(BigInt(id) - 1n), limit: 1 })).attempts?.[0];
}

const whyCard = (job, waits) =>
  h("section.notice.warn", { "aria-label": "Why it waits" }, h("h2", null, "Why it waits"), waits.map((wait) =>
    h("p", { key: wait.stage }, h("code", null, wait.reason), " ", h("b", null, count(wait.tasks, "task"), job.stages.length > 1 && ` of ${wait.stage}`, ": "), wait.message)));

function facts(job, spec) {
  const waited = span({ startTime: job.submitTime, endTime: job.startTime ?? job.endTime });
  const stages = job.stages.map((stage, i) => {
    const roles = spec.stages[i].roles ?? [spec.stages[i]];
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
      figure("Waited", duration(waited[1] - waited[0])),
      figure("Ran for", job.startTime ? duration(length(job)) : "–", job.exitCode !== undefined && `exit code ${job.exitCode}`)),
    table("Stages", ["Stage", "State", "Tasks succeeded", "Each task asks for", "Command"], stages));
}
