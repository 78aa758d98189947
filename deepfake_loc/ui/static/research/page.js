// The Research page. The URL hash holds the whole view, so a reload, Back or a bookmark returns to it: `clip` is the id
// of the user's own clip, and `name` that of a clip of the data set.

import { encodeQuery, fetchJson } from "../shared/api.js";
import { Clip } from "../shared/clip.js";
import { createButton, createElement } from "../shared/dom.js";
import { buildPageUrl, PageShell } from "../shared/page-shell.js";
import { Uploader } from "../shared/uploader.js";
import { createDatasetCards } from "./dataset.js";
import { InspectionScreen } from "./inspection-screen.js";
import { createLabelsOnlyScreen } from "./labels-screen.js";
import { ViewUrl } from "./view-url.js";

const FIRST_SCREEN_KEYS = ["official", "threshold", "system", "find"];

/**
 * @typedef {object} ResearchContext What every screen of the page receives.
 * @property {AbortSignal} signal Aborts when the screen is left.
 * @property {ShowError} showError
 * @property {ViewUrl} view
 * @property {string} backUrl The first screen, with the settings from which the clip was opened.
 */

/**
 * Run the Research page inside `root`.
 * @param {HTMLElement} root
 */
export async function mount(root) {
  /** @type {PageShell} */
  const shell = new PageShell(root, "research", async (signal) => {
    const view = new ViewUrl(signal);
    const { params } = view;
    const firstScreenSettings = Object.entries(params).filter(([key]) => FIRST_SCREEN_KEYS.includes(key));
    const home = await fetchJson("home"); // This also sets the visitor's cookie.
    const page = {
      signal,
      showError: shell.showError,
      view,
      backUrl: buildPageUrl(Object.fromEntries(firstScreenSettings)),
    };
    let clipId = params.clip;
    if (params.name) {
      const datasetClip = await fetchJson(`research/dataset/open?${encodeQuery(params)}`, "POST");
      if (signal.aborted) return null;
      if (!datasetClip.id) return createLabelsOnlyScreen(params.name, datasetClip, page);
      clipId = datasetClip.id;
    }
    if (clipId) return new InspectionScreen(new Clip(clipId, signal), page).elements;
    const dataset = await createDatasetCards(page);
    return [
      createElement("h1.visually-hidden", {}, "Research"),
      createElement(".start", {}, createClipsCard(home, uploader), dataset.clips),
      dataset.scores,
    ];
  });
  const uploader = new Uploader("clips", ({ id }) => location.assign(buildPageUrl({ clip: id })), shell.showError);
  shell.header.after(uploader.element);
  await shell.renderScreen();
}

/**
 * Create the card for opening an upload, an example or an earlier clip.
 * @param {Home} home
 * @param {Uploader} uploader
 */
function createClipsCard(home, uploader) {
  const exampleButtons = home.examples.map(({ id, title }) => createButton(title, () => uploader.addExample(id)));
  const mediaClips = home.clips.filter((clip) => !clip.non_media);
  const clipItems = mediaClips.map(({ id, name }) =>
    createElement("li", {}, createElement("a.truncate", { href: buildPageUrl({ clip: id }), title: name }, name)),
  );
  const chooseButton = createButton("Choose a file", () => uploader.input.click(), ".primary");
  return createElement(
    "section.card.panel",
    {},
    createElement("h2", {}, "Look inside a clip"),
    createElement(
      "p.small",
      {},
      "Every map, curve and proposal of HBMNet and T3-Tracer, with the truth laid over them.",
    ),
    createElement(".actions", {}, chooseButton, exampleButtons),
    clipItems.length && [createElement("h3", {}, "Your clips"), createElement("ul.names", {}, clipItems)],
  );
}
