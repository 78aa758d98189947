"""Probes: small classifiers on frozen audio features, which are cheap to train on the output of many generators.

Two score each frame against the rest of its clip, and two score 3.84 s of speech as a whole. Of each pair, one reads
the `compact` front end's features and the other reads periodicity features, so their errors are nearly independent.
A fifth recognizes low-bit-rate compression, whatever format the audio was converted to afterwards.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from deepfake_loc.models.frontends.periodicity_features import (
    BANDS_HZ,
    LONG_WINDOW,
    RATES_HZ,
    SHORT_WINDOW,
    compute_band_envelopes,
    compute_comb_scores,
    whiten_speech,
)
from deepfake_loc.models.layers import TemporalContext
from deepfake_loc.timeline import AUDIO_FRAME_RATE, SAMPLE_RATE

FRAME_PROBES = "frame_frontend", "frame_periodicity"
UTTERANCE_PROBES = "utterance_frontend", "utterance_periodicity"
COMPRESSION_PROBE = "compression"

_SAMPLES_PER_FRAME = SAMPLE_RATE // AUDIO_FRAME_RATE
_UTTERANCE_FRAMES = LONG_WINDOW.length // _SAMPLES_PER_FRAME
_MAX_UTTERANCE_HOP_FRAMES = _UTTERANCE_FRAMES // 2
_SHORT_HOP_FRAMES = 16
_FRONTEND_POOL_FRAMES = 2
_COMB_CHANNELS = 2 * len(BANDS_HZ) + 2  # after `_append_band_totals`
_RATE_WIDTH = 24
_FRAME_WIDTH = 48
_UTTERANCE_WIDTH = 128
_INPUT_DROPOUT = 0.2
_HIDDEN_DROPOUT = 0.3


@dataclass(frozen=True)
class ProbeInputs:
    """The input of each probe, under that probe's name. The first axis is the batch and the second is time."""

    frame_frontend: Tensor  # (batch, steps of 40 ms, channels)
    frame_periodicity: Tensor  # (batch, steps of 320 ms, rates, 8)
    utterance_frontend: Tensor  # (batch, utterance windows, 2 * channels): means, then standard deviations
    utterance_periodicity: Tensor  # (batch, utterance windows, rates, 8)

    def get_input(self, probe_name: str) -> Tensor:
        """Return the input of the probe `probe_name`. The compression probe shares that of `utterance_frontend`."""
        return self.utterance_frontend if probe_name == COMPRESSION_PROBE else getattr(self, probe_name)


