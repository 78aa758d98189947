// One author's segments and review of a clip, with selection and undo.

import { Emitter } from "./emitter.js";
import { roundToMillisecond } from "./format.js";
import { saveManager } from "./saving/manager.js";
import { createSegmentId, isSameSpan, isStatusConsistent, mergeLabels } from "./segments.js";

/** @import { Clip } from "./clip.js" */
/** @import { SaveSession } from "./saving/session.js" */

const MAX_UNDO_STEPS = 500;

/** @typedef {{segments: Segment[], review: Review}} Snapshot */

/**
 * Open the save session for the segments and review of `clip`.
 * @param {Clip} clip
 * @param {string} [path] The API path of the labels.
 * @param {string} [author]
 * @returns {SaveSession<Labels>}
 */
export const openLabelSession = (clip, path = `${clip.path}/edits`, author = "") =>
  saveManager.openSession(clip, {
    path,
    author,
    noun: "labels",
    /** @returns {Labels} */
    parse: ({ segments, changed, status = "not_reviewed", note = "" }) => ({
      segments,
      review: { status, note },
      changed,
    }),
    // A decision becomes "no_fake" only by an explicit choice, which `overrule` confirms to the server.
    // With `author`, the server refuses a retry that arrives after another user has logged in.
    serialize: ({ segments, review }) => ({
      segments,
      ...review,
      overrule: review.status === "no_fake",
      ...(author && { author }),
    }),
    merge: mergeLabels,
  });

/**
 * `addSegment`, `updateSegment` and `removeSegment` stage changes, and `commit` saves them as one undo step.
 * Segments are immutable, and until the first commit they are the model's findings.
 * Emits "change" for the segments, the review, the selection and the lock.
 */
export class SegmentEditor extends Emitter {
  /** @type {Segment[]} */
  segments = [];
  /** @type {Review} */
  review = { status: "not_reviewed", note: "" };
  /** @type {Segment[]} */
  findings = [];
  /** @type {Record<string, number>} The Unix time of each segment's last change, by its id. */
  modifiedTimes = {};
  /** @type {string | null} */
  selectedId = null;
  isLocked = true;
  /**
   * @type {(seconds: number, edge: Edge, track: Track, maxDistanceSeconds: number) => number} Adjusts a dragged edge.
   */
  snapTime = (seconds) => seconds;
  /** @type {Snapshot} */
  #committed = { segments: this.segments, review: this.review };
  /** @type {Snapshot[]} */
  #undoStack = [];
  /** @type {Snapshot[]} */
  #redoStack = [];
  /** @type {string | null} */
  #undoGroup = null;

