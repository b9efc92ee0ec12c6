// The bookings that have not ended, on one axis of time that begins now.
import { call, now } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, number, queueName } from "../lib/format.js";
import { card, records } from "../lib/parts.js";
import { xAxis } from "../lib/plot.js";
import { complaintOf, onePage, Query } from "../lib/query.js";
import { timeline } from "../lib/scales.js";
/** @import { Page } from "../lib/page.js" */
/** @import { Scale } from "../lib/scales.js" */

const namedNodes = 3;
const tones = new Map([["active", "good"], ["clearing", "warn"]]);
const times = new Intl.DateTimeFormat(undefined, { weekday: "short", month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

/** @param {api.Booking} booking */
const span = ({ spec }) => [Date.parse(spec.startTime), Date.parse(spec.startTime) + 1000 * parseFloat(spec.length)];

/** @param {Page} page @returns {() => Content} */
export function bookingsCard(page) {
  const query = new Query(page, () => call("Booking/ListBookings"), 2000);
  return () => {
    const reply = query.ask(null)?.reply;
    const [bookings, buttons] = onePage(page, "booking", reply?.bookings ?? [], 10);
    const scale = timeline(now(), Math.max(...bookings.map((booking) => span(booking)[1]), now()));
    return card("Bookings", reply && !reply.bookings && h("span.muted", null, "Nothing is booked"), complaintOf(query),
      bookings.length > 0 && h(".bookings", null,
        records("Bookings", ["For", "State|unlabelled", "Keeps|unlabelled whole-row", [h("span.unseen", null, "When"), xAxis(scale)]], bookings.map((booking) => bookingRow(booking, scale)))),
      buttons);
  };
}

/** @param {api.Booking} booking @param {Scale} scale */
function bookingRow(booking, scale) {
  const { id, spec, state, maker, nodes = [], gpus, gpusInUse, gpusMissing } = booking;
  const [[from, until], tone] = [span(booking), tones.get(state) ?? "busy"];
  const where = nodes.slice(0, namedNodes).map(({ name }) => name).join(", ") + (nodes.length > namedNodes ? ` and ${number(nodes.length - namedNodes)} more` : "");
  return {
    key: id,
    cells: [
      [h("span.id", null, id), " ", h("b", null, h("bdi", null, spec.users?.join(", ") ?? "maintenance")), spec.note && h("small.aside", null, h("bdi", null, spec.note))],
      h("span.pill", { class: tone }, state),
      [
        h("span", null, gpus ? `${count(gpus, "GPU")} on ${where}` : where, !!gpusInUse && `, ${number(gpusInUse)} in use`, !!gpusMissing && h("b", null, `, ${number(gpusMissing)} missing`)),
        h("small.aside", null, `booked by ${maker}`, spec.queue && `, against ${queueName(spec.queue)}`),
      ],
      [
        h(".track", { "aria-hidden": true }, h("i", { class: spec.maintenance ? "withdrawn" : tone, "--from": Math.max(0, scale.place(from)), "--to": Math.max(0, scale.place(until)) })),
        h("small.aside", null, times.formatRange(from, until)),
      ],
    ],
  };
}
