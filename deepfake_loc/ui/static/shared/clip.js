// The server's state of one clip, polled while its jobs run.

import { fetchJson } from "./api.js";
import { sleep } from "./async.js";
import { Emitter } from "./emitter.js";
import { saveManager } from "./saving/manager.js";

/** @import { ApiError } from "./api.js" */

const FAST_POLL_COUNT = 50;
const FAST_POLL_MS = 150;
const SLOW_POLL_MS = 600;

/** @param {Job | undefined} job */
export const isJobActive = (job) => job?.state === "queued" || job?.state === "running";

/** Emits "change" for each new `state`, "result" when the model output differs, and "error" with an Error. */
export class Clip extends Emitter {
  /** @type {ClipState | null} */
  #state = null;
  #pollId = 0;

  /**
   * @param {string} id
   * @param {AbortSignal} signal Aborts when the clip is closed.
   * @param {string} [route]
   */
  constructor(id, signal, route = "clips") {
    super();
    this.id = id;
    this.path = `${route}/${encodeURIComponent(id)}`;
    this.signal = signal;
  }

  /** The latest state. It throws before the first "change" event; the other getters do not. */
  get state() {
    if (!this.#state) throw new Error(`The state of ${this.path} has not loaded.`);
    return this.#state;
  }

  get name() {
    return this.#state?.name;
  }

  get analysis() {
    return this.#state?.results.analysis;
  }

  /** The duration and tracks, from the analysis or else from the preview. */
  get media() {
    return this.analysis?.media ?? this.#state?.results.preview;
  }

  get arrays() {
    return this.#state?.arrays ?? {};
  }

  /** Poll the state until no job is active, the server returns an error, or a later call supersedes this one. */
  async pollState() {
    const pollId = ++this.#pollId;
    const isCurrent = () => pollId === this.#pollId && !this.signal.aborted;
    for (let attempt = 0; isCurrent(); attempt++) {
      /** @type {ClipState | ApiError} */
      const response = await fetchJson(this.path).catch((error) => error);
      if (!isCurrent()) return;
      if (response instanceof Error) {
        this.emit("error", response);
        if (response.status) return;
      } else {
        this.#setState(response);
        if (!Object.values(response.jobs).some(isJobActive)) return;
      }
      await sleep(attempt < FAST_POLL_COUNT ? FAST_POLL_MS : SLOW_POLL_MS);
    }
  }

  /** Start polling, and resolve once a new state or an error has arrived. */
  async refreshState() {
    const controller = new AbortController();
    const response = new Promise((resolve) => {
      for (const type of ["change", "error"]) this.on(type, resolve, controller.signal);
    });
    this.pollState();
    await response;
    controller.abort();
  }

  /**
   * Queue a job and poll its progress.
   * @param {string} kind "analysis" or "preview".
   */
  async startJob(kind) {
    await fetchJson(`${this.path}/jobs/${kind}`, "POST");
    this.pollState();
  }

  async cancelJobs() {
    await fetchJson(`${this.path}/jobs`, "DELETE");
    this.pollState();
  }

  /** @param {ClipState} state */
  #setState(state) {
    const serializeOutput = () => JSON.stringify([this.analysis, this.#state?.proposals ?? []]);
    const previousOutput = serializeOutput();
    this.#state = state;
    this.emit("change");
    if (serializeOutput() !== previousOutput) this.emit("result");
  }
}

/**
 * Ask for confirmation, then delete a clip and its drafts. Resolves to whether it was deleted.
 * @param {ClipInfo} clip
 */
export async function confirmAndDeleteClip({ id, name }) {
  const question = `Delete ${name}, its results, any original, and your notes and corrections from the app? Your own file is not touched.`;
  if (!confirm(question)) return false;
  await fetchJson(`clips/${id}`, "DELETE");
  saveManager.discardClip(id);
  return true;
}
