"""Clips with several audio streams, or with channels that carry different speech."""

from dataclasses import replace

import numpy as np
import pytest

from deepfake_loc import Analysis, Segment, analyze
from deepfake_loc.analysis import sources
from deepfake_loc.analysis.calibration import load_calibrations
from deepfake_loc.analysis.channels import ChannelComparator
from deepfake_loc.analysis.inference import InferenceRunner
from deepfake_loc.analysis.outputs import NARROWBAND, NO_AUDIO, NO_SPEECH, ClipOutputs
from deepfake_loc.analysis.pipeline import Analyzer
from deepfake_loc.analysis.speech import VoiceActivityDetector
from deepfake_loc.analysis.track_results import share_false_alarm_rate
from deepfake_loc.analysis.transcript import Word, mark_words
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.selection import MediaSelection
from deepfake_loc.models.checkpoint import Checkpoint
from deepfake_loc.timeline import Gap
from tests.media.speech import FAKE_SPAN, FAKED, GENUINE, OTHER_SPEAKER, SAMPLE_RATE, write_streams
from tests.media.synthetic import write_clip

SILENCE = np.zeros_like(FAKED)
IS_FIRST_HALF = np.arange(len(FAKED)) < len(FAKED) // 2


def make_noise(seed, level=0.2):
    return np.random.default_rng(seed).normal(0, level * GENUINE.std(), len(GENUINE)).astype(np.float32)


def add_reverberation(speech, seed):
    """Return `speech` as a microphone in a room gets it, with as much reverberation as direct sound."""
    response = np.random.default_rng(seed).normal(size=4000) * np.geomspace(1, 0.01, 4000)
    response /= np.linalg.norm(response)
    response[10 * seed] += 1
    return np.convolve(speech, response)[: len(speech)] / 2


@pytest.fixture(scope="module")
def mono_result():
    return analyze(FAKED, sample_rate=SAMPLE_RATE)


@pytest.fixture
def inference_inputs(monkeypatch):
    """The selections that the models run on."""
    selections, run_inference = [], InferenceRunner.__call__

    def record_selection(runner, selection, *arguments):
        selections.append(selection)
        return run_inference(runner, selection, *arguments)

    monkeypatch.setattr(InferenceRunner, "__call__", record_selection)
    return selections


CHANNEL_CASES = {
    "copies": (lambda: [GENUINE, 0.5 * GENUINE], []),
    "opposite phase": (lambda: [GENUINE, -GENUINE], []),
    "one silent": (lambda: [SILENCE, GENUINE], []),
    "one noise": (lambda: [GENUINE, make_noise(1, level=1)], []),
    "stereo ambience": (lambda: [GENUINE + make_noise(1), GENUINE + make_noise(2)], []),
    "spaced microphones": (lambda: [add_reverberation(GENUINE, 1), add_reverberation(GENUINE, 2)], []),
    "delayed": (lambda: [GENUINE, np.roll(GENUINE, 400)], []),
    "two speakers": (lambda: [GENUINE, OTHER_SPEAKER], [0, 1]),
    "turns": (lambda: [GENUINE * IS_FIRST_HALF, OTHER_SPEAKER * ~IS_FIRST_HALF], [0, 1]),
    "other words in one copy": (
        lambda: [np.r_[GENUINE[:16_000], OTHER_SPEAKER[16_000:36_000], GENUINE[36_000:]], GENUINE],
        [0, 1],
    ),
    "duplicate and silent channels": (lambda: [SILENCE, GENUINE, GENUINE, OTHER_SPEAKER], [1, 3]),
}


@pytest.mark.parametrize(("make_channels", "expected"), CHANNEL_CASES.values(), ids=CHANNEL_CASES)
def test_select_channels_separates_only_different_speech(make_channels, expected):
    detector, channels = VoiceActivityDetector(), np.array(make_channels(), np.float32)
    comparator = ChannelComparator(lambda waveform: detector(waveform) > 0.5)
    for block in np.array_split(channels, 7, axis=1):
        comparator.add_block(block, block[np.abs(block).sum(1).argmax()])
    assert comparator.select_channels() == expected


@pytest.mark.parametrize("polarity", [1, -1])
def test_analyze_runs_once_on_ordinary_stereo_and_gives_the_mono_result(mono_result, inference_inputs, polarity):
    result = analyze(np.stack([FAKED, polarity * FAKED]), sample_rate=SAMPLE_RATE)
    assert len(inference_inputs) == 1 and result.segments
    assert result.to_dict() | {"media": None} == mono_result.to_dict() | {"media": None}


def test_analyze_examines_speech_that_the_mix_cancels(mono_result):
    polarity = np.where(np.arange(len(FAKED)) < 2 * SAMPLE_RATE, 1, -1)  # the mix keeps its first polarity for a while
    result = analyze(np.stack([FAKED, polarity * FAKED]), sample_rate=SAMPLE_RATE)
    assert result.segments == [replace(segment, source="left channel") for segment in mono_result.segments]


