"""Signal-level imitations of vocoder artifacts.

Each vocoder takes 16 kHz speech and a random generator, and returns time-aligned speech of the same length.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import librosa
import numpy as np
import scipy.fft
from numpy.random import Generator
from scipy.ndimage import gaussian_filter, median_filter, uniform_filter

from deepfake_loc.synthesis.audio.dsp import (
    HANN_MEAN_SQUARE,
    N_FFT,
    compute_power,
    fix_length,
    get_bin_frequencies,
    get_n_fft,
    istft,
    normalize_magnitude,
    resample,
    stft,
    to_phasor,
)
from deepfake_loc.synthesis.sampling import choose_item, sample_int, sample_log_uniform, sample_noise
from deepfake_loc.timeline import SAMPLE_RATE

# The sample rates and hop lengths of common neural codecs.
_CODEC_FRAMINGS = (16_000, 320), (16_000, 256), (22_050, 256), (24_000, 256), (24_000, 300), (24_000, 320)
_PITCH_SAMPLE_RATE = 4000
_PITCH_HOP_LENGTH = 32
_MAX_HARMONIC_HZ = 7800
_VOICED_BIN_COUNT = 32  # the STFT bins below 1 kHz
_FLUTTER_HOP_LENGTH = 20


def apply_griffin_lim(speech: np.ndarray, rng: Generator) -> np.ndarray:
    """Resynthesize `speech` from its mel spectrogram, with a few Griffin-Lim iterations from a noisy phase."""
    n_fft = choose_item(rng, [512, 1024])
    spectrogram = stft(speech, n_fft)
    filters, inverse_filters = _build_mel_filters(n_fft, choose_item(rng, [64, 80, 100]))
    magnitude = np.abs(spectrogram)
    magnitude[2:-2] = np.maximum(inverse_filters @ (filters @ magnitude), 0)[2:-2]
    phase_noise = rng.uniform(0.8, 3) * sample_noise(rng, *spectrogram.shape)
    phasors = normalize_magnitude(spectrogram) * to_phasor(phase_noise)
    return _reconstruct_phase(magnitude, phasors, sample_int(rng, 4, 9), len(speech))


def apply_phase_vocoder(speech: np.ndarray, rng: Generator) -> np.ndarray:
    """Resynthesize `speech` from over-smoothed magnitudes and instantaneous frequencies."""
    spectrogram = stft(speech, choose_item(rng, [512, 1024]))
    advance_per_hop = to_phasor(np.arange(len(spectrogram), dtype=np.float32)[:, None] * np.float32(np.pi / 2))
    deviation = spectrogram * np.roll(spectrogram, 1, 1).conj() / advance_per_hop
    deviation = gaussian_filter(deviation, (0.6, rng.uniform(0.6, 2)))
    magnitude = gaussian_filter(np.abs(spectrogram), (rng.uniform(0, 0.6), rng.uniform(0.3, 1.3)))
    phasors = to_phasor(np.angle(deviation * advance_per_hop).cumsum(1) + np.angle(spectrogram[:, 4:5]))
    return _reconstruct_phase(magnitude, phasors, sample_int(rng, 2, 6), len(speech))


def apply_band_drift(speech: np.ndarray, rng: Generator) -> np.ndarray:
    """Add an independent slow phase drift to each log-spaced band of `speech`, so that harmonics lose coherence."""
    n_fft = choose_item(rng, [256, 512, 1024])
    spectrogram = stft(speech, n_fft)
    band_count = sample_int(rng, 6, 20)
    log_frequency = np.log(get_bin_frequencies(len(spectrogram)) + 100)
    band_position = (log_frequency - log_frequency[0]) / (log_frequency[-1] - log_frequency[0]) * (band_count - 1)
    band_weights = np.maximum(0, 1 - np.abs(band_position[:, None] - np.arange(band_count, dtype=np.float32)))
    drift = _sample_smooth_noise(rng, (band_count, spectrogram.shape[1]), (0, rng.uniform(600, 4800) / n_fft))
    return istft(spectrogram * to_phasor(rng.uniform(0.5, 1.6) * band_weights @ drift), len(speech))


def apply_jitter(speech: np.ndarray, rng: Generator) -> np.ndarray:
    """Add local time-frequency errors of phase and gain to `speech`."""
    spectrogram = stft(speech, choose_item(rng, [256, 512, 1024]))
    phase_error = _sample_smooth_noise(rng, spectrogram.shape, (rng.uniform(0.7, 5), rng.uniform(0.7, 4)))
    phase_error = phase_error * _sample_high_band_weights(rng, len(spectrogram))
    gain = np.exp(rng.uniform(0, 0.3) * _sample_smooth_noise(rng, spectrogram.shape, (1, 1)))
    return istft(spectrogram * gain * to_phasor(rng.uniform(0.7, 2.5) * phase_error), len(speech))


def apply_breathiness(speech: np.ndarray, rng: Generator) -> np.ndarray:
    """Replace the upper harmonics of `speech` with noise of the same spectral envelope."""
    spectrogram = stft(speech, choose_item(rng, [256, 512, 1024]))
    noise = sample_noise(rng, len(speech))
    noise_fraction = _sample_high_band_weights(rng, len(spectrogram)) * rng.uniform(0.3, 1)
    return _mix_shaped_noise(spectrogram, noise, noise_fraction, rng)


def apply_tiled_noise(speech: np.ndarray, rng: Generator) -> np.ndarray:
    """Replace the high band of `speech` with noise built from the same few filters in every frame, as codecs do."""
    rate, hop_length = choose_item(rng, _CODEC_FRAMINGS)
    filters = sample_noise(rng, round(sample_log_uniform(rng, 30, 200)), hop_length)
    frame_count = len(speech) * rate // SAMPLE_RATE // hop_length + 1
    latents = sample_noise(rng, frame_count, len(filters)) + rng.uniform(0, 0.3)
    noise = fix_length(resample((latents @ filters).ravel(), rate, SAMPLE_RATE), len(speech))
    spectrogram = stft(speech, 256)
    max_fraction = rng.uniform(0.7, 1)
    crossover_hz = rng.uniform(1200, 3500)
    noise_fraction = max_fraction / (1 + (crossover_hz / (get_bin_frequencies(len(spectrogram))[:, None] + 1)) ** 4)
    return _mix_shaped_noise(spectrogram, noise / noise.std(), noise_fraction, rng)


def source_filter(speech: np.ndarray, rng: Generator) -> np.ndarray:
    """Resynthesize `speech` as pulses at its smoothed pitch, and noise, through its minimum-phase envelope."""
    low_band = resample(speech, SAMPLE_RATE, _PITCH_SAMPLE_RATE)
    f0_hz = librosa.yin(
        low_band, fmin=65, fmax=400, sr=_PITCH_SAMPLE_RATE, frame_length=192, hop_length=_PITCH_HOP_LENGTH
    )
    f0_hz = gaussian_filter(median_filter(f0_hz, 7), rng.uniform(0.5, 2))
    frame_positions = _PITCH_HOP_LENGTH * SAMPLE_RATE // _PITCH_SAMPLE_RATE * np.arange(len(f0_hz))
    f0_hz = np.interp(np.arange(len(speech)), frame_positions, f0_hz)

    # A band-limited pulse train: the Dirichlet kernel without its DC term.
    half_phase = np.pi * (np.cumsum(f0_hz / SAMPLE_RATE) % 1) + 1e-6
    term_count = 2 * (_MAX_HARMONIC_HZ // f0_hz) + 1
    pulses = ((np.sin(term_count * half_phase) / np.sin(half_phase) - 1) / np.sqrt(term_count)).astype(np.float32)

    power = uniform_filter(compute_power(stft(speech)), (sample_int(rng, 5, 9), 1))
    cepstrum = scipy.fft.irfft(np.log(np.abs(power) + 1e-10) / 2, axis=0)[: sample_int(rng, 30, 60)]
    cepstrum[1:] *= 2  # folding the cepstrum makes the envelope minimum-phase
    log_envelope = scipy.fft.rfft(cepstrum, N_FFT, axis=0)

    voicing = np.clip(3 * power[:_VOICED_BIN_COUNT].sum(0) / power.sum(0) - 1.2, 0, 1)
    periodicity = voicing / (1 + (get_bin_frequencies(len(power))[:, None] / rng.uniform(2500, 7000)) ** 4)
    excitation = stft(pulses) * np.sqrt(periodicity) + stft(sample_noise(rng, len(speech))) * np.sqrt(1 - periodicity)
    return istft(excitation * np.exp(log_envelope) / np.sqrt(HANN_MEAN_SQUARE * N_FFT), len(speech))


def apply_upsampling_artifacts(speech: np.ndarray, rng: Generator) -> np.ndarray:
    """Add the spectral images that a strided decoder leaves around the harmonics of `speech`."""
    spectrogram = stft(speech, 256)
    length = len(speech)
    error = np.zeros_like(speech)
    for _ in range(2):
        period_samples = choose_item(rng, [160, 214, 256, 320, 320])
        harmonic_count = sample_int(rng, 2, 8)
        harmonics = sample_noise(rng, harmonic_count) * to_phasor(rng.uniform(0, 2 * np.pi, harmonic_count))
        ripple = scipy.fft.irfft(np.r_[0, harmonics], period_samples)
        flutter = gaussian_filter(sample_noise(rng, length // _FLUTTER_HOP_LENGTH + 1), 2)
        flutter = flutter.repeat(_FLUTTER_HOP_LENGTH)[:length]
        modulator = np.resize(ripple / ripple.std(), length) + rng.uniform(0, 1) * flutter / flutter.std()
        tilt = 0.25 + _sample_high_band_weights(rng, len(spectrogram))
        carrier = istft(spectrogram * tilt * to_phasor(rng.uniform(0, 2 * np.pi, 1)), length)
        error += fix_length(carrier * modulator, length)
    return speech + sample_log_uniform(rng, 0.1, 0.4) * error


def _sample_smooth_noise(rng: Generator, shape: tuple[int, ...], sigma: tuple[float, float]) -> np.ndarray:
    """Draw 2-D noise of `shape`, smoothed by a Gaussian of `sigma` per axis and scaled to unit variance."""
    noise = gaussian_filter(sample_noise(rng, *shape), sigma, truncate=2.5)
    return noise / noise.std()


def _sample_high_band_weights(rng: Generator, bin_count: int) -> np.ndarray:
    """Draw (bin_count, 1) weights that rise from 0 to 1 around a random frequency between 200 Hz and 2 kHz."""
    squared_frequency = get_bin_frequencies(bin_count)[:, None] ** 2
    return squared_frequency / (squared_frequency + sample_log_uniform(rng, 200, 2000) ** 2)


def _reconstruct_phase(magnitude: np.ndarray, phasors: np.ndarray, iteration_count: int, length: int) -> np.ndarray:
    """Run Griffin-Lim on a `magnitude` spectrogram from the initial `phasors`, and return `length` samples."""
    speech = istft(magnitude * phasors, length)
    for _ in range(iteration_count):
        speech = istft(magnitude * normalize_magnitude(stft(speech, get_n_fft(magnitude))), length)
    return speech


@cache
def _build_mel_filters(n_fft: int, n_mels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n_mels, bins) mel filter bank and its pseudo-inverse."""
    filters = librosa.filters.mel(sr=SAMPLE_RATE, n_fft=n_fft, n_mels=n_mels)
    return filters, np.linalg.pinv(filters, rcond=1e-3)


