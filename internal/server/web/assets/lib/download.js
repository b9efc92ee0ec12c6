// Saves what the server sends as a file. The bytes never get an address that a browser would show as a
// page: their type is opaque, and the address is gone as soon as the download has begun.
import { call, callStream, Failure } from "./api.js";
import { announce } from "./dom.js";
import { sentence } from "./format.js";
/** @import { Page } from "./page.js" */

/** A browser must hold the whole of a file before it saves any. */
export const maxDownloadBytes = 2 ** 30;

// Downloads are those that one card has begun. Leaving the view ends them.
export class Downloads {
  #page;
  /** The bytes that have arrived, by file name. @type {Map<string, number>} */
  received = new Map();
  /** Why the last one failed, if it did. */
  complaint = "";

  /** @param {Page} page */
  constructor(page) {
    this.#page = page;
  }

  /** @param {string} name @param {AsyncIterable<Blob>} pieces */
  async save(name, pieces) {
    if (this.received.has(name)) return;
    this.complaint = "";
    this.received.set(name, 0);
    this.#page.redraw();
    try {
      const parts = [];
      for await (const piece of pieces) {
        if (this.#page.closed) return;
        parts.push(piece);
        this.received.set(name, (this.received.get(name) ?? 0) + piece.size);
        this.#page.redraw();
      }
      const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
      Object.assign(document.createElement("a"), { href, download: fitting(name) }).click();
      URL.revokeObjectURL(href);
      announce(`Downloaded ${name}`);
    } catch (thrown) {
      this.complaint = `${name} was not downloaded. ${sentence(Failure.of(thrown).message)}`;
    } finally {
      this.received.delete(name);
      this.#page.redraw();
    }
  }
}

/** fitting cuts the middle out of a name that a file system could refuse, for the browser would then save nothing. @param {string} name */
function fitting(name) {
  const [maxBytes, letters] = [200, [...name]];
  if (new Blob([name]).size <= maxBytes) return name;
  const kept = maxBytes / 8; // at each end, of up to four bytes each
  return `${letters.slice(0, kept).join("")}…${letters.slice(-kept).join("")}`;
}

/** @param {string} base64 */
function blobOf(base64 = "") {
  const text = atob(base64);
  return new Blob([new Uint8Array(text.length).map((_, i) => text.charCodeAt(i))]);
}

/** @param {string} job @param {api.File} file */
export async function* fileContent(job, { sha256, size = "0" }) {
  for (let offset = 0; offset < Number(size); ) {
    const piece = blobOf((await call("File/ReadFile", { job, sha256, offset: String(offset) })).data);
    if (!piece.size) throw new Failure("data_loss", "the server has only a part of it");
    offset += piece.size;
    yield piece;
  }
}

/** @param {api.ExportCSVRequest} request */
export async function* csvContent(request) {
  for await (const { data } of callStream("Result/ExportCSV", request)) yield blobOf(data);
}
