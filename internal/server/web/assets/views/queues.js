import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { amount, number, resourceName } from "../lib/format.js";
import { card, choice, heading, meter, pager, pill, records } from "../lib/parts.js";
/** @import { Page } from "../lib/page.js" */

const pageSize = 200;
const columns = ["Queue", "Use of the partition|chart", "Used|numeric", "Guarantee|numeric", "Borrowed|numeric", "Limit|numeric", "Wanted|numeric", "Tasks running|numeric", "Tasks waiting|numeric"];
const legend = [["busy", "within its guarantee"], ["borrowed", "borrowed"], ["excess", "over its limit"], ["guarantee", "guarantee"], ["beyond", "out of its reach"]];

/** @param {Page} page */
export function showQueues(page) {
  /** @type {api.Queue[] | undefined} */
  let queues;
  const folded = new Set(page.get("folded").split(",").filter(Boolean));
  page.poll(async () => ({ queues = [] } = await call("Dashboard/GetOverview", { queues: true })));
  page.show(() => {
    if (!queues) return heading("Queues");
    const offered = new Set(queues.flatMap((queue) => (queue.path === "root" ? Object.keys(queue.limit ?? {}) : [])));
    const resources = [...new Set([...["gpu"].filter((name) => offered.has(name)), "cpus", "memory", ...offered])];
    const resource = resources.find((name) => name === page.get("resource")) ?? resources[0];
    return [
      heading("Queues", choice("Resource", resources.map((name) => [name, resourceName(name)]), resource, (name) => page.set({ resource: name }))),
      [...Map.groupBy(queues, (queue) => queue.partition ?? "")].map(([partition, tree]) => partitionCard(partition, tree, resource)),
    ];
  });

  /** @param {string} partition @param {api.Queue[]} tree @param {string} resource */
  function partitionCard(partition, tree, resource) {
    const visible = tree.filter(({ path }) => ![...folded].some((parent) => queueID(partition, path).startsWith(`${parent}.`)));
    const offset = Math.min(Number(page.id(`from-${partition}`) ?? 0), pageSize * Math.floor((visible.length - 1) / pageSize));
    /** @param {number} to */
    const turn = (to) => () => page.set({ [`from-${partition}`]: Math.max(0, to) });
    const title = partition ? `Partition ${partition}` : "Default partition";
    const key = h("ul.legend", { "aria-hidden": true }, legend.map(([kind, name]) => h("li", null, h("i", { class: kind }), name)));
    const whole = Math.max(tree[0].limit?.[resource] ?? 0, tree[0].used?.[resource] ?? 0);
    const rows = visible.slice(offset, offset + pageSize).map((queue) => ({ key: queue.path, cells: [[name(partition, queue), remarks(queue, resource)], ...measures(queue, resource, whole)] }));
    return {
      ...card(title, key, records(title, columns, rows), pager(`${number(offset + 1)}–${number(offset + rows.length)} of ${number(visible.length)}`,
        ["Previous", offset > 0 && turn(offset - pageSize)], ["Next", offset + pageSize < visible.length && turn(offset + pageSize)])),
      key: partition,
    };
  }

  /** @param {string} partition @param {api.Queue} queue */
  function name(partition, { path, leaf }) {
    const [id, steps] = [queueID(partition, path), path.split(".")];
    const fold = () => {
      if (!folded.delete(id)) folded.add(id);
      page.set({ folded: [...folded].join(",") });
    };
    return h(".branch", { "--depth": steps.length - 1, class: leaf && "leaf" },
      !leaf && h("button.fold", { type: "button", "aria-expanded": !folded.has(id), "aria-label": `Queues below ${path}`, onclick: fold }),
      h("a", { href: `#/jobs?${new URLSearchParams({ queue: path, partition })}`, "aria-label": path, title: `Jobs in ${path}` }, steps.at(-1)));
  }
}

/** @param {string} partition @param {string} path */
const queueID = (partition, path) => `${encodeURIComponent(partition)}:${path}`;

/** excessOf returns how much a queue uses over its limit, as it can once that has been lowered. @param {api.Queue} queue @param {string} resource */
const excessOf = ({ used, limit }, resource) => Math.max(0, (used?.[resource] ?? 0) - (limit?.[resource] ?? 0));

/** @param {api.Queue} queue @param {string} resource */
function remarks(queue, resource) {
  /** @param {string} state @param {string} meaning */
  const remark = (state, meaning) => h("small.aside", { "--depth": queue.path.split(".").length - 1 }, pill(state), " ", meaning);
  const excess = excessOf(queue, resource);
  return [
    queue.stopped && remark("stopped", "takes no new jobs"),
    queue.draining && remark("draining", "removed, and stays until its jobs end"),
    excess > 0 && remark("over its limit", `by ${amount(resource, excess)}`),
  ];
}

/** @param {api.Queue} queue @param {string} resource @param {number} whole */
function measures(queue, resource, whole) {
  const [used, guarantee, borrowed, limit, waiting] = [queue.used, queue.guarantee, queue.borrowed, queue.limit, queue.waiting].map((amounts) => amounts?.[resource] ?? 0);
  const excess = excessOf(queue, resource);
  const own = Math.min(used - borrowed, used - excess);
  /** @param {number | string | undefined} value */
  const cell = (value, text = amount(resource, value)) => h("span", { class: !value && "muted" }, text);
  return [
    whole > 0 && h(".allotment", { "--guarantee": Math.min(1, guarantee / whole), "--reach": Math.min(1, Math.max(limit, used) / whole) },
      meter(whole, ["busy", own], ["borrowed", used - excess - own], ["excess", excess])),
    ...[used, guarantee, borrowed, limit, waiting].map((value) => cell(value)),
    ...[queue.runningTasks, queue.waitingTasks].map((tasks) => cell(tasks, number(tasks))),
  ];
}
