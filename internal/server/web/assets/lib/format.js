import { now } from "./api.js";

/**
 * @typedef {number | string | undefined} Quantity a number of the API
 * @typedef {{startTime?: string, endTime?: string}} Run
 */

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const shares = new Intl.NumberFormat("en", { maximumFractionDigits: 3 }); // below 1, so that an eighth is exact
const resourceNames = new Map([["gpu", "GPUs"], ["cpus", "CPUs"], ["memory", "Memory"]]);
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {Quantity} value */
export const number = (value = 0) => (Number(value) < 1 ? shares : numbers).format(Number(value));

/** @param {Quantity} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${Number(value) === 1 ? "" : "s"}`;

/** @param {string} text */
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;

/** word turns "STATE_RUNNING" into "running". @param {string} constant */
export const word = (constant) => constant.split("_")[1].toLowerCase();

/** @param {string | number} time */
export const date = (time) => dates.format(new Date(time));

/** moment leaves out the date if it is today's. @param {string | number} time */
export const moment = (time) => (new Date(time).toDateString() === new Date().toDateString() ? new Date(time).toLocaleTimeString() : date(time));

/** fraction reads an amount such as "0.25" or "1/3". @param {string} text */
export function fraction(text) {
  const [above, below = "1"] = text.split("/");
  return Number(above) / Number(below);
}

/** @param {Quantity} mib */
export function size(mib) {
  const value = Number(mib ?? 0);
  const power = value >= 2 ** 20 ? 2 : value >= 2 ** 10 ? 1 : 0;
  return `${number((value / 1024 ** power).toFixed(1))} ${["MiB", "GiB", "TiB"][power]}`;
}

/** @param {string} resource @param {Quantity} value */
export const amount = (resource, value) => (resource === "memory" ? size(value) : number(value));

/** @param {string} resource */
export const resourceName = (resource) => resourceNames.get(resource) ?? resource;

/** duration gives the two largest units. @param {number} ms */
export function duration(ms) {
  const s = Math.max(0, Math.floor(ms / 1000));
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
}

/** @param {string} time */
export const ago = (time) => `${duration(now() - Date.parse(time)).split(" ")[0]} ago`;

/** span returns when a job or an attempt began and ended, or now if it has not. @param {Run} run */
export const span = ({ startTime = "", endTime }) => [Date.parse(startTime), endTime ? Date.parse(endTime) : now()];

/** @param {Run} run */
export function length(run) {
  const [start, end] = span(run);
  return end - start;
}

/** @param {string} path */
export const queueName = (path) => path.replace(/^root\./, "");

/** commandLine quotes words as a shell would need them. @param {string[]} words */
export const commandLine = (words) =>
  words.map((text) => (/^[\w@%+=:,./{}-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`)).join(" ");

/** taskName is what the command line calls the task of an attempt or a row. @param {api.Job} job @param {{stage: string, task?: string}} of */
export const taskName = (job, { stage, task = "0" }) => [job.id, job.stages.length > 1 && stage, task].filter(Boolean).join(".");

/**
 * resultName is taskName for a row or a point of a table of results, which may be of an earlier job that this one completes.
 * @param {api.Job} job
 * @param {api.ResultsHeader} header
 * @param {{stage: string, task?: string, earlierJob?: string}} of
 */
export const resultName = (job, { stages = [] }, of) =>
  of.earlierJob ? [of.earlierJob, stages.length > 1 && of.stage, of.task ?? "0"].filter(Boolean).join(".") : taskName(job, of);
