// When a job's waiting tasks are likely to start.
import { call, now } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, sentence } from "../lib/format.js";
import { Query } from "../lib/query.js";
/** @import { Page } from "../lib/page.js" */

/** when gives a time to the minute, with its date unless that is today's. @param {string} time */
function when(time) {
  const today = new Date(time).toDateString() === new Date().toDateString();
  return new Date(time).toLocaleString(undefined, { hour: "numeric", minute: "2-digit", ...(!today && { weekday: "short", month: "short", day: "numeric" }) });
}

/**
 * estimates returns what draws a wait's estimate. It has a call of its own, since that is slower than the reasons are.
 * @param {Page} page
 * @param {string} job
 * @returns {(wait: api.Wait) => Content}
 */
export function estimates(page, job) {
  const query = new Query(page, () => call("Allot/ExplainJob", { job, estimate: true }), 5000);
  return ({ stage, reason }) => {
    const estimate = query.ask(null)?.reply.waits?.find((wait) => wait.stage === stage && wait.reason === reason)?.estimate;
    if (!estimate) return null;
    const { startTime, earliestTime, latestTime, lack } = estimate;
    if (!startTime) return h("span.estimate", null, sentence(`no estimate of its start${lack ? `: ${lack}` : ""}`));
    const [left, earliest] = [Date.parse(startTime) - now(), when(earliestTime ?? startTime)];
    const range = !latestTime ? `, and probably not before ${earliest}` : when(latestTime) !== earliest && `, and probably between ${earliest} and ${when(latestTime)}`;
    return h("span.estimate", null, "Estimated start: ", h("b", null, left < 60_000 ? "within a minute" : `${when(startTime)}, in ${duration(left).replace(/ \d+s$/, "")}`), range, ".");
  };
}
