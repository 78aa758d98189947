// The page's media player, with a box around the face of each finding.

import { createElement, createIcon, createIconButton, setChildren, updateText } from "./dom.js";
import { Emitter } from "./emitter.js";
import { FACE_PREFETCH_SECONDS, FaceBoxes, getBoxAt } from "./face-boxes.js";
import { clamp, FRAME_SECONDS, formatTime } from "./format.js";

/** @import { Clip } from "./clip.js" */
/** @import { Shortcuts } from "./keyboard.js" */
/** @import { Timeline } from "./timeline/timeline.js" */

const TOLERANCE_SECONDS = 1e-3;

/**
 * Start `media`, ignoring the rejection that a pause or a new source causes.
 * @param {HTMLMediaElement} media
 */
export const startPlayback = (media) => media.play().catch(() => {});

/**
 * Emits "time" when `time` changes, "state" when playback starts or stops, and "span" with the span that `play` was
 * given. Times are on the clip's clock.
 */
export class Player extends Emitter {
  time = 0;
  /** Whether a span restarts at its end. */
  isLooping = false;
  #spanStart = 0;
  #spanEnd = Infinity;
  #isAnimating = false;
  #faceOverlay = createElement(".faces");
  #notice = createElement("p.notice", { role: "status" });
  #screen;

