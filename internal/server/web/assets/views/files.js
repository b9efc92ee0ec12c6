// The files that a job's tasks have kept, or those of the task that is chosen.
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { Downloads, fileContent, maxDownloadBytes } from "../lib/download.js";
import { count, date, number, size, taskName } from "../lib/format.js";
import { card, empty, pager, table } from "../lib/parts.js";
import { complaintOf, Query } from "../lib/query.js";
import { typedTask } from "./attempts.js";
/** @import { Quantity } from "../lib/format.js" */
/** @import { Page } from "../lib/page.js" */

const pageSize = 10;
const shownNotes = 3;

/** @param {Quantity} value */
function bytes(value = 0) {
  const n = Number(value);
  return n < 1024 ? `${n} B` : n < 2 ** 20 ? `${number((n / 1024).toFixed(1))} KiB` : size(n / 2 ** 20);
}

/**
 * @param {Page} page
 * @returns {(job: api.Job) => Content}
 */
export function filesCard(page) {
  const summary = new Query(page, (/** @type {api.SummarizeFilesRequest} */ request) => call("File/SummarizeFiles", request), 3000);
  const listing = new Query(page, (/** @type {api.ListFilesRequest} */ request) => call("File/ListFiles", request), 3000);
  const downloads = new Downloads(page);
  let uploading = false; // which can outlast the job
  /** The tokens of the pages up to the one that is shown, for one filter. @type {{filter: string, tokens: string[]}} */
  let trail = { filter: "", tokens: [] };
  /** @param {string[]} tokens */
  const turn = (tokens) => () => {
    trail.tokens = tokens;
    page.redraw();
  };

  return (job) => {
    const settled = uploading ? undefined : job.endTime;
    const all = job.startTime ? summary.ask({ job: job.id }, settled)?.reply : undefined;
    uploading = !!all?.uploads;
    if (!all || !(all.files || all.notes || all.removed)) return null;
    if (trail.filter !== page.get("task")) trail = { filter: page.get("task"), tokens: [] };
    const task = typedTask(page, job.id);
    const answer = listing.ask({ job: job.id, task, pageToken: trail.tokens.at(-1), limit: pageSize }, settled);
    const { files, nextPageToken } = answer?.reply ?? {};
    const tools = [
      all.files && h("span.muted", null, `${count(all.files, "file")}, ${bytes(all.bytes)}`, all.expireTime && `, kept until ${date(all.expireTime)}`),
      task && h("button", { type: "button", title: "Show all tasks", onclick: () => page.set({ task: "" }) }, `Of ${trail.filter} ×`),
    ];
    const unshown = Number(all.noteCount ?? 0) - shownNotes;
    const current = answer?.request.pageToken === trail.tokens.at(-1);
    return card("Files", tools,
      complaintOf(listing), complaintOf(downloads),
      all.notes && h(".notice.warn.inset", null,
        all.notes.slice(0, shownNotes).map(({ task, reason, dir, node }) => h("p", null, `Task ${nameOf(job, task)}: ${reason}`, dir && `. Its files are in ${dir} on ${node}.`)),
        unshown > 0 && h("p", null, `${count(unshown, "more attempt")} could not store all files either.`)),
      answer && (files
        ? h(".files", null, table("Files", ["Task", "File", "Size|numeric"], files.map((file) => fileRow(job, file, downloads))))
        : empty(all.removed ? "The files have been removed" : "No files")),
      pager("", ["Previous", trail.tokens.length > 0 && turn(trail.tokens.slice(0, -1))], ["Next", !!nextPageToken && turn(current ? [...trail.tokens, nextPageToken] : trail.tokens)]));
  };
}

/** @param {api.Job} job @param {api.TaskRef} task */
const nameOf = (job, { stage = "", index } = {}) => taskName(job, { stage, task: index });

/** @param {api.Job} job @param {api.TaskFile} file @param {Downloads} downloads */
function fileRow(job, { task, file }, downloads) {
  const [owner, path] = [nameOf(job, task), h("bdi", null, /^\s|\s$|[^\S ]/.test(file.path) ? JSON.stringify(file.path) : file.path)]; // quoted if it has spaces that would not show
  const name = `${owner}-${file.path.replaceAll("/", "-")}`;
  const received = downloads.received.get(name);
  let cell;
  if (file.link) cell = [path, h("span.muted", null, " → ", h("bdi", null, file.link))];
  else if (Number(file.size) > maxDownloadBytes) cell = [path, h("small.aside", null, "Too large for a browser: ", h("code", null, `allot fetch ${owner}`))];
  else cell = h("button.plain", { type: "button", "aria-label": `Download ${file.path} of ${owner}`, onclick: () => downloads.save(name, fileContent(job.id, file)) }, path);
  return { key: `${owner}/${file.path}`, cells: [owner, cell, [received !== undefined && `${bytes(received)} of `, !file.link && bytes(file.size)]] };
}
