// Keyboard shortcuts.

/** @typedef {Record<string, (event?: KeyboardEvent) => unknown>} Shortcuts Handlers by `getShortcutName`. */

const SELECT_KEYS = ["ArrowUp", "ArrowDown", "Home", "End", "PageUp", "PageDown", "Enter", "Tab"];
const SLIDER_KEYS = [...SELECT_KEYS, "ArrowLeft", "ArrowRight"];

let isFocusFromTabKey = false;
addEventListener("keydown", (event) => {
  isFocusFromTabKey ||= event.key === "Tab";
});
addEventListener("pointerdown", () => {
  isFocusFromTabKey = false;
});

/** Whether the focus was last moved with the Tab key, rather than with a pointer. */
export const isKeyboardNavigating = () => isFocusFromTabKey;

/**
 * Name the keys of `event`, as in "Ctrl+Shift+z". Meta counts as Ctrl, and a symbol has no "Shift+".
 * @param {KeyboardEvent} event
 */
function getShortcutName({ key, ctrlKey, metaKey, shiftKey }) {
  const isNamedKey = key.length > 1;
  const isLetter = key.toLowerCase() !== key.toUpperCase();
  const ctrl = ctrlKey || metaKey ? "Ctrl+" : "";
  const shift = shiftKey && (isNamedKey || isLetter) ? "Shift+" : "";
  return ctrl + shift + (isNamedKey ? key : key.toLowerCase());
}

/**
 * Whether the focused `control` uses `key` itself, so that it is no shortcut. A list or a slider uses only its
 * navigation keys: a letter would otherwise select another option of a list.
 * @param {HTMLElement} control
 * @param {string} key
 */
function isKeyUsedByControl(control, key) {
  if (control.matches("select")) return SELECT_KEYS.includes(key) || (key === " " && isFocusFromTabKey);
  if (control.matches("input[type=range]")) return SLIDER_KEYS.includes(key);
  if (control.matches("input, textarea")) return true;
  return (key === " " || key === "Enter") && isFocusFromTabKey && control.matches("button, summary, a");
}

/**
 * Handle `shortcuts` until `signal` aborts, except in a dialog, a form or a text field (which Escape leaves).
 * Space and Enter keep their default action on a control that was focused with Tab.
 * @param {Shortcuts} shortcuts
 * @param {AbortSignal} signal
 * @param {() => boolean} [isEnabled]
 */
export function bindShortcuts(shortcuts, signal, isEnabled = () => true) {
  /** @param {KeyboardEvent} event */
  const handleKey = (event) => {
    const { key } = event;
    const target = /** @type {HTMLElement} */ (event.target);
    if (!key || !isEnabled() || event.altKey || event.isComposing || target.closest("dialog[open], form")) return;
    if (key === "Escape" && target.matches("input, textarea, select")) return target.blur();
    if (isKeyUsedByControl(target, key)) return;
    const name = getShortcutName(event);
    if (!Object.hasOwn(shortcuts, name) || event.defaultPrevented) return;
    event.preventDefault();
    isFocusFromTabKey = false;
    shortcuts[name](event);
  };
  document.addEventListener("keydown", handleKey, { signal });
}
