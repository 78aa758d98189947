// The save protocol for one document, as a state machine without DOM access.
//
//   loading -> unedited | saved     the document has been read
//   any of these -> saving          `update`, or a draft was recovered
//   saving -> saved                 the server has the latest value
//   saving -> offline -> saved      no response, or a temporary error: the same request is retried
//   saving -> conflict              409: writes stop until `keepLocal` or `discardLocal`
//   saving -> rejected              another 4xx: the next `update` tries again

import { sleep } from "../async.js";
import { Emitter } from "../emitter.js";

/** @import { ApiError } from "../api.js" */
/** @import { DraftStore } from "./drafts.js" */

const RETRY_DELAY_MS = 1000;
const HTTP_CONFLICT = 409;
const RETRYABLE_CLIENT_STATUSES = [401, 408, 429];

/** @typedef {"loading" | "unedited" | "saved" | "saving" | "offline" | "rejected" | "conflict"} SaveState */

/**
 * A document on the server. Both methods reject with an error that has the HTTP `status`, if there was a response.
 * @template T
 * @typedef {object} Remote
 * @property {() => Promise<{revision: number, value: T}>} read The revision is 0 before the first write.
 * @property {(revision: number, value: T) => Promise<number>} write Resolves to the new revision. It must succeed if
 *   the server has `value` already, and otherwise fail with 409 if `revision` is stale.
 */

/**
 * Whether a request that failed with `status` may succeed unchanged.
 * @param {number | undefined} status
 */
const isRetryable = (status) => !status || status >= 500 || RETRYABLE_CLIENT_STATUSES.includes(status);

/**
 * Emits "state" when `state` or `errorMessage` changes, and "replace" when `value` changes other than by `update`.
 * @template T Immutable, serializable as JSON, and not null.
 */
export class SaveSession extends Emitter {
  /** @type {SaveState} */
  state = "loading";
  errorMessage = "";
  /** Whether the unsaved value came from a draft that an earlier or another tab left. */
  isRecovered = false;
  /** @type {T | undefined} The latest local value. */
  value;
  /** @type {T | undefined} The server's value at `#revision`, if known. */
  #savedValue;
  /** @type {T | undefined} The value that was sent without a response so far. */
  #pendingValue;
  #revision = 0;
  /** @type {string | null} */
  #draftKey = null;
  /** @type {string[]} The keys of the drafts that were found on loading and are not yet recovered. */
  #recoverableKeys = [];
  #isWriting = false;
  #isDisposed = false;
  #remote;
  #drafts;
  #waitBeforeRetry;

  /**
   * @param {string} documentId Identifies the document's drafts.
   * @param {Remote<T>} remote
   * @param {DraftStore} drafts
   * @param {() => Promise<void>} [waitBeforeRetry]
   */
  constructor(documentId, remote, drafts, waitBeforeRetry = () => sleep(RETRY_DELAY_MS)) {
    super();
    this.documentId = documentId;
    this.#remote = remote;
    this.#drafts = drafts;
    this.#waitBeforeRetry = waitBeforeRetry;
  }

  /** Whether the server may lack the latest value. */
  get isDirty() {
    return this.#pendingValue !== undefined || this.value !== this.#savedValue;
  }

  get hasFailed() {
    return this.state === "offline" || this.state === "rejected" || this.state === "conflict";
  }