  /**
   * @param {SaveSession<Labels>} session
   * @param {AbortSignal} signal Detaches from `session`.
   * @param {string} [author]
   */
  constructor(session, signal, author = "") {
    super();
    this.session = session;
    this.author = author;
    session.on("replace", () => this.#loadSessionValue(), signal);
    this.#loadSessionValue();
  }

  get selected() {
    return this.segments.find((segment) => segment.id === this.selectedId);
  }

  get sortedSegments() {
    return this.segments.toSorted((first, second) => first.start - second.start);
  }

  /** Whether the author has never edited this clip. */
  get isUnedited() {
    return !this.session.value?.segments;
  }

  /** Whether `segments` differs from the last commit, as during a drag. */
  get hasStagedChanges() {
    return this.segments !== this.#committed.segments;
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  get canRedo() {
    return this.#redoStack.length > 0;
  }

  /**
   * Store the model's `findings`, and show them if the clip is unedited.
   * @param {Segment[]} findings
   */
  setFindings(findings) {
    this.findings = findings.map((finding, index) => ({ ...finding, id: finding.id || `model-${index + 1}` }));
    if (this.isUnedited) this.#showSnapshot({ segments: this.findings, review: this.review });
  }

  /** @param {boolean} isLocked */
  setLocked(isLocked) {
    if (isLocked === this.isLocked) return;
    this.isLocked = isLocked;
    this.emit("change");
  }

  /** @param {string | null} id */
  selectSegment(id) {
    this.selectedId = id;
    this.emit("change");
  }

  /**
   * Stage a new segment on `span` and select it.
   * @param {TrackSpan} span
   * @param {Pick<Segment, "id" | "note" | "face">} [fields] Its other fields.
   */
  addSegment({ track, start, end }, fields = { id: createSegmentId(), note: "", face: null }) {
    this.selectedId = fields.id;
    this.#stageSegments([...this.segments, this.#attributeToAuthor({ ...fields, track, start, end })]);
    return this;
  }

  /**
   * Stage `changes` to a segment. New times or a new track make it the author's.
   * @param {string} id
   * @param {Partial<Segment>} changes
   */
  updateSegment(id, changes) {
    const segments = this.segments.map((segment) => {
      if (segment.id !== id) return segment;
      const updated = { ...segment, ...changes };
      return isSameSpan(updated, segment) ? updated : this.#attributeToAuthor(updated);
    });
    this.#stageSegments(segments);
    return this;
  }

  /**
   * Stage the removal of a segment, if it exists.
   * @param {string | null} id
   */
  removeSegment(id) {
    const remaining = this.segments.filter((segment) => segment.id !== id);
    if (remaining.length < this.segments.length) this.#stageSegments(remaining);
    return this;
  }

  discardStagedChanges() {
    this.#showSnapshot(this.#committed);
  }

  /**
   * Save the staged changes as one undo step. A status that contradicts the segments becomes "not_reviewed".
   * @param {Partial<Review> & {segments?: Segment[], undoGroup?: string}} [changes] `segments` replaces all segments.
   *   Consecutive commits with the same `undoGroup`, such as the keystrokes in one field, are one step.
   */
  commit({ segments = this.segments, undoGroup, ...reviewChanges } = {}) {
    const previous = this.#committed;
    const review = { ...previous.review, ...reviewChanges };
    if (!isStatusConsistent(review.status, segments)) review.status = "not_reviewed";
    const isSameReview = review.status === previous.review.status && review.note === previous.review.note;
    if (this.isLocked || (segments === previous.segments && isSameReview)) return;
    if (!undoGroup || undoGroup !== this.#undoGroup)
      this.#undoStack = [...this.#undoStack, previous].slice(-MAX_UNDO_STEPS);
    this.#undoGroup = undoGroup ?? null;
    this.#redoStack = [];
    this.#saveSnapshot({ segments, review });
  }

  undo() {
    this.#restoreSnapshot(this.#undoStack, this.#redoStack);
  }

  redo() {
    this.#restoreSnapshot(this.#redoStack, this.#undoStack);
  }

  /** Show the session's value. The work that it replaces becomes an undo step. */
  #loadSessionValue() {
    const { value } = this.session;
    if (!value) return;
    if (!this.isLocked) this.#undoStack.push(this.#committed);
    this.#undoGroup = null;
    this.#redoStack = [];
    this.modifiedTimes = { ...value.changed };
    this.#showSnapshot({ segments: value.segments ?? this.findings, review: value.review });
  }

  /**
   * Mark `segment` as drawn by the author: no model score, and times in whole milliseconds.
   * @param {Omit<Segment, "origin" | "author" | "score">} segment
   * @returns {Segment}
   */
  #attributeToAuthor(segment) {
    const times = { start: roundToMillisecond(segment.start), end: roundToMillisecond(segment.end) };
    return { ...segment, ...times, origin: "human", author: this.author, score: null };
  }

  /**
   * Save the top snapshot of `source`, and push the current one onto `destination`.
   * @param {Snapshot[]} source
   * @param {Snapshot[]} destination
   */
  #restoreSnapshot(source, destination) {
    const snapshot = source.pop();
    if (!snapshot) return;
    destination.push(this.#committed);
    this.#undoGroup = null;
    this.#saveSnapshot(snapshot);
  }

  /** @param {Segment[]} segments */
  #stageSegments(segments) {
    if (this.isLocked) return;
    this.segments = segments;
    this.emit("change");
  }

  /** @param {Snapshot} snapshot */
  #saveSnapshot(snapshot) {
    const unchanged = new Set(this.#committed.segments);
    for (const segment of snapshot.segments)
      if (!unchanged.has(segment)) this.modifiedTimes[segment.id] = Date.now() / 1000;
    this.session.update(snapshot);
    this.#showSnapshot(snapshot);
  }

  /** @param {Snapshot} snapshot */
  #showSnapshot(snapshot) {
    this.#committed = snapshot;
    this.segments = snapshot.segments;
    this.review = snapshot.review;
    this.emit("change");
  }
}
