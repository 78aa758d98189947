// The lanes and layout constants of the Research page.

import { clamp, formatSpan } from "../shared/format.js";
import { filterOverlapping, isOnTrack } from "../shared/segments.js";
import { BRANCH_TRACKS } from "../shared/timeline/clip-lanes.js";
import { getSpanBounds } from "../shared/timeline/drawing.js";

/** @import { BranchName } from "../shared/timeline/clip-lanes.js" */
/** @import { Lane, Surface } from "../shared/timeline/timeline.js" */

export const MIN_FIGURE_WIDTH_PX = 900; // Three panels side by side need this much.
export const OVERLAY_COLORS = ["line-a", "line-b"]; // Of the selected checkpoint and of the one drawn over it.
const SYSTEM_LANE_HINT =
  "A block is a finding. A bar is a proposal that reaches the threshold, at the height of its score";
const FRAME_SCORE_LANE_HINT = "The line is each frame's fake probability. A block is a run that reaches the threshold";
const HIT_MARGIN_PX = 3;
const BAR_HEIGHT_PX = 2.5;

/**
 * @typedef {object} ProposalData
 * @property {ScoredRow[]} [proposals]
 * @property {ScoredRow[]} [overlaid] A second checkpoint's proposals.
 * @property {ScoredRow[]} [findings]
 * @property {LaneCurve | null} [curve]
 * @property {number} [threshold]
 *
 * @typedef {object} ProposalOptions
 * @property {TrackSpan[] | null} truth
 * @property {Track} [track] Selects the true spans that are shaded and matched.
 * @property {(span: Span) => void} [onPlay]
 * @property {string[]} [overlayNames] The legend of `proposals` and `overlaid`.
 * @property {string} [hint]
 * @property {number} [height]
 */

/** @param {ScoredRow} row */
export const parseScoredRow = ([score, start, end]) => ({ score, start, end });

/**
 * Return the track whose fakes an HBMNet `branch`, such as "audio" or "fused2", is trained on.
 * @param {string} branch
 */
export const getBranchTrack = (branch) => BRANCH_TRACKS[/** @type {BranchName} */ (branch.replace(/\d+$/, ""))];

/**
 * Return the spans of `truth` on `track`, or null if the truth is not known.
 * @param {TrackSpan[] | null} truth
 * @param {Track} track
 */
export const selectTruth = (truth, track) => truth?.filter((fake) => isOnTrack(fake, track)) ?? null;

/**
 * Return the highest intersection over union of `span` with any of `others`, or 0 if it overlaps none.
 * @param {Span} span
 * @param {Span[]} others
 */
export const computeBestIou = (span, others) =>
  others.reduce((bestIou, other) => {
    const intersection = Math.min(span.end, other.end) - Math.max(span.start, other.start);
    const union = Math.max(span.end, other.end) - Math.min(span.start, other.start);
    return intersection > 0 ? Math.max(bestIou, intersection / union) : bestIou;
  }, 0);

/**
 * Make `lane` shade the ground-truth spans of `track` behind its content, and return it.
 * @param {Lane} lane
 * @param {TrackSpan[] | null} truth
 * @param {Track} [track]
 */
export function addTruthShading(lane, truth, track = "both") {
  const fakes = selectTruth(truth, track) ?? [];
  const drawContent = lane.draw;
  lane.draw = (surface) => {
    const { context } = surface;
    context.fillStyle = surface.getColor("truth");
    context.globalAlpha = 0.18;
    for (const fake of filterOverlapping(fakes, surface.viewport)) {
      const { left, width } = getSpanBounds(surface, fake);
      context.fillRect(left, 0, width, surface.height);
    }
    context.globalAlpha = 1;
    drawContent(surface);
  };
  return lane;
}

/**
 * Create a lane that only shows `label` as a heading.
 * @param {string} label
 * @returns {Lane}
 */
export const createHeadingLane = (label) => ({ label, classes: ".heading", height: 1, draw() {} });

/**
 * Map a `score` in [0, 1] to a y coordinate in a lane of `height` pixels.
 * @param {number} score
 * @param {number} height
 */
const scoreToY = (score, height) => height - 3 - clamp(score, 0, 1) * (height - 7);

/**
 * Draw `curve` as steps, with a gap at each frame that has no score.
 * @param {Surface} surface
 * @param {LaneCurve} curve
 */
function drawFrameScores({ context, height, timeToX, getColor }, { rate, start, values }) {
  Object.assign(context, { strokeStyle: getColor("score"), lineWidth: 1.25, lineJoin: "round", globalAlpha: 1 });
  context.beginPath();
  for (const [index, value] of values.entries()) {
    if (value === null) continue;
    const y = scoreToY(value, height);
    context[(values[index - 1] ?? null) === null ? "moveTo" : "lineTo"](timeToX(start + index / rate), y);
    context.lineTo(timeToX(start + (index + 1) / rate), y);
  }
  context.stroke();
}

