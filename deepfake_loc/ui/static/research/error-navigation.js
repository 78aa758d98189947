// Steps through the data set's clips in the order of one system's errors.

import { encodeQuery, fetchJson } from "../shared/api.js";
import { createButton, createElement, createIcon, setChildren } from "../shared/dom.js";
import { bindShortcuts } from "../shared/keyboard.js";
import { buildPageUrl } from "../shared/page-shell.js";

/** @import { ResearchContext } from "./page.js" */

/**
 * Create the bar with the open clip's rank and the buttons to its neighbours, or null unless the URL names a system.
 * @param {ResearchContext} page
 */
export function createErrorNavigation({ view, signal, showError }) {
  if (!view.params.name || !view.params.system) return null;
  const element = createElement("nav.error-navigation", { ariaLabel: "Worst errors" });
  /**
   * Open the clip `name` with the current settings, but at its full length.
   * @param {string | null} name
   */
  const openClip = (name) => {
    const { start, end, ...settings } = view.params;
    view.flush();
    if (name !== null) location.assign(buildPageUrl({ ...settings, name }));
  };
  /** @param {ErrorPosition} position */
  const render = ({ system, count, rank, previous, next, missed_seconds: missed, false_seconds: flagged }) => {
    const summary = rank
      ? [
          createElement("b", {}, `Error ${rank} of ${count.toLocaleString("en")}`),
          ` for ${system}: ${missed.toFixed(2)} s missed, ${flagged.toFixed(2)} s flagged falsely`,
        ]
      : `${system} has no wrong frame in this clip.`;
    const buttons = [
      createButton([createIcon("back"), "Previous error"], () => openClip(previous), "", {
        disabled: previous === null,
        title: "Key: P",
      }),
      createButton(["Next error", createIcon("forward")], () => openClip(next), "", {
        disabled: next === null,
        title: "Key: N",
      }),
    ];
    setChildren(element, createElement("p", {}, summary), createElement(".actions", {}, buttons));
    bindShortcuts({ p: () => openClip(previous), n: () => openClip(next) }, signal);
  };
  fetchJson(`research/dataset/errors?${encodeQuery(view.params)}`).then(
    (position) => signal.aborted || render(position),
    (error) => signal.aborted || showError(error),
  );
  return element;
}
