// Pure functions on segments.

import { parseTime, roundToMillisecond } from "./format.js";

const MODEL_ID_PREFIX = "m";

/**
 * @param {TrackSpan} first
 * @param {TrackSpan} second
 */
export const isSameSpan = (first, second) =>
  first.start === second.start && first.end === second.end && first.track === second.track;

/**
 * Whether `span` applies to `track`; "both", on either side, matches every track.
 * @param {TrackSpan} span
 * @param {Track} track
 */
export const isOnTrack = (span, track) => span.track === track || span.track === "both" || track === "both";

/**
 * Return the `spans` that overlap or touch `range`.
 * @template {Span} T
 * @param {T[]} spans
 * @param {Span} range
 */
export const filterOverlapping = (spans, range) =>
  spans.filter(({ start, end }) => end >= range.start && start <= range.end);

/**
 * Whether `segment` is a proposal of the model that nobody has accepted.
 * @param {Segment} segment
 */
export const isPendingProposal = (segment) => segment.origin === "model" && !segment.author;

/**
 * Whether `segment` began as a proposal of the model, even if it was corrected since.
 * @param {Segment} segment
 */
export const isFromModel = (segment) => segment.id.startsWith(MODEL_ID_PREFIX);

/** Create a random segment id, for which `isFromModel` returns `fromModel`. */
export function createSegmentId(fromModel = false) {
  const parts = [...crypto.getRandomValues(new Uint32Array(2))].map((part) => part.toString(16));
  return (fromModel ? MODEL_ID_PREFIX : "") + parts.join("");
}

/**
 * Whether a clip with `segments` can have `status`.
 * @param {ReviewStatus} status
 * @param {Segment[]} segments
 */
export function isStatusConsistent(status, segments) {
  if (status === "has_fakes") return segments.length > 0 && !segments.some(isPendingProposal);
  return status !== "no_fake" || segments.length === 0;
}

/**
 * Describe who or what made `segment`, as alternative texts from the longest to the shortest.
 * @param {Segment} segment
 * @param {string} [currentUser] The author to call "you".
 */
export function describeOrigin(segment, currentUser = "") {
  const score = segment.score?.toFixed(2) ?? "";
  const model = `Model ${score}`.trim();
  if (isPendingProposal(segment)) return [model, score];
  const author = segment.author && segment.author !== currentUser ? segment.author : "you";
  if (segment.origin === "model") return [`${model}, accepted by ${author}`, "Accepted", "✓"];
  if (segment.origin === "import") return [`Imported, by ${author}`, "Imported"];
  const action = segment.author && isFromModel(segment) ? "Model, corrected" : "Marked";
  return [`${action} by ${author}`, author === "you" ? "You" : author];
}

/**
 * Parse the typed start and end of `current` as a pair. Nothing is clamped, and an unedited field keeps its exact
 * value.
 * @param {Record<Edge, string>} texts The contents of the two fields.
 * @param {Span} current The span that the fields were filled from, with three decimals.
 * @param {number} duration The clip's duration in seconds.
 * @returns {Span}
 * @throws {RangeError} With the reason, if the texts are not a span within the clip.
 */
export function parseTypedSpan(texts, current, duration) {
  /** @param {Edge} edge */
  const parseEdge = (edge) => {
    if (texts[edge] === current[edge].toFixed(3)) return current[edge];
    const seconds = parseTime(texts[edge]);
    if (seconds > roundToMillisecond(duration))
      throw new RangeError(`The ${edge} (${seconds} s) is past the end of the clip (${duration.toFixed(3)} s).`);
    return seconds;
  };
  const start = parseEdge("start");
  const end = parseEdge("end");
  if (start >= end) throw new RangeError(`The start (${start} s) must be before the end (${end} s).`);
  return { start, end };
}

/**
 * Join two versions of a note with `separator`. One that contains the other stands for both.
 * @param {string} local
 * @param {string} remote
 * @param {string} separator
 */
function mergeNotes(local, remote, separator) {
  if (local.includes(remote)) return local;
  return remote.includes(local) ? remote : `${remote}${separator}${local}`;
}

/**
 * Combine two conflicting versions of a clip's labels, so that no segment and no note of either is lost.
 * The status stays only if both versions have it and mark the same spans: otherwise the result needs a review.
 * @param {Labels} local
 * @param {Labels} remote
 * @returns {Labels}
 */
export function mergeLabels(local, remote) {
  const segments = [...(local.segments ?? [])];
  for (const segment of remote.segments ?? []) {
    const index = segments.findIndex((other) => isSameSpan(other, segment));
    const isIdTaken = segments.some(({ id }) => id === segment.id);
    if (index < 0) segments.push(isIdTaken ? { ...segment, id: createSegmentId(isFromModel(segment)) } : segment);
    else segments[index] = { ...segments[index], note: mergeNotes(segments[index].note, segment.note, "; ") };
  }
  const hasSameSpans = [local, remote].every((labels) => (labels.segments?.length ?? 0) === segments.length);
  const status = hasSameSpans && local.review.status === remote.review.status ? local.review.status : "not_reviewed";
  return { ...local, segments, review: { status, note: mergeNotes(local.review.note, remote.review.note, "\n\n") } };
}
