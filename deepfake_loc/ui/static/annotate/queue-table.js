// The queue's table. Each cell has the class of its column, by which narrow layouts hide or rearrange it.

import { createTable } from "../shared/controls.js";
import { createButton, createElement } from "../shared/dom.js";
import { formatTime } from "../shared/format.js";
import { createUnsavedBadge } from "../shared/saving/status.js";
import { createStatusBadge, isAnalysing, OUTCOME_LABELS, STATUS_LABELS } from "./queue.js";

/** @import { Queue } from "./queue.js" */
/** @import { RowSelection } from "./selection.js" */

/**
 * @typedef {object} Column
 * @property {string} key The sort key.
 * @property {string} title
 * @property {(row: QueueRow) => Child} createContent
 * @property {boolean} [isDescendingFirst]
 *
 * @typedef {object} TableOptions
 * @property {Queue} queue
 * @property {boolean} isTeamView
 * @property {string[]} unsavedIds The clips with unsaved work in this browser.
 * @property {RowSelection | null} selection Null if the user cannot select rows.
 * @property {(sort: string) => void} onSort
 */

const MAX_REVIEWER_CHIPS = 3;
const STATUS_MARKS = { not_reviewed: "○", has_fakes: "▲", no_fake: "●", unsure: "?" };

/**
 * Create the link to the clip `name` at `href`. Where space is short, its directory is truncated before its file name.
 * @param {string} name
 * @param {string} href
 */
function createClipLink(name, href) {
  const directory = name.slice(0, name.lastIndexOf("/") + 1);
  return createElement(
    "a",
    { href, title: name, ariaLabel: name },
    directory && createElement("span.directory.truncate", {}, directory),
    createElement("span.truncate", {}, name.slice(directory.length)),
  );
}

/** Create the legend of the marks on the reviewers' chips. */
export function createReviewerLegend() {
  const items = Object.entries(STATUS_LABELS).map(([status, label]) => {
    const mark = createElement("i", {}, STATUS_MARKS[/** @type {ReviewStatus} */ (status)]);
    return createElement(`span.reviewer.${status}`, {}, mark, label);
  });
  return createElement(".reviewer-legend", { ariaHidden: "true" }, items);
}

/**
 * Create a chip for each of the first reviewers of `row`, with a mark for their status, and a count of the others.
 * @param {QueueRow} row
 */
function createReviewerChips(row) {
  const reviews = Object.entries(row.reviews ?? {});
  const descriptions = reviews.map(([name, status]) => `${name}: ${STATUS_LABELS[status]}`);
  const chips = reviews
    .slice(0, MAX_REVIEWER_CHIPS)
    .map(([name, status], index) =>
      createElement(
        `span.reviewer.${status}`,
        { role: "img", title: descriptions[index], ariaLabel: descriptions[index] },
        createElement("i", {}, STATUS_MARKS[status]),
        createElement("span.truncate", {}, name),
      ),
    );
  const others = descriptions.slice(MAX_REVIEWER_CHIPS);
  const otherCount = others.length && createElement("span.small", { title: others.join("\n") }, `+${others.length}`);
  return chips.length && createElement(".cell", {}, chips, otherCount);
}

/**
 * Return the columns that the user may see.
 * @param {TableOptions} options
 * @returns {Column[]}
 */
function listColumns({ queue, isTeamView, unsavedIds }) {
  /** @param {QueueRow} row */
  const createName = (row) =>
    createElement(
      ".cell",
      {},
      createClipLink(row.name, queue.getUrl(row)),
      unsavedIds.includes(row.id) && createUnsavedBadge(),
    );
  /** @param {QueueRow} row */
  const createScore = (row) =>
    row.score?.toFixed(2) ??
    (isAnalysing(row) ? "…" : row.job === "failed" ? createElement("span.badge.failed", {}, "Failed") : "–");
  /** @param {QueueRow} row */
  const createStatus = (row) =>
    (!isTeamView || row.final || queue.filters.annotator || row.status !== "not_reviewed") &&
    createStatusBadge(queue.getStatus(row));
  /** @param {QueueRow} row */
  const createOutcome = ({ outcome = "not_reviewed" }) =>
    createElement(`span.badge.${outcome}`, {}, OUTCOME_LABELS[outcome]);
  /** @type {(Column | false)[]} */
  const columns = [
    { key: "name", title: "Clip", createContent: createName },
    { key: "duration", title: "Length", createContent: (row) => row.duration !== null && formatTime(row.duration, 0) },
    !queue.user.blind && { key: "score", title: "Score", createContent: createScore, isDescendingFirst: true },
    !queue.user.blind && {
      key: "uncertainty",
      title: "Uncertainty",
      createContent: (row) => row.uncertainty?.toFixed(2),
      isDescendingFirst: true,
    },
    isTeamView && { key: "annotator", title: "Annotators", createContent: createReviewerChips },
    isTeamView && { key: "outcome", title: "Outcome", createContent: createOutcome },
    { key: "status", title: "Status", createContent: createStatus },
  ];
  return columns.filter((column) => column !== false);
}

/**
 * Create the heading of `column`: a button that sorts by it, or reverses the order.
 * @param {Column} column
 * @param {TableOptions} options
 */
function createHeading({ key, title, isDescendingFirst }, { queue, onSort }) {
  const { sort } = queue.filters;
  const ariaSort = sort === key ? "ascending" : sort === `-${key}` ? "descending" : null;
  const isDescendingNext = ariaSort ? ariaSort === "ascending" : isDescendingFirst;
  const sortButton = createButton(title, () => onSort(isDescendingNext ? `-${key}` : key), ".link");
  return createElement(`th.column-${key}`, { ariaSort }, sortButton);
}

/**
 * Create the cell with the checkbox that selects `row`. With Shift, it selects a range.
 * @param {QueueRow} row
 * @param {RowSelection} selection
 */
function createSelectionCell(row, selection) {
  const checkbox = createElement("input", { type: "checkbox", ariaLabel: `Select ${row.name}`, value: row.id });
  checkbox.onclick = (event) => selection.setRow(row.id, checkbox.checked, event.shiftKey);
  return createElement("td.column-select", {}, createElement("label", {}, checkbox));
}

/**
 * Create the table of `rows`. `showSelection` sets its checkboxes.
 * @param {QueueRow[]} rows
 * @param {TableOptions} options
 */
export function createQueueTable(rows, options) {
  const { selection, isTeamView } = options;
  const columns = listColumns(options);
  const headings = [
    selection !== null && createElement("th.column-select", { ariaLabel: "Selected" }),
    ...columns.map((column) => createHeading(column, options)),
  ];
  const cells = rows.map((row) => [
    selection !== null && createSelectionCell(row, selection),
    ...columns.map(({ key, createContent }) => createElement(`td.column-${key}`, {}, createContent(row))),
  ]);
  const table = createTable("Clips", headings, cells);
  table.classList.toggle("team", isTeamView);
  return table;
}

/**
 * Make the checkboxes and the rows of the table in `container` show `selection`.
 * @param {HTMLElement} container
 * @param {RowSelection} selection
 */
export function showSelection(container, selection) {
  for (const checkbox of container.querySelectorAll("input")) {
    checkbox.checked = selection.hasClip(checkbox.value);
    checkbox.closest("tr")?.setAttribute("aria-selected", String(checkbox.checked));
  }
}
