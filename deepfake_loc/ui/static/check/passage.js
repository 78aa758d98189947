// The card that analyses one passage of a clip by itself, and lists the results.

import { downloadFile, fetchJson } from "../shared/api.js";
import { isJobActive } from "../shared/clip.js";
import { createField, ProgressCard } from "../shared/controls.js";
import { createButton, createElement, createIcon, setChildren } from "../shared/dom.js";
import { clamp, formatSpan, formatTime, parseTime, TRACK_LABELS } from "../shared/format.js";
import { createErrorMessage } from "../shared/page-shell.js";

/** @import { Clip } from "../shared/clip.js" */
/** @import { Workspace } from "../shared/workspace.js" */

/** @typedef {Span & {key: string, segments: Segment[], answer: Summary}} PassageResult */

const MIN_PASSAGE_SECONDS = 1;
const FINDING_CONTEXT_SECONDS = 0.75;
const HINT = "Select a span on the timeline, zoom in, or type its times. The whole clip's result stays as it is.";
const SELECTION_CAVEAT = "Each passage that you try is another chance of a false alarm. The report lists them all.";

/**
 * Create the card for `clip`. Its fields follow the selection or the visible range of `workspace`.
 * @param {Clip} clip
 * @param {Workspace} workspace
 */
export function createPassageCard(clip, workspace) {
  const path = `${clip.path}/passages`;
  const { element: errorMessage, showError } = createErrorMessage();
  const fields = createRangeFields(workspace);
  const submitButton = createElement("button.primary", { type: "submit", disabled: true }, "Analyse passage");
  const form = createElement("form.passage-form", { ariaLabel: "Passage" }, fields.elements, submitButton);
  const progress = new ProgressCard(() => clip.cancelJobs().catch(showError));
  const resultList = createElement(".passage-results");

  let requestId = 0;
  /** @type {Set<string> | undefined} */
  let renderedKeys;
  const refreshResults = async () => {
    const currentId = ++requestId;
    /** @type {PassageResult[]} */
    const results = await fetchJson(path);
    if (currentId !== requestId) return;
    workspace.showPassages(results);
    const elements = results.map((result) =>
      createResult(result, workspace, {
        onDownload: () => downloadFile(`${path}/${result.key}.json`).catch(showError),
        onRemove: () => fetchJson(`${path}/${result.key}`, "DELETE").then(refreshResults).catch(showError),
      }),
    );
    setChildren(resultList, elements, results.length > 0 && createElement("p.small", {}, SELECTION_CAVEAT));
    const newIndex = results.findIndex(({ key }) => renderedKeys?.has(key) === false);
    elements[newIndex]?.scrollIntoView({ block: "nearest" });
    renderedKeys = new Set(results.map(({ key }) => key));
  };

  let renderedJobState = "";
  const submitPassage = async () => {
    showError(null);
    await fetchJson(path, "POST", fields.readSpan());
    renderedJobState = "submitted"; // The job may end before the next poll.
    await clip.pollState();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    submitPassage().catch(showError);
  };
  clip.on("change", () => {
    const job = clip.state.jobs.passage;
    submitButton.disabled = !clip.media?.duration || isJobActive(job);
    progress.showJob(job, "Analysing");
    if (!job || job.state === renderedJobState) return;
    renderedJobState = job.state;
    if (job.state === "failed") showError(new Error(job.message));
    refreshResults().catch(showError);
  });
  const hint = createElement("p.small", {}, HINT);
  return createElement("section.card.passage", {}, hint, form, errorMessage, progress.element, resultList);
}

/**
 * Create the From and To fields. Typed times are kept until the selection of `workspace` changes.
 * @param {Workspace} workspace
 */
function createRangeFields(workspace) {
  const { viewport, editor } = workspace;
  const [startInput, endInput] = [0, 1].map(() => createElement("input", { required: true, autocomplete: "off" }));
  let isTyped = false;
  let followedSelectionKey = "";
  const followWorkspace = () => {
    const selection = workspace.selectedSpan;
    const selectionKey = selection ? formatSpan(selection) : "";
    if (selection && selectionKey !== followedSelectionKey) isTyped = false;
    followedSelectionKey = selectionKey;
    if (isTyped) return;
    const { start, end } = widenSpan(selection ?? viewport, viewport.duration);
    startInput.value = formatTime(start);
    endInput.value = formatTime(end);
  };
  for (const input of [startInput, endInput]) {
    input.oninput = () => {
      isTyped = true;
    };
  }
  editor.on("change", followWorkspace);
  viewport.on("change", followWorkspace);
  return {
    elements: [createField("From", startInput), createField("To", endInput)],
    readSpan: () => ({ start: parseTime(startInput.value), end: parseTime(endInput.value) }),
  };
}

/**
 * Return `span`, widened around its centre to the shortest passage that can be analysed in a clip of `duration`.
 * @param {Span} span
 * @param {number} duration
 */
function widenSpan({ start, end }, duration) {
  if (end - start >= MIN_PASSAGE_SECONDS) return { start, end };
  const latestStart = Math.max(0, duration - MIN_PASSAGE_SECONDS);
  const widenedStart = Math.floor(100 * clamp((start + end - MIN_PASSAGE_SECONDS) / 2, 0, latestStart)) / 100;
  return { start: widenedStart, end: widenedStart + MIN_PASSAGE_SECONDS };
}

/**
 * Create the element for one passage's `result`, whose findings play in `workspace`.
 * @param {PassageResult} result
 * @param {Workspace} workspace
 * @param {{onDownload: () => unknown, onRemove: () => unknown}} actions
 */
function createResult(result, workspace, { onDownload, onRemove }) {
  const { answer, segments } = result;
  const findingButtons = segments.map((finding, index) => {
    const details = [TRACK_LABELS[finding.track], finding.source, `${answer.strengths[index].toLowerCase()} signs`];
    const label = [
      createIcon("play"),
      createElement("b", {}, formatSpan(finding)),
      createElement("span", {}, details.filter(Boolean).join(" · ")),
    ];
    return createButton(label, () => workspace.playSpan(finding, FINDING_CONTEXT_SECONDS), ".passage-finding");
  });
  const unexamined = answer.tracks.filter((track) => track.reason).map((track) => `${track.title}: ${track.reason}`);
  const limits = [answer.caveat, answer.key_error_rate, ...answer.blind_spots, ...unexamined].filter(Boolean);
  return createElement(
    `article.passage-result.${answer.verdict}`,
    { ariaLabel: `Passage ${formatSpan(result)}` },
    createElement("h3", {}, answer.headline),
    findingButtons,
    createElement("p.small", {}, limits.join(" ")),
    createElement(
      ".actions",
      {},
      createButton("Download result", onDownload, ".link"),
      createButton("Remove", onRemove, ".link"),
    ),
  );
}
