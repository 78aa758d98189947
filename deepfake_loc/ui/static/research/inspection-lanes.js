// The timeline's lanes for one checkpoint on a clip, optionally with a second checkpoint drawn over it.

import { createOverviewLane, createRulerLane } from "../shared/timeline/axis-lanes.js";
import { compactLanes } from "../shared/timeline/clip-lanes.js";
import { createCurveLane } from "../shared/timeline/curve-lanes.js";
import { createWaveformLane } from "../shared/timeline/media-lanes.js";
import { createSpanLane } from "../shared/timeline/segment-lanes.js";
import {
  addTruthShading,
  createHeadingLane,
  createProposalLane,
  createSystemLane,
  getBranchTrack,
  OVERLAY_COLORS,
} from "./lanes.js";

/** @import { Clip } from "../shared/clip.js" */
/** @import { OutputSelection } from "./inspection-settings.js" */

/**
 * @typedef {DecodedSpans & {threshold: number, overlay?: DecodedSpans}} ViewSpans Decoded for the viewport and sliders.
 *
 * @typedef {object} LaneInputs
 * @property {Clip} clip
 * @property {OutputSelection} selection
 * @property {TrackSpan[] | null} truth
 * @property {() => ViewSpans | null} getSpans Called on each draw.
 * @property {(span: Span) => void} onPlay
 */

const THRESHOLDED_STAGE_INDEX = 2; // T3-Tracer's last stage, after Soft-NMS.

/**
 * Return the lines of a lane, named KEY/ARRAY. With an overlay, they are the first of `lines` for each checkpoint.
 * @param {CurveLine[]} lines
 * @param {OutputSelection} selection
 * @returns {CurveLine[]}
 */
function selectLines(lines, { checkpoint, overlay }) {
  if (!overlay) return lines.map((line) => ({ ...line, name: `${checkpoint.key}/${line.name}` }));
  const [{ name }] = lines;
  return [checkpoint, overlay].flatMap(({ key, name: text, arrays }, index) =>
    name in arrays ? [{ name: `${key}/${name}`, text, colour: OVERLAY_COLORS[index] }] : [],
  );
}

/**
 * Create all `lanes`, each with the truth shaded behind it. `spanLanes` are those that draw from `getSpans`.
 * @param {LaneInputs} inputs
 */
export function createInspectionLanes({ clip, selection, truth, getSpans, onPlay }) {
  const { checkpoint, overlay, branch } = selection;
  const checkpoints = overlay ? [checkpoint, overlay] : [checkpoint];
  const arrays = Object.fromEntries(
    checkpoints.flatMap(({ key, arrays }) =>
      Object.entries(arrays).map(([name, layout]) => [`${key}/${name}`, layout]),
    ),
  );
  const source = { path: `research/${clip.path}`, arrays, signal: clip.signal, analysis: clip.analysis };
  /** @param {CurveLaneSpec} spec */
  const createCurves = ({ branch: branchName, lines, ...options }) => {
    const track = getBranchTrack(branchName);
    const lane = createCurveLane(source, { ...options, lines: selectLines(lines, selection), track });
    return addTruthShading(lane, truth, track);
  };
  /**
   * @param {string} label
   * @param {Track} track
   * @param {(spans: DecodedSpans) => ScoredRow[]} getRows
   * @param {boolean} isThresholded
   */
  const createDecodedLane = (label, track, getRows, isThresholded) => {
    const getData = () => {
      const spans = getSpans();
      if (!spans) return null;
      const overlaid = spans.overlay && getRows(spans.overlay);
      return { proposals: getRows(spans), overlaid, threshold: isThresholded ? spans.threshold : undefined };
    };
    const overlayNames = overlay ? checkpoints.map(({ name }) => name) : undefined;
    return createProposalLane(label, getData, { truth, track, onPlay, overlayNames });
  };

  const systemLanes = (getSpans()?.systems ?? []).map((system, index) =>
    createSystemLane(system, () => getSpans()?.systems[index], { truth, onPlay }),
  );
  const stageLanes = Object.keys(getSpans()?.tracer ?? {}).map((title, index) =>
    createDecodedLane(title, "audio", (spans) => spans.tracer[title], index === THRESHOLDED_STAGE_INDEX),
  );
  const decodedLanes = branch
    ? [createDecodedLane("After Soft-NMS", getBranchTrack(branch.name), (spans) => spans.hbmnet, true)]
    : [];
  const lanes = compactLanes([
    createOverviewLane(),
    createRulerLane(),
    clip.media?.has_audio && addTruthShading(createWaveformLane(clip), truth, "audio"),
    truth && createSpanLane("Truth", truth),
    ...systemLanes,
  ]);
  if (branch) {
    lanes.push(createHeadingLane(`HBMNet, ${branch.title.toLowerCase()}`), ...decodedLanes);
    lanes.push(...branch.lanes.map(createCurves));
    lanes.push(createHeadingLane("HBMNet's branches"), ...checkpoint.branch_lanes.map(createCurves));
  }
  if (checkpoint.tracer_lanes.length)
    lanes.push(createHeadingLane("T3-Tracer"), ...checkpoint.tracer_lanes.map(createCurves), ...stageLanes);
  return { lanes, spanLanes: [...systemLanes, ...decodedLanes, ...stageLanes] };
}
