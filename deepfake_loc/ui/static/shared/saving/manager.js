// The save sessions of a page. A session with unsaved work outlives the screen that opened it.

import { fetchJson } from "../api.js";
import { Emitter } from "../emitter.js";
import { DraftStore } from "./drafts.js";
import { SaveSession } from "./session.js";

/** @import { Clip } from "../clip.js" */
/** @import { Remote, SaveState } from "./session.js" */

const WRITE_TIMEOUT_MS = 30_000;
/** @type {SaveState[]} */
const STATES_BY_SEVERITY = ["conflict", "rejected", "offline", "saving", "saved"];

/**
 * @template T
 * @typedef {object} DocumentSpec
 * @property {string} path The API path that reads (GET) and writes (PUT) the document with its `revision`.
 * @property {string} [author] Keeps apart the drafts of users who share a browser.
 * @property {string} noun What the document holds, as in "notes".
 * @property {(body: any) => T} parse Converts a response body to a value.
 * @property {(value: T) => object} serialize Converts a value to a request body.
 * @property {(local: T, remote: T) => T} [merge] Enables "Keep both" on a conflict.
 */

/** @typedef {{session: SaveSession<any>, spec: DocumentSpec<any>, clip: Clip}} SessionEntry */

/**
 * @param {string} path
 * @param {string} [author]
 */
const getDocumentId = (path, author = "") => `${author} ${path}`;

/**
 * Connect the document of `spec` to the HTTP API.
 * @template T
 * @param {DocumentSpec<T>} spec
 * @returns {Remote<T>}
 */
function createRemote({ path, parse, serialize }) {
  return {
    async read() {
      const body = await fetchJson(path);
      return { revision: body.revision, value: parse(body) };
    },
    async write(revision, value) {
      const body = { revision, ...serialize(value) };
      return (await fetchJson(path, "PUT", body, AbortSignal.timeout(WRITE_TIMEOUT_MS))).revision;
    },
  };
}

/** Emits "change" when a session opens, closes or changes its state. */
export class SaveManager extends Emitter {
  /** @type {Map<string, SessionEntry>} By document id. */
  #entries = new Map();
  #drafts;

  /** @param {DraftStore} drafts */
  constructor(drafts) {
    super();
    this.#drafts = drafts;
  }

  get entries() {
    return [...this.#entries.values()];
  }

  get isDirty() {
    return this.entries.some(({ session }) => session.isDirty);
  }

  /** The most severe state of any session, so that "saved" means that everything on the page is. */
  get state() {
    const states = new Set(this.entries.map(({ session }) => session.state));
    return STATES_BY_SEVERITY.find((state) => states.has(state)) ?? "unedited";
  }

  /**
   * Return the session of a document of `clip`: the one that still has unsaved work, or a new one that starts loading.
   * @template T
   * @param {Clip} clip
   * @param {DocumentSpec<T>} spec
   * @returns {SaveSession<T>}
   */
  openSession(clip, spec) {
    const documentId = getDocumentId(spec.path, spec.author);
    let session = this.#entries.get(documentId)?.session;
    if (!session) {
      session = new SaveSession(documentId, createRemote(spec), this.#drafts);
      session.on("state", () => this.#pruneSessions());
      session.load((error) => clip.emit("error", error));
    }
    this.#entries.set(documentId, { session, spec, clip });
    clip.signal.addEventListener("abort", () => this.#pruneSessions());
    this.emit("change");
    return session;
  }

  /**
   * Return the API paths for which `author` has unsaved work in this browser, from any tab.
   * @param {string} [author]
   */
  getUnsavedPaths(author = "") {
    const dirtySessions = this.entries.map(({ session }) => session).filter((session) => session.isDirty);
    const documentIds = [...this.#drafts.listEntries(), ...dirtySessions].map(({ documentId }) => documentId);
    const prefix = getDocumentId("", author);
    return new Set(documentIds.filter((id) => id.startsWith(prefix)).map((id) => id.slice(prefix.length)));
  }

  /**
   * Drop the unsaved work and all drafts of a clip that the user has deleted.
   * @param {string} clipId
   */
  discardClip(clipId) {
    for (const { session, clip } of this.entries) if (clip.id === clipId) session.dispose();
    for (const { key, documentId } of this.#drafts.listEntries())
      if (documentId.includes(`clips/${clipId}/`)) this.#drafts.removeDraft(key);
  }

  /** Drop each session whose clip is closed and whose work is saved. */
  #pruneSessions() {
    for (const [documentId, { session, clip }] of this.#entries) {
      if (!clip.signal.aborted || session.isDirty) continue;
      this.#entries.delete(documentId);
      session.dispose();
    }
    this.emit("change");
  }
}

export const saveManager = new SaveManager(new DraftStore(() => localStorage));
