// The files, directories and links that are dropped or pasted on the page.

const LINK_PATTERN = /^\s*(https?:\/\/|www\.)\S+\s*$/i;

/** @typedef {{name: string, reason: string}} UnreadableEntry */

/**
 * Return `file` under `path`, its path from the directory that the user chose. The content is not copied.
 * @param {File} file
 * @param {string} path
 */
export const renameFile = (file, path) => (path === file.name ? file : new File([file], path));

/**
 * Append the files at or below `entry` to `files`, and what cannot be read to `unreadable`.
 * @param {FileSystemEntry} entry
 * @param {File[]} files
 * @param {UnreadableEntry[]} unreadable
 */
async function collectFiles(entry, files, unreadable) {
  const name = entry.fullPath.slice(1);
  try {
    if (entry.isFile) {
      const file = await new Promise((...callbacks) => /** @type {FileSystemFileEntry} */ (entry).file(...callbacks));
      files.push(renameFile(file, name));
      return;
    }
    const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
    for (;;) {
      /** @type {FileSystemEntry[]} One call gives only part of a large directory. */
      const children = await new Promise((...callbacks) => reader.readEntries(...callbacks));
      if (!children.length) return;
      for (const child of children) await collectFiles(child, files, unreadable);
    }
  } catch {
    unreadable.push({ name, reason: "The browser could not read it." });
  }
}

/**
 * Resolve to the files of `transfer`, with each directory expanded, and to the entries that cannot be read.
 * @param {DataTransfer} transfer It is read before the first `await`, after which the browser empties it.
 * @returns {Promise<[File[], UnreadableEntry[]]>}
 */
async function readTransfer(transfer) {
  const sources = [...transfer.items].map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? entry : item.getAsFile();
  });
  /** @type {File[]} */
  const files = [];
  /** @type {UnreadableEntry[]} */
  const unreadable = [];
  for (const source of sources) {
    const previousCount = files.length + unreadable.length;
    if (source instanceof File) files.push(source);
    else if (source) await collectFiles(source, files, unreadable);
    if (source && files.length + unreadable.length === previousCount)
      unreadable.push({ name: source.name, reason: "The folder holds no files." });
  }
  return [files, unreadable];
}

/**
 * Handle a drop or a paste anywhere on the window, and highlight `root` during a drag. A link is never opened.
 * @param {HTMLElement} root
 * @param {{onFiles: (files: File[], unreadable: UnreadableEntry[]) => unknown, onLink: () => unknown}} handlers
 */
export function acceptIncomingFiles(root, { onFiles, onLink }) {
  let isOwnDrag = false; // of one of the page's links or thumbnails
  /** @param {Event} event */
  const isInField = ({ target }) => target instanceof Element && target.matches("input, textarea");
  /** @param {DataTransfer} transfer */
  const receiveFiles = async (transfer) => onFiles(...(await readTransfer(transfer)));
  /** @param {DragEvent} event */
  const handleDrag = (event) => {
    const transfer = event.dataTransfer;
    const hasFiles = transfer?.types.includes("Files");
    const hasLink = transfer?.types.includes("text/uri-list") && !isInField(event);
    if (!transfer || isOwnDrag || !(hasFiles || hasLink)) return;
    event.preventDefault();
    root.classList.toggle("dropping", event.type === "dragover");
    if (event.type !== "drop") return;
    if (transfer.files.length) receiveFiles(transfer);
    else onLink();
  };
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) addEventListener(type, handleDrag);
  // A drag whose source has been removed fires no "dragend" on the window, but pointer events resume after any drag.
  for (const type of ["dragstart", "dragend", "pointermove"])
    addEventListener(type, () => {
      isOwnDrag = type === "dragstart";
    });
  addEventListener("paste", (event) => {
    const transfer = event.clipboardData;
    if (!transfer || isInField(event)) return;
    if (transfer.files.length) receiveFiles(transfer);
    else if (LINK_PATTERN.test(transfer.getData("text/plain"))) onLink();
  });
}
