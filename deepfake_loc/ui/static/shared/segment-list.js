// The segments as an editable table.

import { coalesceCalls, sleep } from "./async.js";
import { createPageButtons } from "./controls.js";
import { createElement, createIconButton, setChildren } from "./dom.js";
import { SHORT_TRACK_LABELS } from "./format.js";
import { createSaveIndicator } from "./saving/status.js";
import { describeOrigin, isPendingProposal, isSameSpan, parseTypedSpan } from "./segments.js";

/** @import { Clip } from "./clip.js" */
/** @import { SegmentEditor } from "./segment-editor.js" */

const PAGE_SIZE = 50;
const DRAG_RENDER_INTERVAL_MS = 100; // New text makes the browser lay out and paint the page, which a drag otherwise does not.
const COLUMN_TITLES = ["Play", "Track and source", "Start and end", "Delete", "Note"];
const DATE_FORMAT = new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "numeric", minute: "numeric" });

/** The row of one segment. It is reused across edits, so that its fields keep the focus. */
class SegmentRow {
  startInput = createElement("input", { inputMode: "decimal", autocomplete: "off", ariaLabel: "Start, in seconds" });
  endInput = createElement("input", { inputMode: "decimal", autocomplete: "off", ariaLabel: "End, in seconds" });
  noteInput = createElement("input", { ariaLabel: "Note on this segment", placeholder: "Note" });
  #originCell = createElement("span.origin", { role: "cell" });
  #timeError = createElement("span.time-error", { role: "alert" });
  #segment;

