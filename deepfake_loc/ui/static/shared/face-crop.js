// A magnified view of one examined face, which holds it steady while the player runs.

import { createButton, createElement, observeSize, setChildren, updateText } from "./dom.js";
import { getSmoothedBoxAt } from "./face-boxes.js";

/** @import { Box } from "./face-boxes.js" */
/** @import { Player } from "./player.js" */

const CROP_TO_FACE_RATIO = 1.3; // Along the tighter axis; the margin shows the hairline and jaw, where blending shows.
const MAX_FACE_BUTTONS = 4;

export class FaceCrop {
  #canvas = createElement("canvas", { role: "img", ariaLabel: "The examined face, magnified" });
  #caption = createElement("figcaption");
  #faceButtons = createElement(".face-buttons", { role: "group", ariaLabel: "Face to magnify" });
  element = createElement("figure.face-crop", { hidden: true }, this.#canvas, this.#faceButtons, this.#caption);
  /** @type {number | undefined} */
  #chosenFaceId;
  /** @type {number | undefined} */
  #shownFaceId;
  /** The time of the frame that the video presents, which lags behind the player's during a seek. */
  #frameSeconds = 0;
  #renderedButtonsKey = "";

  /** @param {Player} player */
  constructor(player) {
    const { clip, video } = player;
    this.player = player;
    /** @type {VideoFrameRequestCallback} */
    const handleFrame = (_, { mediaTime }) => {
      this.#frameSeconds = mediaTime;
      this.#render();
      video.requestVideoFrameCallback(handleFrame);
    };
    video.requestVideoFrameCallback(handleFrame);
    for (const type of ["loadeddata", "seeked"]) video.addEventListener(type, () => this.#render());
    player.faceBoxes.on("load", () => this.#render());
    player.on("span", (/** @type {Partial<Segment>} */ span) => {
      if (Number.isInteger(span.face)) this.#chosenFaceId = undefined;
      this.#shownFaceId = span.face ?? this.#shownFaceId;
    });
    const fitCanvas = () => {
      this.#canvas.width = Math.round(this.#canvas.clientWidth * devicePixelRatio);
      this.#canvas.height = Math.round(this.#canvas.clientHeight * devicePixelRatio);
      this.#render();
    };
    observeSize(this.#canvas, fitCanvas, clip.signal);
  }

  /** Draw the presented frame around the face to show, and update the caption and the buttons. */
  #render() {
    const { clip, faceBoxes } = this.player;
    const { faces = [], segments = [] } = clip.analysis ?? {};
    this.element.hidden = !faces.length;
    if (!faces.length) return;
    const seconds = this.#frameSeconds;
    /** @param {Span} span */
    const isCurrent = ({ start, end }) => start <= seconds + 1e-3 && seconds + 1e-3 < end;
    const presentIds = faces.filter(isCurrent).map(({ id }) => id);
    const flaggedIds = segments.filter(isCurrent).map(({ face }) => face);
    // The user's choice comes first, then a face in a finding now, the face shown last, and a face in any finding.
    const preferredIds = [
      this.#chosenFaceId,
      ...flaggedIds.filter((id) => id === this.#shownFaceId),
      ...flaggedIds,
      this.#shownFaceId,
      ...segments.map(({ face }) => face),
    ];
    const faceId = preferredIds.find((id) => presentIds.includes(id ?? -1)) ?? presentIds.at(0);
    const slice = faceId === undefined ? null : faceBoxes.getSlice(faceId, seconds);
    const box = slice && getSmoothedBoxAt(slice, seconds);
    const isFlagged = Boolean(box) && flaggedIds.includes(faceId ?? -1);
    this.#shownFaceId = faceId ?? this.#shownFaceId;
    this.#drawCrop(box);
    this.element.dataset.state = isFlagged ? "flagged" : box ? "examined" : "absent";
    const faceLabel = `Face ${faceId}${isFlagged ? " · in a finding" : ""}`;
    updateText(this.#caption, faceId !== undefined && (box || !slice) ? faceLabel : "No face was examined here");
    this.#renderButtons(presentIds.length > 1 ? presentIds : [], faceId);
  }

  /**
   * Draw the video so that `box` is centred in the canvas, undistorted. Null clears the canvas.
   * @param {Box | null} box
   */
  #drawCrop(box) {
    const { video } = this.player;
    const { width, height } = this.#canvas;
    const context = /** @type {CanvasRenderingContext2D} */ (this.#canvas.getContext("2d"));
    if (box && video.readyState < video.HAVE_CURRENT_DATA) return; // Keep the last image during a seek.
    context.clearRect(0, 0, width, height);
    if (!box) return;
    const scale = Math.min(width / (box.width * video.videoWidth), height / (box.height * video.videoHeight));
    const [frameWidth, frameHeight] = [video.videoWidth, video.videoHeight].map(
      (pixels) => (pixels * scale) / CROP_TO_FACE_RATIO,
    );
    const left = width / 2 - (box.left + box.width / 2) * frameWidth;
    const top = height / 2 - (box.top + box.height / 2) * frameHeight;
    context.drawImage(video, left, top, frameWidth, frameHeight);
  }

  /**
   * Show a button for each of `faceIds`, or for as many as fit around `shownFaceId`, so that all can be reached.
   * @param {number[]} faceIds
   * @param {number | undefined} shownFaceId
   */
  #renderButtons(faceIds, shownFaceId) {
    const key = `${faceIds} ${shownFaceId}`;
    if (key === this.#renderedButtonsKey) return;
    this.#renderedButtonsKey = key;
    const offset = Math.max(0, Math.min(faceIds.indexOf(shownFaceId ?? -1) - 1, faceIds.length - MAX_FACE_BUTTONS));
    const hadFocus = this.#faceButtons.contains(document.activeElement);
    const buttons = faceIds.slice(offset, offset + MAX_FACE_BUTTONS).map((id) => {
      const chooseFace = () => {
        this.#chosenFaceId = id;
        this.#render();
      };
      const label = `Magnify face ${id}`;
      return createButton(String(id), chooseFace, "", {
        ariaLabel: label,
        title: label,
        ariaPressed: String(id === shownFaceId),
      });
    });
    setChildren(this.#faceButtons, buttons);
    if (hadFocus) buttons.find(({ ariaPressed }) => ariaPressed === "true")?.focus();
  }
}