def _mix_shaped_noise(
    spectrogram: np.ndarray, noise: np.ndarray, noise_fraction: np.ndarray, rng: Generator
) -> np.ndarray:
    """Return the waveform of `spectrogram` with `noise_fraction` of each bin's power replaced by shaped noise.

    `noise` is a white waveform of unit variance, and is given the spectrogram's smoothed envelope.
    """
    n_fft = get_n_fft(spectrogram)
    window = sample_int(rng, 2, 7), sample_int(rng, 1, 3)
    envelope = np.sqrt(np.abs(uniform_filter(compute_power(spectrogram), window)) / (HANN_MEAN_SQUARE * n_fft))
    mixed = spectrogram * np.sqrt(1 - noise_fraction) + stft(noise, n_fft) * envelope * np.sqrt(noise_fraction)
    return istft(mixed, len(noise))


class Vocoder(NamedTuple):
    """A signal-level generator and its relative sampling weight."""

    apply: Callable[[np.ndarray, Generator], np.ndarray]
    weight: float


VOCODERS = {
    "griffin-lim": Vocoder(apply_griffin_lim, 0.6),
    "phase-vocoder": Vocoder(apply_phase_vocoder, 0.6),
    "band-drift": Vocoder(apply_band_drift, 0.6),
    "jitter": Vocoder(apply_jitter, 0.5),
    "breathy": Vocoder(apply_breathiness, 0.7),
    "tiled": Vocoder(apply_tiled_noise, 0.7),
    "source-filter": Vocoder(source_filter, 0.6),
    "upsampler": Vocoder(apply_upsampling_artifacts, 0.7),
}
