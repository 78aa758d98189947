// Form controls, tables and the progress card.

import { isJobActive } from "./clip.js";
import { createButton, createElement, updateText } from "./dom.js";
import { formatTime } from "./format.js";

/**
 * @param {Record<string, string>} options Maps each value to its text.
 * @param {string | undefined} selectedValue
 * @param {ElementProperties<HTMLSelectElement>} [properties]
 */
export function createSelect(options, selectedValue, properties = {}) {
  const items = Object.entries(options).map(([value, text]) =>
    createElement("option", { value, selected: value === selectedValue }, text),
  );
  return createElement("select", properties, items);
}

/**
 * Wrap `control` in a label that shows the text `label` above it.
 * @param {string} label
 * @param {HTMLElement} control
 */
export const createField = (label, control) =>
  createElement("label.field", {}, createElement("span", {}, label), control);

/**
 * Create a checkbox `input` inside a label `element`.
 * @param {string} label
 * @param {ElementProperties<HTMLInputElement>} [properties]
 */
export function createCheckbox(label, properties = {}) {
  const input = createElement("input", { type: "checkbox", ...properties });
  return { input, element: createElement("label.check", {}, input, label) };
}

/**
 * Create a list with one item for each of `texts`.
 * @param {string} selector As in "ul.small".
 * @param {string[]} texts
 */
export function createList(selector, texts) {
  const items = texts.map((text) => createElement("li", {}, text));
  return createElement(selector, {}, items);
}

/**
 * Create a table from cell contents. A cell that is `false` is omitted, and a `th` element is used as it is.
 * @param {string} label The accessible name.
 * @param {Child[]} headings
 * @param {Child[][]} rows
 */
export function createTable(label, headings, rows) {
  /**
   * @param {"th" | "td"} tag
   * @param {Child[]} contents
   */
  const createRow = (tag, contents) => {
    const cells = contents
      .filter((content) => content !== false)
      .map((content) => (content instanceof HTMLTableCellElement ? content : createElement(tag, {}, content)));
    return createElement("tr", {}, cells);
  };
  const bodyRows = rows.map((row) => createRow("td", row));
  return createElement(
    "table.data-table",
    { ariaLabel: label },
    createElement("thead", {}, createRow("th", headings)),
    createElement("tbody", {}, bodyRows),
  );
}

/**
 * Create a hidden file input whose `click()` opens the file dialog.
 * @param {string} label The accessible name.
 * @param {(files: File[]) => unknown} onFiles Called with at least one file.
 * @param {ElementProperties<HTMLInputElement>} [properties]
 */
export function createFileInput(label, onFiles, properties = {}) {
  const input = createElement("input", { type: "file", hidden: true, ariaLabel: label, ...properties });
  input.onchange = () => {
    const files = [...(input.files ?? [])];
    input.value = "";
    if (files.length) onFiles(files);
  };
  return input;
}

/**
 * Create the "Earlier" and "Later" buttons of a paged list, each only if there is such a page.
 * @param {number} offset The index of the first visible row.
 * @param {number} pageSize
 * @param {number} rowCount
 * @param {(offset: number) => void} onPage Called with the new offset.
 */
export const createPageButtons = (offset, pageSize, rowCount, onPage) => [
  offset > 0 && createButton("Earlier", () => onPage(offset - pageSize), ".link"),
  offset + pageSize < rowCount && createButton("Later", () => onPage(offset + pageSize), ".link"),
];

/**
 * Create a dialog with the heading `title`, a Close button and `content`. The caller adds it to the page.
 * @param {string} title
 * @param {Child} content
 * @param {string} [classes] In selector syntax, as in ".shortcuts".
 */
export function createDialog(title, content, classes = "") {
  const closeButton = createButton("Close", () => dialog.close());
  const header = createElement("header", {}, createElement("h2", {}, title), closeButton);
  /** @type {HTMLDialogElement} */
  const dialog = createElement(/** @type {"dialog"} */ (`dialog${classes}`), { ariaLabel: title }, header, content);
  return dialog;
}

/**
 * Create a button that is pressed or not, and calls `onToggle` with its new state at each click.
 * @param {string} label
 * @param {(isPressed: boolean) => void} onToggle
 * @param {boolean} [isInitiallyPressed]
 */
export function createToggle(label, onToggle, isInitiallyPressed = false) {
  const toggle = createElement("button.toggle", { type: "button", ariaPressed: String(isInitiallyPressed) }, label);
  toggle.onclick = () => {
    const isPressed = toggle.ariaPressed !== "true";
    toggle.ariaPressed = String(isPressed);
    onToggle(isPressed);
  };
  return toggle;
}

/** A progress bar with a status text and one button. */
export class ProgressCard {
  #text = createElement("span", { role: "status" });
  #bar = createElement("progress", { max: 1, ariaLabel: "Progress" });

  /**
   * @param {() => unknown} onClick
   * @param {string} [buttonLabel]
   */
  constructor(onClick, buttonLabel = "Cancel") {
    this.element = createElement(
      "section.card.progress",
      { hidden: true },
      this.#text,
      this.#bar,
      createButton(buttonLabel, onClick),
    );
  }

  /**
   * Show `text`, with the bar at `fraction`, or indeterminate if that is 0.
   * @param {string} text
   * @param {number} [fraction]
   */
  show(text, fraction = 0) {
    this.element.hidden = false;
    updateText(this.#text, text);
    if (fraction) this.#bar.value = fraction;
    else this.#bar.removeAttribute("value");
  }

  hide() {
    this.element.hidden = true;
    updateText(this.#text, "");
  }

  /**
   * Show the progress of `job`, or hide the card if it is not active.
   * @param {Job | undefined} job
   * @param {string} activity As in "Analysing".
   */
  showJob(job, activity) {
    if (!job || !isJobActive(job)) return this.hide();
    if (job.state === "queued") return this.show("Waiting for its turn…");
    const total = job.total ? ` of ${formatTime(job.total, 0)}` : "";
    const text = job.seconds ? `${activity}: ${formatTime(job.seconds, 0)}${total}` : `${activity}…`;
    this.show(text, job.total ? job.seconds / job.total : 0);
  }
}

/**
 * Create a form with `content` and the buttons Import and Cancel. Either button removes it.
 * @param {string} label The form's accessible name.
 * @param {HTMLElement[]} content
 * @param {() => unknown} onSubmit
 */
export function createImportForm(label, content, onSubmit) {
  const cancelButton = createButton("Cancel", () => form.remove());
  const actions = createElement(".actions", {}, createElement("button.primary", {}, "Import"), cancelButton);
  /** @type {HTMLFormElement} */
  const form = createElement("form.import-form", { ariaLabel: label }, ...content, actions);
  form.onsubmit = (event) => {
    event.preventDefault();
    form.remove();
    onSubmit();
  };
  return form;
}
