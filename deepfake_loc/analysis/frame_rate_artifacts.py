"""Two measures of the artifacts that a neural decoder leaves at its frame rate. They have no learned parameters.

Vocoders and codecs upsample every frame of a code with the same filters, so what should be random noise in their speech
is faintly correlated from frame to frame (frame correlation), and has spectral peaks at multiples of the frame rate
(harmonic peaks). A human voice has no such period. Both scores are about standard normal for noise.
"""

import math

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn import functional as F

from deepfake_loc.analysis.config import ScoreConfig
from deepfake_loc.models.config import FrameRateConfig
from deepfake_loc.models.frontends.spectral_features import compute_power, overlap_add
from deepfake_loc.timeline import AUDIO_FRAME_RATE, SAMPLE_RATE, Curve

# The hop length of each STFT is a quarter of these. It must match no decoder's, or it would leave artifacts itself.
_HARMONIC_WHITENING_N_FFT = 500
_PULSE_WHITENING_N_FFT = 72
_PEAK_WHITENING_N_FFT = 252

_NOISE_FLOOR_QUANTILE = 0.07
_MIN_VOICED_POWER_RATIO = 4  # over the noise floor
_MIN_LOUD_POWER_RATIO = 8

_UPSAMPLE_FACTOR = 4  # most decoder frames do not start on a sample
_PATCH_SAMPLES = 100
_ECHO_MEDIAN_LAGS = 9
_MEAN_WEIGHT, _MEAN_SQUARE_WEIGHT = 0.6, 0.8  # their squares sum to 1, which keeps the score standard normal
_MIN_ACTIVE_MEAN_SQUARE = 0.5
# The standard deviations of the Gaussian windows.
_SCORE_SMOOTHING_SECONDS = 0.08
_BUZZ_SMOOTHING_SECONDS = 0.15
_RATE_SMOOTHING_SECONDS = 0.3

_PEAK_NORMALIZATION_BINS = 1024
_MIN_SHIFT_RESOLUTIONS = 3  # a smaller shift, in units of the window's frequency resolution, still hits the same peak


def make_artifact_curve(frame_correlation: np.ndarray, harmonic_peaks: np.ndarray) -> Curve:
    """Combine both scores for display, as the higher of the two on a scale from 0 to 1."""
    correlation_level = frame_correlation / FrameRateConfig.max_score
    peak_level = np.interp(harmonic_peaks, ScoreConfig.harmonic_peaks_range, (0, 1))
    return Curve(AUDIO_FRAME_RATE, np.maximum(correlation_level, peak_level).astype(np.float32))


