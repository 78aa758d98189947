// The review screen's sidebar: the reviews to decide between, the clip's note, and its import and export.

import { downloadFile, encodeQuery, fetchJson, uploadFile } from "../shared/api.js";
import { sleep } from "../shared/async.js";
import { isJobActive } from "../shared/clip.js";
import { createField, createFileInput, createSelect } from "../shared/controls.js";
import { createButton, createElement, setChildren } from "../shared/dom.js";
import { formatSpan, SHORT_TRACK_LABELS } from "../shared/format.js";
import { createLabelMapForm } from "../shared/label-map-form.js";
import { describeOrigin, isStatusConsistent } from "../shared/segments.js";
import { createSpanLane } from "../shared/timeline/segment-lanes.js";
import { createStatusBadge, STATUS_LABELS } from "./queue.js";
import { COPY_REVIEW_KEYS, createKeyLabel } from "./shortcuts.js";

/** @import { Lane } from "../shared/timeline/timeline.js" */
/** @import { ReviewScreen } from "./review-screen.js" */

const MAX_LISTED_SEGMENTS = 6;
const MAX_NOTE_CHARACTERS = 10_000; // The server refuses more.
const RETRY_DELAY_MS = 1000;
const NAVIGATION_SHORTCUTS = ["Home", "End", "PageUp", "PageDown"]; // A focused list would take them for itself.
let lastExportFormat = "json";

/** @typedef {Review & {author: string, segments: Segment[]}} AuthorReview */

export class ReviewSidebar {
  /** @type {Lane[]} One for each review. */
  reviewLanes = [];
  noteInput = createElement("textarea", { rows: 2, maxLength: MAX_NOTE_CHARACTERS, disabled: true });
  thresholdInput = createElement("input", {
    type: "number",
    min: "0.01",
    max: "1",
    step: "0.01",
    placeholder: "default",
  });
  importInput = createFileInput("Label file for this clip", ([file]) => this.#reportFailure(this.#importLabels(file)));
  /** @type {AuthorReview[]} */
  #reviews = [];
  #importForm = createElement(".task-status");
  #formatSelect;

  /** @param {ReviewScreen} screen */
  constructor(screen) {
    const { editor, user, isDecision } = screen;
    this.screen = screen;
    this.noteInput.oninput = () => editor.commit({ note: this.noteInput.value, undoGroup: "clip note" });
    editor.on("change", () => {
      if (this.noteInput.value !== editor.review.note) this.noteInput.value = editor.review.note;
      this.noteInput.disabled = editor.isLocked;
    });
    this.thresholdInput.value = String(user.threshold ?? "");
    this.thresholdInput.onchange = () => this.#reportFailure(this.#saveThreshold());
    this.#formatSelect = createSelect(user.formats, lastExportFormat);
    this.#formatSelect.onchange = () => {
      lastExportFormat = this.#formatSelect.value;
    };
    this.#formatSelect.onkeydown = (event) => {
      if (!NAVIGATION_SHORTCUTS.includes(event.key)) return;
      event.preventDefault();
      screen.runShortcut(event.key);
    };
    this.reviewsCard = createElement("section.card.panel.reviews", { hidden: !isDecision });
    const proposalsButton = createButton("Add proposals", () => screen.runShortcut("v"), "", {
      title: "Add the model's proposals (V)",
    });
    this.element = createElement(
      "section.card.panel",
      {},
      createField("Note on this clip", this.noteInput),
      !user.blind &&
        !isDecision &&
        createElement(".row", {}, createField("Proposals from a score of", this.thresholdInput), proposalsButton),
      createElement(
        ".row",
        {},
        createField("Format", this.#formatSelect),
        createButton("Export", () => this.exportLabels()),
        !user.kept_blind && createButton("Import", () => this.importInput.click()),
        this.importInput,
      ),
      this.#importForm,
      (isDecision || screen.page.queue.opensAsDecision(screen.row)) &&
        createButton(isDecision ? "Open my own review" : "Settle this clip", () => screen.toggleOwnReview(), ".link"),
    );
    if (isDecision) this.#loadReviews();
  }

  /**
   * Replace the decision's segments with those of the review at `index`, and its note too unless the lead wrote one.
   * @param {number} index
   */
  copyReview(index) {
    const review = this.#reviews[index];
    if (!review) return;
    const { editor } = this.screen;
    const { note } = editor.review;
    const isOwnNote = note && !this.#reviews.some((other) => other.note === note);
    editor.commit({ segments: review.segments, note: isOwnNote ? note : review.note });
  }

