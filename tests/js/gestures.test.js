import assert from "node:assert/strict";
import { test } from "node:test";

import { trackGesture } from "../../deepfake_loc/ui/static/shared/gestures.js";

/** Press at (0, 0), move through `points`, end with `endType`, and return the names of the handlers called. */
function recordGesture(pointerType, points, endType) {
  const calls = [];
  const names = ["onClick", "onDrag", "onDrop", "onCancel"];
  const element = Object.assign(new EventTarget(), { setPointerCapture() {} });
  const downEvent = { currentTarget: element, pointerType, pointerId: 1, clientX: 0, clientY: 0 };
  trackGesture(downEvent, Object.fromEntries(names.map((name) => [name, () => calls.push(name)])));
  for (const [clientX, clientY] of points)
    element.dispatchEvent(Object.assign(new Event("pointermove"), { pointerId: 1, clientX, clientY }));
  element.dispatchEvent(Object.assign(new Event(endType), { pointerId: 1 }));
  return calls;
}

test("trackGesture ignores a vertical touch that drifts sideways", () => {
  const points = [
    [4, 6],
    [9, 14],
    [40, 60],
  ];
  for (const endType of ["pointercancel", "pointerup"]) assert.deepEqual(recordGesture("touch", points, endType), []);
});

test("trackGesture cancels a drag that the browser takes over", () => {
  assert.deepEqual(recordGesture("touch", [[12, 3]], "pointercancel"), ["onDrag", "onCancel"]);
});

test("trackGesture takes a small movement as a tap by touch and as a drag by mouse", () => {
  assert.deepEqual(recordGesture("touch", [[5, 5]], "pointerup"), ["onClick"]);
  assert.deepEqual(recordGesture("mouse", [[5, 50]], "pointerup"), ["onDrag", "onDrop"]);
});
