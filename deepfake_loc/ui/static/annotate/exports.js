// Downloads of the project's labels.

import { downloadFile, encodeQuery } from "../shared/api.js";
import { createButton, createElement, setChildren } from "../shared/dom.js";
import { formatCount } from "../shared/format.js";
import { OUTCOME_LABELS } from "./queue.js";

/**
 * Describe an export by its response `headers`: how many items called `noun` it holds, and what was left out.
 * @param {Headers} headers
 * @param {string} noun
 */
function describeExport(headers, noun) {
  const omitted = [...new URLSearchParams(headers.get("x-left-out") ?? "")];
  const reasons = omitted.map(([outcome, count]) => `${OUTCOME_LABELS[outcome].toLowerCase()}: ${count}`).join(", ");
  return `${formatCount(Number(headers.get("x-exported")), noun)} exported. ${reasons && `Left out, ${reasons}.`}`;
}

/**
 * Download the project's final labels in `format`, and resolve to a summary.
 * @param {string} format
 */
export const exportFinalLabels = async (format) =>
  describeExport(await downloadFile(`project/export?${encodeQuery({ format })}`), "clip");

/**
 * Download every review, draft and decision in `format`, and resolve to a summary.
 * @param {string} format
 */
export const exportReviews = async (format) =>
  describeExport(await downloadFile(`project/reviews/export?${encodeQuery({ format })}`), "review");

/** Create a button, with its own status text, that downloads all reviews as JSON before some are deleted. */
export function createBackupControl() {
  const status = createElement("span.small", { role: "status" });
  const download = async () => setChildren(status, await exportReviews("json").catch((error) => error.message));
  return createElement(".actions", {}, createButton("Download all reviews first", download), status);
}
