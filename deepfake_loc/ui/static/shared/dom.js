// DOM construction. Strings become text nodes, so a file name or a note is never parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const ICON_PATHS = {
  play: "M7 4.5v15l12-7.5z",
  pause: "M8 5v14M16 5v14",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  fit: "M4 6v12M20 6v12M8 12h8",
  undo: "M9 5 4 10l5 5M4 10h10a5 5 0 0 1 0 10h-3",
  redo: "m15 5 5 5-5 5M20 10H10a5 5 0 0 0 0 10h3",
  close: "m6 6 12 12M18 6 6 18",
  upload: "M12 16V4M7 9l5-5 5 5M4 16v4h16v-4",
  download: "M12 4v12M7 11l5 5 5-5M4 16v4h16v-4",
  back: "m15 5-7 7 7 7",
  forward: "m9 5 7 7-7 7",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5",
  fullscreen: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  info: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 11v5M12 8v.1",
  tag: "M3 4h8l10 10-7 7L3 11zM7.5 8v.1",
  folder: "M3 5h6l2 3h10v11H3z",
  differs: "M5 9h14M5 15h14M16 4 8 20",
  signs_found: "M12 3 2 20h20zM12 10v4M12 17v.1",
  no_signs_found: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M8 12h8",
  inconclusive: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M9.5 9.5a2.5 2.5 0 1 1 3.5 2.3q-1 .5-1 1.7M12 17v.1",
};

/**
 * Create an element, assign `properties` to it and append `children`.
 * @template {string} Selector
 * @param {Selector} selector A tag and classes, as in "button.primary". The default tag is div.
 * @param {ElementProperties<ElementOf<Selector>>} [properties]
 * @param {Child[]} children
 * @returns {ElementOf<Selector>}
 */
export function createElement(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  Object.assign(element, properties);
  setChildren(element, children);
  return /** @type {ElementOf<Selector>} */ (element);
}

/**
 * Flatten `child` into nodes and strings, without falsy values.
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function flattenChildren(child) {
  if (Array.isArray(child)) return child.flatMap(flattenChildren);
  if (!child) return [];
  return [child instanceof Node ? child : String(child)];
}

/**
 * Replace the content of `element` with `children`.
 * @param {Element} element
 * @param {Child[]} children
 */
export function setChildren(element, ...children) {
  element.replaceChildren(...flattenChildren(children));
}

/**
 * Set the text of `node` only if it differs, so that a live region is not announced again.
 * @param {Node} node
 * @param {string} text
 */
export function updateText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * @param {Child} label
 * @param {(event: MouseEvent) => unknown} onclick
 * @param {string} [classes] In selector syntax, as in ".primary".
 * @param {ElementProperties<HTMLButtonElement>} [properties]
 */
export function createButton(label, onclick, classes = "", properties = {}) {
  const selector = /** @type {"button"} */ (`button${classes}`);
  return createElement(selector, { type: "button", onclick, ...properties }, label);
}

/**
 * Create a decorative 24 x 24 SVG icon.
 * @param {keyof typeof ICON_PATHS} name
 */
export function createIcon(name) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  const path = document.createElementNS(SVG_NAMESPACE, "path");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICON_PATHS[name]);
  svg.append(path);
  return svg;
}

/**
 * Create a button that shows an icon, with `label` as its tooltip and accessible name.
 * @param {keyof typeof ICON_PATHS} iconName
 * @param {string} label
 * @param {() => unknown} onclick
 */
export const createIconButton = (iconName, label, onclick) =>
  createButton(createIcon(iconName), onclick, ".icon", { title: label, ariaLabel: label });

/**
 * Clear `canvas`, size its bitmap for `width` x `height` CSS pixels, and return its context in those units.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function resetCanvas(canvas, width, height) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const size = { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) };
  if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
  context.reset();
  context.scale(size.width / width, size.height / height);
  return context;
}

export const isDarkTheme = () => document.body.classList.contains("dark");

/**
 * Call `listener` when Gradio switches the theme, until `signal` aborts.
 * @param {() => unknown} listener
 * @param {AbortSignal} signal
 */
export function observeTheme(listener, signal) {
  const observer = new MutationObserver(listener);
  observer.observe(document.body, { attributeFilter: ["class"] });
  signal.addEventListener("abort", () => observer.disconnect());
}

/**
 * Call `listener` when `element` is resized, until `signal` aborts.
 * @param {Element} element
 * @param {() => unknown} listener
 * @param {AbortSignal} signal
 */
export function observeSize(element, listener, signal) {
  const observer = new ResizeObserver(listener);
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}
