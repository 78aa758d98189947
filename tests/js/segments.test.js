import assert from "node:assert/strict";
import { test } from "node:test";

import { formatTime, parseTime } from "../../deepfake_loc/ui/static/shared/format.js";
import { SegmentEditor } from "../../deepfake_loc/ui/static/shared/segment-editor.js";
import { mergeLabels, parseTypedSpan } from "../../deepfake_loc/ui/static/shared/segments.js";
import { createRng, Simulation } from "./fakes.js";

const FINDING = { id: "m1", start: 0.2, end: 0.98, track: "audio", origin: "model", author: "", score: 0.9, note: "" };

/** Return an unlocked editor that shows FINDING, and the simulation that it saves to. */
async function createEditor() {
  const simulation = new Simulation({ segments: null, review: { status: "not_reviewed", note: "" } });
  const editor = new SegmentEditor(await simulation.openLoadedTab(), new AbortController().signal, "annotator");
  editor.setFindings([FINDING]);
  editor.setLocked(false);
  return { simulation, editor };
}

test("parseTime accepts decimal commas, units and clock times", () => {
  for (const text of ["2.25", "2,25", " 2.250 s", "0:02.25", "0:00:02,25", "２．２５"])
    assert.equal(parseTime(text), 2.25, text);
  assert.equal(parseTime(",5"), 0.5);
});

test("parseTime refuses what it would have to guess or round", () => {
  for (const text of ["", "two", "-1", "1e3", "1,234.5", "1.2.3", "0:75", "1:60:00", "2.2501"])
    assert.throws(() => parseTime(text), RangeError, text);
});

test("parseTime inverts formatTime", () => {
  const rng = createRng(1);
  for (let trial = 0; trial < 2000; trial++) {
    const seconds = Math.floor(rng() * 20_000_000) / 1000;
    assert.equal(parseTime(formatTime(seconds, 3)), seconds);
  }
});

test("parseTypedSpan validates the pair without clamping", () => {
  assert.throws(() => parseTypedSpan({ start: "2.2", end: "0.980" }, FINDING, 5), /start \(2.2 s\) must be before/);
  assert.throws(() => parseTypedSpan({ start: "0.200", end: "6" }, FINDING, 5), /past the end of the clip/);
  assert.deepEqual(parseTypedSpan({ start: "2.2", end: "2.6" }, FINDING, 5), { start: 2.2, end: 2.6 });
});

test("commit attributes a moved proposal to the author, and undo restores it", async () => {
  const { simulation, editor } = await createEditor();
  editor.updateSegment("m1", { end: 1.5 }).commit();
  await simulation.runUntilIdle();
  assert.deepEqual(simulation.value.segments, [
    { ...FINDING, end: 1.5, origin: "human", author: "annotator", score: null },
  ]);
  editor.undo();
  await simulation.runUntilIdle();
  assert.deepEqual(simulation.value.segments, [FINDING]);
});

test("commit resets a status that the segments contradict", async () => {
  const { editor } = await createEditor();
  editor.commit({ segments: [], status: "no_fake" });
  editor.addSegment({ track: "audio", start: 1, end: 2 }).commit();
  assert.equal(editor.review.status, "not_reviewed");
});

test("setFindings never replaces committed segments", async () => {
  const { editor } = await createEditor();
  editor.removeSegment("m1").commit();
  editor.setFindings([FINDING]);
  assert.deepEqual(editor.segments, []);
});

test("discardStagedChanges leaves the clip unedited", async () => {
  const { editor } = await createEditor();
  editor.updateSegment("m1", { start: 0 }).discardStagedChanges();
  editor.commit();
  assert.deepEqual([editor.segments, editor.isUnedited], [[FINDING], true]);
});

test("mergeLabels keeps every segment and note, and drops a status that neither version gave the result", () => {
  const createLabels = (segments, note, status = "has_fakes") => ({ segments, review: { status, note } });
  const local = createLabels([{ ...FINDING, note: "mine" }], "first");
  const sameSpans = mergeLabels(local, createLabels([{ ...FINDING, note: "theirs" }], "second"));
  assert.deepEqual(sameSpans, createLabels([{ ...FINDING, note: "theirs; mine" }], "second\n\nfirst"));
  assert.deepEqual(mergeLabels(local, createLabels([FINDING], "first, extended")).review.note, "first, extended");
  assert.equal(mergeLabels(local, createLabels([FINDING], "", "unsure")).review.status, "not_reviewed");

  const { segments, review } = mergeLabels(local, createLabels([{ ...FINDING, end: 1.5 }], ""));
  assert.deepEqual([segments.map(({ end }) => end), review.status], [[0.98, 1.5], "not_reviewed"]);
  assert.notEqual(segments[0].id, segments[1].id);
});
