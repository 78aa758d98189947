// The clip (side 0) and its original (side 1) in two players. The leader is audible, and the muted follower tracks it.

import { createElement } from "../shared/dom.js";
import { Emitter } from "../shared/emitter.js";
import { clamp } from "../shared/format.js";
import { startPlayback } from "../shared/player.js";

const MAX_PLAYING_DRIFT_SECONDS = 0.12;
const MAX_PAUSED_DRIFT_SECONDS = 0.02;
const CONTEXT_SECONDS = 1;
const SYNC_INTERVAL_MS = 40;
const MIN_PLAYBACK_RATE = 0.1;
const MAX_PLAYBACK_RATE = 8;

/**
 * Return the times of `aligned` in the clip (`side` 0) or in the original (1).
 * @param {AlignedSpan} aligned
 * @param {number} side
 * @returns {Span}
 */
export const getSideSpan = (aligned, side) =>
  side ? { start: aligned.original_start, end: aligned.original_end } : { start: aligned.start, end: aligned.end };

/** Emits "play". */
export class SideBySidePlayers extends Emitter {
  #leaderSide = 0;
  #stopSeconds = Infinity;
  /** @type {AlignedSpan[]} The difference being played, if any, which takes precedence over `#alignment`. */
  #preferredSpans = [];
  #expectsFollowerPlayEvent = false;
  #syncTimer = 0;
  #alignment;
  #players;

  /**
   * @param {Comparison} comparison
   * @param {AbortSignal} signal
   */
  constructor(comparison, signal) {
    super();
    this.#alignment = [...comparison.pieces, ...comparison.segments];
    this.#players = [comparison.media, comparison.original].map((media, side) => {
      const player = media.has_video ? createElement("video", { playsInline: true }) : createElement("audio");
      const syncIfLeader = () => side === this.#leaderSide && this.#syncFollower();
      Object.assign(player, { controls: true, preload: "auto", disableRemotePlayback: true });
      player.onplay = () => this.#handlePlay(side);
      player.onseeked = syncIfLeader;
      player.onpause = syncIfLeader;
      return player;
    });
    const figures = ["This clip", "The original"].map((title, side) =>
      createElement("figure", {}, createElement("figcaption", {}, title), this.#players[side]),
    );
    this.element = createElement(".side-by-side", {}, figures);
    signal.addEventListener("abort", () => this.pause());
  }

  /**
   * Set each side's URL. One is falsy while its file is being prepared.
   * @param {(string | false | undefined)[]} urls
   */
  setSources(urls) {
    for (const [side, player] of this.#players.entries()) {
      const url = urls[side];
      if (url && player.getAttribute("src") !== url) player.src = url;
    }
  }

  /**
   * Play `difference` with its context, with the audio of `side`.
   * @param {Difference} difference
   * @param {number} side
   */
  playDifference(difference, side) {
    const { start, end } = getSideSpan(difference, side);
    this.#setLeader(side);
    this.#preferredSpans = [difference];
    this.#stopSeconds = end + CONTEXT_SECONDS;
    this.#players[side].currentTime = Math.max(0, start - CONTEXT_SECONDS);
    startPlayback(this.#players[side]);
  }

  pause() {
    for (const player of this.#players) player.pause();
  }

  /**
   * Make `side` the audible player, at normal speed and with no stop time.
   * @param {number} side
   */
  #setLeader(side) {
    this.#leaderSide = side;
    this.#stopSeconds = Infinity;
    this.#preferredSpans = [];
    this.#expectsFollowerPlayEvent = false;
    this.#players[side].muted = false;
    this.#players[1 - side].muted = true;
    this.#players[side].playbackRate = 1;
  }

  /**
   * Make `side` the leader if the user, and not `#syncFollower`, started it.
   * @param {number} side
   */
  #handlePlay(side) {
    if (side !== this.#leaderSide && this.#expectsFollowerPlayEvent) {
      this.#expectsFollowerPlayEvent = false;
      return;
    }
    if (side !== this.#leaderSide || !this.#players[1 - side].muted) this.#setLeader(side);
    this.emit("play");
    this.#syncFollower();
  }

  /**
   * Match the follower's time and speed to the leader's, repeatedly while that plays. It pauses during an insertion.
   */
  #syncFollower() {
    const side = this.#leaderSide;
    const leader = this.#players[side];
    const follower = this.#players[1 - side];
    const time = leader.currentTime;
    if (time >= this.#stopSeconds || leader.ended) {
      this.#stopSeconds = Infinity;
      leader.pause();
    }
    clearTimeout(this.#syncTimer);
    if (!leader.paused) this.#syncTimer = setTimeout(() => this.#syncFollower(), SYNC_INTERVAL_MS);
    const aligned = [...this.#preferredSpans, ...this.#alignment].find((candidate) => {
      const { start, end } = getSideSpan(candidate, side);
      return start <= time && time < end;
    });
    if (!aligned || !follower.readyState) return follower.pause();
    const leaderSpan = getSideSpan(aligned, side);
    const followerSpan = getSideSpan(aligned, 1 - side);
    const speedFactor = (followerSpan.end - followerSpan.start) / (leaderSpan.end - leaderSpan.start);
    const targetTime = followerSpan.start + (time - leaderSpan.start) * speedFactor;
    const shouldPause = leader.paused || speedFactor < MIN_PLAYBACK_RATE;
    const maxDrift = shouldPause ? MAX_PAUSED_DRIFT_SECONDS : MAX_PLAYING_DRIFT_SECONDS;
    const hasDrifted = Math.abs(follower.currentTime - targetTime) > maxDrift;
    if (hasDrifted && (leader.paused || !follower.seeking)) follower.currentTime = targetTime;
    if (shouldPause) return follower.pause();
    follower.playbackRate = clamp(speedFactor * leader.playbackRate, MIN_PLAYBACK_RATE, MAX_PLAYBACK_RATE);
    if (follower.paused && !follower.ended) {
      this.#expectsFollowerPlayEvent = true;
      startPlayback(follower);
    }
  }
}
