// Lanes that show the media: thumbnails, the waveform and the spectrogram.

import { ArrayLoader } from "../array-loader.js";
import { coalesceCalls } from "../async.js";
import { createElement } from "../dom.js";
import { clamp } from "../format.js";
import { getVisibleFrames } from "./drawing.js";

/** @import { ArraySlice } from "../array-loader.js" */
/** @import { Clip } from "../clip.js" */
/** @import { Lane } from "./timeline.js" */

const MAX_CACHED_THUMBNAILS = 600;
const MAX_THUMBNAILS_PER_REQUEST = 64;
const MIN_PEAK_AMPLITUDE = 0.02;
const LEVEL_SQUARED_PER_ALPHA = 170; // Levels from about 208 of 255 are opaque.

/**
 * Create the lane of video thumbnails, which loads only the visible ones.
 * @param {Clip} clip
 */
export function createThumbnailLane(clip) {
  /** @type {Map<number, {strip: HTMLImageElement, position: number}>} Each thumbnail's position in a loaded strip. */
  const cache = new Map();
  /** @type {Set<number>} The visible thumbnails that the last draw lacked. */
  const missingIndices = new Set();
  const loadMissingThumbnails = coalesceCalls(async () => {
    const indices = [...missingIndices].filter((index) => !cache.has(index)).slice(0, MAX_THUMBNAILS_PER_REQUEST);
    if (!indices.length || clip.signal.aborted) return;
    const strip = createElement("img", { src: `/api/${clip.path}/thumbnails/${indices.join()}` });
    try {
      await strip.decode();
    } catch {
      return; // The next redraw retries.
    }
    for (const [position, index] of indices.entries()) cache.set(index, { strip, position });
    for (const index of cache.keys()) if (cache.size > MAX_CACHED_THUMBNAILS) cache.delete(index);
    lane.requestRedraw?.();
  });
  /** @type {Lane} */
  const lane = {
    label: "Video",
    classes: ".first.media",
    track: "visual",
    height: 26,
    draw({ context, viewport, width, height, timeToX }) {
      const layout = clip.arrays["preview.thumbnails"];
      if (!layout) return;
      const [imageHeight, imageWidth] = layout.shape;
      const tileWidth = (height * imageWidth) / imageHeight;
      const tileSeconds = (tileWidth / width) * viewport.length;
      const thumbnailCount = Math.round((layout.end - layout.start) * layout.rate);
      const endSeconds = Math.min(viewport.end, layout.end);
      missingIndices.clear();
      for (let tile = Math.floor(viewport.start / tileSeconds); tile * tileSeconds < endSeconds; tile++) {
        const index = clamp(
          Math.floor(((tile + 0.5) * tileSeconds - layout.start) * layout.rate),
          0,
          thumbnailCount - 1,
        );
        const thumbnail = cache.get(index);
        if (!thumbnail) {
          missingIndices.add(index);
          continue;
        }
        const x = timeToX(tile * tileSeconds);
        context.drawImage(
          thumbnail.strip,
          thumbnail.position * imageWidth,
          0,
          imageWidth,
          imageHeight,
          x,
          0,
          tileWidth - 1,
          height,
        );
      }
      if (missingIndices.size) loadMissingThumbnails();
    },
  };
  return lane;
}

/**
 * Create the waveform lane. It is scaled to the highest peak loaded so far, so panning does not rescale it back.
 * @param {Clip} clip
 */
export function createWaveformLane(clip) {
  const loader = new ArrayLoader(clip, "preview.waveform", () => lane.requestRedraw?.());
  let peakAmplitude = MIN_PEAK_AMPLITUDE;
  /** @type {Lane} */
  const lane = {
    label: "Audio",
    classes: ".first.media",
    track: "audio",
    height: 30,
    draw({ context, viewport, width, height, getColor }) {
      const slice = loader.getSlice(viewport, width * 2);
      if (!slice) return;
      for (const amplitude of slice.values) peakAmplitude = Math.max(peakAmplitude, amplitude);
      // One bar per pixel column: an antialiased outline of dense audio takes many times as long to fill.
      context.fillStyle = getColor("wave");
      const framesPerPixel = (viewport.length * slice.rate) / width;
      for (let x = 0; x < width; x++) {
        const position = (viewport.start - slice.start) * slice.rate + x * framesPerPixel;
        const endIndex = Math.min(Math.ceil(position + framesPerPixel), slice.frameCount);
        let amplitude = -1;
        for (let index = Math.max(Math.floor(position), 0); index < endIndex; index++)
          amplitude = Math.max(amplitude, slice.values[index]);
        if (amplitude < 0) continue;
        const offset = Math.round((amplitude / peakAmplitude) * (height / 2 - 2));
        context.fillRect(x, Math.floor(height / 2) - offset, 1, 2 * offset + 1);
      }
    },
  };
  return lane;
}

/**
 * Create the spectrogram lane, tinted in the theme's text color.
 * @param {Clip} clip
 */
export function createSpectrogramLane(clip) {
  const loader = new ArrayLoader(clip, "preview.spectrogram", () => lane.requestRedraw?.());
  /** @type {WeakMap<ArraySlice, OffscreenCanvas>} */
  const masks = new WeakMap();
  /** @type {Lane} */
  const lane = {
    label: "Spectrogram",
    hint: "The energy of the audio from 0 to 8 kHz, from the bottom up.",
    classes: ".media",
    track: "audio",
    height: 32,
    draw({ context, viewport, width, height, timeToX, getColor }) {
      const slice = loader.getSlice(viewport, width);
      if (!slice) return;
      const mask = masks.get(slice) ?? createAlphaMask(slice);
      masks.set(slice, mask);
      const [firstIndex, endIndex] = getVisibleFrames(slice, viewport);
      if (endIndex <= firstIndex) return;
      const [left, right] = [firstIndex, endIndex].map((index) => timeToX(slice.start + index / slice.rate));
      context.drawImage(mask, firstIndex, 0, endIndex - firstIndex, mask.height, left, 0, right - left, height);
      context.globalCompositeOperation = "source-in";
      context.fillStyle = getColor("ink");
      context.fillRect(0, 0, width, height);
    },
  };
  return lane;
}

/**
 * Render a spectrogram `slice` of shape (bands, frames) as opacity, with the lowest band at the bottom.
 * @param {ArraySlice} slice
 */
function createAlphaMask(slice) {
  const bandCount = slice.values.length / slice.frameCount;
  const pixels = new ImageData(slice.frameCount, bandCount);
  for (let band = 0; band < bandCount; band++) {
    const rowOffset = (bandCount - 1 - band) * slice.frameCount;
    slice.getRow(band).forEach((level, index) => {
      pixels.data[(rowOffset + index) * 4 + 3] = (level * level) / LEVEL_SQUARED_PER_ALPHA;
    });
  }
  const canvas = new OffscreenCanvas(slice.frameCount, bandCount);
  canvas.getContext("2d")?.putImageData(pixels, 0, 0);
  return canvas;
}
