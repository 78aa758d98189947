"""Matching a generator's output to its source, so that a detector must learn the artifacts and not the timbre."""

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter, uniform_filter

from deepfake_loc.synthesis.audio.dsp import compute_power, get_bin_frequencies, istft, normalize_magnitude, stft
from deepfake_loc.synthesis.sampling import choose_item, sample_log_uniform


def match_long_term_spectrum(waveform: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Filter `waveform` to the level and long-term average spectrum of `reference`, which may hold other words."""
    spectrogram = stft(waveform)
    log_ratio = np.log(compute_power(stft(reference)).mean(1) / compute_power(spectrogram).mean(1))
    gains = np.exp(gaussian_filter(log_ratio, 5) / 2)
    return istft(spectrogram * gains[:, None], len(waveform))


def restore_source_detail(fake: np.ndarray, real: np.ndarray, rng: Generator, is_neural: bool) -> np.ndarray:
    """Move the generated waveform `fake` towards its time-aligned source `real`, and return it.

    The spectral envelope is always restored, and at random a low or a high band. If `is_neural`, the fine magnitude
    and the phase may be restored in part too; that would erase the artifacts of a signal-level vocoder.
    """
    fake_stft, real_stft = stft(fake), stft(real)
    real_power = compute_power(real_stft)
    if rng.random() < 0.35:  # the long-term envelope
        log_ratio = np.log(real_power / compute_power(fake_stft)).mean(1)
        fake_stft *= np.exp(gaussian_filter(log_ratio, rng.uniform(1, 4)) / 2)[:, None]
    else:  # the short-term envelope
        window = choose_item(rng, [5, 7, 11, 17]), choose_item(rng, [5, 7, 9, 15])
        fake_stft *= np.sqrt(_smooth_power(real_power, window) / _smooth_power(compute_power(fake_stft), window))
    if is_neural and rng.random() < 0.12:  # the fine magnitude
        fake_stft *= (real_power / compute_power(fake_stft)) ** rng.uniform(0.2, 0.45)
    if is_neural and rng.random() < 0.28:  # the phase, as a waveform-matching codec keeps it
        sigma = rng.uniform(0.7, 2), rng.uniform(1, 3)
        fake_stft *= normalize_magnitude(gaussian_filter(real_stft * fake_stft.conj(), sigma, truncate=2.5))
        if rng.random() < 0.4:
            fake_stft += rng.uniform(0.15, 0.5) * (real_stft - fake_stft)

    frequency_hz = get_bin_frequencies(len(fake_stft))[:, None] + 1
    real_gain = np.zeros_like(frequency_hz)
    if rng.random() < 0.2:  # the low band
        real_gain += 1 / (1 + (frequency_hz / sample_log_uniform(rng, 60, 700)) ** 6)
    if rng.random() < 0.25:  # the high band
        real_gain += 1 / (1 + (rng.uniform(3000, 7500) / frequency_hz).astype(np.float64) ** 20)
    return istft(real_stft * real_gain + fake_stft * np.sqrt(np.abs(1 - real_gain**2)), len(fake))


def _smooth_power(power: np.ndarray, window: tuple[int, int]) -> np.ndarray:
    """Apply a box filter of `window` (bins, frames) twice to the `power` spectrogram."""
    # In float64, since a float32 running sum over a range of 100 dB has errors larger than the quiet bins.
    return np.abs(uniform_filter(uniform_filter(power.astype(np.float64), window), window)) + 1e-12
