// Comparison of the clip with its original: the upload, the differences and the two players.

import { fetchJson } from "../shared/api.js";
import { coalesceCalls } from "../shared/async.js";
import { isJobActive } from "../shared/clip.js";
import { createList, ProgressCard } from "../shared/controls.js";
import { createButton, createElement, createIcon, setChildren } from "../shared/dom.js";
import { Emitter } from "../shared/emitter.js";
import { formatSpan, formatTime, TRACK_LABELS } from "../shared/format.js";
import { createErrorMessage } from "../shared/page-shell.js";
import { createSpanLane } from "../shared/timeline/segment-lanes.js";
import { Uploader } from "../shared/uploader.js";
import { getSideSpan, SideBySidePlayers } from "./side-by-side.js";

/** @import { Clip } from "../shared/clip.js" */
/** @import { Lane } from "../shared/timeline/timeline.js" */

/**
 * Describe what the active comparison job is doing.
 * @param {OriginalState | null} original
 */
function describeActivity(original) {
  if (original?.replacement)
    return `Comparing with ${original.replacement}… Until that succeeds, ${original.name} stays the original.`;
  return original?.comparison ? "Preparing the original for playback…" : "Comparing with the original…";
}

/** Emits "change" when `lanes` and `headline` change, and "play" when one of its players starts. */
export class ComparisonCard extends Emitter {
  /** @type {Lane[]} One for each track, so that no difference hides another. */
  lanes = [];
  /** @type {string | undefined} */
  headline;
  /** @type {SideBySidePlayers | null} */
  players = null;
  /** @type {OriginalState | null} */
  #original = null;
  #renderedKey = "";
  #error = createErrorMessage();
  #card = createElement("section.card.comparison", { hidden: true });
  #progress = new ProgressCard(() => this.clip.cancelJobs().catch(this.#error.showError));
  #uploader;

  /** @param {Clip} clip */
  constructor(clip) {
    super();
    this.clip = clip;
    this.path = `${clip.path}/original`;
    this.#uploader = new Uploader(this.path, () => clip.refreshState(), this.#error.showError);
    this.element = createElement(
      ".comparison-area",
      {},
      this.#uploader.progress.element,
      this.#progress.element,
      this.#error.element,
      this.#card,
    );
    clip.signal.addEventListener("abort", () => this.#uploader.cancelUpload());
    clip.on("change", this.#refreshComparison);
  }

  /** Open the file dialog for an original. */
  chooseOriginal() {
    this.#uploader.maxBytes = this.clip.state.most_bytes;
    this.#uploader.input.click();
  }

  /** Resolve once no original is being uploaded, and the clip's state shows the job that an upload started. */
  waitForUpload() {
    return this.#uploader.waitUntilIdle();
  }

  /** Fetch the comparison, and update the progress, the card and the players' sources. */
  #refreshComparison = coalesceCalls(async () => {
    const { clip } = this;
    const job = clip.state.jobs.compare;
    if (job) this.#original = await fetchJson(this.path).catch(() => this.#original);
    else this.#original = null;
    if (clip.signal.aborted) return;
    const original = this.#original;
    if (isJobActive(job)) this.#progress.show(describeActivity(original), job.total ? job.seconds / job.total : 0);
    else this.#progress.hide();
    const failure = job?.state === "failed" ? job.message : job?.state === "cancelled" ? "It was cancelled." : "";
    const key = JSON.stringify([original?.name, original?.comparison, failure]);
    if (key !== this.#renderedKey) this.#render(original, failure);
    this.#renderedKey = key;
    const { preview } = clip.state.results;
    this.players?.setSources([
      preview?.whole && `/api/${clip.path}/media/${preview.playable}`,
      original?.playable && `/api/${this.path}/media?${original.comparison?.original.sha256}`,
    ]);
  });

  /**
   * Rebuild the players, the lanes and the card.
   * @param {OriginalState | null} original
   * @param {string} failure Why the job stopped, or "".
   */
  #render(original, failure) {
    const comparison = original?.comparison;
    const summary = original?.answer;
    this.players?.pause();
    this.players = comparison?.pieces.length ? new SideBySidePlayers(comparison, this.clip.signal) : null;
    this.players?.on("play", () => this.emit("play"));
    this.lanes = Object.keys(TRACK_LABELS).flatMap((track) => {
      const differences = comparison?.segments.filter((difference) => difference.track === track) ?? [];
      return differences.length ? [createSpanLane("Unlike the original", differences)] : [];
    });
    this.headline = summary?.headline;
    this.emit("change");
    this.#card.hidden = !original || !(comparison || failure);
    if (!original || this.#card.hidden) return setChildren(this.#card);

    /**
     * @param {string} title
     * @param {string[]} texts
     */
    const createSection = (title, texts) =>
      texts.length && [createElement("h3", {}, title), createList("ul.small", texts)];
    const items =
      summary && comparison?.segments.map((difference, index) => this.#createItem(difference, summary.titles[index]));
    const heading = items?.length ? "Differences from the original" : summary?.headline;
    const failureSubject = original.playable
      ? `The new file was not used, so this is still the comparison with ${original.name}`
      : "The original cannot be played";
    const description = createElement(
      ".comparison-summary",
      {},
      createElement("h2", {}, heading ?? "The clips could not be compared"),
      !summary && createElement("p.error", { role: "alert" }, failure),
      summary && !items?.length && createElement("p", {}, summary.meaning),
      summary && [
        failure && createElement("p.error", { role: "alert" }, `${failureSubject}. ${failure}`),
        createElement("ol.differences", {}, items),
        createSection("Re-upload changes, which are not edits", summary.changes),
        createSection("Not compared", summary.uncompared),
      ],
    );
    const removeOriginal = () =>
      fetchJson(this.path, "DELETE").then(() => this.clip.pollState(), this.#error.showError);
    const retention = createElement("span", {}, `Original: ${original.name}. It is deleted with the clip.`);
    const footer = createElement(
      "footer.small",
      {},
      comparison && createElement("p", {}, comparison.notes.join(" ")),
      createElement(".actions", {}, retention, createButton("Remove it now", removeOriginal, ".link")),
    );
    setChildren(this.#card, description, this.players?.element, footer);
  }

  /**
   * Create the list item of `difference`, with a button that plays it in each file.
   * @param {Difference} difference
   * @param {string} title
   */
  #createItem(difference, title) {
    const buttons = ["This clip", "Original"].map((label, side) => {
      const span = getSideSpan(difference, side);
      const time = span.start === span.end ? `at ${formatTime(span.start)}` : formatSpan(span);
      const play = () => {
        this.players?.playDifference(difference, side);
        this.players?.element.scrollIntoView({ behavior: "smooth", block: "nearest" });
      };
      return createButton([createIcon("play"), label, createElement("b", {}, time)], play, ".difference");
    });
    const heading = createElement(
      "p",
      {},
      createElement("b", {}, title),
      createElement("span.small", {}, ` ${difference.note}`),
    );
    return createElement("li", {}, heading, createElement(".actions", {}, buttons));
  }
}