  /**
   * @param {Segment} segment
   * @param {Clip} clip
   * @param {SegmentEditor} editor
   * @param {(segment: Segment) => void} onPlay
   */
  constructor(segment, clip, editor, onPlay) {
    const { id } = segment;
    this.#segment = segment;
    this.clip = clip;
    this.editor = editor;
    const timesCell = createElement("span.times", { role: "cell" }, this.startInput, "–", this.endInput, "s");
    const playButton = createIconButton("play", "Play this segment", () => onPlay(this.#segment));
    const deleteButton = createIconButton("close", "Delete this segment", () => editor.removeSegment(id).commit());
    this.element = createElement(
      "div",
      { role: "row" },
      createElement("span", { role: "cell" }, playButton),
      this.#originCell,
      timesCell,
      createElement("span", { role: "cell" }, deleteButton),
      createElement("span.note", { role: "cell" }, this.noteInput),
      this.#timeError,
    );
    timesCell.onchange = () => this.#applyTypedTimes();
    timesCell.addEventListener("focusout", ({ relatedTarget }) => {
      if (relatedTarget !== this.startInput && relatedTarget !== this.endInput) this.#renderTimes();
    });
    this.noteInput.oninput = () => editor.updateSegment(id, { note: this.noteInput.value }).commit({ undoGroup: id });
    this.element.onkeydown = ({ key, isComposing, target }) => {
      if (key !== "Enter" || isComposing || !(target instanceof HTMLInputElement)) return;
      if (target === this.noteInput || this.#applyTypedTimes()) target.blur();
    };
    this.element.addEventListener("focusin", () => editor.selectedId === id || editor.selectSegment(id));
    this.#renderTimes();
  }

  /**
   * Show the latest version of this row's `segment`. Typed times stay unless its times changed.
   * @param {Segment} segment
   */
  render(segment) {
    const { editor } = this;
    const hasMoved = !isSameSpan(segment, this.#segment);
    this.#segment = segment;
    this.element.ariaCurrent = String(segment.id === editor.selectedId);
    this.element.dataset.origin = isPendingProposal(segment) ? "model" : "human";
    if (hasMoved) {
      this.#renderTimes();
      setChildren(this.#timeError);
    }
    if (this.noteInput.value !== segment.note) this.noteInput.value = segment.note;
    const modifiedTime = segment.author && editor.modifiedTimes[segment.id];
    const date = modifiedTime ? `, ${DATE_FORMAT.format(modifiedTime * 1000)}` : "";
    const track = SHORT_TRACK_LABELS[segment.track];
    const origin = describeOrigin(segment, editor.author)[0] + date;
    if (this.#originCell.textContent !== track + origin)
      setChildren(this.#originCell, createElement("b", {}, track), origin);
  }

  #renderTimes() {
    this.startInput.value = this.#segment.start.toFixed(3);
    this.endInput.value = this.#segment.end.toFixed(3);
  }

  /**
   * Commit the two typed times, and return whether they were valid. Otherwise show the reason and keep the texts,
   * because typing the other time may complete a valid span.
   */
  #applyTypedTimes() {
    const segment = this.#segment;
    const texts = { start: this.startInput.value, end: this.endInput.value };
    try {
      const { start, end } = parseTypedSpan(texts, segment, this.clip.media?.duration ?? 0);
      setChildren(this.#timeError);
      if (start !== segment.start || end !== segment.end)
        this.editor.updateSegment(segment.id, { start, end }).commit();
      return true;
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      setChildren(this.#timeError, `Not changed. ${error.message}`);
      return false;
    }
  }
}

export class SegmentList {
  /** @type {Map<string, SegmentRow>} The visible rows by segment id. */
  #rows = new Map();
  #offset = 0;
  /** @type {Segment | undefined} */
  #lastSelected;
  #body = createElement(".rows", { role: "rowgroup" });
  heading = createElement("h3", {}, "Segments");
  #pager = createElement(".pager.small");

  /**
   * @param {Clip} clip
   * @param {SegmentEditor} editor
   * @param {(segment: Segment) => void} onPlay
   */
  constructor(clip, editor, onPlay) {
    this.clip = clip;
    this.editor = editor;
    this.onPlay = onPlay;
    const headings = COLUMN_TITLES.map((title) => createElement("span", { role: "columnheader" }, title));
    this.element = createElement(
      "section.card.segment-list",
      {},
      createElement("header", {}, this.heading, createSaveIndicator(clip.signal)),
      createElement(
        "div",
        { role: "table", ariaLabel: "Segments" },
        createElement(".visually-hidden", { role: "row" }, headings),
        this.#body,
      ),
      this.#pager,
    );
    editor.on("change", () => this.#render());
    this.#render();
  }

  /**
   * Turn to the page of the selected segment, and return a field of its row.
   * @param {"startInput" | "noteInput"} fieldName
   */
  getSelectedField(fieldName) {
    this.#lastSelected = undefined;
    this.#render();
    return this.#rows.get(this.editor.selectedId ?? "")?.[fieldName];
  }

  /** Show one page of rows, turning to the selected segment if that changed. During a drag, update only its row. */
  #render() {
    const { editor } = this;
    const { selected } = editor;
    if (editor.hasStagedChanges) {
      this.#renderDraggedRow();
      return;
    }
    const segments = editor.sortedSegments;
    const newSelection = selected !== this.#lastSelected && selected;
    this.#lastSelected = selected;
    if (newSelection) this.#offset = Math.floor(segments.indexOf(newSelection) / PAGE_SIZE) * PAGE_SIZE;
    if (this.#offset >= segments.length) this.#offset = 0;
    const previousRows = this.#rows;
    this.#rows = new Map();
    for (const segment of segments.slice(this.#offset, this.#offset + PAGE_SIZE)) {
      const row = previousRows.get(segment.id) ?? new SegmentRow(segment, this.clip, editor, this.onPlay);
      row.render(segment);
      this.#rows.set(segment.id, row);
    }
    this.#replaceRows([...this.#rows.values()].map((row) => row.element));
    if (newSelection) this.#scrollToRow(newSelection.id);
    this.#renderPager(segments.length);
  }

  #renderDraggedRow = coalesceCalls(async () => {
    const { selected } = this.editor;
    if (selected) this.#rows.get(selected.id)?.render(selected);
    await sleep(DRAG_RENDER_INTERVAL_MS);
  });

  /**
   * Scroll the list, but not the page, until the row of `segmentId` is visible.
   * @param {string} segmentId
   */
  #scrollToRow(segmentId) {
    const { offsetTop = 0, offsetHeight = 0 } = this.#rows.get(segmentId)?.element ?? {};
    const { scrollTop, clientHeight } = this.#body;
    if (offsetTop < scrollTop || offsetTop + offsetHeight > scrollTop + clientHeight) this.#body.scrollTop = offsetTop;
  }

  /**
   * Show the page's range and buttons, or a hint if there are no segments.
   * @param {number} segmentCount
   */
  #renderPager(segmentCount) {
    const emptyText = this.editor.isLocked
      ? "You can edit once the analysis has ended."
      : "No segments. Drag on a segment lane to mark one.";
    const range =
      segmentCount > PAGE_SIZE && `${this.#offset + 1} to ${this.#offset + this.#rows.size} of ${segmentCount}`;
    const buttons = createPageButtons(this.#offset, PAGE_SIZE, segmentCount, (offset) => {
      this.#offset = offset;
      this.#render();
    });
    setChildren(this.#pager, segmentCount ? [range, buttons] : emptyText);
  }

  /**
   * Make `rows` the table's body without detaching the row that has the focus.
   * @param {HTMLElement[]} rows
   */
  #replaceRows(rows) {
    const current = [...this.#body.children];
    if (rows.length === current.length && rows.every((row, index) => row === current[index])) return;
    const focusedIndex = rows.findIndex((row) => row.contains(document.activeElement));
    if (focusedIndex < 0) return setChildren(this.#body, rows);
    const focusedRow = rows[focusedIndex];
    for (const row of current) if (row !== focusedRow) row.remove();
    focusedRow.before(...rows.slice(0, focusedIndex));
    focusedRow.after(...rows.slice(focusedIndex + 1));
  }
}
