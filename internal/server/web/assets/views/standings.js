// Each queue and user among its siblings, in the order in which they would get the next GPU.
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, number } from "../lib/format.js";
import { card, meter, pill, records } from "../lib/parts.js";
import { complaintOf, onePage, Query } from "../lib/query.js";
/** @import { Page } from "../lib/page.js" */

const columns = ["Queue or user", "Past use, against its share|chart", "Rank|numeric", "GPUs now|numeric", "GPU-hours|numeric", "Used|numeric", "Share|numeric"];

/** @param {number} part */
const percent = (part = 0) => `${Math.round(100 * part)}%`;

/** @param {Page} page @returns {() => Content} */
export function standingsCard(page) {
  const query = new Query(page, () => call("Usage/ListStandings"), 5000);
  return () => {
    const reply = query.ask(null)?.reply;
    const [shown, buttons] = onePage(page, "standing", reply?.standings ?? [], 30);
    const rule = reply?.halfLife ? `Past use counts for half after ${duration(1000 * parseFloat(reply.halfLife)).replace(/ 0.$/, "")}.` : "Past use does not count.";
    return card("Standings", reply && h("span.muted", null, `Among siblings, rank 1 gets the next GPU. ${rule}`), complaintOf(query),
      shown.length > 0 && h(".standings", null, records("Standings", columns, shown.map(standingRow))), buttons);
  };
}

/** @param {api.Standing} standing */
function standingRow({ partition, queue, user, rank, gpus, gpuHours = 0, used = 0, share = 0, waiting, excused }) {
  const steps = queue.split(".");
  return {
    key: JSON.stringify([partition, queue, user]),
    cells: [
      h(".standing", { "--depth": Math.max(0, steps.length - (user ? 1 : 2)) },
        user ? h("bdi", null, user) : h("b", null, steps.at(-1)), !user && partition && h("span.tag", null, partition), " ", waiting && pill("waiting"),
        excused && h("small.aside", null, "It has waited so long that its history is set aside.")),
      h(".due", { "--share": share }, meter(1, ["busy", Math.min(used, share)], ["borrowed", used - share])),
      rank ? number(rank) : "–", number(gpus), number(gpuHours.toFixed(1)), percent(used), percent(share),
    ],
  };
}
