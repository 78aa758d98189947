// The table of every file that the visitor has added, ranked by how much attention each needs.

import { fetchJson } from "../shared/api.js";
import { coalesceCalls, sleep } from "../shared/async.js";
import { createButton, createElement, setChildren, updateText } from "../shared/dom.js";
import { formatCount } from "../shared/format.js";
import { saveManager } from "../shared/saving/manager.js";
import { openBundleDialog } from "./bundle-dialog.js";
import { createTriageRow } from "./triage-row.js";

const POLL_MS = 700;
const EAGER_ROW_COUNT = 20; // The later rows are completed as they come within ROW_MARGIN of the viewport.
const ROW_MARGIN = "800px";
const NAME_COLLATOR = new Intl.Collator([], { numeric: true });

/**
 * The sortable columns by heading. Each comparison gives the order of a first click; ties keep the server's ranking.
 * @type {Record<string, {compare: (a: TriageRow, b: TriageRow) => number, firstOrder: string}>}
 */
const COLUMNS = {
  File: { compare: (a, b) => NAME_COLLATOR.compare(a.name, b.name), firstOrder: "ascending" },
  Verdict: { compare: () => 0, firstOrder: "descending" },
  Findings: { compare: (a, b) => b.assessment.finding_count - a.assessment.finding_count, firstOrder: "descending" },
  "Not examined": {
    compare: (a, b) => b.assessment.unexamined_fraction - a.assessment.unexamined_fraction,
    firstOrder: "descending",
  },
  Added: { compare: (a, b) => b.added - a.added, firstOrder: "descending" },
};
/** @type {Record<Assessment["status"], string>} In the server's order. */
const STATUS_COUNT_LABELS = {
  differs: "unlike their original",
  signs_found: "with signs",
  failed: "failed",
  cancelled: "cancelled",
  inconclusive: "inconclusive",
  pending: "still to analyse",
  no_signs_found: "with no signs found",
  skipped: "not audio or video",
};
const CAVEAT = "Signs are a lead, not proof, and no signs found does not mean genuine.";

/** The sort order and the filter outlive the table, so that they are still set after a visit to a clip. */
const view = { column: "Verdict", isReversed: false, query: "" };

