"""One row for each file of a batch, and the order in which the rows deserve attention."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from deepfake_loc.reporting.comparison_summary import summarize_comparison
from deepfake_loc.reporting.formatting import TRACK_NAMES, format_duration, format_sentence
from deepfake_loc.reporting.summary import (
    MIN_LISTED_GAP_SECONDS,
    compute_odds_ratio,
    describe_key_error_rate,
    format_headline,
    list_blind_spots,
    rate_strength,
)

type Status = Literal[
    "differs", "signs_found", "failed", "cancelled", "inconclusive", "pending", "no_signs_found", "skipped"
]
type Rank = tuple[int, float]

# A file that declares generated content ranks as "declared", unless its status ranks higher.
_ATTENTION_ORDER = (
    "differs",
    "signs_found",
    "declared",
    "failed",
    "cancelled",
    "inconclusive",
    "pending",
    "no_signs_found",
    "skipped",
)
_TIMELINE_RESOLUTION = 200  # columns; spans that are less than one apart are merged
_HAS_TRACK_KEYS = {"audio": "has_audio", "visual": "has_video"}


@dataclass(frozen=True)
class TimelineLane:
    """One track of a small timeline. Each span is a start and an end, as fractions of the clip's duration."""

    track: str
    findings: list[tuple[float, float]]
    differences: list[tuple[float, float]]
    unexamined: list[tuple[float, float]]


@dataclass(frozen=True)
class Assessment:
    """What the triage table says about one file."""

    status: Status
    label: str  # two or three words
    detail: str  # sentences: the headline and its error rate, the cause of a failure, or advice
    odds_ratio: float = 0.0  # of the strongest finding
    duration: float | None = None  # seconds
    finding_count: int = 0
    lanes: list[TimelineLane] = field(default_factory=list)
    unexamined: list[str] = field(default_factory=list)
    unexamined_fraction: float = 1.0  # of the time of the tracks that the file has
    blind_spots: list[str] = field(default_factory=list)


def compute_rank(status: Status, odds_ratio: float = 0.0, is_declared: bool = False) -> Rank:
    """Return a key that sorts files by the attention that they need, most first, and by their strongest finding."""
    index = _ATTENTION_ORDER.index(status)
    return min(index, _ATTENTION_ORDER.index("declared")) if is_declared else index, -odds_ratio


def compute_max_odds_ratio(result: Mapping[str, Any]) -> float:
    """Return the odds ratio of the strongest finding in `result`, or 0 if there is none."""
    return max((compute_odds_ratio(segment, result) for segment in result["segments"]), default=0.0)


def assess_result(
    result: Mapping[str, Any], comparison: Mapping[str, Any] | None = None, passage_verdicts: Sequence[str] = ()
) -> Assessment:
    """Condense `result` and the clip's `comparison`, as `summarize_result` takes them, into a row's content.

    `passage_verdicts` are those of the passages that were analysed by themselves. They do not change the status.
    """
    odds_ratio, duration = compute_max_odds_ratio(result), result["media"]["duration"]
    tracks = [track for track, key in _HAS_TRACK_KEYS.items() if result["media"].get(key)]
    status: Status = result["verdict"]
    differences = []
    if comparison and comparison["verdict"] == "differences_found":
        status, differences = "differs", comparison["segments"]
        label, detail = "Differs from original", f"{summarize_comparison(comparison).headline}."
    elif status == "inconclusive":
        label, detail = "Inconclusive", "Nothing could be examined."
    else:
        label = f"{rate_strength(odds_ratio)} signs" if status == "signs_found" else "No signs found"
        detail = f"{format_headline(result)}. {describe_key_error_rate(result)}".strip()
    if passage_verdicts:
        detail += f" Chosen passages with signs: {passage_verdicts.count('signs_found')} of {len(passage_verdicts)}."
    examined_seconds = sum(result["tracks"].get(track, {}).get("examined_seconds", 0) for track in tracks)
    return Assessment(
        status=status,
        label=label,
        detail=detail,
        odds_ratio=odds_ratio,
        duration=duration,
        finding_count=len(result["segments"]) + len(differences),
        lanes=[
            TimelineLane(
                track,
                *(
                    _merge_spans((span for span in spans if span["track"] in (track, "both")), duration)
                    for spans in (result["segments"], differences, result["unexamined"])
                ),
            )
            for track in tracks
        ],
        unexamined=_describe_unexamined(result, tracks),
        unexamined_fraction=max(0, 1 - examined_seconds / (duration * len(tracks))) if duration and tracks else 1,
        blind_spots=list_blind_spots(result),
    )


def _merge_spans(spans: Iterable[Mapping[str, Any]], duration: float) -> list[tuple[float, float]]:
    """Convert `spans` from seconds to fractions of `duration`, and merge those too close to be drawn apart."""
    merged: list[tuple[float, float]] = []
    for start, end in sorted((span["start"] / duration, min(1, span["end"] / duration)) for span in spans):
        if merged and start - merged[-1][1] < 1 / _TIMELINE_RESOLUTION:
            start, previous_end = merged.pop()
            end = max(end, previous_end)
        merged.append((round(start, 4), round(end, 4)))
    return merged


def _describe_unexamined(result: Mapping[str, Any], tracks: list[str]) -> list[str]:
    """Return a line for each of `tracks`, and each audio source, that `result` does not cover whole, with the reason.

    For a track that was examined in part, that is the reason that accounts for the most time.
    """
    lines = []
    for track in tracks:
        name, report = TRACK_NAMES[track], result["tracks"].get(track)
        seconds_by_reason: dict[str, float] = defaultdict(float)
        for gap in result["unexamined"]:
            if gap["track"] == track:
                seconds_by_reason[gap["reason"]] += gap["end"] - gap["start"]
        if report and report["examined_seconds"] <= 0:
            lines.append(f"All of the {name}: {format_sentence(report['reason'])}")
        elif (gap_seconds := sum(seconds_by_reason.values())) >= MIN_LISTED_GAP_SECONDS:
            reason = max(seconds_by_reason, key=seconds_by_reason.__getitem__)
            lines.append(f"{format_duration(gap_seconds)} of the {name}: {format_sentence(reason)}")
    lines += [
        f"{source['name'].capitalize()}: {format_sentence(source['reason'])}"
        for source in result.get("sources", [])
        if source["reason"]
    ]
    if result["media"].get("truncated"):
        lines.append("The end: The file is truncated.")
    return lines