  /** @param {Clip} clip */
  constructor(clip) {
    super();
    const video = createElement("video", { preload: "auto", playsInline: true, disableRemotePlayback: true });
    this.clip = clip;
    this.video = video;
    this.faceBoxes = new FaceBoxes(clip);
    this.#screen = createElement(".screen", {}, video, this.#faceOverlay);
    this.element = createElement(".player", {}, this.#screen, this.#notice);
    const handleStateChange = () => {
      this.emit("state");
      if (!this.#isAnimating) this.#animate();
    };
    video.onplay = handleStateChange;
    video.onpause = handleStateChange;
    video.onclick = () => this.togglePlayback();
    video.ontimeupdate = () => document.hidden && this.#syncTime(); // A hidden tab gets no animation frames.
    video.onended = () => this.#spanEnd < Infinity && this.isLooping && this.#restartSpan();
    video.onresize = () => this.#updateAspectRatio();
    video.onerror = () => updateText(this.#notice, "This browser cannot play the clip. It needs H.264 and AAC.");
    clip.on("change", () => this.#updateSource());
    this.faceBoxes.on("load", () => this.#renderFaces());
    clip.signal.addEventListener("abort", () => {
      video.removeAttribute("src");
      video.load();
    });
  }

  get isPlaying() {
    return !this.video.paused;
  }

  /** @param {number} seconds */
  seek(seconds) {
    this.#spanEnd = Infinity;
    this.#setTime(clamp(seconds, 0, this.clip.media?.duration ?? 0));
    this.video.currentTime = this.time;
  }

  /**
   * Pause and move by `frameCount` frames, to the middle of a frame, where all browsers show the same one.
   * @param {number} frameCount
   */
  stepFrames(frameCount) {
    this.pause();
    const frameIndex = Math.floor(this.time / FRAME_SECONDS + 1e-6);
    this.seek((frameIndex + frameCount + 0.5) * FRAME_SECONDS);
  }

  /**
   * Play `span` with `contextSeconds` on each side, or else from the playhead on.
   * @param {Span} [span]
   * @param {number} [contextSeconds]
   */
  play(span, contextSeconds = 0) {
    if (span) {
      this.seek(span.start - contextSeconds);
      this.emit("span", span);
    }
    this.#spanStart = this.time;
    this.#spanEnd = span ? span.end + contextSeconds : Infinity;
    startPlayback(this.video);
  }

  pause() {
    this.video.pause();
  }

  togglePlayback() {
    if (this.isPlaying) this.pause();
    else this.play();
  }

  /**
   * Set the playback rate, also for any later source.
   * @param {number} rate
   */
  setPlaybackRate(rate) {
    this.video.defaultPlaybackRate = rate;
    this.video.playbackRate = rate;
  }

  /** Load the latest preview file at the current position. A long clip gets a short preview first. */
  #updateSource() {
    const { preview } = this.clip.state.results;
    this.#screen.hidden = !this.clip.media?.has_video;
    this.#updateAspectRatio();
    if (!preview) return;
    const url = `/api/${this.clip.path}/media/${preview.playable}`;
    if (preview.playable && this.video.getAttribute("src") !== url) {
      const wasPlaying = this.isPlaying;
      this.video.src = url; // This also clears the error of an earlier source.
      this.video.currentTime = this.time;
      if (wasPlaying) startPlayback(this.video);
    }
    const partialNotice = preview.playable
      ? "Only the opening can be played until the whole clip is prepared."
      : "Playback is not ready yet.";
    if (!this.video.error) updateText(this.#notice, preview.whole ? "" : partialNotice);
  }

  /** Set `--aspect` from the video or, until that has loaded, from its thumbnails, so that the layout does not jump. */
  #updateAspectRatio() {
    const [height, width] = this.clip.arrays["preview.thumbnails"]?.shape ?? [9, 16];
    this.element.style.setProperty(
      "--aspect",
      String(this.video.videoWidth / this.video.videoHeight || width / height),
    );
  }

  /** Update `time` on each animation frame during playback, and once more after a pause. */
  #animate() {
    this.#isAnimating = this.isPlaying;
    const { currentTime, readyState } = this.video;
    if (this.isPlaying) {
      this.#syncTime();
      requestAnimationFrame(() => this.#animate());
    } else if (readyState && Math.abs(currentTime - this.time) > TOLERANCE_SECONDS) this.#setTime(currentTime);
  }

  /** Copy the media element's time to `time`. At the end of a span, loop or pause on its last frame. */
  #syncTime() {
    if (!this.isPlaying || !this.video.readyState) return;
    if (this.video.currentTime < this.#spanEnd) return this.#setTime(this.video.currentTime);
    if (this.isLooping) return this.#restartSpan();
    this.pause();
    this.seek(this.#spanEnd - TOLERANCE_SECONDS);
  }

  #restartSpan() {
    this.#setTime(this.#spanStart);
    this.video.currentTime = this.#spanStart;
    startPlayback(this.video);
  }

  /** @param {number} seconds */
  #setTime(seconds) {
    this.time = seconds;
    this.#renderFaces();
    this.emit("time");
  }

  /** Box the face of each finding at the playhead, and prefetch the boxes of the findings just ahead. */
  #renderFaces() {
    const { time } = this;
    const findings = (this.clip.analysis?.segments ?? []).filter(
      ({ start, end }) => end > time && start < time + FACE_PREFETCH_SECONDS,
    );
    const boxes = findings.map(({ face, start }) => {
      const slice = face === null ? null : this.faceBoxes.getSlice(face, time);
      const box = slice && start <= time + TOLERANCE_SECONDS && getBoxAt(slice, time);
      if (!box) return null;
      const style = Object.entries(box).map(([property, fraction]) => `${property}: ${100 * fraction}%;`);
      return createElement(".face", { style: style.join(" ") }, createElement("span", {}, `Face ${face}`));
    });
    if (boxes.some(Boolean) || this.#faceOverlay.firstChild) setChildren(this.#faceOverlay, boxes);
  }
}

/**
 * Create the playback and zoom controls with their shortcuts, and keep the playhead of `timeline` at the player's time.
 * @param {Player} player
 * @param {Timeline} timeline
 * @param {Child} [extraControls]
 */
export function createTransportBar(player, timeline, extraControls) {
  const { viewport } = timeline;
  const togglePlayback = () => player.togglePlayback();
  const zoomIn = () => viewport.zoom(2, player.time);
  const zoomOut = () => viewport.zoom(0.5, player.time);
  const zoomToFit = () => viewport.setRange(0, viewport.duration);
  /** @type {Shortcuts} */
  const shortcuts = {
    " ": togglePlayback,
    ArrowLeft: () => player.stepFrames(-1),
    ArrowRight: () => player.stepFrames(1),
    "+": zoomIn,
    "=": zoomIn,
    "-": zoomOut,
    0: zoomToFit,
  };
  const playButton = createIconButton("play", "Play or pause", togglePlayback);
  playButton.classList.add("primary");
  player.on("state", () => setChildren(playButton, createIcon(player.isPlaying ? "pause" : "play")));
  const clockText = new Text(); // Changed in place, since inserting a node makes the browser match every :has() again.
  const clock = createElement("span.clock", {}, clockText);
  const renderTime = () => {
    timeline.setPlayhead(player.time);
    updateText(clockText, `${formatTime(player.time)} / ${formatTime(viewport.duration)}`);
  };
  player.on("time", renderTime);
  viewport.on("change", renderTime);
  const zoomButtons = [
    createIconButton("minus", "Zoom out", zoomOut),
    createIconButton("plus", "Zoom in", zoomIn),
    createIconButton("fit", "Show the whole clip", zoomToFit),
  ];
  const zoomControls = createElement(".actions.zoom", {}, zoomButtons);
  const element = createElement(".transport", {}, playButton, clock, extraControls, zoomControls);
  return { element, zoomControls, shortcuts };
}
