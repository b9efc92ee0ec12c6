import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { empty, figure, heading, pager, search, toggle } from "../lib/parts.js";
import { colourOf, nodeCard } from "./node.js";
import { poolsCard } from "./pools.js";

const pageSize = 24;
const namedUsers = 8;

export function showCluster(page) {
  let overview, pools;
  const offset = () => Math.max(0, parseInt(page.get("from")) || 0);
  page.poll(async () => {
    overview = await call("Dashboard/GetOverview", { search: page.get("search"), troubled: !!page.get("troubled"), offset: offset(), limit: pageSize });
  });
  page.poll(async () => ({ pools } = await call("Pool/ListPools")), 3000);
  page.show(() => [
    heading("Cluster"),
    overview && [summary(overview.totals), pools && poolsCard(pools), nodes(page, overview, offset())],
  ]);
}

function summary(totals) {
  const users = Object.entries(totals.gpusByUser ?? {}).sort(([a, more], [b, less]) => less - more || a.localeCompare(b));
  const sum = (some) => some.reduce((total, [, gpus]) => total + gpus, 0);
  const parts = [
    ...users.slice(0, namedUsers).map(([user, gpus]) => [colourOf(user), user, gpus]),
    ["others", "other users", sum(users.slice(namedUsers))],
    ["foreign", "foreign use", totals.foreignGpus],
    ["held", "held", totals.heldGpus],
    ["withdrawn", "out of service", totals.withdrawnGpus],
    ["free", "free", totals.freeGpus],
  ].filter(([, , gpus]) => gpus > 0);
  return h("section.card.summary", { "aria-label": "Summary" },
    h("dl.figures", null,
      figure("GPUs in use", number(sum(users)), `of ${number(totals.gpus)}`),
      figure("CPUs in use", number(totals.usedCpus), `of ${number(totals.cpus)}`),
      figure("Tasks running", number(totals.runningTasks), `${number(totals.waitingTasks)} waiting`),
      figure("Nodes ready", number(totals.readyNodes), `of ${number(totals.nodes)}`)),
    totals.gpus && h(".division", null,
      h(".whole", { "aria-hidden": true }, parts.map(([kind, name, gpus]) => h("i", { key: kind + name, class: kind, title: name, "--part": gpus / totals.gpus }))),
      h("ul.legend", { "aria-label": "GPUs by use" }, parts.map(([kind, name, gpus]) =>
        h("li", { key: kind + name }, h("i", { class: kind }), name, h("b", null, number(gpus)))))));
}

function nodes(page, { totals, nodes = [], found = 0, jobNames = {} }, offset) {
  const turn = (to) => () => page.set({ from: Math.max(0, to) });
  return h("section", { "aria-label": "Nodes" },
    h(".filters", null,
      h("h2", null, "Nodes"),
      toggle(`Need attention (${number(totals.troubledNodes)})`, !!page.get("troubled"), (on) => page.set({ troubled: on && "1", from: 0 })),
      search("Node, model, pool or user", page.get("search"), (text) => page.set({ search: text, from: 0 })),
      pager(nodes.length > 0 && `${number(offset + 1)}–${number(offset + nodes.length)} of ${number(found)}`,
        ["Previous", offset > 0 && turn(Math.min(offset, found) - pageSize)], ["Next", offset + pageSize < found && turn(offset + pageSize)])),
    h(".nodes", null, nodes.map((node) => nodeCard(node, jobNames))),
    !nodes.length && h(".card", null, totals.nodes
      ? empty("No node matches", `The cluster has ${count(totals.nodes, "node")}.`)
      : empty("No nodes yet", "Start one with ", h("code", null, "allot worker"), ".")));
}
