"""Times, rates and track names, formatted for the pages and the report."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

TRACK_NAMES = {"audio": "audio", "visual": "video", "both": "audio and video"}
_MAX_LISTED_SPANS = 3
_MAX_SECONDS_UNIT_DURATION = 120  # a longer duration is given in minutes


def format_timestamp(seconds: float, decimals: int = 2) -> str:
    """Format `seconds` as 0:03.12, or as 1:02:03.12 from an hour on."""
    minutes, remainder = divmod(round(seconds, decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    width = decimals + 3 if decimals else 2
    seconds_text = f"{remainder:0{width}.{decimals}f}"
    return f"{hours}:{minutes:02}:{seconds_text}" if hours else f"{minutes}:{seconds_text}"


def format_span(start: float, end: float) -> str:
    """Format a span in seconds as two timestamps, or as one if it has zero length."""
    if start == end:
        return format_timestamp(start)
    return f"{format_timestamp(start)} \N{EN DASH} {format_timestamp(end)}"


def format_span_list(spans: Sequence[Mapping[str, Any]]) -> str:
    """List the first three of `spans`, which have a "start" and an "end" in seconds, and count the rest."""
    listed = ", ".join(format_span(span["start"], span["end"]) for span in spans[:_MAX_LISTED_SPANS])
    unlisted_count = len(spans) - _MAX_LISTED_SPANS
    return f"{listed} and {unlisted_count} more" if unlisted_count > 0 else listed


def format_gaps_by_reason(gaps: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return one line for each distinct "reason" among `gaps`, preceded by the spans that it applies to."""
    gaps_by_reason: dict[str, list[Mapping[str, Any]]] = {}
    for gap in gaps:
        gaps_by_reason.setdefault(gap["reason"], []).append(gap)
    return [f"{format_span_list(spans)}: {format_sentence(reason)}" for reason, spans in gaps_by_reason.items()]


def format_segment_tracks(segments: Iterable[Mapping[str, Any]]) -> str:
    """Name the tracks that `segments` are on: "the audio", "the video", or "the audio and the video"."""
    tracks = {segment["track"] for segment in segments}
    return " and ".join(f"the {TRACK_NAMES[track]}" for track in ("audio", "visual") if tracks & {track, "both"})


def format_percentage(fraction: float) -> str:
    """Format a `fraction` from 0 to 1 as a whole percentage. One above zero is never shown as 0%."""
    return "under 1%" if 0 < fraction < 0.01 else f"{fraction:.0%}"


def format_duration(seconds: float) -> str:
    """Format a duration as "8.0 s", or as "2.5 min" from two minutes on."""
    return f"{seconds:.1f} s" if seconds < _MAX_SECONDS_UNIT_DURATION else f"{seconds / 60:.1f} min"


def format_sentence(text: str) -> str:
    """Capitalize the first letter of `text` and end it with one full stop. Empty text stays empty."""
    return text and text[0].upper() + text[1:].rstrip(".") + "."
