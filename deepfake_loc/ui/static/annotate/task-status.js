// A status line for a lead's requests.

import { createElement, setChildren } from "../shared/dom.js";

export const createStatusElement = () => createElement(".task-status", { role: "status" });

/**
 * Create a status line. `runTask` shows the content that a task resolves to, or its error, then calls `refreshQueue`.
 * Leaving the page during a task asks for confirmation.
 * @param {() => Promise<void>} refreshQueue
 * @param {HTMLElement} [element]
 */
export function createTaskStatus(refreshQueue, element = createStatusElement()) {
  /** @param {Promise<Child>} task */
  const runTask = async (task) => {
    const controller = new AbortController();
    addEventListener("beforeunload", (event) => event.preventDefault(), { signal: controller.signal });
    setChildren(element, await task.catch((error) => createElement("span.error", {}, error.message)));
    controller.abort();
    await refreshQueue();
  };
  return { element, runTask };
}
