// The review screen's keyboard shortcuts, and the dialog that lists them.

import { createDialog } from "../shared/controls.js";
import { createElement } from "../shared/dom.js";
import { FRAME_SECONDS } from "../shared/format.js";
import { STATUS_LABELS } from "./queue.js";

/** @import { Shortcuts } from "../shared/keyboard.js" */
/** @import { ReviewScreen } from "./review-screen.js" */

/** @type {[ReviewStatus, string][]} */
export const STATUS_KEYS = [
  ["has_fakes", "1"],
  ["no_fake", "2"],
  ["unsure", "3"],
  ["not_reviewed", "4"],
];
export const COPY_REVIEW_KEYS = ["5", "6", "7", "8", "9"];
/** @type {Record<string, string>} */
const KEY_LABELS = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", PageUp: "Page Up", PageDown: "Page Down" };
const FINE_NUDGE_SECONDS = 0.01;
const WIDE_CONTEXT_SECONDS = 1.5;
const ZOOM_MARGIN_SECONDS = 0.3;

/** @typedef {[description: string, actions: Shortcuts]} ShortcutEntry */
/** @typedef {{title: string, entries: ShortcutEntry[], worksWhileLocked?: boolean}} ShortcutGroup */

/**
 * Wrap `action` to ignore auto-repeat, so that a held key cannot review clips that were never played, or add many segments.
 * @param {() => unknown} action
 * @returns {Shortcuts[string]}
 */
const ignoreRepeat = (action) => (event) => event?.repeat || action();

/**
 * Define every shortcut of `screen` with its description.
 * @param {ReviewScreen} screen
 * @returns {ShortcutGroup[]}
 */
