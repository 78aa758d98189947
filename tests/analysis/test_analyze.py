"""The shipped weights on real clips, through the function and the command."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from deepfake_loc import Analysis, InputError, Segment, analyze
from deepfake_loc.analysis.inspector import look_inside
from deepfake_loc.analysis.outputs import NARROWBAND
from deepfake_loc.analysis.pipeline import Analyzer
from deepfake_loc.analysis.windows import OVERLAP_FRAMES, WINDOW_FRAMES
from deepfake_loc.cli import main
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.files import compute_sha256
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.video import stream_video
from deepfake_loc.models.checkpoint import Checkpoint
from deepfake_loc.models.config import InferenceConfig, SpeechConfig
from deepfake_loc.synthesis.writing import H264, Codec, write_clip

CLIPS = {example.path.name: example for example in EXAMPLES}
FLAC = Codec("flac", ".flac", 16_000)


@pytest.fixture(scope="module")
def genuine_speech():
    return read_audio(CLIPS["reading.flac"].path)


@pytest.fixture
def analyze_waveform(tmp_path):
    def write_and_analyze(waveform, codec=FLAC):
        write_clip(path := tmp_path / f"clip{codec.suffix}", waveform, codec)
        return analyze(path)

    return write_and_analyze


def test_analyze_notes_heavy_clipping(genuine_speech, analyze_waveform):
    for gain, has_note in ((1, False), (30, True)):
        assert (
            any("clipped" in note for note in analyze_waveform((gain * genuine_speech).clip(-1, 1)).notes) == has_note
        )


def test_analyze_restores_the_thread_count_and_does_not_depend_on_it(genuine_speech, analyze_waveform):
    initial_threads, results = torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(analyze_waveform(np.tile(genuine_speech, 4)).scores["audio"].values)
        assert torch.get_num_threads() == threads
    torch.set_num_threads(initial_threads)
    np.testing.assert_array_equal(*results)


def test_analyze_is_deterministic_and_its_result_round_trips(tmp_path):
    path = CLIPS["statement-both.mp4"].path
    first, second = analyze(path), Analyzer()(path)
    first.save(tmp_path / "result.json")
    loaded = Analysis.load(tmp_path / "result.json")
    assert first.to_dict() == second.to_dict() == loaded.to_dict()
    assert first.media.sha256 == compute_sha256(path)
    assert set(loaded.maps) == {"hbmnet.audio", "hbmnet.visual", "hbmnet.fused"}
    for group in ("curves", "maps", "faces"):
        for name, curve in getattr(first, group).items():
            np.testing.assert_array_equal(getattr(loaded, group)[name].values, curve.values)
    scores = [proposal.score for proposal in first.proposals]
    assert scores == sorted(scores, reverse=True) and set(first.segments) <= set(first.proposals)


def test_analyze_finds_one_segment_across_a_window_boundary(genuine_speech, analyze_waveform):
    example = CLIPS["reading-voice.flac"]
    (fake,) = example.fakes
    offset_seconds = (2 * WINDOW_FRAMES - OVERLAP_FRAMES) / 25 - (fake.start + fake.end) / 2
    waveform = np.r_[
        np.tile(genuine_speech, 3)[-round(offset_seconds * 16_000) :],
        read_audio(example.path),
        genuine_speech,
        genuine_speech,
    ]
    (finding,) = analyze_waveform(waveform).segments
    assert finding.iou(Segment(offset_seconds + fake.start, offset_seconds + fake.end)) > 0.6


def test_analyze_finds_one_segment_for_a_fake_longer_than_the_boundary_map(genuine_speech, analyze_waveform):
    example = CLIPS["reading-voice.flac"]
    fake = read_audio(example.path)[round(example.fakes[0].start * 16_000) : round(example.fakes[0].end * 16_000)]
    (finding,) = analyze_waveform(np.tile(fake, 12)).segments
    assert finding.end - finding.start > 0.9 * 12 * len(fake) / 16_000


@pytest.mark.parametrize("codec", [Codec("libopus", ".opus", 48_000, 16), Codec("aac", ".m4a", 44_100, 32)])
def test_analyze_does_not_flag_compressed_genuine_speech(genuine_speech, analyze_waveform, codec):
    assert analyze_waveform(genuine_speech, codec).verdict == "no_signs_found"


def test_analyze_does_not_flag_a_cut_a_second_speaker_or_music(genuine_speech, analyze_waveform):
    waveform = np.r_[genuine_speech[:40_000], genuine_speech[56_000:], read_audio(CLIPS["statement.mp4"].path)[32_000:]]
    time = np.arange(len(waveform)) / 16_000
    notes = 220 * 2 ** (np.random.default_rng(0).integers(12, size=100)[(2 * time).astype(int)] / 12)
    music = 0.01 * sum(np.sin(2 * np.pi * k * notes * time) / k for k in range(1, 5)) * np.exp(-4 * (time % 0.5))
    assert analyze_waveform(waveform).verdict == analyze_waveform(waveform + music).verdict == "no_signs_found"


def test_analyze_is_inconclusive_with_a_reason_without_usable_speech(genuine_speech, analyze_waveform):
    beep = 0.3 * np.sin(np.arange(48_000) / 4)
    for waveform, codec, reason in [
        (np.zeros(48_000), FLAC, "No speech"),
        (beep, FLAC, "No speech"),
        (genuine_speech[16_000:17_600], FLAC, "No speech"),
        (genuine_speech, Codec("pcm_mulaw", ".wav", 8000), "telephone"),
    ]:
        result = analyze_waveform(waveform, codec)
        assert (result.verdict, result.segments, result.scores["audio"]) == ("inconclusive", [], None)
        assert reason in result.reason


def test_analyze_leaves_a_long_pause_unexamined(genuine_speech, analyze_waveform):
    result = analyze_waveform(np.r_[genuine_speech, np.zeros(80_000), genuine_speech])
    (gap,) = [gap for gap in result.unexamined if gap.track == "audio"]
    assert (gap.start, gap.end) == pytest.approx((7.6, 11.6), abs=0.5)
    assert np.isnan(result.scores["audio"].values).sum() == round((gap.end - gap.start) * 50)


def test_analyze_examines_the_face_of_a_silent_video(tmp_path):
    example = CLIPS["statement-face.mp4"]
    write_clip(
        tmp_path / "a.mp4", np.zeros(1600), Codec("aac", ".mp4", 16_000), list(stream_video(example.path)), H264(15)
    )
    result = analyze(tmp_path / "a.mp4")
    assert [finding.track for finding in result.segments] == ["visual"]
    assert result.tracks["audio"].verdict == "inconclusive" and result.scores["audio"] is None


def test_analyze_examines_the_decodable_part_of_a_truncated_file(tmp_path):
    content = CLIPS["reading.flac"].path.read_bytes()
    (tmp_path / "cut.flac").write_bytes(content[: len(content) // 2])
    result = analyze(tmp_path / "cut.flac")
    assert result.media.truncated and 2.5 < result.media.duration < 4.5
    assert result.scores["audio"] and "truncated" in result.notes[0]


def test_analyzer_reports_progress_per_window_and_propagates_a_callback_error(genuine_speech, tmp_path):
    write_clip(tmp_path / "long.flac", np.tile(genuine_speech, 4), FLAC)
    updates = []
    Analyzer()(tmp_path / "long.flac", updates.append)
    assert [progress.seconds for progress in updates] == pytest.approx([10.24, 17.92, 25.6, 28.4])
    assert all(progress.scores["audio"].end == pytest.approx(progress.seconds) for progress in updates)
    with pytest.raises(ZeroDivisionError):
        Analyzer()(tmp_path / "long.flac", lambda progress: 1 / 0)


def test_analyze_command_reports_bad_files_continues_and_overwrites_nothing(tmp_path, capsys):
    for directory, name in (("tree/deep", "reading.flac"), ("one", "reading.flac"), ("two", "reading-voice.flac")):
        (tmp_path / directory).mkdir(parents=True)
        shutil.copy(CLIPS[name].path, tmp_path / directory / "clip.flac")
    (tmp_path / "tree/empty.wav").touch()
    (tmp_path / "tree/words.mp4").write_text("not a clip")
    inputs = [str(tmp_path / name) for name in ("tree", "one/clip.flac", "two/clip.flac", "absent.wav")]
    out = tmp_path / "out"
    assert main(["analyze", *inputs, "--out", str(out)]) == 1
    errors = capsys.readouterr().err
    assert all(cause in errors for cause in ("empty.wav is empty", "words.mp4 is not an audio", "absent.wav cannot"))
    verdicts = {
        path.relative_to(out).as_posix(): json.loads(path.read_text())["verdict"] for path in out.rglob("*.json")
    }
    assert verdicts.pop("deep/clip.flac.json") == verdicts.pop("clip.flac.json") == "no_signs_found"
    assert list(verdicts.values()) == ["signs_found"]


def test_analysis_load_rejects_other_json(tmp_path):
    (tmp_path / "other.json").write_text("[]")
    with pytest.raises(InputError, match="not a deepfake-loc result"):
        Analysis.load(tmp_path / "other.json")


def test_import_loads_no_torch_and_analyze_loads_no_heavy_library():
    script = (
        "import sys, deepfake_loc; assert 'torch' not in sys.modules; deepfake_loc.analyze(sys.argv[1]);"
        "assert not {'gradio', 'librosa', 'plotly', 'sympy', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, CLIPS["reading.flac"].path], check=True)


def test_telephone_speech_is_examined_only_by_weights_that_are_calibrated_for_it(genuine_speech, tmp_path):
    write_clip(path := tmp_path / "call.wav", genuine_speech[:48_000], Codec("pcm_mulaw", ".wav", 8000))
    config = InferenceConfig(speech=SpeechConfig(examines_narrowband=True))
    replace(Checkpoint.load(), inference=config).save(weights := tmp_path / "narrowband.safetensors")
    assert analyze(path, weights=weights).verdict == "no_signs_found"
    inside = look_inside(path)
    assert inside.about["unexamined_reasons"]["audio"] == NARROWBAND
    assert np.isfinite(inside.curves["t3tracer.frame"].values).all() and "hbmnet.audio.scored" in inside.maps
    assert "t3tracer.refined" in inside.spans and not len(inside.spans["findings"])
