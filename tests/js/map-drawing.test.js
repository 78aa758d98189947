import assert from "node:assert/strict";
import { test } from "node:test";

import { poolCells } from "../../deepfake_loc/ui/static/shared/map-drawing.js";

/** Return a slice from 10 s on, at 25 frames per second, with these `rows` of equal length. */
const createSlice = (rows) => ({
  start: 10,
  rate: 25,
  frameCount: rows[0].length,
  values: Float32Array.from(rows.flat()),
  getRow: (row) => Float32Array.from(rows[row]),
});

test("poolCells keeps a peak of one frame in the column that covers its time", () => {
  for (let peakIndex = 100; peakIndex < 900; peakIndex += 7) {
    const peakRow = Array.from({ length: 1000 }, (_, index) => Number(index === peakIndex));
    const cells = poolCells(createSlice([peakRow.map(() => 0), peakRow]), { start: 14, end: 46 }, 50);
    const column = Math.floor((10 + (peakIndex + 0.5) / 25 - cells.start) / cells.columnSeconds);
    assert.ok(cells.columnCount <= 51);
    assert.equal(cells.values.indexOf(1), cells.columnCount + column);
  }
});

test("poolCells gives NaN only to a column with no examined frame", () => {
  const cells = poolCells(createSlice([[NaN, 0.5, 0.25, NaN, NaN, NaN]]), { start: 10, end: 11 }, 3);
  assert.deepEqual([...cells.values], [0.5, 0.25, NaN]);
});
