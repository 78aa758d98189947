// The user's notes on a clip, and the buttons that download the report.

import { createButton, createElement } from "../shared/dom.js";
import { saveManager } from "../shared/saving/manager.js";
import { createSaveIndicator } from "../shared/saving/status.js";
import { openBundleDialog } from "./bundle-dialog.js";
import { ReportDownloader } from "./report-downloader.js";

/** @import { Clip } from "../shared/clip.js" */
/** @import { SaveSession } from "../shared/saving/session.js" */

/**
 * Create the card `element` for the notes on `clip`, and the `session` that saves them.
 * @param {Clip} clip
 */
export function createNotesCard(clip) {
  /** @type {SaveSession<string>} */
  const session = saveManager.openSession(clip, {
    path: `${clip.path}/notes`,
    noun: "notes",
    parse: (body) => body.text,
    serialize: (text) => ({ text }),
    merge: (local, remote) => `${remote}\n\n${local}`,
  });
  // No maxLength: it would truncate pasted text silently, while the server refuses a long text with the reason.
  const textarea = createElement("textarea", {
    rows: 4,
    dir: "auto",
    spellcheck: false, // A browser's spell checker may send the text to its vendor.
    autocomplete: "off",
    ariaLabel: "Your notes",
    placeholder: "Where the clip came from, whom you asked, what you hear",
  });
  const renderText = () => {
    textarea.value = session.value ?? "";
    textarea.disabled = session.state === "loading";
  };
  textarea.oninput = () => session.update(textarea.value);
  session.on("replace", renderText, clip.signal);
  renderText();
  const element = createElement(
    "section.card.user-notes",
    {},
    createElement("header", {}, createElement("h3", {}, "Your notes"), createSaveIndicator(clip.signal)),
    textarea,
    createElement("p.small", {}, "The report keeps your notes and corrections apart from the model's output."),
  );
  return { element, session };
}

/** The buttons that build and download the report or the evidence bundle, and the progress that they show. */
export class ReportControls {
  saveButton = createButton("Save report", () => this.#downloadReport("report.html"), ".primary");
  bundleButton = createButton("Evidence bundle", () =>
    openBundleDialog(this.clip.id, this.clip.state.name, this.statusElement, this.clip.signal, this.flushInputs),
  );
  otherButtons = [
    createButton("Report and excerpts (.zip)", () => this.#downloadReport("report.zip")),
    createButton("Timeline image", () => this.#downloadReport("timeline.png")),
  ];
  #isBusy = false;
  #downloader;

  /**
   * @param {Clip} clip
   * @param {() => Promise<unknown>} flushInputs Resolves when the server has all that the report shows.
   */
  constructor(clip, flushInputs) {
    this.clip = clip;
    this.flushInputs = flushInputs;
    this.#downloader = new ReportDownloader(clip, flushInputs);
    this.statusElement = this.#downloader.statusElement;
    this.#setBusy(false);
    clip.on("result", () => this.#setBusy(this.#isBusy));
  }

  /** @param {boolean} isBusy */
  #setBusy(isBusy) {
    this.#isBusy = isBusy;
    for (const control of [this.saveButton, this.bundleButton, ...this.otherButtons])
      control.disabled = isBusy || !this.clip.analysis;
  }

  /** @param {Parameters<ReportDownloader["downloadReport"]>[0]} fileName */
  async #downloadReport(fileName) {
    this.#setBusy(true);
    await this.#downloader.downloadReport(fileName);
    this.#setBusy(false);
  }
}
