import { number } from "./format.js";

const maxLines = 2000;
const maxLineLength = 1000; // beyond which a line goes on in the next
const screenHeight = 100; // how many lines the cursor can go back

// A token is a control sequence with its count and its letter, a title or a link, a run of text, or one control character.
const tokens = new RegExp(String.raw`\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|([^\x00-\x08\x0a-\x1f\x7f]{1,${maxLineLength}})|[^]`, "gu");
const unfinishedSequence = /\x1b(?:\[[0-?]{0,64}|\][^\x07\x1b\n]{0,1000}\x1b?)?$/;

/** @typedef {{key: number, kind: string, text: string}} Line */

// Transcript turns an attempt's output into its last lines. The lines that a stream is still
// drawing, such as progress bars, come after all that are finished, so they stay in sight.
export class Transcript {
  offset = 0;
  trimmed = false;
  /** @type {Line[]} */
  #finished = [];
  /** The one that wrote last comes last. @type {Map<string, Screen>} */
  #screens = new Map();

  get lines() {
    return [...this.#finished, ...[...this.#screens.values()].flatMap((screen) => screen.open)];
  }

  /** @param {api.Output} output */
  add({ offset = "0", stderr, data = "", loss }) {
    const gap = Number(offset) - this.offset;
    if (gap > 0) {
      this.#finished = [...this.lines, newLine("gap", `${number(gap)} bytes ${loss ? `are missing: ${loss}` : "are not shown"}`)];
      this.#screens.clear();
    }
    const kind = stderr ? "stderr" : "stdout";
    const screen = this.#screens.get(kind) ?? new Screen(kind, this.#finished);
    const interrupted = [...this.#screens.keys()].at(-1) !== kind;
    this.#screens.delete(kind);
    this.#screens.set(kind, screen);
    const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
    this.offset = Number(offset) + bytes.length;
    screen.write(bytes, interrupted);
    this.trimmed = this.#finished.splice(0, this.#finished.length - maxLines).length > 0 || this.trimmed;
  }
}

let keys = 0;

/** @param {string} kind @returns {Line} */
const newLine = (kind, text = "") => ({ key: keys++, kind, text });

// Screen is as much of a terminal as progress bars need, for one stream. Its cursor knows no columns: text goes
// at the end of its line or, after a carriage return or a new line, in place of what was there.
class Screen {
  /** The cursor's line, and those below it. @type {Line[]} */
  #rows = [];
  #atStart = true;
  #decoder = new TextDecoder();
  #unfinished = "";
  #kind;
  #finished;

  /** @param {string} kind @param {Line[]} finished takes each line that the cursor leaves, and gives it back if the cursor returns */
  constructor(kind, finished) {
    this.#kind = kind;
    this.#finished = finished;
  }

  get open() {
    return this.#rows.slice(0, this.#rows.findLastIndex(({ text }) => text.trim()) + 1);
  }

  get #line() {
    return (this.#rows[0] ??= newLine(this.#kind));
  }

  /** @param {Uint8Array} bytes @param {boolean} interrupted whether the other stream has written since this one did */
  write(bytes, interrupted) {
    const text = this.#unfinished + this.#decoder.decode(bytes, { stream: true });
    this.#unfinished = text.match(unfinishedSequence)?.[0] ?? "";
    // A plain line, such as an error, is not the next state of a bar that was left with the cursor at its start.
    if (interrupted && this.#atStart && this.open.length === 1 && /^[^\r\n\x1b]+\n/.test(text)) this.#down(1);
    for (const [token, count, command, words] of text.slice(0, text.length - this.#unfinished.length).matchAll(tokens)) {
      if (words) this.#print(words);
      else if (command) this.#obey(command, parseInt(count) || 0);
      else if (token === "\n") this.#down(1);
      else if (token === "\r") this.#atStart = true;
      else if (token === "\b" && !this.#atStart) this.#line.text = this.#line.text.slice(0, -1);
    }
  }

  /** @param {string} words */
  #print(words) {
    if (!this.#atStart && this.#line.text.length >= maxLineLength) this.#down(1);
    this.#line.text = this.#atStart ? words : this.#line.text + words;
    this.#atStart = false;
  }

  /** obey moves the cursor or erases, as ECMA-48 says. Other sequences, such as colours, do nothing. @param {string} command @param {number} count */
  #obey(command, count) {
    if ("AF".includes(command)) this.#up(count || 1);
    if ("BE".includes(command)) this.#down(Math.min(count || 1, this.#rows.length));
    if (command === "F" || (command === "G" && count <= 1)) this.#atStart = true;
    if ("JK".includes(command) && (count > 0 ? command === "K" : this.#atStart)) this.#line.text = "";
    if (command === "J" && count === 0) this.#rows.splice(1);
  }

  /** @param {number} lines */
  #down(lines) {
    for (let i = 0; i < lines; i++) this.#finished.push(this.#rows.shift() ?? newLine(this.#kind));
    this.#atStart = true;
  }

  /** @param {number} lines */
  #up(lines) {
    const top = Math.max(0, this.#finished.length - maxLines);
    for (let at = this.#finished.length - 1; at >= top && lines > 0 && this.#rows.length < screenHeight; at--) {
      if (this.#finished[at].kind !== this.#kind) continue;
      this.#rows.unshift(...this.#finished.splice(at, 1));
      lines--;
    }
  }
}
