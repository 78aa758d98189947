// HBMNet's boundary-matching map for the time range of the viewport.

import { ArrayLoader, fetchSlice } from "./array-loader.js";
import { coalesceCalls } from "./async.js";
import { createButton, createElement, observeSize, observeTheme, resetCanvas, setChildren } from "./dom.js";
import { Emitter } from "./emitter.js";
import { clamp, FRAME_SECONDS, formatTime, SHORT_TRACK_LABELS } from "./format.js";
import { COLORBAR_MARGIN_PX, createPalette, drawAxes, drawCells, poolCells } from "./map-drawing.js";
import { Readout } from "./readout.js";
import { BRANCH_TRACKS } from "./timeline/clip-lanes.js";

/** @import { Clip } from "./clip.js" */
/** @import { MapCells } from "./map-drawing.js" */
/** @import { BranchName } from "./timeline/clip-lanes.js" */
/** @import { Timeline } from "./timeline/timeline.js" */

export const MAP_HINT =
  "HBMNet's confidence in every span, by its start and its length. Genuine clips have strong cells too: " +
  "a span is a finding only if its final score reaches the threshold.";
const MIN_COLORBAR_GUTTER_PX = 100;
const MIN_COLUMN_WIDTH_PX = 2;
const MARGINS_PX = { left: 42, top: 6, bottom: 34 };
const VIEWPORT_DEBOUNCE_MS = 100; // Leaves the frames of a continuous zoom to the lanes.

