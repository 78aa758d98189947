// The Check page's screen for one clip.

import { downloadFile } from "../shared/api.js";
import { confirmAndDeleteClip, isJobActive } from "../shared/clip.js";
import { createDialog, createToggle, ProgressCard } from "../shared/controls.js";
import { createButton, createElement, createIcon, createIconButton, setChildren } from "../shared/dom.js";
import { formatBytes, formatTime } from "../shared/format.js";
import { bindShortcuts } from "../shared/keyboard.js";
import { createErrorMessage } from "../shared/page-shell.js";
import { openLabelSession, SegmentEditor } from "../shared/segment-editor.js";
import { Workspace } from "../shared/workspace.js";
import { ComparisonCard } from "./comparison.js";
import { createPassageCard } from "./passage.js";
import { createNotesCard, ReportControls } from "./report.js";
import { createSourcePicker } from "./sources.js";
import { createDeclarationCard, createJobFailureCard, createSummaryCard, createSummaryDetails } from "./summary.js";
import { TranscriptCard } from "./transcript.js";

/** @import { Clip } from "../shared/clip.js" */
/** @import { Player } from "../shared/player.js" */

const FINDING_CONTEXT_SECONDS = 0.75;
const DETAIL_COOKIE = "deepfake_loc_detail"; // A cookie, because a page in a frame may be denied localStorage.
const COOKIE_MAX_AGE_SECONDS = 365 * 24 * 3600;

/**
 * Create the elements for `clip`, connect them, and start polling its state.
 * @param {Clip} clip
 * @param {ShowError} showError
 */
