// A card that shows one of several panels at a time.

import { createButton, createElement } from "./dom.js";
import { isKeyboardNavigating } from "./keyboard.js";

/** @typedef {{button: HTMLButtonElement, panel: HTMLElement}} Tab */

export class Tabs {
  /** @type {Tab[]} */
  #tabs = [];
  #tabList = createElement(".tab-list", { role: "tablist" });
  #hasUserChosen = false;
  element = createElement("section.card.tabs", {}, this.#tabList);

  constructor() {
    this.#tabList.onkeydown = (event) => this.#handleKey(event);
  }

  /**
   * Add a tab with `content`, which is offered only while that element is not hidden. The first tab starts selected.
   * @param {string} label
   * @param {HTMLElement} content
   */
  addTab(label, content) {
    const button = createButton(label, () => this.reveal(content), "", { role: "tab", hidden: content.hidden });
    const panel = createElement(".tab-panel", { role: "tabpanel", ariaLabel: label }, content);
    new MutationObserver(() => {
      button.hidden = content.hidden;
      if (content.hidden && !panel.hidden) this.#select(this.#tabs[0]);
    }).observe(content, { attributeFilter: ["hidden"] });
    this.#tabs.push({ button, panel });
    this.#tabList.append(button);
    this.element.append(panel);
    this.#select(this.#tabs[0]);
  }

  /**
   * Select the tab that contains `element`, as the user's choice.
   * @param {Element} element
   */
  reveal(element) {
    this.#hasUserChosen = true;
    this.#select(this.#findTab(element));
  }

  /**
   * Select the tab that contains `element`, unless the user has chosen a tab or is working in one.
   * @param {Element} element
   */
  suggest(element) {
    if (!this.#hasUserChosen && !this.element.contains(document.activeElement)) this.#select(this.#findTab(element));
  }

  /** @param {Element} element */
  #findTab(element) {
    return this.#tabs.find(({ panel }) => panel.contains(element)) ?? this.#tabs[0];
  }

  /** @param {Tab} selectedTab */
  #select(selectedTab) {
    for (const tab of this.#tabs) {
      const isSelected = tab === selectedTab;
      Object.assign(tab.button, { ariaSelected: String(isSelected), tabIndex: isSelected ? 0 : -1 });
      tab.panel.hidden = !isSelected;
    }
  }

  /**
   * Move between the tabs with the arrow keys. After a click on a tab, those keys keep stepping frames.
   * @param {KeyboardEvent} event
   */
  #handleKey(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step || !isKeyboardNavigating()) return;
    event.preventDefault();
    const tabs = this.#tabs.filter(({ button }) => !button.hidden);
    const { button, panel } = tabs[(tabs.findIndex((tab) => !tab.panel.hidden) + step + tabs.length) % tabs.length];
    this.reveal(panel);
    button.focus();
  }
}
