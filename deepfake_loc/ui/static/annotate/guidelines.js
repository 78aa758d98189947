// Displays the project's annotation guidelines. The text is never parsed as HTML.

import { createElement } from "../shared/dom.js";

const HEADING_PATTERN = /^#{1,6}\s+/;
const BULLET_PATTERN = /^\s*[-*•]\s+/;

/**
 * Convert `text` to one element for each line that is not blank: "# " starts a heading, and "- " a list item.
 * @param {string} text
 */
export function renderGuidelines(text) {
  const container = createElement(".guidelines");
  for (const line of text.split(/\r?\n/).filter((line) => line.trim())) {
    if (BULLET_PATTERN.test(line)) {
      if (!container.lastElementChild?.matches("ul")) container.append(createElement("ul"));
      container.lastElementChild?.append(createElement("li", {}, line.replace(BULLET_PATTERN, "")));
    } else {
      container.append(createElement(HEADING_PATTERN.test(line) ? "h3" : "p", {}, line.replace(HEADING_PATTERN, "")));
    }
  }
  return container;
}

/**
 * Create the formatted guidelines of the project of `user`, or return null if it has none.
 * @param {{guidelines: string}} user
 */
export const createGuidelinesPanel = ({ guidelines }) => (guidelines.trim() ? renderGuidelines(guidelines) : null);
