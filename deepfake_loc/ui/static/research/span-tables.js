// Tables of spans, each with its score and its IoU with the truth.

import { createTable } from "../shared/controls.js";
import { createButton, createElement } from "../shared/dom.js";
import { formatSpan } from "../shared/format.js";
import { computeBestIou, parseScoredRow } from "./lanes.js";

/** @import { Viewport } from "../shared/timeline/viewport.js" */

const MAX_LISTED_FINDINGS = 8;

/**
 * Create the cells of each of `rows`. The IoU is omitted if `truth` is not known.
 * @param {ScoredRow[]} rows
 * @param {Span[] | null} truth
 * @param {(span: Span) => void} onSelect
 */
export const createSpanRows = (rows, truth, onSelect) =>
  rows
    .map(parseScoredRow)
    .map((span) => [
      createButton(formatSpan(span), () => onSelect(span), ".link"),
      span.score.toFixed(3),
      truth !== null && computeBestIou(span, truth).toFixed(2),
    ]);

/**
 * Create a table for each of `systems`, with its best findings and the true spans in `viewport` that it misses.
 * A true span that is only partly in view is not listed, since a finding out of view may overlap it.
 * @param {SystemOutput[]} systems
 * @param {Span[] | null} truth
 * @param {Viewport} viewport
 * @param {(span: Span) => void} onSelect
 */
export function createFindingTables(systems, truth, viewport, onSelect) {
  const visibleTruth = (truth ?? []).filter(
    ({ start, end }) => start >= viewport.start && Math.min(end, viewport.duration) <= viewport.end,
  );
  return systems.map(({ name, findings }) => {
    const foundSpans = findings.map(parseScoredRow);
    const missedSpans = visibleTruth.filter((span) => !computeBestIou(span, foundSpans));
    const bestFindings = findings.toSorted(([first], [second]) => second - first).slice(0, MAX_LISTED_FINDINGS);
    const missedRows = missedSpans
      .slice(0, MAX_LISTED_FINDINGS)
      .map((span) => [createButton(formatSpan(span), () => onSelect(span), ".link"), "missed", "0.00"]);
    const rows = [...createSpanRows(bestFindings, truth, onSelect), ...missedRows];
    const unlistedCount = findings.length + missedSpans.length - rows.length;
    const title = createElement("span.truncate", { title: name }, name);
    return createElement(
      ".span-table",
      {},
      createTable(`Findings of ${name}`, [title, "Score", truth !== null && "IoU"], rows),
      !rows.length && createElement("p.small", {}, "No findings in view."),
      unlistedCount && createElement("p.small", {}, `${unlistedCount} more. Zoom in to list them.`),
    );
  });
}
