// The queue screen: progress, filters and the table of clips. A lead also gets the project's panels.

import { fetchJson } from "../shared/api.js";
import { sleep } from "../shared/async.js";
import { createCheckbox, createField, createPageButtons, createSelect } from "../shared/controls.js";
import { createButton, createElement, setChildren } from "../shared/dom.js";
import { formatCount } from "../shared/format.js";
import { bindShortcuts } from "../shared/keyboard.js";
import { saveManager } from "../shared/saving/manager.js";
import { createClipsPanel, createLabelsPanel } from "./project-panels.js";
import { isAnalysing, OUTCOME_LABELS, STATUS_LABELS } from "./queue.js";
import { createQueueTable, createReviewerLegend, showSelection } from "./queue-table.js";
import { RowSelection } from "./selection.js";
import { createSelectionBar } from "./selection-bar.js";

/** @import { AnnotateContext } from "./page.js" */
/** @import { Queue } from "./queue.js" */

const PAGE_SIZE = 100;
const BUSY_POLL_MS = 1500;
const IDLE_POLL_MS = 10_000;
const POLL_MS_PER_ROW = 1; // A long queue is polled less often.

/**
 * Create the queue screen, which polls the queue until `page.signal` aborts.
 * @param {AnnotateContext} page
 */
export function createQueueScreen(page) {
  const { queue, signal, showError } = page;
  const { user } = queue;
  const filterContainer = createElement("div");
  const summary = createElement("p");
  const progressBar = createElement(".bar");
  const tableContainer = createElement(".queue-table");
  const pager = createElement(".pager.small");
  const startButton = createButton("", () => location.assign(queue.getUrl(queue.findNextPending())), ".primary");
  const refreshQueue = () => queue.load(signal).then(render, showError);
  const selection = user.lead ? new RowSelection(queue) : null;
  const selectionBar = selection && createSelectionBar(queue, selection, refreshQueue);
  selection?.on("change", () => showSelection(tableContainer, selection));
  let isTeamView = false;
  let renderedAnnotators = "";
  let offset = 0;
  let renderedKey = "";

  /**
   * Set one filter, store it in the URL and show the first page.
   * @param {string} key
   * @param {string} value
   */
  function setFilter(key, value) {
    queue.setFilters({ ...queue.filters, [key]: value });
    history.replaceState(null, "", queue.getUrl());
    showPage(0);
  }

  /** @param {number} firstRowIndex */
  function showPage(firstRowIndex) {
    offset = firstRowIndex;
    render();
  }

  /**
   * Show how many clips are done, still to be analysed or unsaved, and label the start button.
   * @param {number} unsavedCount
   */
  function renderProgress(unsavedCount) {
    const { rows } = queue;
    const doneCount = rows.filter((row) =>
      isTeamView ? row.outcome === "final" : row.status !== "not_reviewed",
    ).length;
    const analysingCount = rows.filter(isAnalysing).length;
    setChildren(
      summary,
      createElement(
        "b",
        {},
        `${doneCount.toLocaleString("en")} of ${formatCount(rows.length, "clip")} ${isTeamView ? "final" : "reviewed"}`,
      ),
      analysingCount && ` · ${analysingCount.toLocaleString("en")} still to be analysed`,
      unsavedCount && [
        " ",
        createElement("span.badge.unsaved", {}, `${formatCount(unsavedCount, "clip")} with unsaved work`),
      ],
    );
    progressBar.style.setProperty("--fraction", String(doneCount / (rows.length || 1)));
    const nextRow = queue.findNextPending();
    const label = queue.opensAsDecision(nextRow) ? "Settle disputes" : doneCount ? "Continue" : "Start reviewing";
    startButton.disabled = !nextRow;
    setChildren(startButton, label, createElement("kbd", {}, "Enter"));
  }

  /**
   * Rebuild the table for `rows`, keeping the keyboard focus.
   * @param {QueueRow[]} rows
   * @param {string[]} unsavedIds
   */
  function renderTable(rows, unsavedIds) {
    /** @param {Element} control */
    const getControlName = (control) => control.ariaLabel ?? control.textContent;
    const { activeElement } = document;
    const focusedName = activeElement && tableContainer.contains(activeElement) && getControlName(activeElement);
    const noClipsText = user.lead ? "Add some clips to begin." : "Your lead has not given you any clips yet.";
    if (!rows.length)
      return setChildren(
        tableContainer,
        createElement("p.empty", {}, queue.rows.length ? "No clip fits these filters." : noClipsText),
      );
    /** @param {string} sort */
    const onSort = (sort) => setFilter("sort", sort);
    setChildren(tableContainer, createQueueTable(rows, { queue, isTeamView, unsavedIds, selection, onSort }));
    for (const control of tableContainer.querySelectorAll("a, button, input"))
      if (control instanceof HTMLElement && getControlName(control) === focusedName) return control.focus();
  }

  /** Rebuild the filters if the annotators have changed, as by an import. */
  function renderAnnotators() {
    const { annotators } = queue;
    if (JSON.stringify(annotators) === renderedAnnotators) return;
    renderedAnnotators = JSON.stringify(annotators);
    isTeamView = user.lead && (user.logged_in || annotators.some((name) => name !== user.name));
    // A filter whose control is gone would hide clips with no way to clear it.
    if (!annotators.includes(queue.filters.annotator)) queue.setFilters({ ...queue.filters, annotator: "" });
    if (!isTeamView) queue.setFilters({ ...queue.filters, outcome: "" });
    setChildren(filterContainer, createFilterBar(queue, isTeamView, setFilter));
  }

  /** Update the progress, the current page of the table and the selection. */
  function render() {
    if (signal.aborted) return;
    renderAnnotators();
    const { rows, visibleRows } = queue;
    const unsavedIds = queue.getUnsavedClipIds();
    renderProgress(unsavedIds.length);
    if (offset >= visibleRows.length) offset = 0;
    const pageRows = visibleRows.slice(offset, offset + PAGE_SIZE);
    const key = JSON.stringify([pageRows, queue.filters, rows.length, unsavedIds, isTeamView]);
    if (key !== renderedKey) renderTable(pageRows, unsavedIds);
    renderedKey = key;
    const range = visibleRows.length > PAGE_SIZE ? `${offset + 1} to ${offset + pageRows.length} of ` : "";
    setChildren(
      pager,
      rows.length && range + formatCount(visibleRows.length, "clip"),
      createPageButtons(offset, PAGE_SIZE, visibleRows.length, showPage),
      isTeamView && visibleRows.length && createReviewerLegend(),
    );
    selection?.dropHiddenRows();
  }

  /** Reload the queue periodically while the tab is visible. A failed request waits for the next round. */
  async function pollQueue() {
    while (!signal.aborted) {
      await sleep(
        Math.max(queue.rows.length * POLL_MS_PER_ROW, queue.rows.some(isAnalysing) ? BUSY_POLL_MS : IDLE_POLL_MS),
      );
      if (!signal.aborted && !document.hidden) await queue.load(signal).then(render, () => {});
    }
  }

  const focusSearch = () => filterContainer.querySelector("input")?.focus();
  const blindMode = createCheckbox(user.kept_blind ? "Blind mode, set by your lead" : "Blind mode", {
    checked: user.blind,
    disabled: user.kept_blind,
    title: "Hides the model's output and the file names",
    onchange: () =>
      fetchJson("project/preferences", "PATCH", { blind: !user.blind }).then(page.reloadScreen, (error) => {
        blindMode.input.checked = user.blind;
        showError(error);
      }),
  });
  bindShortcuts({ Enter: () => startButton.click(), "/": focusSearch, b: () => blindMode.input.click() }, signal);
  saveManager.on("change", render, signal);
  addEventListener("storage", render, { signal });
  pollQueue();
  render();
  const header = createElement(
    "header",
    {},
    createElement("div", {}, createElement("h1", {}, "Queue"), summary),
    createElement(".actions", {}, blindMode.element, startButton),
  );
  const listElements = [header, progressBar, filterContainer, selectionBar, tableContainer, pager];
  return createElement(
    ".queue.project-layout",
    {},
    createElement("section.card", {}, listElements),
    user.lead &&
      createElement("aside", {}, createClipsPanel(queue, refreshQueue), createLabelsPanel(queue, refreshQueue)),
  );
}

