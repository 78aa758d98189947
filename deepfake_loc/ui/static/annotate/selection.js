// The rows of the queue that a lead has selected.

import { Emitter } from "../shared/emitter.js";

/** @import { Queue } from "./queue.js" */

/** Emits "change". */
export class RowSelection extends Emitter {
  /** @type {Set<string>} */
  #clipIds = new Set();
  #anchorId = "";
  #queue;

  /** @param {Queue} queue */
  constructor(queue) {
    super();
    this.#queue = queue;
  }

  /** The selected rows among those that the filters list. No action reaches a hidden row. */
  get rows() {
    return this.#queue.visibleRows.filter((row) => this.#clipIds.has(row.id));
  }

  /** @param {string} clipId */
  hasClip(clipId) {
    return this.#clipIds.has(clipId);
  }

  /**
   * Select or deselect the row of `clipId` and, if `isRange`, all rows up to the one that was set last.
   * @param {string} clipId
   * @param {boolean} isSelected
   * @param {boolean} isRange
   */
  setRow(clipId, isSelected, isRange) {
    const listedIds = this.#queue.visibleRows.map((row) => row.id);
    const index = listedIds.indexOf(clipId);
    const anchorIndex = isRange && listedIds.includes(this.#anchorId) ? listedIds.indexOf(this.#anchorId) : index;
    for (const id of listedIds.slice(Math.min(index, anchorIndex), Math.max(index, anchorIndex) + 1))
      this.#clipIds[isSelected ? "add" : "delete"](id);
    this.#anchorId = clipId;
    this.emit("change");
  }

  /**
   * Select all listed rows, on every page, or none.
   * @param {boolean} isSelected
   */
  setAllRows(isSelected) {
    this.#clipIds = new Set(isSelected ? this.#queue.visibleRows.map((row) => row.id) : []);
    this.emit("change");
  }

  /** Deselect the rows that the filters no longer list, so that they do not return selected. */
  dropHiddenRows() {
    this.#clipIds = new Set(this.rows.map((row) => row.id));
    this.emit("change");
  }
}
