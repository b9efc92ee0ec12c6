import { Failure } from "./api.js";
import { h } from "./dom.js";
import { number, sentence } from "./format.js";
import { pager } from "./parts.js";
/** @import { Page } from "./page.js" */

/**
 * Query is a poll for data that is costly, or depends on other data. A view asks it as it draws, and it
 * loads only when the request has changed or the answer has grown old. A refusal spoils only its own card.
 * @template Request, Reply
 */
export class Query {
  #hurry;
  /** @type {{request: Request, key: string, final: boolean} | null} */
  #asked = null;
  #lastKey = "";
  #answeredKey = "";
  #expiry = 0;
  /** @type {{request: Request, reply: Reply} | undefined} */
  #answer;
  /** Why the server refused the last request, if it did. */
  complaint = "";

  /** @param {Page} page @param {(request: Request) => Promise<Reply>} load @param {number} life in milliseconds */
  constructor(page, load, life) {
    this.#hurry = page.poll(async () => {
      await null; // so that a new view has asked
      const asked = this.#asked;
      this.#asked = null; // a view that still wants it asks again, as it is redrawn
      if (!asked || (asked.key === this.#answeredKey && performance.now() < this.#expiry)) return;
      const began = performance.now();
      try {
        [this.#answer, this.complaint] = [{ request: asked.request, reply: await load(asked.request) }, ""];
      } catch (thrown) {
        const failure = Failure.of(thrown);
        if (failure.passing || failure.code === "unauthenticated") throw failure;
        [this.#answer, this.complaint] = [undefined, sentence(failure.message)];
      }
      [this.#answeredKey, this.#expiry] = [asked.key, asked.final && !this.complaint ? Infinity : began + life];
    }, life);
  }

  /**
   * ask returns the last answer with its own request, which is an earlier one until this one is answered.
   * @param {Request} request
   * @param {string} [endTime] of what is asked about. The answer cannot change after that.
   */
  ask(request, endTime) {
    const key = JSON.stringify([request, endTime]);
    this.#asked = { request, key, final: !!endTime };
    if (key !== this.#lastKey) this.#hurry();
    this.#lastKey = key;
    return this.#answer;
  }
}

/** complaintOf shows why a query was refused. @param {{complaint: string}} query */
export const complaintOf = ({ complaint }) => complaint && h("p.notice.bad.inset", { role: "alert" }, complaint);

/**
 * turner pages through so many items, by a filter that holds the offset.
 * @param {Page} page
 * @param {string} filter
 * @param {number} offset
 * @param {number} total
 * @param {number} size
 */
export function turner(page, filter, offset, total, size) {
  const last = Math.max(0, Math.ceil(total / size) - 1) * size;
  /** @param {string} label @param {number} to @returns {[string, (() => void) | false]} */
  const button = (label, to) => [label, to !== offset && (() => page.set({ [filter]: to }))];
  const [back, on] = [button("Previous", Math.max(0, Math.min(last, offset - size))), button("Next", Math.min(last, offset + size))];
  return pager(offset < total && `${number(offset + 1)}–${number(Math.min(total, offset + size))} of ${number(total)}`,
    ...(total > 3 * size ? [button("First", 0), back, on, button("Last", last)] : [back, on]));
}

/**
 * onePage returns the part of items that a filter picks, and the buttons that change it.
 * @template T
 * @param {Page} page
 * @param {string} filter
 * @param {T[]} items
 * @returns {[T[], Content]}
 */
export function onePage(page, filter, items, size = 20) {
  const asked = Number(page.id(filter) ?? 0);
  const offset = asked < items.length ? asked : 0;
  return [items.slice(offset, offset + size), turner(page, filter, offset, items.length, size)];
}
