// The Annotate page. The URL hash holds the queue's filters and the open clip, so a reload or Back returns to them.
// With `own` in the hash, a lead gets their own review of the clip instead of its decision. `tab` names another
// tab than the queue.

import { clearFailedUploads } from "../check/failed-uploads.js";
import { fetchJson } from "../shared/api.js";
import { createButton, createElement, setChildren } from "../shared/dom.js";
import { buildPageUrl, getHashParams, PageShell } from "../shared/page-shell.js";
import { saveManager } from "../shared/saving/manager.js";
import { createGuidelinesScreen } from "./guidelines-screen.js";
import { Queue } from "./queue.js";
import { createQueueScreen } from "./queue-screen.js";
import { ReviewScreen } from "./review-screen.js";
import { createTeamScreen } from "./team-screen.js";
import { changePassword } from "./user-dialogs.js";

const LOG_OUT_QUESTION =
  "Some of your changes are not saved. They stay in this browser until you open their clip again. Log out anyway?";

/**
 * @typedef {object} AnnotateContext What every screen of the page receives.
 * @property {Queue} queue
 * @property {AbortSignal} signal Aborts when the screen is left.
 * @property {ShowError} showError
 * @property {() => Promise<void>} reloadScreen Fetches the user and the queue again, and rebuilds the screen.
 */

/**
 * Create the links to the tabs that the user may open, and the screen of `tabName`, by default the queue.
 * @param {string | undefined} tabName
 * @param {AnnotateContext} page
 */
function createProjectScreen(tabName, page) {
  const { user, filters } = page.queue;
  const tabs = [
    { name: "queue", title: "Queue", createScreen: createQueueScreen },
    user.lead && { name: "team", title: "Team", createScreen: createTeamScreen },
    (user.lead || user.guidelines.trim() !== "") && {
      name: "guidelines",
      title: "Guidelines",
      createScreen: createGuidelinesScreen,
    },
  ].filter((tab) => tab !== false);
  const currentTab = tabs.find(({ name }) => name === tabName) ?? tabs[0];
  const links = tabs.map((tab) => {
    const href = buildPageUrl({ ...filters, tab: tab.name });
    return createElement("a", { href, ariaCurrent: tab === currentTab ? "page" : null }, tab.title);
  });
  return [
    tabs.length > 1 && createElement("nav.project-tabs", { ariaLabel: "Project" }, links),
    currentTab.createScreen(page),
  ];
}

/**
 * Run the Annotate page inside `root`.
 * @param {HTMLElement} root
 */
export async function mount(root) {
  const queue = new Queue();
  const account = createElement("span.small.account");
  const reloadScreen = () => {
    queue.isLoaded = false;
    return shell.renderScreen();
  };
  const logOut = () => {
    if (saveManager.isDirty && !confirm(LOG_OUT_QUESTION)) return;
    clearFailedUploads();
    fetchJson("login", "DELETE").then(() => location.reload(), shell.showError);
  };
  const passwordStatus = createElement("span.truncate", { role: "status" });
  const passwordButton = createButton(
    "Password",
    async () => setChildren(passwordStatus, await changePassword(root)),
    ".link",
  );
  /** @type {PageShell} */
  const shell = new PageShell(root, "annotate", async (signal) => {
    const params = getHashParams();
    queue.setFilters(params);
    if (!queue.isLoaded || !queue.rows.some((row) => row.id === params.clip)) await queue.load(signal);
    if (signal.aborted) return null;
    const { name, lead, logged_in: isLoggedIn } = queue.user;
    const nameLabel = createElement("span.truncate", {}, lead ? `${name} (lead)` : name);
    setChildren(passwordStatus);
    setChildren(
      account,
      isLoggedIn && [passwordStatus, nameLabel, passwordButton, createButton("Log out", logOut, ".link")],
    );
    const page = { queue, signal, showError: shell.showError, reloadScreen };
    if (!params.clip) return createProjectScreen(params.tab, page);
    const isDecision = !params.own && queue.shouldOpenDecision(queue.rows.find((row) => row.id === params.clip));
    return new ReviewScreen(params.clip, isDecision, page).element;
  });
  shell.header.append(account);
  await shell.renderScreen();
}
