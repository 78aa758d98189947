// The data set that the app was started with, and its clips.

import { encodeQuery, fetchJson } from "../shared/api.js";
import { coalesceCalls } from "../shared/async.js";
import { createField } from "../shared/controls.js";
import { createElement, setChildren } from "../shared/dom.js";
import { formatCount } from "../shared/format.js";
import { buildPageUrl } from "../shared/page-shell.js";
import { createScoreCards, DATASET_PATH } from "./scores.js";

/** @import { ApiError } from "../shared/api.js" */
/** @import { ResearchContext } from "./page.js" */

const START_COMMAND = "deepfake-loc app --dataset DIRECTORY --predictions NAME=FILE";

/**
 * Fetch the data set, and create the card of its `clips` and, if there are predictions, the cards of their `scores`.
 * @param {ResearchContext} page
 * @returns {Promise<{clips: Child, scores?: Child}>}
 */
export async function createDatasetCards(page) {
  const { view } = page;
  const fetchListing = () => fetchJson(`${DATASET_PATH}?${encodeQuery({ find: view.params.find ?? "" })}`);
  /** @param {Child[]} children */
  const createCard = (...children) =>
    createElement("section.card.panel", {}, createElement("h2", {}, "Data set"), children);
  /** @type {DatasetListing | ApiError} */
  const listing = await fetchListing().catch((error) => error);
  if (listing instanceof Error) {
    const hint =
      listing.status === 404 &&
      createElement("p.small", {}, "Start it with ", createElement("code", {}, START_COMMAND));
    return { clips: createCard(createElement("p", {}, listing.message), hint) };
  }
  const list = createElement("ul.names");
  const matchCount = createElement("p.small");
  /** @param {DatasetListing} listing */
  const renderListing = ({ clips, matches }) => {
    const items = clips.map(({ name, fakes }) =>
      createElement(
        "li",
        {},
        createElement("a.truncate", { href: buildPageUrl({ ...view.params, name }), title: name }, name),
        createElement("span.small", {}, fakes ? formatCount(fakes, "fake span") : "genuine"),
      ),
    );
    setChildren(list, items);
    matchCount.textContent = `${clips.length} of ${formatCount(matches, "clip")}`;
  };
  const refreshListing = coalesceCalls(() => fetchListing().then(renderListing, page.showError));
  const searchInput = createElement("input", { type: "search", value: view.params.find ?? "" });
  searchInput.oninput = () => {
    view.update({ find: searchInput.value });
    refreshListing();
  };
  renderListing(listing);
  const search = [createField("Find a clip", searchInput), list, matchCount];
  if (listing.systems.length)
    return { clips: createCard(search), scores: createScoreCards(listing.systems, page, refreshListing) };
  const hint = [
    "Write some with ",
    createElement("code", {}, "deepfake-loc analyze"),
    " and give their folder as ",
    createElement("code", {}, "--predictions"),
    ".",
  ];
  return {
    clips: createCard(
      createElement("p", {}, "There are no predictions to score."),
      createElement("p.small", {}, hint),
      search,
    ),
  };
}
