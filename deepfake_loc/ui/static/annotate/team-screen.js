// A lead's Team tab: the people with their progress, their agreement, and the project's rules.

import { fetchJson } from "../shared/api.js";
import { createCheckbox, createField, createTable } from "../shared/controls.js";
import { createButton, createElement, setChildren } from "../shared/dom.js";
import { buildPageUrl } from "../shared/page-shell.js";
import { createTaskStatus } from "./task-status.js";
import { addUser, deleteReviewerWork, editUser, removeUser } from "./user-dialogs.js";

/** @import { AnnotateContext } from "./page.js" */

/** @typedef {{pair: string[], clips: number, f1: number | null, kappa: number | null}} PairAgreement */

/**
 * Create the card that lists everyone with an account or with saved work, and manages them.
 * @param {AnnotateContext} page
 * @param {() => Promise<void>} refreshScreen
 */
function createPeopleCard({ queue, reloadScreen }, refreshScreen) {
  const status = createTaskStatus(refreshScreen);
  const tableContainer = createElement(".people");
  /** @param {Promise<Child>} dialogSummary */
  const reportChange = async (dialogSummary) => {
    const summary = await dialogSummary;
    if (summary) await (queue.user.logged_in ? status.runTask(dialogSummary) : reloadScreen());
  };

  /**
   * Create the cells of the person `name`: role, progress and actions.
   * @param {string} name
   */
  function createPersonCells(name) {
    const { user } = queue;
    const isUser = user.users.includes(name);
    const reviewer = user.reviewers.find((other) => other.name === name);
    const statuses = queue.rows.map((row) => row.reviews?.[name]).filter(Boolean);
    const doneCount = statuses.filter((reviewStatus) => reviewStatus !== "not_reviewed").length;
    /**
     * @param {string} label
     * @param {string} ariaLabel
     * @param {() => Promise<Child>} showDialog
     */
    const createAction = (label, ariaLabel, showDialog) =>
      createButton(label, () => reportChange(showDialog()), ".quiet", { ariaLabel });
    const actions = [
      isUser && createAction("Edit", `Edit ${name}`, () => editUser(element, user, name)),
      isUser &&
        name !== user.name &&
        createAction("Remove", `Remove ${name}`, () => removeUser(element, name, statuses.length - doneCount)),
      reviewer?.removable &&
        createAction("Delete work", `Delete the work of ${name}`, () => deleteReviewerWork(element, reviewer)),
    ];
    const nameLink = createElement("a.truncate", { href: buildPageUrl({ annotator: name }), title: name }, name);
    const progressBar = createElement(".bar", { style: `--fraction: ${doneCount / (statuses.length || 1)}` });
    return [
      createElement(".cell", {}, nameLink, name === user.name && createElement("span.small", {}, "you")),
      createElement("span.badge", {}, user.leads.includes(name) ? "Lead" : isUser ? "Annotator" : "No log-in"),
      createElement(".cell", {}, progressBar, `${doneCount} of ${statuses.length}`),
      createElement(".cell", {}, actions),
    ];
  }

  const isLoginOn = queue.user.logged_in;
  const addButton = createButton(
    isLoginOn ? "Add a user" : "Turn on log-ins",
    () => reportChange(addUser(element, queue.user)),
    ".primary",
  );
  /** @type {HTMLElement} */
  const element = createElement(
    "section.card.panel",
    {},
    createElement("header", {}, createElement("h2", {}, "People"), addButton),
    !isLoginOn &&
      createElement("p.callout", {}, "Nobody logs in to this project. Turn on log-ins to add users and assign clips."),
    tableContainer,
    status.element,
  );
  const render = () => {
    const rows = queue.annotators.map(createPersonCells);
    setChildren(tableContainer, rows.length && createTable("People", ["Name", "Role", "Reviewed", ""], rows));
  };
  return { element, render };
}

/**
 * Create the card with the inter-annotator agreement of each pair. `render` fetches it.
 * @param {AnnotateContext} page
 */
function createAgreementCard({ showError }) {
  const container = createElement(".scroll.agreement");
  const render = async () => {
    /** @type {PairAgreement[] | undefined} */
    const pairs = await fetchJson("project/agreement").catch(showError);
    if (!pairs) return;
    const rows = pairs.map(({ pair, clips, f1, kappa }) => [
      createElement(
        "span.pair",
        {},
        [`${pair[0]}, `, pair[1]].map((text) => createElement("span.truncate", {}, text)),
      ),
      `${clips}`,
      f1?.toFixed(2) ?? "–",
      kappa?.toFixed(2) ?? "–",
    ]);
    const emptyNotice = createElement("p.small", {}, "Agreement is shown once two people have reviewed the same clip.");
    setChildren(
      container,
      rows.length ? createTable("Agreement", ["Pair", "Clips", "Segment F1", "Frame kappa"], rows) : emptyNotice,
    );
  };
  return { element: createElement("section.card.panel", {}, createElement("h2", {}, "Agreement"), container), render };
}

/**
 * Create the card with the project's rules. Each control saves on change, and returns to the server's value on failure.
 * @param {AnnotateContext} page
 * @param {() => Promise<void>} refreshScreen
 */
function createRulesCard({ queue }, refreshScreen) {
  const status = createTaskStatus(refreshScreen);
  const blindRule = createCheckbox("Keep annotators blind");
  const iouInput = createElement("input", { type: "number", required: true, min: "0.05", max: "1", step: "0.01" });
  const render = () => {
    blindRule.input.checked = queue.user.rules.blind;
    if (document.activeElement !== iouInput) iouInput.value = String(queue.user.rules.iou);
  };
  /** @param {Partial<ProjectUser["rules"]>} changes */
  const saveRules = (changes) =>
    status.runTask(fetchJson("project/rules", "PATCH", changes).then(() => "Saved.")).then(render);
  blindRule.input.onchange = () => saveRules({ blind: blindRule.input.checked });
  iouInput.onchange = () => iouInput.reportValidity() && saveRules({ iou: iouInput.valueAsNumber });
  const element = createElement(
    "section.card.panel",
    {},
    createElement("h2", {}, "Rules"),
    queue.user.logged_in &&
      createElement(
        "div",
        {},
        blindRule.element,
        createElement("p.small", {}, "They get no model output, scores or file names."),
      ),
    createField("Segments agree from an IoU of", iouInput),
    status.element,
  );
  return { element, render };
}

/**
 * Create the Team tab.
 * @param {AnnotateContext} page
 */
export function createTeamScreen(page) {
  const render = () => {
    for (const card of [people, agreement, rules]) card.render();
  };
  const refreshScreen = () => page.queue.load(page.signal).then(render, page.showError);
  const people = createPeopleCard(page, refreshScreen);
  const agreement = createAgreementCard(page);
  const rules = createRulesCard(page, refreshScreen);
  render();
  return createElement(
    ".project-layout",
    {},
    createElement(".panel", {}, people.element, agreement.element),
    createElement("aside", {}, rules.element),
  );
}
