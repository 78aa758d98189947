// Formatting and parsing of the numbers and names that the pages show.

export const TRACK_LABELS = { audio: "Audio", visual: "Video", both: "Audio and video" };
export const SHORT_TRACK_LABELS = { ...TRACK_LABELS, both: "Both" };
export const VERDICT_LABELS = {
  signs_found: "Signs found",
  no_signs_found: "No signs found",
  inconclusive: "Inconclusive",
};
export const FRAME_SECONDS = 1 / 25;
const BYTE_UNITS = ["bytes", "kB", "MB", "GB"];
const TIME_PATTERN = /^(?:(?:(\d+):)?(\d+):)?(\d+\.?\d*|\.\d+)\s*s?$/;

/**
 * @param {number} value
 * @param {number} min
 * @param {number} max
 */
export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/** @param {number} seconds */
export const roundToMillisecond = (seconds) => Math.round(seconds * 1000) / 1000;

/**
 * Format `seconds` as "0:03.12", or as "1:02:03.12" from one hour.
 * @param {number} seconds
 * @param {number} [decimals]
 */
export function formatTime(seconds, decimals = 2) {
  const rounded = Number(seconds.toFixed(decimals));
  const hours = Math.floor(rounded / 3600);
  const minutes = Math.floor(rounded / 60) % 60;
  const secondsText = (rounded % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${secondsText}` : `${minutes}:${secondsText}`;
}

/**
 * Parse a typed time into seconds. It accepts "2.25", "2,25", "0:02.25" and "1:00:02.25".
 * @param {string} text
 * @throws {RangeError} If `text` is not a time, or is more precise than a millisecond.
 */
export function parseTime(text) {
  const match = TIME_PATTERN.exec(text.normalize("NFKC").trim().replace(",", "."));
  if (!match) throw new RangeError(`“${text}” is not a time. Type seconds, as in 2.25, or 0:02.25.`);
  const [hours, minutes, seconds] = match.slice(1).map((part) => Number(part ?? 0));
  if ((match[2] && seconds >= 60) || (match[1] && minutes >= 60))
    throw new RangeError(`“${text}” is not a time: a number after a colon must be below 60.`);
  if (roundToMillisecond(seconds) !== seconds) throw new RangeError(`“${text}” has more than three decimals.`);
  return roundToMillisecond(3600 * hours + 60 * minutes + seconds);
}

/**
 * Format a span as "0:01.00 – 0:02.50".
 * @param {Span} span
 */
export const formatSpan = ({ start, end }) => `${formatTime(start)} – ${formatTime(end)}`;

/**
 * Format a size in decimal units, as in "1.5 MB".
 * @param {number} byteCount
 */
export function formatBytes(byteCount) {
  const exponent = clamp(Math.floor(Math.log10(byteCount || 1) / 3), 0, BYTE_UNITS.length - 1);
  return `${(byteCount / 1000 ** exponent).toFixed(exponent > 1 ? 1 : 0)} ${BYTE_UNITS[exponent]}`;
}

/**
 * Format `count` with a regular `noun`, as in "1 clip" or "1,200 clips".
 * @param {number} count
 * @param {string} noun
 */
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