/** Polls the rows while any has an active job, and recreates only the rows that have changed. */
export class TriageTable {
  /** @type {TriageRow[]} */
  #rows = [];
  /** @type {Map<string, {json: string, element: HTMLElement, complete: () => void}>} By clip id. */
  #rendered = new Map();
  #rowObserver = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries)
        if (isIntersecting) this.#rendered.get(/** @type {HTMLElement} */ (target).dataset.id ?? "")?.complete();
    },
    { rootMargin: ROW_MARGIN },
  );
  #isPolling = false;
  #isStale = false;
  #hasRequestFailed = false;
  #body = createElement("tbody");
  #counts = createElement("p.small", { role: "status" });
  #caveats = createElement("p.small.caveats");
  #headings = Object.keys(COLUMNS).map((column) => {
    const button = createButton(column, () => this.#sortBy(column), ".link");
    return createElement("th", { scope: "col" }, button);
  });
  #deleteButton = createButton("", () => this.#deleteShownRows().catch(this.showError), ".quiet.danger");
  element = createElement("section.card.triage");

  /**
   * The table stays empty until `refresh` is called.
   * @param {ShowError} showError
   * @param {AbortSignal} signal Aborts when the screen is left.
   */
  constructor(showError, signal) {
    this.showError = showError;
    this.signal = signal;
    const search = createElement("input", { type: "search", placeholder: "Find a file", ariaLabel: "Find a file" });
    search.value = view.query;
    search.oninput = () => {
      view.query = search.value;
      this.#render();
    };
    const title = createElement("div", {}, createElement("h2", {}, "Your clips"), this.#counts);
    const actionsHeading = createElement("th", { scope: "col" }, createElement("span.visually-hidden", {}, "Actions"));
    const head = createElement("thead", {}, createElement("tr", {}, this.#headings, actionsHeading));
    this.content = [
      createElement("header", {}, title, createElement(".actions", {}, search, this.#deleteButton)),
      this.#caveats,
      createElement("table.data-table.clips", { ariaLabel: "Your clips" }, head, this.#body),
    ];
    const completeRows = () => {
      for (const { complete } of this.#rendered.values()) complete();
    };
    addEventListener("beforeprint", completeRows, { signal });
    signal.addEventListener("abort", () => this.#rowObserver.disconnect());
    saveManager.on("change", () => this.#renderUnsavedBadges(), signal);
  }

  /** Fetch the rows again. After a failure, polling continues until the server answers. */
  refresh = coalesceCalls(async () => {
    this.#isStale = false;
    try {
      const rows = await fetchJson("triage");
      if (this.signal.aborted) return;
      if (this.#hasRequestFailed) this.showError(null);
      this.#hasRequestFailed = false;
      this.#rows = rows;
      this.#render();
    } catch (error) {
      this.#hasRequestFailed = true;
      this.#isStale = true;
      if (!this.signal.aborted) this.showError(/** @type {Error} */ (error));
    }
    this.#pollWhileActive();
  });

  /** Fetch the rows at the next poll, so that a large batch does not cause a request for each of its files. */
  scheduleRefresh() {
    this.#isStale = true;
    this.#pollWhileActive();
  }

  async #pollWhileActive() {
    if (this.#isPolling) return;
    this.#isPolling = true;
    while (!this.signal.aborted && (this.#isStale || this.#rows.some((row) => row.is_active))) {
      await sleep(POLL_MS);
      if (!this.signal.aborted) await this.refresh();
    }
    this.#isPolling = false;
  }

  /** @param {string} column A key of `COLUMNS`. Choosing the current one reverses the order. */
  #sortBy(column) {
    Object.assign(view, { column, isReversed: view.column === column && !view.isReversed });
    this.#render();
  }

  /** Return the rows whose names match the filter, in the chosen order. */
  #getShownRows() {
    /** @param {string} text */
    const fold = (text) => text.normalize().toLowerCase();
    const query = fold(view.query.trim());
    const rows = this.#rows.filter((row) => [row.name, ...row.other_names].some((name) => fold(name).includes(query)));
    rows.sort(COLUMNS[view.column].compare);
    return view.isReversed ? rows.reverse() : rows;
  }

  #render() {
    if (!this.#rows.length) view.query = "";
    if (this.#rows.length > 0 !== this.element.hasChildNodes())
      setChildren(this.element, this.#rows.length && this.content);
    const shownRows = this.#getShownRows();
    const renderedRows = shownRows.map((row) => this.#renderRow(row));
    for (const { complete } of renderedRows.slice(0, EAGER_ROW_COUNT)) complete();
    const elements = renderedRows.map(({ element }) => element);
    // Rows that keep their order are not moved, which would take the focus from their buttons.
    for (const stale of new Set(this.#body.children).difference(new Set(elements))) stale.remove();
    let next = this.#body.firstElementChild;
    for (const element of elements) {
      if (element === next) next = element.nextElementSibling;
      else this.#body.insertBefore(element, next);
    }
    for (const heading of this.#headings) {
      const isAscending = (COLUMNS[view.column].firstOrder === "ascending") !== view.isReversed;
      heading.ariaSort = heading.textContent === view.column ? (isAscending ? "ascending" : "descending") : null;
    }
    const isFiltered = shownRows.length < this.#rows.length;
    updateText(this.#deleteButton, isFiltered ? `Delete these ${shownRows.length}` : "Delete all");
    this.#deleteButton.disabled = !shownRows.length;
    updateText(this.#counts, describeCounts(this.#rows) + (isFiltered ? ` The filter shows ${shownRows.length}.` : ""));
    const blindSpots = new Set(this.#rows.flatMap((row) => row.assessment.blind_spots));
    updateText(this.#caveats, [CAVEAT, ...blindSpots].join(" "));
    this.#renderUnsavedBadges();
  }

  /**
   * Return the rendering of `row`: the existing one, unless its content has changed.
   * @param {TriageRow} row
   */
  #renderRow(row) {
    const json = JSON.stringify({ ...row, is_active: undefined });
    const rendered = this.#rendered.get(row.id);
    if (rendered?.json === json) return rendered;
    if (rendered) this.#rowObserver.unobserve(rendered.element);
    const { element, complete } = createTriageRow(row, {
      onBundle: ({ id, name }) => openBundleDialog(id, name, this.element, this.signal),
      onDeleted: this.refresh,
      showError: this.showError,
    });
    element.dataset.id = row.id;
    this.#rowObserver.observe(element);
    const replacement = { json, element, complete };
    this.#rendered.set(row.id, replacement);
    return replacement;
  }

  #renderUnsavedBadges() {
    const unsavedIds = new Set([...saveManager.getUnsavedPaths()].map((path) => path.match(/^clips\/(\w+)\//)?.[1]));
    for (const [id, { element }] of this.#rendered)
      element.querySelector(".unsaved")?.toggleAttribute("hidden", !unsavedIds.has(id));
  }

  /** Ask for confirmation, then delete the clips that the table shows, with their drafts. */
  async #deleteShownRows() {
    const rows = this.#getShownRows();
    const subject = formatCount(rows.length, "file");
    if (
      !confirm(
        `Delete ${subject} from the app, with all results, notes and corrections? Your own files are not touched.`,
      )
    )
      return;
    try {
      for (const { id } of rows) {
        await fetchJson(`clips/${id}`, "DELETE");
        saveManager.discardClip(id);
      }
    } finally {
      await this.refresh();
    }
  }
}

/**
 * Account for every file of `rows` in one sentence, as in "3 files: 1 with signs, 1 failed, 1 duplicate."
 * @param {TriageRow[]} rows
 */
function describeCounts(rows) {
  const rowsByStatus = Object.groupBy(rows, (row) => row.assessment.status);
  const parts = Object.entries(STATUS_COUNT_LABELS).flatMap(([status, label]) => {
    const count = rowsByStatus[/** @type {Assessment["status"]} */ (status)]?.length;
    return count ? `${count.toLocaleString("en")} ${label}` : [];
  });
  const duplicateCount = rows.reduce((count, row) => count + row.other_names.length, 0);
  if (duplicateCount) parts.push(formatCount(duplicateCount, "duplicate"));
  return `${formatCount(rows.length + duplicateCount, "file")}: ${parts.join(", ")}.`;
}
