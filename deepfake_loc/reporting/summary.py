"""The plain-language summary of a result. No text here may read as proof, for a clip or against it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from deepfake_loc.media.provenance import is_declaration
from deepfake_loc.reporting.comparison_summary import summarize_comparison
from deepfake_loc.reporting.formatting import (
    TRACK_NAMES,
    format_duration,
    format_gaps_by_reason,
    format_percentage,
    format_segment_tracks,
    format_sentence,
    format_timestamp,
)
from deepfake_loc.timeline import TrackReport, Verdict

_VERDICT_LABELS = {"signs_found": "Signs found", "no_signs_found": "No signs found", "inconclusive": "Inconclusive"}
_ERROR_RATE_TEXTS = {
    "false_alarms": "of genuine clips were wrongly flagged",
    "missed": "of partly faked clips were missed",
    "missed_whole": "of wholly generated clips were missed",
}
_KEY_ERROR_RATES = {
    "signs_found": ("false_alarms", "genuine", "clips were wrongly flagged"),
    "no_signs_found": ("missed", "partly faked", "clips were missed"),
}
_MIN_ODDS_RATIOS = {"Strong": 20, "Moderate": 3}  # of a finding's score to the threshold
MIN_LISTED_GAP_SECONDS = 0.1  # a shorter gap is only hatched on the timeline
_PROBABILITY_EPSILON = 1e-9
_MAX_HEADLINE_SOURCES = 2
_MIN_BLIND_SPOT_MISS_RATE = 0.5
_WHOLE_FAKES = {"audio": "wholly generated voices", "visual": "face swaps and generated people"}
_CUTS_NOTE_PREFIX = "A plain cut"  # of the note that advises a comparison
_CAVEATS = {
    "signs_found": "This is a lead to follow up, not proof: genuine clips are sometimes flagged too.",
    "no_signs_found": "This does not show that the clip is genuine.",
    "inconclusive": "This result says nothing for the clip or against it.",
}
# Stored results and checkpoints describe their test clips in words that overstate those clips' independence.
_OVERSTATED_TEST_SET = "that played no part in training or calibration"
_CORRECTED_TEST_SET = "that were not used for training or calibration but may have guided the design"

_FIND_SOURCE = "Look for the source recording, and compare the clip with it."
_GET_BETTER_COPY = "Ask for the file as it was recorded: each upload and each forward wipes out traces."
_ASK_BEFORE_PUBLISHING = "Ask the person in the clip, and an independent expert, before you publish."
_PLAY_FINDINGS = "Play each span. Noise removal, filters and heavy compression can look like synthesis."
_NEXT_STEPS = {
    "signs_found": [_PLAY_FINDINGS, _FIND_SOURCE, _ASK_BEFORE_PUBLISHING],
    "no_signs_found": ["Find out who recorded it, and who posted it first.", _FIND_SOURCE, _GET_BETTER_COPY],
    "inconclusive": [_GET_BETTER_COPY, _FIND_SOURCE],
}
_NEXT_STEPS_AFTER_EDITS = [
    "Judge whether each difference changes what the clip says or shows.",
    "Confirm where the original came from: a comparison cannot tell which of the two was edited.",
    _ASK_BEFORE_PUBLISHING,
]


@dataclass(frozen=True)
class TrackSummary:
    """The text that the page and the report show for the audio or the video."""

    title: str
    verdict: Verdict
    label: str
    reason: str
    examined: str
    unexamined: list[str]  # the gaps of a track that was examined in part
    error_rates: list[tuple[str, str]]  # a percentage and the rest of its sentence
    measured_on: str


@dataclass(frozen=True)
class ResultSummary:
    """The text that the page and the report show for a result."""

    verdict: Verdict  # on synthesis, whatever a comparison found
    differs_from_original: bool  # if so, `headline` is the comparison's, and `meaning` includes the verdict
    headline: str
    meaning: str  # all that limits the headline; `caveat` and `key_error_rate` are its short form
    caveat: str
    key_error_rate: str  # a sentence with the rate of the one error that this verdict can be; empty if unmeasured
    blind_spots: list[str]  # a sentence for each kind of fake that these weights mostly miss
    strengths: list[str]  # one for each finding, in order
    sources: list[str]  # the audio stream or channel of each finding; empty text if the clip has only one
    next_steps: list[str]
    tracks: list[TrackSummary]
    notes: list[str]


def summarize_result(result: Mapping[str, Any], comparison: Mapping[str, Any] | None = None) -> ResultSummary:
    """Put a result into plain language.

    Args:
        result: As `Analysis.to_dict` returns it. Its scores and proposals are not needed.
        comparison: The clip's comparison with an original, as `Comparison.to_dict` returns it. If that found edits,
            they are the headline, since a cut leaves no sign of synthesis.
    """
    reports = {track: TrackReport(**result["tracks"][track]) for track in TRACK_NAMES if track in result["tracks"]}
    verdict = result["verdict"]
    headline, meaning = format_headline(result), _describe_meaning(result, reports)
    caveat, key_error_rate = _CAVEATS[verdict], describe_key_error_rate(result)
    if verdict == "inconclusive":
        caveat = meaning
    notes = [note for note in result["notes"] if not is_declaration(note)]  # those are shown apart
    next_steps = _NEXT_STEPS[verdict]
    differs_from_original = False
    if comparison and comparison["verdict"] == "differences_found":
        differs_from_original = True
        differences = summarize_comparison(comparison)
        if verdict == "inconclusive":
            synthesis_text = f"The check for synthesis was inconclusive. {format_sentence(result['reason'])}".strip()
        else:
            synthesis_text = f"{headline}. {meaning}"
        headline, meaning = differences.headline, f"{differences.meaning} {synthesis_text}"
        caveat, key_error_rate = differences.meaning, ""
        notes = [note for note in notes if not note.startswith(_CUTS_NOTE_PREFIX)]
        next_steps = [_PLAY_FINDINGS, *_NEXT_STEPS_AFTER_EDITS] if result["segments"] else _NEXT_STEPS_AFTER_EDITS
    return ResultSummary(
        verdict=verdict,
        differs_from_original=differs_from_original,
        headline=headline,
        meaning=meaning,
        caveat=caveat,
        key_error_rate=key_error_rate,
        blind_spots=list_blind_spots(result),
        strengths=[rate_strength(compute_odds_ratio(segment, result)) for segment in result["segments"]],
        sources=[segment.get("source", "") for segment in result["segments"]],
        next_steps=next_steps,
        tracks=[_summarize_track(track, report, result) for track, report in reports.items()],
        notes=notes,
    )


def format_headline(result: Mapping[str, Any]) -> str:
    """State the verdict of `result` without a full stop, naming its tracks, audio sources and any chosen passage."""
    headline = "Inconclusive"
    if result["verdict"] == "signs_found":
        tracks_text = format_segment_tracks(result["segments"])
        if sources := list(dict.fromkeys(filter(None, (segment.get("source") for segment in result["segments"])))):
            sources_text = "; ".join(sources) if len(sources) <= _MAX_HEADLINE_SOURCES else f"{len(sources)} sources"
            tracks_text = tracks_text.replace("the audio", f"the audio ({sources_text})")
        headline = f"Signs of synthesis found in {tracks_text}"
    elif result["verdict"] == "no_signs_found":
        tracks = [track for track, report in result["tracks"].items() if report["verdict"] == "no_signs_found"]
        headline = "No signs of synthesis found" + (f" in the {TRACK_NAMES[tracks[0]]}" if len(tracks) == 1 else "")
    if passage := result.get("passage"):
        start, end = format_timestamp(passage["start"]), format_timestamp(passage["end"])
        headline += f", in the chosen passage from {start} to {end}"
    return headline


def _describe_meaning(result: Mapping[str, Any], reports: Mapping[str, TrackReport]) -> str:
    """Return the sentences that limit what the verdict of `result` means."""
    caveat = _CAVEATS[result["verdict"]]
    if result["verdict"] == "no_signs_found":
        negative_reports = {track: report for track, report in reports.items() if report.verdict == "no_signs_found"}
        return f"{caveat} {_describe_miss_rates(negative_reports)}"
    return f"{format_sentence(result['reason'])} {caveat}".strip()


def _describe_test_set(report: TrackReport) -> str:
    """Name the clips on which the error rates of `report` were measured, as a phrase without a full stop."""
    description = report.measured_on.replace(_OVERSTATED_TEST_SET, _CORRECTED_TEST_SET).rstrip(".")
    return description or "clips that these weights do not name"


def _describe_miss_rates(reports: Mapping[str, TrackReport]) -> str:
    """State the rate of missed partial fakes for each track in `reports`, with the clips that it was measured on."""
    rates = [
        f"{format_percentage(report.error_rates['missed'])} of partial fakes in the {TRACK_NAMES[track]}"
        f" (measured on {_describe_test_set(report)})"
        for track, report in reports.items()
        if "missed" in report.error_rates
    ]
    if not rates:
        return "Fakes are missed too."
    return f"In tests this model missed {' and '.join(rates)}. Expect more with newer generators and poorer copies."


def describe_key_error_rate(result: Mapping[str, Any]) -> str:
    """State how often the verdict of `result` was wrong in tests: false alarms for signs found, else misses.

    Only the tracks with that verdict count. The text is empty for an inconclusive result, or without measured rates.
    """
    verdict = result["verdict"]
    if verdict == "inconclusive":
        return ""
    rate_name, subject, predicate = _KEY_ERROR_RATES[verdict]
    rates = [
        f"{format_percentage(report['error_rates'][rate_name])} of {subject} {TRACK_NAMES[track]}"
        for track, report in result["tracks"].items()
        if report["verdict"] == verdict and rate_name in report["error_rates"]
    ]
    return f"In tests, {' and '.join(rates)} {predicate}." if rates else ""


def list_blind_spots(result: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each examined track of `result` in which the weights miss most whole fakes."""
    return [
        f"This model cannot be relied on to catch {_WHOLE_FAKES[track]}: "
        f"it missed {format_percentage(miss_rate)} of them in tests."
        for track, report in result["tracks"].items()
        if report["examined_seconds"] > 0
        and (miss_rate := report["error_rates"].get("missed_whole", 0)) >= _MIN_BLIND_SPOT_MISS_RATE
    ]


