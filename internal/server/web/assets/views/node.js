// A node, with each device as a bar divided among what is on it.
import { h } from "../lib/dom.js";
import { number, size } from "../lib/format.js";
import { jobLink, meter, pill, tone } from "../lib/parts.js";

/**
 * @typedef {{jobNames: Record<string, string>, colourOf: (user: string) => string}} Legend what a share is drawn with
 * @typedef {{kind: string, amount: number, words: string, href?: string}} Part a part of a device that no task has
 */

const meanings = new Map([
  ["away", "It takes no work until its worker is back and in step, and keeps its tasks meanwhile."],
  ["down", "Its worker has left or has been silent for too long, and it has no tasks."],
  ["draining", "It takes no new work until it is resumed, and still has tasks."],
  ["drained", "It takes no work until it is resumed."],
  ["suspect", "Tasks have failed here, and it takes no work until it is clear whether it is the cause."],
  ["set-aside", "It made tasks fail, or could start none. It takes no work for a while, and comes back by itself."],
]);
const deviceMeanings = new Map([
  ["faulty", "no work until it is healthy"],
  ["draining", "no new work until it is resumed"],
  ["drained", "no work until it is resumed"],
]);

/** @param {api.Node} node @param {Legend} legend */
export function nodeCard(node, legend) {
  const devices = node.devices ?? [];
  const kinds = Map.groupBy(devices, (device) => device.model || device.name);
  const about = kinds.size ? [...kinds].map(([kind, some]) => `${some.length} × ${kind}`) : ["no devices"];
  const labels = Object.entries(node.labels ?? {}).map(([name, value]) => `${name}=${value}`).sort();
  const [cpus, memory] = [node.cpus ?? 0, Number(node.memoryMib ?? 0)];
  const [usedCpus, usedMemory] = [cpus - (node.freeCpus ?? 0), memory - Number(node.freeMemoryMib ?? 0)];
  return h("article.card.node", { key: node.name, "aria-label": node.name },
    h("header", null,
      h("div", null,
        h("h3", null, node.name),
        h("p.muted", null, [...about, node.partition && `partition ${node.partition}`, node.pool && `pool ${node.pool}`, ...labels, node.version].filter(Boolean).join(" · "))),
      h(".states", null, pill(node.state), !node.connected && pill("worker gone"))),
    h("ul.devices", null, devices.map((device) => deviceRow(node, device, legend))),
    h("ul.remarks", null, nodeRemarks(node), devices.map(deviceRemarks)),
    h("footer", null,
      h("div", null, h("span", null, "CPUs"), `${number(usedCpus)} / ${number(cpus)}`, meter(cpus, ["quiet", usedCpus])),
      h("div", null, h("span", null, "Memory"), `${size(usedMemory)} / ${size(memory)}`, meter(memory, ["quiet", usedMemory]))));
}

/** @param {api.Device} device */
const nameOf = (device) => `${device.name} ${device.address}`;

/** @param {api.DeviceShare[]} shares */
const sum = (shares) => shares.reduce((total, share) => total + share.amount, 0);

/** tooNarrow tells whether a share lacks room for its user's name on the smallest phone, where a bar has 28 letters. @param {api.DeviceShare} share */
const tooNarrow = ({ user, amount }) => amount < 0.25 || user.length + 2 > 28 * amount;

/** A part can be too narrow for its words, so a divided bar has them below it too. @param {api.Node} node @param {api.Device} device @param {Legend} legend */
function deviceRow(node, device, legend) {
  const shares = device.shares ?? [];
  const unused = 1 - sum(shares);
  const foreign = Math.min(device.foreign ?? 0, unused);
  /** @type {Part[]} */
  const others = [{ kind: "foreign", amount: foreign, words: "foreign" }, { amount: unused - foreign, ...remainder(node, device) }].filter(({ amount }) => amount > 1e-6);
  const byUser = Map.groupBy(shares, (share) => share.user);
  return h("li", { key: nameOf(device) },
    h("span.address", { title: [nameOf(device), device.model, device.uuid].filter(Boolean).join("\n") }, nameOf(device)),
    h(".device", { "--parts": shares.length + 2 },
      shares.map((share) => sharePart(share, legend)),
      others.map(({ kind, amount, words, href }) => part(href ? "a" : "span", amount, words, `${number(amount)} ${words}`, { key: kind, class: kind, href }))),
    (byUser.size + others.length > 1 || shares.some(tooNarrow)) && h("p.caption", null,
      [...byUser].map(([user, own]) => h("span", null, h("bdi", null, user), " ", h("b", null, number(sum(own))))),
      others.map(({ amount, words }) => h("span", null, h("b", null, number(amount)), " ", words))));
}

/** @param {string} selector @param {number} amount @param {Content} label @param {string} title @param {Props} props */
const part = (selector, amount, label, title, props) =>
  h(selector, { "--part": amount, title, ...props }, h("span.label", { "aria-hidden": true }, h("span", null, label)), h("span.unseen", null, title));

/** @param {api.DeviceShare} share @param {Legend} legend */
function sharePart({ job, user, stage, task = "0", amount }, { jobNames, colourOf }) {
  const title = `${jobNames[job] ?? "job"} (job ${job}, ${stage} task ${task}) of ${user}: ${number(amount)}`;
  const label = [h("b", null, h("bdi", null, user)), h("span.job", null, " ", h("bdi", null, jobNames[job]), ` #${job}`)];
  return part("a", amount, label, title, { key: `${job} ${stage} ${task}`, class: colourOf(user), href: `#/jobs/${job}` });
}

/** remainder says what the unused part of a device is to the reader. @param {api.Node} node @param {api.Device} device @returns {Omit<Part, "amount">} */
function remainder(node, { state, keptFor, heldFor }) {
  if (state !== "ready") return { kind: state === "faulty" ? "faulty" : "withdrawn", words: state };
  if (node.state !== "ready") return { kind: "withdrawn", words: "out of service" };
  if (heldFor) return { kind: "held", words: `held for job ${heldFor.join(", ")}`, href: `#/jobs/${heldFor[0]}` };
  return keptFor ? { kind: "kept", words: `kept for ${keptFor}` } : { kind: "free", words: "free" };
}

/** @param {string} kind @param {string} subject @param {Content[]} words */
const remark = (kind, subject, ...words) => h("li", { class: kind }, h("b", null, subject), " ", words);

/** @param {api.Node} node */
const nodeRemarks = ({ state, reason, connected, attempts, users }) => [
  state !== "ready" && remark(tone(state), `Node ${state}${reason ? ":" : "."}`, reason && [h("bdi", null, reason.replace(/\.$/, "")), ". "], meanings.get(state)),
  !connected && state !== "down" && remark("bad", "Its worker is gone.", attempts && "Its tasks may still run, but are given up unless the worker is back before their lease ends."),
  users && remark("quiet", "Only for", users.join(", ")),
];

/** deviceRemarks says what a bar has no room for. @param {api.Device} device */
function deviceRemarks(device) {
  const { state, reason, foreign, holder, heldFor } = device;
  return [
    state !== "ready" && remark(tone(state), nameOf(device), state, reason && `: ${reason}`, ` (${deviceMeanings.get(state)})`),
    foreign && remark("quiet", nameOf(device), `${number(foreign)} in foreign use`, holder && `, by ${holder}`),
    heldFor && device.shares && remark("warn", nameOf(device), "held for", heldFor.map((job) => [" ", jobLink(job, `job ${job}`)]), " as it comes free"),
  ];
}
