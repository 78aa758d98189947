// The clips that the user may review, with filtering, sorting and the choice of the next clip.

import { fetchJson } from "../shared/api.js";
import { createElement } from "../shared/dom.js";
import { buildPageUrl } from "../shared/page-shell.js";
import { saveManager } from "../shared/saving/manager.js";

export const STATUS_LABELS = {
  not_reviewed: "Not reviewed",
  has_fakes: "Has fakes",
  no_fake: "No fake",
  unsure: "Unsure",
};
/** @type {Record<string, string>} */
export const OUTCOME_LABELS = {
  not_reviewed: "Not reviewed",
  waiting: "Awaits a review",
  disputed: "Disputed",
  unsure: "Unsure",
  final: "Final",
};
const FILTER_KEYS = ["search", "status", "annotator", "outcome", "score", "uncertainty", "sort"];
const COLLATOR = new Intl.Collator(undefined, { numeric: true });

/**
 * Whether the reviews of `row` need a lead's decision.
 * @param {QueueRow} row
 */
const needsDecision = (row) => row.outcome === "disputed" || row.outcome === "unsure";

/** @param {QueueRow} row */
export const isAnalysing = (row) => row.job === "queued" || row.job === "running";

/**
 * Return the API path of the user's own labels for a clip, or of the lead's decision.
 * @param {string} clipId
 * @param {boolean} isDecision
 */
export const getLabelsPath = (clipId, isDecision) =>
  `project/clips/${encodeURIComponent(clipId)}/edits${isDecision ? "?decision=true" : ""}`;

export class Queue {
  isLoaded = false;
  /** @type {QueueRow[]} */
  rows = [];
  /** @type {QueueRow[]} Filtered and sorted. A review does not refilter it, so that Previous finds the clip again. */
  visibleRows = [];
  /** @type {Record<string, string>} */
  filters = {};
  /** @type {ProjectOverview | null} */
  #user = null;

  get user() {
    if (!this.#user) throw new Error("Queue.user was read before load() had finished.");
    return this.#user;
  }

  /** The names of everyone who has clips or saved work, or can be assigned some. It is empty unless the user is a lead. */
  get annotators() {
    const reviewers = this.rows.flatMap((row) => Object.keys(row.reviews ?? {}));
    const authors = this.user.reviewers.map(({ name }) => name);
    return [...new Set([...this.user.users, ...authors, ...reviewers])].sort(COLLATOR.compare);
  }

  /**
   * Fetch the user and the rows. They are dropped if `signal` aborted, as an open clip refers to its old row.
   * @param {AbortSignal} signal
   */
  async load(signal) {
    const [user, rows] = await Promise.all([fetchJson("project"), fetchJson("project/queue")]);
    if (signal.aborted) return;
    this.#user = user;
    this.rows = rows;
    this.isLoaded = true;
    this.#applyFilters();
  }

  /**
   * Take the filters and the sort order from the non-empty values of `params`.
   * @param {Record<string, string>} params
   */
  setFilters(params) {
    const filters = Object.fromEntries(FILTER_KEYS.filter((key) => params[key]).map((key) => [key, params[key]]));
    if (JSON.stringify(filters) === JSON.stringify(this.filters)) return;
    this.filters = filters;
    if (this.isLoaded) this.#applyFilters();
  }

  /**
   * Return the URL of the clip in `row`, or else of the queue, with the current filters.
   * @param {QueueRow} [row]
   */
  getUrl(row) {
    return buildPageUrl({ ...this.filters, ...(row && { clip: row.id }) });
  }

  /**
   * Return the status by the annotator in the filters, or else the final status, or else the user's.
   * @param {QueueRow} row
   */
  getStatus(row) {
    return row.reviews?.[this.filters.annotator] ?? row.final ?? row.status;
  }

  /**
   * Whether `row` opens for a lead's decision: it has one, only others review it, or the lead's review is disputed.
   * @param {QueueRow | undefined} row
   */
  opensAsDecision(row) {
    if (!row) return false;
    const reviewers = Object.keys(row.reviews ?? {});
    const hasOtherReviewers = reviewers.some((name) => name !== this.user.name);
    return Boolean(row.decided) || (hasOtherReviewers && (!reviewers.includes(this.user.name) || needsDecision(row)));
  }

  /**
   * Whether to open the decision of `row` rather than the user's own review: the one that has unsaved work in this
   * browser, or else as `opensAsDecision` says.
   * @param {QueueRow | undefined} row
   */
  shouldOpenDecision(row) {
    if (!row || !this.user.lead) return false;
    const isDecision = this.opensAsDecision(row);
    const unsavedPaths = saveManager.getUnsavedPaths(this.user.name);
    return [isDecision, !isDecision].find((choice) => unsavedPaths.has(getLabelsPath(row.id, choice))) ?? isDecision;
  }

  /** Return the ids of the clips whose review or decision has unsaved work in this browser. */
  getUnsavedClipIds() {
    const unsavedPaths = saveManager.getUnsavedPaths(this.user.name);
    return this.rows
      .map((row) => row.id)
      .filter((id) => unsavedPaths.has(getLabelsPath(id, false)) || unsavedPaths.has(getLabelsPath(id, true)));
  }

  /**
   * Find the first readable clip after `clipId` that needs the user's review or decision, wrapping around.
   * @param {string} [clipId]
   */
  findNextPending(clipId) {
    const index = this.visibleRows.findIndex((row) => row.id === clipId);
    const candidates = [...this.visibleRows.slice(index + 1), ...this.visibleRows.slice(0, Math.max(index, 0))];
    return candidates.find((row) => {
      const isUnreadable = row.job === "failed" && row.duration === null;
      return !isUnreadable && (this.opensAsDecision(row) ? needsDecision(row) : row.status === "not_reviewed");
    });
  }

  /**
   * Return the value of `row` in the column `key`, or null if it is unknown.
   * @param {QueueRow} row
   * @param {string} key
   * @returns {string | number | null}
   */
  #getSortValue(row, key) {
    if (key === "status") return this.getStatus(row);
    if (key === "annotator") return Object.keys(row.reviews ?? {}).join();
    return Reflect.get(row, key) ?? null;
  }

  /**
   * Compute `visibleRows` from `rows` and `filters`. A sort key with a leading "-" is descending; unknown values go
   * last.
   */
  #applyFilters() {
    const { search, status, annotator, outcome, score = 0, uncertainty = 0, sort = "" } = this.filters;
    this.visibleRows = this.rows.filter(
      (row) =>
        (!search || row.name.toLowerCase().includes(search.toLowerCase())) &&
        (!annotator || Object.hasOwn(row.reviews ?? {}, annotator)) &&
        (!status || this.getStatus(row) === status) &&
        (!outcome || row.outcome === outcome) &&
        (this.user.blind || ((row.score ?? 0) >= Number(score) && (row.uncertainty ?? 0) >= Number(uncertainty))),
    );
    if (!sort) return;
    const key = sort.replace(/^-/, "");
    const sign = sort === key ? 1 : -1;
    this.visibleRows.sort((firstRow, secondRow) => {
      const first = this.#getSortValue(firstRow, key);
      const second = this.#getSortValue(secondRow, key);
      if (first === null || second === null) return Number(first === null) - Number(second === null);
      return sign * (typeof first === "string" ? COLLATOR.compare(first, String(second)) : first - Number(second));
    });
  }
}

/** @param {ReviewStatus} status */
export const createStatusBadge = (status) => createElement(`span.badge.${status}`, {}, STATUS_LABELS[status]);
