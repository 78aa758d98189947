"""The plain-language summary of a comparison with an original."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from deepfake_loc.reporting.formatting import (
    TRACK_NAMES,
    format_gaps_by_reason,
    format_segment_tracks,
    format_sentence,
)

_HEADLINES = {
    "no_differences_found": "No edits found against this original",
    "unrelated": "The two clips could not be matched",
    "inconclusive": "The comparison is inconclusive",
}
_MEANINGS = {
    "differences_found": "Play each difference in both clips. Honest editing makes differences too.",
    "no_differences_found": "What was compared matches. The clip is no more to be trusted than this original.",
    "unrelated": "They seem unrelated, or are different recordings of one event. This says nothing against either.",
    "inconclusive": "No edit was found, but not all of the clip could be compared.",
}


@dataclass(frozen=True)
class ComparisonSummary:
    """The text that the page and the report show for a comparison."""

    headline: str
    meaning: str
    titles: list[str]  # one for each edit, in order
    changes: list[str]  # effects of re-uploading, which are not edits
    uncompared: list[str]


def summarize_comparison(comparison: Mapping[str, Any]) -> ComparisonSummary:
    """Put `comparison`, as `Comparison.to_dict` returns it, into plain language."""
    edits, verdict = comparison["segments"], comparison["verdict"]
    if verdict == "differences_found":
        edit_count_text = "1 place" if len(edits) == 1 else f"{len(edits)} places"
        headline = f"It differs from the original in {edit_count_text}, in {format_segment_tracks(edits)}"
    else:
        headline = _HEADLINES[verdict]
    return ComparisonSummary(
        headline=headline,
        meaning=f"{_MEANINGS[verdict]} {format_sentence(comparison['reason'])}".strip(),
        titles=[f"{TRACK_NAMES[edit['track']].capitalize()} {edit['kind']}" for edit in edits],
        changes=[change["description"] for change in comparison["changes"]],
        uncompared=format_gaps_by_reason(comparison["uncompared"]),
    )
