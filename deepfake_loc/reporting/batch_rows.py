"""The line that `analyze` prints for each file, and the file's row in summary.csv."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from deepfake_loc.errors import InputError
from deepfake_loc.media.non_media import ADVICE_BY_DESCRIPTION, IMAGE, identify_non_media
from deepfake_loc.media.provenance import is_declaration, read_provenance
from deepfake_loc.reporting.formatting import TRACK_NAMES
from deepfake_loc.reporting.summary import MIN_LISTED_GAP_SECONDS, list_blind_spots
from deepfake_loc.reporting.triage import Rank, compute_max_odds_ratio, compute_rank
from deepfake_loc.timeline import Analysis, TrackReport

type Row = dict[str, Any]  # by column of the summary, and "rank", which orders the rows and is not written


def describe_analysis(analysis: Analysis) -> tuple[str, Row]:
    """Summarize `analysis` as one line and one row, with what it leaves unexamined and the error rates that apply."""
    result = analysis.to_dict()
    findings = ", ".join(map(_describe_finding, result["segments"]))
    tracks = {
        TRACK_NAMES[track]: _describe_track(report, analysis.media.duration)
        for track, report in analysis.tracks.items()
    }
    declarations = [note for note in analysis.notes if is_declaration(note)]
    remarks = [*declarations, *(note for note in analysis.notes if "examined" in note), *list_blind_spots(result)]
    if analysis.media.truncated:
        remarks.append("The file is truncated.")
    verdict_text, passage_remarks = analysis.verdict.replace("_", " "), []
    if passage := result.get("passage"):
        passage_text = f"chosen passage {passage['start']:.2f}-{passage['end']:.2f} s"
        verdict_text += f" in the {passage_text}"
        passage_remarks = [f"The verdict is only on the {passage_text}."]
    sentences = [
        f"{verdict_text}.",
        f"{findings}." if findings else "",
        *(f"{name.capitalize()}: {description}." for name, description in tracks.items()),
        *remarks,
    ]
    row = {
        "verdict": analysis.verdict,
        "top_score": max((round(segment.score or 0, 4) for segment in analysis.segments), default=None),
        "findings": findings,
        "duration": round(analysis.media.duration, 2),
        **tracks,
        "remarks": " ".join([*passage_remarks, *remarks]),
        "sha256": analysis.media.sha256,
        "rank": compute_rank(analysis.verdict, compute_max_odds_ratio(result), bool(declarations)),
    }
    return " ".join(filter(None, sentences)), row


def build_unanalysed_row(path: Path, verdict: Literal["failed", "skipped"], reason: str) -> Row:
    """Return the row of the file at `path`, which has no result for `reason`, with any advice for that reason.

    A still image gets its SHA-256, and its "declarations" of generated content, which the remarks repeat.
    """
    sha256, declarations = "", []
    with suppress(InputError, OSError):
        if identify_non_media(path) == IMAGE:
            provenance = read_provenance(path)
            sha256, declarations = provenance.sha256, [each.description for each in provenance.declarations]
    remarks = [f"{reason}. {advice}" if (advice := ADVICE_BY_DESCRIPTION.get(reason)) else reason, *declarations]
    return {
        "file": str(path),
        "verdict": verdict,
        "remarks": " ".join(remarks),
        "sha256": sha256,
        "declarations": declarations,
        "rank": compute_rank(verdict, is_declared=bool(declarations)),
    }


def get_sort_key(row: Row) -> tuple[Rank, str]:
    """Order the summary as the app orders its table, and equal rows by file name."""
    return row["rank"], row["file"]


def _describe_finding(segment: dict[str, Any]) -> str:
    """Describe a finding of a result's JSON, as in "1.00-2.00 s (audio, left channel, 0.93)"."""
    details = TRACK_NAMES[segment["track"]], segment.get("source"), f"{segment['score'] or 0:.2f}"
    return f"{segment['start']:.2f}-{segment['end']:.2f} s ({', '.join(filter(None, details))})"


def _describe_track(report: TrackReport, duration: float) -> str:
    """Describe a track's verdict, how much of the clip's `duration` seconds it covers, and the error rate that applies.

    That is the miss rate if no signs were found, and the false alarm rate if some were.
    """
    if report.verdict == "inconclusive":
        return f"not examined ({report.reason.rstrip('.')})"
    description = report.verdict.replace("_", " ")
    if duration - report.examined_seconds >= MIN_LISTED_GAP_SECONDS:
        description += f" in the {report.examined_seconds:.1f} s of {duration:.1f} s that were examined"
    if report.verdict == "signs_found":
        rate, meaning = report.error_rates.get("false_alarms"), "of genuine test clips were flagged"
    else:
        rate, meaning = report.error_rates.get("missed"), "of partly faked test clips were missed"
    if rate is None:
        return f"{description}; its error rate was not measured"
    return f"{description}; {100 * rate:.3g}% {meaning}"
