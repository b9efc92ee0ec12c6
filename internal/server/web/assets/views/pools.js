import { h } from "../lib/dom.js";
import { amount, number } from "../lib/format.js";
import { card, meter, pill, table } from "../lib/parts.js";

/** @param {api.Pool[]} pools */
export const poolsCard = (pools) =>
  card("Pools", null, table("Pools", ["Pool", "State", "Workers", "Each worker|wide-only", "The engine says"], pools.map(poolRow)));

/** @param {api.Pool} pool */
function poolRow({ name, engine, state, reason, workers = [], maxWorkers, worker = {} }) {
  /** @param {string[]} states */
  const counted = (...states) => workers.filter((one) => states.includes(one.state)).length;
  const [joined, coming, returning] = [counted("idle", "busy", "away"), counted("pending", "starting"), counted("returning")];
  return {
    key: name,
    cells: [
      [h("b", null, name), h("span.tag", null, engine)],
      pill(state),
      h(".progress", null, meter(maxWorkers, ["busy", joined], ["warn", coming], ["quiet", returning]),
        h("span", null, `${number(joined)} / ${number(maxWorkers)}`, coming > 0 && `, ${coming} coming`, returning > 0 && `, ${returning} returning`)),
      Object.entries(worker).map(([resource, value]) => `${amount(resource, value)} ${resource}`).join(", "),
      h("span.prose", null, reason ?? "–"),
    ],
  };
}
