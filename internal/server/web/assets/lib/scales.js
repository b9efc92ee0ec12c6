// A scale gives each value its place on an axis, from 0 to 1, and names some of those places.

/** @typedef {{place: (value: number) => number, ticks: {at: number, label: string}[]}} Scale */

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 10 });
const [second, minute, hour, day] = [1000, 60_000, 3_600_000, 86_400_000];
const timeSteps = [1, 2, 5, 15, 30].map((n) => n * second).concat([1, 2, 5, 15, 30].map((n) => n * minute), [1, 3, 6, 12].map((n) => n * hour), [1, 2, 7].map((n) => n * day));

/** brief rounds a number that is not whole to six digits, as `allot results` does. @param {number} value */
export function brief(value, digits = 6) {
  const rounded = Number.isSafeInteger(value) ? value : Number(value.toPrecision(digits));
  return rounded && (Math.abs(rounded) < 1e-4 || Math.abs(rounded) >= 1e16) ? rounded.toExponential() : String(rounded);
}

/** @param {number} value */
const tickLabel = (value) => (Math.abs(value) >= 1e4 && Math.abs(value) < 1e15 ? compact.format(value) : brief(value, 10));

/** bounded keeps the difference of two values finite. @param {number} value */
const bounded = (value) => Math.max(-1e300, Math.min(1e300, value));

/** @param {number} value */
const exponent = (value) => Math.log10(value > 0 ? Math.max(1e-300, bounded(value)) : value);

/** @param {number[]} values */
const extent = (values) => (values.length ? [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))].map(bounded) : [0, 1]);

/** roundValues returns a few multiples of a round step, from low or below to high or above. @param {number} low @param {number} high */
function roundValues(low, high, leastStep = 0) {
  const rough = Math.max((high - low) / 5, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.floor(low / step + 1e-9);
  return Array.from({ length: Math.ceil(high / step - 1e-9) - first + 1 }, (_, i) => (first + i) * step);
}

/**
 * linear runs between round numbers that enclose the values.
 * @param {number[]} values all finite
 * @returns {Scale}
 */
export function linear(values, whole = values.every(Number.isInteger)) {
  let [low, high] = extent(values);
  if (high - low <= Math.max(1e-8 * Math.abs(high), 1e-300)) {
    const margin = Math.abs(high) > 1e-290 ? Math.abs(high) / 10 : 1;
    [low, high] = [low && low - margin, high + margin];
  }
  const marks = roundValues(low, high, whole ? 1 : 0);
  /** @param {number} value */
  const place = (value) => (bounded(value) - marks[0]) / (marks[marks.length - 1] - marks[0]);
  return { place, ticks: marks.map((value) => ({ at: place(value), label: tickLabel(value) })) };
}

/**
 * logarithmic has no finite place for zero or less.
 * @param {number[]} values
 * @returns {Scale}
 */
export function logarithmic(values) {
  const [least, most] = extent(values.filter((value) => value > 0).map(exponent));
  const margin = Math.max((most - least) / 25, 0.01);
  const [low, high] = [least - margin, most + margin];
  /** @param {number} value */
  const place = (value) => (exponent(value) - low) / (high - low);
  const powers = roundValues(low, high, 1).map((power) => 10 ** power);
  const marks = high - low > 2 ? powers : high - low > 0.8 ? powers.flatMap((power) => [power, 2 * power, 5 * power]) : roundValues(10 ** low, 10 ** high);
  return { place, ticks: marks.map((value) => ({ at: (Math.log10(value) - low) / (high - low), label: tickLabel(value) })).filter(({ at }) => at >= 0 && at <= 1) };
}

/**
 * categories gives each label an equal part of the axis. Its values are the labels' indices.
 * @param {string[]} labels
 * @returns {Scale}
 */
export function categories(labels) {
  /** @param {number} index */
  const place = (index) => (index + 0.5) / labels.length;
  const every = Math.ceil(labels.length / 7);
  return { place, ticks: labels.map((label, i) => ({ at: place(i), label })).filter((_, i) => i % every === Math.floor(every / 2)) };
}

/**
 * timeline runs between two times in milliseconds, with ticks at round times of the browser's zone.
 * @param {number} from
 * @param {number} until
 * @returns {Scale}
 */
export function timeline(from, until) {
  const length = Math.max(until - from, second);
  const step = timeSteps.find((step) => length / step <= 5) ?? Math.ceil(length / 5 / day) * day;
  /** @type {Intl.DateTimeFormatOptions} */
  const style = step >= day ? { month: "short", day: "numeric" } : step >= 6 * hour ? { weekday: "short", hour: "numeric" } : { timeStyle: step >= minute ? "short" : "medium" };
  /** @param {number} time */
  const place = (time) => (time - from) / length;
  /** @param {number} time */
  const zone = (time) => new Date(time).getTimezoneOffset() * minute;
  const first = Math.ceil((from - zone(from)) / step) * step;
  const marks = Array.from({ length: 6 }, (_, i) => first + i * step + zone(from + i * step));
  return { place, ticks: marks.map((time) => ({ at: place(time), label: new Date(time).toLocaleString(undefined, style) })).filter(({ at }) => at >= 0 && at <= 1) };
}
