from functools import partial

import numpy as np
import pytest
import scipy.signal

from benchmarks.benign import add_mains_buzz, conceal_packet_loss, resample_by_nearest_neighbour
from deepfake_loc.analysis.frame_rate_artifacts import compute_frame_correlation, compute_harmonic_peak_score
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.models.config import FrameRateConfig
from deepfake_loc.timeline import AUDIO_FRAME_RATE, SAMPLE_RATE

SPEECH_PATH = next(example.path for example in EXAMPLES if example.path.name == "reading.flac")
score_correlation = partial(compute_frame_correlation, config=FrameRateConfig())
score_peaks = partial(compute_harmonic_peak_score, config=FrameRateConfig())


def synthesize_decoder_noise(rng, seconds, rate, hop, bias=0.0):
    """Return noise as an upsampling layer makes it: each frame is another mix of the same few filters."""
    code = rng.standard_normal((int(seconds * rate / hop) + 1, 48)) + bias
    waveform = (code @ rng.standard_normal((48, hop))).ravel()
    return scipy.signal.resample_poly(waveform / waveform.std(), SAMPLE_RATE, rate)[: int(seconds * SAMPLE_RATE)]


def modulate_at_syllable_rate(waveform):
    time = np.arange(len(waveform)) / SAMPLE_RATE
    return waveform * (0.02 + np.sin(2 * np.pi * 1.7 * time).clip(0))


@pytest.mark.parametrize(("rate", "hop"), [(16_000, 320), (22_050, 256), (24_000, 256), (24_000, 300), (24_000, 320)])
def test_frame_correlation_localizes_a_decoded_span(rate, hop):
    rng = np.random.default_rng(hop)
    waveform = rng.standard_normal(4 * SAMPLE_RATE)
    waveform[24_123:40_123] = synthesize_decoder_noise(rng, 1, rate, hop)
    scores = score_correlation(np.r_[waveform, 0.01 * rng.standard_normal(SAMPLE_RATE)].astype(np.float32))
    assert len(scores) == 5 * AUDIO_FRAME_RATE
    assert scores[80:120].min() > 4 > max(scores[:63].max(), scores[138:].max())


def test_both_scores_are_low_for_genuine_speech():
    waveform = read_audio(SPEECH_PATH)
    assert score_correlation(waveform).mean() < 1.5
    assert score_peaks(waveform) < 3


def test_frame_correlation_ignores_buzz_in_pauses():
    rng = np.random.default_rng(0)
    buzz = np.tile(rng.standard_normal(320), 250)
    waveform = modulate_at_syllable_rate(rng.standard_normal(len(buzz))) + 0.03 * buzz
    assert score_correlation(waveform.astype(np.float32)).max() < 3


def test_harmonic_peak_score_counts_modulated_tones_but_not_hum():
    rng = np.random.default_rng(0)
    tones, noise = synthesize_decoder_noise(rng, 5, 22_050, 256, bias=0.5), rng.standard_normal(5 * SAMPLE_RATE)
    assert score_peaks(modulate_at_syllable_rate(tones).astype(np.float32)) > 7
    assert score_peaks((modulate_at_syllable_rate(noise) + 0.02 * tones).astype(np.float32)) < 3


@pytest.mark.parametrize("samples", [16_000, 32_000, 25_600, 51_200])
def test_harmonic_peak_score_ignores_a_loop(samples):
    waveform = np.resize(modulate_at_syllable_rate(np.random.default_rng(0).standard_normal(samples)), 10 * SAMPLE_RATE)
    assert score_peaks(waveform.astype(np.float32)) < 4


@pytest.mark.parametrize("milliseconds", [(40,), (60,), (32, 64, 96), (40, 100), (250,)])
def test_both_scores_ignore_an_echo_at_a_multiple_of_a_frame_period(milliseconds):
    speech = read_audio(SPEECH_PATH)
    waveform = speech + sum(0.6 / n * np.roll(speech, 16 * delay) for n, delay in enumerate(milliseconds, 1))
    assert score_correlation(waveform).mean() < 1.5
    assert score_peaks(waveform) < 4


@pytest.mark.parametrize("degrade", [conceal_packet_loss, add_mains_buzz, resample_by_nearest_neighbour])
def test_both_scores_ignore_benign_periodic_processing(degrade):
    waveform = degrade(read_audio(SPEECH_PATH)).astype(np.float32)
    assert np.convolve(score_correlation(waveform), np.ones(30) / 30).max() < 3
    assert score_peaks(waveform) < 4


@pytest.mark.parametrize("seed", range(12))
def test_both_scores_are_finite_and_independent_of_level(seed):
    rng = np.random.default_rng(seed)
    waveform = rng.standard_normal(640 * rng.integers(16, 257)).astype(np.float32)
    waveform[: rng.choice([0, len(waveform) // 2, len(waveform)])] = 0
    scores = score_correlation(waveform)
    assert scores.shape == (len(waveform) // 320,)
    assert np.isfinite([*scores, score_peaks(waveform)]).all()
    assert score_correlation(waveform * np.float32(1e-3)) == pytest.approx(scores, abs=0.05)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("frame_count", [16, 17, 18, 25, 34, 35])
def test_both_scores_give_no_warning_for_a_short_window(frame_count):
    waveform = read_audio(SPEECH_PATH)[SAMPLE_RATE:][: 640 * frame_count]
    assert np.isfinite([*score_correlation(waveform), score_peaks(waveform)]).all()