export function defineShortcuts(screen) {
  const { workspace, tools, editor, sidebar } = screen;
  const { player, viewport } = workspace;
  /** @param {(segment: Segment) => unknown} action */
  const bindSelected = (action) => () =>
    editor.selected ? action(editor.selected) : screen.showMessage("Select a segment first, with J or K.");
  /** @param {string[]} names */
  const pickShared = (...names) => Object.fromEntries(names.map((name) => [name, workspace.shortcuts[name]]));
  /**
   * @param {string} label
   * @param {Edge | "whole"} part
   * @param {string} earlierKey
   * @param {string} laterKey
   * @returns {ShortcutEntry[]}
   */
  const defineNudges = (label, part, earlierKey, laterKey) => {
    /** @param {number} seconds */
    const bindNudge = (seconds) => bindSelected((segment) => tools.nudgeSegment(segment, part, seconds));
    return [
      [
        `${label} a frame earlier, later`,
        { [earlierKey]: bindNudge(-FRAME_SECONDS), [laterKey]: bindNudge(FRAME_SECONDS) },
      ],
      [
        "The same, by 10 ms",
        {
          [`Shift+${earlierKey}`]: bindNudge(-FINE_NUDGE_SECONDS),
          [`Shift+${laterKey}`]: bindNudge(FINE_NUDGE_SECONDS),
        },
      ],
    ];
  };
  /** @param {number} seconds */
  const seekAndReveal = (seconds) => {
    player.seek(seconds);
    viewport.revealTime(player.time);
  };
  /** @param {number} fraction */
  const panBy = (fraction) => viewport.setRange(viewport.start + fraction * viewport.length);
  const rejectSelected = ignoreRepeat(bindSelected((segment) => tools.rejectSegment(segment)));
  const zoomToSelected = bindSelected(({ start, end }) =>
    viewport.setRange(start - ZOOM_MARGIN_SECONDS, end - start + 2 * ZOOM_MARGIN_SECONDS),
  );
  const openNextClip = () => screen.openAdjacentClip(1);
  const openPreviousClip = () => screen.openAdjacentClip(-1);
  /** @type {ShortcutEntry[]} */
  const statusEntries = STATUS_KEYS.map(([status, key]) => [
    STATUS_LABELS[status] + (status === "not_reviewed" ? "" : ", and on to the next clip"),
    { [key]: ignoreRepeat(() => screen.finishReview(status)) },
  ]);
  if (screen.isDecision) {
    const actions = Object.fromEntries(COPY_REVIEW_KEYS.map((key, index) => [key, () => sidebar.copyReview(index)]));
    statusEntries.push(["Take the first, second… review", actions]);
  }
  return [
    {
      title: "Review",
      entries: [
        [
          "Accept and move on; the last one finishes the clip",
          { Enter: ignoreRepeat(() => screen.acceptAndAdvance()) },
        ],
        ["Accept, and stay", { a: bindSelected((segment) => screen.acceptProposal(segment)) }],
        ["Reject or delete", { x: rejectSelected, Delete: rejectSelected, Backspace: rejectSelected }],
        [
          "Play the next, previous segment",
          { j: () => tools.playAdjacentSegment(1), k: () => tools.playAdjacentSegment(-1) },
        ],
        ...statusEntries,
        [
          "Note on the segment, the clip",
          {
            c: bindSelected(() => workspace.focusSegmentField("noteInput")),
            "Shift+c": () => workspace.focusControl(sidebar.noteInput),
          },
        ],
        ["Undo, redo", pickShared("Ctrl+z", "Ctrl+Shift+z", "Ctrl+y")],
      ],
    },
    {
      title: "Edit",
      entries: [
        ["New segment at the playhead", { n: ignoreRepeat(() => tools.createSegment()) }],
        [
          "Start, end at the playhead",
          {
            i: ignoreRepeat(() => tools.setEdgeAtPlayhead("start")),
            o: ignoreRepeat(() => tools.setEdgeAtPlayhead("end")),
          },
        ],
        ...defineNudges("Start", "start", "q", "w"),
        ...defineNudges("End", "end", "e", "r"),
        ...defineNudges("Whole segment", "whole", "d", "f"),
        ["Type its times", { y: bindSelected(() => workspace.focusSegmentField("startInput")) }],
        ["Split at the playhead", { s: ignoreRepeat(bindSelected((segment) => tools.splitSegment(segment))) }],
        ["Merge with the next", { m: ignoreRepeat(bindSelected((segment) => tools.mergeSegment(segment))) }],
        ["Audio, video or both", { t: bindSelected((segment) => tools.cycleTrack(segment)) }],
        ["Snap to frames, to the model's peaks, or not", { g: () => screen.cycleSnapMode() }],
        ["Add the model's proposals", { v: () => tools.addProposals() }],
        ["Select nothing, or leave a field", { Escape: () => editor.selectSegment(null) }],
      ],
    },
    {
      title: "Play and zoom",
      entries: [
        ["Play or pause", pickShared(" ")],
        [
          "Play the segment, with context",
          {
            p: bindSelected((segment) => tools.playSegment(segment, 0)),
            "Shift+p": bindSelected((segment) => tools.playSegment(segment, WIDE_CONTEXT_SECONDS)),
          },
        ],
        [
          "Play its start, its end",
          {
            ",": bindSelected((segment) => tools.playEdge(segment, "start")),
            ".": bindSelected((segment) => tools.playEdge(segment, "end")),
          },
        ],
        ["Loop", { l: () => screen.toggleLooping() }],
        ["Slower, faster", { "<": () => screen.stepPlaybackRate(-1), ">": () => screen.stepPlaybackRate(1) }],
        ["A frame back, on", pickShared("ArrowLeft", "ArrowRight")],
        [
          "A second back, on",
          {
            "Shift+ArrowLeft": () => seekAndReveal(player.time - 1),
            "Shift+ArrowRight": () => seekAndReveal(player.time + 1),
          },
        ],
        ["To the start, the end", { Home: () => seekAndReveal(0), End: () => seekAndReveal(viewport.duration) }],
        ["Zoom in, out", pickShared("+", "=", "-")],
        ["Zoom to the segment", { z: zoomToSelected }],
        ["Show the whole clip", pickShared("0")],
        ["Pan on, back", { h: () => panBy(0.5), "Shift+h": () => panBy(-0.5) }],
      ],
    },
    {
      title: "Clips",
      worksWhileLocked: true,
      entries: [
        ["Next clip", { PageDown: openNextClip, "Shift+j": openNextClip }],
        ["Previous clip", { PageUp: openPreviousClip, "Shift+k": openPreviousClip }],
        ["Up to the queue", { u: () => screen.navigateTo() }],
        ["Blind mode", { b: () => screen.toggleBlindMode() }],
        ["Set the proposals' threshold", { "Shift+t": () => workspace.focusControl(sidebar.thresholdInput) }],
        [
          "Import, export this clip",
          { "Shift+i": () => sidebar.importInput.click(), "Shift+o": () => sidebar.exportLabels() },
        ],
        ["These keys", { "?": () => screen.shortcutDialog.showModal() }],
      ],
    },
  ];
}

/**
 * Create the `kbd` element for the shortcut `name`, showing "Shift+ArrowLeft" as "Shift+←".
 * @param {string} name
 */
export function createKeyLabel(name) {
  const label = name.replace(/\w+$|^ $/, (key) => KEY_LABELS[key] ?? key[0].toUpperCase() + key.slice(1));
  return createElement("kbd", {}, label);
}

/**
 * Create the dialog that lists the shortcuts of `groups`.
 * @param {ShortcutGroup[]} groups
 */
export function createShortcutDialog(groups) {
  const sections = groups.map(({ title, entries }) => {
    const rows = entries.map(([description, actions]) =>
      createElement(
        "div",
        {},
        createElement("dt", {}, Object.keys(actions).map(createKeyLabel)),
        createElement("dd", {}, description),
      ),
    );
    return createElement("section", {}, createElement("h3", {}, title), createElement("dl", {}, rows));
  });
  return createDialog("Keys", createElement(".groups", {}, sections), ".shortcuts");
}
