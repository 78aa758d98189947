// The intermediate outputs of both models on one clip. The server decodes the spans of each viewport.

import { downloadFile, encodeQuery, fetchJson } from "../shared/api.js";
import { coalesceCalls } from "../shared/async.js";
import { confirmAndDeleteClip, isJobActive } from "../shared/clip.js";
import { createTable, ProgressCard } from "../shared/controls.js";
import { createButton, createElement, createIconButton, setChildren } from "../shared/dom.js";
import { formatCount, formatTime } from "../shared/format.js";
import { bindShortcuts } from "../shared/keyboard.js";
import { createTransportBar, Player } from "../shared/player.js";
import { Plot } from "../shared/plot.js";
import { Timeline } from "../shared/timeline/timeline.js";
import { Viewport } from "../shared/timeline/viewport.js";
import { createClipHeader } from "./clip-header.js";
import { createImportControls } from "./imports.js";
import { createInspectionLanes } from "./inspection-lanes.js";
import { InspectionSettings } from "./inspection-settings.js";
import { getBranchTrack, MIN_FIGURE_WIDTH_PX, selectTruth } from "./lanes.js";
import { createFindingTables, createSpanRows } from "./span-tables.js";

/** @import { Clip } from "../shared/clip.js" */
/** @import { Lane } from "../shared/timeline/timeline.js" */
/** @import { ViewSpans } from "./inspection-lanes.js" */
/** @import { OutputSelection } from "./inspection-settings.js" */
/** @import { ResearchContext } from "./page.js" */

const MAX_LISTED_SPANS = 5;

export class InspectionScreen {
  /** @type {TrackSpan[] | null} */
  #truth = null;
  /** @type {ViewSpans | null} */
  #spans = null;
  /** @type {Lane[]} */
  #spanLanes = [];
  #wasJobActive = false;
  #viewport = new Viewport();
  #title = createElement("h1");
  #details = createElement("p.small");
  #failureCard = createElement("section.card.job-failure");
  #spanTables = createElement(".panel");
  #exportButtons = createElement(".actions");
  #progress = new ProgressCard(() => this.clip.cancelJobs().catch(this.page.showError));
  #settings;
  #player;
  #timeline;
  #plot;
  #mapCard;
  #layout;

