// Adds a file of ground truth or predictions to a clip, and asks for what the server cannot infer from the file.

import { fetchJson, uploadFile } from "../shared/api.js";
import { createField, createFileInput, createImportForm, createSelect } from "../shared/controls.js";
import { createButton, createElement, setChildren } from "../shared/dom.js";
import { createLabelMapForm } from "../shared/label-map-form.js";

/** @import { ApiError } from "../shared/api.js" */

/** @typedef {{missing: string[], columns: number}} ScoreQuestion What per-frame scores lack, and their column count. */

/** @type {Record<string, string>[]} By column count, from 1. */
const CLASS_OPTIONS = [
  { fake: "A high score means fake", real: "A high score means genuine" },
  { "real,fake": "Genuine, then fake", "fake,real": "Fake, then genuine" },
];
const SCALE_OPTIONS = { probability: "Probabilities", logit: "Logits", "log-probability": "Log-probabilities" };

/**
 * Create the `buttons` that add or clear a clip's truth and predictions, and their `status` element.
 * @param {string} path The clip's API path.
 * @param {() => unknown} onChange
 * @param {ShowError} showError
 */
export function createImportControls(path, onChange, showError) {
  const status = createElement(".import-status", { role: "status" });
  /** @param {Child} content */
  const showStatus = (content) => setChildren(status, content);
  /** @param {Promise<string>} request Resolves to a sentence that says what changed. */
  const reportChange = (request) => {
    showError(null);
    showStatus(null);
    request.then(showStatus).then(onChange, showError);
  };
  /**
   * @param {string} label
   * @param {string} route
   */
  const createUploadButton = (label, route) => {
    /** @param {File} file */
    const addFile = async (file) => {
      const lane = await importFile(`${path}/${route}`, file, showStatus);
      return lane ? `Added as the lane “${lane.name}”.` : `The truth is now that of ${file.name}.`;
    };
    const input = createFileInput(label, ([file]) => reportChange(addFile(file)));
    return [input, createButton(label, () => input.click())];
  };
  const clearAddedFiles = async () => {
    await fetchJson(`${path}/added`, "DELETE");
    return "The truth and the lanes that were added from files are removed.";
  };
  const buttons = [
    createUploadButton("Add truth", "truth"),
    createUploadButton("Add predictions", "systems"),
    createButton("Clear added", () => reportChange(clearAddedFiles())),
  ];
  return { buttons, status };
}

/**
 * POST `file` to `path`, and resolve to the JSON response. If the server needs to know what the labels, the times or
 * the scores mean, pass a form to `showForm` and send the file again with the answer. A cancelled form never resolves.
 * @param {string} path
 * @param {File} file
 * @param {(form: HTMLFormElement) => void} showForm
 * @param {Record<string, unknown>} [query] The answers so far.
 * @returns {Promise<any>}
 */
async function importFile(path, file, showForm, query = {}) {
  try {
    return await uploadFile(path, file, { query });
  } catch (error) {
    const { body, message } = /** @type {ApiError} */ (error);
    const { promise: answer, resolve } = Promise.withResolvers();
    if (body?.code === "unknown_labels")
      showForm(createLabelMapForm(file.name, body.labels, (map) => resolve({ label_map: JSON.stringify(map) })));
    else if (body?.code === "times_out_of_range") showForm(createTimeUnitForm(message, (fps) => resolve({ fps })));
    else if (body?.code === "unknown_score_format")
      showForm(createScoreFormatForm(message, /** @type {ScoreQuestion} */ (body), resolve));
    else if (body?.code === "wrong_score_length" && query.rate)
      showForm(createScoreFormatForm(message, { missing: ["rate"], columns: 1 }, resolve));
    else throw error;
    return importFile(path, file, showForm, { ...query, ...(await answer) });
  }
}

/**
 * Create a form that asks for a file's time units per second, with no default. Submitting or cancelling removes it.
 * @param {string} message The server's explanation.
 * @param {(unitsPerSecond: number) => unknown} onSubmit
 */
function createTimeUnitForm(message, onSubmit) {
  const input = createElement("input", { type: "number", required: true, min: "0.001", step: "any" });
  const content = [
    createElement("p", {}, `${message} Nothing was imported.`),
    createField("Time units per second: the frame rate, such as 25, or 1000 for milliseconds", input),
  ];
  return createImportForm("Time unit", content, () => onSubmit(input.valueAsNumber));
}

/**
 * Create a form that asks for what a file of per-frame scores does not state. Nothing is preselected.
 * @param {string} message The server's explanation.
 * @param {ScoreQuestion} question
 * @param {(answers: Record<string, string>) => unknown} onSubmit
 */
function createScoreFormatForm(message, { missing, columns }, onSubmit) {
  /** @param {Record<string, string>} options */
  const createChoice = (options) => createSelect({ "": "Choose…", ...options }, "", { required: true });
  /** @type {Record<string, [string, HTMLInputElement | HTMLSelectElement]>} */
  const controls = {
    rate: ["Frames per second", createElement("input", { type: "number", required: true, min: "0.001", step: "any" })],
    classes: [columns === 1 ? "Polarity" : "Order of the columns", createChoice(CLASS_OPTIONS[columns - 1])],
    scale: ["Scale", createChoice(SCALE_OPTIONS)],
  };
  const fields = missing.map((name) => createField(...controls[name]));
  const content = [createElement("p", {}, `${message} Nothing was imported.`), createElement(".fields", {}, fields)];
  return createImportForm("Per-frame scores", content, () =>
    onSubmit(Object.fromEntries(missing.map((name) => [name, controls[name][1].value]))),
  );
}
