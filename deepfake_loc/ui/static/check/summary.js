// The model's verdict with its details, the file's own declarations, and the card that explains a missing verdict.

import { isJobActive } from "../shared/clip.js";
import { createList } from "../shared/controls.js";
import { createButton, createElement, createIcon, setChildren } from "../shared/dom.js";
import { formatSpan, TRACK_LABELS } from "../shared/format.js";

/** @import { Clip } from "../shared/clip.js" */

const MAX_INITIAL_FINDINGS = 3;
const MAX_QUOTE_CHARACTERS = 60;
const GENERAL_NOTE_PREFIX = "A plain cut"; // Every result has this note, so only the details show it.

/**
 * @typedef {object} SummaryOptions
 * @property {(finding: Segment) => void} onPlay
 * @property {(finding: Segment) => string} getQuote Returns the words spoken in a finding.
 * @property {() => void} onShowDetails
 * @property {string} [comparisonHeadline] Shown below the verdict, unless the comparison is the card's headline.
 */

/**
 * Create the card with the verdict of `summary`, its `findings` and its key error rate. A person's corrections never
 * change it. If a comparison found edits, the headline, the color and the icon are the comparison's.
 * @param {Summary} summary
 * @param {Segment[]} findings
 * @param {SummaryOptions} options
 */
export function createSummaryCard(summary, findings, options) {
  const { comparisonHeadline, onShowDetails } = options;
  const differs = summary.differs_from_original;
  const outcome = differs ? "differs" : summary.verdict;
  const findingList = createFindingList(summary, findings, options);
  return createElement(
    `section.card.answer.${outcome}`,
    { role: "status" },
    createElement("h2", {}, createIcon(outcome), summary.headline),
    !differs && findingList,
    // Under a comparison's headline, `meaning` introduces the model's findings, which are not its differences.
    createElement("p", {}, differs && findings.length ? summary.meaning : summary.caveat),
    differs && findingList,
    summary.key_error_rate && createElement("p.key-error-rate", {}, emphasizePercentages(summary.key_error_rate)),
    comparisonHeadline &&
      !differs &&
      createElement("p.compared", {}, createElement("b", {}, "Compared with an original: "), `${comparisonHeadline}.`),
    createLimitList(summary),
    createButton(["What was examined, all error rates, next steps", createIcon("forward")], onShowDetails, ".link"),
  );
}

/**
 * List what limits the verdict of this clip: each track that has another verdict or was examined only in part, the
 * result's notes on the clip, and the model's blind spots.
 * @param {Summary} summary
 */
function createLimitList(summary) {
  const trackLines = summary.tracks.flatMap((track) => {
    const title = createElement("b", {}, `${getTrackTitle(track, summary)}: `);
    if (summary.differs_from_original || track.verdict !== summary.verdict)
      return [[title, `${track.label.toLowerCase()}. ${track.reason}`]];
    const isPartial = track.verdict === "no_signs_found" && track.unexamined.length > 0;
    return isPartial ? [[title, `${track.examined.toLowerCase()}.`]] : [];
  });
  const clipNotes = summary.notes.filter((note) => !note.startsWith(GENERAL_NOTE_PREFIX));
  const items = [...trackLines, ...clipNotes, ...summary.blind_spots].map((line) => createElement("li", {}, line));
  return createElement("ul.limits.small", {}, items);
}

/**
 * Split `text` into strings and bold percentages.
 * @param {string} text
 */
const emphasizePercentages = (text) =>
  text.split(/([\d.]+%)/).map((part, index) => (index % 2 ? createElement("b", {}, part) : part));

/**
 * Create a button for each of `findings`. A long list shows its first few until the user asks for all.
 * @param {Summary} summary
 * @param {Segment[]} findings
 * @param {SummaryOptions} options
 */
function createFindingList(summary, findings, { onPlay, getQuote }) {
  const buttons = findings.map((finding, index) => {
    const characters = [...getQuote(finding)];
    const quote =
      characters.slice(0, MAX_QUOTE_CHARACTERS).join("") + (characters.length > MAX_QUOTE_CHARACTERS ? "…" : "");
    const strength = `${summary.strengths[index].toLowerCase()} signs`;
    const label = [
      createIcon("play"),
      createElement("b", {}, formatSpan(finding)),
      createElement("span", {}, [TRACK_LABELS[finding.track], finding.source, strength].filter(Boolean).join(" · ")),
      quote && createElement("q", { dir: "auto" }, quote),
    ];
    return createButton(label, () => onPlay(finding), ".finding", {
      title: `Score ${finding.score?.toFixed(3) ?? "unknown"}`,
    });
  });
  const list = createElement(".findings", {}, buttons.slice(0, MAX_INITIAL_FINDINGS));
  if (buttons.length > MAX_INITIAL_FINDINGS)
    list.append(createButton(`Show all ${buttons.length}`, () => setChildren(list, buttons), ".link"));
  return list;
}

