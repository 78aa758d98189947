// A modal form whose request may fail without closing it.

import { createButton, createElement, setChildren } from "../shared/dom.js";

/**
 * @typedef {object} DialogOptions
 * @property {string} title
 * @property {Child} content
 * @property {HTMLButtonElement[]} buttons Submit buttons. Enter in a field presses the first.
 * @property {(submitter: HTMLElement | null) => Promise<Child>} onSubmit A rejection is shown in the dialog.
 */

/**
 * Show a dialog in `parent`. Resolves to the value of `onSubmit`, or to null if the dialog is cancelled.
 * @param {HTMLElement} parent
 * @param {DialogOptions} options
 * @returns {Promise<Child>}
 */
export function showFormDialog(parent, { title, content, buttons, onSubmit }) {
  const { promise, resolve } = Promise.withResolvers();
  const errorMessage = createElement("p.error", { role: "alert" });
  const cancelButton = createButton("Cancel", () => dialog.close());
  const form = createElement(
    "form.panel",
    {},
    content,
    errorMessage,
    createElement(".actions", {}, cancelButton, buttons),
  );
  /** @type {HTMLDialogElement} */
  const dialog = createElement(
    "dialog.form-dialog",
    { ariaLabel: title },
    createElement("header", {}, createElement("h2", {}, title)),
    form,
  );
  /** @type {Promise<unknown> | null} */
  let submission = null;
  form.onsubmit = (event) => {
    event.preventDefault();
    if (submission) return;
    cancelButton.disabled = true;
    submission = onSubmit(event.submitter)
      .then(resolve)
      .then(
        () => dialog.close(),
        (error) => setChildren(errorMessage, error.message),
      )
      .finally(() => {
        submission = null;
        cancelButton.disabled = false;
      });
  };
  dialog.onclose = async () => {
    dialog.remove();
    await submission; // Escape does not cancel a request that was sent.
    resolve(null);
  };
  parent.append(dialog);
  dialog.showModal();
  return promise;
}