/**
 * Create the filter controls, which call `setFilter` on each input.
 * @param {Queue} queue
 * @param {boolean} isTeamView
 * @param {(key: string, value: string) => void} setFilter
 */
function createFilterBar(queue, isTeamView, setFilter) {
  /**
   * @param {string} label
   * @param {string} key
   * @param {HTMLInputElement | HTMLSelectElement} control
   */
  const bindFilter = (label, key, control) => {
    control.value = queue.filters[key] ?? "";
    control.oninput = () => setFilter(key, control.value);
    return createField(label, control);
  };
  /** @param {Record<string, string>} options */
  const createChoice = (options) => createSelect({ "": "Any", ...options }, "");
  const createFractionInput = () => createElement("input", { type: "number", min: "0", max: "1", step: "0.05" });
  const searchInput = createElement("input", { type: "search" });
  const annotatorOptions = Object.fromEntries(queue.annotators.map((name) => [name, name]));
  return createElement(
    ".filters",
    {},
    bindFilter("Name", "search", searchInput),
    bindFilter("Status", "status", createChoice(STATUS_LABELS)),
    isTeamView && bindFilter("Annotator", "annotator", createChoice(annotatorOptions)),
    isTeamView && bindFilter("Outcome", "outcome", createChoice(OUTCOME_LABELS)),
    !queue.user.blind && bindFilter("Score from", "score", createFractionInput()),
    !queue.user.blind && bindFilter("Uncertainty from", "uncertainty", createFractionInput()),
  );
}
