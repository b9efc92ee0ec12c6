// A job's attempts, a page at a time, on one axis of time.
import { h } from "../lib/dom.js";
import { date, duration, length, moment, number, span, taskName, word } from "../lib/format.js";
import { card, choice, empty, pagesBack, pill, table, tone } from "../lib/parts.js";

const pageSize = 15;
const outcomes = { "": [], running: ["OUTCOME_RUNNING"], failed: ["OUTCOME_FAILED"], interrupted: ["OUTCOME_EVICTED", "OUTCOME_LOST"] };
const filters = [["", "All"], ["running", "Running"], ["failed", "Failed"], ["interrupted", "Evicted or lost"]];

export const attemptsRequest = (page, job) =>
  ({ job, outcomes: outcomes[page.get("outcome")], before: page.get("before") || 0, newestFirst: true, limit: pageSize });

export function attemptsCard(page, job, { attempts = [], more }, chosen) {
  const times = attempts.flatMap(span);
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const place = (time) => (time - first) / Math.max(1, last - first);
  const rows = attempts.map((attempt) => {
    const [start, end] = span(attempt);
    const outcome = word(attempt.outcome);
    return {
      key: attempt.id,
      class: attempt.id === chosen?.id ? "attempt chosen" : "attempt",
      onclick: () => page.set({ attempt: attempt.id }),
      cells: [
        h("button.plain", { type: "button", "aria-pressed": attempt.id === chosen?.id, title: "Show its output and use" },
          taskName(job, attempt), attempt.number > 1 && h("span.tag", null, `attempt ${attempt.number}`)),
        h("span", { title: attempt.note }, pill(outcome), attempt.exitCode > 0 && h("span.tag", null, `exit ${attempt.exitCode}`)),
        [attempt.node, h("span.muted", null, devices(attempt))],
        h(".track", { role: "img", title: `From ${date(start)}`, "aria-label": `From ${date(start)}` },
          h("i", { class: tone(outcome), "--from": place(start), "--to": place(end) })),
        duration(length(attempt)),
      ],
    };
  });
  const axis = () => h(".axis", null, h("span.unseen", null, "Timeline"), h("span", null, moment(first)), h("span", null, moment(last)));
  return card("Attempts", choice("Outcome", filters, page.get("outcome"), (outcome) => page.set({ outcome, before: "" })),
    rows.length ? table("Attempts", ["Task", "Outcome", "Where|wide-only", axis(), "Ran for|numeric"], rows) : empty(job.startTime ? "No attempt matches" : "Nothing has started"),
    pagesBack(page, attempts, more));
}

const devices = (attempt) =>
  [...Map.groupBy(attempt.devices ?? [], (grant) => grant.name)].map(([name, grants]) =>
    ` · ${name} ${grants.map(({ address, amount }) => (amount < 1 ? `${address} (${number(amount)})` : address)).join(", ")}`);
