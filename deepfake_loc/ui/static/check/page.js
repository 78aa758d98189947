// The Check page. The URL hash is the open clip's id, so a reload or Back returns to it.

import { fetchJson } from "../shared/api.js";
import { Clip } from "../shared/clip.js";
import { PageShell } from "../shared/page-shell.js";
import { BatchUploader } from "./batch-uploader.js";
import { createHomeScreen } from "./home-screen.js";
import { acceptIncomingFiles } from "./incoming-files.js";
import { createNonMediaScreen } from "./non-media-screen.js";

const CLIP_ID_PATTERN = /^[0-9a-f]{32}$/;

/** Import the clip's screen. It is most of the page's code, and the first screen does not wait for it. */
const loadClipScreen = () => import("./clip-screen.js");

/**
 * Run the Check page inside `root`.
 * @param {HTMLElement} root
 */
export async function mount(root) {
  /** @type {PageShell} */
  const shell = new PageShell(root, "check-page", async (signal) => {
    const clipId = location.hash.slice(1);
    if (CLIP_ID_PATTERN.test(clipId)) return createFileScreen(new Clip(clipId, signal), shell.showError);
    return createHomeScreen(await fetchJson("home"), uploader, signal);
  });
  /** @param {ClipInfo} clip */
  const openClip = ({ id }) => {
    if (location.hash === `#${id}`) shell.renderScreen();
    else location.hash = id;
  };
  const uploader = new BatchUploader("clips", openClip, shell.showError);
  uploader.on("batch", () => {
    if (location.hash) location.hash = "";
  });
  acceptIncomingFiles(root, {
    onFiles: (files, unreadable) => uploader.sendFiles(files, unreadable),
    onLink: () => uploader.showLinkAdvice(),
  });
  await shell.renderScreen(); // Its first request sets the visitor's cookie, which an upload must carry.
  shell.header.after(uploader.element);
  loadClipScreen().catch(shell.showError);
}

/**
 * Create the screen for `clip`, according to whether its file is media. Its queued jobs are moved to the front.
 * @param {Clip} clip
 * @param {ShowError} showError
 */
async function createFileScreen(clip, showError) {
  /** @type {ClipState | null} */
  const state = await fetchJson(clip.path).catch(() => null); // The screen's own polling reports a failure.
  if (Object.values(state?.jobs ?? {}).some((job) => job.state === "queued"))
    fetchJson(`${clip.path}/priority`, "POST").catch(showError);
  const { createClipScreen } = await loadClipScreen();
  clip.signal.throwIfAborted();
  if (state?.results.non_media) return createNonMediaScreen(clip, state.results.non_media, showError);
  return createClipScreen(clip, showError);
}
