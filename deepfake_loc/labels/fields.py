"""Parse the numbers, times, track names and column headings of hand-written label files."""

import math
import re
from functools import lru_cache
from typing import Any

from deepfake_loc.errors import InputError
from deepfake_loc.timeline import Track

MAX_SECONDS = 10**6
MS_PER_SECOND = 1000
TIME_DECIMALS = 9  # sums of times are rounded to this, so that 0.1 + 0.2 is 0.3

TRACK_SYNONYMS: dict[str, Track] = {
    **dict.fromkeys(("audio", "sound", "speech", "voice"), "audio"),
    **dict.fromkeys(("visual", "video", "picture", "face"), "visual"),
    **dict.fromkeys(("both", "audiovisual", "audio-visual", "av"), "both"),
}
TRACK_PATTERN = "|".join(sorted(TRACK_SYNONYMS, key=len, reverse=True))

_TRACK_WORD = re.compile(rf"(?<![a-z])(?:{TRACK_PATTERN})(?![a-z])")
_FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_CLOCK_TIME = re.compile(r"(?:(\d{1,3}):(?=[0-5]?\d:))?(\d{1,4}):([0-5]?\d(?:[.,]\d+)?)")
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([,.'\s])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+|[1-9]\d{0,2}(['\s])\d{3}")


def normalize_text(text: str) -> str:
    """Strip `text`, and replace the full-width characters of East Asian keyboards with ASCII."""
    return text.translate(_FULL_WIDTH_TO_ASCII).strip()


@lru_cache
def normalize_heading(heading: str) -> str:
    """Convert a column heading, JSON key or tier name to snake case: "Is fake?" and "isFake" become "is_fake"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", normalize_text(heading))
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


def parse_number(value: Any, description: str = "a number") -> float:
    """Convert a number, or its text with a decimal point or comma, to a finite float.

    `description` names the expected value in the `InputError` that any other `value` raises.
    """
    original = value
    if isinstance(value, str):
        value = normalize_text(value).strip('"')
        if grouped := _GROUPED_DIGITS.fullmatch(value):
            thousands_separator = grouped[1] or grouped[2]
            value = value.replace(thousands_separator, "")
        value = value.replace(",", ".")
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except TypeError, ValueError, OverflowError:
        pass
    if original in (None, ""):
        raise InputError(f"{description} is missing.")
    raise InputError(f"{original!r:.40} is not {description}.")


def parse_seconds(value: Any) -> float:
    """Convert a time such as 1.5, "1,5", "1.5 s", "0:01.5" or "00:00:01.500" to seconds from 0 to MAX_SECONDS."""
    if isinstance(value, str):
        value = normalize_text(value).removesuffix("s")
        if clock := _CLOCK_TIME.fullmatch(value):
            hours, minutes, seconds = clock.groups("0")
            value = round(int(hours) * 3600 + int(minutes) * 60 + parse_number(seconds), TIME_DECIMALS)
    time = parse_number(value, "a time")
    if not 0 <= time <= MAX_SECONDS:
        raise InputError(f"the time {time:g} is not between 0 and {MAX_SECONDS:,} seconds.")
    return time


def parse_span(start: Any, end: Any) -> tuple[float, float]:
    """Convert `start` and `end` to seconds. Raise `InputError` if `end` is before `start`."""
    start, end = parse_seconds(start), parse_seconds(end)
    if end < start:
        raise InputError(f"the segment ends at {end:.10g} s, before its start at {start:.10g} s.")
    return start, end


def parse_track(text: str) -> Track:
    """Convert a key of TRACK_SYNONYMS, in any letter case, to its track. An empty `text` means audio."""
    try:
        return TRACK_SYNONYMS[normalize_text(text).lower() or "audio"]
    except KeyError:
        raise InputError(f"the track {text!r:.40} is not audio, visual or both.") from None


@lru_cache
def find_track(text: str) -> Track | None:
    """Return the track that a word in `text` names, such as "visual" for the tier "video 2", or None."""
    match = _TRACK_WORD.search(text.lower())
    return TRACK_SYNONYMS[match[0]] if match else None
