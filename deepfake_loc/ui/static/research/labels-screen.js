// The truth and the predictions for a clip of the data set whose media is not on the server.

import { createElement, setChildren } from "../shared/dom.js";
import { createOverviewLane, createRulerLane } from "../shared/timeline/axis-lanes.js";
import { createSpanLane } from "../shared/timeline/segment-lanes.js";
import { Timeline } from "../shared/timeline/timeline.js";
import { Viewport } from "../shared/timeline/viewport.js";
import { createClipHeader } from "./clip-header.js";
import { createSystemLane } from "./lanes.js";
import { createFindingTables } from "./span-tables.js";

/** @import { ResearchContext } from "./page.js" */

/**
 * Create the timeline and the tables of findings for the data set's clip `name`.
 * @param {string} name
 * @param {{duration: number, truth: TrackSpan[], systems: SystemOutput[]}} labels
 * @param {ResearchContext} page
 */
export function createLabelsOnlyScreen(name, { duration, truth, systems }, page) {
  const viewport = new Viewport();
  const timeline = new Timeline(viewport, page.signal);
  const systemLanes = systems.map((system) => createSystemLane(system, () => system, { truth }));
  const tables = createElement(".span-tables");
  viewport.on("change", () => {
    const visibleSystems = systems.map((system) => ({
      ...system,
      findings: system.findings.filter(([, start, end]) => end >= viewport.start && start <= viewport.end),
    }));
    setChildren(
      tables,
      createFindingTables(visibleSystems, truth, viewport, (span) => timeline.markSpan(span)),
    );
  });
  viewport.setDuration(duration);
  page.view.bindViewport(viewport);
  timeline.setLanes([createOverviewLane(), createRulerLane(), createSpanLane("Truth", truth), ...systemLanes]);
  const notice = "This clip's media is not in the data set's directory, so the models cannot run on it.";
  return [
    createClipHeader([createElement("h1", {}, name), createElement("p.small", {}, notice)], null, page),
    createElement(
      ".panel",
      {},
      createElement("section.card.stage", {}, timeline.element),
      systems.length && createElement("section.card.panel", {}, createElement("h2", {}, "Spans in view"), tables),
    ),
  ];
}
