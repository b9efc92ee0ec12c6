// A job's stages as a graph, each in a layer behind all those that it comes after.
import { h } from "../lib/dom.js";
import { word } from "../lib/format.js";
import { card, pill, progress, stateOf, tone } from "../lib/parts.js";
import { canvas } from "../lib/plot.js";

/**
 * @typedef {object} Spot a stage, or the lane in which its edges cross a later layer
 * @property {number} stage its position in the job
 * @property {number} layer
 * @property {Spot[]} from in the layer before
 * @property {number} across its middle, from 0 to 1
 * @property {boolean} [lane]
 */

const maxStages = 100;
/** The part of a layer's length that a stage takes, and the part of a stage's breadth that a lane does. */
const [filled, laneBreadth] = [0.74, 0.3];
/** @type {Map<api.When | undefined, string>} */
const conditions = new Map([["WHEN_FAILURE", "on failure"], ["WHEN_ALWAYS", "always"]]);

/** layOut returns the spots of each layer, and the breadth of the broadest, in stages. @param {api.StageSpec[]} specs */
function layOut(specs) {
  /** @type {Spot[][]} */
  const layers = [];
  /** Each stage's spot, followed by its lanes. @type {Spot[][]} */
  const trails = [];
  /** @param {Spot} spot */
  const add = (spot) => {
    (layers[spot.layer] ??= []).push(spot);
    (trails[spot.stage] ??= []).push(spot);
  };
  /** @param {number} stage @returns {Spot} */
  const spotOf = (stage) => {
    if (!trails[stage]) {
      const before = (specs[stage].after ?? []).map((name) => spotOf(specs.findIndex((spec) => spec.name === name)));
      const layer = Math.max(0, ...before.map((spot) => spot.layer + 1));
      add({ stage, layer, from: before.map((spot) => extend(spot, layer - 1)), across: 0 });
    }
    return trails[stage][0];
  };
  /** @param {Spot} spot @param {number} to */
  const extend = ({ stage, layer }, to) => {
    const trail = trails[stage];
    while (layer + trail.length <= to) add({ stage, layer: layer + trail.length, from: trail.slice(-1), across: 0, lane: true });
    return trail[to - layer];
  };
  specs.forEach((_, stage) => spotOf(stage));

  /** @param {Spot[]} spots */
  const breadthOf = (spots) => spots.reduce((sum, { lane }) => sum + (lane ? laneBreadth : 1), 0);
  /** @param {Spot} spot */
  const pull = ({ from }) => from.reduce((sum, { across }) => sum + across / from.length, 0);
  const breadth = Math.max(...layers.map(breadthOf));
  for (const spots of layers) {
    spots.sort((a, b) => pull(a) - pull(b) || Number(!!a.lane) - Number(!!b.lane) || a.stage - b.stage); // near those that it comes after, so that few edges cross
    let taken = (breadth - breadthOf(spots)) / 2;
    for (const spot of spots) {
      spot.across = (taken + breadthOf([spot]) / 2) / breadth;
      taken += breadthOf([spot]);
    }
  }
  return { layers, breadth };
}

/** pipelineCard is nothing for stages that have no order, or are too many to draw. @param {api.Job} job @param {api.JobSpec} spec */
export function pipelineCard(job, { stages: specs }) {
  if (specs.length > maxStages || !specs.some(({ after }) => after)) return null;
  const { layers, breadth } = layOut(specs);
  const spots = layers.flat();
  const length = layers.length - 1 + filled;
  /** @param {number} along @param {Spot} spot */
  const xy = (along, { across }) => `${((1000 * along) / length).toFixed(1)} ${(1000 * across).toFixed(1)}`;
  const edges = spots.flatMap((to) => to.from.map((from) => {
    const [start, middle] = [from.layer + filled, to.layer - (1 - filled) / 2];
    const d = `M${xy(start, from)}C${xy(middle, from)} ${xy(middle, to)} ${xy(to.layer, to)}${to.lane ? `L${xy(to.layer + filled, to)}` : ""}`;
    return h("path.line.edge", { d, class: !to.lane && conditions.has(specs[to.stage].when) && "conditional" });
  }));
  const boxes = spots.filter(({ lane }) => !lane).map(({ stage, layer, across }) => {
    const [{ name, state, counts }, { after, when }] = [job.stages[stage], specs[stage]];
    return h("li", { key: name, class: `${tone(word(state))}${after ? " follows" : ""}`, "--along": layer / length, "--across": across },
      h("b", null, name), after && h("span.unseen", null, `after ${after.join(", ")}`),
      h("div", null, pill(stateOf(job.stages[stage])), conditions.has(when) && h("span.tag", null, conditions.get(when))),
      progress(counts));
  });
  return card("Pipeline", null, h(".scroller", { tabindex: 0, role: "group", "aria-label": "Graph of stages" },
    h(".graph", { "--length": length, "--breadth": breadth, "--filled": filled }, canvas(edges), h("ul", null, boxes))));
}
