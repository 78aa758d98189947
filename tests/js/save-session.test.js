import assert from "node:assert/strict";
import { test } from "node:test";

import { createRng, DOCUMENT_ID, drainMicrotasks, Simulation } from "./fakes.js";

const mergeTokens = (local, remote) => [...new Set([...remote, ...local])];

/** Return a simulation, and a tab whose value ["mine"] conflicts with the server's ["theirs"]. */
async function createConflict() {
  const simulation = new Simulation();
  const session = await simulation.openLoadedTab();
  (await simulation.openLoadedTab()).update(["theirs"]);
  await simulation.runUntilIdle();
  session.update(["mine"]);
  await simulation.runUntilIdle();
  return { simulation, session };
}

test("update stores a draft at once and removes it when saved", async () => {
  const simulation = new Simulation();
  const session = await simulation.openLoadedTab();
  assert.equal(session.state, "unedited");
  session.update(["a"]);
  assert.deepEqual([session.state, session.isDirty, simulation.storage.length], ["saving", true, 1]);
  await simulation.runUntilIdle();
  assert.deepEqual([session.state, simulation.value, simulation.storage.length], ["saved", ["a"], 0]);
});

test("a lost response is no conflict, even if the tab closes after a further edit", async () => {
  const simulation = new Simulation();
  const session = await simulation.openLoadedTab();
  session.update(["a"]);
  await simulation.runEvent("lost response");
  await simulation.runEvent();
  assert.equal(session.state, "offline");
  await assert.rejects(session.flush(), /must be saved first/);
  session.update(["a", "b"]);
  session.closeTab();
  const reopened = await simulation.openLoadedTab();
  assert.deepEqual([reopened.state, simulation.value], ["saved", ["a", "b"]]);
});

test("an undo is sent if the undone value may have reached the server", async () => {
  const simulation = new Simulation();
  const session = await simulation.openLoadedTab();
  const original = session.value;
  session.update(["a"]);
  await simulation.runEvent("lost response");
  session.update(original);
  assert.ok(session.isDirty);
  await simulation.runUntilIdle();
  assert.deepEqual([simulation.revision, simulation.value], [2, []]);
});

test("a save in one tab keeps another tab's draft", async () => {
  const simulation = new Simulation();
  const offlineTab = await simulation.openLoadedTab();
  const onlineTab = await simulation.openLoadedTab();
  offlineTab.update(["offline"]);
  offlineTab.closeTab();
  await simulation.runEvent("lost request");
  onlineTab.update(["online"]);
  await simulation.runUntilIdle();
  const reopened = await simulation.openLoadedTab();
  assert.deepEqual([reopened.state, reopened.isRecovered, reopened.value], ["conflict", true, ["offline"]]);
  assert.deepEqual(simulation.value, ["online"]);
});

for (const [choice, resolveConflict, expected] of [
  ["keepLocal", (session) => session.keepLocal(), ["mine"]],
  ["keepLocal with a merge", (session) => session.keepLocal(mergeTokens), ["theirs", "mine"]],
  ["discardLocal", (session) => session.discardLocal(), ["theirs"]],
]) {
  test(`${choice} resolves a conflict`, async () => {
    const { simulation, session } = await createConflict();
    assert.deepEqual([session.state, simulation.value], ["conflict", ["theirs"]]);
    resolveConflict(session);
    await simulation.runUntilIdle();
    assert.deepEqual([session.state, session.value, simulation.value], ["saved", expected, expected]);
    assert.equal(simulation.storage.length, 0);
  });
}

test("discardLocal keeps an edit that is made while it reads", async () => {
  const { simulation, session } = await createConflict();
  session.discardLocal();
  session.update(["mine", "newer"]);
  await simulation.runUntilIdle();
  assert.deepEqual([session.state, session.value], ["conflict", ["mine", "newer"]]);
});

test("a rejected value is kept without retries until the next update", async () => {
  const simulation = new Simulation();
  const session = await simulation.openLoadedTab();
  session.update(["invalid"]);
  await simulation.runEvent(422);
  await simulation.runUntilIdle();
  assert.deepEqual([session.state, simulation.value, simulation.storage.length], ["rejected", [], 1]);
  session.update(["valid"]);
  await simulation.runUntilIdle();
  assert.deepEqual([session.state, simulation.value], ["saved", ["valid"]]);
});

test("load recovers a draft of release 0.3.0 and skips a malformed one", async () => {
  const simulation = new Simulation();
  const work = { segments: [], review: { status: "no_fake", note: "clean" } };
  simulation.storage.setItem(`deepfake-loc unsaved ${DOCUMENT_ID}`, JSON.stringify({ revision: 0, work }));
  simulation.storage.setItem(`deepfake-loc draft 1-2-3 ${DOCUMENT_ID}`, "{");
  const session = await simulation.openLoadedTab();
  assert.deepEqual([session.state, simulation.value, simulation.storage.length], ["saved", work, 1]);
});

test("update saves when storage is full", async () => {
  const simulation = new Simulation();
  simulation.storage.setItem = () => {
    throw new DOMException("full", "QuotaExceededError");
  };
  (await simulation.openLoadedTab()).update(["a"]);
  await simulation.runUntilIdle();
  assert.deepEqual(simulation.value, ["a"]);
});

test("two tabs that close at random, over a failing network, lose no edit", async () => {
  const faults = [undefined, undefined, undefined, "lost request", "lost response", 503];
  const seenStates = new Set();
  for (let seed = 1; seed <= 200; seed++) {
    const rng = createRng(seed);
    const chooseIndex = (length) => Math.floor(rng() * length);
    const simulation = new Simulation();
    const tabs = [simulation.openTab(), simulation.openTab()];
    const typedTokens = [];
    for (let step = 0; step < 120; step++) {
      const tabIndex = chooseIndex(tabs.length);
      const tab = tabs[tabIndex];
      const action = rng();
      if (action < 0.2 && tab.state !== "loading") {
        typedTokens.push(step);
        tab.update([...tab.value, step]);
      } else if (action < 0.25) {
        tab.closeTab();
        tabs[tabIndex] = simulation.openTab();
      } else if (action < 0.35 && tab.state === "conflict") {
        tab.keepLocal(mergeTokens).catch(() => {});
      } else if (simulation.events.length) {
        await simulation.runEvent(faults[chooseIndex(faults.length)], chooseIndex(simulation.events.length));
      }
      await drainMicrotasks();
      for (const { state, value, isDirty } of tabs) {
        seenStates.add(state);
        assert.equal(isDirty, !["loading", "unedited", "saved"].includes(state), `seed ${seed}: ${state}`);
        if (state === "saved") assert.ok(new Set(value).isSubsetOf(new Set(simulation.value)), `seed ${seed}`);
      }
    }
    for (const tab of tabs) tab.closeTab();
    const lastTab = await simulation.openLoadedTab();
    while (lastTab.state === "conflict") {
      lastTab.keepLocal(mergeTokens);
      await simulation.runUntilIdle();
    }
    assert.deepEqual(new Set(simulation.value), new Set(typedTokens), `seed ${seed}`);
    assert.equal(simulation.storage.length, 0, `seed ${seed}`);
  }
  assert.deepEqual(seenStates, new Set(["loading", "unedited", "saving", "saved", "offline", "conflict"]));
});
