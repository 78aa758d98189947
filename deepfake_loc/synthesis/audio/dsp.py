"""Signal processing for speech synthesis. Waveforms are float32 at 16 kHz; spectrograms are (bins, frames)."""

from collections.abc import Callable
from contextlib import suppress

import av.filter
import librosa
import numpy as np
import scipy.fft
from numpy.random import Generator

from deepfake_loc.synthesis.sampling import sample_noise
from deepfake_loc.timeline import SAMPLE_RATE

NYQUIST_HZ = SAMPLE_RATE / 2
N_FFT = 512
HANN_MEAN_SQUARE = 0.375  # white noise of variance 1 has a power of this times n_fft in each STFT bin
_FILTER_PADDING_SAMPLES = 1024  # keeps the circular convolution from wrapping around
_EQUALIZER_BAND_COUNT = 9


def stft(waveform: np.ndarray, n_fft: int = N_FFT) -> np.ndarray:
    """Compute the complex spectrogram of `waveform`, with a Hann window and a hop of `n_fft` / 4."""
    return librosa.stft(waveform, n_fft=n_fft, hop_length=n_fft // 4)


def istft(spectrogram: np.ndarray, length: int) -> np.ndarray:
    """Invert `stft` to a waveform of `length` samples."""
    return librosa.istft(spectrogram.astype(np.complex64), hop_length=get_n_fft(spectrogram) // 4, length=length)


def get_n_fft(spectrogram: np.ndarray) -> int:
    """Return the FFT size that gives a `spectrogram` of this many bins."""
    return 2 * (len(spectrogram) - 1)


def compute_power(spectrogram: np.ndarray) -> np.ndarray:
    """Return the squared magnitude of a complex `spectrogram`, plus an epsilon that keeps it above zero."""
    return spectrogram.real**2 + spectrogram.imag**2 + 1e-12


def normalize_magnitude(spectrogram: np.ndarray) -> np.ndarray:
    """Scale each complex value of `spectrogram` to magnitude 1, keeping its phase."""
    return spectrogram / (np.abs(spectrogram) + 1e-12)


def to_phasor(phase_radians: np.ndarray) -> np.ndarray:
    """Return exp(1j * `phase_radians`)."""
    return np.cos(phase_radians) + 1j * np.sin(phase_radians)


def get_bin_frequencies(bin_count: int) -> np.ndarray:
    """Return the frequency in Hz of each bin of a one-sided spectrum."""
    return np.linspace(0, NYQUIST_HZ, bin_count, dtype=np.float32)


def resample(waveform: np.ndarray, source_rate: float, target_rate: float) -> np.ndarray:
    """Resample the last axis of `waveform` from `source_rate` to `target_rate`, both in Hz."""
    return librosa.resample(waveform, orig_sr=source_rate, target_sr=target_rate)


def fix_length(waveform: np.ndarray, length: int) -> np.ndarray:
    """Trim or zero-pad the end of `waveform` to `length` samples, as float32."""
    return librosa.util.fix_length(waveform.astype(np.float32), size=length)


def compute_rms(waveform: np.ndarray) -> float:
    """Return the RMS level of `waveform` without its DC offset, plus an epsilon that keeps it above zero."""
    return float(waveform.std()) + 1e-9


def apply_frequency_response(waveform: np.ndarray, response: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply a zero-phase filter to `waveform`. `response` maps frequencies in Hz to linear gains."""
    n_fft = scipy.fft.next_fast_len(len(waveform) + _FILTER_PADDING_SAMPLES, real=True)
    spectrum = scipy.fft.rfft(waveform, n_fft)
    gains = response(get_bin_frequencies(len(spectrum))).astype(np.complex64)
    return scipy.fft.irfft(spectrum * gains, n_fft)[: len(waveform)]


def apply_random_equalizer(waveform: np.ndarray, rng: Generator, gain_std_db: float) -> np.ndarray:
    """Filter `waveform` with nine log-spaced bands whose gains have a standard deviation of `gain_std_db`."""
    bands_hz = np.geomspace(40, NYQUIST_HZ + 40, _EQUALIZER_BAND_COUNT) - 40
    gains = 10 ** (rng.normal(0, gain_std_db, _EQUALIZER_BAND_COUNT) / 20)
    return apply_frequency_response(waveform, lambda hz: np.interp(hz, bands_hz, gains))


def sample_coloured_noise(rng: Generator, length: int) -> np.ndarray:
    """Draw `length` samples of noise with an RMS of 1 and a random spectral slope, from white to brown."""
    corner_hz = rng.uniform(5, 100)
    slope = rng.uniform(0, 1.3)
    noise = apply_frequency_response(sample_noise(rng, length), lambda hz: (hz + corner_hz) ** -slope)
    noise = apply_random_equalizer(noise, rng, gain_std_db=5)
    return noise / compute_rms(noise)


def match_level(waveform: np.ndarray, reference: np.ndarray, attenuation_db: float = 0) -> np.ndarray:
    """Scale `waveform` so that its RMS level is `attenuation_db` below that of `reference`."""
    return waveform * np.float32(compute_rms(reference) / compute_rms(waveform) * 10 ** (-attenuation_db / 20))


def add_coloured_noise(
    waveform: np.ndarray, reference: np.ndarray, rng: Generator, snr_range_db: tuple[float, float]
) -> np.ndarray:
    """Add coloured noise to `waveform`, at a random SNR in `snr_range_db` relative to the level of `reference`."""
    noise = sample_coloured_noise(rng, len(waveform))
    return waveform + match_level(noise, reference, rng.uniform(*snr_range_db))


def stretch_by_wsola(waveform: np.ndarray, speed_factor: float) -> np.ndarray:
    """Speed a 16 kHz `waveform` up by `speed_factor` at constant pitch with FFmpeg's `atempo`, as video editors do."""
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=SAMPLE_RATE, format="flt", layout="mono")
    graph.link_nodes(source, graph.add("atempo", str(speed_factor)), graph.add("abuffersink")).configure()
    frame = av.AudioFrame.from_ndarray(waveform.astype(np.float32)[None], format="flt", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    graph.push(frame)
    graph.push(None)
    blocks = []
    with suppress(EOFError):
        while True:
            blocks.append(graph.pull().to_ndarray()[0])
    return np.concatenate(blocks)
