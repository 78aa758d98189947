// Builds a clip's report from the latest saved work, and downloads one of its files.

import { downloadFile, fetchJson } from "../shared/api.js";
import { sleep } from "../shared/async.js";
import { isJobActive } from "../shared/clip.js";
import { ProgressCard } from "../shared/controls.js";
import { createElement } from "../shared/dom.js";
import { createErrorMessage } from "../shared/page-shell.js";
import { saveManager } from "../shared/saving/manager.js";

/** @import { Clip } from "../shared/clip.js" */

const AWAITED_JOB_LABELS = {
  analysis: "the analysis",
  passage: "the passage",
  transcript: "the words",
  compare: "the comparison",
};
const POLL_MS = 250;

export class ReportDownloader {
  #skipsWaiting = false;
  #error = createErrorMessage();
  #buildProgress = new ProgressCard(() => this.clip.cancelJobs().catch(this.showError));
  #waitProgress = new ProgressCard(() => {
    this.#skipsWaiting = true;
  }, "Save it now");
  showError = this.#error.showError;
  statusElement = createElement(
    "div",
    {},
    this.#waitProgress.element,
    this.#buildProgress.element,
    this.#error.element,
  );

  /**
   * @param {Clip} clip
   * @param {() => Promise<unknown>} flushInputs Resolves when the server has all that the report shows.
   */
  constructor(clip, flushInputs) {
    this.clip = clip;
    this.flushInputs = flushInputs;
    saveManager.on("change", () => saveManager.state === "saved" && this.showError(null), clip.signal);
  }

  /**
   * Build the report and download its file `fileName`. Resolves to whether the download has started.
   * @param {"report.html" | "report.zip" | "timeline.png" | "evidence.zip"} fileName
   */
  async downloadReport(fileName) {
    this.showError(null);
    try {
      await this.flushInputs();
      await this.#waitForJobs();
      if (this.clip.signal.aborted) return false;
      this.#buildProgress.show("Making the report…");
      this.statusElement.scrollIntoView({ behavior: "smooth", block: "nearest" });
      await this.flushInputs();
      const job = await this.#runReportJob();
      if (job.state === "failed") throw new Error(`The report could not be made. ${job.message}`);
      if (job.state !== "done") return false;
      const path = `${this.clip.path}/report/${fileName}`;
      // A bundle holds the whole clip, so the browser streams it to disk instead of the page buffering it.
      if (fileName === "evidence.zip") createElement("a", { href: `/api/${path}`, download: "" }).click();
      else await downloadFile(path);
      return true;
    } catch (error) {
      this.showError(/** @type {Error} */ (error));
      return false;
    } finally {
      this.#waitProgress.hide();
      this.#buildProgress.hide();
    }
  }

  /** Wait for the jobs whose output the report shows, unless the user skips that or leaves the clip. */
  async #waitForJobs() {
    this.#skipsWaiting = false;
    while (!this.#skipsWaiting && !this.clip.signal.aborted) {
      /** @type {ClipState} */
      const { jobs, results } = await fetchJson(this.clip.path);
      const active = Object.entries(AWAITED_JOB_LABELS).find(([kind]) => isJobActive(jobs[kind]));
      if (!active || results.non_media) break;
      this.#waitProgress.show(`The report is waiting for ${active[1]}…`);
      await sleep(POLL_MS);
    }
    this.#waitProgress.hide();
  }

  /**
   * Run the report job and resolve to its final state. A job that is already active may have read older inputs, so
   * it is left to finish first.
   */
  async #runReportJob() {
    await this.#waitForReportJob();
    await fetchJson(`${this.clip.path}/report`, "POST");
    return this.#waitForReportJob();
  }

  /** @returns {Promise<Job>} */
  async #waitForReportJob() {
    for (;;) {
      const { jobs } = await fetchJson(this.clip.path);
      if (!isJobActive(jobs.report)) return jobs.report;
      await sleep(POLL_MS);
    }
  }
}