def _compute_stft(waveform: Tensor, n_fft: int) -> tuple[Tensor, Tensor]:
    """Return the STFT of `waveform` with a hop of `n_fft` / 4, and its floored power, each (steps, bins)."""
    frames = F.pad(waveform, (3 * n_fft // 4, n_fft)).unfold(0, n_fft, n_fft // 4)
    spectrum = torch.fft.rfft(frames * torch.hann_window(n_fft))
    power = compute_power(spectrum, floor=0)
    return spectrum, power + 1e-6 * power.mean() + 1e-20


def _invert_stft(spectrum: Tensor, sample_count: int, upsample_factor: int = 1) -> Tensor:
    """Invert `_compute_stft` by overlap-add, up to a constant gain, to `upsample_factor` * `sample_count` samples."""
    n_fft = 2 * (spectrum.shape[1] - 1) * upsample_factor
    frames = torch.fft.irfft(spectrum, n_fft).mul_(torch.hann_window(n_fft))
    return overlap_add(frames, n_fft // 4)[3 * n_fft // 4 :][: upsample_factor * sample_count]


def _apply_box_filter(x: Tensor, step_count: int, bin_count: int) -> Tensor:
    """Average `x` (steps, bins) over the `step_count` by `bin_count` cells around each cell."""
    return torch.from_numpy(cv2.blur(x.numpy(), (bin_count, step_count)))


def _divide_by_noise_floor(power: Tensor) -> Tensor:
    """Divide the smoothed `power` (steps, bins) by each bin's noise floor, a low quantile over time."""
    noise_floor = np.quantile(_apply_box_filter(power, 9, 7)[::4], _NOISE_FLOOR_QUANTILE, axis=0)
    return _apply_box_filter(power, 3, 7) / torch.from_numpy(noise_floor).float()


def _normalize_envelope(waveform: Tensor) -> Tensor:
    """Divide `waveform` by its RMS over half a millisecond, so that the clicks of a buzz get no extra weight."""
    energy = waveform.square()
    return waveform * (_apply_box_filter(energy[None], 1, 7)[0] + 1e-3 * energy.mean() + 1e-20).rsqrt()


def _whiten_speech(waveform: Tensor) -> Tensor:
    """Attenuate the harmonics, then the pulses, of `waveform` to the level of the noise between them, and upsample it.

    Pauses are muted, since recording equipment leaves periodic artifacts of its own there.
    """
    spectrum, power = _compute_stft(waveform, _HARMONIC_WHITENING_N_FFT)
    voiced_mask = _divide_by_noise_floor(power).log().mean(1) > math.log(_MIN_VOICED_POWER_RATIO)
    whitened = _normalize_envelope(_invert_stft(spectrum * power.rsqrt(), len(waveform)))
    spectrum, power = _compute_stft(whitened, _PULSE_WHITENING_N_FFT)
    gate = F.interpolate(voiced_mask.float()[None, None], len(power), mode="linear")[0].T
    local_power = _apply_box_filter(power, 3, 3) + 0.1 * power.mean()  # a band that a codec has emptied stays empty
    return _invert_stft(spectrum * (gate * local_power.rsqrt()), len(waveform), _UPSAMPLE_FACTOR)


def _correlate_patches(whitened: Tensor, rate_hz: float, config: FrameRateConfig) -> tuple[np.ndarray, int]:
    """Cut `whitened` into decoder frames at `rate_hz`, and correlate each patch of a frame with that of nearby frames.

    Returns the mean and the mean square over a frame's patches, as (2, frames, lags), and the number of patches per
    frame. For noise the two moments are 0 and 1.
    """
    hop_samples = SAMPLE_RATE / rate_hz
    max_lag = int(config.max_lag_seconds * rate_hz)
    patch_count = round(hop_samples / _PATCH_SAMPLES)
    frame_count = int(len(whitened) / _UPSAMPLE_FACTOR / hop_samples) - 1
    patch_offsets = (torch.arange(patch_count)[:, None] * _UPSAMPLE_FACTOR * hop_samples / patch_count).long()
    frame_starts = (torch.arange(frame_count, dtype=torch.float64) * _UPSAMPLE_FACTOR * hop_samples).round().long()
    all_patches = whitened.unfold(0, _UPSAMPLE_FACTOR * _PATCH_SAMPLES, 1)[:, ::_UPSAMPLE_FACTOR]
    patches = F.normalize(all_patches[patch_offsets + frame_starts], dim=2) * _PATCH_SAMPLES**0.25
    patches = F.pad(patches, (0, 0, max_lag, max_lag + -frame_count % max_lag))
    # Each block of `max_lag` frames is multiplied with itself and both neighbours; a band is then cut from the product.
    blocks = patches[:, max_lag:-max_lag].unflatten(1, (-1, max_lag))
    correlations = blocks @ patches.unfold(1, 3 * max_lag, max_lag)
    correlations.masked_fill_(correlations.abs() > config.max_patch_score, 0)
    moments = torch.stack([correlations.mean(0), correlations.square().mean(0)]).flatten(2)
    moments = moments.unfold(2, 2 * max_lag + 1, 3 * max_lag + 1).flatten(1, 2)
    return moments[:, :frame_count].numpy(), patch_count


def _compute_correlation_statistics(
    whitened: Tensor, rate_hz: float, step_count: int, config: FrameRateConfig
) -> np.ndarray:
    """Pool the patch correlations of `whitened` at `rate_hz` over their lags, for `step_count` steps at 50 Hz.

    Returns (3, steps): the score of the mean correlation, the mean square, and the factor that makes a deviation of
    the mean square a score.
    """
    moments, patch_count = _correlate_patches(whitened, rate_hz, config)
    _, frame_count, lag_count = moments.shape
    lag_seconds = np.abs(np.arange(lag_count) - lag_count // 2) / rate_hz

    # A decoder's artifact shows at every lag, and an echo at only a few, which are left out.
    lag_moments = moments.mean(1)
    padded_moments = np.pad(lag_moments, ((0, 0), (_ECHO_MEDIAN_LAGS // 2,) * 2), "reflect")
    median_moments = np.median(sliding_window_view(padded_moments, _ECHO_MEDIAN_LAGS, 1), -1)
    outlier_scores = (lag_moments - median_moments) * (frame_count * patch_count) ** 0.5
    is_echo = (outlier_scores > np.array(config.echo_scores)[:, None]).any(0)
    taper = (1.5 * (1 - lag_seconds / config.max_lag_seconds)).clip(0, 1)
    lag_weights = (taper * ((lag_seconds > config.min_lag_seconds) & ~is_echo)).astype(np.float32)

    weight_sums = sliding_window_view(np.pad(np.ones(frame_count), lag_count // 2), lag_count) @ lag_weights + 1e-6
    mean_sums, square_sums = moments @ lag_weights
    scale = (patch_count * rate_hz / 2 / (lag_weights @ lag_weights + 1)) ** 0.5
    statistics = [mean_sums * scale, square_sums / weight_sums, weight_sums * scale / 2**0.5]

    # Resample from decoder frames to steps by averaging.
    cumulative = np.pad(statistics, ((0, 0), (1, 0))).cumsum(1)
    step_edges = np.arange(step_count + 1) * rate_hz / AUDIO_FRAME_RATE
    at_edges = [np.interp(step_edges, np.arange(frame_count + 1), row) for row in cumulative]
    return np.diff(at_edges) * AUDIO_FRAME_RATE / rate_hz


def _smooth_scores(scores: np.ndarray, sigma_seconds: float) -> np.ndarray:
    """Smooth each row of `scores` (rows, steps at 50 Hz) with a Gaussian window of `sigma_seconds`.

    If the mean of a row over one second is standard normal, so is each value of the result.
    """
    radius = round(3 * sigma_seconds * AUDIO_FRAME_RATE)
    window = np.exp(-0.5 * np.linspace(-3, 3, 2 * radius + 1) ** 2)
    window /= np.linalg.norm(window) * AUDIO_FRAME_RATE**0.5
    return np.array([np.convolve(row, window)[radius : radius + len(row)] for row in scores])


def compute_frame_correlation(waveform: np.ndarray, config: FrameRateConfig) -> np.ndarray:
    """Score, at 50 Hz, how strongly the noise in a 16 kHz `waveform` repeats at the locally best-fitting frame rate."""
    whitened = _whiten_speech(torch.from_numpy(waveform))
    step_count = len(waveform) * AUDIO_FRAME_RATE // SAMPLE_RATE
    rates_hz = config.correlation_rates_hz
    statistics = [_compute_correlation_statistics(whitened, rate_hz, step_count, config) for rate_hz in rates_hz]
    mean_scores, mean_squares, square_scales = np.stack(statistics, 1)

    # Band-limited audio, as a codec leaves it, raises the variance of the correlations at every rate.
    median_square = np.median(mean_squares, 0)
    variance = np.maximum(1, median_square)
    rate_scores = (
        _MEAN_WEIGHT * mean_scores / variance**0.5
        + _MEAN_SQUARE_WEIGHT * (mean_squares - median_square) * square_scales / variance
    )
    slow_scores = _smooth_scores(rate_scores, _RATE_SMOOTHING_SECONDS).clip(-config.max_score, config.max_score)
    rate_weights = np.exp(2 * slow_scores)
    scores = (_smooth_scores(rate_scores, _SCORE_SMOOTHING_SECONDS) * rate_weights).sum(0) / rate_weights.sum(0)

    (mains_scores,) = _smooth_scores(mean_scores[[rates_hz.index(config.mains_rate_hz)]], _BUZZ_SMOOTHING_SECONDS)
    radius = config.buzz_radius_frames
    is_near_buzz = sliding_window_view(np.pad(mains_scores > config.buzz_score, radius), 2 * radius + 1).any(1)
    scores = scores.clip(-config.max_score, np.where(is_near_buzz, config.max_score_near_buzz, config.max_score))

    # An artifact throughout the window, as a crude resampler leaves, follows the speech but localizes nothing.
    active_scores = scores[median_square > _MIN_ACTIVE_MEAN_SQUARE]
    median_score = np.median(active_scores) if len(active_scores) else 0
    return (scores / max(1, median_score)).astype(np.float32)


def _list_harmonics(rate_hz: float, config: FrameRateConfig) -> np.ndarray:
    """Return the multiples of `rate_hz` in `config.peak_band_hz` that are no multiple of an equipment rate."""
    low_hz, high_hz = config.peak_band_hz
    harmonics_hz = rate_hz * np.arange(low_hz // rate_hz + 1, high_hz // rate_hz)
    return harmonics_hz[np.all([harmonics_hz % equipment_hz > 0 for equipment_hz in config.equipment_rates_hz], 0)]


def compute_harmonic_peak_score(waveform: np.ndarray, config: FrameRateConfig) -> float:
    """Score the steady tones at multiples of the best-fitting frame rate, in the loud parts of a 16 kHz `waveform`.

    Hum has such tones too, but in the noise floor, whereas a decoder's follow the speech. An echo has broad peaks and a
    loop has peaks everywhere, so the score at frequencies beside the harmonics is subtracted.
    """
    spectrum, power = _compute_stft(torch.from_numpy(waveform), _PEAK_WHITENING_N_FFT)
    gains = _apply_box_filter(power, 3, 3).rsqrt() * (_divide_by_noise_floor(power) > _MIN_LOUD_POWER_RATIO)
    whitened = _normalize_envelope(_invert_stft(spectrum * gains, len(waveform)))
    n_fft = 2 ** (3 * len(waveform) // 2).bit_length()
    band_power = torch.fft.rfft(whitened, n_fft)[:-1].abs().square().view(-1, _PEAK_NORMALIZATION_BINS)
    levels = (band_power / (band_power.mean(1, keepdim=True) + 1e-12)).log1p().flatten().numpy()

    bins_per_hz = n_fft / SAMPLE_RATE
    min_loop_shift, max_shift = (shift_hz * bins_per_hz for shift_hz in config.loop_shifts_hz)
    shifts = np.r_[0, _MIN_SHIFT_RESOLUTIONS * n_fft // len(waveform) : round(max_shift)]
    rate_scores = []
    for rate_hz in config.peak_rates_hz:
        harmonic_bins = (_list_harmonics(rate_hz, config) * bins_per_hz).round().astype(int)
        excess_levels = levels[harmonic_bins[:, None] + shifts] - levels.mean()
        shift_scores = excess_levels.sum(0) / (levels.std() + 1e-3) / len(harmonic_bins) ** 0.5
        nearest_scores = shift_scores[1 : round(bins_per_hz)]  # empty if the FFT has under 1.5 bins per hertz
        echo_score = nearest_scores.mean() if len(nearest_scores) else 0
        loop_score = config.loop_weight * (shift_scores[shifts > min_loop_shift].max() - config.loop_chance_score)
        rate_scores.append(shift_scores[0] - max(0, echo_score, loop_score))
    return float(max(rate_scores))
