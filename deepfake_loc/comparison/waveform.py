"""Sample-accurate alignment of the reference's waveform with the query's, in 10 ms frames."""

from dataclasses import dataclass

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from deepfake_loc.comparison.buffers import AudioBuffer
from deepfake_loc.comparison.search import Anchors, TimeScale, decode_viterbi
from deepfake_loc.timeline import SAMPLE_RATE

FRAME_RATE = 100
N_FFT = 512
SPEECH_BINS = slice(4, 122)  # 125 to 3,800 Hz: what a telephone line or a low-rate codec keeps
SPEECH_FREQUENCIES_HZ = np.fft.rfftfreq(N_FFT, 1 / SAMPLE_RATE)[SPEECH_BINS]

_HOP_LENGTH = SAMPLE_RATE // FRAME_RATE
_MAX_LAG_SAMPLES = 768  # on either side of the expected position
_LAG_SWITCH_PENALTY = 2.5  # in perfectly correlated frames
_HANN_WINDOW = np.hanning(N_FFT + 1)[:-1].astype(np.float32)


@dataclass(frozen=True)
class Playback:
    """A hypothesis of how the query's waveform derives from the reference's."""

    scale: TimeScale
    is_time_stretched: bool = False  # a speed change that keeps the pitch gives each frame its own lag
    polarity: int = 1


@dataclass(frozen=True, eq=False)
class AlignedSpectra:
    """Corresponding STFT frames of both clips."""

    query: np.ndarray  # (frames, speech bins), complex
    reference: np.ndarray  # the same shape
    offsets: np.ndarray  # (frames,), in seconds
    correlation: float  # mean over the frames, of the whitened waveforms


def compute_spectra(samples: np.ndarray, frame_starts: np.ndarray) -> np.ndarray:
    """Return the (frames, N_FFT / 2 + 1) Hann-windowed FFTs of `samples` at the sample indices `frame_starts`."""
    return scipy.fft.rfft(sliding_window_view(samples, N_FFT)[frame_starts] * _HANN_WINDOW)


def _cross_correlate(segments: np.ndarray, templates: np.ndarray) -> np.ndarray:
    """Return, as (rows, lags), the correlation of `templates` with `segments` that are longer by the range of lags."""
    cross_spectra = scipy.fft.rfft(segments) * scipy.fft.rfft(templates, segments.shape[-1]).conj()
    return scipy.fft.irfft(cross_spectra)[:, : 2 * _MAX_LAG_SAMPLES + 1]


def align_spectra(
    query: AudioBuffer, reference: AudioBuffer, frames: range, offset: float, playback: Playback
) -> AlignedSpectra:
    """Align the query's 10 ms `frames` with the reference under `playback`, within 48 ms of `offset` seconds."""
    scale = playback.scale
    query_centres = np.array(frames) * _HOP_LENGTH + _HOP_LENGTH // 2
    query_starts = query_centres - query_centres[0]
    query_samples = query.read(int(query_centres[0]) - N_FFT // 2, int(query_starts[-1]) + N_FFT)
    reference_centres = np.round((offset * SAMPLE_RATE + scale.speed * query_centres) / scale.pitch).astype(int)
    reference_starts = reference_centres - reference_centres[0]
    segment_length = N_FFT + 2 * _MAX_LAG_SAMPLES
    reference_samples = playback.polarity * reference.read(
        int(reference_centres[0]) - segment_length // 2, int(reference_starts[-1]) + segment_length, scale.pitch
    )

    templates = sliding_window_view(_whiten(query_samples), N_FFT)[query_starts] * _HANN_WINDOW
    segments = sliding_window_view(_whiten(reference_samples), segment_length)[reference_starts]
    correlations = _cross_correlate(segments, templates) / _HANN_WINDOW.sum()
    if playback.is_time_stretched:
        lags = correlations.argmax(1)
        corrections = np.zeros(len(lags))
    else:
        lags = decode_viterbi(correlations, _LAG_SWITCH_PENALTY)
        corrections = (lags - _MAX_LAG_SAMPLES) * scale.pitch / SAMPLE_RATE
    return AlignedSpectra(
        query=compute_spectra(query_samples, query_starts)[:, SPEECH_BINS],
        reference=compute_spectra(reference_samples, reference_starts + lags)[:, SPEECH_BINS],
        offsets=offset + corrections,
        correlation=float(correlations[np.arange(len(lags)), lags].mean()),
    )


def estimate_resampling_speed(query: AudioBuffer, reference: AudioBuffer, anchors: Anchors) -> float:
    """Return the resampling factor, within 4% of the speed of `anchors`, at which the waveforms correlate best."""
    speeds = anchors.scale.speed * (1 + np.linspace(-0.04, 0.04, 41))
    template_length = 4 * N_FFT
    segment_length = template_length + 2 * _MAX_LAG_SAMPLES
    radius = 2 * segment_length  # whitening needs context to estimate the background
    stride = len(anchors.times) // 10 + 1
    scores = np.zeros(len(speeds))
    for time, offset in zip(anchors.times[::stride], anchors.offsets[::stride], strict=True):
        reference_time = offset + anchors.scale.speed * time
        query_samples = _whiten(query.read(round(time * SAMPLE_RATE) - radius, 2 * radius))
        reference_samples = _whiten(reference.read(round(reference_time * SAMPLE_RATE) - radius, 2 * radius))
        template = query_samples[radius - template_length // 2 :][:template_length]
        positions = radius + np.outer(speeds, np.arange(segment_length) - segment_length // 2)
        resampled_segments = np.interp(positions, np.arange(2 * radius), reference_samples)
        scores += np.abs(_cross_correlate(resampled_segments, template)).max(1)
    return float(speeds[scores.argmax()])


def _whiten(samples: np.ndarray) -> np.ndarray:
    """Return the speech band of `samples` at unit variance, with its spectrum flattened above the noise floor."""
    hop_length = N_FFT // 2
    padded = np.pad(samples, (hop_length, N_FFT))
    spectra = compute_spectra(padded, np.arange(0, len(padded) - N_FFT + 1, hop_length))
    magnitudes = np.abs(spectra[:, SPEECH_BINS])
    noise_floor = 2 * np.quantile(magnitudes, 0.3, axis=0)
    flattened = np.zeros_like(spectra)
    flattened[:, SPEECH_BINS] = spectra[:, SPEECH_BINS] / (magnitudes + noise_floor + 1e-3 * magnitudes.mean() + 1e-9)
    frames = scipy.fft.irfft(flattened) * _HANN_WINDOW
    whitened = (frames[1:, :hop_length] + frames[:-1, hop_length:]).ravel()[: len(samples)]
    return (whitened / (whitened.std() + 1e-9)).astype(np.float32)
