// The names of the files that were not added, with the reasons. All tabs share the list, and it outlives them.

/** @typedef {{name: string, reason: string, file?: File}} FailedUpload `file` is not stored. */

const STORAGE_KEY = "deepfake-loc:failed-uploads";

/**
 * Return the stored failures. A page in a frame may be denied storage, and then has none.
 * @returns {FailedUpload[]}
 */
export function loadFailedUploads() {
  try {
    return JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "[]");
  } catch {
    return [];
  }
}

/**
 * Delete the stored failures that are named in `removed` or `added`, then store `added`, if the browser allows that.
 * @param {{added?: FailedUpload[], removed?: FailedUpload[]}} changes
 */
export function updateFailedUploads({ added = [], removed = [] }) {
  const names = new Set([...removed, ...added].map(({ name }) => name));
  const failures = [...loadFailedUploads().filter(({ name }) => !names.has(name)), ...added];
  try {
    if (failures.length) localStorage.setItem(STORAGE_KEY, JSON.stringify(failures, ["name", "reason"]));
    else localStorage.removeItem(STORAGE_KEY);
  } catch {}
}

export const clearFailedUploads = () => updateFailedUploads({ removed: loadFailedUploads() });