  /**
   * @param {Clip} clip
   * @param {ResearchContext} page
   */
  constructor(clip, page) {
    this.clip = clip;
    this.page = page;
    this.path = `research/${clip.path}`;
    this.#settings = new InspectionSettings(page.view);
    this.#player = new Player(clip);
    this.#timeline = new Timeline(this.#viewport, clip.signal);
    this.#plot = new Plot({
      label: "Boundary-matching maps",
      getPath: () => {
        const { selection } = this.#settings;
        return selection?.branch ? this.#getFigurePath(selection, "maps.json", {}) : null;
      },
      signal: clip.signal,
      showError: page.showError,
      minWidthPx: MIN_FIGURE_WIDTH_PX,
      onClick: ({ customdata: [start], y: duration }) => this.#playSpan({ start, end: start + duration }),
    });
    const mapHint = createElement("p.small", {}, "A cell is a span. Point at it for its factors, or click to play it.");
    const mapHeader = createElement("header", {}, createElement("h2", {}, "Boundary-matching map"), mapHint);
    this.#mapCard = createElement("section.card", {}, mapHeader, this.#plot.element);
    const transportBar = createTransportBar(this.#player, this.#timeline);
    const hint = createElement("p.small.hint", {}, "Ctrl + wheel zooms · Space plays · click a span to play it");
    const sidebar = createElement(
      "aside",
      {},
      createElement("section.card", {}, this.#player.element, transportBar.element),
      this.#settings.element,
      createElement("section.card.panel", {}, createElement("h2", {}, "Spans in view"), this.#spanTables),
      createElement("section.card.panel", {}, createElement("h2", {}, "Export"), this.#exportButtons),
    );
    const stage = createElement("section.card.stage", {}, this.#timeline.element, hint);
    const mainColumn = createElement(".panel", {}, this.#mapCard, stage);
    this.#layout = createElement(".inspection", { hidden: true }, mainColumn, sidebar);
    const imports = createImportControls(this.path, this.#loadInspection, page.showError);
    const deleteClip = () =>
      confirmAndDeleteClip(clip.state).then((isDeleted) => isDeleted && location.assign(page.backUrl), page.showError);
    const actions = [imports.buttons, createIconButton("trash", "Delete", deleteClip)];
    const header = createClipHeader([this.#title, this.#details], actions, page);
    this.elements = [header, imports.status, this.#progress.element, this.#failureCard, this.#layout];

    this.#settings.on("select", () => this.#renderSelection());
    this.#settings.on("decode", this.#decodeSpans);
    this.#viewport.on("change", this.#decodeSpans);
    this.#viewport.on("change", this.#plot.render);
    this.#timeline.on("seek", (seconds) => {
      this.#timeline.markSpan(null);
      this.#player.seek(seconds);
    });
    bindShortcuts(transportBar.shortcuts, clip.signal, () => !this.#layout.hidden);
    clip.on("error", page.showError);
    clip.on("change", () => this.#renderJob());
    clip.on("result", () => this.#renderLanes());
    this.#startJob();
  }

  /** Ask the server to run each checkpoint on the clip, and poll the job. */
  #startJob() {
    fetchJson(this.path, "POST").then(() => this.clip.pollState(), this.page.showError);
  }

  /** Show the job's progress or failure, and reload the outputs when it starts or ends. */
  #renderJob() {
    const { name, jobs } = this.clip.state;
    const job = jobs.inside;
    this.#title.textContent = this.page.view.params.name ?? name;
    this.#progress.showJob(job, "Running the models");
    const failure = job?.state === "failed" ? job.message : job?.state === "cancelled" && "The run was cancelled.";
    setChildren(
      this.#failureCard,
      failure && [createElement("p", { role: "alert" }, failure), createButton("Try again", () => this.#startJob())],
    );
    this.#timeline.requestRedraw();
    if (!this.#settings.selection || this.#wasJobActive !== isJobActive(job)) this.#loadInspection();
    this.#wasJobActive = isJobActive(job);
  }

  /** Fetch the finished checkpoints and the truth, keeping the current selection. */
  #loadInspection = coalesceCalls(async () => {
    /** @type {Inspection | undefined} */
    const inspection = await fetchJson(this.path).catch(this.page.showError);
    if (!inspection?.checkpoints.length || this.clip.signal.aborted) return;
    if (!this.#settings.selection) {
      this.#viewport.setDuration(inspection.checkpoints[0].duration);
      this.page.view.bindViewport(this.#viewport);
    }
    this.#truth = inspection.truth;
    this.#settings.setInspection(inspection);
    this.#plot.invalidate();
  });

  /** Show the selected checkpoints and branch. */
  #renderSelection() {
    const { selection } = this.#settings;
    if (!selection) return;
    const { duration, key } = selection.checkpoint;
    const truth = this.#truth;
    const truthText = truth
      ? `truth: ${truth.length ? formatCount(truth.length, "fake span") : "genuine"}`
      : "truth not known";
    this.#details.textContent = `${formatTime(duration)} · ${truthText} · weights ${key}`;
    this.#layout.hidden = false;
    this.#mapCard.hidden = !selection.branch;
    this.#renderExportButtons(selection);
    this.#viewport.setDuration(duration);
    this.#renderLanes();
    this.#decodeSpans();
    this.#plot.render();
  }

  /**
   * Create a download button for the arrays, and for each figure that `selection` has data for.
   * @param {OutputSelection} selection
   */
  #renderExportButtons(selection) {
    const { checkpoint, overlay, branch } = selection;
    /**
     * @param {string} label
     * @param {string} name
     */
    const createFigureButton = (label, name) =>
      createButton(`${label} SVG`, () =>
        downloadFile(this.#getFigurePath(selection, `${name}.svg`)).catch(this.page.showError),
      );
    const archiveUrl = `/api/${this.path}/checkpoints/${checkpoint.key}/inside.npz`;
    setChildren(
      this.#exportButtons,
      createElement("a.button", { href: archiveUrl, download: "" }, "Arrays .npz"),
      branch && ["Maps", "Directions", "Branches"].map((label) => createFigureButton(label, label.toLowerCase())),
      checkpoint.tracer_lanes.length && createFigureButton("T3-Tracer", "tracer"),
      createFigureButton("Systems", "systems"),
      overlay && createFigureButton("Overlay", "overlay"),
    );
  }

  /**
   * Encode the viewport, the `branch` and further `parameters` as a query string.
   * @param {Branch | null | undefined} branch
   * @param {Record<string, unknown>} parameters
   */
  #getQuery(branch, parameters) {
    const { start, end } = this.#viewport;
    return encodeQuery({ start, end, ...parameters, ...(branch && { branch: branch.name }) });
  }

  /**
   * Return the API path of the figure `fileName` of `selection`, for the viewport and `decoding`.
   * @param {OutputSelection} selection
   * @param {string} fileName
   */
  #getFigurePath({ checkpoint, overlay, branch }, fileName, decoding = this.#settings.decoding) {
    const query = this.#getQuery(branch, { ...decoding, compare: overlay?.key ?? "" });
    return `${this.path}/checkpoints/${checkpoint.key}/figures/${fileName}?${query}`;
  }

  /**
   * Fetch the spans of `checkpoint` for the viewport and the sliders. HBMNet's are empty if it lacks `branch`.
   * @param {Checkpoint} checkpoint
   * @param {Branch | null} branch
   * @returns {Promise<DecodedSpans>}
   */
  async #fetchSpans(checkpoint, branch) {
    const ownBranch = checkpoint.branches.find(({ name }) => name === branch?.name);
    const query = this.#getQuery(ownBranch, this.#settings.decoding);
    const spans = await fetchJson(`${this.path}/checkpoints/${checkpoint.key}/spans?${query}`);
    return ownBranch ? spans : { ...spans, hbmnet: [] };
  }

  /** Fetch the spans of the selected checkpoints, then update the lanes and the tables. */
  #decodeSpans = coalesceCalls(async () => {
    const { selection, decoding } = this.#settings;
    if (!selection || this.clip.signal.aborted) return;
    const { checkpoint, overlay, branch } = selection;
    const { threshold } = decoding;
    const requests = [checkpoint, overlay].map((one) => (one ? this.#fetchSpans(one, branch) : undefined));
    const [spans, overlaySpans] = (await Promise.all(requests).catch(this.page.showError)) ?? [];
    if (!spans) return;
    /** @param {DecodedSpans | null} decoded */
    const getLaneNames = (decoded) =>
      JSON.stringify([decoded?.systems.map(({ name }) => name), Object.keys(decoded?.tracer ?? {})]);
    const hasSameLanes = getLaneNames(spans) === getLaneNames(this.#spans);
    this.#spans = { ...spans, threshold, overlay: overlaySpans };
    if (hasSameLanes) this.#timeline.requestRedraw(this.#spanLanes);
    else this.#renderLanes();
    setChildren(
      this.#spanTables,
      createFindingTables(spans.systems, this.#truth, this.#viewport, this.#playSpan),
      branch && this.#createDecodedTable(spans.hbmnet, branch),
    );
  });

  /**
   * Create the table of the best of HBMNet's decoded `rows`, against the truth of the track of `branch`.
   * @param {ScoredRow[]} rows
   * @param {Branch} branch
   */
  #createDecodedTable(rows, branch) {
    const truth = selectTruth(this.#truth, getBranchTrack(branch.name));
    const headings = [`${formatCount(rows.length, "span")} of HBMNet`, "Score", truth !== null && "IoU"];
    const cells = createSpanRows(rows.slice(0, MAX_LISTED_SPANS), truth, this.#playSpan);
    return createElement(".span-table", {}, createTable("Decoded spans", headings, cells));
  }

  /** Rebuild all lanes for the selection. */
  #renderLanes() {
    const { selection } = this.#settings;
    if (!selection) return;
    const { lanes, spanLanes } = createInspectionLanes({
      clip: this.clip,
      selection,
      truth: this.#truth,
      getSpans: () => this.#spans,
      onPlay: this.#playSpan,
    });
    this.#spanLanes = spanLanes;
    this.#timeline.setLanes(lanes);
  }

  /**
   * Highlight `span` and play it.
   * @param {Span} span
   */
  #playSpan = (span) => {
    this.#timeline.markSpan(span);
    this.#player.play(span);
  };
}
