// Keyboard operations on segments, and snapping.

import { fetchJson } from "../shared/api.js";
import { clamp, FRAME_SECONDS, roundToMillisecond } from "../shared/format.js";
import { createSegmentId, isFromModel, isOnTrack, isPendingProposal, isSameSpan } from "../shared/segments.js";
import { NEW_SEGMENT_SECONDS } from "../shared/workspace.js";

/** @import { Workspace } from "../shared/workspace.js" */

/** @typedef {keyof typeof SNAP_MODE_LABELS} SnapMode */

export const SNAP_MODE_LABELS = { off: "off", frames: "frames", peaks: "model's peaks" };
const CONTEXT_SECONDS = 0.3;
const EDGE_PREVIEW_SECONDS = 0.4;
const MAX_SNAP_SECONDS = 0.1;
/** @type {Record<Track, Track>} */
const NEXT_TRACK = { audio: "visual", visual: "both", both: "audio" };

export class SegmentTools {
  /** @type {SnapMode} */
  snapMode = "off";
  /** @type {Record<Track, Record<Edge, number[]>> | null} The times of the model's boundary peaks. */
  #peakTimes = null;

  /**
   * @param {Workspace} workspace
   * @param {(text: string) => void} showMessage Tells the user why an operation did nothing.
   */
  constructor(workspace, showMessage) {
    this.workspace = workspace;
    this.editor = workspace.editor;
    this.player = workspace.player;
    this.viewport = workspace.viewport;
    this.showMessage = showMessage;
    this.editor.snapTime = (...args) => this.#snapTime(...args);
    workspace.clip.on("result", () => this.setSnapMode(this.snapMode));
  }

  /**
   * Select `segment` and play it with `contextSeconds` on each side.
   * @param {Segment} segment
   * @param {number} [contextSeconds]
   */
  playSegment(segment, contextSeconds = CONTEXT_SECONDS) {
    this.workspace.playSpan(segment, contextSeconds);
  }

  /**
   * Play the audio just inside one `edge` of a span, starting or stopping exactly on it.
   * @param {Span} span
   * @param {Edge} edge
   */
  playEdge({ start, end }, edge) {
    const preview =
      edge === "start" ? { start, end: start + EDGE_PREVIEW_SECONDS } : { start: end - EDGE_PREVIEW_SECONDS, end };
    this.viewport.revealTime(preview[edge]);
    this.player.play(preview);
  }

  /**
   * Play the segment after (`direction` 1) or before (-1) the selection, or else the playhead.
   * @param {number} direction
   */
  playAdjacentSegment(direction) {
    const { sortedSegments: segments, selected } = this.editor;
    const passedCount = segments.filter((segment) => segment.end < this.player.time).length;
    const index = selected ? segments.indexOf(selected) + direction : passedCount + Math.min(direction, 0);
    const segment = segments.at(index % segments.length);
    if (segment) this.playSegment(segment);
    else this.showMessage("This clip has no segments. N makes one at the playhead.");
  }

  /** Play the first pending proposal from `afterSeconds`, wrapping around. Return whether there was one. */
  playNextProposal(afterSeconds = 0) {
    const proposals = this.editor.sortedSegments.filter(isPendingProposal);
    const next = proposals.find((segment) => segment.start >= afterSeconds) ?? proposals[0];
    if (next) this.playSegment(next);
    return Boolean(next);
  }

  /**
   * Delete `segment`, and if it was a pending proposal, play the next one.
   * @param {Segment} segment
   */
  rejectSegment(segment) {
    this.editor.removeSegment(segment.id).commit();
    if (!isPendingProposal(segment) || !this.playNextProposal(segment.start)) this.player.pause();
  }

