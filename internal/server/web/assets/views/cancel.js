import { call, Failure } from "../lib/api.js";
import { announce, frame, h } from "../lib/dom.js";
import { count, sentence } from "../lib/format.js";
/** @import { Page } from "../lib/page.js" */

/**
 * cancelButton returns a function that describes the button, and the question that it asks first.
 * @param {Page} page
 * @returns {(job: api.Job) => Content}
 */
export function cancelButton(page) {
  let refusal = "";
  const dialog = () => document.querySelector("dialog");
  const ask = () => {
    refusal = "";
    page.redraw();
    dialog()?.showModal();
  };
  /** @param {api.Job} job */
  const cancel = async (job) => {
    try {
      await call("Allot/CancelJob", { job: job.id });
      dialog()?.close();
      frame("view").focus({ preventScroll: true }); // the button is about to go
      announce(`Cancelling job ${job.id}`);
    } catch (failure) {
      refusal = sentence(Failure.of(failure).message);
    }
    page.redraw();
    page.refresh();
  };
  return (job) => !job.endTime && !job.desiredState && [
    h("button.danger", { type: "button", onclick: ask }, "Cancel job"),
    h("dialog", { "aria-labelledby": "cancel-question" },
      h("h2", { id: "cancel-question" }, `Cancel job ${job.id}?`),
      h("p", null, h("bdi", null, job.name), ` has ${count(job.counts.running, "task")} running and ${count(job.counts.waiting, "task")} waiting. Those that run get SIGTERM, and SIGKILL after their grace.`),
      h("p.bad", { role: "alert" }, refusal),
      h(".tools", null,
        h("button", { type: "button", autofocus: true, onclick: () => dialog()?.close() }, "Keep it"),
        h("button.danger.solid", { type: "button", onclick: () => cancel(job) }, "Yes, cancel it"))),
  ];
}
