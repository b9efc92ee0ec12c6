// A node, with each device as a bar divided among what is on it.
import { h } from "../lib/dom.js";
import { number, size } from "../lib/format.js";
import { jobLink, meter, pill, tone } from "../lib/parts.js";

/** @typedef {{jobNames: Record<string, string>, colourOf: (user: string) => string}} Legend what a share is drawn with */

/** @param {api.Node} node @param {Legend} legend */
export function nodeCard(node, legend) {
  const devices = node.devices ?? [];
  const kinds = Map.groupBy(devices, (device) => device.model || device.name);
  const about = kinds.size ? [...kinds].map(([kind, some]) => `${some.length} × ${kind}`) : ["no devices"];
  const [cpus, memory] = [node.cpus ?? 0, Number(node.memoryMib ?? 0)];
  const [usedCpus, usedMemory] = [cpus - (node.freeCpus ?? 0), memory - Number(node.freeMemoryMib ?? 0)];
  return h("article.card.node", { key: node.name, "aria-label": node.name },
    h("header", null,
      h("div", null,
        h("h3", null, node.name),
        h("p.muted", null, [...about, node.partition && `partition ${node.partition}`, node.pool && `pool ${node.pool}`, node.version].filter(Boolean).join(" · "))),
      pill(node.state)),
    h("ul.devices", null, devices.map((device) => deviceRow(node, device, legend))),
    h("ul.remarks", null,
      node.reason && h("li", { class: tone(node.state) }, h("b", null, `Node ${node.state}`), " ", node.reason),
      devices.map(remarks)),
    h("footer", null,
      h("div", null, h("span", null, "CPUs"), `${number(usedCpus)} / ${number(cpus)}`, meter(cpus, ["quiet", usedCpus])),
      h("div", null, h("span", null, "Memory"), `${size(usedMemory)} / ${size(memory)}`, meter(memory, ["quiet", usedMemory]))));
}

/** @param {api.Device} device */
const nameOf = (device) => `${device.name} ${device.address}`;

/** @param {api.Node} node @param {api.Device} device @param {Legend} legend */
function deviceRow(node, device, legend) {
  const shares = device.shares ?? [];
  const unused = 1 - shares.reduce((sum, share) => sum + share.amount, 0);
  const foreign = Math.min(device.foreign ?? 0, unused);
  const rest = unused - foreign;
  return h("li", { key: nameOf(device) },
    h("span.address", { title: [nameOf(device), device.model, device.uuid].filter(Boolean).join("\n") }, nameOf(device)),
    h(".device", { "--parts": shares.length + 2 },
      shares.map((share) => sharePart(share, legend)),
      foreign > 0 && part("span.foreign", foreign, "foreign", `${number(foreign)} in foreign use`),
      rest > 1e-6 && restPart(node, device, rest)));
}

/** @param {string} selector @param {number} amount @param {Content} label @param {string} title @param {Props} [props] */
const part = (selector, amount, label, title, props) =>
  h(selector, { "--part": amount, title, ...props }, h("span", { "aria-hidden": true }, label), h("span.unseen", null, title));

/** @param {api.DeviceShare} share @param {Legend} legend */
function sharePart({ job, user, stage, task = "0", amount }, { jobNames, colourOf }) {
  const name = jobNames[job];
  const title = `${name ?? "job"} (job ${job}, ${stage} task ${task}) of ${user}: ${number(amount)}`;
  return part("a", amount, [h("b", null, h("bdi", null, name)), h("span.job-id", null, ` #${job}`)], title, { key: `${job} ${stage} ${task}`, class: colourOf(user), href: `#/jobs/${job}` });
}

/** @param {api.Node} node @param {api.Device} device @param {number} amount */
function restPart(node, device, amount) {
  if (device.state !== "ready") return part(device.state === "faulty" ? "span.faulty" : "span.withdrawn", amount, device.state, device.state);
  if (node.state !== "ready") return part("span.withdrawn", amount, "", `${number(amount)} out of service`);
  if (!device.heldFor) return part("span.free", amount, amount === 1 ? "free" : `${number(amount)}${amount < 0.25 ? "" : " free"}`, `${number(amount)} free`);
  const held = `held for job ${device.heldFor.join(", ")}`;
  return part("a.held", amount, held, `${number(amount)} ${held}`, { href: `#/jobs/${device.heldFor[0]}` });
}

/** remarks says what a bar has no room for. @param {api.Device} device */
function remarks(device) {
  /** @param {string} kind @param {Content[]} words */
  const remark = (kind, ...words) => h("li", { class: kind }, h("b", null, nameOf(device)), " ", words);
  return [
    device.state !== "ready" && remark(tone(device.state), device.state, device.reason && `: ${device.reason}`),
    device.foreign && remark("quiet", `${number(device.foreign)} in foreign use`, device.holder && `, by ${device.holder}`),
    device.heldFor && device.shares && remark("warn", "held for", device.heldFor.map((job) => [" ", jobLink(job, `job ${job}`)]), " as it comes free"),
  ];
}
