// A lead's panels for the project's clips and labels.

import { fetchJson, uploadFile } from "../shared/api.js";
import { createCheckbox, createField, createFileInput, createList, createSelect } from "../shared/controls.js";
import { createButton, createElement, setChildren } from "../shared/dom.js";
import { formatCount } from "../shared/format.js";
import { createLabelMapForm } from "../shared/label-map-form.js";
import { exportFinalLabels, exportReviews } from "./exports.js";
import { createStatusElement, createTaskStatus } from "./task-status.js";

/** @import { ApiError } from "../shared/api.js" */
/** @import { Queue } from "./queue.js" */

const FILES_PER_REFRESH = 25;
const MAX_EXPANDED_SKIPPED_FILES = 10;

/** It outlives the queue screen, so that skipped files are still listed if reviewing starts while clips are added. */
const clipsStatusElement = createStatusElement();

/**
 * @callback PanelFactory
 * @param {Queue} queue
 * @param {() => Promise<void>} refreshQueue Reloads the queue and renders the screen.
 * @returns {HTMLElement}
 */

/**
 * Describe how many files were added or already there, and list every skipped file with its reason.
 * @param {AddedFiles} totals
 */
function describeAddedFiles({ added, existing, skipped }) {
  const items = skipped.map(({ name, reason }) => `${name}: ${reason}`);
  return [
    `${formatCount(added, "file")} added.`,
    existing && ` Already in the project: ${existing}.`,
    skipped.length &&
      createElement(
        "details",
        { open: skipped.length <= MAX_EXPANDED_SKIPPED_FILES },
        createElement("summary", {}, `${formatCount(skipped.length, "file")} skipped`),
        createList("ul.small.skipped", items),
      ),
  ];
}

/**
 * Create the panel that adds clips.
 * @type {PanelFactory}
 */
