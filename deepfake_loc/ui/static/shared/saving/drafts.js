// Unsaved work in localStorage.

const KEY_PREFIX = "deepfake-loc draft ";
const LEGACY_KEY_PREFIX = "deepfake-loc unsaved "; // Release 0.3.0: one `{revision, work}` for all tabs.

/**
 * @typedef {object} Draft
 * @property {number} revision The server revision that `value` was edited from.
 * @property {any} value
 * @property {any} [pending] An earlier value that was sent without a response, so the server may have it.
 */

/**
 * Stores drafts by document id. Each write has a key of its own, so one tab can neither overwrite another's draft nor
 * remove a version that it has not read. A browser may deny storage or run out of it, so no method throws.
 */
export class DraftStore {
  #getStorage;

  /** @param {() => Storage} getStorage */
  constructor(getStorage) {
    this.#getStorage = getStorage;
  }

  /**
   * List the storage key and document id of every draft, oldest first.
   * @returns {{key: string, documentId: string}[]}
   */
  listEntries() {
    try {
      const storage = this.#getStorage();
      const keys = Array.from({ length: storage.length }, (_, index) => storage.key(index) ?? "").sort();
      const legacy = keys.filter((key) => key.startsWith(LEGACY_KEY_PREFIX));
      const current = keys.filter((key) => key.startsWith(KEY_PREFIX));
      return [
        ...legacy.map((key) => ({ key, documentId: key.slice(LEGACY_KEY_PREFIX.length) })),
        ...current.map((key) => ({ key, documentId: key.slice(key.indexOf(" ", KEY_PREFIX.length) + 1) })),
      ];
    } catch {
      return [];
    }
  }

  /**
   * Return the draft under `key`, or null if it is missing or malformed.
   * @param {string} key
   * @returns {Draft | null}
   */
  readDraft(key) {
    try {
      const { revision, work, value = work, pending } = JSON.parse(this.#getStorage().getItem(key) ?? "");
      return Number.isInteger(revision) && value != null ? { revision, value, pending } : null;
    } catch {
      return null;
    }
  }

  /**
   * Store `draft` under a new key and return that key, or null on failure.
   * @param {string} documentId
   * @param {Draft} draft
   */
  addDraft(documentId, draft) {
    const key = `${KEY_PREFIX}${Date.now()}-${crypto.getRandomValues(new Uint32Array(2)).join("-")} ${documentId}`;
    try {
      this.#getStorage().setItem(key, JSON.stringify(draft));
      return key;
    } catch {
      return null;
    }
  }

  /** @param {string} key */
  removeDraft(key) {
    try {
      this.#getStorage().removeItem(key);
    } catch {
      // Without storage there is no draft to remove.
    }
  }
}
