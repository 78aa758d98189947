// The dialogs in which a lead adds, edits and removes users, and in which users change their own password.
// Each resolves to a summary, or to null if cancelled.

import { fetchJson } from "../shared/api.js";
import { createCheckbox, createField, createSelect } from "../shared/controls.js";
import { createElement, setChildren } from "../shared/dom.js";
import { formatCount } from "../shared/format.js";
import { showFormDialog } from "./dialog.js";
import { createBackupControl } from "./exports.js";

/** @import { ApiError } from "../shared/api.js" */

const USERS_PATH = "project/users";
const MIN_PASSWORD_LENGTH = 8;
const ROLE_OPTIONS = { annotator: "Annotator: reviews the clips assigned to them", lead: "Lead: manages the project" };

/**
 * Create the `fields` for a new password, which is typed twice, and `getPassword`, which throws if the two differ.
 * @param {string} label
 * @param {boolean} required
 */
function createPasswordFields(label, required) {
  const [input, repeatInput] = [0, 1].map(() =>
    createElement("input", {
      type: "password",
      autocomplete: "new-password",
      minLength: MIN_PASSWORD_LENGTH,
      required,
    }),
  );
  const getPassword = () => {
    if (input.value !== repeatInput.value) throw new Error("The two passwords differ.");
    return input.value;
  };
  return {
    getPassword,
    fields: createElement(".row", {}, createField(label, input), createField("Again", repeatInput)),
  };
}

/**
 * Add a user. If log-ins are off, this is the account of `currentUser`, and turns them on.
 * @param {HTMLElement} parent
 * @param {ProjectOverview} currentUser
 */
export function addUser(parent, currentUser) {
  const isFirstUser = !currentUser.logged_in;
  const nameInput = createElement("input", { required: true, maxLength: 64, autocomplete: "off" });
  nameInput.value = isFirstUser ? currentUser.name : "";
  const roleSelect = createSelect(ROLE_OPTIONS, isFirstUser ? "lead" : "annotator");
  const { fields, getPassword } = createPasswordFields("Password", true);
  const confirmation = createCheckbox("Continue anyway");
  const warning = createElement(".callout.caution.panel", { hidden: true });
  nameInput.oninput = () => {
    confirmation.input.checked = false;
    warning.hidden = true;
  };
  const title = isFirstUser ? "Turn on log-ins" : "Add a user";
  return showFormDialog(parent, {
    title,
    content: [
      isFirstUser &&
        createElement("p", {}, "Create your own account, as the lead. From then on, everyone logs in on every page."),
      createField("Name", nameInput),
      fields,
      !isFirstUser && createField("Role", roleSelect),
      warning,
    ],
    buttons: [createElement("button.primary", {}, isFirstUser ? "Create my account" : "Add")],
    async onSubmit() {
      const name = nameInput.value.trim();
      const user = { name, password: getPassword(), lead: roleSelect.value === "lead" };
      await fetchJson(USERS_PATH, "POST", { ...user, confirmed: confirmation.input.checked }).catch(
        (/** @type {ApiError} */ error) => {
          if (error.body.code !== "needs_confirmation") throw error;
          warning.hidden = false;
          setChildren(warning, createElement("p", {}, error.message), confirmation.element);
          throw new Error("Nobody was added. Choose another name, or confirm above.");
        },
      );
      return `${name} can log in now.`;
    },
  });
}

/**
 * Change the role or the password of the user `name`. `currentUser` cannot give up their own role.
 * @param {HTMLElement} parent
 * @param {ProjectOverview} currentUser
 * @param {string} name
 */
export function editUser(parent, currentUser, name) {
  const role = currentUser.leads.includes(name) ? "lead" : "annotator";
  const roleSelect = createSelect(ROLE_OPTIONS, role, { disabled: name === currentUser.name });
  const { fields, getPassword } = createPasswordFields("New password", false);
  const hint = "Leave the password empty to keep it. A new one logs them out elsewhere, and loses no work.";
  return showFormDialog(parent, {
    title: `Edit ${name}`,
    content: [createField("Role", roleSelect), fields, createElement("p.small", {}, hint)],
    buttons: [createElement("button.primary", {}, "Save")],
    async onSubmit() {
      const lead = roleSelect.value === role ? null : roleSelect.value === "lead";
      await fetchJson(USERS_PATH, "PATCH", { name, lead, password: getPassword() || null });
      return `${name} was updated.`;
    },
  });
}

/**
 * Change the logged-in user's own password.
 * @param {HTMLElement} parent
 */
export function changePassword(parent) {
  const currentInput = createElement("input", { type: "password", autocomplete: "current-password", required: true });
  const { fields, getPassword } = createPasswordFields("New password", true);
  const hint = createElement("p.small", {}, "You stay logged in here, and are logged out in other browsers.");
  return showFormDialog(parent, {
    title: "Change your password",
    content: [createField("Current password", currentInput), fields, hint],
    buttons: [createElement("button.primary", {}, "Change password")],
    async onSubmit() {
      await fetchJson("login", "PATCH", { password: currentInput.value, new_password: getPassword() });
      return "Password changed";
    },
  });
}

/**
 * Remove the log-in of the user `name`, who has `pendingCount` unfinished clips.
 * @param {HTMLElement} parent
 * @param {string} name
 * @param {number} pendingCount
 */
export function removeUser(parent, name, pendingCount) {
  const pendingNotice =
    `Their ${formatCount(pendingCount, "unfinished clip")} will be unassigned. ` +
    "A clip whose other reviews are finished becomes final or disputed.";
  return showFormDialog(parent, {
    title: `Remove ${name}`,
    content: [
      createElement("p", {}, `${name} can no longer log in. Their reviews and drafts stay, and still count.`),
      pendingCount && createElement("p.callout.caution", {}, pendingNotice),
    ],
    buttons: [createElement("button.danger", {}, "Remove user")],
    async onSubmit() {
      await fetchJson(`${USERS_PATH}/remove`, "POST", { name });
      return `${name} was removed. Their work stays.`;
    },
  });
}

/**
 * Delete all work of a reviewer who is not a user, once the lead has typed the name.
 * @param {HTMLElement} parent
 * @param {Reviewer} reviewer
 */
export function deleteReviewerWork(parent, { name, clips }) {
  const nameInput = createElement("input", { required: true, autocomplete: "off", autofocus: true });
  return showFormDialog(parent, {
    title: `Delete the work of ${name}`,
    content: [
      createElement("p.callout.caution", {}, `This deletes their work on ${formatCount(clips, "clip")} for good.`),
      createBackupControl(),
      createField("Type the name to confirm", nameInput),
    ],
    buttons: [createElement("button.danger", {}, "Delete the work")],
    async onSubmit() {
      if (nameInput.value.trim() !== name) throw new Error(`Nothing was deleted: the name is ${name}.`);
      const removed = await fetchJson("project/reviewers/remove", "POST", { name });
      return `The work of ${name} on ${formatCount(removed.clips, "clip")} was deleted.`;
    },
  });
}
