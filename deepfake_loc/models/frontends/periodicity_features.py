"""Cyclostationary features of speech: tones and amplitude modulation at the multiples of decoder frame rates.

A neural decoder expands every frame with the same filters, so its output is faintly periodic at its frame rate.
Nothing here is learned. Every score is about standard normal for noise.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from deepfake_loc.models.frontends.spectral_features import compute_power, invert_stft
from deepfake_loc.timeline import SAMPLE_RATE

_MAX_FRAME_RATE_HZ = 200
_DECODER_SETTINGS = (  # sample rate and hop length
    *product((16_000, 24_000, 48_000), (160, 240, 256, 300, 320, 480, 512, 640, 960, 1920)),
    *product((22_050, 44_100), (256, 512, 1024, 2048)),
)
_UPSAMPLING_STAGE_RATES_HZ = 400, 500, 22_050 / 32, 750, 1000, 22_050 / 16, 1500, 2000
_MAINS_RATE_HZ = 60  # lets a classifier recognize hum; 50 Hz is also a decoder's rate
RATES_HZ = sorted(
    {rate / hop_length for rate, hop_length in _DECODER_SETTINGS if rate / hop_length <= _MAX_FRAME_RATE_HZ}
    | {*_UPSAMPLING_STAGE_RATES_HZ, _MAINS_RATE_HZ}
)
BANDS_HZ = tuple(pairwise((150, 1000, 2500, 4500, 7200)))

_ENVELOPE_RATE = 6000
_MAX_MODULATION_HZ = 600  # a higher rate is tested at its fundamental only
_WHITENING_N_FFT = 252  # the default hop length, 63 samples, matches none of `RATES_HZ`
_NOISE_FLOOR_QUANTILE = 0.07
_NOISE_FLOOR_STRIDE = 5
_MIN_POWER_OVER_FLOOR = 4
_NOISE_LEVEL_MEAN, _NOISE_LEVEL_STD = 0.5963, 0.42  # of log(1 + x) for an exponentially distributed x


@dataclass(frozen=True)
class AnalysisWindow:
    """The time and frequency resolution of `compute_comb_scores`. Lengths count samples at 16 kHz."""

    length: int
    n_fft: int
    block_bins: int  # a bin's power is divided by the mean of its block and the two blocks beside it
    is_tapered: bool


SHORT_WINDOW = AnalysisWindow(length=12_800, n_fft=32_768, block_bins=32, is_tapered=True)
LONG_WINDOW = AnalysisWindow(length=61_440, n_fft=131_072, block_bins=64, is_tapered=False)


def _average_neighbours(x: Tensor, dim: int) -> Tensor:
    """Average each value of `x` with its two neighbours along `dim`, or at either end with the only one."""
    sums = x.clone().movedim(dim, 0)
    values = x.movedim(dim, 0)
    sums[1:] += values[:-1]
    sums[:-1] += values[1:]
    sums[1:-1] /= 3
    sums[:: len(sums) - 1] /= 2
    return sums.movedim(0, dim)


def whiten_speech(waveforms: Tensor) -> Tensor:
    """Flatten the short-time spectrum of `waveforms` (batch, samples), and zero the cells near their noise floor."""
    window = torch.hann_window(_WHITENING_N_FFT, device=waveforms.device)
    spectrogram = torch.stft(waveforms, _WHITENING_N_FFT, window=window, pad_mode="constant", return_complex=True)
    spectrogram = spectrogram.mT
    power = _average_neighbours(_average_neighbours(compute_power(spectrogram, floor=0), dim=1), dim=2) + 1e-20
    sampled_power = power[:, ::_NOISE_FLOOR_STRIDE]
    floor_rank = max(1, round(_NOISE_FLOOR_QUANTILE * sampled_power.shape[1]))
    noise_floor = sampled_power.kthvalue(floor_rank, dim=1, keepdim=True).values
    gains = (power > _MIN_POWER_OVER_FLOOR * noise_floor) * (power + 1e-6 * power.mean((1, 2), keepdim=True)).rsqrt()
    return invert_stft(spectrogram * gains, window, _WHITENING_N_FFT // 4, waveforms.shape[1])


def compute_band_envelopes(waveforms: Tensor) -> Tensor:
    """Return the Hilbert envelope of `waveforms` (batch, samples) in each of `BANDS_HZ`: (batch, bands, 6 kHz)."""
    sample_count = waveforms.shape[1]
    spectrum = torch.fft.rfft(waveforms)
    envelopes = []
    for band_hz in BANDS_HZ:
        first_bin, end_bin = (round(frequency_hz * sample_count / SAMPLE_RATE) for frequency_hz in band_hz)
        analytic = torch.fft.ifft(spectrum[:, first_bin:end_bin], _convert_to_envelope_samples(sample_count))
        envelopes.append(compute_power(analytic, floor=0).sqrt())
    return torch.stack(envelopes, 1)


def compute_comb_scores(whitened: Tensor, envelopes: Tensor, starts: list[int], window: AnalysisWindow) -> Tensor:
    """Score each rate of `RATES_HZ` in the windows that begin at the samples `starts`.

    Args:
        whitened: (batch, samples) from `whiten_speech`.
        envelopes: Its `compute_band_envelopes`.
        starts: Multiples of 8. A window may reach up to its own length past either end, where the signal is zero.
        window: The length and resolution of each window.

    Returns:
        (batch, windows, rates, 2 * bands): the tone comb in each band, then the modulation comb in each band.
    """
    frames = _slice_windows(whitened, starts, window.length)
    envelope_starts = [_convert_to_envelope_samples(start) for start in starts]
    envelope_frames = _slice_windows(envelopes, envelope_starts, _convert_to_envelope_samples(window.length))
    envelope_frames = envelope_frames - envelope_frames.mean(-1, keepdim=True)
    tone_scores = _score_combs(frames[:, :, None], window, is_modulation=False)
    modulation_scores = _score_combs(envelope_frames, window, is_modulation=True)
    return torch.cat([tone_scores, modulation_scores], -1)


def _convert_to_envelope_samples(sample_count: int) -> int:
    return sample_count * _ENVELOPE_RATE // SAMPLE_RATE


def _slice_windows(signals: Tensor, starts: list[int], length: int) -> Tensor:
    """Cut `signals` (batch, ..., samples) at `starts` into (batch, windows, ..., `length`), padding with zeros."""
    padded = F.pad(signals, (length, length))
    return torch.stack([padded[..., length + start : 2 * length + start] for start in starts], 1)


def _compute_relative_power(frames: Tensor, n_fft: int, window: AnalysisWindow, bins: Tensor) -> Tensor:
    """Return the power of `frames` (..., signals, samples) at `bins`, divided by its local mean along frequency.

    `bins` index the signals' spectra of `n_fft` / 2 bins each, laid end to end.
    """
    if window.is_tapered:
        frames = frames * torch.hann_window(frames.shape[-1], device=frames.device).sqrt()
    spectrum = torch.fft.rfft(frames, n_fft)
    blocks = torch.view_as_real(spectrum)[..., :-1, :].flatten(-2).unflatten(-1, (-1, 2 * window.block_bins))
    block_means = torch.linalg.vector_norm(blocks, dim=-1).square() / window.block_bins
    local_means = _average_neighbours(block_means, dim=-1).flatten(-2)
    power = compute_power(spectrum[..., bins // (n_fft // 2), bins % (n_fft // 2)], floor=0)
    return power / (local_means[..., bins // window.block_bins] + 1e-12)


@cache
def _list_comb_bins(n_fft: int, is_modulation: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the bins of all combs, and the index of the (rate, band) comb that each belongs to.

    Modulation bins index the spectra of the bands' envelopes, laid end to end.
    """
    bins_per_band = _convert_to_envelope_samples(n_fft) // 2
    combs = []
    for rate_hz, (band_index, (low_hz, high_hz)) in product(RATES_HZ, enumerate(BANDS_HZ)):
        multiples_hz = rate_hz * np.arange(1, BANDS_HZ[-1][1] / rate_hz)
        if is_modulation:
            is_included = multiples_hz < min(high_hz - low_hz, max(_MAX_MODULATION_HZ, rate_hz + 1))
        else:
            is_included = (multiples_hz >= low_hz) & (multiples_hz < high_hz)
        bins = np.round(multiples_hz[is_included] * n_fft / SAMPLE_RATE).astype(np.int64)
        combs.append(bins + is_modulation * band_index * bins_per_band)
    return np.concatenate(combs), np.repeat(np.arange(len(combs)), [len(comb) for comb in combs])


def _score_combs(frames: Tensor, window: AnalysisWindow, is_modulation: bool) -> Tensor:
    """Reduce `frames` (..., signals, samples) to each comb's z-score: (..., rates, bands). An empty comb scores 0."""
    bins, comb_indices = (
        torch.tensor(array).to(frames.device) for array in _list_comb_bins(window.n_fft, is_modulation)
    )
    n_fft = _convert_to_envelope_samples(window.n_fft) if is_modulation else window.n_fft
    comb_count = len(RATES_HZ) * len(BANDS_HZ)
    levels = (_compute_relative_power(frames, n_fft, window, bins).log1p() - _NOISE_LEVEL_MEAN) / _NOISE_LEVEL_STD
    sums = levels.new_zeros(*levels.shape[:-1], comb_count).index_add_(-1, comb_indices, levels)
    bin_counts = comb_indices.bincount(minlength=comb_count).clamp(min=1)
    return (sums * bin_counts.rsqrt()).unflatten(-1, (len(RATES_HZ), len(BANDS_HZ)))
