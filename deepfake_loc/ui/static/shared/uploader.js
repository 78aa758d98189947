// Uploads one file at a time, with a progress bar and a Cancel button.

import { fetchJson, uploadFile } from "./api.js";
import { createFileInput, ProgressCard } from "./controls.js";
import { createElement } from "./dom.js";
import { Emitter } from "./emitter.js";
import { formatBytes } from "./format.js";

export class Uploader extends Emitter {
  maxBytes = Infinity;
  /** @type {Promise<unknown> | undefined} The latest call of `sendFiles`. */
  #sending;
  /** @type {AbortController | null} */
  #controller = null;

  /**
   * @param {string} path The API path.
   * @param {(clip: ClipInfo) => unknown} onUploaded
   * @param {ShowError} showError
   */
  constructor(path, onUploaded, showError) {
    super();
    this.path = path;
    this.onUploaded = onUploaded;
    this.showError = showError;
    this.progress = new ProgressCard(() => this.cancelUpload());
    this.input = createFileInput("Audio or video file", (files) => this.sendFiles(files));
    this.element = createElement(".uploader", {}, this.input, this.progress.element);
  }

  cancelUpload() {
    this.#controller?.abort();
  }

  /**
   * Upload the one file that `input` allows, in place of any upload in progress, then call `onUploaded`.
   * @param {File[]} files
   */
  async sendFiles([file]) {
    this.cancelUpload();
    this.#sending = this.uploadWithProgress(file, `Adding ${file.name}`).then(
      this.onUploaded,
      (error) => error.name === "AbortError" || this.showError(error),
    );
    await this.#sending;
  }

  /** Resolve once the upload in progress, and any that replaces it, has ended and `onUploaded` has resolved. */
  async waitUntilIdle() {
    let awaited;
    while (awaited !== this.#sending) {
      awaited = this.#sending;
      await awaited;
    }
  }

  /**
   * Upload `file` while the progress card shows `progressText`, and resolve to the response. It rejects if the file
   * exceeds `maxBytes`, and with an AbortError after `cancelUpload`.
   * @param {File} file
   * @param {string} progressText
   * @returns {Promise<ClipInfo>}
   */
  async uploadWithProgress(file, progressText) {
    if (file.size > this.maxBytes)
      throw new Error(`${file.name} is larger than this server's limit of ${formatBytes(this.maxBytes)}.`);
    this.#controller = new AbortController();
    const { signal } = this.#controller;
    /** @param {number} fraction */
    const onProgress = (fraction) => this.progress.show(progressText, fraction);
    this.showError(null);
    onProgress(0);
    this.progress.element.scrollIntoView({ block: "nearest" });
    try {
      return await uploadFile(this.path, file, { onProgress, signal });
    } finally {
      if (this.#controller.signal === signal) this.progress.hide();
    }
  }

  /**
   * Add a bundled example as if it had been uploaded.
   * @param {string} exampleId
   */
  addExample(exampleId) {
    return fetchJson(`examples/${exampleId}`, "POST").then(this.onUploaded, this.showError);
  }
}
