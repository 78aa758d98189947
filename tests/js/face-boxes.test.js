import assert from "node:assert/strict";
import { test } from "node:test";

import { getBoxAt, getSmoothedBoxAt } from "../../deepfake_loc/ui/static/shared/face-boxes.js";

const RATE = 25;
const FRAME_COUNT = 50;

/** Return a slice from 10 s on whose frame `index` has the box `getBox(index)`, as [left, top, width, height]. */
const createSlice = (getBox) => ({
  start: 10,
  rate: RATE,
  getRow: (row) => Float32Array.from({ length: FRAME_COUNT }, (_, index) => getBox(index)[row]),
});

test("getSmoothedBoxAt follows a moving face without lag, and removes the tracker's jitter", () => {
  const slice = createSlice((index) => {
    const jitter = index % 2 ? 0.02 : -0.02;
    return [0.01 * index + jitter, 0.3 - jitter, 0.2 + jitter, 0.2 + jitter];
  });
  for (let index = 12; index < FRAME_COUNT - 12; index++) {
    const box = getSmoothedBoxAt(slice, 10 + index / RATE);
    const expected = { left: 0.01 * index, top: 0.3, width: 0.2, height: 0.2 };
    for (const key in expected) assert.ok(Math.abs(box[key] - expected[key]) < 1e-3, `${key} of frame ${index}`);
  }
});

test("a face has no box outside its track or in a gap, and a gap does not pull its neighbours", () => {
  const slice = createSlice((index) => (index === 20 ? [NaN, NaN, NaN, NaN] : [0.5, 0.25, 0.125, 0.25]));
  for (const seconds of [9.9, 10.81, 12.1]) assert.equal(getSmoothedBoxAt(slice, seconds), null);
  for (const seconds of [10, 10.85, 11.99]) assert.deepEqual(getSmoothedBoxAt(slice, seconds), getBoxAt(slice, 10));
});
