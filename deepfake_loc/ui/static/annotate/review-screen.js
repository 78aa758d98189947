// The screen for reviewing one clip: the workspace, the clip's status, and navigation through the queue.

import { createSourcePicker } from "../check/sources.js";
import { fetchJson } from "../shared/api.js";
import { Clip, isJobActive } from "../shared/clip.js";
import { createButton, createElement, createIcon, setChildren, updateText } from "../shared/dom.js";
import { clamp, formatSpan, SHORT_TRACK_LABELS } from "../shared/format.js";
import { bindShortcuts } from "../shared/keyboard.js";
import { buildPageUrl } from "../shared/page-shell.js";
import { saveManager } from "../shared/saving/manager.js";
import { openLabelSession, SegmentEditor } from "../shared/segment-editor.js";
import { isPendingProposal, isStatusConsistent, mergeLabels } from "../shared/segments.js";
import { Workspace } from "../shared/workspace.js";
import { createGuidelinesPanel } from "./guidelines.js";
import { getLabelsPath, STATUS_LABELS } from "./queue.js";
import { ReviewSidebar } from "./review-sidebar.js";
import { SegmentTools, SNAP_MODE_LABELS } from "./segment-tools.js";
import { createKeyLabel, createShortcutDialog, defineShortcuts, STATUS_KEYS } from "./shortcuts.js";

/** @import { Shortcuts } from "../shared/keyboard.js" */
/** @import { LaneGroups } from "../shared/timeline/clip-lanes.js" */
/** @import { Lane } from "../shared/timeline/timeline.js" */
/** @import { AnnotateContext } from "./page.js" */
/** @import { SnapMode } from "./segment-tools.js" */
/** @import { ShortcutGroup } from "./shortcuts.js" */

const PLAYBACK_RATES = [0.25, 0.5, 0.75, 1, 1.25, 1.5, 2];
const CYCLING_SHORTCUTS = ["g", "l", "t"]; // Their buttons are meant to be clicked in quick succession.
const PRIORITIZED_CLIP_COUNT = 4; // The open clip and those after it are analysed first.
/** @type {{playbackRate: number, isLooping: boolean, snapMode: SnapMode}} Kept from clip to clip. */
const preferences = { playbackRate: 1, isLooping: false, snapMode: "off" };

/**
 * Open the save session for the decision of the lead `author` on `clip`. One that starts from the reviewers' agreed
 * labels has no status, so that a note or a stray edit is a draft and replaces them only once the lead finishes it.
 * @param {Clip} clip
 * @param {string} author
 */
const openDecisionSession = (clip, author) =>
  saveManager.openSession(clip, {
    path: getLabelsPath(clip.id, true),
    author,
    noun: "changes to the decision",
    /** @returns {Labels} */
    parse: ({ segments, changed, status, note, source }) => ({
      segments,
      review: { status: source === "reviews" ? "not_reviewed" : status, note },
      changed,
    }),
    // A decision becomes "no_fake" only by an explicit choice, which `overrule` confirms to the server.
    serialize: ({ segments, review }) => ({ segments, ...review, author, overrule: review.status === "no_fake" }),
    merge: mergeLabels,
  });