export function createClipScreen(clip, showError) {
  const transcript = new TranscriptCard(clip);
  const comparison = new ComparisonCard(clip);
  const editor = new SegmentEditor(openLabelSession(clip), clip.signal);
  const detailToggle = createDetailToggle((isShown) => {
    workspace.render();
    if (isShown) workspace.timeline.element.querySelector(".lane:last-child")?.scrollIntoView({ block: "nearest" });
  });
  /** @type {Workspace} */
  const workspace = new Workspace(clip, editor, {
    getFindings: () => clip.analysis?.segments ?? [],
    isLocked: () => !clip.analysis && isJobActive(clip.state.jobs.analysis),
    selectLanes: ({ axis, visual, audio, boundaries, models }) => [
      ...axis,
      ...comparison.lanes,
      ...(transcript.words.length ? [transcript.lane] : []),
      ...visual,
      ...audio,
      ...boundaries,
      ...(detailToggle.ariaPressed === "true" ? models : []),
    ],
  });
  const { player, tabs } = workspace;
  const notes = createNotesCard(clip);
  const report = new ReportControls(clip, () =>
    Promise.all([editor.session.flush(), notes.session.flush(), transcript.refreshed, comparison.waitForUpload()]),
  );
  const progress = new ProgressCard(() => clip.cancelJobs().catch(showError));
  const demonstration = createElement("p.demonstration");
  const summary = createElement(".summary");
  const summaryDetails = createElement(".summary-details");
  const detailsDialog = createDialog("About this result", summaryDetails, ".result");
  const compareButton = createButton("Compare with an original", () => comparison.chooseOriginal(), "", {
    disabled: true,
  });
  /** @param {string} kind */
  const restartJob = (kind) => clip.startJob(kind).catch(showError);

  notes.element.append(createElement(".actions", {}, report.otherButtons));
  workspace.segmentList.heading.replaceWith(createElement("p.small", {}, "Your corrections never change the verdict."));
  workspace.segmentList.element.append(...createSegmentActions(clip, editor));
  workspace.playbackControls.append(...createPlaybackToggles(player), createSourcePicker(clip, workspace));
  detailToggle.classList.add("lane-option");
  workspace.editControls.append(detailToggle);
  workspace.overview.append(
    progress.element,
    report.statusElement,
    createJobFailureCard(clip, restartJob),
    summary,
    demonstration,
  );
  workspace.notices.append(createDeclarationCard(clip), comparison.element);
  tabs.addTab("Segments", workspace.segmentList.element);
  tabs.addTab("Words", transcript.element);
  tabs.addTab("Passage", createPassageCard(clip, workspace));
  tabs.addTab("Notes", notes.element);
  tabs.addTab(
    "File",
    createProvenanceCard(clip, () => restartJob("analysis")),
  );
  bindShortcuts(workspace.shortcuts, clip.signal, () => Boolean(clip.media));

  /** @param {Segment} finding */
  const onPlay = (finding) => {
    workspace.playSpan(finding, FINDING_CONTEXT_SECONDS);
    const target = clip.media?.has_video ? player.element : workspace.timeline.element;
    target.scrollIntoView({ behavior: "smooth", block: "nearest" });
  };
  const renderSummary = () => {
    const { answer } = clip.state;
    if (!answer || !clip.analysis) return;
    const card = createSummaryCard(answer, clip.analysis.segments, {
      onPlay,
      getQuote: (finding) => transcript.getQuote(finding),
      onShowDetails: () => detailsDialog.showModal(),
      comparisonHeadline: comparison.headline,
    });
    setChildren(summary, card);
    setChildren(summaryDetails, createSummaryDetails(answer));
    compareButton.disabled = false;
  };
  let renderedSummaryKey = "";
  const renderResults = () => {
    renderSummary();
    workspace.render();
  };

  clip.on("error", showError);
  clip.on("change", () => {
    const { jobs, example, answer } = clip.state;
    showError(null);
    setChildren(demonstration, example && describeExample(example));
    if (isJobActive(jobs.analysis)) progress.showJob(jobs.analysis, "Analysing");
    else progress.showJob(jobs.preview, "Preparing playback");
    const summaryKey = JSON.stringify(answer);
    if (summaryKey !== renderedSummaryKey) renderSummary();
    renderedSummaryKey = summaryKey;
  });
  clip.on("result", renderSummary);
  transcript.on("words", renderResults);
  transcript.on("words", () => transcript.words.length && tabs.suggest(transcript.element));
  editor.on("change", () => editor.canUndo && tabs.suggest(workspace.segmentList.element));
  transcript.on("play", (span) => workspace.playSpan(span));
  comparison.on("change", renderResults);
  comparison.on("play", () => player.pause());
  player.on("time", () => transcript.highlightWordAt(player.time));
  player.on("state", () => player.isPlaying && comparison.players?.pause());
  clip.pollState();
  return [
    createClipHeader(clip, [compareButton, report.bundleButton, report.saveButton], showError),
    workspace.element,
    detailsDialog,
  ];
}

/**
 * Create the header with the clip's name, size and retention, and its buttons.
 * @param {Clip} clip
 * @param {HTMLElement[]} buttons Shown before Delete.
 * @param {ShowError} showError
 */
function createClipHeader(clip, buttons, showError) {
  const title = createElement("h1.truncate");
  const details = createElement("p.small.truncate");
  const deleteClip = async () => {
    if (await confirmAndDeleteClip(clip.state)) location.hash = "";
  };
  const deleteButton = createIconButton("trash", "Delete", () => deleteClip().catch(showError));
  deleteButton.classList.add("danger");
  deleteButton.hidden = true;
  clip.on("change", () => {
    const { state, media } = clip;
    deleteButton.hidden = false;
    title.textContent = state.example?.title ?? state.name;
    const parts = [media && formatTime(media.duration), formatBytes(state.size), describeRetention(state)];
    details.textContent = parts.filter(Boolean).join(" · ");
    for (const element of [title, details]) element.title = element.textContent;
  });
  const backLabel = "Check another clip";
  return createElement(
    "header.clip",
    {},
    createElement("a.button.icon", { href: "#", ariaLabel: backLabel, title: backLabel }, createIcon("back")),
    createElement(".title", {}, title, details),
    createElement(".actions", {}, buttons),
    deleteButton,
  );
}

/**
 * Create the error message and the buttons that export the segments or restore the findings.
 * @param {Clip} clip
 * @param {SegmentEditor} editor
 */
