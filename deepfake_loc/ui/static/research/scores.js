// The systems' metrics on the data set, their worst errors and their curves.

import { downloadFile, encodeQuery, fetchJson } from "../shared/api.js";
import { coalesceCalls } from "../shared/async.js";
import { createCheckbox, createSelect, createTable } from "../shared/controls.js";
import { createButton, createElement, createIcon, setChildren } from "../shared/dom.js";
import { buildPageUrl } from "../shared/page-shell.js";
import { Plot } from "../shared/plot.js";
import { MIN_FIGURE_WIDTH_PX } from "./lanes.js";

/** @import { ResearchContext } from "./page.js" */

export const DATASET_PATH = "research/dataset";
const DEFAULT_THRESHOLD = 0.5;
const FIGURE_TITLES = { "precision-recall": "Precision and recall", det: "Detection error trade-off" };
const METRIC_FILES = { CSV: "scores.csv", LaTeX: "scores.tex", JSON: "scores.json" };

/**
 * Create the table of overall metrics, with one column for each system.
 * @param {SystemScores[]} scores
 */
function createMetricsTable(scores) {
  const rows = scores[0].overall.map(([title], metricIndex) => {
    const cells = scores.map(({ overall }) => {
      const [, value, interval] = overall[metricIndex];
      return [value, createElement("span.small", {}, interval && ` ${interval}`)];
    });
    return [title, ...cells];
  });
  return createTable("Metrics", ["%, with 95% interval", ...scores.map(({ name }) => name)], rows);
}

/**
 * Create the table of a system's worst clips, and one collapsed table for each grouping.
 * @param {SystemScores} system
 * @param {Record<string, unknown>} params Passed on to each clip's link.
 */
function createErrorTables(system, params) {
  const rows = system.worst.map((clip) => [
    createElement("a.truncate", { href: buildPageUrl({ ...params, name: clip.name }), title: clip.name }, clip.name),
    clip.missed_seconds.toFixed(2),
    clip.false_seconds.toFixed(2),
  ]);
  const groups = system.groups.map(([headings, ...groupRows]) => {
    const title = `By ${headings[0]}`;
    return createElement(
      "details",
      {},
      createElement("summary", {}, title),
      createElement(".scroll", {}, createTable(title, headings, groupRows)),
    );
  });
  return [
    rows.length
      ? createElement(".worst", {}, createTable("Worst errors", ["Clip", "Missed (s)", "False (s)"], rows))
      : createElement("p", {}, "No frame is wrong."),
    groups,
  ];
}

/**
 * Create the cards with the metrics, worst errors and curves of `systemNames`, which follow their settings' controls.
 * @param {string[]} systemNames
 * @param {ResearchContext} page
 * @param {() => unknown} onSettingsChange Called once the URL holds the new settings.
 */
export function createScoreCards(systemNames, { view, signal, showError }, onSettingsChange) {
  const settings = {
    official: view.params.official === "true",
    threshold: String(view.getNumber("threshold") ?? DEFAULT_THRESHOLD),
  };
  const status = createElement("p.small.remarks", { role: "status" });
  const metrics = createElement(".scroll");
  const errors = createElement(".panel");
  /** @type {SystemScores[] | undefined} */
  let scores;
  let scoredQuery = ""; // The figures use the query of the finished scores, so that the server computes them once.

  /**
   * @param {string} label
   * @param {string} path
   */
  const createDownloadButton = (label, path) =>
    createButton(
      [createIcon("download"), label],
      () => downloadFile(`${DATASET_PATH}/${path}?${encodeQuery(settings)}`).catch(showError),
      ".quiet",
    );
  const figures = Object.entries(FIGURE_TITLES).map(([name, label]) => {
    const getPath = () => scoredQuery && `${DATASET_PATH}/figures/${name}.json?${scoredQuery}`;
    const plot = new Plot({ label, getPath, signal, showError, minWidthPx: MIN_FIGURE_WIDTH_PX });
    const header = createElement(
      "header",
      {},
      createElement("h2", {}, label),
      createDownloadButton("SVG", `figures/${name}.svg`),
    );
    return { plot, card: createElement("section.card", {}, header, plot.element) };
  });
  const systemSelect = createSelect(Object.fromEntries(systemNames.map((name) => [name, name])), view.params.system, {
    ariaLabel: "System",
  });
  const officialRules = createCheckbox("The AV-Deepfake1M evaluator's rules", { checked: settings.official });
  const thresholdInput = createElement("input", {
    type: "number",
    step: "any",
    required: true,
    value: settings.threshold,
  });

  const getUrlSettings = () => ({ ...settings, official: String(settings.official), system: systemSelect.value });
  const storeSettingsInUrl = () => {
    view.update(getUrlSettings());
    onSettingsChange();
  };
  const renderErrors = () => {
    const system = scores?.find(({ name }) => name === systemSelect.value);
    if (system) setChildren(errors, createErrorTables(system, getUrlSettings()));
  };
  const refreshScores = coalesceCalls(async () => {
    status.textContent = "Scoring…";
    const query = encodeQuery(settings);
    scores = await fetchJson(`${DATASET_PATH}/scores?${query}`).catch(showError);
    if (!scores) return setChildren(status);
    const remarks = scores.map(({ name, counts, notes }) =>
      createElement("span", {}, createElement("b", {}, `${name}: `), [counts, ...notes].join(" ")),
    );
    setChildren(status, remarks);
    setChildren(metrics, createMetricsTable(scores));
    renderErrors();
    scoredQuery = query;
    for (const { plot } of figures) plot.render();
  });
  /** @param {Partial<typeof settings>} changes */
  const changeSettings = (changes) => {
    Object.assign(settings, changes);
    storeSettingsInUrl();
    refreshScores();
  };
  systemSelect.onchange = () => {
    storeSettingsInUrl();
    renderErrors();
  };
  officialRules.input.onchange = () => changeSettings({ official: officialRules.input.checked });
  thresholdInput.onchange = () =>
    thresholdInput.reportValidity() && changeSettings({ threshold: thresholdInput.value });
  refreshScores();
  const metricsCard = createElement(
    "section.card.panel",
    {},
    createElement(
      "header",
      {},
      createElement("h2", {}, "Metrics"),
      createElement(
        ".actions",
        {},
        Object.entries(METRIC_FILES).map(([label, path]) => createDownloadButton(label, path)),
      ),
    ),
    createElement(
      ".actions.settings",
      {},
      officialRules.element,
      createElement("label.check", {}, "Threshold of other systems", thresholdInput),
    ),
    status,
    metrics,
  );
  const errorActions = createElement(".actions", {}, systemSelect, createDownloadButton("Spans with IoU", "spans.csv"));
  const errorsCard = createElement(
    "section.card.panel",
    {},
    createElement("header", {}, createElement("h2", {}, "Worst errors"), errorActions),
    errors,
  );
  const figureCards = figures.map(({ card }) => card);
  return createElement(".scores", {}, metricsCard, errorsCard, figureCards);
}
