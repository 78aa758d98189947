// What the three pages share: the header, the error message, the save banner, the unload guard and hash routing.

import { encodeQuery } from "./api.js";
import { createButton, createElement, setChildren } from "./dom.js";
import { saveManager } from "./saving/manager.js";
import { createSaveBanner } from "./saving/status.js";

/**
 * Build a URL of the current page with `params` in its hash. A bare "#…" would open Check, as Gradio sets `<base>`.
 * @param {Record<string, unknown>} [params]
 */
export const buildPageUrl = (params = {}) => `${location.pathname}${location.search}#${encodeQuery(params)}`;

export const getHashParams = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** Create an alert `element` and the `showError` function that fills it. */
export function createErrorMessage() {
  const element = createElement("p.error", { role: "alert" });
  /** @type {ShowError} */
  const showError = (error) => setChildren(element, error?.message);
  return { element, showError };
}

/** Blur the focused input, which fires its "change" event: a typed time is not committed before that. */
function commitFocusedField() {
  if (document.activeElement instanceof HTMLInputElement) document.activeElement.blur();
}

export class PageShell {
  #body = createElement(".body");
  #screenController = new AbortController();
  #buildScreen;

  /**
   * @param {HTMLElement} root
   * @param {string} pageName Added to `root` as a class.
   * @param {(signal: AbortSignal) => Promise<Child>} buildScreen Builds the screen for the current URL hash.
   *   `signal` aborts when that screen is left.
   */
  constructor(root, pageName, buildScreen) {
    const error = createErrorMessage();
    const brand = createElement(
      "a.brand",
      { href: buildPageUrl() },
      createElement("img", { src: "/ui/icon.svg", alt: "" }),
      "deepfake-loc",
    );
    this.#buildScreen = buildScreen;
    this.showError = error.showError;
    this.header = createElement("header.top", {}, brand);
    root.classList.add(pageName);
    setChildren(root, this.header, error.element, this.#body, createSaveBanner());
    addEventListener("beforeunload", (event) => {
      commitFocusedField();
      if (saveManager.isDirty) event.preventDefault();
    });
    addEventListener("hashchange", () => {
      scrollTo(0, 0);
      this.renderScreen();
    });
  }

  /** Close the current screen, and show the one for the URL hash or the error that building it throws. */
  async renderScreen() {
    commitFocusedField();
    this.#screenController.abort();
    this.#screenController = new AbortController();
    const { signal } = this.#screenController;
    this.showError(null);
    this.#body.inert = true; // The closed screen is still visible, but its edits would no longer be tracked.
    const screen = await this.#buildScreen(signal).catch((error) => {
      if (!signal.aborted) this.showError(error);
      return createButton("Try again", () => this.renderScreen());
    });
    if (signal.aborted) return;
    this.#body.inert = false;
    setChildren(this.#body, screen);
  }
}
