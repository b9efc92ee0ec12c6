import { call } from "../lib/api.js";
import { announce, h } from "../lib/dom.js";
import { count, sentence } from "../lib/format.js";

// cancelButton returns a function that describes the button, and the question that it asks first.
export function cancelButton(page) {
  let refusal = "";
  const dialog = () => document.getElementById("cancel");
  const ask = () => {
    refusal = "";
    page.redraw();
    dialog().showModal();
  };
  const cancel = async (job) => {
    try {
      await call("Allot/CancelJob", { job: job.id });
      dialog()?.close();
      announce(`Cancelling job ${job.id}`);
    } catch (failure) {
      refusal = sentence(failure.message);
    }
    page.redraw();
    page.refresh();
  };
  return (job) => !job.endTime && [
    h("button.danger", { type: "button", onclick: ask }, "Cancel job"),
    h("dialog", { id: "cancel", "aria-labelledby": "cancel-question" },
      h("h2", { id: "cancel-question" }, `Cancel job ${job.id}?`),
      h("p", null, h("bdi", null, job.name), ` has ${count(job.counts.running, "task")} running and ${count(job.counts.waiting, "task")} waiting. Those that run get SIGTERM, and SIGKILL after their grace.`),
      h("p.bad", { role: "alert" }, refusal),
      h(".tools", null,
        h("button", { type: "button", autofocus: true, onclick: () => dialog().close() }, "Keep it"),
        h("button.danger.solid", { type: "button", onclick: () => cancel(job) }, "Yes, cancel it"))),
  ];
}
