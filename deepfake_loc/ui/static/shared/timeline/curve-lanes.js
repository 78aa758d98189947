// Lanes that plot the models' probabilities.

import { ArrayLoader } from "../array-loader.js";
import { createElement } from "../dom.js";
import { clamp } from "../format.js";
import { filterOverlapping, isOnTrack } from "../segments.js";
import { drawGaps, getVisibleFrames } from "./drawing.js";

/** @import { ArraySlice, ArraySource } from "../array-loader.js" */
/** @import { Clip } from "../clip.js" */
/** @import { Lane, Surface } from "./timeline.js" */
/** @import { Viewport } from "./viewport.js" */

const MAX_VISIBLE_FACES = 16;
const MIN_SPARSE_POINT_SPACING_PX = 2.5;
const FACE_COLORS = ["line-a", "line-b", "line-c", "ink"];

/**
 * @typedef {object} CurveOptions
 * @property {CurveLine[] | ((viewport: Viewport) => CurveLine[])} lines
 * @property {Track} track Time that was not examined on this track is hatched.
 * @property {boolean} [showReasons] Whether to caption the hatched time.
 * @property {number} [top] The value at the top of the lane. The bottom is 0.
 * @property {number} [threshold] Drawn as a dashed line.
 * @property {(seconds: number, value: number) => string} [describeValue] Explains the first line's value in the readout.
 */

/**
 * Create a lane that plots arrays of `source` against a scale, and reads out their values under the pointer.
 * @param {ArraySource & {analysis?: Analysis}} source
 * @param {CurveOptions & Pick<Lane, "label" | "hint" | "caption" | "classes"> & {height?: number}} options
 */
export function createCurveLane(source, options) {
  const {
    lines,
    track,
    showReasons = false,
    top = 1,
    threshold,
    describeValue,
    classes = "",
    ...laneOptions
  } = options;
  /** @type {Map<string, ArrayLoader>} */
  const loaders = new Map();
  const gaps = (source.analysis?.unexamined ?? []).filter((gap) => isOnTrack(gap, track));
  /**
   * Return each line in view whose values have loaded, with those values.
   * @param {Surface} surface
   */
  const getLoadedLines = ({ viewport, width }) =>
    (Array.isArray(lines) ? lines : lines(viewport)).flatMap((line) => {
      const loader = loaders.get(line.name) ?? new ArrayLoader(source, line.name, () => lane.requestRedraw?.());
      loaders.set(line.name, loader);
      const slice = loader.getSlice(viewport, width);
      return slice ? [{ line, slice }] : [];
    });
  /** @type {Lane} */
  const lane = {
    height: 46,
    isModelOutput: true,
    classes: `.curves${classes}`,
    track,
    legend: Array.isArray(lines) ? lines.filter((line) => line.text) : [],
    scale: [String(Number(top.toPrecision(2))), "0"],
    ...laneOptions,
    draw(surface) {
      drawGaps(surface, gaps, showReasons);
      let minTagX = 0;
      for (const { line, slice } of getLoadedLines(surface).toSorted(
        (first, second) => Number(!first.line.fill) - Number(!second.line.fill),
      )) {
        const origin = drawCurve(surface, slice, line, top);
        if (origin && line.tag) minTagX = drawTag(surface, line.tag, Math.max(origin.x + 4, 4, minTagX), origin.y);
      }
      if (threshold !== undefined) drawThreshold(surface, threshold, top);
    },
    getHover(event, surface) {
      const time = surface.eventToTime(event);
      const readings = getLoadedLines(surface).flatMap(({ line, slice }) => {
        const value = slice.values[Math.floor((time - slice.start) * slice.rate)];
        const isPooled = slice.rate < (source.arrays[line.name]?.rate ?? 0) - 1e-6; // Then `value` is a maximum.
        const text = `${isPooled ? "up to " : ""}${value?.toFixed(2)}`;
        return Number.isFinite(value) ? [{ name: line.text ?? line.tag ?? lane.label, value, text }] : [];
      });
      const [gap] = filterOverlapping(gaps, { start: time, end: time });
      if (!readings.length) return { tooltip: gap && `Not examined: ${gap.reason}` };
      const rows = readings.map(({ name, text }) => createElement("div", {}, `${name} `, createElement("b", {}, text)));
      const description = describeValue?.(time, readings[0].value);
      return { tooltip: [rows, description && createElement("p", {}, description)] };
    },
  };
  return lane;
}

