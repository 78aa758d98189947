"""The summary of a result claims no more than was examined and measured."""

from dataclasses import replace

import pytest

from deepfake_loc.reporting.summary import summarize_result
from deepfake_loc.timeline import Analysis, Gap, Media, Segment, TrackReport

NO_SIGNS_REPORT = TrackReport("no_signs_found", "", 8, 0.5, {"false_alarms": 0.002, "missed": 0.414}, "200 clips")
UNEXAMINED_REPORT = replace(NO_SIGNS_REPORT, verdict="inconclusive", reason="no face was found", examined_seconds=0)


def summarize(verdict, segments=(), reason="", gaps=(), **tracks):
    analysis = Analysis(Media("a.mp4", "", 10), verdict, list(segments), [], {}, tracks, reason, list(gaps))
    return summarize_result(analysis.to_dict())


@pytest.mark.parametrize(
    ("tracks", "expected_tracks"),
    [(["audio"], "audio"), (["visual"], "video"), (["both"], "audio and the video")],
)
def test_summarize_result_names_track_of_finding_and_denies_proof(tracks, expected_tracks):
    summary = summarize("signs_found", [Segment(1, 2, 0.9, track) for track in tracks])
    assert summary.headline == f"Signs of synthesis found in the {expected_tracks}"
    assert "not proof" in summary.meaning


def test_summarize_result_clears_only_examined_track():
    summary = summarize("no_signs_found", audio=NO_SIGNS_REPORT, visual=UNEXAMINED_REPORT)
    assert summary.headline == "No signs of synthesis found in the audio"
    audio, video = summary.tracks
    assert audio.examined == "Examined 8.0 s of 10.0 s"
    assert [rate for rate, _ in audio.error_rates] == ["under 1%", "41%"]
    assert (video.label, video.reason, video.error_rates) == ("Not examined", "No face was found.", [])


def test_summarize_result_qualifies_no_signs_with_miss_rate_gaps_and_next_steps():
    gaps = [Gap(start, start + 0.5, "audio", "there is no speech") for start in (0, 2, 4, 6)]
    summary = summarize("no_signs_found", gaps=gaps, audio=NO_SIGNS_REPORT, visual=UNEXAMINED_REPORT)
    assert "does not show that the clip is genuine" in summary.meaning
    assert "missed 41% of partial fakes in the audio (measured on 200 clips)." in summary.meaning
    assert summary.tracks[0].measured_on == "Measured on 200 clips."
    assert any("source recording" in step for step in summary.next_steps)
    (gap_text,) = summary.tracks[0].unexamined
    assert gap_text.startswith("0:00.00 ") and gap_text.endswith("0:04.50 and 1 more: There is no speech.")


def test_summarize_result_grades_strength_relative_to_threshold():
    segments = [Segment(1, 2, score, track) for score, track in [(0.96, "audio"), (0.8, "audio"), (0.96, "both")]]
    summary = summarize("signs_found", segments, audio=NO_SIGNS_REPORT, visual=replace(NO_SIGNS_REPORT, threshold=0.95))
    assert summary.strengths == ["Strong", "Moderate", "Weak"]


def test_summarize_result_reports_unmeasured_error_rates():
    (audio,) = summarize("no_signs_found", audio=replace(NO_SIGNS_REPORT, error_rates={})).tracks
    assert audio.measured_on == "Error rates were not measured."


def test_summarize_result_gives_reason_for_inconclusive():
    assert summarize("inconclusive", reason="there is no speech").meaning.startswith("There is no speech. ")
