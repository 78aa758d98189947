// Synchronous events.

export class Emitter {
  /** @type {Map<string, Set<Function>>} */
  #listeners = new Map();

  /**
   * Call `listener` for each event of `type`, until `signal` aborts.
   * @param {string} type
   * @param {(...args: any[]) => unknown} listener
   * @param {AbortSignal} [signal]
   */
  on(type, listener, signal) {
    if (signal?.aborted) return;
    const listeners = this.#listeners.get(type) ?? new Set();
    this.#listeners.set(type, listeners.add(listener));
    signal?.addEventListener("abort", () => listeners.delete(listener));
  }

  /**
   * Call the listeners of `type` with `args`.
   * @param {string} type
   * @param {unknown[]} args
   */
  emit(type, ...args) {
    for (const listener of [...(this.#listeners.get(type) ?? [])]) listener(...args);
  }
}
