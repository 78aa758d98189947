// Shows the page's save state.

import { createButton, createElement, setChildren, updateText } from "../dom.js";
import { saveManager } from "./manager.js";

/** @import { SessionEntry } from "./manager.js" */
/** @import { SaveState } from "./session.js" */

/** @type {Partial<Record<SaveState, string>>} */
const STATE_LABELS = {
  saving: "Saving…",
  saved: "Saved",
  offline: "Not saved yet",
  conflict: "Not saved",
  rejected: "Not saved",
};

/**
 * Create a label that shows the page's save state until `signal` aborts.
 * @param {AbortSignal} signal
 */
export function createSaveIndicator(signal) {
  const indicator = createElement("span.saved", { role: "status" });
  const render = () => {
    indicator.dataset.state = saveManager.state;
    updateText(indicator, STATE_LABELS[saveManager.state] ?? "");
  };
  saveManager.on("change", render, signal);
  render();
  return indicator;
}

/** Create the sign for a clip in a list that has unsaved work. */
export const createUnsavedBadge = () =>
  createElement(
    "span.badge.unsaved",
    { title: "This browser has unsaved work on this clip. Open it to save." },
    "Not saved",
  );

/**
 * Create the alert for one failed session, with the user's choices.
 * @param {SessionEntry} entry
 */
function createFailureAlert({ session, spec, clip }) {
  const actionError = createElement("span");
  /**
   * @param {string} label
   * @param {() => Promise<void>} action
   */
  const createChoice = (label, action) =>
    createButton(label, () => action().catch((error) => setChildren(actionError, error.message)));
  const isConflict = session.state === "conflict";
  const choices = [
    isConflict && createChoice("Load theirs", () => session.discardLocal()),
    isConflict && createChoice("Keep mine", () => session.keepLocal()),
    isConflict && spec.merge && createChoice("Keep both", () => session.keepLocal(spec.merge)),
    session.state === "rejected" && createChoice("Discard my changes", () => session.discardLocal()),
  ];
  const sentences = [
    session.isRecovered && "They were recovered from a draft in this browser.",
    isConflict ? "A different version was saved in another tab." : session.errorMessage,
    session.state === "offline" && "Saving is retried automatically.",
  ];
  const title = createElement("b", {}, `Not saved: your ${spec.noun} on ${clip.name ?? "this clip"}. `);
  const explanation = createElement("p", {}, title, sentences.filter(Boolean).join(" "));
  return createElement(".save-failure", {}, explanation, createElement(".actions", {}, choices, actionError));
}

/** Create the banner that lists every failed session of the page, including those of clips that are closed. */
export function createSaveBanner() {
  const banner = createElement(".save-banner", { role: "alert" });
  let renderedKey = "";
  saveManager.on("change", () => {
    const failed = saveManager.entries.filter(({ session }) => session.hasFailed);
    const key = JSON.stringify(failed.map(({ session }) => [session.documentId, session.state, session.errorMessage]));
    if (key !== renderedKey) setChildren(banner, failed.map(createFailureAlert));
    renderedKey = key;
  });
  return banner;
}
