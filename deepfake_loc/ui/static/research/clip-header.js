// The header of a clip's screen, with or without its media.

import { createElement, createIcon } from "../shared/dom.js";
import { createErrorNavigation } from "./error-navigation.js";

/** @import { ResearchContext } from "./page.js" */

/**
 * Create the link back, the clip's `title`, its `actions`, and the navigation through the errors if there is any.
 * @param {Child} title
 * @param {Child} actions
 * @param {ResearchContext} page
 */
export const createClipHeader = (title, actions, page) => [
  createElement(
    "header.clip-header",
    {},
    createElement("a.button.icon", { href: page.backUrl, ariaLabel: "Back", title: "Back" }, createIcon("back")),
    createElement(".clip-title", {}, title),
    createElement(".actions", {}, page.view.createCopyButton(), actions),
  ),
  createErrorNavigation(page),
];
