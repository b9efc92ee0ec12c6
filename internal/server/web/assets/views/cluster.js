import { call } from "../lib/api.js";
import { paletteSize, userColours } from "../lib/colours.js";
import { h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { empty, figure, heading, maxSearch, pager, search, toggle } from "../lib/parts.js";
import { nodeCard } from "./node.js";
import { poolsCard } from "./pools.js";
/** @import { Page } from "../lib/page.js" */

const pageSize = 24;

/** @param {Page} page */
export function showCluster(page) {
  /** @type {api.GetOverviewResponse | undefined} */
  let overview;
  /** @type {api.Pool[] | undefined} */
  let pools;
  page.poll(async () => {
    const offset = Math.min(Number(page.id("from") ?? 0), 1e9);
    overview = await call("Dashboard/GetOverview", { search: page.get("search").slice(0, maxSearch), troubled: !!page.get("troubled"), offset, limit: pageSize });
  });
  page.poll(async () => ({ pools } = await call("Pool/ListPools")), 3000);
  page.show(() => [
    heading("Cluster"),
    overview && [summary(overview.totals), pools && poolsCard(pools), nodes(page, overview)],
  ]);
}

/** holders returns each user with their GPUs, the most first. @param {api.Totals} totals */
const holders = (totals) => Object.entries(totals.gpusByUser ?? {}).sort(([a, more], [b, less]) => less - more || (a < b ? -1 : 1));

/** @param {api.Totals} totals */
const coloursOf = (totals) => userColours(holders(totals).map(([user]) => user));

/** @param {api.Totals} totals */
function summary(totals) {
  const [users, colourOf] = [holders(totals), coloursOf(totals)];
  /** @param {[string, number][]} some */
  const sum = (some) => some.reduce((total, [, gpus]) => total + gpus, 0);
  const { gpus: whole, foreignGpus = 0, heldGpus = 0, keptGpus = 0, withdrawnGpus = 0, freeGpus = 0 } = totals;
  const parts = [
    ...users.slice(0, paletteSize).map(([name, gpus]) => ({ kind: colourOf(name), name, gpus })),
    { kind: "others", name: "other users", gpus: sum(users.slice(paletteSize)) },
    { kind: "foreign", name: "foreign use", gpus: foreignGpus },
    { kind: "held", name: "held", gpus: heldGpus },
    { kind: "kept", name: "kept for others", gpus: keptGpus },
    { kind: "withdrawn", name: "out of service", gpus: withdrawnGpus },
    { kind: "free", name: "free", gpus: freeGpus },
  ].filter(({ gpus }) => number(gpus) !== "0"); // three thirds leave a little
  return h("section.card.summary", { "aria-label": "Summary" },
    h("dl.figures", null,
      figure("GPUs in use", number(sum(users)), `of ${number(totals.gpus)}`),
      figure("CPUs in use", number(totals.usedCpus), `of ${number(totals.cpus)}`),
      figure("Tasks running", number(totals.runningTasks), `and ${number(totals.waitingTasks)} waiting`),
      figure("Nodes ready", number(totals.readyNodes), `of ${number(totals.nodes)}`)),
    whole && h(".division", null,
      h(".whole", { "aria-hidden": true }, parts.map(({ kind, name, gpus }) => h("i", { key: kind + name, class: kind, title: name, "--part": gpus / whole }))),
      h("ul.legend", { "aria-label": "GPUs by use" }, parts.map(({ kind, name, gpus }) =>
        h("li", { key: kind + name }, h("i", { class: kind }), name, h("b", null, number(gpus)))))));
}

/** @param {Page} page @param {api.GetOverviewResponse} overview */
function nodes(page, { totals, nodes = [], found = 0, jobNames = {}, offset = 0 }) {
  const legend = { jobNames, colourOf: coloursOf(totals) };
  /** @param {number} to */
  const turn = (to) => () => page.set({ from: Math.max(0, to) });
  return h("section", { "aria-label": "Nodes" },
    h(".filters", null,
      h("h2", null, "Nodes"),
      toggle(`Need attention (${number(totals.troubledNodes)})`, !!page.get("troubled"), (on) => page.set({ troubled: on && "1", from: 0 })),
      search("Node, label, user, job or “2 free”", page.get("search"), (text) => page.set({ search: text, from: 0 })),
      pager(nodes.length > 0 && `${number(offset + 1)}–${number(offset + nodes.length)} of ${number(found)}`,
        ["Previous", offset > 0 && turn(offset - pageSize)], ["Next", offset + pageSize < found && turn(offset + pageSize)])),
    h(".nodes", null, nodes.map((node) => nodeCard(node, legend))),
    !nodes.length && h(".card", null, totals.nodes
      ? empty(page.get("search") ? "No node matches" : "No node needs attention", `The cluster has ${count(totals.nodes, "node")}.`)
      : empty("No nodes yet", "Start one with ", h("code", null, "allot worker"), ".")));
}
