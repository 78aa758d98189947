// The menu that plays one audio stream or channel alone, for a clip that has several.

import { fetchJson } from "../shared/api.js";
import { createElement, setChildren } from "../shared/dom.js";
import { startPlayback } from "../shared/player.js";

/** @import { Clip } from "../shared/clip.js" */
/** @import { Workspace } from "../shared/workspace.js" */

/** @typedef {{key: string, name: string, title: string}} AudioSource */

const MAX_DRIFT_SECONDS = 0.08;
const PLAYBACK_ERROR = "This audio source cannot be played. Reload the page.";

/**
 * Create the menu for `clip`, hidden until it has sources. Playing a finding selects the finding's source.
 * @param {Clip} clip
 * @param {Workspace} workspace
 */
export function createSourcePicker(clip, { player }) {
  const label = "Audio source";
  const select = createElement("select", { ariaLabel: label, title: label });
  const audio = createElement("audio", { preload: "auto" });
  const element = createElement(".source-picker", { hidden: true }, select, audio);
  /** @type {AudioSource[]} */
  let sources = [];

  const applySelection = () => {
    player.video.muted = Boolean(select.value);
    if (select.value) audio.src = `/api/${clip.path}/sources/${select.value}`;
    else unloadAudio(audio);
  };
  const refreshSources = async () => {
    const selectedKey = select.value;
    sources = await fetchJson(`${clip.path}/sources`);
    const options = sources.map(({ key, name, title }) => new Option(formatSourceLabel(name, title), key));
    setChildren(select, new Option("Default audio", ""), options);
    select.value = selectedKey;
    element.hidden = !sources.length;
  };
  select.onchange = applySelection;
  audio.onerror = () => clip.emit("error", new Error(PLAYBACK_ERROR));
  followVideo(audio, player.video);
  player.on("span", (/** @type {Partial<Segment>} */ span) => {
    const key = sources.find(({ name }) => name === span.source)?.key;
    if (!key || key === select.value) return;
    select.value = key;
    applySelection();
  });

  let loadedJobStates = "";
  clip.on("change", () => {
    const { analysis, passage } = clip.state.jobs;
    const jobStates = `${analysis?.state} ${passage?.state}`;
    if (jobStates !== loadedJobStates) refreshSources().catch((error) => clip.emit("error", error));
    loadedJobStates = jobStates;
  });
  clip.signal.addEventListener("abort", () => unloadAudio(audio));
  return element;
}

/**
 * Format a source as in "Audio stream 2 (Mic)".
 * @param {string} name
 * @param {string} title The stream's own tag, or "".
 */
const formatSourceLabel = (name, title) => name[0].toUpperCase() + name.slice(1) + (title && ` (${title})`);

/** @param {HTMLAudioElement} audio */
function unloadAudio(audio) {
  audio.removeAttribute("src");
  audio.load();
}

/**
 * Keep the position, rate and play state of `audio` equal to those of `video`, which remains the player's clock.
 * @param {HTMLAudioElement} audio
 * @param {HTMLVideoElement} video
 */
function followVideo(audio, video) {
  /** @param {Event} event */
  const synchronize = ({ type }) => {
    if (!audio.readyState) return;
    audio.playbackRate = video.playbackRate;
    const isDrifting = Math.abs(audio.currentTime - video.currentTime) > MAX_DRIFT_SECONDS;
    if (type === "seeking" || (isDrifting && !audio.seeking)) audio.currentTime = video.currentTime;
    const isStalled = video.seeking || video.readyState < HTMLMediaElement.HAVE_FUTURE_DATA;
    if (video.paused || isStalled || video.currentTime >= audio.duration) audio.pause();
    else if (audio.paused && !audio.ended) startPlayback(audio);
  };
  for (const type of ["playing", "pause", "waiting", "seeking", "seeked", "ratechange", "timeupdate"]) {
    video.addEventListener(type, synchronize);
  }
  audio.addEventListener("loadedmetadata", synchronize);
}
