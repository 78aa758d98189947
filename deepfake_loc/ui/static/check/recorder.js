// Recording with the microphone or the camera.

import { createButton, createElement, setChildren } from "../shared/dom.js";
import { formatTime } from "../shared/format.js";

// The browser's audio processing resynthesizes speech, which is what the models detect.
const UNPROCESSED_AUDIO = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const BIT_RATES = { audioBitsPerSecond: 128_000, videoBitsPerSecond: 5_000_000 };
const CHUNK_MS = 1000;
const CLOCK_INTERVAL_MS = 250;

/**
 * Record until the user stops, with the controls in `container`. The devices are released however it ends.
 * @param {HTMLElement} container
 * @param {boolean} withCamera
 * @param {AbortSignal} signal
 * @returns {Promise<File | null>} Null if the user discards the recording or `signal` aborts.
 */
export async function recordMedia(container, withCamera, signal) {
  const constraints = { audio: UNPROCESSED_AUDIO, video: withCamera && { height: 720 } };
  const stream = await navigator.mediaDevices?.getUserMedia(constraints).catch(() => null);
  const device = withCamera ? "camera and microphone" : "microphone";
  if (!stream) throw new Error(`The ${device} could not be opened. Check that this page is allowed to record.`);
  try {
    const recorder = new MediaRecorder(stream, BIT_RATES);
    /** @type {Blob[]} */
    const chunks = [];
    recorder.ondataavailable = (event) => chunks.push(event.data);
    const stopped = new Promise((resolve) => recorder.addEventListener("stop", resolve));
    recorder.start(CHUNK_MS);
    const preview =
      withCamera && createElement("video", { srcObject: stream, muted: true, autoplay: true, playsInline: true });
    const shouldKeep = await waitForStop(container, preview, signal);
    recorder.stop();
    await stopped;
    const suffix = chunks[0]?.type.match(/mp4|ogg/)?.[0] ?? "webm";
    const timestamp = new Date().toLocaleString("sv").replaceAll(":", ".");
    return shouldKeep ? new File(chunks, `Recording ${timestamp}.${suffix}`) : null;
  } finally {
    for (const track of stream.getTracks()) track.stop();
  }
}

/**
 * Show `preview`, the elapsed time and the Stop and Discard buttons. Resolves to whether to keep the recording.
 * @param {HTMLElement} container
 * @param {Child} preview
 * @param {AbortSignal} signal
 */
async function waitForStop(container, preview, signal) {
  const clock = createElement("span.recording", {}, "Recording 0:00");
  const startMs = Date.now();
  const timer = setInterval(() => {
    clock.textContent = `Recording ${formatTime(Math.floor((Date.now() - startMs) / 1000), 0)}`;
  }, CLOCK_INTERVAL_MS);
  /** @type {boolean} */
  const shouldKeep = await new Promise((resolve) => {
    // The second click of a double click on Record may land on one of these buttons.
    const buttons = [
      createButton("Stop and check", (event) => event.detail < 2 && resolve(true), ".primary"),
      createButton("Discard", (event) => event.detail < 2 && resolve(false)),
    ];
    setChildren(container, preview, clock, createElement(".actions", {}, buttons));
    signal.addEventListener("abort", () => resolve(false));
    if (signal.aborted) resolve(false);
  });
  clearInterval(timer);
  return shouldKeep;
}