/**
 * Return the title of `track`, which says under a comparison's headline that its verdict is on synthesis.
 * @param {TrackSummary} track
 * @param {Summary} summary
 */
const getTrackTitle = ({ title }, summary) => (summary.differs_from_original ? `${title} synthesis` : title);

/**
 * Create the long form of `summary`: each track's coverage and error rates, the next steps and the notes.
 * @param {Summary} summary
 */
export const createSummaryDetails = (summary) => [
  createElement("p", {}, createElement("b", {}, `${summary.headline}. `), summary.meaning),
  createElement(
    ".tracks",
    {},
    summary.tracks.map((track) => createTrackColumn({ ...track, title: getTrackTitle(track, summary) })),
  ),
  createElement("div", {}, createElement("h3", {}, "What to do next"), createList("ol", summary.next_steps)),
  createList("ul.notes.small", summary.notes),
];

/**
 * Create the card for what the metadata of `clip` declares about generated content. It is hidden without any.
 * @param {Clip} clip
 */
export function createDeclarationCard(clip) {
  const list = createElement("div");
  const title = createElement("h3", {}, "A claim in the file's metadata, not part of the verdict");
  const card = createElement(
    "section.card.declarations",
    { hidden: true },
    createIcon("tag"),
    createElement("div", {}, title, list),
  );
  clip.on("change", () => {
    const { declarations } = clip.state;
    card.hidden = !declarations.length;
    const paragraphs = declarations.map((text) => createElement("p", {}, text));
    if (list.textContent !== declarations.join("")) setChildren(list, paragraphs);
  });
  return card;
}

/**
 * Create the column with one track's verdict, coverage and error rates.
 * @param {TrackSummary} track
 */
function createTrackColumn(track) {
  const errorRates = track.error_rates.map(([rate, description]) =>
    createElement("li", {}, createElement("b", {}, rate), ` ${description}`),
  );
  return createElement(
    ".track",
    {},
    createElement("h3", {}, track.title, createElement(`span.badge.${track.verdict}`, {}, track.label)),
    [track.reason, track.examined].map((text) => text && createElement("p", {}, text)),
    track.unexamined.map((text) => createElement("p.small", {}, `Not examined, ${text}`)),
    createElement("ul", {}, errorRates),
    track.measured_on && createElement("p.small", {}, track.measured_on),
  );
}

/**
 * Describe the failed or cancelled job that leaves a clip without a result or playback, or return null.
 * @param {ClipState} state
 */
function describeJobFailure({ jobs: { analysis, preview }, answer }) {
  const earlierResult = answer ? " The result below is the earlier one." : "";
  if (analysis?.state === "failed")
    return { kind: "analysis", title: "This clip could not be analysed", text: analysis.message + earlierResult };
  if (analysis?.state === "cancelled")
    return {
      kind: "analysis",
      title: "Analysis cancelled",
      text: earlierResult || "There is no result for this clip.",
    };
  if (isJobActive(analysis)) return null;
  if (preview?.state === "failed")
    return { kind: "preview", title: "This clip cannot be played", text: preview.message };
  if (preview?.state === "cancelled")
    return {
      kind: "preview",
      title: "Preparing playback was cancelled",
      text: "The player and the timeline may be incomplete.",
    };
  return null;
}

/**
 * Create the card that reports a failed or cancelled job of `clip`.
 * @param {Clip} clip
 * @param {(kind: string) => unknown} onRetry
 */
export function createJobFailureCard(clip, onRetry) {
  const card = createElement("section.card.job-failure");
  let renderedKey = "";
  clip.on("change", () => {
    const failure = describeJobFailure(clip.state);
    if (JSON.stringify(failure) === renderedKey) return;
    renderedKey = JSON.stringify(failure);
    if (!failure) return setChildren(card);
    const retryButton = createButton("Try again", () => onRetry(failure.kind));
    card.classList.toggle("failed", clip.state.jobs[failure.kind].state === "failed");
    setChildren(
      card,
      createElement("h2", {}, failure.title),
      createElement("p", { role: "alert" }, failure.text),
      retryButton,
    );
  });
  return card;
}
