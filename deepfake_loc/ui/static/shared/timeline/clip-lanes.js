// The lanes of a clip on the Check and Annotate pages.

import { SHORT_TRACK_LABELS, TRACK_LABELS } from "../format.js";
import { filterOverlapping, isOnTrack } from "../segments.js";
import { createOverviewLane, createRulerLane } from "./axis-lanes.js";
import { createCurveLane, createFaceLane } from "./curve-lanes.js";
import { createSpectrogramLane, createThumbnailLane, createWaveformLane } from "./media-lanes.js";
import { createPassageLane, createSegmentLane, createSpanLane } from "./segment-lanes.js";

/** @import { Clip } from "../clip.js" */
/** @import { SegmentEditor } from "../segment-editor.js" */
/** @import { SegmentHandlers } from "./segment-lanes.js" */
/** @import { Lane } from "./timeline.js" */

/** @typedef {"audio" | "visual" | "fused"} BranchName */
/** @typedef {Record<"axis" | "visual" | "audio" | "boundaries" | "models", Lane[]>} LaneGroups */

/** @type {Record<BranchName, Track>} The track that each branch of HBMNet scores. */
export const BRANCH_TRACKS = { audio: "audio", visual: "visual", fused: "both" };

const SCORE_HINT =
  "How strongly each frame looks synthetic, from 0 to 1. A span becomes a finding only if it reaches the dashed " +
  "threshold as a whole, so a peak above the line is not a finding by itself. Hatched time was not examined.";

/**
 * Return `lanes` without the falsy entries that conditions leave.
 * @param {(Lane | false | 0 | null | undefined)[]} lanes
 */
export const compactLanes = (lanes) => lanes.flatMap((lane) => (lane ? [lane] : []));

/**
 * Return the lane under `key` in `cache`, creating it if it is missing.
 * @param {Map<string, Lane>} cache
 * @param {string} key
 * @param {() => Lane} createLane
 */
function getOrCreateLane(cache, key, createLane) {
  const lane = cache.get(key) ?? createLane();
  cache.set(key, lane);
  return lane;
}

/** Creates each lane once, so that it keeps its canvas and its loaded arrays. */
export class ClipLanes {
  /** @type {Map<string, Lane>} */
  #mediaLanes = new Map();
  /** @type {Map<string, Lane>} */
  #modelLanes = new Map();
  #ruler = createRulerLane();
  /** @type {Lane | null} */
  #passageLane = null;

  /**
   * @param {Clip} clip
   * @param {SegmentEditor} editor
   * @param {SegmentHandlers} handlers
   */
  constructor(clip, editor, handlers) {
    this.clip = clip;
    /** The lanes to redraw after an edit. */
    this.segmentLanes = {
      overview: createOverviewLane(() => editor.segments),
      audio: createSegmentLane(editor, "audio", handlers),
      visual: createSegmentLane(editor, "visual", handlers),
    };
  }

  /** @param {AnalysedPassage[]} passages */
  setPassages(passages) {
    this.#passageLane = passages.length ? createPassageLane(passages) : null;
  }

  invalidateModelLanes() {
    this.#modelLanes.clear();
  }

