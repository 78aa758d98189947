// The time ruler, and the overview of the whole clip.

import { formatTime } from "../format.js";
import { drawSegmentBars, getSpanBounds } from "./drawing.js";

/** @import { Lane, Surface } from "./timeline.js" */

const TICK_STEPS_SECONDS = [
  0.02, 0.04, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400,
];
const MIN_TICK_SPACING_PX = 64;
const TICK_HEIGHT_PX = 7;

/**
 * Return the labelled ticks of a time axis that shows `range` in `width` CSS pixels. The first may precede `range`.
 * @param {Span} range
 * @param {number} width
 */
export function computeTimeTicks({ start, end }, width) {
  const minStep = (MIN_TICK_SPACING_PX / width) * (end - start);
  const step = TICK_STEPS_SECONDS.find((seconds) => seconds >= minStep) ?? Math.max(...TICK_STEPS_SECONDS);
  const decimals = step < 0.1 ? 2 : step < 1 ? 1 : 0;
  const ticks = [];
  for (let index = Math.floor(start / step); index * step <= end; index++)
    ticks.push({ seconds: index * step, text: formatTime(index * step, decimals) });
  return ticks;
}

/**
 * Create the lane of time ticks, whose step follows the zoom.
 * @returns {Lane}
 */
export const createRulerLane = () => ({
  label: "",
  classes: ".ruler",
  height: 20,
  draw({ context, viewport, width, height, timeToX, getColor }) {
    context.fillStyle = getColor("muted");
    for (const { seconds, text } of computeTimeTicks(viewport, width)) {
      const left = Math.round(timeToX(seconds));
      context.fillRect(left, height - TICK_HEIGHT_PX, 1, TICK_HEIGHT_PX);
      if (left + context.measureText(text).width + 4 < width)
        context.fillText(text, left + 4, height - TICK_HEIGHT_PX - 1);
    }
  },
});

/**
 * Create the lane that shows the whole clip with its segments, and the viewport as a draggable box.
 * @param {() => Segment[]} [getSegments]
 * @returns {Lane}
 */
export const createOverviewLane = (getSegments = () => []) => ({
  label: "Whole clip",
  classes: ".overview",
  height: 14,
  hint: "The box is the part that the lanes show. Drag it to move along the clip.",
  draw(surface) {
    const { context, viewport, height, getColor } = surface;
    /** @type {Surface} */
    const wholeClip = { ...surface, timeToX: (seconds) => (seconds / viewport.duration) * surface.width };
    const { left, width } = getSpanBounds(wholeClip, viewport, 6);
    context.fillStyle = getColor("neutral");
    context.fillRect(left, 0, width, height);
    drawSegmentBars(wholeClip, getSegments(), 4);
    context.strokeStyle = getColor("muted");
    context.strokeRect(left + 0.5, 0.5, width - 1, height - 1);
  },
  getGesture(downEvent, { context, viewport, width }) {
    /** @param {PointerEvent} event */
    const getTime = (event) =>
      ((event.clientX - context.canvas.getBoundingClientRect().left) / width) * viewport.duration;
    const downTime = getTime(downEvent);
    const isInViewport = downTime >= viewport.start && downTime <= viewport.end;
    const grabOffset = isInViewport ? downTime - viewport.start : viewport.length / 2;
    /** @param {PointerEvent} event */
    const panTo = (event) => viewport.setRange(getTime(event) - grabOffset);
    return { onDrag: panTo, onClick: () => panTo(downEvent) };
  },
});
