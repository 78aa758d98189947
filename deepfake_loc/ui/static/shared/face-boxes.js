// The bounding boxes of a clip's examined faces, and the crop that follows one. Lengths are fractions of the frame.

import { ArrayLoader } from "./array-loader.js";
import { Emitter } from "./emitter.js";

/** @import { ArraySlice } from "./array-loader.js" */
/** @import { Clip } from "./clip.js" */

/** @typedef {{left: number, top: number, width: number, height: number}} Box */

export const FACE_PREFETCH_SECONDS = 5;
const COLUMN_COUNT = 1000; // Enough for the full frame rate over the prefetched range.
const CENTRE_RADIUS_FRAMES = 3; // Short, to cancel the head's movement and smooth only the tracker's jitter.
const SIZE_RADIUS_FRAMES = 12; // Long, so that the magnification does not pulse.

/**
 * Return the box at `seconds` in a `slice` of shape (4, frames), or null if the face has none then.
 * @param {ArraySlice} slice
 * @param {number} seconds
 * @returns {Box | null}
 */
export function getBoxAt(slice, seconds) {
  const frameIndex = Math.floor((seconds - slice.start) * slice.rate + 1e-3);
  const [left, top, width, height] = [0, 1, 2, 3].map((row) => slice.getRow(row)[frameIndex]);
  return width > 0 ? { left, top, width, height } : null;
}

/**
 * Return the box at `seconds` with its centre and size averaged over the neighbouring frames, or null if it has none.
 * @param {ArraySlice} slice Of shape (4, frames).
 * @param {number} seconds
 * @returns {Box | null}
 */
export function getSmoothedBoxAt(slice, seconds) {
  if (!getBoxAt(slice, seconds)) return null;
  /**
   * Return the mean of `getValue` under a triangular window of `radius` frames on each side.
   * @param {number} radius
   * @param {(box: Box) => number} getValue
   */
  const computeMean = (radius, getValue) => {
    let sum = 0;
    let totalWeight = 0;
    for (let offset = -radius; offset <= radius; offset++) {
      const box = getBoxAt(slice, seconds + offset / slice.rate);
      if (!box) continue;
      const weight = radius + 1 - Math.abs(offset);
      sum += weight * getValue(box);
      totalWeight += weight;
    }
    return sum / totalWeight;
  };
  const width = computeMean(SIZE_RADIUS_FRAMES, (box) => box.width);
  const height = computeMean(SIZE_RADIUS_FRAMES, (box) => box.height);
  const left = computeMean(CENTRE_RADIUS_FRAMES, (box) => box.left + box.width / 2) - width / 2;
  const top = computeMean(CENTRE_RADIUS_FRAMES, (box) => box.top + box.height / 2) - height / 2;
  return { left, top, width, height };
}

/** Loads each face's boxes around the playhead. Emits "load" when more have arrived, or the result has changed. */
export class FaceBoxes extends Emitter {
  /** @type {Map<number, ArrayLoader>} By face id. */
  #loaders = new Map();

  /** @param {Clip} clip */
  constructor(clip) {
    super();
    this.clip = clip;
    clip.on("result", () => {
      this.#loaders.clear();
      this.emit("load");
    });
  }

  /**
   * Return the loaded boxes of `faceId` around `seconds`, or null, and start loading those that are missing.
   * @param {number} faceId
   * @param {number} seconds
   */
  getSlice(faceId, seconds) {
    const loader = this.#loaders.get(faceId) ?? new ArrayLoader(this.clip, `faces.${faceId}`, () => this.emit("load"));
    this.#loaders.set(faceId, loader);
    const range = { start: seconds - FACE_PREFETCH_SECONDS, end: seconds + FACE_PREFETCH_SECONDS };
    return loader.getSlice(range, COLUMN_COUNT);
  }
}