/**
 * Map `value` to a y coordinate in a lane of `height` pixels whose top is `maxValue`.
 * @param {number} value
 * @param {number} maxValue
 * @param {number} height
 */
const getValueY = (value, maxValue, height) => height - 2 - (value / maxValue) * (height - 6);

/**
 * Draw a dashed line at `threshold`, labelled with its value at the left.
 * @param {Surface} surface
 * @param {number} threshold
 * @param {number} maxValue The value at the top of the lane.
 */
function drawThreshold({ context, width, height, getColor }, threshold, maxValue) {
  const y = Math.round(getValueY(threshold, maxValue, height)) + 0.5;
  const text = `threshold ${threshold.toFixed(2)}`;
  const textY = clamp(y, 7, height - 7);
  const textWidth = context.measureText(text).width;
  context.beginPath();
  context.moveTo(textWidth + 10, y);
  context.lineTo(width, y);
  context.setLineDash([4, 3]);
  Object.assign(context, { strokeStyle: getColor("finding"), fillStyle: getColor("finding"), lineWidth: 1 });
  context.stroke();
  context.setLineDash([]);
  Object.assign(context, { strokeStyle: getColor("surface-secondary"), lineWidth: 3 });
  context.strokeText(text, 5, textY);
  context.fillText(text, 5, textY);
}

/**
 * Create a lane with the score of each face in the viewport.
 * @param {Clip} clip
 */
export const createFaceLane = (clip) =>
  createCurveLane(clip, {
    label: "Each face",
    hint: "The score of each face that was examined.",
    track: "visual",
    lines: (viewport) =>
      filterOverlapping(clip.analysis?.faces ?? [], viewport)
        .slice(0, MAX_VISIBLE_FACES)
        .map(({ id }) => ({
          name: `curves.face.${id}`,
          tag: `Face ${id}`,
          colour: FACE_COLORS[id % FACE_COLORS.length],
        })),
  });

/**
 * Draw the visible frames of `slice` as a polyline that breaks at NaN, and return its first point, if any.
 * @param {Surface} surface
 * @param {ArraySlice} slice
 * @param {CurveLine} line
 * @param {number} maxValue The value at the top of the lane.
 */
function drawCurve(surface, slice, line, maxValue) {
  const { context, height } = surface;
  /** @param {number} index */
  const getX = (index) => surface.timeToX(slice.start + index / slice.rate);
  /** @param {number} index */
  const getY = (index) => getValueY(slice.values[index], maxValue, height);
  const [firstIndex, endIndex] = getVisibleFrames(slice, surface.viewport);
  const color = surface.getColor(line.colour);
  // Browsers stroke a line of one pixel about ten times as fast, and dense points make it look thicker.
  const isDense = endIndex - firstIndex > surface.width / MIN_SPARSE_POINT_SPACING_PX;
  const lineWidth = isDense ? 1 : 1.5;
  Object.assign(context, { strokeStyle: color, fillStyle: color, lineWidth, lineJoin: "round" });
  context.setLineDash(line.dash ? [2, 2] : []);
  let firstPoint = null;
  for (let index = firstIndex; index < endIndex; index++) {
    if (Number.isNaN(slice.values[index])) continue;
    const runStart = { x: getX(index), y: getY(index) };
    firstPoint ??= runStart;
    context.beginPath();
    context.moveTo(runStart.x, runStart.y);
    for (; index < endIndex && !Number.isNaN(slice.values[index]); index++)
      context.lineTo(getX(index + 0.5), getY(index));
    context.lineTo(getX(index), getY(index - 1));
    context.stroke();
    if (!line.fill) continue;
    context.lineTo(getX(index), height);
    context.lineTo(runStart.x, height);
    context.globalAlpha = 0.18;
    context.fill();
    context.globalAlpha = 1;
  }
  return firstPoint;
}

/**
 * Draw `text` above or below the point (`x`, `y`), and return the x at which the next tag may start.
 * @param {Surface} surface
 * @param {string} text
 * @param {number} x
 * @param {number} y
 */
function drawTag({ context, height }, text, x, y) {
  context.fillText(text, x, y < height / 2 ? y + 10 : y - 9);
  return x + context.measureText(text).width + 8;
}