/** Emits "select" with the TrackSpan of a clicked cell, and "branch" when `branch` changes. */
export class BoundaryMap extends Emitter {
  /** @type {BranchName | null} */
  branch = null;
  /** @type {TrackSpan | null} */
  #markedSpan = null;
  #branchButtons = createElement(".choices", { role: "group", ariaLabel: "Branch of HBMNet" });
  /** @type {ArrayLoader | null} */
  #loader = null;
  /** @type {MapCells | null} Those on screen. */
  #cells = null;
  /** @type {Span} The time range on screen. It lags `viewport` during a zoom or a pan. */
  #drawnRange = { start: 0, end: 1 };
  #plotSize = { width: 0, height: 0 };
  #axesCanvas = createElement("canvas.axes");
  #cellCanvas = createElement("canvas.cells", { hidden: true });
  #marker = createElement(".marker", { hidden: true });
  #plotArea = createElement(".plot-area", {}, this.#cellCanvas, this.#marker);
  #readout = new Readout();
  #figure = createElement(
    ".figure",
    { role: "figure", ariaLabel: "Boundary map" },
    this.#axesCanvas,
    this.#plotArea,
    this.#readout.element,
  );

  /**
   * @param {Clip} clip
   * @param {Timeline} timeline
   */
  constructor(clip, timeline) {
    super();
    const { viewport } = timeline;
    this.timeline = timeline;
    this.clip = clip;
    this.viewport = viewport;
    this.element = createElement(
      "section.card.map",
      { hidden: true },
      createElement("header", {}, createElement("h3", { title: MAP_HINT }, "Boundary map"), this.#branchButtons),
      this.#figure,
      createElement("p.small", {}, "Candidate spans, not findings. Click one to play it."),
    );
    clip.on("result", () => this.#setBranch(this.#getDefaultBranch()));
    let timeoutId = 0;
    viewport.on("change", () => {
      clearTimeout(timeoutId);
      timeoutId = setTimeout(this.#requestDraw, VIEWPORT_DEBOUNCE_MS);
    });
    observeSize(this.#figure, this.#requestDraw, clip.signal);
    observeTheme(this.#requestDraw, clip.signal);
    document.fonts.addEventListener("loadingdone", this.#requestDraw, { signal: clip.signal });
    this.#plotArea.onclick = (event) => this.#selectCell(event);
    this.#plotArea.onpointermove = (event) => this.#showReadout(event);
    this.#plotArea.onpointerleave = () => this.#readout.hide();
  }

  /**
   * Circle the cell of `span`, switching to the branch of its track.
   * @param {TrackSpan | null} span
   */
  markSpan(span) {
    if (span === this.#markedSpan) return;
    const isNewTrack = span?.track !== this.#markedSpan?.track;
    const branch = this.#availableBranches.find((name) => BRANCH_TRACKS[name] === span?.track);
    this.#markedSpan = span;
    if (isNewTrack && branch && branch !== this.branch) this.#setBranch(branch);
    this.#positionMarker();
  }

  get #availableBranches() {
    const branches = /** @type {BranchName[]} */ (Object.keys(BRANCH_TRACKS));
    return branches.filter((branch) => this.clip.arrays[`maps.hbmnet.${branch}`]);
  }

  /** Return the branch of the highest-scoring finding, or else the last one available. */
  #getDefaultBranch() {
    const findings = (this.clip.analysis?.segments ?? []).toSorted(
      (first, second) => (second.score ?? 0) - (first.score ?? 0),
    );
    const branches = this.#availableBranches;
    return branches.find((branch) => branch === findings[0]?.track) ?? branches.at(-1) ?? null;
  }

  /** @param {BranchName | null} branch */
  #setBranch(branch) {
    this.branch = branch;
    this.element.hidden = !branch;
    const hadFocus = this.#branchButtons.contains(document.activeElement);
    const buttons = this.#availableBranches.map((name) =>
      createButton(SHORT_TRACK_LABELS[BRANCH_TRACKS[name]], () => this.#setBranch(name), "", {
        ariaPressed: String(name === branch),
      }),
    );
    setChildren(this.#branchButtons, buttons);
    if (hadFocus) buttons.find(({ ariaPressed }) => ariaPressed === "true")?.focus();
    this.emit("branch");
    this.#loader = branch && new ArrayLoader(this.clip, `maps.hbmnet.${branch}`, this.#requestDraw);
    this.#requestDraw();
  }

  #requestDraw = coalesceCalls(async () => {
    await new Promise(requestAnimationFrame);
    this.#draw();
  });

  /** Draw the axes and the cells. A map that is as wide as the timeline gets its margins, so that the times line up. */
  #draw() {
    const layout = this.#loader && this.clip.arrays[this.#loader.name];
    if (!layout || this.clip.signal.aborted) return;
    const { clientWidth, clientHeight } = this.#figure;
    const { viewport, timeline } = this;
    const isAligned = timeline.gutterWidth > MIN_COLORBAR_GUTTER_PX && clientWidth >= timeline.element.clientWidth;
    const left = isAligned ? timeline.gutterWidth : MARGINS_PX.left;
    const width = clientWidth - left - (isAligned ? 0 : COLORBAR_MARGIN_PX);
    const height = clientHeight - MARGINS_PX.top - MARGINS_PX.bottom;
    if (width <= 0 || height <= 0 || !viewport.length) return;
    const style = getComputedStyle(this.#figure);
    const colors = style.getPropertyValue("--heatmap").split(" ");
    const context = resetCanvas(this.#axesCanvas, clientWidth, clientHeight);
    Object.assign(context, { font: `11px ${style.fontFamily}`, fillStyle: style.color });
    const area = { left, top: MARGINS_PX.top, width, height };
    const colorbarLeft = isAligned ? 0 : left + width + 5;
    drawAxes(context, area, { viewport, rowCount: layout.shape[0], colors, colorbarLeft });
    for (const [name, pixels] of Object.entries(area)) this.#plotArea.style.setProperty(name, `${pixels}px`);
    this.#plotSize = { width, height };
    this.#drawnRange = { start: viewport.start, end: viewport.end };

    const slice = this.#loader?.getSlice(viewport, width);
    const cells = slice && poolCells(slice, viewport, width / MIN_COLUMN_WIDTH_PX);
    this.#cells = cells?.values.length ? cells : null;
    this.#cellCanvas.hidden = !this.#cells;
    if (this.#cells) {
      const { start, columnCount, columnSeconds } = this.#cells;
      const scaleX = (columnCount * columnSeconds) / viewport.length;
      drawCells(this.#cellCanvas, this.#cells, createPalette(colors));
      this.#cellCanvas.style.transform = `translateX(${this.#timeToX(start)}px) scaleX(${scaleX})`;
    }
    this.#positionMarker();
  }

  /** @param {number} seconds */
  #timeToX(seconds) {
    const { start, end } = this.#drawnRange;
    return ((seconds - start) / (end - start)) * this.#plotSize.width;
  }

  /** Move the marker to the cell of the marked span. The plot area clips it if the map has no such cell. */
  #positionMarker() {
    const span = this.#markedSpan;
    this.#marker.toggleAttribute("hidden", !span || !this.#cells);
    if (!span || !this.#cells) return;
    const x = this.#timeToX(span.start + FRAME_SECONDS / 2);
    const y = (1 - ((span.end - span.start) / FRAME_SECONDS - 0.5) / this.#cells.rowCount) * this.#plotSize.height;
    this.#marker.style.transform = `translate(${x}px, ${y}px)`;
  }

  /**
   * Return the cell under the pointer of `event`, with times in seconds, or null where nothing was examined.
   * @param {MouseEvent} event
   */
  #findCell({ clientX, clientY }) {
    if (!this.#cells) return null;
    const { start, columnSeconds, columnCount, rowCount, values } = this.#cells;
    const { left, bottom, width, height } = this.#plotArea.getBoundingClientRect();
    const range = this.#drawnRange;
    const seconds = range.start + ((clientX - left) / width) * (range.end - range.start);
    const column = Math.floor((seconds - start) / columnSeconds);
    const row = clamp(Math.floor(((bottom - clientY) / height) * rowCount), 0, rowCount - 1);
    const confidence = values[row * columnCount + column];
    if (column < 0 || column >= columnCount || Number.isNaN(confidence)) return null;
    return {
      start: start + column * columnSeconds,
      duration: (row + 1) * FRAME_SECONDS,
      row,
      columnSeconds,
      confidence,
      isPooled: columnSeconds > 1.5 * FRAME_SECONDS,
    };
  }

  /** @param {PointerEvent} event */
  #showReadout(event) {
    const cell = this.#findCell(event);
    if (!cell) return this.#readout.hide();
    const confidence = `${cell.isPooled ? "up to " : ""}${cell.confidence.toFixed(2)}`;
    this.#readout.show(event, [
      createElement("time", {}, `Starts at ${formatTime(cell.start)}, lasts ${cell.duration.toFixed(2)} s`),
      createElement("div", {}, "Confidence ", createElement("b", {}, confidence)),
    ]);
  }

  /**
   * Emit the span of the cell that `event` clicked. If the map is pooled, use the most confident start in or beside it.
   * @param {MouseEvent} event
   */
  async #selectCell(event) {
    const { branch } = this;
    const cell = this.#findCell(event);
    if (!branch || !cell) return;
    let { start } = cell;
    if (cell.isPooled) {
      const range = { start: start - cell.columnSeconds, end: start + 2 * cell.columnSeconds };
      const slice = await fetchSlice(this.clip, `maps.hbmnet.${branch}`, range);
      const confidences = [...slice.getRow(cell.row)].map((value) => value || 0);
      start = slice.start + confidences.indexOf(Math.max(...confidences)) / slice.rate;
    }
    const end = Math.min(start + cell.duration, this.viewport.duration);
    this.emit("select", { start, end, track: BRANCH_TRACKS[branch] });
  }
}
