// Loads the visible range of a clip's array, at the resolution of the screen.

import { encodeQuery, sendRequest } from "./api.js";
import { coalesceCalls, sleep } from "./async.js";

const MAX_COLUMNS = 8192;
const MIN_REQUEST_INTERVAL_MS = 250; // A continuous zoom would otherwise send a request on almost every frame.
const EPSILON_SECONDS = 1e-6;

/**
 * @typedef {object} ArraySource What a `Clip` provides for loading arrays.
 * @property {string} path
 * @property {Record<string, ArrayLayout>} arrays
 * @property {AbortSignal} signal
 *
 * @typedef {object} ArraySlice A time range of an array. Frame `i` starts at `start + i / rate` seconds.
 * @property {number} start
 * @property {number} end
 * @property {number} rate Frames per second.
 * @property {number} frameCount
 * @property {Uint8Array | Float32Array} values Row-major, of shape (rows, frameCount).
 * @property {(index: number) => Uint8Array | Float32Array} getRow
 */

/**
 * Fetch `span` of the array `name`, downsampled to at most `columnCount` frames.
 * @param {ArraySource} source
 * @param {string} name
 * @param {Span} span
 * @param {number} [columnCount]
 * @returns {Promise<ArraySlice>}
 */
export async function fetchSlice(source, name, span, columnCount = MAX_COLUMNS) {
  const columns = Math.min(Math.ceil(columnCount), MAX_COLUMNS);
  const query = encodeQuery({ start: Math.max(0, span.start), end: span.end, columns });
  const response = await sendRequest(`${source.path}/arrays/${name}?${query}`);
  const [rate, start, frameCount] = ["x-rate", "x-start", "x-frames"].map((key) => Number(response.headers.get(key)));
  const buffer = await response.arrayBuffer();
  const values = response.headers.get("x-type") === "uint8" ? new Uint8Array(buffer) : new Float32Array(buffer);
  /** @param {number} index */
  const getRow = (index) => values.subarray(index * frameCount, (index + 1) * frameCount);
  return { rate, start, end: start + frameCount / rate, frameCount, values, getRow };
}

/**
 * @param {Span | null} outer
 * @param {Span} inner
 */
const containsSpan = (outer, inner) =>
  outer !== null && outer.start <= inner.start + EPSILON_SECONDS && outer.end >= inner.end - EPSILON_SECONDS;

/** Caches a slice around the viewport, and a coarse slice of the whole array as a placeholder. */
export class ArrayLoader {
  /** @type {ArraySlice | null} */
  #localSlice = null;
  /** @type {ArraySlice | null} */
  #fullSlice = null;
  #requested = { start: 0, end: 0, rate: 0 };

  /**
   * @param {ArraySource} source
   * @param {string} name
   * @param {() => void} onLoad Called when a better slice is cached.
   */
  constructor(source, name, onLoad) {
    this.source = source;
    this.name = name;
    this.onLoad = onLoad;
  }

  /**
   * Return the best cached slice for `span`, or null, and start loading one if it is too coarse for `columnCount`.
   * @param {Span} span
   * @param {number} columnCount
   */
  getSlice({ start, end }, columnCount) {
    const layout = this.source.arrays[this.name];
    if (!layout || end <= layout.start || start >= layout.end) return null;
    const rate = Math.min(layout.rate, columnCount / (end - start) / 2);
    this.#requested = { start: Math.max(start, layout.start), end: Math.min(end, layout.end), rate };
    const slice = [this.#localSlice, this.#fullSlice].find((cached) => containsSpan(cached, this.#requested));
    if (!slice || slice.rate < rate) this.#loadSlice();
    return slice ?? this.#fullSlice ?? this.#localSlice;
  }

  /** Fetch twice the requested duration at twice the requested rate, so that a small pan or zoom needs no request. */
  #loadSlice = coalesceCalls(async () => {
    const { start, end, rate } = this.#requested;
    const layout = this.source.arrays[this.name];
    const isCached = containsSpan(this.#localSlice, this.#requested) && (this.#localSlice?.rate ?? 0) >= rate;
    if (!layout || this.source.signal.aborted || isCached) return;
    const margin = (end - start) / 2;
    const paddedSpan = { start: start - margin, end: end + margin };
    try {
      this.#localSlice = await fetchSlice(this.source, this.name, paddedSpan, 4 * (end - start) * rate + 4);
    } catch {
      return; // The next redraw retries.
    }
    if (containsSpan(this.#localSlice, layout)) this.#fullSlice = this.#localSlice;
    if (containsSpan(this.#localSlice, this.#requested) || this.#requested.start !== start) this.onLoad();
    await sleep(MIN_REQUEST_INTERVAL_MS);
  });
}
