// Pools a boundary map to the resolution of the screen, and draws its cells and its axes.

import { FRAME_SECONDS } from "./format.js";
import { computeTimeTicks } from "./timeline/axis-lanes.js";
import { getVisibleFrames } from "./timeline/drawing.js";

/** @import { ArraySlice } from "./array-loader.js" */

const PALETTE_SIZE = 256;
const TICK_LENGTH_PX = 3;
const DURATION_TICK_SECONDS = 0.5;
const COLORBAR_WIDTH_PX = 8;
export const COLORBAR_MARGIN_PX = 34;

/**
 * @typedef {object} MapCells Column `i` holds the spans that start within `columnSeconds` of `start + i * columnSeconds`.
 * @property {number} start
 * @property {number} columnSeconds
 * @property {number} columnCount
 * @property {number} rowCount Row `i` holds the spans that last `i + 1` video frames.
 * @property {Float32Array} values Row-major confidences from 0 to 1. NaN was not examined.
 *
 * @typedef {{left: number, top: number, width: number, height: number}} PlotArea In CSS pixels.
 */

/**
 * Max-pool the frames of `slice` in `viewport` to about `maxColumnCount` or fewer, so that no peak falls between pixels.
 * @param {ArraySlice} slice
 * @param {Span} viewport
 * @param {number} maxColumnCount
 * @returns {MapCells}
 */
export function poolCells(slice, viewport, maxColumnCount) {
  const [firstVisibleIndex, endIndex] = getVisibleFrames(slice, viewport);
  const poolSize = Math.max(1, Math.ceil((endIndex - firstVisibleIndex) / maxColumnCount));
  const firstIndex = firstVisibleIndex - (firstVisibleIndex % poolSize);
  const columnCount = Math.max(0, Math.ceil((endIndex - firstIndex) / poolSize));
  const rowCount = slice.values.length / slice.frameCount || 0;
  const values = new Float32Array(rowCount * columnCount).fill(Number.NaN);
  for (let row = 0; row < rowCount; row++) {
    const frames = slice.getRow(row).subarray(firstIndex, endIndex);
    for (let index = 0; index < frames.length; index++) {
      const cellIndex = row * columnCount + Math.floor(index / poolSize);
      if (frames[index] > values[cellIndex] || Number.isNaN(values[cellIndex])) values[cellIndex] = frames[index];
    }
  }
  const start = slice.start + firstIndex / slice.rate;
  return { start, columnSeconds: poolSize / slice.rate, columnCount, rowCount, values };
}

/**
 * Return the linear gradient through the evenly spaced `colors`, from the point (x0, y0) to (x1, y1).
 * @param {CanvasFillStrokeStyles} context
 * @param {string[]} colors
 * @param {[x0: number, y0: number, x1: number, y1: number]} line
 */
function createGradient(context, colors, line) {
  const gradient = context.createLinearGradient(...line);
  for (const [index, color] of colors.entries()) gradient.addColorStop(index / (colors.length - 1), color);
  return gradient;
}

/**
 * Interpolate `colors` to a lookup table of packed RGBA pixels.
 * @param {string[]} colors
 */
export function createPalette(colors) {
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (
    new OffscreenCanvas(PALETTE_SIZE, 1).getContext("2d", { willReadFrequently: true })
  );
  context.fillStyle = createGradient(context, colors, [0, 0, PALETTE_SIZE, 0]);
  context.fillRect(0, 0, PALETTE_SIZE, 1);
  return new Uint32Array(context.getImageData(0, 0, PALETTE_SIZE, 1).data.buffer);
}

/**
 * Give `canvas` one pixel for each of `cells`, with the shortest spans at the bottom. NaN is transparent.
 * @param {HTMLCanvasElement} canvas
 * @param {MapCells} cells
 * @param {Uint32Array} palette
 */
export function drawCells(canvas, { columnCount, rowCount, values }, palette) {
  const image = new ImageData(columnCount, rowCount);
  const pixels = new Uint32Array(image.data.buffer);
  for (let row = 0; row < rowCount; row++)
    for (let column = 0; column < columnCount; column++) {
      const value = values[row * columnCount + column];
      if (value >= 0)
        pixels[(rowCount - 1 - row) * columnCount + column] =
          palette[Math.round(Math.min(value, 1) * (PALETTE_SIZE - 1))];
    }
  if (canvas.width !== columnCount || canvas.height !== rowCount)
    Object.assign(canvas, { width: columnCount, height: rowCount });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}

/**
 * Draw both axes around `area`, and the scale of `colors` with its left edge at `colorbarLeft`.
 * @param {CanvasRenderingContext2D} context Its font and fill style are those of the labels.
 * @param {PlotArea} area
 * @param {{viewport: Span, rowCount: number, colors: string[], colorbarLeft: number}} options
 */
export function drawAxes(context, { left, top, width, height }, { viewport, rowCount, colors, colorbarLeft }) {
  const bottom = top + height;
  context.textBaseline = "middle";
  context.textAlign = "center";
  for (const { seconds, text } of computeTimeTicks(viewport, width)) {
    const x = Math.round(left + ((seconds - viewport.start) / (viewport.end - viewport.start)) * width);
    if (x < left) continue;
    context.fillRect(x, bottom, 1, TICK_LENGTH_PX);
    if (x + context.measureText(text).width / 2 <= context.canvas.clientWidth) context.fillText(text, x, bottom + 12);
  }
  context.fillText("Start of span", left + width / 2, bottom + 26);
  context.save();
  context.rotate(-Math.PI / 2);
  context.fillText("Length of span (s)", -(top + height / 2), left - 34);
  context.restore();
  context.textAlign = "right";
  for (let seconds = DURATION_TICK_SECONDS; seconds <= rowCount * FRAME_SECONDS; seconds += DURATION_TICK_SECONDS) {
    const y = Math.round(bottom - ((seconds / FRAME_SECONDS - 0.5) / rowCount) * height);
    context.fillRect(left - TICK_LENGTH_PX, y, TICK_LENGTH_PX, 1);
    context.fillText(String(seconds), left - TICK_LENGTH_PX - 3, y + 1);
  }
  context.textAlign = "left";
  for (const value of [0, 0.5, 1])
    context.fillText(String(value), colorbarLeft + COLORBAR_WIDTH_PX + 4, bottom - value * height);
  context.fillStyle = createGradient(context, colors, [0, bottom, 0, top]);
  context.fillRect(colorbarLeft, top, COLORBAR_WIDTH_PX, height);
}
