// The editable lane of one track's segments, and read-only lanes of spans.

import { clamp, SHORT_TRACK_LABELS, TRACK_LABELS, VERDICT_LABELS } from "../format.js";
import { describeOrigin, filterOverlapping, isOnTrack } from "../segments.js";
import { drawCaption, drawSegmentBars, getSegmentColor, getSpanBounds } from "./drawing.js";

/** @import { SegmentEditor } from "../segment-editor.js" */
/** @import { Lane, Surface } from "./timeline.js" */

const MOUSE_GRIP_PX = 8; // How far from an edge a pointer still grabs it.
const TOUCH_GRIP_PX = 18;
const SNAP_DISTANCE_PX = 12;
const MIN_DETAILED_WIDTH_PX = 4; // A narrower segment is a plain bar, so that a thousand are fast to draw.

/**
 * @typedef {object} SegmentHandlers
 * @property {(segment: Segment) => void} onPlay Called for a click on a segment.
 * @property {(seconds: number) => void} onSeek Called for a click beside the segments.
 */

/**
 * Create the lane in which the segments of `track` are drawn, moved and resized.
 * @param {SegmentEditor} editor
 * @param {Track} track
 * @param {SegmentHandlers} handlers
 * @returns {Lane}
 */
export function createSegmentLane(editor, track, { onPlay, onSeek }) {
  /** @param {Surface} surface */
  const getVisibleSegments = ({ viewport }) =>
    filterOverlapping(editor.segments, viewport).filter((segment) => isOnTrack(segment, track));
  /**
   * @param {PointerEvent} event
   * @param {Surface} surface
   */
  const findTarget = (event, surface) =>
    event.shiftKey ? undefined : hitTestSegments(getVisibleSegments(surface), editor.selectedId, event, surface);
  return {
    label: `${TRACK_LABELS[track]} segments`,
    classes: `.segments.${track}`,
    hint: "Drag to mark a span, and drag a span or its edge to correct it. Shift + drag marks one inside another.",
    height: 24,
    draw(surface) {
      const { context, width } = surface;
      const segments = getVisibleSegments(surface);
      const minDetailedSeconds = (MIN_DETAILED_WIDTH_PX * surface.viewport.length) / width;
      const {
        thin = [],
        wide = [],
        selected = [],
      } = Object.groupBy(segments, ({ id, start, end }) =>
        id === editor.selectedId ? "selected" : end - start < minDetailedSeconds ? "thin" : "wide",
      );
      context.globalAlpha = 0.7;
      drawSegmentBars(surface, thin, 3);
      context.globalAlpha = 1;
      for (const segment of [...wide, ...selected])
        drawSpanBox(
          surface,
          segment,
          getSegmentColor(segment),
          describeOrigin(segment, editor.author),
          segment === selected[0],
        );
      context.fillStyle = surface.getColor("faint");
      if (!segments.length && !editor.isLocked) drawCaption(surface, ["Drag here to mark a span"], { left: 0, width });
    },
    getHover(event, surface) {
      if (editor.isLocked) return { cursor: "default" };
      const part = findTarget(event, surface)?.part;
      return { cursor: !part ? "crosshair" : part === "body" ? "grab" : "ew-resize" };
    },
    getGesture(downEvent, surface) {
      const target = findTarget(downEvent, surface);
      const downTime = surface.eventToTime(downEvent);
      const { duration, length } = surface.viewport;
      const snapSeconds = (SNAP_DISTANCE_PX * length) / surface.width;
      /**
       * @param {number} seconds
       * @param {Edge} edge
       */
      const snapEdge = (seconds, edge) =>
        clamp(editor.snapTime(seconds, edge, target?.segment.track ?? track, snapSeconds), 0, duration);
      /** @type {string | null} */
      let segmentId = target?.segment.id ?? null;
      return {
        onClick: () => (target ? onPlay(target.segment) : onSeek(downTime)),
        onDrag(event) {
          if (editor.isLocked) return;
          const time = surface.eventToTime(event);
          const span = target
            ? computeDraggedSpan(target.segment, target.part, time - downTime, duration, snapEdge)
            : createOrderedSpan(snapEdge(Math.min(downTime, time), "start"), snapEdge(Math.max(downTime, time), "end"));
          segmentId ??= editor.addSegment({ ...span, track }).selectedId;
          if (segmentId !== editor.selectedId) editor.selectSegment(segmentId);
          if (segmentId) editor.updateSegment(segmentId, span);
        },
        onDrop: () => editor.commit(),
        onCancel: () => editor.discardStagedChanges(),
      };
    },
  };
}

/**
 * Create a read-only lane of reference `spans`, each captioned with its track.
 * @param {string} label
 * @param {TrackSpan[]} spans
 * @returns {Lane}
 */