  /**
   * Return the clip's lanes in groups.
   * @param {BranchName | null} branch The branch of HBMNet to show.
   * @returns {LaneGroups}
   */
  getGroups(branch) {
    const { clip, segmentLanes } = this;
    const fakes = clip.state.example?.fakes ?? [];
    /**
     * @param {string} key
     * @param {(clip: Clip) => Lane} createLane
     */
    const getMediaLane = (key, createLane) => getOrCreateLane(this.#mediaLanes, key, () => createLane(clip));
    /**
     * @param {string} key
     * @param {(clip: Clip) => Lane} createLane
     */
    const getModelLane = (key, createLane) => getOrCreateLane(this.#modelLanes, key, () => createLane(clip));
    /** @param {Track} track */
    const getScoreLane = (track) => getModelLane(track, () => createScoreLane(clip, track));
    const truthLane = fakes.length && getMediaLane("truth", () => createSpanLane("Really faked", fakes));
    const videoLanes = [getMediaLane("thumbnails", createThumbnailLane), segmentLanes.visual, getScoreLane("visual")];
    const audioLanes = [
      getMediaLane("waveform", createWaveformLane),
      getMediaLane("spectrogram", createSpectrogramLane),
      segmentLanes.audio,
      getScoreLane("audio"),
    ];
    const modelLanes = clip.analysis && [
      clip.analysis.faces.length && getModelLane("faces", createFaceLane),
      clip.arrays["curves.t3tracer.frame"] && getModelLane("t3tracer", createTracerLane),
      clip.arrays["curves.grid"] && getModelLane("frame rate", createFrameRateLane),
      branch && getModelLane(`frames ${branch}`, () => createFrameProbabilityLane(clip, branch)),
    ];
    return {
      axis: compactLanes([segmentLanes.overview, this.#ruler, truthLane, this.#passageLane]),
      visual: clip.media?.has_video ? videoLanes : [],
      audio: clip.media?.has_audio ? audioLanes : [],
      boundaries: compactLanes([
        branch && getModelLane(`boundaries ${branch}`, () => createBoundaryLane(clip, branch)),
      ]),
      models: compactLanes(modelLanes ?? []),
    };
  }
}

/**
 * Create the lane of the frame scores of `track`, which are partial while the analysis runs.
 * @param {Clip} clip
 * @param {Track} track
 */
function createScoreLane(clip, track) {
  const threshold = clip.analysis?.tracks[track]?.threshold;
  const findings = (clip.analysis?.segments ?? []).filter((finding) => isOnTrack(finding, track));
  return createCurveLane(clip, {
    label: `${TRACK_LABELS[track]} score`,
    caption: "higher looks more fake",
    hint: SCORE_HINT,
    height: 42,
    track,
    threshold,
    showReasons: true,
    lines: [{ name: `${clip.analysis ? "scores" : "partial"}.${track}`, colour: "score", fill: true }],
    describeValue(seconds, value) {
      if (threshold === undefined) return clip.analysis ? "" : "Provisional, while the analysis runs.";
      const [finding] = filterOverlapping(findings, { start: seconds, end: seconds });
      if (finding) return `In a finding, which scored ${finding.score?.toFixed(2)} as a whole.`;
      if (value < threshold) return "Below the threshold.";
      return "Not a finding: no span here reached the threshold as a whole.";
    },
  });
}

/**
 * Create the lane of T3-Tracer's frame and boundary probabilities.
 * @param {Clip} clip
 */
const createTracerLane = (clip) =>
  createCurveLane(clip, {
    label: "T3-Tracer",
    hint: "T3-Tracer's probability that an audio frame is fake, and that it is a boundary.",
    track: "audio",
    lines: [
      { name: "curves.t3tracer.frame", text: "frame", colour: "score", fill: true },
      { name: "curves.t3tracer.boundary", text: "boundary", colour: "line-a", dash: true },
    ],
  });

/**
 * Create the lane of the frame-rate artifact that a neural vocoder leaves.
 * @param {Clip} clip
 */
const createFrameRateLane = (clip) =>
  createCurveLane(clip, {
    label: "Frame-rate artifact",
    hint: "How much the noise in the voice repeats at a speech generator's frame rate. A buzz can raise it too.",
    track: "audio",
    lines: [{ name: "curves.grid", colour: "score", fill: true }],
  });

/**
 * Create the lane of the frame probabilities of an HBMNet `branch`.
 * @param {Clip} clip
 * @param {BranchName} branch
 */
const createFrameProbabilityLane = (clip, branch) =>
  createCurveLane(clip, {
    label: `HBMNet, ${SHORT_TRACK_LABELS[BRANCH_TRACKS[branch]].toLowerCase()}`,
    hint: "HBMNet's probability that a frame is fake.",
    track: BRANCH_TRACKS[branch],
    lines: [{ name: `curves.hbmnet.${branch}.frame`, colour: "score", fill: true }],
  });

/**
 * Create the lane of the start, end and content probabilities of an HBMNet `branch`.
 * @param {Clip} clip
 * @param {BranchName} branch
 */
const createBoundaryLane = (clip, branch) =>
  createCurveLane(clip, {
    label: `Boundaries, ${SHORT_TRACK_LABELS[BRANCH_TRACKS[branch]].toLowerCase()}`,
    hint: "HBMNet's probability that a fake span starts at a frame, ends at it, or contains it. Genuine clips have peaks too.",
    classes: ".first",
    height: 50,
    track: BRANCH_TRACKS[branch],
    lines: [
      { name: `curves.hbmnet.${branch}.start`, text: "start", colour: "line-a" },
      { name: `curves.hbmnet.${branch}.end`, text: "end", colour: "line-b", dash: true },
      { name: `curves.hbmnet.${branch}.content`, text: "content", colour: "line-c", fill: true },
    ],
  });
