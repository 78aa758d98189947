"""`analyze` on clips in memory, and a result's display."""

import io
import tempfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup

from deepfake_loc import Analysis, InputError, analyze
from deepfake_loc.figures.svg import render_svg
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.in_memory import open_as_path
from deepfake_loc.timeline import Curve, Media
from tests.media.speech import FAKED, SAMPLE_RATE
from tests.media.synthetic import find_beep_onset, make_beep, write_clip

BEEP = make_beep(SAMPLE_RATE)


@pytest.fixture(scope="module")
def clip_path(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "a.wav", video=None, audio="pcm_f32le", waveform=FAKED)


@pytest.fixture(scope="module")
def result(clip_path):
    return analyze(clip_path)


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_analyze_gives_the_file_s_result_for_its_samples_and_its_bytes(clip_path, result, temporary_directory):
    from_samples, from_bytes = analyze(FAKED, sample_rate=SAMPLE_RATE), analyze(clip_path.read_bytes())
    assert result.segments and from_samples.segments == from_bytes.segments == result.segments
    assert from_bytes.media == replace(result.media, name="clip")
    assert not list(temporary_directory.glob("deepfake-loc-*"))


def test_open_as_path_reads_a_file_object_from_its_start_and_keeps_its_position(clip_path):
    content = clip_path.read_bytes()
    with clip_path.open("rb") as named_file:
        for file, expected_name in (named_file, "a.wav"), (io.BytesIO(content), "clip"):
            file.seek(100)
            with open_as_path(file) as path:
                assert (path.name, path.read_bytes(), file.tell()) == (expected_name, content, 100)


SAMPLE_CASES = {
    "float64": (BEEP.astype(float), SAMPLE_RATE),
    "list": (BEEP.tolist(), SAMPLE_RATE),
    "tensor": (torch.from_numpy(BEEP)[None], SAMPLE_RATE),
    "int16": ((BEEP * 2**15).astype(np.int16), SAMPLE_RATE),
    "int32": ((BEEP * 2**31).astype(np.int32), SAMPLE_RATE),
    "uint8": ((BEEP * 128 + 128).astype(np.uint8), SAMPLE_RATE),
    "channels first": (np.stack([BEEP, BEEP]), SAMPLE_RATE),
    "channels last": (np.stack([BEEP, BEEP], 1), SAMPLE_RATE),
    "44.1 kHz": (make_beep(44_100), 44_100),
}


@pytest.mark.parametrize(("samples", "sample_rate"), SAMPLE_CASES.values(), ids=SAMPLE_CASES)
def test_open_as_path_keeps_the_level_and_timing_of_samples(samples, sample_rate):
    with open_as_path(samples, sample_rate) as path:
        decoded = read_audio(path)
    assert len(decoded) == len(BEEP)
    assert (find_beep_onset(decoded), decoded.max()) == pytest.approx((1, 0.5), abs=0.02)


@pytest.mark.parametrize(
    ("clip", "sample_rate", "message"),
    [
        (BEEP, None, "needs its sample_rate"),
        (BEEP, 16, "16 Hz, is outside"),
        (BEEP * 2**15, SAMPLE_RATE, "full scale of 1"),
        (BEEP.astype(np.int64), SAMPLE_RATE, "type int64"),
        (np.zeros((100, 200)), SAMPLE_RATE, r"shape \(100, 200\)"),
        (np.zeros(0), SAMPLE_RATE, r"shape \(0,\)"),
        ((SAMPLE_RATE, BEEP), None, "cannot be converted"),
        (None, None, "not NoneType"),
        ("a.wav", SAMPLE_RATE, "only for an array"),
        (io.StringIO("RIFF"), None, "text mode"),
        (b"", None, "is empty"),
    ],
)
def test_analyze_names_the_cause_of_an_ambiguous_input(temporary_directory, clip, sample_rate, message):
    with pytest.raises(InputError, match=message):
        analyze(clip, sample_rate=sample_rate)
    assert not list(temporary_directory.glob("deepfake-loc-*"))


def test_plot_draws_the_scores_findings_curves_and_map(result):
    figure = result.plot()
    traces = {trace.name or trace.type: trace for trace in figure.data}
    np.testing.assert_array_equal(traces["frame score"].y, result.scores["audio"].values)
    np.testing.assert_array_equal(traces["start"].y, result.curves["hbmnet.audio.start"].values)
    assert list(traces["finding, at its score"].x[:2]) == [result.segments[0].start, result.segments[0].end]
    assert traces["heatmap"].z.shape == result.maps["hbmnet.audio"].values.shape
    assert b"Video: not examined. There is no video." in render_svg(figure)


def test_displays_stay_small_for_a_long_result_and_keep_its_peak():
    scores = np.zeros(3600 * 50, np.float32)
    scores[123_456] = 1
    result = Analysis(Media("a.wav", "", 3600), "no_signs_found", [], [], {"audio": Curve(50, scores), "visual": None})
    trace = result.plot().data[0]
    assert len(trace.y) < 2100 and trace.y.max() == 1
    assert len(result._repr_html_()) < 20_000 and len(repr(result)) < 100


def test_notebook_html_states_the_verdict_and_escapes_the_file_name(result):
    name = "<script>alert(1)</script>.wav"
    page = BeautifulSoup(replace(result, media=replace(result.media, name=name))._repr_html_(), "html.parser")
    assert not page.script and name in page.get_text()
    assert page.b.get_text().startswith("Signs of synthesis found") and "not proof" in page.get_text()
    assert len(page.select("tr")) == 1 + len(result.segments) and page.path["d"].startswith("M")