def compute_odds_ratio(segment: Mapping[str, Any], result: Mapping[str, Any]) -> float:
    """Return the odds of a finding's score over the odds of its track's threshold in `result`.

    A finding on both tracks is compared with the higher threshold.
    """

    def to_odds(probability: float) -> float:
        probability = min(max(probability, _PROBABILITY_EPSILON), 1 - _PROBABILITY_EPSILON)
        return probability / (1 - probability)

    reports = result["tracks"]
    thresholds = [report["threshold"] for track, report in reports.items() if segment["track"] in (track, "both")]
    return to_odds(segment["score"] or 0) / to_odds(max(thresholds, default=0.5))


def rate_strength(odds_ratio: float) -> str:
    """Rate a finding "Strong", "Moderate" or "Weak" by its `odds_ratio` from `compute_odds_ratio`."""
    return next((strength for strength, min_ratio in _MIN_ODDS_RATIOS.items() if odds_ratio > min_ratio), "Weak")


def _summarize_track(track: str, report: TrackReport, result: Mapping[str, Any]) -> TrackSummary:
    """Describe the "audio" or "visual" `track` of `result`. One that was not examined gets no error rates."""
    title, reason = TRACK_NAMES[track].capitalize(), format_sentence(report.reason)
    if report.examined_seconds <= 0:
        return TrackSummary(
            title, report.verdict, "Not examined", reason, examined="", unexamined=[], error_rates=[], measured_on=""
        )
    duration = result["media"]["duration"]
    gaps = [
        gap
        for gap in result["unexamined"]
        if gap["track"] == track and gap["end"] - gap["start"] >= MIN_LISTED_GAP_SECONDS
    ]
    error_rates = [
        (format_percentage(report.error_rates[name]), text)
        for name, text in _ERROR_RATE_TEXTS.items()
        if name in report.error_rates
    ]
    return TrackSummary(
        title=title,
        verdict=report.verdict,
        label=_VERDICT_LABELS[report.verdict],
        reason=reason,
        examined=f"Examined {format_duration(min(report.examined_seconds, duration))} of {format_duration(duration)}",
        unexamined=format_gaps_by_reason(gaps),
        error_rates=error_rates,
        measured_on=f"Measured on {_describe_test_set(report)}." if error_rates else "Error rates were not measured.",
    )
