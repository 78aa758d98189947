// A lead's actions on the selected rows of the queue: assign, reanalyse and remove.

import { fetchJson } from "../shared/api.js";
import { createCheckbox, createField } from "../shared/controls.js";
import { createButton, createElement, updateText } from "../shared/dom.js";
import { formatCount } from "../shared/format.js";
import { saveManager } from "../shared/saving/manager.js";
import { showFormDialog } from "./dialog.js";
import { createBackupControl } from "./exports.js";
import { createTaskStatus } from "./task-status.js";

/** @import { Queue } from "./queue.js" */
/** @import { RowSelection } from "./selection.js" */

/**
 * Ask to whom the clips in `rows` are assigned, or from whom they are taken back. Resolves to a summary.
 * @param {HTMLElement} parent
 * @param {Queue} queue
 * @param {QueueRow[]} rows
 */
function assignClips(parent, queue, rows) {
  const subject = formatCount(rows.length, "clip");
  const choices = queue.user.users.map((name) => ({ name, ...createCheckbox(name) }));
  const overlapInput = createElement("input", { type: "number", required: true, min: "1", value: "1" });
  const assignButton = createElement("button.primary", {}, "Assign");
  return showFormDialog(parent, {
    title: `Assign ${subject}`,
    content: [
      createElement("p.small", {}, "The clips are shared evenly. Taking them back keeps the work that was done."),
      createElement(
        ".assignees",
        {},
        choices.map(({ element }) => element),
      ),
      createField("Reviews of each clip", overlapInput),
    ],
    buttons: [assignButton, createElement("button", {}, "Take back")],
    async onSubmit(submitter) {
      const names = choices.filter(({ input }) => input.checked).map(({ name }) => name);
      if (!names.length) throw new Error("Select some annotators first.");
      const isAssigning = submitter === assignButton;
      const body = { clips: rows.map((row) => row.id), names, overlap: overlapInput.valueAsNumber };
      await fetchJson(`project/${isAssigning ? "assign" : "unassign"}`, "POST", body);
      return `${subject} ${isAssigning ? "assigned" : "taken back"}.`;
    },
  });
}

/**
 * Ask for confirmation, then remove the clips in `rows`. Resolves to a summary. A clip that holds work is removed
 * only on a second, explicit choice, and the server keeps one that has been saved since `rows` were loaded.
 * @param {HTMLElement} parent
 * @param {Queue} queue
 * @param {QueueRow[]} rows
 */
function removeClips(parent, queue, rows) {
  const unsavedIds = new Set(queue.getUnsavedClipIds());
  const { untouched = [], worked = [] } = Object.groupBy(rows, (row) =>
    row.save_count || unsavedIds.has(row.id) ? "worked" : "untouched",
  );
  const authors = new Set(worked.flatMap((row) => (unsavedIds.has(row.id) ? [queue.user.name] : [])));
  for (const author of worked.flatMap((row) => row.authors ?? [])) authors.add(author.replace("(decision)", "a lead"));
  const includeWork = createCheckbox("Remove clips with work too, and delete that work for good");
  const removeButton = createElement("button.danger");
  const getTargetRows = () => (includeWork.input.checked ? rows : untouched);
  const renderButton = () => {
    removeButton.disabled = !getTargetRows().length;
    updateText(removeButton, `Remove ${formatCount(getTargetRows().length, "clip")}`);
  };
  includeWork.input.onchange = renderButton;
  renderButton();
  const warning = `There is work on ${formatCount(worked.length, "selected clip")}, by ${[...authors].join(", ")}.`;
  return showFormDialog(parent, {
    title: "Remove clips from the project",
    content: [
      createElement("p", {}, `${formatCount(rows.length, "clip")} selected. Your own files are not touched.`),
      worked.length &&
        createElement(
          ".callout.caution.panel",
          {},
          createElement("b", {}, warning),
          createBackupControl(),
          includeWork.element,
        ),
    ],
    buttons: [removeButton],
    async onSubmit() {
      const saveCounts = Object.fromEntries(getTargetRows().map((row) => [row.id, row.save_count]));
      const body = { clips: Object.keys(saveCounts), save_counts: saveCounts };
      /** @type {{removed: string[], kept: string[]}} */
      const { removed, kept } = await fetchJson("project/remove", "POST", body);
      for (const clipId of removed) saveManager.discardClip(clipId);
      const sparedCount = rows.length - body.clips.length;
      return [
        `${formatCount(removed.length, "clip")} removed.`,
        sparedCount && ` Kept with their work: ${sparedCount}.`,
        kept.length && ` Kept because someone has just worked on them: ${kept.length}.`,
      ];
    },
  });
}

/**
 * Create the bar above the queue's table, which selects all rows and acts on `selection`.
 * @param {Queue} queue
 * @param {RowSelection} selection
 * @param {() => Promise<void>} refreshQueue
 */
export function createSelectionBar(queue, selection, refreshQueue) {
  const status = createTaskStatus(refreshQueue);
  const selectAll = createElement("input", { type: "checkbox", ariaLabel: "Select all listed clips" });
  selectAll.onchange = () => selection.setAllRows(selectAll.checked);
  const countLabel = createElement("span");
  const reanalyseClips = async () => {
    await fetchJson("project/analyse", "POST", { clips: selection.rows.map((row) => row.id) });
    return "Queued. Reviews stay as they are.";
  };
  /** @param {typeof assignClips} showDialog */
  const runDialog = async (showDialog) => {
    const summary = await showDialog(element, queue, selection.rows);
    if (!summary) return;
    selection.setAllRows(false);
    await status.runTask(Promise.resolve(summary));
  };
  const assignButton = createButton("Assign…", () => runDialog(assignClips));
  const buttons = [
    assignButton,
    createButton("Analyse again", () => status.runTask(reanalyseClips())),
    createButton("Remove…", () => runDialog(removeClips), ".danger"),
  ];
  const bar = createElement(
    ".selection-bar",
    {},
    createElement("label.check", {}, selectAll, countLabel),
    createElement(".actions", {}, buttons),
  );
  /** @type {HTMLElement} */
  const element = createElement(".selection", {}, bar, status.element);
  selection.on("change", () => {
    const [selectedCount, listedCount] = [selection.rows.length, queue.visibleRows.length];
    bar.hidden = !listedCount;
    bar.classList.toggle("active", selectedCount > 0);
    selectAll.checked = selectedCount > 0 && selectedCount === listedCount;
    selectAll.indeterminate = selectedCount > 0 && selectedCount < listedCount;
    updateText(countLabel, selectedCount ? `${formatCount(selectedCount, "clip")} selected` : "Select all");
    assignButton.hidden = !queue.user.users.length;
    for (const button of buttons) button.disabled = !selectedCount;
  });
  return element;
}
