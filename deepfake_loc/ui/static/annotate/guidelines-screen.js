// The Guidelines tab: the text for everyone, and for a lead an editor that saves as they type.

import { createElement, setChildren } from "../shared/dom.js";
import { saveManager } from "../shared/saving/manager.js";
import { createSaveIndicator } from "../shared/saving/status.js";
import { createGuidelinesPanel, renderGuidelines } from "./guidelines.js";

/** @import { Clip } from "../shared/clip.js" */
/** @import { AnnotateContext } from "./page.js" */

const MAX_TEXT_LENGTH = 50_000;
const PLACEHOLDER = "# What counts as fake\n- Mark each synthetic word.\n- Choose Unsure if music hides the speech.";

/**
 * Create the screen that shows the guidelines and, for a lead, edits them.
 * @param {AnnotateContext} page
 */
export function createGuidelinesScreen({ queue: { user }, signal, showError }) {
  if (!user.lead) {
    const emptyNotice = createElement("p.empty", {}, "Your lead has not written any guidelines.");
    return createElement("section.card", {}, createGuidelinesPanel(user) ?? emptyNotice);
  }
  /** @type {Pick<Clip, "name" | "signal" | "emit">} The part of a clip that a save session uses. */
  const project = { name: "this project", signal, emit: (_, error) => showError(/** @type {Error} */ (error)) };
  const session = saveManager.openSession(/** @type {Clip} */ (project), {
    path: "project/guidelines",
    author: user.name,
    noun: "guidelines",
    parse: ({ text }) => /** @type {string} */ (text),
    serialize: (text) => ({ text }),
    merge: (local, remote) => `${remote}\n\n${local}`,
  });
  const preview = createElement("div");
  const textArea = createElement("textarea", {
    ariaLabel: "Guidelines",
    maxLength: MAX_TEXT_LENGTH,
    placeholder: PLACEHOLDER,
  });
  const renderPreview = () => setChildren(preview, renderGuidelines(textArea.value));
  const showSessionValue = () => {
    textArea.disabled = session.state === "loading";
    textArea.value = session.value ?? "";
    renderPreview();
  };
  textArea.oninput = () => {
    session.update(textArea.value);
    renderPreview();
  };
  session.on("replace", showSessionValue, signal);
  showSessionValue();
  return createElement(
    ".guidelines-editor",
    {},
    createElement(
      "section.card",
      {},
      createElement("header", {}, createElement("h2", {}, "Write the guidelines"), createSaveIndicator(signal)),
      textArea,
      createElement("p.small", {}, "Start a line with # for a heading, or with - for a list item."),
    ),
    createElement(
      "section.card",
      {},
      createElement("header", {}, createElement("h2", {}, "What annotators see in the editor")),
      preview,
    ),
  );
}