export const createSpanLane = (label, spans) => ({
  label,
  classes: ".spans",
  height: 22,
  draw(surface) {
    for (const span of filterOverlapping(spans, surface.viewport))
      drawSpanBox(surface, span, "truth", [TRACK_LABELS[span.track], SHORT_TRACK_LABELS[span.track]]);
  },
});

/**
 * Create a read-only lane of the `passages` that were analysed by themselves, each with its verdict and findings.
 * @param {AnalysedPassage[]} passages
 * @returns {Lane}
 */
export const createPassageLane = (passages) => ({
  label: "Passages",
  hint: "Each passage that you analysed by itself, with its findings underlined. The other lanes are the whole clip's.",
  classes: ".passages",
  height: 22,
  draw(surface) {
    for (const passage of filterOverlapping(passages, surface.viewport)) {
      drawSpanBox(surface, passage, "faint", [VERDICT_LABELS[passage.answer.verdict]]);
      surface.context.fillStyle = surface.getColor("finding");
      for (const finding of passage.segments) {
        const { left, width } = getSpanBounds(surface, finding);
        surface.context.fillRect(left, surface.height - 4, width, 4);
      }
    }
  },
  getHover(event, surface) {
    const time = surface.eventToTime(event);
    return { tooltip: filterOverlapping(passages, { start: time, end: time }).at(-1)?.answer.headline };
  },
});

/**
 * @param {number} first
 * @param {number} second
 */
const createOrderedSpan = (first, second) => ({ start: Math.min(first, second), end: Math.max(first, second) });

/**
 * Return `span` after dragging its `part` by `shiftSeconds`, within a clip of `duration` seconds.
 * @param {Span} span
 * @param {Edge | "body"} part
 * @param {number} shiftSeconds
 * @param {number} duration
 * @param {(seconds: number, edge: Edge) => number} snapEdge
 */
function computeDraggedSpan({ start, end }, part, shiftSeconds, duration, snapEdge) {
  if (part === "start") return createOrderedSpan(snapEdge(start + shiftSeconds, "start"), end);
  if (part === "end") return createOrderedSpan(start, snapEdge(end + shiftSeconds, "end"));
  const snappedShift = snapEdge(start + shiftSeconds, "start") - start;
  const shift = Math.max(-start, Math.min(snappedShift, duration - end));
  return { start: start + shift, end: end + shift };
}

/**
 * Find the segment under the pointer, and which part of it: an edge of the selected segment wins, then the shortest.
 * @param {Segment[]} segments
 * @param {string | null} selectedId
 * @param {PointerEvent} event
 * @param {Surface} surface
 * @returns {{segment: Segment, part: Edge | "body"} | undefined}
 */
function hitTestSegments(segments, selectedId, event, { timeToX, eventToTime }) {
  const x = timeToX(eventToTime(event));
  const grip = event.pointerType === "touch" ? TOUCH_GRIP_PX : MOUSE_GRIP_PX;
  /** @param {Segment} segment */
  const getRank = (segment) => (segment.id === selectedId ? -1 : segment.end - segment.start);
  /** @param {Span} span */
  const getPart = ({ start, end }) => {
    const innerGrip = Math.min(grip, (timeToX(end) - timeToX(start)) / 3);
    return x <= timeToX(start) + innerGrip ? "start" : x >= timeToX(end) - innerGrip ? "end" : "body";
  };
  const candidates = segments
    .filter(({ start, end }) => x >= timeToX(start) - grip && x <= timeToX(end) + grip)
    .sort((first, second) => getRank(first) - getRank(second));
  const segment = candidates.find((other) => other.id !== selectedId || getPart(other) !== "body") ?? candidates[0];
  return segment && { segment, part: getPart(segment) };
}

/**
 * Draw `span` as a translucent box with the first of `captions` that fits, and with edge handles if it is selected.
 * @param {Surface} surface
 * @param {Span} span
 * @param {string} colorName
 * @param {string[]} captions
 * @param {boolean} [isSelected]
 */
function drawSpanBox(surface, span, colorName, captions, isSelected = false) {
  const { context, height, getColor } = surface;
  const { left, width } = getSpanBounds(surface, span, 3);
  Object.assign(context, { fillStyle: getColor(colorName), globalAlpha: isSelected ? 0.36 : 0.2 });
  context.fillRect(left, 3, width, height - 6);
  Object.assign(context, { strokeStyle: getColor(colorName), lineWidth: isSelected ? 2 : 1, globalAlpha: 1 });
  context.strokeRect(left, 3.5, width, height - 7);
  if (isSelected) for (const x of [left, left + width]) context.fillRect(x - 2.5, 6, 5, height - 12);
  context.fillStyle = getColor("ink");
  drawCaption(surface, captions, { left, width });
}
