import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { amount, number, resourceName } from "../lib/format.js";
import { card, choice, heading, meter, pager, pill, table } from "../lib/parts.js";
/** @import { Page } from "../lib/page.js" */

const pageSize = 200;
const columns = ["Queue", "Use of the partition|chart", "Used|numeric", "Guarantee|numeric", "Borrowed|numeric", "Limit|numeric", "Wanted|numeric", "Tasks running|numeric", "Tasks waiting|numeric"];
const legend = [["busy", "within its guarantee"], ["borrowed", "borrowed"], ["guarantee", "guarantee"], ["beyond", "beyond its limit"]];

/** @param {Page} page */
export function showQueues(page) {
  /** @type {api.Queue[] | undefined} */
  let queues;
  /** @type {Set<string>} */
  const folded = new Set();
  /** @type {Map<string, number>} */
  const offsets = new Map();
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
    const visible = tree.filter(({ path }) => ![...folded].some((parent) => `${partition} ${path}`.startsWith(`${parent}.`)));
    const asked = offsets.get(partition) ?? 0;
    const offset = asked < visible.length ? asked : 0;
    /** @param {number} to */
    const turn = (to) => () => {
      offsets.set(partition, to);
      page.redraw();
    };
    const title = partition ? `Partition ${partition}` : "Default partition";
    const key = h("ul.legend", { "aria-hidden": true }, legend.map(([kind, name]) => h("li", null, h("i", { class: kind }), name)));
    const whole = Math.max(tree[0].limit?.[resource] ?? 0, tree[0].used?.[resource] ?? 0);
    const rows = visible.slice(offset, offset + pageSize).map((queue) => ({ key: queue.path, cells: [name(partition, queue), ...measures(queue, resource, whole)] }));
    return {
      ...card(title, key, table(title, columns, rows), pager(`${number(offset + 1)}–${number(offset + rows.length)} of ${number(visible.length)}`,
        ["Previous", offset > 0 && turn(offset - pageSize)], ["Next", offset + pageSize < visible.length && turn(offset + pageSize)])),
      key: partition,
    };
  }

  /** @param {string} partition @param {api.Queue} queue */
  function name(partition, { path, leaf, draining }) {
    const [id, steps] = [`${partition} ${path}`, path.split(".")];
    const fold = () => {
      if (!folded.delete(id)) folded.add(id);
      page.redraw();
    };
    return h(".branch", { "--depth": steps.length - 1, class: leaf && "leaf" },
      !leaf && h("button.fold", { type: "button", "aria-expanded": !folded.has(id), "aria-label": `Queues below ${path}`, onclick: fold }),
      h("a", { href: `#/jobs?${new URLSearchParams({ queue: path })}`, "aria-label": path, title: `Jobs in ${path}` }, steps.at(-1)),
      draining && pill("draining"));
  }
}

/** @param {api.Queue} queue @param {string} resource @param {number} whole */
function measures(queue, resource, whole) {
  const [used, guarantee, borrowed, limit, waiting] = [queue.used, queue.guarantee, queue.borrowed, queue.limit, queue.waiting].map((amounts) => amounts?.[resource] ?? 0);
  /** @param {number | string | undefined} value */
  const cell = (value, text = amount(resource, value)) => h("span", { class: !value && "muted" }, text);
  return [
    whole > 0 && h(".allotment", { "--guarantee": Math.min(1, guarantee / whole), "--limit": Math.min(1, limit / whole) },
      meter(whole, ["busy", used - borrowed], ["borrowed", borrowed])),
    ...[used, guarantee, borrowed, limit, waiting].map((value) => cell(value)),
    ...[queue.runningTasks, queue.waitingTasks].map((tasks) => cell(tasks, number(tasks))),
  ];
}
