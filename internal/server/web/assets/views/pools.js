import { h } from "../lib/dom.js";
import { amount, number } from "../lib/format.js";
import { card, meter, pill, records } from "../lib/parts.js";

const meanings = new Map([
  ["connecting", "Its engine has not answered yet."],
  ["borrowing", "Workers are on their way."],
  ["failing", "Its engine cannot be reached, refuses, or has not delivered."],
  ["retiring", "It has left the server file, and still has workers."],
]);

/** @param {api.Pool[]} pools */
export const poolsCard = (pools) =>
  card("Pools", null, records("Pools", ["Pool", "State|unlabelled", "Workers", "Each worker", "The engine says|whole-row"], pools.map(poolRow)));

/** @param {api.Pool} pool */
function poolRow({ name, engine, state, reason, workers = [], maxWorkers, worker = {} }) {
  /** @param {string[]} states */
  const counted = (...states) => workers.filter((one) => states.includes(one.state)).length;
  const [joined, coming, returning] = [counted("idle", "busy", "away"), counted("pending", "starting"), counted("returning")];
  return {
    key: name,
    cells: [
      [h("b", null, name), h("span.tag", null, engine)],
      [pill(state), h("small.aside", null, meanings.get(state))],
      h(".progress", null, meter(maxWorkers, ["busy", joined], ["warn", coming], ["quiet", returning]),
        h("span", null, `${number(joined)} / ${number(maxWorkers)}`, coming > 0 && `, ${coming} coming`, returning > 0 && `, ${returning} returning`)),
      Object.entries(worker).map(([resource, value]) => `${amount(resource, value)} ${resource}`).join(", "),
      h("span.prose", null, reason ?? "–"),
    ],
  };
}
