// The clip's transcript, as a card and as a lane. It is requested once the analysis is done.

import { fetchJson } from "../shared/api.js";
import { isJobActive } from "../shared/clip.js";
import { ProgressCard } from "../shared/controls.js";
import { createButton, createElement, setChildren } from "../shared/dom.js";
import { Emitter } from "../shared/emitter.js";
import { filterOverlapping } from "../shared/segments.js";
import { getSpanBounds } from "../shared/timeline/drawing.js";

/** @import { Clip } from "../shared/clip.js" */
/** @import { Lane, Surface } from "../shared/timeline/timeline.js" */

const WORD_PADDING_SECONDS = 0.1; // Whisper's end times tend to be early.
const LINE_HEIGHT_PX = 24;
const MIN_TEXT_SCALE = 0.6; // A word may be condensed to this fraction of its width to fit its box.
const CAUTION = "Click a word to play it. Whisper makes mistakes: listen before you quote.";

/** Emits "words" when `words` changes, and "play" with the TrackSpan of a clicked word. */
export class TranscriptCard extends Emitter {
  /** @type {Word[]} */
  words = [];
  /** Resolves once the clip's state shows the transcript job, if one is to run. */
  refreshed = Promise.resolve();
  /** @type {HTMLElement[]} */
  #wordElements = [];
  /** @type {HTMLElement | undefined} */
  #highlightedElement;
  /** @type {string | undefined} */
  #lastJobState;
  #isDownloading = false;
  #body = createElement("div");

