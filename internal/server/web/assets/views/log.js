import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { taskName } from "../lib/format.js";
import { card, empty } from "../lib/parts.js";
import { Transcript } from "../lib/transcript.js";
/** @import { Page } from "../lib/page.js" */

// Log follows one attempt's output. It keeps to the end, unless the reader has scrolled away from there.
export class Log {
  /** @type {{attempt: string, transcript: Transcript, complete?: boolean} | null} */
  #tail = null;
  #hurry;
  /** Where the box was last scrolled to. The end can move on from there by itself, as when a phone is turned. */
  #followedTo = Infinity;

  /** @param {Page} page @param {string} job */
  constructor(page, job) {
    this.#hurry = page.poll(async () => {
      const tail = this.#tail;
      if (!tail || tail.complete) return;
      const { output = [], complete } = await call("Dashboard/TailOutput", { job, attempt: tail.attempt, offset: String(tail.transcript.offset) });
      const box = document.getElementById("log");
      const atEnd = box && box.scrollHeight - box.scrollTop - box.clientHeight < 8;
      const following = box && (atEnd || box.scrollTop >= this.#followedTo);
      this.#followedTo = following ? box.scrollTop : Infinity;
      output.forEach((piece) => tail.transcript.add(piece));
      tail.complete = complete;
      if (following && (output.length || !atEnd)) {
        page.redraw();
        box.scrollTop = box.scrollHeight;
        this.#followedTo = box.scrollTop;
      }
    }, 500);
  }

  /** @param {api.Attempt} attempt */
  #follow(attempt) {
    if (this.#tail?.attempt !== attempt.id) {
      this.#tail = { attempt: attempt.id, transcript: new Transcript() };
      this.#hurry();
    }
    return this.#tail;
  }

  /** @param {api.GetJobResponse} found @param {api.Attempt} attempt */
  card({ job, spec, controlled }, attempt) {
    const task = taskName(job, attempt);
    const title = `Output of ${task}${attempt.number > 1 ? `, attempt ${attempt.number}` : ""}`;
    if (!controlled) return card(title, null, empty("This output is private", `Only ${job.user} and administrators can read it.`));
    const { transcript, complete } = this.#follow(attempt);
    const { output } = spec.stages.find(({ name }) => name === attempt.stage) ?? {};
    const { lines } = transcript;
    const silence = output ? `its output goes to ${output}` : complete ? "no output was stored" : "no output yet";
    return card(title, [!complete && h("span.pill.busy", null, "live"), h("code.muted", null, `allot logs ${task}`)],
      h(".log", { key: attempt.id, id: "log", tabindex: 0, role: "log", "aria-live": "off", "aria-label": title },
        transcript.trimmed && h(".gap", null, "earlier lines are not shown"),
        lines.map(({ key, kind, text }) => h("div", { key, class: kind }, text)),
        !lines.length && h(".gap", null, silence)));
  }
}
