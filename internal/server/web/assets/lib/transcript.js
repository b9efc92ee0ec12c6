import { number } from "./format.js";

const maxLines = 2000;
const maxLineLength = 1000; // beyond which a line goes on in the next
const pieces = new RegExp(`[^\\n]{1,${maxLineLength}}\\n?|\\n`, "gu");

// A terminal's escape sequences, and the control characters but tab, line feed and carriage return.
const controls = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]/g;

/** @typedef {{key: number, kind: string, raw: string, text: string}} Line */

// Transcript turns an attempt's output into its last lines.
export class Transcript {
  /** @type {Line[]} */
  lines = [];
  offset = 0;
  trimmed = false;
  #keys = 0;
  /** @type {Record<string, {decoder: TextDecoder, line: Line | null}>} */
  #streams = {};

  /** @param {api.Output} output */
  add({ offset = "0", stderr, data = "", loss }) {
    const gap = Number(offset) - this.offset;
    if (gap > 0) {
      this.#streams = {};
      this.#begin("gap").text = `${number(gap)} bytes ${loss ? `are missing: ${loss}` : "are not shown"}`;
    }
    const kind = stderr ? "stderr" : "stdout";
    const stream = (this.#streams[kind] ??= { decoder: new TextDecoder(), line: null });
    const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
    this.offset = Number(offset) + bytes.length;
    for (const piece of stream.decoder.decode(bytes, { stream: true }).match(pieces) ?? []) {
      const line = (stream.line ??= this.#begin(kind));
      // A progress bar redraws itself after a carriage return.
      line.raw = (line.raw + piece.replace("\n", "")).replace(/^.*\r(?=[^\r])/s, "").replace(/\r+$/, "\r");
      line.text = line.raw.replace(controls, "").replace("\r", "");
      if (piece.endsWith("\n") || line.raw.length >= maxLineLength) stream.line = null;
    }
    this.trimmed = this.lines.splice(0, this.lines.length - maxLines).length > 0 || this.trimmed;
    for (const other of Object.values(this.#streams)) {
      if (other.line && other.line.key < this.lines[0].key) other.line = null;
    }
  }

  /** @param {string} kind */
  #begin(kind) {
    const line = { key: this.#keys++, kind, raw: "", text: "" };
    this.lines.push(line);
    return line;
  }
}