def list_utterance_starts(frame_count: int) -> list[int]:
    """Return the first frames (50 Hz) of evenly spaced 3.84 s windows that cover `frame_count` frames."""
    last_start = max(0, frame_count - _UTTERANCE_FRAMES)
    hop_count = math.ceil(last_start / _MAX_UTTERANCE_HOP_FRAMES)
    return [index * last_start // max(1, hop_count) for index in range(hop_count + 1)]


def compute_probe_inputs(waveforms: Tensor, frontend_features: Tensor) -> ProbeInputs:
    """Derive all probes' inputs from unpadded `waveforms` (batch, samples) and their (batch, channels, frames)."""
    frame_count = frontend_features.shape[-1]
    whitened = whiten_speech(waveforms)
    envelopes = compute_band_envelopes(whitened)
    short_hop = _SHORT_HOP_FRAMES * _SAMPLES_PER_FRAME
    short_margin = (SHORT_WINDOW.length - short_hop) // 2
    short_starts = [start - short_margin for start in range(0, waveforms.shape[1], short_hop)]
    utterance_starts = list_utterance_starts(frame_count)
    utterances = torch.stack([frontend_features[..., start:][..., :_UTTERANCE_FRAMES] for start in utterance_starts], 1)
    long_starts = [start * _SAMPLES_PER_FRAME for start in utterance_starts]
    return ProbeInputs(
        frame_frontend=F.avg_pool1d(frontend_features, _FRONTEND_POOL_FRAMES).mT,
        frame_periodicity=compute_comb_scores(whitened, envelopes, short_starts, SHORT_WINDOW),
        utterance_frontend=torch.cat([utterances.mean(-1), utterances.std(-1)], -1),
        utterance_periodicity=compute_comb_scores(whitened, envelopes, long_starts, LONG_WINDOW),
    )


def _append_band_totals(comb_scores: Tensor) -> Tensor:
    """Append to `comb_scores` (..., 2 * bands) the z-score of the tone combs together, and of the modulation combs."""
    totals = comb_scores.unflatten(-1, (2, len(BANDS_HZ))).sum(-1) / math.sqrt(len(BANDS_HZ))
    return torch.cat([comb_scores, totals], -1)


class _RateClassifier(nn.Module):
    """An MLP that all frame rates share, with a gain and biases for each, pooled over the rates."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.rate_gains = nn.Parameter(torch.ones(len(RATES_HZ), in_channels))
        self.rate_biases = nn.Parameter(torch.zeros(2, len(RATES_HZ), _RATE_WIDTH))
        self.embed = nn.Linear(in_channels, _RATE_WIDTH)
        self.hidden = nn.Linear(_RATE_WIDTH, _RATE_WIDTH)
        self.classify = nn.Linear(2 * _RATE_WIDTH, 1)

    def forward(self, scores: Tensor) -> Tensor:
        """Map z-`scores` (..., rates, `in_channels`) to logits (...)."""
        compressed = 2 * (scores / 2).asinh()
        hidden = F.gelu(self.embed(compressed * self.rate_gains) + self.rate_biases[0])
        hidden = self.hidden(hidden) + self.rate_biases[1]
        soft_maximum = hidden.logsumexp(-2) - math.log(len(RATES_HZ))
        return self.classify(torch.cat([soft_maximum, hidden.mean(-2)], -1))[..., 0]


class _UtterancePeriodicityProbe(_RateClassifier):
    def __init__(self) -> None:
        super().__init__(_COMB_CHANNELS)

    def forward(self, scores: Tensor) -> Tensor:
        """Map comb `scores` (batch, windows, rates, 8) to logits (batch, windows)."""
        return super().forward(_append_band_totals(scores))


class _FramePeriodicityProbe(_RateClassifier):
    def __init__(self) -> None:
        super().__init__(2 * _COMB_CHANNELS + 2)

    def forward(self, scores: Tensor) -> Tensor:
        """Map comb `scores` (batch, steps, rates, 8) to logits (batch, steps), given their mean and neighbours."""
        scores = _append_band_totals(scores)
        clip_means = scores.mean(1, keepdim=True).expand_as(scores)
        padded_totals = F.pad(scores[..., -2:], (0, 0, 0, 0, 1, 1))
        neighbour_totals = padded_totals[:, 2:] + padded_totals[:, :-2]
        return super().forward(torch.cat([scores, clip_means, neighbour_totals], -1))


class _UtteranceFrontendProbe(nn.Module):
    def __init__(self, frontend_channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.BatchNorm1d(2 * frontend_channels),
            nn.Dropout(_INPUT_DROPOUT),
            nn.Linear(2 * frontend_channels, _UTTERANCE_WIDTH),
            nn.GELU(),
            nn.Dropout(_HIDDEN_DROPOUT),
            nn.Linear(_UTTERANCE_WIDTH, 1),
        )

    def forward(self, statistics: Tensor) -> Tensor:
        """Map pooled `statistics` (batch, windows, 2 * channels) to logits (batch, windows)."""
        return self.layers(statistics.flatten(0, 1)).view(statistics.shape[:2])


class _FrameFrontendProbe(nn.Module):
    def __init__(self, frontend_channels: int) -> None:
        super().__init__()
        self.context = TemporalContext(frontend_channels, _FRAME_WIDTH, (1, 2, 4, 8))
        self.classify = nn.Conv1d(_FRAME_WIDTH, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (batch, steps, channels) to logits (batch, steps)."""
        features = F.dropout1d(features.mT, _INPUT_DROPOUT, self.training)
        return self.classify(self.context(features, torch.ones_like(features[:, :1])))[:, 0]


class AudioProbes(nn.Module):
    """The five probes, for a front end whose output has `frontend_channels`."""

    def __init__(self, frontend_channels: int) -> None:
        super().__init__()
        self.frame_frontend = _FrameFrontendProbe(frontend_channels)
        self.frame_periodicity = _FramePeriodicityProbe()
        self.utterance_frontend = _UtteranceFrontendProbe(frontend_channels)
        self.utterance_periodicity = _UtterancePeriodicityProbe()
        self.compression = _UtteranceFrontendProbe(frontend_channels)

    def forward(self, waveforms: Tensor, frontend_features: Tensor) -> dict[str, Tensor]:
        """Return each probe's logits (batch, frames at 50 Hz), for the arguments of `compute_probe_inputs`."""
        inputs = compute_probe_inputs(waveforms, frontend_features)
        frame_count = frontend_features.shape[-1]
        logits = {name: probe(inputs.get_input(name)) for name, probe in self.named_children()}
        for name, step_frames in zip(FRAME_PROBES, (_FRONTEND_POOL_FRAMES, _SHORT_HOP_FRAMES), strict=True):
            upsampled = F.interpolate(logits[name][:, None], scale_factor=step_frames, mode="linear")
            logits[name] = upsampled[:, 0, :frame_count]

        # Each frame takes the mean logit of the utterance windows that contain it.
        starts = torch.tensor(list_utterance_starts(frame_count), device=waveforms.device)
        offsets = torch.arange(frame_count, device=waveforms.device) - starts[:, None]
        is_contained = (offsets >= 0) & (offsets < _UTTERANCE_FRAMES)
        for name in (*UTTERANCE_PROBES, COMPRESSION_PROBE):
            logits[name] = logits[name] @ (is_contained / is_contained.sum(0))
        return logits
