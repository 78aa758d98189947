// The time range that every lane shows.

import { Emitter } from "../emitter.js";
import { clamp } from "../format.js";

const MIN_LENGTH_SECONDS = 0.2;
const MIN_VISIBLE_FRACTION = 1 / 200; // A span shorter than this fraction of the viewport is too thin to see.
const REVEAL_LENGTH_SECONDS = 10;

/** Emits "change". All times are in seconds. */
export class Viewport extends Emitter {
  duration = 0;
  start = 0;
  end = 0;

  get length() {
    return this.end - this.start;
  }

  /**
   * Set the clip's `duration`. A viewport of the whole clip grows with it, and a zoomed one stays.
   * @param {number} duration
   */
  setDuration(duration) {
    if (duration === this.duration) return;
    const showsWholeClip = this.length >= this.duration - 1e-6;
    this.duration = duration;
    this.setRange(this.start, showsWholeClip ? duration : this.length);
  }

  /**
   * Show `length` seconds from `start`, shifted and shortened to fit in the clip.
   * @param {number} start
   * @param {number} [length]
   */
  setRange(start, length = this.length) {
    const clampedLength = clamp(length, MIN_LENGTH_SECONDS, this.duration);
    this.start = clamp(start, 0, this.duration - clampedLength);
    this.end = this.start + clampedLength;
    this.emit("change");
  }

  /**
   * Zoom in by `factor` around `anchorSeconds`, or around the centre if that is out of view.
   * @param {number} factor
   * @param {number} anchorSeconds
   */
  zoom(factor, anchorSeconds) {
    const isVisible = anchorSeconds >= this.start && anchorSeconds <= this.end;
    const anchorFraction = isVisible ? (anchorSeconds - this.start) / this.length : 0.5;
    const length = clamp(this.length / factor, MIN_LENGTH_SECONDS, this.duration);
    this.setRange(this.start + anchorFraction * (this.length - length), length);
  }

  /**
   * Centre on a span if it is out of view, and zoom in on it if it is too thin to see.
   * @param {Span} span
   */
  revealSpan({ start, end }) {
    const spanLength = end - start;
    const length =
      spanLength < this.length * MIN_VISIBLE_FRACTION
        ? Math.min(Math.max(REVEAL_LENGTH_SECONDS, 4 * spanLength), this.length)
        : Math.max(1.2 * spanLength, this.length);
    if (start < this.start || end > this.end || length < this.length) this.setRange((start + end - length) / 2, length);
  }

  /**
   * Centre on `seconds`, without zooming, if it is out of view.
   * @param {number} seconds
   */
  revealTime(seconds) {
    if (seconds < this.start || seconds > this.end) this.setRange(seconds - this.length / 2);
  }
}
