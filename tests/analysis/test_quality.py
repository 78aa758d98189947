"""A result quotes the error rates for clips of its own quality."""

import numpy as np
import pytest

from deepfake_loc import analyze
from deepfake_loc.analysis.outputs import NARROWBAND
from deepfake_loc.evaluation.sweep import Condition, write_degraded_copy
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.models.checkpoint import Checkpoint
from deepfake_loc.synthesis.writing import Codec, write_clip

FLAC = Codec("flac", ".flac", 16_000)
# The compression probe takes reading.flac for compressed, so clean audio comes from statement.mp4.
CLIPS = {example.path.name: example.path for example in EXAMPLES}


@pytest.mark.parametrize(
    ("clip", "track", "condition", "degradation"),
    [
        ("statement.mp4", "audio", Condition(), ""),
        ("statement.mp4", "audio", Condition("libopus", 16), "compressed"),
        ("reading.flac", "audio", Condition(snr_db=18), "noisy"),
        ("statement.mp4", "visual", Condition(crf=18), ""),
        ("statement.mp4", "visual", Condition(crf=34), "compressed"),
    ],
)
def test_analyze_quotes_the_error_rates_of_a_clips_degradation(clip, track, condition, degradation, tmp_path):
    write_degraded_copy(CLIPS[clip], copy := tmp_path / "copy.mp4", condition)
    report, stored = analyze(copy).tracks[track], Checkpoint.load().calibration[track]
    if degradation:
        assert report.measured_on.endswith(f"all {degradation} like this one")
        assert report.error_rates["missed"] == stored["degraded_error_rates"][degradation]["missed"]
        assert report.error_rates["false_alarms"] >= stored["error_rates"]["false_alarms"]
    else:
        assert (report.error_rates, report.measured_on) == (stored["error_rates"], stored["measured_on"])


def test_telephone_condition_gives_a_copy_that_is_narrowband(tmp_path):
    write_degraded_copy(CLIPS["reading.flac"], call := tmp_path / "call.mp4", Condition(is_telephone=True))
    assert analyze(call).tracks["audio"].reason == NARROWBAND


def test_analyze_recognizes_a_voice_note_that_was_converted_to_a_lossless_format(tmp_path):
    write_degraded_copy(CLIPS["statement.mp4"], voice_note := tmp_path / "note.mp4", Condition("libopus", 16))
    write_clip(converted := tmp_path / "note.flac", read_audio(voice_note), FLAC)
    assert analyze(converted).tracks["audio"].measured_on.endswith("all compressed like this one")


def test_analyze_quotes_the_error_rates_of_long_clips_and_adds_their_note(tmp_path):
    write_clip(path := tmp_path / "long.flac", np.resize(read_audio(CLIPS["statement.mp4"]), 85 * 16_000), FLAC)
    # 85 s: release 0.3.0 quoted these rates from 80 s, but added the note only from 90 s.
    result, stored = analyze(path), Checkpoint.load().calibration["audio"]
    assert result.tracks["audio"].measured_on.endswith("as strictly as a clip of 10 minutes")
    assert result.tracks["audio"].error_rates["missed"] > stored["error_rates"]["missed"]
    assert any("analyse it by itself" in note for note in result.notes)


def test_analyze_scores_audio_lower_in_a_clip_with_a_face(tmp_path):
    write_clip(audio_only := tmp_path / "audio.flac", read_audio(video := CLIPS["statement-face.mp4"]), FLAC)
    peak_scores = [max(p.score for p in analyze(clip).proposals if p.track == "audio") for clip in (video, audio_only)]
    assert 0.6 < peak_scores[0] / peak_scores[1] < 0.95
