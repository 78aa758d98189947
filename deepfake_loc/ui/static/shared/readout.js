// A tooltip that follows the pointer.

import { createElement, setChildren } from "./dom.js";

const OFFSET_PX = 12;

export class Readout {
  element = createElement(".readout", { hidden: true });

  /**
   * Show `content` beside the pointer of `event`, towards the middle of the window.
   * @param {MouseEvent} event
   * @param {Child} content
   */
  show({ clientX, clientY }, content) {
    /** @param {boolean} isBefore */
    const formatShift = (isBefore) => (isBefore ? `calc(-100% - ${OFFSET_PX}px)` : `${OFFSET_PX}px`);
    const translate = `${formatShift(clientX > innerWidth / 2)} ${formatShift(clientY > innerHeight / 2)}`;
    setChildren(this.element, content);
    Object.assign(this.element.style, { left: `${clientX}px`, top: `${clientY}px`, translate });
    this.element.hidden = false;
  }

  hide() {
    this.element.toggleAttribute("hidden", true);
  }
}
