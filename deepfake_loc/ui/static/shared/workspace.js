// The player, timeline, map and segment list of one clip, kept in sync.

import { BoundaryMap, MAP_HINT } from "./boundary-map.js";
import { createDialog } from "./controls.js";
import { createButton, createElement, createIconButton, updateText } from "./dom.js";
import { FaceCrop } from "./face-crop.js";
import { formatSpan, roundToMillisecond } from "./format.js";
import { createTransportBar, Player } from "./player.js";
import { SegmentList } from "./segment-list.js";
import { isSameSpan } from "./segments.js";
import { Tabs } from "./tabs.js";
import { ClipLanes } from "./timeline/clip-lanes.js";
import { Timeline } from "./timeline/timeline.js";
import { Viewport } from "./timeline/viewport.js";

/** @import { Clip } from "./clip.js" */
/** @import { Shortcuts } from "./keyboard.js" */
/** @import { SegmentEditor } from "./segment-editor.js" */
/** @import { LaneGroups } from "./timeline/clip-lanes.js" */
/** @import { Lane } from "./timeline/timeline.js" */

export const NEW_SEGMENT_SECONDS = 0.5;
const AUTO_SCROLL_MARGIN_SECONDS = 0.25;
const CONTROLS_HINT =
  "Space plays, and ← → step a frame. Ctrl + wheel zooms. Click to seek, or drag on the ruler. " +
  "Drag across the video, the audio or a curve to select a range.";

/**
 * @typedef {object} WorkspaceOptions
 * @property {(groups: LaneGroups) => Lane[]} selectLanes Chooses and orders the lanes to show.
 * @property {() => Segment[]} getFindings Returns the segments that an unedited clip starts with.
 * @property {() => boolean} [isLocked] Whether to block editing although the saved labels have loaded.
 */

/**
 * Create the button that toggles full screen for a `clip` with video. The whole document goes full screen, and the
 * style sheet enlarges the player, so that a failed save stays visible and the next clip opens in full screen too.
 * @param {Clip} clip
 */
function createFullScreenButton(clip) {
  const toggleFullScreen = () =>
    document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen();
  const button = createIconButton("fullscreen", "Full screen", toggleFullScreen);
  clip.on("change", () => {
    button.hidden = !document.fullscreenEnabled || !clip.media?.has_video;
  });
  return button;
}

/** Construct it before `clip.pollState()`. The page fills the empty elements and `tabs`, and binds `shortcuts`. */
export class Workspace {
  viewport = new Viewport();
  /** At the top of the side column, above `tabs`. */
  overview = createElement(".overview-cards");
  tabs = new Tabs();
  /** Above the player. */
  notices = createElement(".notices");
  /** In the transport bar, after the clock. */
  playbackControls = createElement(".actions.playback");
  /** @type {TrackSpan | null} A highlighted span that is not a segment. */
  #markedSpan = null;
  #addButton = createButton("", (event) => event.detail > 1 || this.#addSegment());
  #undoButton = createIconButton("undo", "Undo", () => this.editor.undo());
  #redoButton = createIconButton("redo", "Redo", () => this.editor.redo());
  #options;
  #lanes;
  #stage;

