// The choice of checkpoints and branch, and the decoding sliders. The URL holds their values.

import { createField, createSelect } from "../shared/controls.js";
import { createElement, setChildren } from "../shared/dom.js";
import { Emitter } from "../shared/emitter.js";
import { TRACK_LABELS } from "../shared/format.js";

/** @import { ViewUrl } from "./view-url.js" */

/**
 * @typedef {object} OutputSelection
 * @property {Checkpoint} checkpoint
 * @property {Checkpoint | null} overlay The checkpoint that is drawn over it.
 * @property {Branch | null} branch Null if HBMNet did not run.
 */

const SLIDERS = {
  threshold: { label: "Threshold", min: "0", max: "1", step: "0.005" },
  sigma: { label: "Soft-NMS σ", min: "0.01", max: "2", step: "0.01" },
  above: { label: "Decay above IoU", min: "0", max: "1", step: "0.01" },
};
const SLIDER_KEY_PREFIX = "decode_"; // in the URL, where `threshold` is that of the data set's scores

/** Emits "select" when `selection` changes, and "decode" when `decoding` does. */
export class InspectionSettings extends Emitter {
  /** @type {OutputSelection | null} */
  selection = null;
  /** @type {Record<string, number>} The sliders' values. */
  decoding = {};
  /** @type {Checkpoint[]} */
  #checkpoints = [];
  #menus = createElement(".panel");
  #sliders = createElement(".panel");
  #view;

  /** @param {ViewUrl} view */
  constructor(view) {
    super();
    this.#view = view;
    this.element = createElement("section.card.panel", {}, this.#menus, this.#sliders);
  }

  /**
   * Offer the checkpoints of `inspection`, of which there is at least one. The first call creates the sliders.
   * @param {Inspection} inspection
   */
  setInspection({ checkpoints, decoding }) {
    if (!this.selection) this.#renderSliders(decoding);
    this.#checkpoints = checkpoints;
    this.#applySelection();
  }

  /** Select what the URL names. An unknown name, such as that of a checkpoint still running, selects the default. */
  #applySelection() {
    const { params } = this.#view;
    const checkpoint = this.#checkpoints.find(({ name }) => name === params.checkpoint) ?? this.#checkpoints[0];
    const overlay = this.#checkpoints.find(({ name }) => name === params.overlay && name !== checkpoint.name) ?? null;
    /** @param {string | null} branchName */
    const findBranch = (branchName) => checkpoint.branches.find(({ name }) => name === branchName);
    const branch = findBranch(params.branch) ?? findBranch(checkpoint.first_branch) ?? null;
    this.selection = { checkpoint, overlay, branch };
    this.#renderMenus(this.selection);
    this.emit("select");
  }

  /**
   * Rebuild the menus and the notices for `selection`, keeping the keyboard focus.
   * @param {OutputSelection} selection
   */
  #renderMenus({ checkpoint, overlay, branch }) {
    /**
     * @param {string} label
     * @param {string} key The URL parameter.
     * @param {string[][]} options
     * @param {string} value
     */
    const createMenu = (label, key, options, value) => {
      const select = createSelect(Object.fromEntries(options), value, { ariaLabel: label });
      select.onchange = () => {
        this.#view.update({ [key]: select.value });
        this.#applySelection();
      };
      return createField(label, select);
    };
    const focusedLabel = this.#menus.contains(document.activeElement) && document.activeElement?.ariaLabel;
    const checkpointOptions = this.#checkpoints.map(({ name }) => [name, name]);
    const overlayOptions = [["", "Nothing"], ...checkpointOptions.filter(([name]) => name !== checkpoint.name)];
    const branchOptions = checkpoint.branches.map(({ name, title }) => [name, title]);
    const notices = Object.entries(checkpoint.unexamined_reasons).map(([track, reason]) =>
      createElement(
        "p.small.unexamined",
        {},
        `${TRACK_LABELS[/** @type {Track} */ (track)]} has no verdict. ${reason}`,
      ),
    );
    setChildren(
      this.#menus,
      createElement(
        ".menus",
        {},
        createMenu("Checkpoint", "checkpoint", checkpointOptions, checkpoint.name),
        overlayOptions.length > 1 && createMenu("Overlay", "overlay", overlayOptions, overlay?.name ?? ""),
        branch && createMenu("Branch of HBMNet", "branch", branchOptions, branch.name),
      ),
      !checkpoint.calibrated &&
        createElement("p.small", {}, "These weights are not calibrated, so they have no findings."),
      notices,
      !branch && !checkpoint.tracer_lanes.length && createElement("p", {}, "The models have no output for this clip."),
    );
    for (const select of this.#menus.querySelectorAll("select")) if (select.ariaLabel === focusedLabel) select.focus();
  }

  /**
   * Create the decoding sliders at the URL's values, limited to their ranges, or else at `defaults`.
   * @param {Record<string, number>} defaults
   */
  #renderSliders(defaults) {
    const sliders = Object.entries(SLIDERS).map(([name, { label, ...range }]) => {
      const value = String(this.#view.getNumber(SLIDER_KEY_PREFIX + name) ?? defaults[name]);
      const input = createElement("input", { type: "range", ariaLabel: label, ...range, value });
      const output = createElement("output", { ariaLive: "off" }, input.value);
      this.decoding[name] = input.valueAsNumber;
      input.oninput = () => {
        output.value = input.value;
        this.decoding[name] = input.valueAsNumber;
        this.#view.update({ [SLIDER_KEY_PREFIX + name]: input.value });
        this.emit("decode");
      };
      return createElement("label.slider", {}, createElement("span", {}, label), input, output);
    });
    setChildren(this.#sliders, sliders);
  }
}
