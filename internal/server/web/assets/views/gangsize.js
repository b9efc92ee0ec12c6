// How many members each of a job's elastic gangs has had running, over time.
import { call, now } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment, number } from "../lib/format.js";
import { card } from "../lib/parts.js";
import { Cursor, line, plot, shapes } from "../lib/plot.js";
import { Query } from "../lib/query.js";
import { linear, timeline } from "../lib/scales.js";
/** @import { Page } from "../lib/page.js" */
/** @import { Place } from "../lib/plot.js" */

/** bounds returns the fewest and the most members that a stage runs with. @param {api.StageSpec} stage */
function bounds({ minTasks, tasks = "1", roles }) {
  if (!roles) return [minTasks ?? Number(tasks), Number(tasks)];
  return roles.reduce(([least, most], { minTasks, tasks = 1 }) => [least + (minTasks ?? tasks), most + tasks], [0, 0]);
}

/** @param {api.StageSpec} stage */
const isElastic = ({ minTasks, roles = [] }) => !!minTasks || roles.some((role) => role.minTasks !== undefined);

/**
 * @param {Page} page
 * @returns {(job: api.Job, spec: api.JobSpec) => Content}
 */
export function gangSizeCards(page) {
  // A change of the job's counts asks anew at once.
  const query = new Query(page, (/** @type {{job: string, running: unknown[]}} */ { job }) => call("Dashboard/ListGangSizes", { job }), 10_000);
  /** @type {Cursor[]} */
  const cursors = [];
  return (job, spec) => {
    const running = job.stages.filter((_, i) => isElastic(spec.stages[i])).map(({ counts }) => counts?.running);
    if (!running.length || !job.startTime) return null;
    return query.ask({ job: job.id, running }, job.endTime)?.reply.gangs?.map(({ stage, sizes }) => {
      const position = job.stages.findIndex(({ name }) => name === stage);
      const [least, asked] = bounds(spec.stages[position]);
      const most = Math.max(asked, ...sizes.map(({ members = 0 }) => members)); // it may have been resized since the spec was read
      const live = ["STATE_RUNNING", "STATE_WAITING"].includes(job.stages[position].state);
      return card(job.stages.length > 1 ? `Size of ${stage}` : "Size", h("span.muted", null, `It runs with ${number(least)} to ${count(most, "member")}`),
        drawSizes(sizes, most, live, (cursors[position] ??= new Cursor(page))));
    });
  };
}

/** @param {api.GangSize[]} sizes @param {number} most @param {boolean} live @param {Cursor} cursor */
function drawSizes(sizes, most, live, cursor) {
  const times = sizes.map(({ time }) => Date.parse(time));
  const until = Math.max(times[times.length - 1], live ? now() : 0);
  const [x, y] = [timeline(times[0], until), linear([0, most])];
  /** @type {Place[]} */
  const steps = sizes.flatMap(({ members = 0 }, i) => [times[i], times[i + 1] ?? until].map((time) => /** @type {Place} */ ([x.place(time), y.place(members)])));
  const { members = 0, time } = sizes[cursor.among(sizes.length)];
  const reading = `${count(members, "member")} from ${moment(time)}`;
  const marks = [shapes("busy faint", [[[0, 0], ...steps, [x.place(until), 0]]]), line("busy", steps)];
  return h(".low", null,
    plot({ label: "Members over time", x, y, marks, stops: times.map((time) => [x.place(time)]), cursor, reading }),
    h(".readout", null, h("p", null, reading)));
}