  /**
   * Download the clip's saved labels. An annotator's unedited proposals are saved first, as a draft without a status,
   * unless the analysis is still running: an empty draft would hide its proposals. A decision is never saved here.
   */
  exportLabels() {
    const { editor, clip, isDecision } = this.screen;
    const query = encodeQuery({ format: this.#formatSelect.value, decision: isDecision });
    const hasProposals = !isDecision && !editor.isLocked && !isJobActive(clip.state.jobs.analysis);
    if (editor.isUnedited && hasProposals) editor.commit({ segments: [...editor.segments] });
    this.#reportFailure(editor.session.flush().then(() => downloadFile(`${clip.path}/export?${query}`)));
  }

  /**
   * Clear the page's error, and show that of `task` if it rejects.
   * @param {Promise<unknown>} task
   */
  #reportFailure(task) {
    const { showError } = this.screen.page;
    showError(null);
    task.catch(showError);
  }

  /**
   * Replace the segments with those in the label `file`, as one undo step. If it has unknown labels, ask what they
   * mean and try again.
   * @param {File} file
   * @param {Record<string, string>} [labelMap]
   */
  async #importLabels(file, labelMap = {}) {
    const { editor, clip } = this.screen;
    setChildren(this.#importForm);
    const query = { label_map: JSON.stringify(labelMap) };
    const labels = await uploadFile(`${clip.path}/import`, file, { query }).catch((error) => {
      if (error.body.code !== "unknown_labels") throw error;
      const form = createLabelMapForm(file.name, error.body.labels, (answers) =>
        this.#reportFailure(this.#importLabels(file, answers)),
      );
      setChildren(this.#importForm, form);
      form.querySelector("select")?.focus();
    });
    if (!labels || clip.signal.aborted) return;
    if (editor.isLocked) throw new Error(`${file.name} was not imported, as the clip has not loaded yet.`);
    const { segments, status, note } = labels;
    const isValidStatus = Object.hasOwn(STATUS_LABELS, status) && isStatusConsistent(status, segments);
    editor.commit({ segments, status: isValidStatus ? status : "not_reviewed", note: note || editor.review.note });
    this.screen.showMessage(`${file.name} has replaced the segments. Ctrl+Z brings them back.`, "confirmation");
  }

  /** Save the typed proposal threshold, and fetch the proposals for it. */
  async #saveThreshold() {
    const { editor, clip, user } = this.screen;
    const threshold = this.thresholdInput.valueAsNumber || null;
    await fetchJson("project/preferences", "PATCH", { threshold });
    user.threshold = threshold;
    clip.pollState();
    if (!editor.isUnedited)
      this.screen.showMessage("Your segments stay as they are. V adds the new proposals.", "confirmation");
  }

  /** Fetch the annotators' reviews, retrying until the clip is closed, and show them as columns and lanes. */
  async #loadReviews() {
    const { clip, page, workspace } = this.screen;
    while (!clip.signal.aborted) {
      const reviews = await fetchJson(`${clip.path}/reviews`).catch(page.showError);
      this.#reviews = reviews ?? [];
      if (reviews) break;
      await sleep(RETRY_DELAY_MS);
    }
    this.reviewLanes = this.#reviews.map(({ author, segments }) => createSpanLane(author, segments));
    const columns = this.#reviews.map((review, index) => this.#createReviewColumn(review, index));
    const emptyNotice = createElement(
      "p.small",
      {},
      "Nobody has reviewed this clip yet. A status that you give it is final.",
    );
    setChildren(
      this.reviewsCard,
      createElement("h3", {}, "Reviews"),
      columns.length ? createElement(".columns", {}, columns) : emptyNotice,
    );
    workspace.render();
  }

  /**
   * Create the column of one review, with its first segments and a button that copies it.
   * @param {AuthorReview} review
   * @param {number} index
   */
  #createReviewColumn({ author, status, note, segments }, index) {
    const segmentButtons = segments.slice(0, MAX_LISTED_SEGMENTS).map((segment) => {
      const label = [
        `${SHORT_TRACK_LABELS[segment.track]} ${formatSpan(segment)}`,
        segment.note && `: ${segment.note}`,
      ];
      return createButton(label, () => this.screen.tools.playSegment(segment), ".link", {
        title: describeOrigin(segment)[0],
      });
    });
    const key = COPY_REVIEW_KEYS[index];
    return createElement(
      "div",
      {},
      createElement("b", {}, author),
      createStatusBadge(status),
      segmentButtons,
      segments.length > MAX_LISTED_SEGMENTS &&
        createElement("span.small", {}, `and ${segments.length - MAX_LISTED_SEGMENTS} more`),
      note && createElement("p.small", {}, note),
      createButton(["Take", key && createKeyLabel(key)], () => this.copyReview(index), "", {
        ariaLabel: `Take ${author}'s review`,
      }),
    );
  }
}
