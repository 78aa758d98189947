// Canvas drawing that several lanes share. Lengths are in CSS pixels.

import { filterOverlapping, isPendingProposal } from "../segments.js";

/** @import { ArraySlice } from "../array-loader.js" */
/** @import { Surface } from "./timeline.js" */

const CLIP_MARGIN_PX = 20;
const HATCH_SPACING_PX = 8;
const CAPTION_PADDING_PX = 6;

/**
 * Return the horizontal bounds of `span`, clipped to just outside the canvas and at least `minWidth` wide.
 * @param {Surface} surface
 * @param {Span} span
 * @param {number} [minWidth]
 */
export function getSpanBounds(surface, span, minWidth = 2) {
  const left = Math.max(surface.timeToX(span.start), -CLIP_MARGIN_PX);
  const right = Math.min(surface.timeToX(span.end), surface.width + CLIP_MARGIN_PX);
  const width = Math.max(right - left, minWidth);
  return { left: (left + right - width) / 2, width };
}

/**
 * Return the name of the color for a pending proposal or for a person's segment.
 * @param {Segment} segment
 */
export const getSegmentColor = (segment) => (isPendingProposal(segment) ? "finding" : "human");

/**
 * Fill a bar for each of `segments`, merging consecutive bars that overlap into one draw call.
 * @param {Surface} surface
 * @param {Segment[]} segments
 * @param {number} inset The margin above and below the bars.
 */
export function drawSegmentBars(surface, segments, inset) {
  const { context } = surface;
  const barHeight = surface.height - 2 * inset;
  for (const [color, group] of Map.groupBy(segments, getSegmentColor)) {
    context.fillStyle = surface.getColor(color);
    let runLeft = 0;
    let runRight = 0;
    for (const segment of group) {
      const { left, width } = getSpanBounds(surface, segment);
      if (left < runLeft || left > runRight) {
        context.fillRect(runLeft, inset, runRight - runLeft, barHeight);
        runLeft = left;
        runRight = left;
      }
      runRight = Math.max(runRight, left + width);
    }
    context.fillRect(runLeft, inset, runRight - runLeft, barHeight);
  }
}

/**
 * Draw the first of `texts` that fits in the visible part of `bounds`.
 * @param {Surface} surface
 * @param {string[]} texts
 * @param {{left: number, width: number}} bounds
 */
export function drawCaption({ context, width, height }, texts, bounds) {
  const left = Math.max(bounds.left, 0) + CAPTION_PADDING_PX;
  const maxWidth = Math.min(bounds.left + bounds.width, width) - left - CAPTION_PADDING_PX;
  const text =
    maxWidth > CAPTION_PADDING_PX && texts.find((candidate) => context.measureText(candidate).width <= maxWidth);
  if (text) context.fillText(text, left, height / 2 + 1);
}

/**
 * Return the half-open range of frame indices of `slice` in `viewport`, with one more on each side.
 * @param {ArraySlice} slice
 * @param {Span} viewport
 */
export function getVisibleFrames(slice, viewport) {
  const firstIndex = Math.floor((viewport.start - slice.start) * slice.rate) - 1;
  const endIndex = Math.ceil((viewport.end - slice.start) * slice.rate) + 1;
  return [Math.max(0, firstIndex), Math.min(slice.frameCount, endIndex)];
}

/**
 * Hatch the `gaps` that were not examined.
 * @param {Surface} surface
 * @param {Gap[]} gaps
 * @param {boolean} showReasons Whether to caption each with its reason.
 */
export function drawGaps(surface, gaps, showReasons) {
  const { context, height, getColor } = surface;
  for (const gap of filterOverlapping(gaps, surface.viewport)) {
    const bounds = getSpanBounds(surface, gap, 0);
    context.save();
    context.beginPath();
    context.rect(bounds.left, 0, bounds.width, height);
    context.clip();
    context.beginPath();
    const firstX = Math.floor((bounds.left - height) / HATCH_SPACING_PX) * HATCH_SPACING_PX;
    for (let x = firstX; x < bounds.left + bounds.width; x += HATCH_SPACING_PX) {
      context.moveTo(x, height);
      context.lineTo(x + height, 0);
    }
    Object.assign(context, { strokeStyle: getColor("hatch"), fillStyle: getColor("muted"), lineWidth: 1 });
    context.setLineDash([]);
    context.stroke();
    if (showReasons) drawCaption(surface, [`Not examined: ${gap.reason}`, gap.reason, "Not examined"], bounds);
    context.restore();
  }
}