/**
 * Draw each finding of `data` as a block, each proposal as a bar at the height of its score, its curve and threshold.
 * @param {Surface} surface
 * @param {ProposalData} data
 */
function drawProposals(surface, { proposals = [], overlaid, findings = [], curve, threshold }) {
  const { context, getColor, viewport, height } = surface;
  Object.assign(context, { fillStyle: getColor("finding"), globalAlpha: 0.4 });
  for (const finding of filterOverlapping(findings.map(parseScoredRow), viewport)) {
    const { left, width } = getSpanBounds(surface, finding);
    context.fillRect(left, 4, width, height - 8);
  }
  if (curve) return drawFrameScores(surface, curve);
  for (const [index, rows] of [proposals, overlaid ?? []].entries()) {
    Object.assign(context, { fillStyle: getColor(overlaid ? OVERLAY_COLORS[index] : "finding"), globalAlpha: 0.9 });
    for (const proposal of filterOverlapping(rows.map(parseScoredRow), viewport)) {
      const { left, width } = getSpanBounds(surface, proposal);
      const offset = overlaid ? index - 1 : -0.5; // In bar heights, so that equal proposals both stay visible.
      context.fillRect(left, scoreToY(proposal.score, height) + offset * BAR_HEIGHT_PX, width, BAR_HEIGHT_PX);
    }
  }
  if (threshold === undefined) return;
  Object.assign(context, { fillStyle: getColor("faint"), globalAlpha: 0.6 });
  for (let x = 0; x < surface.width; x += 6) context.fillRect(x, scoreToY(threshold, height) - 0.5, 2, 1);
}

/**
 * Create a lane of scored spans over the truth. The pointer reads out a span's times, score and IoU.
 * @param {string} label
 * @param {() => ProposalData | null | undefined} getData Called on each draw.
 * @param {ProposalOptions} options
 */
export function createProposalLane(label, getData, { truth, track = "both", onPlay, overlayNames, hint, height = 40 }) {
  const trackTruth = selectTruth(truth, track);
  /**
   * Find the span under the pointer whose score is closest to the pointer's height.
   * @param {PointerEvent} event
   * @param {Surface} surface
   */
  const findSpan = (event, surface) => {
    const { proposals = [], overlaid = [], findings = [] } = getData() ?? {};
    const time = surface.eventToTime(event);
    const margin = (HIT_MARGIN_PX * surface.viewport.length) / surface.width;
    const spans = filterOverlapping([...findings, ...proposals, ...overlaid].map(parseScoredRow), {
      start: time - margin,
      end: time + margin,
    });
    /** @param {number} score */
    const getDistance = (score) => Math.abs(scoreToY(score, surface.height) - event.offsetY);
    return spans.sort((first, second) => getDistance(first.score) - getDistance(second.score)).at(0);
  };
  /** @type {Lane} */
  const lane = {
    label,
    height,
    hint,
    classes: ".proposals",
    scale: ["1", "0"],
    legend: overlayNames?.map((text, index) => ({ name: text, text, colour: OVERLAY_COLORS[index] })),
    draw: (surface) => drawProposals(surface, getData() ?? {}),
    getHover(event, surface) {
      const span = findSpan(event, surface);
      const curve = getData()?.curve;
      const frameScore = curve?.values[Math.floor((surface.eventToTime(event) - curve.start) * curve.rate)];
      const parts = [
        span && `${formatSpan(span)}, score ${span.score.toFixed(3)}`,
        span && trackTruth && `IoU ${computeBestIou(span, trackTruth).toFixed(2)}`,
        typeof frameScore === "number" && `frame score ${frameScore.toFixed(3)}`,
      ];
      return { cursor: span && onPlay && "pointer", tooltip: parts.filter(Boolean).join(", ") || undefined };
    },
    getGesture(downEvent, surface) {
      const span = findSpan(downEvent, surface);
      return { onClick: () => span && onPlay?.(span) };
    },
  };
  return addTruthShading(lane, truth, track);
}

/**
 * Create the lane of `system`, which is taller if it has per-frame scores.
 * @param {SystemOutput} system
 * @param {() => SystemOutput | undefined} getData Called on each draw.
 * @param {Pick<ProposalOptions, "truth" | "onPlay">} options
 */
export const createSystemLane = ({ name, curve }, getData, options) =>
  createProposalLane(name, getData, {
    ...options,
    ...(curve ? { hint: FRAME_SCORE_LANE_HINT, height: 46 } : { hint: SYSTEM_LANE_HINT, height: 30 }),
  });
