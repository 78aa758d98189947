// Canvas lanes on one zoomable time axis, with a playhead and a highlighted span across all of them.

import { createElement, observeSize, observeTheme, resetCanvas } from "../dom.js";
import { Emitter } from "../emitter.js";
import { clamp, formatTime } from "../format.js";
import { trackGesture } from "../gestures.js";
import { Readout } from "../readout.js";

/** @import { GestureHandlers } from "../gestures.js" */
/** @import { Viewport } from "./viewport.js" */

const OFFSCREEN_MARGIN_PX = 9;
const MAX_WHEEL_DELTA = 40;
const WHEEL_ZOOM_RATE = 0.01;

/**
 * @typedef {object} Surface What a lane draws on. Lengths are in CSS pixels.
 * @property {CanvasRenderingContext2D} context
 * @property {Viewport} viewport
 * @property {number} width
 * @property {number} height
 * @property {(seconds: number) => number} timeToX
 * @property {(event: MouseEvent) => number} eventToTime The time under the pointer, clamped to the clip.
 * @property {(name: string) => string} getColor Resolves the CSS variable `--name`.
 */

/**
 * @typedef {object} Lane
 * @property {string} label
 * @property {number} height In CSS pixels. A style sheet may stretch or shrink the lane.
 * @property {(surface: Surface) => void} draw
 * @property {string} [classes] In selector syntax, as in ".detail".
 * @property {string} [hint] Explains the lane, on its label and in the workspace's guide.
 * @property {string} [caption] A few words below the label.
 * @property {CurveLine[]} [legend]
 * @property {string[]} [scale] The labels of the vertical axis, evenly spaced from top to bottom.
 * @property {Track} [track] The track of a range that is selected in the lane.
 * @property {boolean} [isModelOutput] Blind mode hides such a lane.
 * @property {(downEvent: PointerEvent, surface: Surface) => GestureHandlers} [getGesture] Replaces seeking.
 * @property {(event: PointerEvent, surface: Surface) => {cursor?: string, tooltip?: Child}} [getHover]
 * @property {() => void} [requestRedraw] Set by the timeline that shows the lane.
 */

/**
 * Create the legend entry of a line.
 * @param {CurveLine} line
 */
function createLegendItem({ text, colour, dash }) {
  const style = `border-color: var(--${colour}); border-top-style: ${dash ? "dotted" : "solid"}`;
  return createElement("span.legend-item", {}, createElement("i", { style }), text);
}

/** @typedef {{row: HTMLElement, canvas: HTMLCanvasElement, height: number}} LaneElements */

/** Emits "seek" with a time in seconds, and "select" with a dragged TrackSpan. */
export class Timeline extends Emitter {
  /** Whether a drag in a lane that has a `track` selects a range, instead of seeking. */
  selectsRanges = false;
  /** @type {Map<Lane, LaneElements>} */
  #laneElements = new Map();
  /** @type {Set<Lane>} */
  #staleLanes = new Set();
  /** @type {Map<string, string>} */
  #colorCache = new Map();
  /** @type {Span | null} */
  #markedSpan = null;
  #playheadSeconds = 0;
  #width = 0;
  #laneContainer = createElement(".lanes");
  #playhead = createElement(".playhead");
  // These move by transforms alone, so that a drag causes no layout.
  #highlightFill = createElement(".fill");
  #highlightEdges = [createElement(".edge"), createElement(".edge")];
  #highlight = createElement(".highlight", { hidden: true }, this.#highlightFill, this.#highlightEdges);
  #crosshair = createElement(".crosshair", { hidden: true });
  #readout = new Readout();
  #overlay = createElement(".overlay", {}, this.#highlight, this.#crosshair, this.#playhead);
  #heightObserver = new ResizeObserver((entries) => this.#updateHeights(entries));

