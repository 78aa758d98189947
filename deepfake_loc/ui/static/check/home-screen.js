// The Check page's first screen: add files, record, open an example, or go through the table of earlier clips.

import { createFileInput } from "../shared/controls.js";
import { createButton, createElement, createIcon, setChildren } from "../shared/dom.js";
import { TRACK_LABELS } from "../shared/format.js";
import { renameFile } from "./incoming-files.js";
import { recordMedia } from "./recorder.js";
import { TriageTable } from "./triage-table.js";

/** @import { BatchUploader } from "./batch-uploader.js" */

const INTRODUCTION =
  "It looks for synthetic speech and faces, and shows where it finds signs. It can be wrong both ways, and each result says how often.";
const EXAMPLES_NOTICE =
  "We made these fakes to show the tool. They never change what anyone says, and they are no measure of its accuracy.";

/**
 * Resolve to the screen once its table has loaded.
 * @param {Home} home
 * @param {BatchUploader} uploader
 * @param {AbortSignal} signal Aborts when the screen is left.
 */
export async function createHomeScreen(home, uploader, signal) {
  uploader.maxBytes = home.limits?.bytes ?? Infinity;
  uploader.maxQueuedCount = home.limits?.queued_each ?? Infinity;
  const table = new TriageTable(uploader.showError, signal);
  uploader.on("added", () => table.scheduleRefresh(), signal);
  await table.refresh();
  const exampleButtons = home.examples.map(({ id, title, credit, fakes, thumbnail }) => {
    const label = [
      createElement("img", { src: thumbnail, alt: "" }),
      createElement("b", {}, title),
      createElement(fakes.length ? "span.badge.faked" : "span.badge", {}, describeFakedTracks(fakes)),
      createElement("span.small", {}, credit),
    ];
    return createButton(label, () => uploader.addExample(id), ".card.example");
  });
  const title = createElement("h1", {}, "Which seconds of this clip were faked?");
  return createElement(
    ".home",
    {},
    createElement(".introduction", {}, title, createElement("p", {}, INTRODUCTION)),
    createDropZone(home, uploader, signal),
    table.element,
    exampleButtons.length &&
      createElement(
        "section.demonstrations",
        {},
        createElement(
          "header",
          {},
          createElement("h2", {}, "Demonstrations"),
          createElement("p.small", {}, EXAMPLES_NOTICE),
        ),
        createElement(".examples", {}, exampleButtons),
      ),
  );
}

/**
 * Create the card for choosing files or a directory, or recording a clip.
 * @param {Home} home
 * @param {BatchUploader} uploader
 * @param {AbortSignal} signal
 */
function createDropZone(home, uploader, signal) {
  const zone = createElement("section.card.drop");
  let isRecording = false;
  /** @param {boolean} withCamera */
  const recordAndUpload = async (withCamera) => {
    if (isRecording) return; // The buttons stay on screen while the browser opens the device.
    isRecording = true;
    const file = await recordMedia(zone, withCamera, signal).catch(uploader.showError);
    isRecording = false;
    setChildren(zone, prompt);
    if (file) uploader.sendFiles([file]);
  };
  /** @param {File[]} files */
  const sendDirectory = (files) => uploader.sendFiles(files.map((file) => renameFile(file, file.webkitRelativePath)));
  // It works without being in the document.
  const directoryInput = createFileInput("Folder of clips", sendDirectory, { webkitdirectory: true });
  const buttons = [
    createButton("Choose a file", () => uploader.input.click(), ".primary"),
    createButton([createIcon("folder"), "Choose a folder"], () => directoryInput.click()),
    createButton("Record audio", (event) => event.detail < 2 && recordAndUpload(false)),
    createButton("Record video", (event) => event.detail < 2 && recordAndUpload(true)),
  ];
  /** @type {Child} */
  const prompt = [
    createIcon("upload"),
    createElement("h2", {}, "Drop audio, video or a whole folder here"),
    createElement(".actions", {}, buttons),
    createElement("p.small", {}, describeStorage(home)),
  ];
  setChildren(zone, prompt);
  return zone;
}

/**
 * Say where an uploaded clip goes, who can open it and how long it is kept.
 * @param {Home} home
 */
function describeStorage({ folder, limits }) {
  if (limits)
    return [
      `Your clip is sent to this server, and deleted after ${limits.kept_seconds / 60} minutes. `,
      "Other visitors cannot open it, but whoever runs the server can: check anything sensitive on your own computer. ",
      `Up to ${limits.bytes / 1e6} MB and ${limits.seconds / 60} minutes long.`,
    ];
  if (folder)
    return [
      "Nothing leaves this computer. Clips stay in ",
      createElement("code", {}, folder),
      " until you delete them.",
    ];
  return "Your clip is sent to this server and kept until you delete it. Other visitors cannot open it.";
}

/**
 * Name the tracks that `fakes` cover, as in "Audio faked".
 * @param {TrackSpan[]} fakes
 */
function describeFakedTracks(fakes) {
  const tracks = [...new Set(fakes.map((fake) => fake.track))];
  return tracks.length ? `${TRACK_LABELS[tracks.length > 1 ? "both" : tracks[0]]} faked` : "Nothing faked";
}
