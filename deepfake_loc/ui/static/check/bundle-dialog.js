// The dialog that takes a clip's source, date received and checker, and downloads its evidence bundle.

import { Clip } from "../shared/clip.js";
import { createField } from "../shared/controls.js";
import { createButton, createElement } from "../shared/dom.js";
import { saveManager } from "../shared/saving/manager.js";
import { createSaveIndicator } from "../shared/saving/status.js";
import { ReportDownloader } from "./report-downloader.js";

/** @import { SaveSession } from "../shared/saving/session.js" */
/** @typedef {{source: string, received: string, checker: string}} Custody */

const CONTENTS =
  "One ZIP file for your archive: the untouched file, the report, the result, the excerpts, key frames for reverse search, and SHA256SUMS.";
const PRIVACY_NOTICE =
  "These details, your notes and the file's tags can identify your source. Read them before you share it.";

/**
 * Create the `fields` for the custody record of `clip`, and the `session` that saves them as they are typed.
 * @param {Clip} clip
 */
function createCustodyFields(clip) {
  /** @type {SaveSession<Custody>} */
  const session = saveManager.openSession(clip, {
    path: `${clip.path}/custody`,
    noun: "evidence details",
    parse: ({ source, received, checker }) => ({ source, received, checker }),
    serialize: (custody) => custody,
  });
  // A browser's spell checker may send the text to its vendor, and its autofill would outlive the clip.
  const textProperties = { type: "text", dir: "auto", spellcheck: false, autocomplete: /** @type {const} */ ("off") };
  const source = createElement("input", { ...textProperties, placeholder: "Who sent it, or where it was posted" });
  const received = createElement("input", { type: "date", max: "9999-12-31" });
  const checker = createElement("input", { ...textProperties, placeholder: "Your name" });
  const inputs = /** @type {[keyof Custody, HTMLInputElement][]} */ (Object.entries({ source, received, checker }));
  const renderValues = () => {
    const wasDisabled = source.disabled;
    for (const [key, input] of inputs) {
      input.value = session.value?.[key] ?? "";
      input.disabled = session.state === "loading";
    }
    if (wasDisabled && !source.value) source.focus();
  };
  for (const [, input] of inputs)
    input.oninput = () => session.update({ source: source.value, received: received.value, checker: checker.value });
  session.on("replace", renderValues, clip.signal);
  renderValues();
  const fields = [
    createField("Source", source),
    createField("Date received", received),
    createField("Checked by", checker),
  ];
  return { fields, session };
}

/**
 * Open the modal dialog for one clip. It closes once the download has started.
 * @param {string} clipId
 * @param {string} name The clip's name.
 * @param {HTMLElement} anchor The dialog is inserted after this element.
 * @param {AbortSignal} screenSignal Aborts when the screen is left.
 * @param {() => Promise<unknown>} [flushInputs] Resolves when the server has the screen's notes and corrections.
 */
export function openBundleDialog(clipId, name, anchor, screenSignal, flushInputs = async () => {}) {
  const controller = new AbortController();
  const clip = new Clip(clipId, AbortSignal.any([screenSignal, controller.signal]));
  const { fields, session } = createCustodyFields(clip);
  const downloader = new ReportDownloader(clip, () => Promise.all([session.flush(), flushInputs()]));
  const saveButton = createElement("button.primary", {}, "Save bundle");
  const closeButton = createButton("Close", () => dialog.close());
  const form = createElement(
    "form",
    {},
    createElement("p.truncate", { dir: "auto" }, createElement("b", {}, name)),
    createElement("p", {}, CONTENTS),
    createElement(".custody", {}, fields),
    createElement("p.small", {}, PRIVACY_NOTICE),
    downloader.statusElement,
    createElement(".actions", {}, saveButton, closeButton),
  );
  const header = createElement(
    "header",
    {},
    createElement("h2", {}, "Evidence bundle"),
    createSaveIndicator(clip.signal),
  );
  /** @type {HTMLDialogElement} */
  const dialog = createElement("dialog.bundle", { ariaLabel: "Evidence bundle" }, header, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    saveButton.disabled = true;
    if (await downloader.downloadReport("evidence.zip")) dialog.close();
    saveButton.disabled = false;
  };
  dialog.onclose = () => controller.abort();
  clip.signal.addEventListener("abort", () => dialog.remove());
  clip.on("error", downloader.showError);
  clip.pollState(); // The save banner takes the clip's name from its state.
  anchor.after(dialog);
  dialog.showModal();
}