  /**
   * Read the document, retrying temporary failures, then recover its drafts one at a time.
   * @param {(error: Error) => void} onError Called for each failed read.
   */
  async load(onError) {
    while (!this.#isDisposed) {
      const response = await this.#remote.read().catch((/** @type {ApiError} */ error) => error);
      if (this.#isDisposed) return;
      if (!(response instanceof Error)) {
        const entries = this.#drafts.listEntries().filter(({ documentId }) => documentId === this.documentId);
        this.#recoverableKeys = entries.map(({ key }) => key);
        return this.#acceptRemote(response.revision, response.value);
      }
      onError(response);
      if (!isRetryable(response.status)) return;
      await this.#waitBeforeRetry();
    }
  }

  /**
   * Store `value` as a draft at once, and save it in the background.
   * @param {T} value
   */
  update(value) {
    if (this.state === "loading") throw new Error(`update() was called before ${this.documentId} had loaded.`);
    this.value = value;
    this.#syncDraft();
    if (this.state !== "conflict") this.#writeUntilSaved();
  }

  /** Resolve when the server has the latest value, or reject if saving has failed. */
  async flush() {
    const controller = new AbortController();
    await new Promise((resolve) => {
      const resolveUnlessSaving = () => this.state === "saving" || resolve(undefined);
      this.on("state", resolveUnlessSaving, controller.signal);
      resolveUnlessSaving();
    });
    controller.abort();
    if (this.hasFailed) throw new Error("Your latest changes must be saved first.");
  }

  /**
   * Resolve a conflict by saving over the server's version.
   * @param {(local: T, remote: T) => T} [merge] Computes the value to save; by default it is the local one.
   */
  async keepLocal(merge) {
    const { revision, value } = await this.#remote.read();
    if (this.state !== "conflict" || this.value === undefined) return;
    this.#revision = revision;
    this.#savedValue = undefined;
    if (merge) this.value = merge(this.value, value);
    this.#syncDraft();
    this.#writeUntilSaved();
    if (merge) this.emit("replace");
  }

  /** Resolve a conflict or a rejection by loading the server's version. It does nothing if the user edits meanwhile. */
  async discardLocal() {
    const discardedValue = this.value;
    const response = await this.#remote.read().catch((/** @type {ApiError} */ error) => error);
    if (this.#isWriting || !this.hasFailed || this.value !== discardedValue) return;
    if (!(response instanceof Error)) return this.#acceptRemote(response.revision, response.value);
    if (isRetryable(response.status)) throw response;
    this.dispose(); // The document was deleted, or access to it was withdrawn.
  }

  /** Stop all requests, and drop the unsaved value and its draft. */
  dispose() {
    this.#isDisposed = true;
    this.#pendingValue = undefined;
    this.#savedValue = this.value;
    this.#syncDraft();
    this.#setState("unedited");
  }

  /**
   * Replace the local value with the server's, then continue with the next draft.
   * @param {number} revision
   * @param {T} value
   */
  #acceptRemote(revision, value) {
    this.#revision = revision;
    this.value = value;
    this.#savedValue = value;
    this.#syncDraft();
    if (this.#recoverNextDraft()) return;
    this.#setState(revision ? "saved" : "unedited");
    this.emit("replace");
  }

  /**
   * Make the oldest remaining draft the local value and start saving it. Return whether there was one.
   * Its tab may still be open: both tabs then send the same value, which the server accepts twice.
   */
  #recoverNextDraft() {
    this.isRecovered = false;
    for (let key = this.#recoverableKeys.shift(); key; key = this.#recoverableKeys.shift()) {
      const draft = this.#drafts.readDraft(key);
      if (!draft) continue;
      this.isRecovered = true;
      this.#draftKey = key;
      this.#revision = draft.revision;
      this.#savedValue = undefined;
      this.#pendingValue = draft.pending;
      this.value = draft.value;
      this.#writeUntilSaved();
      this.emit("replace");
      return true;
    }
    return false;
  }

  /** Write until the server has the latest value or refuses it, with one request in flight at a time. */
  async #writeUntilSaved() {
    if (this.#isWriting) return;
    this.#isWriting = true;
    this.#isDisposed = false;
    this.#setState("saving");
    while (this.isDirty) {
      // A request without a response may have been applied, so it is repeated before any later value is sent.
      this.#pendingValue ??= this.value;
      const sentValue = /** @type {T} */ (this.#pendingValue);
      const response = await this.#remote
        .write(this.#revision, sentValue)
        .catch((/** @type {ApiError} */ error) => error);
      if (this.#isDisposed) break;
      if (typeof response === "number") {
        this.#revision = response;
        this.#savedValue = sentValue;
        this.#pendingValue = undefined;
        this.#syncDraft();
      } else if (isRetryable(response.status)) {
        this.#setState("offline", response.message);
        await this.#waitBeforeRetry();
      } else {
        this.#pendingValue = undefined;
        const isConflict = response.status === HTTP_CONFLICT;
        if (!isConflict && this.value !== sentValue) continue;
        if (isConflict) this.#savedValue = undefined;
        this.#isWriting = false;
        return this.#setState(isConflict ? "conflict" : "rejected", response.message);
      }
    }
    this.#isWriting = false;
    if (this.#isDisposed) return;
    this.#syncDraft();
    if (!this.#recoverNextDraft()) this.#setState("saved");
  }

  /** Replace this session's draft with the current value, or remove it if nothing is unsaved. */
  #syncDraft() {
    const previousKey = this.#draftKey;
    this.#draftKey = null;
    if (this.isDirty) {
      const pending = this.#pendingValue === this.value ? undefined : this.#pendingValue;
      const draft = { revision: this.#revision, value: this.value, pending };
      this.#draftKey = this.#drafts.addDraft(this.documentId, draft) ?? previousKey;
    }
    if (previousKey && previousKey !== this.#draftKey) this.#drafts.removeDraft(previousKey);
  }

  /**
   * @param {SaveState} state
   * @param {string} [errorMessage]
   */
  #setState(state, errorMessage = "") {
    if (state === this.state && errorMessage === this.errorMessage) return;
    this.state = state;
    this.errorMessage = errorMessage;
    this.emit("state");
  }
}