  /**
   * @param {Clip} clip
   * @param {SegmentEditor} editor
   * @param {WorkspaceOptions} options
   */
  constructor(clip, editor, options) {
    this.clip = clip;
    this.editor = editor;
    this.#options = options;
    this.player = new Player(clip);
    this.timeline = new Timeline(this.viewport, clip.signal);
    this.map = new BoundaryMap(clip, this.timeline);
    /** @param {TrackSpan} span */
    const onPlay = (span) => this.playSpan(span);
    this.#lanes = new ClipLanes(clip, editor, { onPlay, onSeek: (seconds) => this.#deselectAndSeek(seconds) });
    this.segmentList = new SegmentList(clip, editor, onPlay);
    this.player.element.append(new FaceCrop(this.player).element);
    this.editControls = createElement(".actions.edit", {}, this.#addButton, this.#undoButton, this.#redoButton);
    const transportBar = createTransportBar(this.player, this.timeline, [this.playbackControls, this.editControls]);
    transportBar.zoomControls.append(
      createIconButton("info", "How to read the timeline", () => this.#showGuide()),
      createFullScreenButton(clip),
    );
    this.#stage = createElement(
      ".workspace-stage",
      { hidden: true },
      createElement(".viewers", {}, this.player.element, this.map.element),
      createElement(
        "section.card.timeline-card",
        {},
        transportBar.element,
        createElement(".timeline-scroll", {}, this.timeline.element),
      ),
    );
    this.element = createElement(
      ".clip-workspace",
      {},
      createElement("aside", {}, this.overview, this.tabs.element),
      createElement(".workspace-main", {}, this.notices, this.#stage),
    );

    const deleteSelected = () => editor.removeSegment(editor.selectedId).commit();
    /** @type {Shortcuts} */
    this.shortcuts = {
      ...transportBar.shortcuts,
      Delete: deleteSelected,
      Backspace: deleteSelected,
      Escape: () => this.#markSpan(null),
      "Ctrl+z": () => editor.undo(),
      "Ctrl+Shift+z": () => editor.redo(),
      "Ctrl+y": () => editor.redo(),
    };

    clip.on("change", () => this.render());
    clip.on("result", () => {
      editor.setFindings(options.getFindings());
      this.#lanes.invalidateModelLanes();
      this.render();
    });
    this.map.on("branch", () => this.render());
    this.map.on("select", onPlay);
    this.timeline.selectsRanges = true;
    this.timeline.on("select", (span) => this.#markSpan(span));
    this.timeline.on("seek", (seconds) => this.player.seek(seconds));
    this.player.on("time", () => this.#scrollWithPlayhead());
    editor.on("change", () => this.#renderSelection());
    editor.session.on("replace", () => this.render(), clip.signal);
  }

  /** The selected segment, or else the highlighted span, or null. */
  get selectedSpan() {
    return this.editor.selected ?? this.#markedSpan;
  }

  /**
   * Bring `control` of the side column into view, and focus it.
   * @param {HTMLElement} control
   */
  async focusControl(control) {
    if (document.fullscreenElement) await document.exitFullscreen();
    this.tabs.reveal(control);
    control.focus();
  }

  /**
   * Focus a field in the row of the selected segment.
   * @param {"startInput" | "noteInput"} fieldName
   */
  async focusSegmentField(fieldName) {
    const input = this.segmentList.getSelectedField(fieldName);
    if (!input) return;
    if (fieldName === "startInput") input.select();
    await this.focusControl(input);
  }

  /**
   * Select the segment on `span`, or else highlight `span`, and play it.
   * @param {TrackSpan} span
   * @param {number} [contextSeconds] Added on each side.
   */
  playSpan(span, contextSeconds = 0) {
    const { segments } = this.editor;
    const segment = segments.find((other) => other === span) ?? segments.find((other) => isSameSpan(other, span));
    if (segment) this.editor.selectSegment(segment.id);
    else this.#markSpan(span);
    this.viewport.revealSpan(span);
    this.player.play(span, contextSeconds);
  }

  /**
   * Show the `passages` that were analysed by themselves in a lane of their own.
   * @param {AnalysedPassage[]} passages
   */
  showPassages(passages) {
    this.#lanes.setPassages(passages);
    this.render();
  }

  /** Update the duration, the editing lock and the lanes, once the clip's media is known. */
  render() {
    const { media } = this.clip;
    if (!media) return;
    this.#stage.hidden = false;
    this.element.classList.toggle("has-media", true);
    this.element.classList.toggle("has-video", media.has_video);
    this.viewport.setDuration(media.duration);
    this.editor.setLocked(this.editor.session.state === "loading" || Boolean(this.#options.isLocked?.()));
    this.timeline.setLanes(this.#options.selectLanes(this.#lanes.getGroups(this.map.branch)));
  }

  /**
   * Return a span of the default length that starts at `seconds`, shifted to fit in the clip.
   * @param {number} seconds
   * @returns {TrackSpan}
   */
  getDefaultSpan(seconds) {
    const { duration } = this.viewport;
    const start = Math.max(0, Math.min(seconds, duration - NEW_SEGMENT_SECONDS));
    const end = Math.min(start + NEW_SEGMENT_SECONDS, duration);
    return { track: this.clip.media?.has_audio ? "audio" : "visual", start, end };
  }

  /** @param {TrackSpan | null} span */
  #markSpan(span) {
    this.#markedSpan = span;
    this.editor.selectSegment(null);
  }

  /** @param {number} seconds */
  #deselectAndSeek(seconds) {
    this.#markSpan(null);
    this.player.seek(seconds);
  }

  /** Add a segment on the highlighted span, or else at the playhead. If that span has one already, select it. */
  #addSegment() {
    const { track, start, end } = this.#markedSpan ?? this.getDefaultSpan(this.player.time);
    const span = { track, start: roundToMillisecond(start), end: roundToMillisecond(end) };
    const existing = this.editor.segments.find((segment) => isSameSpan(segment, span));
    if (existing) this.editor.selectSegment(existing.id);
    else this.editor.addSegment(span).commit();
  }

  /** Highlight the selection in the timeline and the map, and update the edit buttons. */
  #renderSelection() {
    const { editor } = this;
    if (editor.selected) this.#markedSpan = null;
    this.timeline.markSpan(this.selectedSpan);
    this.map.markSpan(this.selectedSpan);
    this.timeline.requestRedraw(Object.values(this.#lanes.segmentLanes));
    if (editor.hasStagedChanges) return;
    updateText(this.#addButton, this.#markedSpan ? `Add ${formatSpan(this.#markedSpan)}` : "Add segment");
    this.#addButton.disabled = editor.isLocked;
    this.#undoButton.disabled = !editor.canUndo;
    this.#redoButton.disabled = !editor.canRedo;
  }

  /** Open a dialog that explains each lane that is shown, and the controls. */
  #showGuide() {
    const explainedLanes = this.timeline.lanes.filter((lane) => lane.hint);
    const entries = [...Map.groupBy(explainedLanes, (lane) => lane.hint)].map(([hint, lanes]) => [
      lanes.map((lane) => lane.label).join(", "),
      hint,
    ]);
    const mapEntries = this.map.branch ? [["Boundary map", MAP_HINT]] : [];
    const rows = [...entries, ...mapEntries, ["Controls", CONTROLS_HINT]].map(([term, text]) =>
      createElement("div", {}, createElement("dt", {}, term), createElement("dd", {}, text)),
    );
    const dialog = createDialog("How to read the timeline", createElement("dl", {}, rows), ".guide");
    dialog.onclose = () => dialog.remove();
    this.element.append(dialog);
    dialog.showModal();
  }

  /** Advance the viewport when playback crosses its end, but not if the user has panned away from the playhead. */
  #scrollWithPlayhead() {
    const { viewport, player } = this;
    const overshoot = player.time - viewport.end;
    if (player.isPlaying && overshoot > 0 && overshoot < AUTO_SCROLL_MARGIN_SECONDS) viewport.setRange(player.time);
  }
}
