// Renders a Plotly figure that the server builds, at its container's width and in the page's theme.

import { encodeQuery, fetchJson } from "./api.js";
import { coalesceCalls, sleep } from "./async.js";
import { createElement, isDarkTheme, observeSize, observeTheme } from "./dom.js";

const PLOTLY_CONFIG = { displayModeBar: false, showSendToCloud: false, doubleClick: false };
const DEBOUNCE_MS = 150;
const POINTER_POLL_MS = 50;
/** @type {Promise<any> | null} */
let plotlyPromise = null;

/** Load Plotly once and resolve to its global. */
function loadPlotly() {
  plotlyPromise ??= new Promise((resolve, reject) => {
    const onload = () => resolve(Reflect.get(window, "Plotly"));
    const onerror = () => {
      plotlyPromise = null;
      reject(new Error("The plotting library could not be loaded."));
    };
    document.head.append(createElement("script", { src: "/ui/plotly.min.js", onload, onerror }));
  });
  return plotlyPromise;
}

/**
 * @typedef {object} PlotOptions
 * @property {string} label The accessible name.
 * @property {() => string | null} getPath Returns the figure's API path with a query string, or null for no figure.
 * @property {AbortSignal} signal
 * @property {ShowError} [showError]
 * @property {number} [minWidthPx] A narrower container scrolls.
 * @property {(point: any) => unknown} [onClick] Called with the Plotly point under the pointer.
 */

export class Plot {
  /** @type {any} Plotly adds its own methods to this element. */
  #graph = createElement(".plot");
  #renderedKey = "";
  #version = 0;
  #isPointerDown = false;
  #options;

  /** @param {PlotOptions} options */
  constructor(options) {
    const { label, signal } = options;
    this.#options = options;
    this.element = createElement(".figure", { role: "figure", ariaLabel: label, tabIndex: 0 }, this.#graph);
    this.element.onpointerdown = (event) => {
      this.#isPointerDown = event.button === 0;
    };
    const releasePointer = () => {
      this.#isPointerDown = false;
    };
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, releasePointer, { signal });
    observeSize(this.element, this.render, signal);
    observeTheme(this.render, signal);
    signal.addEventListener("abort", async () => this.#renderedKey && (await loadPlotly()).purge(this.#graph));
  }

  /** Render again even if the path, theme and width are unchanged. */
  invalidate() {
    this.#version++;
    this.render();
  }

  /** Fetch and render the figure if it is out of date. Plotly is slow, so this is debounced during a zoom or a drag. */
  render = coalesceCalls(async () => {
    const { getPath, signal, showError, minWidthPx = 0, onClick } = this.#options;
    const getKey = () => JSON.stringify([getPath(), isDarkTheme(), this.element.clientWidth, this.#version]);
    const key = getKey();
    if (this.#renderedKey) await sleep(DEBOUNCE_MS);
    const width = this.element.clientWidth;
    if (!getPath() || !width || signal.aborted || key !== getKey() || key === this.#renderedKey) return;
    const path = `${getPath()}&${encodeQuery({ dark: isDarkTheme(), width })}`;
    const [plotly, figure] = await Promise.all([loadPlotly(), fetchJson(path)]).catch((error) => {
      showError?.(error);
      return [];
    });
    // Plotly drops a click if it renders between the press and the release.
    while (this.#isPointerDown && !signal.aborted) await sleep(POINTER_POLL_MS);
    if (!figure || signal.aborted) return;
    const layout = { ...figure.layout, width: Math.max(width, minWidthPx), dragmode: false };
    await plotly.react(this.#graph, figure.data, layout, PLOTLY_CONFIG);
    if (!this.#renderedKey) this.#graph.on("plotly_click", (/** @type {any} */ event) => onClick?.(event.points[0]));
    this.#renderedKey = key;
  });
}
