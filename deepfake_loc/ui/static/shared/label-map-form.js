// The form that asks what each unknown label of an imported file means.

import { createImportForm, createSelect } from "./controls.js";
import { createElement } from "./dom.js";
import { formatCount } from "./format.js";

const LABEL_CLASS_OPTIONS = { "": "Choose…", fake: "Fake", real: "Genuine", ignore: "Ignore" };

/**
 * Create a form with one required choice for each of `labels`, none preselected. Submitting or cancelling removes it.
 * @param {string} fileName
 * @param {string[]} labels The `labels` of an "unknown_labels" error.
 * @param {(labelMap: Record<string, string>) => unknown} onSubmit Receives "fake", "real" or "ignore" for each label,
 *   to be sent as JSON in the `label_map` query parameter.
 */
export function createLabelMapForm(fileName, labels, onSubmit) {
  const selects = labels.map((label) =>
    createSelect(LABEL_CLASS_OPTIONS, "", { required: true, ariaLabel: `Meaning of ${label}` }),
  );
  const rows = labels.map((label, index) =>
    createElement("label", {}, createElement("code", { dir: "auto" }, label), selects[index]),
  );
  const question = `${fileName} has ${formatCount(labels.length, "unknown label")}, so nothing was imported. What does each mean?`;
  const content = [createElement("p", {}, question), createElement(".label-map", {}, rows)];
  return createImportForm("Unknown labels", content, () =>
    onSubmit(Object.fromEntries(labels.map((label, index) => [label, selects[index].value]))),
  );
}