def test_analyze_names_the_channel_of_a_fake_and_shares_the_false_alarm_rate(mono_result, tmp_path):
    result = analyze(np.stack([OTHER_SPEAKER, FAKED]), sample_rate=SAMPLE_RATE)
    (finding,) = result.segments
    assert finding.source == "right channel" and finding.iou(Segment(*FAKE_SPAN)) > 0.6
    assert [(source.name, source.channel, source.verdict) for source in result.sources] == [
        ("left channel", 0, "no_signs_found"),
        ("right channel", 1, "signs_found"),
    ]
    odds, mono_odds = (segment.score / (1 - segment.score) for segment in (finding, mono_result.segments[0]))
    tail_scale = load_calibrations(Checkpoint.load())["audio"].tail_scale
    assert tail_scale > 0 and mono_odds / odds == pytest.approx(2**tail_scale, rel=0.02)
    assert result.tracks["audio"].examined_seconds <= result.media.duration
    result.save(tmp_path / "result.json")
    assert Analysis.load(tmp_path / "result.json").to_dict() == result.to_dict()


@pytest.mark.parametrize("examined_seconds", [3, 600])
@pytest.mark.parametrize("source_count", [2, 8])
def test_share_false_alarm_rate_keeps_the_rate_per_clip(examined_seconds, source_count):
    """Genuine sources' peak logits are drawn from the exponential tail that the length penalty is fitted to."""
    calibration = load_calibrations(Checkpoint.load())["audio"]
    shared = share_false_alarm_rate(calibration, examined_seconds, source_count)
    extra_penalty = np.subtract(*(each.compute_length_penalty(examined_seconds) for each in (shared, calibration)))
    peaks = np.random.default_rng(0).exponential(calibration.tail_scale, (50_000, source_count))
    threshold = np.quantile(peaks, 1 - 0.03)
    assert (peaks.max(1) > threshold).mean() > 0.05
    assert (peaks.max(1) - extra_penalty > threshold).mean() == pytest.approx(0.03, abs=0.004)


def test_analyze_examines_each_stream_with_speech_and_accounts_for_the_others(mono_result, inference_inputs, tmp_path):
    streams = {"Desktop": make_noise(1)[:SAMPLE_RATE], "Unused": SILENCE, "Mic": FAKED}
    progress = []
    result = Analyzer()(write_streams(tmp_path / "screen.mkv", streams), lambda state: progress.append(state.seconds))
    assert [selection.stream for selection in inference_inputs] == [0, 2]
    assert result.segments == [replace(segment, source="audio stream 3") for segment in mono_result.segments]
    assert [(source.title, source.reason) for source in result.sources] == [
        ("Desktop", NO_SPEECH),
        ("Unused", NO_SPEECH),
        ("Mic", ""),
    ]
    assert result.media.duration == mono_result.media.duration and not result.media.truncated
    assert f"Not examined: audio stream 1; audio stream 2. {NO_SPEECH}" in result.notes
    assert progress == sorted(progress) and progress[-1] > result.media.duration


def test_analyze_reports_the_streams_beyond_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_SOURCES", 1)
    speech = GENUINE[SAMPLE_RATE : 2 * SAMPLE_RATE]
    result = analyze(write_streams(tmp_path / "many.mkv", {"a": speech, "b": speech}))
    assert [source.reason for source in result.sources] == ["", sources.TOO_MANY_SOURCES]


def test_analyze_reports_a_second_stream_that_cannot_be_decoded(tmp_path):
    streams = {"Mic": GENUINE[SAMPLE_RATE : 2 * SAMPLE_RATE], "Sensor": make_noise(1)[:500]}
    first, second = analyze(write_streams(tmp_path / "log.mkv", streams, [SAMPLE_RATE, 500])).sources
    assert first.examined_seconds and "500 Hz" in second.reason


def test_read_audio_selects_one_channel_of_a_surround_layout(tmp_path):
    channels = np.random.default_rng(0).uniform(-0.5, 0.5, (6, 3200)).astype(np.float32)
    path = write_clip(tmp_path / "surround.wav", video=None, audio="pcm_f32le", layout="5.1", waveform=channels)
    for index, expected in enumerate(channels):
        np.testing.assert_array_equal(read_audio(MediaSelection(path, channel=index)), expected)


def test_intersect_audio_gaps_keeps_what_no_source_examined_with_the_most_specific_reason():
    def make_outputs(seconds, *gaps):
        return ClipOutputs(seconds, 0, None, {}, {}, [Gap(start, end, "audio", why) for start, end, why in gaps], False)

    left = make_outputs(10, (0, 4, NO_SPEECH), (8, 10, NO_SPEECH))
    right = make_outputs(9, (1, 2, NO_SPEECH), (2, 6, NARROWBAND))
    gaps = sources.intersect_audio_gaps([left, right], 11)
    assert [(gap.start, gap.end, gap.reason) for gap in gaps] == [
        (1, 2, NO_SPEECH),
        (2, 4, NARROWBAND),
        (9, 10, NO_SPEECH),
        (10, 11, NO_AUDIO),
    ]


def test_mark_words_ignores_a_finding_in_one_source():
    (word,) = mark_words([Word(" hello", 0, 1)], [Segment(0, 1, source="audio stream 2")])
    assert not word.suspect
