import { Failure } from "./api.js";
import { draw, h } from "./dom.js";
import { empty } from "./parts.js";
import { sentence } from "./format.js";

/** @typedef {() => Promise<unknown>} Load */

// Page is one view's stay on the screen. It keeps the view's data fresh, and its
// filters in the address, so that a reload or the back button finds them.
export class Page {
  #root;
  #trouble;
  /** @type {() => Content} */
  #render = () => null;
  /** @type {Set<() => void>} */
  #polls = new Set();
  /** @type {Map<Load, Failure>} */
  #outages = new Map();
  /** @type {{of: Load, message: string} | null} */
  #failure = null;
  /** @type {Promise<void>[]} */
  #firstLoads = [];
  closed = false;

  /**
   * @param {HTMLElement} root
   * @param {string} path
   * @param {URLSearchParams} query
   * @param {(failure: Failure | null) => void} trouble is told of a Failure that is not the view's own, and of null once that has passed
   */
  constructor(root, path, query, trouble) {
    this.#root = root;
    this.#trouble = trouble;
    this.path = path;
    this.query = query;
  }

  /** show takes the function that describes the view. @param {() => Content} render */
  show(render) {
    this.#render = render;
    this.redraw();
  }

  redraw() {
    if (this.closed) return;
    draw(this.#root, this.#failure ? h("section.card", null, empty("Nothing to show", sentence(this.#failure.message))) : this.#render());
  }

  /**
   * poll runs load again and again, and redraws after each. It rests for longer if the
   * server is slow, and for as long as the tab is hidden. It returns a function that runs load soon.
   * @param {Load} load
   */
  poll(load, period = 1000) {
    let wake = () => {};
    let stale = false;
    const hurry = () => {
      stale = true;
      wake();
    };
    this.#polls.add(hurry);
    /** @type {PromiseWithResolvers<void>} */
    const first = Promise.withResolvers();
    this.#firstLoads.push(first.promise);
    (async () => {
      while (!this.closed) {
        const began = performance.now();
        stale = false;
        await this.#attempt(load);
        first.resolve();
        if (stale) continue;
        await new Promise((resolve) => {
          wake = () => resolve(null);
          setTimeout(() => document.hidden || resolve(null), Math.min(period + 3 * (performance.now() - began), 10_000));
        });
      }
    })();
    return hurry;
  }

  /** @param {Load} load */
  async #attempt(load) {
    try {
      await load();
      this.#outages.delete(load);
      if (this.#failure?.of === load) this.#failure = null;
    } catch (thrown) {
      const failure = Failure.of(thrown);
      if (failure.passing || failure.code === "unauthenticated") this.#outages.set(load, failure);
      else this.#failure = { of: load, message: failure.message };
    }
    this.redraw();
    if (!this.closed) this.#trouble(this.#outages.get(load) ?? this.#outages.values().next().value ?? null);
  }

  /** loaded waits until each poll has run once, and the view has been drawn. */
  async loaded() {
    await Promise.all(this.#firstLoads);
  }

  refresh() {
    this.#polls.forEach((hurry) => hurry());
  }

  /** set changes filters, and drops those that are empty. @param {Record<string, string | number | false | undefined>} changes */
  set(changes) {
    if (this.closed) return;
    for (const [name, value] of Object.entries(changes)) {
      if (value) this.query.set(name, String(value));
      else this.query.delete(name);
    }
    history.replaceState(history.state, "", `#${this.path}${this.query.size ? `?${this.query}` : ""}`);
    this.redraw();
    this.refresh();
  }

  /** rewind goes to the newest page of a list, as when an older one has emptied. It returns false if the list is there already. */
  rewind() {
    if (!this.id("before")) return false;
    this.set({ before: "" });
    return true;
  }

  /** @param {string} name */
  get(name) {
    return this.query.get(name) ?? "";
  }

  /** id returns a filter that is a job's or an attempt's number, unless the address has anything else there. @param {string} name */
  id(name) {
    return this.get(name).match(/^0*([1-9]\d{0,17})$/)?.[1];
  }

  close() {
    this.closed = true;
    this.refresh();
  }
}
