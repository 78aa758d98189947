"""The periodicity features, and the probes that read them."""

import numpy as np
import pytest
import torch

from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.models.frontends.periodicity_features import (
    LONG_WINDOW,
    RATES_HZ,
    compute_band_envelopes,
    compute_comb_scores,
    whiten_speech,
)
from deepfake_loc.models.probes import (
    COMPRESSION_PROBE,
    FRAME_PROBES,
    UTTERANCE_PROBES,
    AudioProbes,
    list_utterance_starts,
)
from deepfake_loc.timeline import SAMPLE_RATE

TONE_CHANNELS, MODULATION_CHANNELS = slice(0, 4), slice(4, 8)


def score_combs(waveform):
    waveforms = torch.tensor(waveform[None], dtype=torch.float32)
    return compute_comb_scores(waveforms, compute_band_envelopes(waveforms), [0], LONG_WINDOW)[0, 0]


def sample_noise(seed, length=LONG_WINDOW.length):
    return np.random.default_rng(seed).standard_normal(length)


def test_compute_comb_scores_is_standard_normal_for_noise():
    scores = torch.stack([score_combs(sample_noise(seed)) for seed in range(4)])
    scores = scores[scores != 0]  # a comb with no multiple in its band scores 0
    assert scores.mean() == pytest.approx(0, abs=0.15)
    assert scores.std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("rate_hz", [50, 62.5, 80])
def test_compute_comb_scores_finds_a_faint_repeating_frame(rate_hz):
    repeating = np.resize(sample_noise(1, round(SAMPLE_RATE / rate_hz)), LONG_WINDOW.length)
    tone_scores = score_combs(sample_noise(0) + 0.1 * repeating)[:, TONE_CHANNELS].sum(1)
    assert RATES_HZ[tone_scores.argmax()] == rate_hz
    assert tone_scores.max() > 15


def test_compute_comb_scores_finds_modulation_at_a_rate_between_samples():
    rate_hz = 22_050 / 256
    phases = np.arange(LONG_WINDOW.length) * rate_hz / SAMPLE_RATE % 1
    scores = score_combs(sample_noise(0) * (1 + 0.5 * (phases < 0.1)))
    assert RATES_HZ[scores[:, MODULATION_CHANNELS].sum(1).argmax()] == rate_hz
    assert scores[RATES_HZ.index(rate_hz), TONE_CHANNELS].abs().max() < 4


def test_whiten_speech_does_not_depend_on_the_level():
    waveforms = torch.tensor(read_audio(EXAMPLES[-1].path)[None, :32_000])
    assert torch.allclose(whiten_speech(waveforms), whiten_speech(waveforms / 64), atol=1e-4)


@pytest.mark.parametrize(
    ("frame_count", "expected"), [(32, [0]), (192, [0]), (194, [0, 2]), (288, [0, 96]), (512, [0, 80, 160, 240, 320])]
)
def test_list_utterance_starts_covers_every_frame(frame_count, expected):
    assert list_utterance_starts(frame_count) == expected


@pytest.mark.parametrize("frame_count", [32, 194, 512])
@pytest.mark.parametrize("amplitude", [0, 0.1])
def test_probes_give_a_finite_logit_for_every_frame(frame_count, amplitude):
    torch.manual_seed(0)
    waveforms = amplitude * torch.randn(2, 320 * frame_count)
    logits = AudioProbes(8).eval()(waveforms, torch.randn(2, 8, frame_count))
    assert set(logits) == {*FRAME_PROBES, *UTTERANCE_PROBES, COMPRESSION_PROBE}
    assert all(values.shape == (2, frame_count) and values.isfinite().all() for values in logits.values())