export const createClipsPanel = (queue, refreshQueue) => {
  const status = createTaskStatus(refreshQueue, clipsStatusElement);

  /**
   * Upload `files` in turn, each named by its path within the chosen directory. Resolves to a summary.
   * A file that the server refuses is listed as skipped, and the rest are still sent.
   * @param {File[]} files
   * @param {boolean} isMediaOnly Whether to skip a file that is not media by its content.
   */
  async function uploadClips(files, isMediaOnly) {
    /** @type {AddedFiles} */
    const totals = { added: 0, existing: 0, skipped: [] };
    for (const [index, file] of files.entries()) {
      setChildren(status.element, `Adding ${index + 1} of ${files.length}…`);
      const name = file.webkitRelativePath.replace(/^[^/]*\//, "") || file.name;
      if (isMediaOnly && name.split("/").some((part) => part.startsWith("."))) {
        totals.skipped.push({ name, reason: "a hidden file" });
        continue;
      }
      await uploadFile("project/clips", file, { query: { name, media_only: isMediaOnly } }).then(
        ({ added }) => totals[added ? "added" : "existing"]++,
        (error) => totals.skipped.push({ name, reason: error.body.reason ?? error.message }),
      );
      if (index % FILES_PER_REFRESH === 0) refreshQueue();
    }
    return describeAddedFiles(totals);
  }

  /**
   * Add the clips in the server's directory `path`, batch by batch. Resolves to a summary.
   * @param {string} path
   */
  async function addServerDirectory(path) {
    /** @type {AddedFiles} */
    const totals = { added: 0, existing: 0, skipped: [] };
    let batch = { ...totals, done: 0, total: Infinity };
    setChildren(status.element, "Adding…");
    while (batch.done < batch.total) {
      batch = await fetchJson("project/folder", "POST", { path, done: batch.done });
      totals.added += batch.added;
      totals.existing += batch.existing;
      totals.skipped = totals.skipped.concat(batch.skipped);
      setChildren(status.element, `Adding ${batch.done} of ${batch.total}…`);
      refreshQueue();
    }
    return describeAddedFiles(totals);
  }

  const filesInput = createFileInput("Clips to add", (files) => status.runTask(uploadClips(files, false)), {
    multiple: true,
  });
  const directoryInput = createFileInput("Folder to add", (files) => status.runTask(uploadClips(files, true)), {
    webkitdirectory: true,
  });
  const pathInput = createElement("input", { required: true, placeholder: "/data/clips" });
  const pathLabel = queue.user.logged_in ? "Or a folder on the server" : "Or a folder's path";
  const pathForm = createElement("form.row", {}, createField(pathLabel, pathInput), createElement("button", {}, "Add"));
  pathForm.onsubmit = (event) => {
    event.preventDefault();
    status.runTask(addServerDirectory(pathInput.value.trim()));
  };
  pathInput.onkeydown = (event) => {
    if (event.key === "Escape") pathInput.blur(); // The page's shortcuts do not reach into a form.
  };
  const addButtons = [
    createButton("Add files", () => filesInput.click()),
    createButton("Add a folder", () => directoryInput.click()),
  ];
  return createElement(
    "section.card.panel",
    {},
    createElement("h2", {}, "Add clips"),
    createElement(".actions", {}, addButtons, filesInput, directoryInput),
    pathForm,
    createElement("p.small", {}, "Clips are copied into ", createElement("code", {}, queue.user.folder), "."),
    status.element,
  );
};

/**
 * Import a label `file` into the project. Resolves to a summary, or to a question if the server needs the meaning of
 * some labels or doubts the annotator's name. Each answer sends the file again through `runTask`.
 * @param {File} file
 * @param {ImportQuery} query
 * @param {(task: Promise<Child>) => unknown} runTask
 * @returns {Promise<Child>}
 */
async function importProjectLabels(file, query, runTask) {
  /** @param {Partial<ImportQuery>} changes */
  const retryImport = (changes) => runTask(importProjectLabels(file, { ...query, ...changes }, runTask));
  /**
   * @param {string} label
   * @param {Partial<ImportQuery>} changes
   */
  const createRetryButton = (label, changes) =>
    createButton(label, (event) => event.detail > 1 || retryImport(changes));
  try {
    /** @type {ImportCounts} */
    const { clips, kept, unknown, unreviewed, untimed } = await uploadFile("project/import", file, { query });
    const finishButton = createRetryButton(`Count ${unreviewed === 1 ? "it" : "them"} as reviewed`, {
      reviewed: true,
      overwrite: false,
    });
    return [
      `Labels imported for ${formatCount(clips, "clip")}.`,
      kept && ` Work on ${kept} was kept as it is.`,
      unknown && ` Not in this project: ${unknown}.`,
      untimed && ` Labelled fake without times, and left unchanged: ${untimed}.`,
      unreviewed && ` Without a status, so not reviewed yet: ${unreviewed}.`,
      unreviewed && !query.reviewed && createElement(".actions", {}, finishButton),
    ];
  } catch (error) {
    const { message, body } = /** @type {ApiError} */ (error);
    if (body?.code === "unknown_labels")
      return createLabelMapForm(file.name, body.labels, (labelMap) =>
        retryImport({ label_map: JSON.stringify(labelMap) }),
      );
    if (body?.code !== "unknown_annotator") throw error;
    const addButton = createRetryButton(`Add ${query.annotator} as a new annotator`, { new_annotator: true });
    return [
      `${message} Nothing was imported. Correct the name and choose the file again, or:`,
      createElement(".actions", {}, addButton),
    ];
  }
}

/**
 * Create the panel that exports the final labels or all reviews, and imports a label file.
 * @type {PanelFactory}
 */
export const createLabelsPanel = (queue, refreshQueue) => {
  const status = createTaskStatus(refreshQueue);
  const formatSelect = createSelect(queue.user.formats, "json");
  const reviewed = createCheckbox("Count labels without a status as reviewed");
  const overwrite = createCheckbox("Replace work that is there already");
  const annotatorInput = createElement("input", { placeholder: queue.user.name });
  const fileInput = createFileInput("Label file for the project", ([file]) => {
    const query = {
      annotator: annotatorInput.value.trim(),
      reviewed: reviewed.input.checked,
      overwrite: overwrite.input.checked,
    };
    status.runTask(importProjectLabels(file, query, status.runTask));
  });
  const exportButtons = [
    createButton("Export final labels", () => status.runTask(exportFinalLabels(formatSelect.value))),
    createButton("Export all reviews", () => status.runTask(exportReviews(formatSelect.value))),
  ];
  const chooseButton = createButton("Choose a file", () => fileInput.click());
  const importRow = createElement(".row", {}, createField("As the work of", annotatorInput), chooseButton, fileInput);
  return createElement(
    "section.card.panel",
    {},
    createElement("h2", {}, "Labels"),
    createField("Format", formatSelect),
    createElement(".actions", {}, exportButtons),
    createElement("p.small", {}, "Final labels leave out the clips that are unreviewed, unsure or disputed."),
    createElement(
      "details",
      {},
      createElement("summary", {}, "Import a label file"),
      createElement(".panel", {}, reviewed.element, overwrite.element, importRow),
    ),
    status.element,
  );
};