  /**
   * Add a segment of the default length from `startSeconds`, on the selection's track. If there is one on that very
   * span, as after a double key press, select it instead.
   * @param {number} [startSeconds]
   */
  createSegment(startSeconds = this.player.time) {
    const { duration } = this.viewport;
    const defaultSpan = this.workspace.getDefaultSpan(startSeconds);
    const track = this.editor.selected?.track ?? defaultSpan.track;
    const start = clamp(this.#snapTime(startSeconds, "start", track), 0, duration);
    const end = clamp(this.#snapTime(startSeconds + NEW_SEGMENT_SECONDS, "end", track), 0, duration);
    const span = end - start < FRAME_SECONDS ? defaultSpan : { start, end };
    const trackSpan = { track, start: roundToMillisecond(span.start), end: roundToMillisecond(span.end) };
    const existing = this.editor.segments.find((segment) => isSameSpan(segment, trackSpan));
    if (existing) this.editor.selectSegment(existing.id);
    else this.editor.addSegment(trackSpan).commit();
  }

  /**
   * Move `edge` of the selection to the playhead, or create a segment if there is none or it would be inverted.
   * @param {Edge} edge
   */
  setEdgeAtPlayhead(edge) {
    const segment = this.editor.selected;
    const { time } = this.player;
    if (!segment || (edge === "start" ? time > segment.end : time < segment.start))
      return this.createSegment(edge === "start" ? time : time - NEW_SEGMENT_SECONDS);
    this.#moveEdge(segment, edge, this.#snapTime(time, edge, segment.track));
  }

  /**
   * Shift one edge or the whole of `segment` by `seconds`, and play the moved edge.
   * @param {Segment} segment
   * @param {Edge | "whole"} part
   * @param {number} seconds
   */
  nudgeSegment(segment, part, seconds) {
    if (part === "whole") {
      const shift = clamp(seconds, -segment.start, Math.max(0, this.viewport.duration - segment.end));
      this.editor.updateSegment(segment.id, { start: segment.start + shift, end: segment.end + shift }).commit();
    } else this.#moveEdge(segment, part, segment[part] + seconds);
    this.playEdge(this.editor.selected ?? segment, part === "end" ? "end" : "start");
  }

  /**
   * Split `segment` in two at the playhead.
   * @param {Segment} segment
   */
  splitSegment(segment) {
    const time = this.#snapTime(this.player.time, "start", segment.track);
    if (time <= segment.start || time >= segment.end)
      return this.showMessage("Put the playhead inside the segment to split it.");
    const secondHalf = { ...segment, start: time, id: createSegmentId(isFromModel(segment)) };
    this.editor.updateSegment(segment.id, { end: time }).addSegment(secondHalf, secondHalf).commit();
  }

  /**
   * Merge `segment` with the next one on its track, or else the previous one, joining their notes.
   * @param {Segment} segment
   */
  mergeSegment(segment) {
    const sameTrack = this.editor.sortedSegments.filter((other) => other.track === segment.track);
    const index = sameTrack.indexOf(segment);
    const other = sameTrack[index + 1] ?? sameTrack[index - 1];
    if (!other) return this.showMessage("There is no other segment on this track to merge with.");
    const note = [...new Set([segment.note, other.note])].filter(Boolean).join("; ");
    const span = { start: Math.min(segment.start, other.start), end: Math.max(segment.end, other.end) };
    this.editor
      .removeSegment(other.id)
      .updateSegment(segment.id, { ...span, note })
      .commit();
  }

  /**
   * Move `segment` to the next of audio, video and both.
   * @param {Segment} segment
   */
  cycleTrack(segment) {
    const { media } = this.workspace.clip;
    if (!(media?.has_audio && media.has_video)) return this.showMessage("This clip has one track.");
    this.editor.updateSegment(segment.id, { track: NEXT_TRACK[segment.track] }).commit();
  }

  /** Replace the pending proposals with the model's current ones, except where they overlap a person's segment. */
  addProposals() {
    const kept = this.editor.segments.filter((segment) => !isPendingProposal(segment));
    /** @param {Segment} proposal */
    const overlapsKept = (proposal) =>
      kept.some(
        (segment) => segment.start < proposal.end && proposal.start < segment.end && isOnTrack(segment, proposal.track),
      );
    const proposals = this.editor.findings.filter((proposal) => !overlapsKept(proposal));
    if (!proposals.length) return this.showMessage("The model proposes nothing beyond your segments.");
    this.editor.commit({
      segments: [...kept, ...proposals.map((proposal) => ({ ...proposal, id: createSegmentId(true) }))],
    });
    this.playNextProposal();
  }

  /**
   * Set what edges snap to, and fetch the model's peaks if `mode` needs them.
   * @param {SnapMode} mode
   */
  async setSnapMode(mode) {
    this.snapMode = mode;
    if (mode === "peaks") this.#peakTimes = await fetchJson(`${this.workspace.clip.path}/peaks`).catch(() => null);
  }

  /**
   * Move `edge` of `segment` to `seconds`, but not out of the clip. A move that would leave no length is refused.
   * @param {Segment} segment
   * @param {Edge} edge
   * @param {number} seconds
   */
  #moveEdge(segment, edge, seconds) {
    const change = { [edge]: clamp(seconds, 0, this.viewport.duration) };
    const { start, end } = { ...segment, ...change };
    if (roundToMillisecond(start) >= roundToMillisecond(end))
      return this.showMessage("A segment's start must be before its end.");
    this.editor.updateSegment(segment.id, change).commit();
  }

  /**
   * Snap `seconds` to a frame boundary, or to the nearest peak within `maxDistanceSeconds`, according to `snapMode`.
   * From the middle of a frame, where stepping leaves the playhead, a start and an end both include that frame.
   * @param {number} seconds
   * @param {Edge} edge
   * @param {Track} track
   * @param {number} [maxDistanceSeconds]
   */
  #snapTime(seconds, edge, track, maxDistanceSeconds = MAX_SNAP_SECONDS) {
    if (this.snapMode === "off") return seconds;
    if (this.snapMode === "frames")
      return Math.round(seconds / FRAME_SECONDS + (edge === "start" ? -1e-3 : 1e-3)) * FRAME_SECONDS;
    /** @param {number} peak */
    const getDistance = (peak) => Math.abs(peak - seconds);
    const nearbyPeaks = (this.#peakTimes?.[track][edge] ?? []).filter(
      (peak) => getDistance(peak) <= maxDistanceSeconds,
    );
    return nearbyPeaks.sort((first, second) => getDistance(first) - getDistance(second))[0] ?? seconds;
  }
}
