// Keeps a screen's view in the URL hash, so that a reload, a bookmark or a link returns to it.

import { createButton, updateText } from "../shared/dom.js";
import { buildPageUrl, getHashParams } from "../shared/page-shell.js";

/** @import { Viewport } from "../shared/timeline/viewport.js" */

const WRITE_DELAY_MS = 350; // Safari allows 100 calls of `replaceState` in 30 s.
const CONFIRMATION_MS = 2000;
const TIME_DECIMALS = 3;

export class ViewUrl {
  /** The hash's parameters, including changes that are not written yet. */
  params = getHashParams();
  #writtenHash = location.hash;
  #timeoutId = 0;

  /** @param {AbortSignal} signal Aborts when the screen is left, which drops pending changes. */
  constructor(signal) {
    this.signal = signal;
  }

  /**
   * Set the parameters in `changes`, and remove those that are empty. The address follows shortly.
   * @param {Record<string, string | number | undefined>} changes
   */
  update(changes) {
    for (const [key, value] of Object.entries(changes)) {
      if (value === undefined || value === "") delete this.params[key];
      else this.params[key] = String(value);
    }
    this.#timeoutId ||= setTimeout(() => this.flush(), WRITE_DELAY_MS);
  }

  /** Write pending changes to the address, unless the user has navigated meanwhile. */
  flush() {
    clearTimeout(this.#timeoutId);
    this.#timeoutId = 0;
    if (this.signal.aborted || location.hash !== this.#writtenHash) return;
    history.replaceState(null, "", buildPageUrl(this.params));
    this.#writtenHash = location.hash;
  }

  /**
   * Return the parameter `key` as a number, or undefined if it is absent or not a finite number.
   * @param {string} key
   */
  getNumber(key) {
    const value = Number.parseFloat(this.params[key]);
    return Number.isFinite(value) ? value : undefined;
  }

  /**
   * Zoom `viewport`, which must have its duration, to `start` and `end`, and keep those up to date from then on.
   * @param {Viewport} viewport
   */
  bindViewport(viewport) {
    const [start, end] = [this.getNumber("start"), this.getNumber("end")];
    if (start !== undefined && end !== undefined && end > start) viewport.setRange(start, end - start);
    /** @param {number} seconds */
    const formatBound = (seconds) => (viewport.length < viewport.duration ? seconds.toFixed(TIME_DECIMALS) : "");
    viewport.on("change", () => this.update({ start: formatBound(viewport.start), end: formatBound(viewport.end) }));
  }

  /** Create a button that copies the view's address. It is hidden on plain HTTP, where browsers have no clipboard. */
  createCopyButton() {
    const label = "Copy link";
    const copyLink = async () => {
      this.flush();
      const isCopied = await navigator.clipboard.writeText(location.href).then(
        () => true,
        () => false,
      );
      updateText(button, isCopied ? "Copied" : "Not copied");
      setTimeout(() => updateText(button, label), CONFIRMATION_MS);
    };
    /** @type {HTMLButtonElement} */
    const button = createButton(label, copyLink, "", { hidden: !navigator.clipboard, ariaLive: "polite" });
    return button;
  }
}
