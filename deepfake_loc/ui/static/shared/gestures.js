// Distinguishes clicks, horizontal drags and touch scrolling.

const MOUSE_SLOP_PX = 2;
const TOUCH_SLOP_PX = 10;

/**
 * @typedef {object} GestureHandlers
 * @property {() => void} [onClick] The pointer was released without a drag or a scroll.
 * @property {(event: PointerEvent) => void} [onDrag] Called for each move of a horizontal drag.
 * @property {() => void} [onDrop] The drag ended with a release.
 * @property {() => void} [onCancel] The browser took over a drag that had begun; undo its effects.
 */

/**
 * Track the pointer of `downEvent` until its release, and report the gesture to `handlers`.
 * A finger or pen that first moves more vertically than horizontally is scrolling, and calls no handler.
 * @param {PointerEvent} downEvent A "pointerdown" event that is being dispatched.
 * @param {GestureHandlers} handlers
 */
export function trackGesture(downEvent, { onClick, onDrag, onDrop, onCancel }) {
  const element = /** @type {HTMLElement} */ (downEvent.currentTarget);
  const canScroll = downEvent.pointerType !== "mouse";
  const controller = new AbortController();
  let isDragging = false;

  /**
   * @param {"pointermove" | "pointerup" | "pointercancel"} type
   * @param {(event: PointerEvent) => void} listener
   */
  const addListener = (type, listener) =>
    element.addEventListener(type, (event) => event.pointerId === downEvent.pointerId && listener(event), {
      signal: controller.signal,
    });

  element.setPointerCapture(downEvent.pointerId);
  addListener("pointermove", (event) => {
    const distanceX = Math.abs(event.clientX - downEvent.clientX);
    const distanceY = Math.abs(event.clientY - downEvent.clientY);
    if (!isDragging && canScroll && distanceY > TOUCH_SLOP_PX && distanceY >= distanceX) return controller.abort();
    isDragging ||= distanceX > (canScroll ? TOUCH_SLOP_PX : MOUSE_SLOP_PX);
    if (isDragging) onDrag?.(event);
  });
  addListener("pointerup", () => {
    controller.abort();
    if (isDragging) onDrop?.();
    else onClick?.();
  });
  addListener("pointercancel", () => {
    controller.abort();
    if (isDragging) onCancel?.();
  });
}
