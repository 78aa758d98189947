// In-memory replacements for localStorage, the server and the network.

import { DraftStore } from "../../deepfake_loc/ui/static/shared/saving/drafts.js";
import { SaveSession } from "../../deepfake_loc/ui/static/shared/saving/session.js";

export const DOCUMENT_ID = "annotator project/clips/1/edits";

/** Resolve once all pending promise callbacks have run. */
export const drainMicrotasks = () => new Promise(setImmediate);

export const createHttpError = (status) => Object.assign(new Error(`status ${status}`), { status });

/** Return a seeded generator of floats in [0, 1), by the Park-Miller recurrence. */
export function createRng(seed) {
  let state = seed * 7919;
  return () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
}

export class MemoryStorage {
  items = new Map();

  get length() {
    return this.items.size;
  }

  key = (index) => [...this.items.keys()][index] ?? null;
  getItem = (key) => this.items.get(key) ?? null;
  setItem = (key, value) => this.items.set(key, value);
  removeItem = (key) => this.items.delete(key);
}

/** One document with the server's revision rules, one browser's storage, and the events that are waiting to happen. */
export class Simulation {
  storage = new MemoryStorage();
  revision = 0;
  /** Requests in flight and retry timers. Each is a function of the fault to inject, if any. */
  events = [];

  constructor(initialValue = []) {
    this.value = initialValue;
  }

  #applyWrite(revision, value) {
    if (JSON.stringify(value) === JSON.stringify(this.value)) return this.revision;
    if (revision !== this.revision) return createHttpError(409);
    this.value = structuredClone(value);
    return ++this.revision;
  }

  /** Open the document in a new tab. After `session.closeTab()` its requests still arrive, but no response does. */
  openTab() {
    let isOpen = true;
    const enqueueRequest = (handleRequest) =>
      new Promise((resolve, reject) => {
        this.events.push((fault) => {
          if (fault === "lost request") return isOpen && reject(createHttpError(0));
          const response = typeof fault === "number" ? createHttpError(fault) : handleRequest();
          this.events.push(() => {
            if (!isOpen) return;
            if (fault === "lost response") reject(createHttpError(0));
            else if (response instanceof Error) reject(response);
            else resolve(response);
          });
        });
      });
    const remote = {
      read: () => enqueueRequest(() => ({ revision: this.revision, value: structuredClone(this.value) })),
      write: (revision, value) => enqueueRequest(() => this.#applyWrite(revision, value)),
    };
    const waitBeforeRetry = () => new Promise((resolve) => this.events.push(() => isOpen && resolve()));
    const session = new SaveSession(DOCUMENT_ID, remote, new DraftStore(() => this.storage), waitBeforeRetry);
    session.closeTab = () => {
      isOpen = false;
    };
    session.load(() => {});
    return session;
  }

  /** Open a tab and run until it has loaded and recovered its drafts. */
  async openLoadedTab() {
    const session = this.openTab();
    await this.runUntilIdle();
    return session;
  }

  /** Run the event at `index` with `fault`: "lost request", "lost response" or an HTTP status. */
  async runEvent(fault, index = 0) {
    this.events.splice(index, 1)[0](fault);
    await drainMicrotasks();
  }

  async runUntilIdle() {
    await drainMicrotasks();
    while (this.events.length) await this.runEvent();
  }
}
