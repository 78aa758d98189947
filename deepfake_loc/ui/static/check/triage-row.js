// One row of the triage table.

import { confirmAndDeleteClip } from "../shared/clip.js";
import { createButton, createElement, createIcon, setChildren } from "../shared/dom.js";
import { formatBytes, formatCount, formatTime, TRACK_LABELS } from "../shared/format.js";
import { createUnsavedBadge } from "../shared/saving/status.js";

const DATE_FORMAT = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
const MAX_LISTED_NAMES = 3;

/** @typedef {{onBundle: (row: TriageRow) => unknown, onDeleted: () => unknown, showError: ShowError}} RowHandlers */

/**
 * Create the `tr` of `row` as `element`, with only the file's cell. `complete` adds the rest, which takes ten times
 * as long, so a long table calls it only near the viewport. The sign of unsaved work, `.unsaved`, starts hidden.
 * @param {TriageRow} row
 * @param {RowHandlers} handlers
 */
export function createTriageRow(row, { onBundle, onDeleted, showError }) {
  const { assessment } = row;
  const link = createElement("a", { href: `#${row.id}`, dir: "auto" }, row.name);
  const caption = createElement("div", {}, link, Object.assign(createUnsavedBadge(), { hidden: true }));
  const fileCell = createElement("td.file", {}, caption);
  const element = createElement("tr.incomplete", {}, fileCell);
  const deleteClip = () => confirmAndDeleteClip(row).then((isDeleted) => isDeleted && onDeleted(), showError);
  const complete = () => {
    if (!element.classList.replace("incomplete", "complete")) return;
    const buttons = [
      row.is_reportable &&
        createButton([createIcon("download"), "Bundle"], () => onBundle(row), "", {
          ariaLabel: `Evidence bundle for ${row.name}`,
        }),
      createButton(createIcon("trash"), deleteClip, ".icon.quiet", {
        title: "Delete",
        ariaLabel: `Delete ${row.name}`,
      }),
    ];
    fileCell.prepend(createThumbnail(row, () => link.click()));
    caption.append(...describeFile(row));
    element.append(
      createVerdictCell(row),
      createElement("td.spans", {}, createMiniTimeline(assessment)),
      createElement("td.unexamined.small", {}, describeUnexamined(assessment)),
      createElement("td.added.small", {}, DATE_FORMAT.format(row.added * 1000)),
      createElement("td.row-actions", {}, buttons),
    );
  };
  return { element, complete };
}

/**
 * Create the row's image or, without one, a tile with its file's suffix.
 * @param {TriageRow} row
 * @param {() => unknown} onclick
 */
function createThumbnail({ id, name, has_thumbnail }, onclick) {
  const suffix = name.match(/\.(\w{1,5})$/)?.[1];
  const thumbnail = createElement(".thumbnail", { ariaHidden: "true", onclick }, suffix);
  if (has_thumbnail) {
    const onerror = () => setChildren(thumbnail, suffix);
    setChildren(thumbnail, createElement("img", { alt: "", src: `/api/clips/${id}/thumbnail`, onerror }));
  }
  return thumbnail;
}

/**
 * Create the lines under a file's name: its duration and size, and the names of identical files.
 * @param {TriageRow} row
 */
function describeFile({ size, example, other_names, assessment: { duration } }) {
  const details = [example && "Demonstration", duration && formatTime(duration, 0), formatBytes(size)];
  const lines = [createElement("p.small", {}, details.filter(Boolean).join(" · "))];
  if (!other_names.length) return lines;
  const unlistedCount = other_names.length - MAX_LISTED_NAMES;
  const names =
    other_names.slice(0, MAX_LISTED_NAMES).join(", ") + (unlistedCount > 0 ? ` and ${unlistedCount} more` : "");
  return [...lines, createElement("p.small", { title: other_names.join("\n") }, `Same content as ${names}`)];
}

/**
 * Create the cell with the verdict and, apart from it, the sign for a declaration of generated content.
 * @param {TriageRow} row
 */
function createVerdictCell({ assessment: { status, label, detail }, declarations }) {
  const hasIcon =
    status === "differs" || status === "signs_found" || status === "inconclusive" || status === "no_signs_found";
  const badges = [
    createElement(`span.badge.${status}`, {}, hasIcon && createIcon(status), label),
    declarations.length &&
      createElement(
        "span.badge.declared",
        { title: declarations.join("\n") },
        createIcon("tag"),
        "Its tags declare AI",
      ),
  ];
  return createElement("td.outcome", {}, createElement(".actions", {}, badges), createElement("p.small", {}, detail));
}

/**
 * Create one bar for each track, with its findings, its differences from an original and its unexamined time.
 * @param {Assessment} assessment
 */
function createMiniTimeline({ lanes, finding_count }) {
  if (!lanes.length) return null;
  /**
   * @param {string} kind
   * @param {[number, number][]} spans Fractions of the clip's duration.
   */
  const createSpans = (kind, spans) =>
    spans.map(([start, end]) =>
      createElement(`i.span-${kind}`, { style: `left: ${100 * start}%; width: ${100 * (end - start)}%` }),
    );
  const bars = lanes.map(({ track, findings, differences, unexamined }) => [
    createElement("span", {}, TRACK_LABELS[track]),
    createElement(
      ".bar",
      {},
      createSpans("unexamined", unexamined),
      createSpans("finding", findings),
      createSpans("difference", differences),
    ),
  ]);
  const description = formatCount(finding_count, "finding");
  return createElement(".mini-timeline", { role: "img", ariaLabel: description, title: description }, bars);
}

/**
 * List what was not examined. That is unknown while the analysis is pending.
 * @param {Assessment} assessment
 */
function describeUnexamined({ status, lanes, unexamined }) {
  if (status === "pending") return null;
  const lines = unexamined.length ? unexamined : [lanes.length ? "None: all was examined" : "The whole file"];
  return lines.map((line) => createElement("p", {}, line));
}
