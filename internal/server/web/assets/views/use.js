// What an attempt asked for, beside what it was measured to use.
import { h } from "../lib/dom.js";
import { count, fraction, length, number, size, word } from "../lib/format.js";
import { card, meter } from "../lib/parts.js";
/** @import { Quantity } from "../lib/format.js" */

/** @param {api.Resources} resources */
export function requestWords({ cpus = "1", memoryMib, gpuMemoryMib, devices = {} } = {}) {
  return [
    ...Object.entries(devices).map(([name, amount]) => (name === "gpu" ? count(fraction(amount), "GPU") : `${amount} ${name}`)),
    gpuMemoryMib && `${size(gpuMemoryMib)} of GPU memory`,
    count(fraction(cpus), "CPU"),
    memoryMib && size(memoryMib),
  ].filter(Boolean).join(", ");
}

/** @param {api.JobSpec} spec @param {api.Attempt} attempt */
function requestOf(spec, attempt) {
  const stage = spec.stages.find(({ name }) => name === attempt.stage);
  let rank = Number(attempt.task ?? 0);
  return (stage?.roles?.find((role) => (rank -= role.tasks ?? 1) < 0) ?? stage)?.resources ?? {};
}

/** @param {api.JobSpec} spec @param {api.Attempt} attempt */
export function useCard(spec, attempt) {
  const { use } = attempt;
  const asked = requestOf(spec, attempt);
  const cpus = use && parseFloat(use.cpuTime ?? "0") / Math.max(0.001, parseFloat(use.age ?? "0") || length(attempt) / 1000);
  const hasGPU = attempt.devices?.some(({ name }) => name === "gpu");
  return card("Use and request", null,
    h("dl.use", null,
      hasGPU && measure("Peak GPU memory", use?.peakGpuMemoryMib, use?.gpuMemoryLimitMib, size, use?.gpu),
      use?.gpuPercent !== undefined && measure("GPU busy", use.gpuPercent, 100, (percent) => `${percent}%`),
      measure("Mean CPUs", cpus, fraction(asked.cpus ?? "1"), number, use?.cpus),
      measure("Peak memory", use?.peakMemoryMib, asked.memoryMib, size, use?.memory)),
    use?.warning && h("p.notice.warn", null, use.warning),
    attempt.note && h("p.notice.quiet", null, attempt.note));
}

/**
 * measure takes undefined for what was not measured, or not asked for.
 * @param {string} label
 * @param {Quantity} used
 * @param {Quantity} asked
 * @param {(value: Quantity) => string} format
 * @param {api.Enforcement} [enforcement]
 */
function measure(label, used, asked, format, enforcement) {
  return h("div", null,
    h("dt", null, label, enforcement && h("span.tag", null, word(enforcement))),
    h("dd", null,
      used === undefined ? h("span.muted", null, "not measured") : h("b", null, format(used)),
      asked && h("span.muted", null, used === undefined ? `, of ${format(asked)}` : ` of ${format(asked)}`),
      asked && meter(Number(asked), [Number(used) > Number(asked) ? "warn" : "busy", Number(used)])));
}
