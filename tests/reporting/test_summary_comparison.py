"""A summary leads with a comparison's edits, and says what its error rates were measured on."""

from dataclasses import asdict

import pytest

from deepfake_loc.analysis.pipeline import _CUTS_NOTE
from deepfake_loc.reporting.summary import summarize_result
from deepfake_loc.timeline import Analysis, Media, Segment, TrackReport


def build_result(verdict, measured_on="200 clips"):
    report = TrackReport(verdict, "", 8, 0.5, {"false_alarms": 0.02, "missed": 0.41}, measured_on)
    segments = [Segment(1, 2, 0.9)] if verdict == "signs_found" else []
    return Analysis(Media("a.wav", "", 8), verdict, segments, [], {}, {"audio": report}, notes=[_CUTS_NOTE]).to_dict()


def build_comparison(verdict):
    edits = [{"track": "both", "kind": "removed"}] if verdict == "differences_found" else []
    return {"verdict": verdict, "segments": edits, "reason": "", "changes": [], "uncompared": []}


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        ("no_signs_found", "No signs of synthesis found in the audio. This does not show"),
        ("signs_found", "Signs of synthesis found in the audio. This is a lead"),
        ("inconclusive", "The check for synthesis was inconclusive."),
    ],
)
def test_summarize_result_leads_with_edits_and_keeps_the_verdict(verdict, expected):
    summary = summarize_result(build_result(verdict), build_comparison("differences_found"))
    assert summary.headline == "It differs from the original in 1 place, in the audio and the video"
    assert summary.differs_from_original and summary.verdict == verdict and expected in summary.meaning
    assert summary.notes == [] and summarize_result(build_result(verdict)).notes == [_CUTS_NOTE]
    assert not any("Look for the source" in step for step in summary.next_steps)


@pytest.mark.parametrize("verdict", ["no_differences_found", "unrelated", "inconclusive"])
def test_summarize_result_ignores_a_comparison_without_edits(verdict):
    result = build_result("no_signs_found")
    assert summarize_result(result, build_comparison(verdict)) == summarize_result(result)


def test_summarize_result_corrects_a_stored_claim_about_the_test_clips():
    result = build_result("no_signs_found", "224 clips that played no part in training or calibration")
    summary = summarize_result(result)
    assert "played no part" not in str(asdict(summary))
    for text in summary.meaning, summary.tracks[0].measured_on:
        assert "224 clips that were not used for training or calibration but may have guided the design" in text


def test_summarize_result_says_when_the_test_clips_are_unknown():
    summary = summarize_result(build_result("no_signs_found", measured_on=""))
    assert summary.tracks[0].measured_on == "Measured on clips that these weights do not name."
    assert "(measured on clips that these weights do not name)" in summary.meaning