export class ReviewScreen {
  /** @type {Shortcuts} */
  #shortcuts = {};
  #isLeaving = false;
  #hasStarted = false;
  #hasClipState = false;
  #title = createElement("h1");
  #details = createElement("p.small");
  #message = createElement("p.message", { role: "status" });
  #announcement = createElement("p.visually-hidden", { role: "status" });
  #primaryButton = this.#createShortcutButton("Accept", "Enter", ".primary");
  #loopButton = this.#createShortcutButton("Loop", "l", ".toggle");
  #snapButton = this.#createShortcutButton("Snap", "g", ".lane-option");
  #speedButton = createButton(["Speed", createKeyLabel("<"), createKeyLabel(">")], () =>
    this.stepPlaybackRate(preferences.playbackRate === PLAYBACK_RATES.at(-1) ? -PLAYBACK_RATES.length : 1),
  );
  #statusButtons = STATUS_KEYS.map(([status, key]) => ({
    status,
    element: this.#createShortcutButton(STATUS_LABELS[status], key),
  }));

  /**
   * @param {string} clipId
   * @param {boolean} isDecision Whether to edit the lead's decision, rather than the user's own review.
   * @param {AnnotateContext} page
   */
  constructor(clipId, isDecision, page) {
    const { queue, signal, showError } = page;
    const clip = new Clip(clipId, signal, "project/clips");
    this.page = page;
    this.clip = clip;
    this.user = queue.user;
    this.row = queue.rows.find((row) => row.id === clipId);
    this.isDecision = isDecision;
    const session = isDecision
      ? openDecisionSession(clip, this.user.name)
      : openLabelSession(clip, getLabelsPath(clipId, false), this.user.name);
    // Work that was refused, as when the clip was taken back, may be accepted now.
    if (session.state === "rejected" && session.value) session.update(session.value);
    const editor = new SegmentEditor(session, signal, this.user.name);
    this.editor = editor;
    this.workspace = new Workspace(clip, editor, {
      getFindings: () => (this.isDecision ? [] : (clip.state.proposals ?? [])),
      selectLanes: (groups) => this.#selectLanes(groups),
    });
    this.tools = new SegmentTools(this.workspace, (text) => this.showMessage(text));
    /** @type {ReviewSidebar} */
    this.sidebar = new ReviewSidebar(this);
    const shortcutGroups = defineShortcuts(this);
    this.#bindShortcutGroups(shortcutGroups);
    this.shortcutDialog = createShortcutDialog(shortcutGroups);
    this.#addWorkspaceControls();
    this.element = createElement(".editor", {}, this.workspace.element, this.#announcement, this.shortcutDialog);

    clip.on("error", showError);
    clip.on("change", () => {
      showError(null);
      this.#hasClipState = true;
      this.#renderClipDetails();
      this.#renderStatus();
    });
    // A saved decision changes the clip's final labels.
    if (isDecision) session.on("state", () => session.state === "saved" && clip.pollState(), signal);
    clip.on("result", () => {
      if (this.#hasStarted && !editor.selected)
        editor.selectSegment(editor.sortedSegments.find(isPendingProposal)?.id ?? null);
    });
    editor.on("change", () => this.#renderReview());
    this.#applyPreferences();
    clip.pollState();
    this.#prioritizeUpcomingClips();
  }

  /**
   * Run the action of the shortcut `name`, as if it had been pressed.
   * @param {string} name
   */
  runShortcut(name) {
    this.#shortcuts[name]();
  }

  /**
   * Show `text` over the player, or nothing for "".
   * @param {string} text
   * @param {"refusal" | "confirmation" | "failure"} [kind] Sets how prominent the message is.
   */
  showMessage(text, kind = "refusal") {
    this.#message.dataset.kind = kind;
    setChildren(this.#message, text);
  }

  /**
   * Accept `segment` in the user's name, if it is a pending proposal.
   * @param {Segment} segment
   */
  acceptProposal(segment) {
    if (isPendingProposal(segment)) this.editor.updateSegment(segment.id, { author: this.user.name }).commit();
  }

  /**
   * Accept the selected proposal and play the next. After the last, finish the clip with the status that its segments
   * imply, unless it has a status to keep. "no_fake" is implied only by a finished analysis, and never for a decision.
   */
  acceptAndAdvance() {
    const { editor } = this;
    const { selected } = editor;
    if (selected) this.acceptProposal(selected);
    if (this.tools.playNextProposal(selected?.start)) return;
    if (this.#keepsStatus) return this.navigateTo(this.page.queue.findNextPending(this.clip.id));
    if (editor.segments.length) return this.finishReview("has_fakes");
    if (this.isDecision) return this.showMessage("Take a review that has fakes, or press 2 for no fake.");
    if (isJobActive(this.clip.state.jobs.analysis))
      return this.showMessage("The model has not finished. Press 2 for no fake.");
    if (!this.user.blind && (this.clip.analysis?.verdict ?? "inconclusive") === "inconclusive")
      return this.showMessage("The model could not judge this clip. Press 2 for no fake.");
    this.finishReview("no_fake");
  }

  /**
   * Set the clip's `status` and open the next pending clip. "has_fakes" accepts the remaining proposals and "no_fake"
   * rejects them; a status that contradicts a person's segments is refused.
   * @param {ReviewStatus} status
   */
  finishReview(status) {
    let { segments } = this.editor;
    if (status === "has_fakes")
      segments = segments.map((segment) =>
        isPendingProposal(segment) ? { ...segment, author: this.user.name } : segment,
      );
    if (status === "no_fake") segments = segments.filter((segment) => !isPendingProposal(segment));
    if (!isStatusConsistent(status, segments))
      return this.showMessage(segments.length ? "Delete your segments first, with X." : "Mark the fake first, with N.");
    this.editor.commit({ segments, status });
    if (status !== "not_reviewed") this.navigateTo(this.page.queue.findNextPending(this.clip.id));
  }

  /**
   * Open the next clip in the queue (`direction` 1) or the previous one (-1).
   * @param {number} direction
   */
  openAdjacentClip(direction) {
    const row = this.page.queue.visibleRows[this.#rowIndex + direction];
    if (row) this.navigateTo(row);
    else this.showMessage(`This is the ${direction > 0 ? "last" : "first"} clip in the queue.`);
  }

  /**
   * Open the clip in `row`, or else the queue, once the work is saved.
   * @param {QueueRow} [row]
   */
  navigateTo(row) {
    this.#runAfterSaving(() => this.clip.signal.aborted || location.assign(this.page.queue.getUrl(row)));
  }

  /** Switch between the lead's decision on this clip and their own review of it, once the work is saved. */
  toggleOwnReview() {
    const params = { ...this.page.queue.filters, clip: this.clip.id, ...(this.isDecision && { own: true }) };
    this.#runAfterSaving(() => {
      if (this.clip.signal.aborted) return;
      history.replaceState(null, "", buildPageUrl(params));
      return this.page.reloadScreen();
    });
  }

  toggleBlindMode() {
    if (this.user.kept_blind) return this.showMessage("Your lead has set blind mode.");
    this.#runAfterSaving(() =>
      fetchJson("project/preferences", "PATCH", { blind: !this.user.blind }).then(this.page.reloadScreen),
    );
  }

  toggleLooping() {
    preferences.isLooping = !preferences.isLooping;
    this.#applyPreferences();
  }

  /**
   * Move `stepCount` entries along the list of playback rates.
   * @param {number} stepCount
   */
  stepPlaybackRate(stepCount) {
    const index = PLAYBACK_RATES.indexOf(preferences.playbackRate) + stepCount;
    preferences.playbackRate = PLAYBACK_RATES[clamp(index, 0, PLAYBACK_RATES.length - 1)];
    this.#applyPreferences();
  }

  /** Switch to the next snap mode. Blind mode skips the model's peaks. */
  cycleSnapMode() {
    /** @type {SnapMode[]} */
    const modes = this.user.blind ? ["off", "frames"] : ["off", "frames", "peaks"];
    preferences.snapMode = modes[(modes.indexOf(preferences.snapMode) + 1) % modes.length];
    this.#applyPreferences();
  }

  /** The clip's final labels while a decision is open and unfinished, or else null. */
  get #standingLabels() {
    if (!this.isDecision || !this.#hasClipState || this.editor.review.status !== "not_reviewed") return null;
    return /** @type {ProjectClipState} */ (this.clip.state).final;
  }

  /** Whether Enter only moves on: the clip has a status already, or final labels that the lead has not changed. */
  get #keepsStatus() {
    const { session, review } = this.editor;
    if (review.status !== "not_reviewed") return true;
    return Boolean(this.#standingLabels) && session.state === "unedited";
  }

  /** The clip's index among the queue's visible rows, or -1. */
  get #rowIndex() {
    return this.page.queue.visibleRows.findIndex((row) => row.id === this.clip.id);
  }

  /**
   * Call `leave` once the work is saved, or the server has rejected it for good. Otherwise stay on the clip.
   * Shortcuts are disabled meanwhile, so that a key meant for the next clip never edits this one.
   * @param {() => unknown} leave
   */
  async #runAfterSaving(leave) {
    const { session } = this.editor;
    this.#isLeaving = true;
    try {
      if (session.state !== "rejected") await session.flush();
      await leave();
    } catch (error) {
      this.#isLeaving = false;
      this.showMessage(/** @type {Error} */ (error).message, "failure");
      const controller = new AbortController();
      const clearMessage = () => {
        controller.abort();
        this.showMessage("");
      };
      session.on("state", clearMessage, controller.signal);
    }
  }

  /** Apply the playback rate, looping and snap mode to the player, the tools and their buttons. */
  #applyPreferences() {
    const { playbackRate, isLooping, snapMode } = preferences;
    const { player } = this.workspace;
    player.setPlaybackRate(playbackRate);
    player.isLooping = isLooping;
    if (this.tools.snapMode !== snapMode) this.tools.setSnapMode(snapMode);
    this.#loopButton.ariaPressed = String(isLooping);
    updateText(this.#speedButton.childNodes[0], `Speed ${playbackRate}×`);
    updateText(this.#snapButton.childNodes[0], `Snap: ${SNAP_MODE_LABELS[snapMode]}`);
  }

  /** Ask the server to analyse this clip and the next few first. A failure only costs waiting time. */
  #prioritizeUpcomingClips() {
    const index = Math.max(0, this.#rowIndex);
    const rows = this.page.queue.visibleRows.slice(index, index + PRIORITIZED_CLIP_COUNT);
    const clips = rows.filter((row) => row.job === "queued").map((row) => row.id);
    if (clips.length) fetchJson("project/hurry", "POST", { clips }).catch(() => {});
  }

  /**
   * Of the models' lanes, show only the boundary probabilities, which snapping uses.
   * @param {LaneGroups} groups
   * @returns {Lane[]}
   */
  #selectLanes({ axis, visual, audio, boundaries }) {
    const lanes = [...axis, ...this.sidebar.reviewLanes, ...visual, ...audio, ...boundaries];
    return lanes.filter((lane) => !(this.user.blind && lane.isModelOutput));
  }

  /**
   * Bind every shortcut of `groups`, guarded against a locked editor and a screen that is being left.
   * @param {ShortcutGroup[]} groups
   */
  #bindShortcutGroups(groups) {
    for (const { entries, worksWhileLocked } of groups)
      for (const [name, action] of entries.flatMap(([, actions]) => Object.entries(actions)))
        this.#shortcuts[name] = (event) => {
          if (this.#isLeaving || (this.editor.isLocked && !worksWhileLocked)) return;
          this.showMessage("");
          action(event);
        };
    bindShortcuts(this.#shortcuts, this.clip.signal);
  }

  /**
   * Create a button that shows and runs the shortcut `name`. It ignores the second click of a double click, which
   * would otherwise act on the next proposal or the next clip.
   * @param {string} label
   * @param {string} name
   * @param {string} [classes]
   * @returns {HTMLButtonElement}
   */
  #createShortcutButton(label, name, classes) {
    /** @param {MouseEvent} event */
    const handleClick = (event) => {
      if (event.detail < 2 || CYCLING_SHORTCUTS.includes(name)) this.runShortcut(name);
    };
    return createButton([label, createKeyLabel(name)], handleClick, classes);
  }

  /** Add the header, the toolbar, the message and the sidebar's cards to the workspace. */
  #addWorkspaceControls() {
    const { workspace, sidebar } = this;
    const blindButton = this.#createShortcutButton("Blind", "b", ".toggle");
    blindButton.ariaPressed = String(this.user.blind);
    const editButtons = Object.entries({ Reject: "x", Split: "s", Merge: "m", Track: "t" }).map(([label, name]) =>
      this.#createShortcutButton(label, name),
    );
    const toolbar = createElement(".tools", {}, this.#primaryButton, editButtons, blindButton);
    workspace.overview.append(createElement("section.card.review-controls", {}, this.#createHeader(), toolbar));
    workspace.notices.append(this.#message);
    workspace.playbackControls.append(this.#loopButton, this.#speedButton, createSourcePicker(this.clip, workspace));
    workspace.editControls.prepend(this.#snapButton);
    workspace.tabs.addTab(
      "Review",
      createElement(".review-panels", {}, sidebar.reviewsCard, workspace.segmentList.element, sidebar.element),
    );
    const guidelines = createGuidelinesPanel(this.user);
    if (guidelines) workspace.tabs.addTab("Guidelines", guidelines);
  }

  /** Create the header with the clip's name, the status buttons and the queue navigation. */
  #createHeader() {
    const statusButtons = this.#statusButtons.map(({ element }) => element);
    const navigation = createElement(
      ".actions.navigation",
      {},
      this.#createShortcutButton("Queue", "u"),
      createElement("span.spacer"),
      createButton(createIcon("back"), () => this.runShortcut("PageUp"), ".icon", {
        ariaLabel: "Previous clip",
        title: "Page Up",
      }),
      this.#rowIndex >= 0 &&
        createElement("span.position", {}, `${this.#rowIndex + 1} of ${this.page.queue.visibleRows.length}`),
      createButton(createIcon("forward"), () => this.runShortcut("PageDown"), ".icon", {
        ariaLabel: "Next clip",
        title: "Page Down",
      }),
      this.#createShortcutButton("Keys", "?"),
    );
    return createElement(
      "header.review",
      {},
      navigation,
      createElement(".title", {}, this.#title, this.#details),
      createElement(".choices", { role: "group", ariaLabel: "Status of this clip" }, statusButtons),
    );
  }

  /** Say whose labels are open and what finishing them does, where a lead could mistake it; otherwise return "". */
  #describeRole() {
    const labels = this.#standingLabels;
    if (labels)
      return `Final as “${STATUS_LABELS[labels.status]}”, by ${labels.annotator}. Changes count once you give a status`;
    if (this.isDecision) return "You are settling this clip: your decision is final";
    return this.page.queue.opensAsDecision(this.row) ? "This is your own review, not the decision" : "";
  }

  /** Mark the clip's status among the buttons, and label the primary button with what Enter does. */
  #renderStatus() {
    const { review, segments, isLocked } = this.editor;
    const shownStatus = this.#standingLabels?.status ?? review.status;
    for (const { status, element } of this.#statusButtons) element.ariaPressed = String(status === shownStatus);
    let label = segments.length || this.isDecision ? "Done" : "No fake";
    if (this.#keepsStatus) label = "Next";
    if (segments.some(isPendingProposal)) label = "Accept";
    updateText(this.#primaryButton.childNodes[0], label);
    this.#primaryButton.disabled = isLocked;
  }

  /** Show the clip's name, and anything about its media, jobs or analysis that affects the review. */
  #renderClipDetails() {
    const { state, media, analysis } = this.clip;
    const failedJob = Object.values(state.jobs).find((job) => job.state === "failed");
    const details = [
      this.#describeRole(),
      failedJob?.message,
      !media && !failedJob && "Being prepared…",
      isJobActive(state.jobs.analysis) && "The model's proposals are on their way",
      media?.truncated && "The file is truncated",
      media && !media.has_audio && "No audio track: audio not analysed",
      analysis?.verdict === "inconclusive" && `The model's result is inconclusive. ${analysis.reason}`,
      analysis && analysis.verdict !== "inconclusive" && !state.proposals?.length && "The model proposes nothing",
    ];
    this.#title.textContent = state.name;
    this.#details.textContent = details.filter(Boolean).join(" · ");
  }

  /**
   * Reflect the review in the buttons, the queue's row and the screen reader's announcement. Start playback the first
   * time.
   */
  #renderReview() {
    const { editor, row } = this;
    const { selected, review } = editor;
    if (editor.hasStagedChanges) return;
    this.#renderStatus();
    if (editor.isLocked) return;
    if (row && !this.isDecision) row.status = review.status;
    if (row && this.isDecision && review.status !== "not_reviewed")
      Object.assign(row, { outcome: "final", decided: true });
    const suffix = selected && isPendingProposal(selected) ? ", proposed" : "";
    updateText(
      this.#announcement,
      selected ? `${SHORT_TRACK_LABELS[selected.track]} ${formatSpan(selected)}${suffix}` : "",
    );
    if (this.#hasStarted) return;
    this.#hasStarted = true;
    // The clip emits "result", which sets the proposals, later in this task.
    queueMicrotask(() => {
      if (!this.tools.playNextProposal() && editor.review.status === "not_reviewed") this.workspace.player.play();
    });
  }
}
