"""Edge cases of the input: a file without metadata, a long clip, and a clip's last frames."""

import json
import shutil
import tracemalloc

import numpy as np
import pytest

from deepfake_loc import Segment, analyze
from deepfake_loc.analysis.audio_inference import AudioInference
from deepfake_loc.analysis.outputs import NO_SPEECH
from deepfake_loc.analysis.pipeline import Analyzer
from deepfake_loc.analysis.windows import OVERLAP_FRAMES, WINDOW_FRAMES
from deepfake_loc.cli import main
from deepfake_loc.evaluation.datasets import read_dataset
from deepfake_loc.evaluation.predictions import Prediction
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.labels import read_labels
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.faces import NO_FACE_REASON
from deepfake_loc.synthesis.writing import H264, Codec, write_clip

CLIPS = {example.path.name: example for example in EXAMPLES}
WAV = Codec("pcm_s16le", ".wav", 16_000)


def test_analyze_needs_no_metadata_and_its_result_converts_to_a_data_set(tmp_path):
    analysis = analyze(clip := shutil.copy(CLIPS["reading-voice.flac"].path, tmp_path / "mine.flac"))
    analysis.save(result := tmp_path / "out/mine.flac.json")
    assert analysis.segments and analysis.scores["audio"].end == pytest.approx(analysis.media.duration, abs=0.02)
    assert main(["convert", str(result), str(tmp_path / "metadata.json"), "--to", "lav-df"]) == 0
    (entry,) = json.loads((tmp_path / "metadata.json").read_text())
    assert entry["fake_periods"] == [[finding.start, finding.end] for finding in analysis.segments]
    assert [labelled.path for labelled in read_dataset(tmp_path).clips] == [clip]


def memoize_audio_inference(monkeypatch):
    infer_window, cache = AudioInference.__call__, {}

    def call_memoized(inference, window):
        if (key := hash(b"".join(frame.samples.tobytes() for frame in window.frames))) not in cache:
            cache[key] = infer_window(inference, window)
        return cache[key]

    monkeypatch.setattr(AudioInference, "__call__", call_memoized)


def test_analyzer_streams_twenty_minutes_and_finds_a_fake_on_a_late_window_boundary(tmp_path, monkeypatch):
    """The genuine speech repeats with the windows, so the networks need to run on only a few of them."""
    hop, example = (WINDOW_FRAMES - OVERLAP_FRAMES) * 640, CLIPS["reading-voice.flac"]
    waveform = np.tile(np.resize(read_audio(CLIPS["reading.flac"].path), hop), 157)
    (fake,), fake_waveform = example.fakes, read_audio(example.path)
    start_sample = (
        150 * hop + OVERLAP_FRAMES * 640 - round((fake.start + fake.end) * 8000)
    )  # a window ends in the fake's middle
    waveform[start_sample : start_sample + len(fake_waveform)] = fake_waveform
    write_clip(tmp_path / "long.wav", waveform, WAV)
    analyzer = Analyzer()
    memoize_audio_inference(monkeypatch)
    tracemalloc.start()
    try:
        result = analyzer(tmp_path / "long.wav")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < waveform.nbytes / 2
    assert result.media.duration == pytest.approx(len(waveform) / 16_000) and result.media.duration > 1200
    assert result.proposals[0].iou(Segment(start_sample / 16_000 + fake.start, start_sample / 16_000 + fake.end)) > 0.6


@pytest.mark.parametrize("labels", [105, 106])
def test_analyze_scores_every_frame_up_to_the_last(tmp_path, labels):
    write_clip(tmp_path / "clip.wav", read_audio(CLIPS["reading.flac"].path)[16_000:][: 320 * labels], WAV)
    result = analyze(tmp_path / "clip.wav")
    for values in (
        result.scores["audio"].values,
        result.curves["t3tracer.frame"].values,
        Prediction.from_analysis(result).frames,
    ):
        assert len(values) == labels and np.isfinite(values).all()
    end = labels / 50
    (tmp_path / "clip.vad").write_text(f"0 {end - 0.04:.2f} 1\n{end - 0.04:.2f} {end:.2f} 0\n")
    (fake,) = read_labels(tmp_path / "clip.vad").segments
    assert len(result.scores["audio"].between(fake.start, fake.end).values) == 2


@pytest.mark.parametrize(("samples", "frames"), [(8000, 50), (32_000, 10)])
def test_analyze_gives_the_reason_from_the_content_of_a_track_that_ends_early(tmp_path, samples, frames):
    images = [np.zeros((64, 64, 3), np.uint8)] * frames
    write_clip(tmp_path / "clip.mp4", np.zeros(samples), Codec("aac", ".mp4", 16_000), images, H264(30))
    tracks = analyze(tmp_path / "clip.mp4").tracks
    assert (tracks["audio"].reason, tracks["visual"].reason) == (NO_SPEECH, NO_FACE_REASON)