  /** @param {Clip} clip */
  constructor(clip) {
    super();
    this.clip = clip;
    this.path = `${clip.path}/transcript`;
    const progress = new ProgressCard(() => clip.cancelJobs().catch((error) => clip.emit("error", error)));
    this.element = createElement("section.card.transcript", { hidden: true }, progress.element, this.#body);
    this.lane = createWordLane(this);
    clip.on("result", () => this.#queueRefresh());
    clip.on("change", () => {
      const job = clip.state.jobs.transcript;
      progress.showJob(job, this.#isDownloading && !job?.total ? "Downloading the model" : "Transcribing");
      if (job?.state !== this.#lastJobState) this.#queueRefresh();
      this.#lastJobState = job?.state;
    });
  }

  /**
   * Return the flagged words that an audio `finding` overlaps, as one string.
   * @param {Segment} finding
   */
  getQuote(finding) {
    if (finding.track === "visual" || finding.source) return ""; // The transcript is of the default mix.
    const flaggedWords = filterOverlapping(this.words, finding).filter((word) => word.suspect);
    return flaggedWords
      .map((word) => word.text)
      .join("")
      .trim();
  }

  /** @param {Word} word */
  playWord({ start, end }) {
    const paddedEnd = Math.min(end + WORD_PADDING_SECONDS, this.clip.media?.duration ?? end);
    this.emit("play", { start, end: paddedEnd, track: "audio" });
  }

  /**
   * Highlight the word that is spoken at `seconds`, and scroll the card to it.
   * @param {number} seconds
   */
  highlightWordAt(seconds) {
    const element = this.#wordElements[this.words.findIndex(({ start, end }) => start <= seconds && seconds < end)];
    if (element === this.#highlightedElement) return;
    this.#highlightedElement?.classList.remove("current");
    element?.classList.add("current");
    this.#highlightedElement = element;
    const container = element?.parentElement;
    if (!container) return;
    const offset = element.offsetTop - container.scrollTop;
    if (offset < 0 || offset > container.clientHeight - LINE_HEIGHT_PX)
      container.scrollTop = element.offsetTop - LINE_HEIGHT_PX;
  }

  #queueRefresh() {
    this.refreshed = this.refreshed.then(() => this.#refreshTranscript());
  }

  /** Fetch the transcript's state, then show the words, start the job, or offer to start it. */
  async #refreshTranscript() {
    const { clip } = this;
    if (!clip.analysis?.media.has_audio) return;
    /** @type {TranscriptState | null} */
    const transcript = await fetchJson(this.path).catch(() => null);
    const job = clip.state.jobs.transcript;
    if (!transcript || clip.signal.aborted) return;
    this.element.hidden = transcript.state === "off";
    if (transcript.state === "done") this.#renderWords(transcript);
    else if (transcript.state === "ready" && !job) await this.#startJob(false);
    else setChildren(this.#body, !isJobActive(job) && this.#createStartPrompt(transcript, job));
  }

  /**
   * Start transcribing, and resolve once the clip's state shows the job.
   * @param {boolean} allowDownload Whether the model may be downloaded.
   */
  async #startJob(allowDownload) {
    this.#isDownloading = allowDownload;
    try {
      await fetchJson(`${this.path}?download=${allowDownload}`, "POST");
      setChildren(this.#body);
      await this.clip.refreshState();
    } catch (error) {
      const retryButton = createButton("Try again", () => this.#startJob(allowDownload));
      setChildren(this.#body, createElement("p.error", {}, /** @type {Error} */ (error).message), retryButton);
    }
  }

  /**
   * Create the button that starts transcribing, with any download notice and the last job's error.
   * @param {TranscriptState} transcript
   * @param {Job | undefined} job
   */
  #createStartPrompt({ state, model, megabytes }, job) {
    const failure = job?.state === "failed" && createElement("p.error", {}, `No transcript. ${job.message}`);
    if (state !== "download") return [failure, createButton("Transcribe", () => this.#startJob(false))];
    const size = megabytes ? ` (${megabytes} MB)` : "";
    const notice = `To show the words, the app must download ${model}${size} from huggingface.co, once. Nothing of your clip is sent, and all else works without it.`;
    return [
      createElement("p.small", {}, notice),
      failure,
      createButton("Download and transcribe", () => this.#startJob(true)),
    ];
  }

  /**
   * Show each word as a clickable element, marked if it overlaps a finding.
   * @param {TranscriptState} transcript
   */
  #renderWords({ words, language }) {
    this.words = words;
    this.#wordElements = words.map((word) =>
      createElement(word.suspect ? "mark" : "span", { onclick: () => this.playWord(word) }, word.text.trim()),
    );
    const paragraph = createElement("p.words", { dir: "auto", lang: language });
    for (const [index, word] of words.entries())
      paragraph.append(word.text.match(/^\s*/)?.[0] ?? "", this.#wordElements[index]);
    const legend = words.some((word) => word.suspect) ? "Marked words overlap a finding in the audio. " : "";
    setChildren(
      this.#body,
      words.length && paragraph,
      createElement("p.small", {}, words.length ? legend + CAUTION : "No words were recognised."),
    );
    this.emit("words");
  }
}

/**
 * Create the lane that shows each word of `transcript` at its time, and plays it on a click.
 * @param {TranscriptCard} transcript
 * @returns {Lane}
 */
function createWordLane(transcript) {
  /**
   * @param {PointerEvent} event
   * @param {Surface} surface
   */
  const findWord = (event, surface) => {
    const time = surface.eventToTime(event);
    return filterOverlapping(transcript.words, { start: time, end: time }).at(0);
  };
  return {
    label: "Words",
    height: 22,
    draw(surface) {
      const { context, height, getColor } = surface;
      for (const word of filterOverlapping(transcript.words, surface.viewport)) {
        const { left, width } = getSpanBounds(surface, word, 1);
        const boxWidth = Math.max(width - 1, 1);
        context.fillStyle = getColor(word.suspect ? "finding" : "neutral");
        context.globalAlpha = word.suspect ? 0.3 : 1;
        context.fillRect(left, 2, boxWidth, height - 4);
        context.globalAlpha = 1;
        if (word.suspect) context.fillRect(left, height - 4, boxWidth, 2);
        context.fillStyle = getColor("ink");
        const text = word.text.trim();
        const maxTextWidth = width - 3;
        if (width > 8 && context.measureText(text).width * MIN_TEXT_SCALE < maxTextWidth)
          context.fillText(text, left + 1, height / 2 + 1, maxTextWidth);
      }
    },
    getHover(event, surface) {
      const word = findWord(event, surface);
      return word ? { cursor: "pointer", tooltip: word.text.trim() } : {};
    },
    getGesture(downEvent, surface) {
      const word = findWord(downEvent, surface);
      return { onClick: () => word && transcript.playWord(word) };
    },
  };
}