function createSegmentActions(clip, editor) {
  const { element: errorMessage, showError } = createErrorMessage();
  /** @param {string} suffix */
  const exportSegments = async (suffix) => {
    showError(null);
    await editor.session.flush();
    await downloadFile(`${clip.path}/export.${suffix}`);
  };
  const exportButtons = ["json", "csv"].map((suffix) =>
    createButton(`Export ${suffix.toUpperCase()}`, () => exportSegments(suffix).catch(showError)),
  );
  const restoreButton = createButton(
    "Restore the model's findings",
    () => editor.commit({ segments: editor.findings }),
    ".link",
  );
  const renderButtons = () => {
    restoreButton.hidden = editor.isUnedited || !clip.analysis;
    for (const exportButton of exportButtons) exportButton.disabled = editor.isLocked;
  };
  editor.on("change", renderButtons);
  clip.on("change", renderButtons);
  editor.session.on("state", () => showError(null), clip.signal);
  renderButtons();
  return [errorMessage, createElement(".actions", {}, exportButtons, restoreButton)];
}

/**
 * Create the Loop and Half speed toggles of `player`.
 * @param {Player} player
 */
function createPlaybackToggles(player) {
  const loopToggle = createToggle("Loop", (isOn) => {
    player.isLooping = isOn;
  });
  return [loopToggle, createToggle("Half speed", (isOn) => player.setPlaybackRate(isOn ? 0.5 : 1))];
}

/**
 * Create the toggle for the lanes of each face and each model. A cookie keeps the choice.
 * @param {(isShown: boolean) => void} onChange
 */
function createDetailToggle(onChange) {
  /** @param {boolean} isShown */
  const saveChoice = (isShown) => {
    // biome-ignore lint/suspicious/noDocumentCookie: cookieStore is unavailable when a team's server uses plain HTTP.
    document.cookie = `${DETAIL_COOKIE}=${isShown}; max-age=${COOKIE_MAX_AGE_SECONDS}; samesite=lax`;
    onChange(isShown);
  };
  return createToggle("More curves", saveChoice, document.cookie.includes(`${DETAIL_COOKIE}=true`));
}

/**
 * Say where the clip is stored and when it is deleted.
 * @param {ClipState} state
 */
function describeRetention({ folder, results: { limits } }) {
  if (!limits) return `kept on this ${folder ? "computer" : "server"} until you delete it`;
  return `deleted from this server at ${new Date(limits.expires * 1000).toLocaleTimeString([], { timeStyle: "short" })}`;
}

/**
 * Create the notice that says what was faked in a bundled example.
 * @param {Example} example
 */
function describeExample({ fakes, credit }) {
  const truth = fakes.length
    ? "We faked the spans marked “Really faked” on the timeline; the words are unchanged."
    : "We faked nothing in this clip.";
  return [createElement("b", {}, "Demonstration. "), truth, createElement("span.small", {}, credit)];
}

/**
 * Create the card with the file's provenance and the models that analysed it.
 * @param {Clip} clip
 * @param {() => unknown} onReanalyse
 */
function createProvenanceCard(clip, onReanalyse) {
  const caution = createElement("p.small");
  const list = createElement("dl");
  const reanalyseButton = createButton("Analyse again", onReanalyse, ".link");
  const header = createElement("header", {}, createElement("h3", {}, "Provenance and tags"), reanalyseButton);
  const card = createElement("section.card.record", { hidden: true }, header, caution, list);
  let renderedKey = "";
  clip.on("change", () => {
    const { record, folder } = clip.state;
    if (JSON.stringify(record) === renderedKey) return;
    renderedKey = JSON.stringify(record);
    card.hidden = false;
    reanalyseButton.hidden = !clip.analysis;
    caution.textContent = clip.state.caution;
    const rows = folder ? [...record, ["Kept in", folder]] : record;
    const items = rows.map(([term, value]) =>
      createElement("div", {}, createElement("dt.small", {}, term), createElement("dd", {}, value)),
    );
    setChildren(list, items);
  });
  return card;
}
