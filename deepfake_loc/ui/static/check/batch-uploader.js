// Uploads every file that is dropped or chosen on the Check page, and accounts for each one that is not added.

import { fetchJson } from "../shared/api.js";
import { sleep } from "../shared/async.js";
import { createList } from "../shared/controls.js";
import { createButton, createElement, setChildren } from "../shared/dom.js";
import { formatCount } from "../shared/format.js";
import { Uploader } from "../shared/uploader.js";
import { loadFailedUploads, updateFailedUploads } from "./failed-uploads.js";

/** @import { FailedUpload } from "./failed-uploads.js" */

const MAX_BATCH_FILE_COUNT = 5000;
const CAPACITY_POLL_MS = 1000;
const INTERRUPTED_REASON = "The page was left before this file was added. Add it again.";

/**
 * Files that arrive during an upload join its batch. A batch of one file opens its clip with `onUploaded`.
 * Emits "batch" when a batch has more than one file, and "added" for each clip that such a batch adds.
 */
export class BatchUploader extends Uploader {
  /** The most clips that the server lets this visitor have in its queue. */
  maxQueuedCount = Infinity;
  /** @type {File[]} The current batch, including the files that are finished. Empty between batches. */
  #files = [];
  #finishedCount = 0;
  #isCancelled = false;
  /** Kept across batches until retried or dismissed: a recording has no other copy. */
  #failures = loadFailedUploads();
  /** What `#failures` held when it was last stored. Only changes are stored, since other tabs share the list. */
  #storedFailures = new Set(this.#failures);
  #summary = createElement("section.card.upload-summary", { role: "status" });

  /** @param {ConstructorParameters<typeof Uploader>} args */
  constructor(...args) {
    super(...args);
    this.input.multiple = true;
    this.element.append(this.#summary);
    this.#renderSummary();
    addEventListener("hashchange", () => location.hash && this.#renderSummary());
    addEventListener("pagehide", () => this.#storeFailures(this.#files.slice(this.#finishedCount)));
    addEventListener("beforeunload", (event) => {
      if (this.#files.length) event.preventDefault();
    });
  }

  /** Abort the upload in progress and skip the rest of the batch. */
  cancelUpload() {
    this.#isCancelled = true;
    super.cancelUpload();
  }

  /** Say what to do with a link, which the app never opens. */
  async showLinkAdvice() {
    await fetchJson("home").then(({ link_advice }) => this.#renderSummary([link_advice]), this.showError);
  }

  /**
   * Append `files` to the batch, and upload it in order unless that has started.
   * @param {File[]} files
   * @param {FailedUpload[]} [unreadable] What arrived with them but cannot be uploaded.
   */
  async sendFiles(files, unreadable = []) {
    if (files.length > MAX_BATCH_FILE_COUNT) {
      const limit = formatCount(MAX_BATCH_FILE_COUNT, "file");
      return this.showError(new Error(`Nothing was added: the limit is ${limit} at a time. Use deepfake-loc analyze.`));
    }
    const isUploading = this.#files.length > 0;
    const names = new Set(files.map((file) => file.name));
    this.#failures = [...this.#failures.filter(({ name, file }) => file || !names.has(name)), ...unreadable];
    this.#files = [...this.#files, ...files];
    this.#renderSummary();
    if (this.#files.length > 1) this.emit("batch");
    if (isUploading) return;
    this.#isCancelled = false;
    /** @type {ClipInfo[]} Files with equal content share a clip. */
    const clips = [];
    while (this.#finishedCount < this.#files.length) {
      const clip = await this.#uploadOrRecordFailure(this.#files[this.#finishedCount]);
      this.#finishedCount++;
      if (clip) clips.push(clip);
      if (clip && this.#files.length > 1) this.emit("added");
    }
    const fileCount = this.#files.length;
    this.#files = [];
    this.#finishedCount = 0;
    const duplicateCount = clips.length - new Set(clips.map(({ id }) => id)).size;
    const sentences = [
      `${clips.length} of ${fileCount} files added.`,
      duplicateCount ? `Files with the same content share a row (${formatCount(duplicateCount, "duplicate")}).` : "",
    ];
    this.#renderSummary(fileCount > 1 ? sentences : []);
    if (fileCount === 1 && clips.length) this.onUploaded(clips[0]);
  }

  /**
   * Resolve to the clip of `file`, or to null after adding the reason to `#failures`.
   * @param {File} file
   */
  async #uploadOrRecordFailure(file) {
    const position = this.#files.length > 1 ? ` (${this.#finishedCount + 1} of ${this.#files.length})` : "";
    let reason = "Cancelled.";
    try {
      if (position) await this.#waitForCapacity(`Waiting for room in the server's queue${position}`);
      if (!this.#isCancelled) return await this.uploadWithProgress(file, `Adding ${file.name}${position}`);
    } catch (error) {
      if (!this.#isCancelled) reason = /** @type {Error} */ (error).message;
    }
    this.#failures.push({ name: file.name, reason, file });
    return null;
  }

  /**
   * Wait until fewer than `maxQueuedCount` of the visitor's clips have an active job, or the batch is cancelled.
   * @param {string} progressText
   */
  async #waitForCapacity(progressText) {
    try {
      while (this.maxQueuedCount < Infinity && !this.#isCancelled) {
        /** @type {TriageRow[]} */
        const rows = await fetchJson("triage");
        if (rows.filter((row) => row.is_active).length < this.maxQueuedCount) return;
        this.progress.show(progressText);
        await sleep(CAPACITY_POLL_MS);
      }
    } finally {
      this.progress.hide();
    }
  }

  /**
   * Store the changes to `#failures`, so that a later page can list them.
   * @param {File[]} [interruptedFiles] Stored as failures too.
   */
  #storeFailures(interruptedFiles = []) {
    const interrupted = interruptedFiles.map(({ name }) => ({ name, reason: INTERRUPTED_REASON }));
    const failures = new Set([...this.#failures, ...interrupted]);
    const added = [...failures.difference(this.#storedFailures)];
    updateFailedUploads({ added, removed: [...this.#storedFailures.difference(failures)] });
    this.#storedFailures = failures;
  }

  /**
   * Show `sentences`, and each failed upload with its reason.
   * @param {string[]} [sentences]
   */
  #renderSummary(sentences = []) {
    const failures = [...this.#failures];
    const retryable = failures.filter(({ file }) => file);
    /** @param {FailedUpload[]} removed */
    const removeFailures = (removed) => {
      this.#failures = [...new Set(this.#failures).difference(new Set(removed))];
      this.#renderSummary();
    };
    const retry = () => {
      removeFailures(retryable);
      this.sendFiles(retryable.flatMap(({ file }) => file ?? []));
    };
    const items = failures.map(({ name, reason }) => (reason.includes(name) ? reason : `${name}: ${reason}`));
    const dismissButton = createButton("Dismiss", () => removeFailures(failures));
    this.#storeFailures();
    this.#summary.classList.toggle("has-failures", failures.length > 0);
    setChildren(
      this.#summary,
      sentences.length && createElement("p", {}, sentences.join(" ").trim()),
      failures.length && [
        createElement("h3", {}, `${formatCount(failures.length, "file")} not added`),
        createList("ul", items),
        createElement(".actions", {}, retryable.length && createButton("Try again", retry), dismissButton),
      ],
    );
  }
}
