// The screen for a file that is not audio or video: advice on what to do and, for a still image, its provenance.

import { confirmAndDeleteClip } from "../shared/clip.js";
import { createButton, createElement, createIcon, setChildren } from "../shared/dom.js";
import { formatBytes } from "../shared/format.js";
import { openBundleDialog } from "./bundle-dialog.js";

/** @import { Clip } from "../shared/clip.js" */

/**
 * Create the elements for `clip`, whose file is of the kind `nonMedia`, and start polling its state.
 * @param {Clip} clip
 * @param {NonMedia} nonMedia
 * @param {ShowError} showError
 */
export function createNonMediaScreen(clip, { kind, description, advice }, showError) {
  const screen = createElement(".non-media");
  const deleteClip = async () => {
    if (await confirmAndDeleteClip(clip.state)) location.hash = "";
  };
  const openBundle = () => openBundleDialog(clip.id, clip.state.name, screen, clip.signal);
  let renderedKey = "";
  clip.on("error", showError);
  clip.on("change", () => {
    const { name, size, declarations, record, caution, arrays, jobs, results } = clip.state;
    const failure = kind === "image" && jobs.preview?.state === "failed" && jobs.preview.message;
    const key = JSON.stringify([record, failure]);
    if (key === renderedKey) return;
    renderedKey = key;
    const title = createElement(
      "div",
      {},
      createElement("h1", { dir: "auto" }, name),
      createElement("p.small", {}, formatBytes(size)),
    );
    const actions = [
      results.provenance && createButton([createIcon("download"), "Evidence bundle"], openBundle, ".primary"),
      createElement("a.button", { href: "#" }, "Check another clip"),
      createButton("Delete", () => deleteClip().catch(showError), ".danger"),
    ];
    const rows = record.map(([term, value]) =>
      createElement("div", {}, createElement("dt.small", {}, term), createElement("dd", { dir: "auto" }, value)),
    );
    setChildren(
      screen,
      createElement("header", {}, title, createElement(".actions", {}, actions)),
      declarations.length &&
        createElement(
          ".callout.caution.declared",
          {},
          createElement("h3", {}, "What the file says about itself"),
          declarations.map((text) => createElement("p", {}, text)),
        ),
      createElement(
        "section.card.advice",
        {},
        arrays["preview.thumbnails"] && createElement("img", { src: `/api/${clip.path}/thumbnail`, alt: "The image" }),
        createElement(
          "div",
          {},
          createElement("h2", {}, `Not analysed: this is ${description}`),
          createElement("p", {}, advice),
        ),
      ),
      failure && createElement("p.error", { role: "alert" }, `Its provenance could not be read. ${failure}`),
      createElement(
        "section.card",
        {},
        createElement("h2", {}, "Provenance"),
        kind === "image" && createElement("p.small", {}, caution),
        createElement("dl", {}, rows),
      ),
    );
  });
  clip.pollState();
  return screen;
}