  /**
   * @param {Viewport} viewport
   * @param {AbortSignal} signal
   */
  constructor(viewport, signal) {
    super();
    this.viewport = viewport;
    this.element = createElement(".timeline", {}, this.#laneContainer, this.#overlay, this.#readout.element);
    this.element.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    const updateLayout = () => {
      this.#width = this.#overlay.clientWidth;
      this.#colorCache.clear();
      this.requestRedraw();
    };
    observeSize(this.#overlay, updateLayout, signal);
    observeTheme(updateLayout, signal);
    document.fonts.addEventListener("loadingdone", updateLayout, { signal });
    signal.addEventListener("abort", () => this.#heightObserver.disconnect());
    viewport.on("change", () => {
      this.#hideReadout();
      this.requestRedraw();
    });
  }

  /** The width of the lanes' labels, in CSS pixels. */
  get gutterWidth() {
    return this.#overlay.offsetLeft;
  }

  /** The lanes that are shown, from top to bottom. */
  get lanes() {
    return [...this.#laneElements.keys()];
  }

  /**
   * Show `lanes` from top to bottom. A lane that stays keeps its canvas, so a drag in it continues.
   * @param {Lane[]} lanes
   */
  setLanes(lanes) {
    for (const [lane, { row, canvas }] of this.#laneElements) {
      if (lanes.includes(lane)) continue;
      this.#heightObserver.unobserve(canvas);
      row.remove();
    }
    this.#laneElements = new Map(
      lanes.map((lane) => [lane, this.#laneElements.get(lane) ?? this.#createLaneElements(lane)]),
    );
    /** @type {Element[]} */
    const rows = [...this.#laneElements.values()].map(({ row }) => row);
    const { children } = this.#laneContainer;
    for (const [index, row] of rows.entries())
      if (children[index] !== row) this.#laneContainer.insertBefore(row, children[index]);
    this.requestRedraw();
  }

  /** @param {number} seconds */
  setPlayhead(seconds) {
    this.#playheadSeconds = seconds;
    this.#positionOverlay();
  }

  /**
   * Highlight `span` across all lanes, or nothing for null.
   * @param {Span | null} span
   */
  markSpan(span) {
    this.#markedSpan = span;
    this.#positionOverlay();
  }

  /**
   * Redraw `lanes`, by default all, on the next animation frame.
   * @param {Iterable<Lane>} [lanes]
   */
  requestRedraw(lanes = this.#laneElements.keys()) {
    if (!this.#staleLanes.size) requestAnimationFrame(() => this.#drawStaleLanes());
    for (const lane of lanes) this.#staleLanes.add(lane);
  }

  /**
   * Create the row and canvas of `lane`, and connect its pointer handlers.
   * @param {Lane} lane
   */
  #createLaneElements(lane) {
    const canvas = createElement("canvas", { role: "img", ariaLabel: lane.label || "Time" });
    canvas.onpointerdown = (downEvent) => {
      if (downEvent.button !== 0 || !downEvent.isPrimary) return;
      const surface = this.#createSurface(lane, canvas);
      trackGesture(downEvent, lane.getGesture?.(downEvent, surface) ?? this.#getDefaultGesture(downEvent, lane));
    };
    canvas.onpointermove = (event) => {
      const hover = lane.getHover?.(event, this.#createSurface(lane, canvas));
      canvas.style.cursor = hover?.cursor ?? "";
      if (hover?.tooltip && !event.buttons) this.#showReadout(event, hover.tooltip);
      else this.#hideReadout();
    };
    canvas.onpointerleave = () => this.#hideReadout();
    lane.requestRedraw = () => this.requestRedraw([lane]);
    this.#heightObserver.observe(canvas);
    const label = createElement(
      ".name",
      { title: lane.hint ?? "" },
      createElement("span", {}, lane.label),
      lane.caption && createElement("span.caption", {}, lane.caption),
      lane.legend?.map(createLegendItem),
    );
    const ticks = lane.scale?.map((text) => createElement("span", {}, text));
    const scale = ticks && createElement(".scale", { ariaHidden: "true" }, ticks);
    const style = `--lane-height: ${lane.height}`;
    const row = createElement(`.lane${lane.classes ?? ""}`, { style }, label, scale, canvas);
    return { row, canvas, height: lane.height };
  }

  /**
   * Return the gesture of a `lane` that defines none: a click seeks, and a drag seeks or selects a range.
   * @param {PointerEvent} downEvent
   * @param {Lane} lane
   * @returns {GestureHandlers}
   */
  #getDefaultGesture(downEvent, { track }) {
    const downTime = this.#eventToTime(downEvent);
    const onClick = () => this.emit("seek", downTime);
    if (!this.selectsRanges || !track)
      return { onClick, onDrag: (event) => this.emit("seek", this.#eventToTime(event)) };
    const previousSpan = this.#markedSpan;
    let span = { start: downTime, end: downTime };
    const onCancel = () => this.markSpan(previousSpan);
    return {
      onClick,
      onCancel,
      onDrag: (event) => {
        const time = this.#eventToTime(event);
        span = { start: Math.min(downTime, time), end: Math.max(downTime, time) };
        this.markSpan(span);
      },
      onDrop: () => (span.end > span.start ? this.emit("select", { ...span, track }) : onCancel()),
    };
  }

  /**
   * Show the time of `event` and `content` beside the pointer, with a crosshair.
   * @param {PointerEvent} event
   * @param {Child} content
   */
  #showReadout(event, content) {
    const time = this.#eventToTime(event);
    this.#readout.show(event, [createElement("time", {}, formatTime(time)), content]);
    this.#crosshair.style.transform = `translateX(${this.#timeToX(time)}px)`;
    this.#crosshair.hidden = false;
  }

  #hideReadout() {
    this.#readout.hide();
    this.#crosshair.toggleAttribute("hidden", true);
  }

  /**
   * Record the heights of the resized canvases in `entries`, and redraw their lanes.
   * @param {ResizeObserverEntry[]} entries
   */
  #updateHeights(entries) {
    for (const [lane, elements] of this.#laneElements) {
      const height = entries.find(({ target }) => target === elements.canvas)?.contentRect.height;
      if (!height || height === elements.height) continue;
      elements.height = height;
      this.requestRedraw([lane]);
    }
  }

  /**
   * @param {Lane} lane
   * @param {HTMLCanvasElement} canvas
   * @returns {Surface}
   */
  #createSurface(lane, canvas) {
    return {
      context: /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d")),
      viewport: this.viewport,
      width: this.#width,
      height: this.#laneElements.get(lane)?.height ?? lane.height,
      timeToX: this.#timeToX,
      eventToTime: this.#eventToTime,
      getColor: this.#getCssVariable,
    };
  }

  /** @param {number} seconds */
  #timeToX = (seconds) => ((seconds - this.viewport.start) / this.viewport.length) * this.#width;

  /** @param {MouseEvent} event */
  #eventToTime = (event) => {
    const fraction = (event.clientX - this.#overlay.getBoundingClientRect().left) / this.#width;
    return clamp(this.viewport.start + fraction * this.viewport.length, 0, this.viewport.duration);
  };

  /** @param {string} name */
  #getCssVariable = (name) => {
    const value = this.#colorCache.get(name) ?? getComputedStyle(this.element).getPropertyValue(`--${name}`);
    this.#colorCache.set(name, value);
    return value;
  };

  /** Clear and draw each stale lane at the device's pixel ratio. */
  #drawStaleLanes() {
    const staleLanes = this.#staleLanes;
    this.#staleLanes = new Set();
    if (!this.#width || !this.viewport.length || !this.element.isConnected) return;
    for (const [lane, { canvas }] of this.#laneElements) {
      if (!staleLanes.has(lane)) continue;
      const surface = this.#createSurface(lane, canvas);
      const context = resetCanvas(canvas, surface.width, surface.height);
      context.font = `11px ${this.#getCssVariable("font")}`;
      context.textBaseline = "middle";
      lane.draw(surface);
    }
    this.#positionOverlay();
  }

  /** Move the playhead and the highlight to their times. */
  #positionOverlay() {
    /** @param {number} seconds */
    const getClampedX = (seconds) =>
      clamp(this.#timeToX(seconds), -OFFSCREEN_MARGIN_PX, this.#width + OFFSCREEN_MARGIN_PX);
    this.#playhead.style.transform = `translateX(${getClampedX(this.#playheadSeconds)}px)`;
    this.#highlight.toggleAttribute("hidden", !this.#markedSpan);
    if (!this.#markedSpan) return;
    const edgeXs = [this.#markedSpan.start, this.#markedSpan.end].map(getClampedX);
    const [left, right] = edgeXs;
    this.#highlightFill.style.transform = `translateX(${left}px) scaleX(${(right - left) / this.#width})`;
    for (const [index, edge] of this.#highlightEdges.entries())
      edge.style.transform = `translateX(${Math.round(edgeXs[index])}px)`;
  }

  /**
   * Zoom on Ctrl + wheel or a pinch, and pan on a horizontal wheel. A vertical wheel scrolls.
   * @param {WheelEvent} event
   */
  #handleWheel(event) {
    const { viewport } = this;
    if (event.ctrlKey || event.metaKey) {
      const delta = clamp(event.deltaY, -MAX_WHEEL_DELTA, MAX_WHEEL_DELTA);
      viewport.zoom(Math.exp(-delta * WHEEL_ZOOM_RATE), clamp(this.#eventToTime(event), viewport.start, viewport.end));
    } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      viewport.setRange(viewport.start + ((event.deltaX || event.deltaY) / this.#width) * viewport.length);
    } else return;
    event.preventDefault();
  }
}
