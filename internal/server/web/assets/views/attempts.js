// A job's attempts, a page at a time, on one axis of time.
import { call, Failure } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { date, duration, length, moment, number, sentence, span, taskName, word } from "../lib/format.js";
import { card, choice, empty, pagesBack, pill, records, search, tone } from "../lib/parts.js";
/** @import { Page } from "../lib/page.js" */

/** @typedef {api.ListAttemptsResponse & {complaint?: string}} Listing */

const pageSize = 15;
/** @type {Map<string, api.Outcome[]>} */
const outcomes = new Map([["running", ["OUTCOME_RUNNING"]], ["failed", ["OUTCOME_FAILED"]], ["interrupted", ["OUTCOME_EVICTED", "OUTCOME_REQUEUED", "OUTCOME_LOST"]]]);
const filters = [["", "All"], ["running", "Running"], ["failed", "Failed"], ["interrupted", "Evicted or lost"]];
/** What a running attempt is called once it has been told to stop. @type {Map<api.Outcome | undefined, string>} */
const endings = new Map([["OUTCOME_CANCELLED", "cancelling"], ["OUTCOME_EVICTED", "evicting"]]);
/** What has become of the task of an attempt that did not succeed. @type {Map<api.State | undefined, string>} */
const sequels = new Map([["STATE_SUCCEEDED", "succeeded later"], ["STATE_RUNNING", "running again"], ["STATE_WAITING", "will run again"]]);

/** typedTask returns the task that the filter names, if it names any. @param {Page} page @param {string} job */
export function typedTask(page, job) {
  const [, stage, index] = page.get("task").trim().match(/^(?:(.+)\.)?(\d{1,9})$/) ?? [];
  return index ? { stage: stage?.replace(new RegExp(`^${job}(\\.|$)`), ""), index: String(Number(index)) } : undefined;
}

/**
 * listAttempts returns the page that the filters pick or, for a task that the job lacks, a complaint.
 * @param {Page} page
 * @param {string} job
 * @returns {Promise<Listing>}
 */
export async function listAttempts(page, job) {
  const task = typedTask(page, job);
  if (!task && page.get("task").trim()) return { complaint: "write a task as its number, or as STAGE.NUMBER" };
  try {
    return await call("Allot/ListAttempts", { job, task, outcomes: outcomes.get(page.get("outcome")), before: page.id("before"), newestFirst: true, taskStates: true, limit: pageSize });
  } catch (thrown) {
    const failure = Failure.of(thrown);
    if (task && ["not_found", "invalid_argument"].includes(failure.code)) return { complaint: failure.message };
    throw failure;
  }
}

/**
 * shownAttempt returns the attempt whose output is shown. One that was asked for need not be among those listed. Else it is the one that
 * was shown last, until its task has another or the filters leave it out. At first it is one whose task has failed, if any has.
 * @param {Page} page
 * @param {string} job
 * @param {api.Attempt[]} listed
 * @param {api.Attempt} [last]
 */
export async function shownAttempt(page, job, listed, last) {
  const filtered = outcomes.has(page.get("outcome")) || page.get("task") || page.id("before");
  const latest = last && listed.find((a) => a.stage === last.stage && a.task === last.task && a.number >= last.number);
  const first = filtered ? listed.find((a) => a.taskState !== "STATE_SUCCEEDED") : (last ?? (listed.length ? await lastFailure(job) : undefined) ?? listed.find((a) => !a.task));
  const id = page.id("attempt") ?? (latest ?? first ?? listed[0])?.id;
  if (!id) return undefined;
  return listed.find((a) => a.id === id) ?? (await call("Allot/ListAttempts", { job, after: String(BigInt(id) - 1n), limit: 1 })).attempts?.[0];
}

/** lastFailure looks among the newest failures for one that its task has not got over. @param {string} job */
async function lastFailure(job) {
  const { attempts } = await call("Allot/ListAttempts", { job, outcomes: ["OUTCOME_FAILED"], newestFirst: true, taskStates: true, limit: pageSize });
  return attempts?.find((a) => a.taskState === "STATE_FAILED");
}

/** @param {Page} page @param {api.Job} job @param {Listing} listing @param {api.Attempt | undefined} chosen @param {(attempt: api.Attempt) => void} choose */
export function attemptsCard(page, job, { attempts = [], more, complaint }, chosen, choose) {
  const times = attempts.flatMap(span);
  const [first, last] = [Math.min(...times), Math.max(...times)];
  /** @param {number} time */
  const place = (time) => (time - first) / Math.max(1, last - first);
  const rows = attempts.map((attempt) => {
    const [start, end] = span(attempt);
    const outcome = attempt.desiredOutcome ? (endings.get(attempt.desiredOutcome) ?? "stopping") : word(attempt.outcome);
    const sequel = sequels.get(attempt.taskState);
    return {
      key: attempt.id,
      class: attempt.id === chosen?.id ? "attempt chosen" : "attempt",
      onclick: () => choose(attempt),
      cells: [
        h("button.plain", { type: "button", "aria-pressed": attempt.id === chosen?.id, title: "Show its output and use" },
          taskName(job, attempt), attempt.number > 1 && h("span.tag", null, `attempt ${attempt.number}`)),
        [
          h("span", { title: attempt.note }, pill(outcome), !!attempt.exitCode && h("span.tag", null, `exit ${attempt.exitCode}`)),
          sequel && h("span.tag", { class: attempt.taskState === "STATE_SUCCEEDED" && "good" }, sequel),
          attempt.desiredOutcome && h("small.aside", null, attempt.note),
        ],
        [attempt.node, h("span.muted", null, devices(attempt))],
        h(".track", { role: "img", title: `From ${date(start)}`, "aria-label": `From ${date(start)}` },
          h("i", { class: tone(outcome), "--from": place(start), "--to": place(end) })),
        duration(length(attempt)),
      ],
    };
  });
  const axis = () => h(".axis", null, h("span.unseen", null, "Timeline"), h("span", null, moment(first)), h("span", null, moment(last)));
  const tools = job.startTime && [
    h(".task-field", null, search("Task", page.get("task"), (task) => page.set({ task, before: "", attempt: "" }))),
    choice("Outcome", filters, page.get("outcome"), (outcome) => page.set({ outcome, before: "", attempt: "" })),
  ];
  return card("Attempts", tools,
    rows.length ? records("Attempts", ["Task", "Outcome|unlabelled", "Where", axis(), "Ran for|numeric"], rows) : empty(job.startTime ? "No attempt matches" : "Nothing has started", complaint && sentence(complaint)),
    pagesBack(page, attempts, more));
}

/** @param {api.Attempt} attempt */
const devices = (attempt) =>
  [...Map.groupBy(attempt.devices ?? [], (grant) => grant.name)].map(([name, grants]) =>
    ` · ${name} ${grants.map(({ address, amount }) => (amount < 1 ? `${address} (${number(amount)})` : address)).join(", ")}`);
