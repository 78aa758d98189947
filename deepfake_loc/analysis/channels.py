"""Deciding whether the channels of an audio stream carry different speech, which their mono mix would obscure."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deepfake_loc.timeline import AUDIO_FRAME_RATE, SAMPLE_RATE

SpeechDetector = Callable[[np.ndarray], np.ndarray]  # from a 16 kHz waveform to a mask of its 20 ms frames

_HOP_LENGTH = SAMPLE_RATE // AUDIO_FRAME_RATE
_CHUNK_SAMPLES = 4 * SAMPLE_RATE
_EPSILON = 1e-12
_SILENCE_POWER = 1e-8  # -80 dBFS

# Waveform correlation tells a copy of a channel from a second signal.
_WAVEFORM_WINDOW_FRAMES = 11
_MIN_COPY_CORRELATION = 0.95
_MAX_DIVERGED_CORRELATION = 0.5
_MIN_COPY_FRACTION = 0.5  # of the frames with signal, for two channels to be copies that can diverge
_MIN_LOUD_POWER_RATIO = 0.25  # to the chunk's mean; quieter frames are pauses, in which stereo ambience dominates

# Spectrogram correlation tells the same speech, through another microphone or room, from other speech.
_N_FFT = 1024
_SPEECH_BINS = slice(10, 256)  # 156 Hz to 4 kHz
_SPECTROGRAM_STRIDE = 2  # 20 ms frames per spectrogram column
_SPECTROGRAM_WINDOW_COLUMNS = 25
_MAX_UNRELATED_CORRELATION = 0.2

_MAX_CANCELLED_POWER_RATIO = 0.1  # of the mix, to what one channel alone would contribute to a mean of all

# Less distinct speech than this may be chance.
_MIN_CANDIDATE_FRAMES = 10  # in one chunk, for voice activity detection to be run on it
_MIN_DISTINCT_SECONDS = 0.5
_MIN_DISTINCT_FRACTION = 0.01  # of the stream's frames with signal


class ChannelComparator:
    """Accumulates statistics on one stream's channels in bounded memory, while the stream is being decoded."""

    def __init__(self, detect_speech: SpeechDetector) -> None:
        self._detect_speech = detect_speech
        self._pending_blocks: list[np.ndarray] = []  # each (channels + 1, samples), with the mix last
        self._signal_frame_count = 0
        self.channel_count = 0  # the highest so far; the layout can change in mid-stream
        # Counts of 20 ms frames. Entry [a, b] concerns channel a in relation to channel b.
        self._copy_counts = np.zeros((0, 0), int)
        self._diverged_counts = np.zeros_like(self._copy_counts)  # both have speech, in uncorrelated waveforms
        self._unrelated_counts = np.zeros_like(self._copy_counts)  # a has speech that b does not carry
        self._cancelled_counts = np.zeros(0, int)  # the channel has speech that the mix lacks

    def add_block(self, channels: np.ndarray, mix: np.ndarray) -> None:
        """Add the stream's next 16 kHz block: its `channels` (channels, samples) and their `mix` (samples,)."""
        if self._pending_blocks and len(self._pending_blocks[0]) != len(channels) + 1:
            self._flush_chunk()
        if len(channels) > 1:
            self._pending_blocks.append(np.vstack([channels, mix]))
        if sum(block.shape[1] for block in self._pending_blocks) >= _CHUNK_SAMPLES:
            self._flush_chunk()

    def select_channels(self) -> list[int]:
        """Return the indices of the channels to examine separately, or an empty list if the mix represents them.

        The mix is replaced if two channels each have speech that the other lacks, or if it cancels a channel's speech.
        A channel is then omitted if it has no speech beyond that of one selected channel.
        """
        self._flush_chunk()
        min_count = max(_MIN_DISTINCT_SECONDS * AUDIO_FRAME_RATE, _MIN_DISTINCT_FRACTION * self._signal_frame_count)
        is_copy = self._copy_counts >= _MIN_COPY_FRACTION * self._signal_frame_count
        is_distinct = (self._unrelated_counts >= min_count) | (is_copy & (self._diverged_counts >= min_count))
        is_obscured = (is_distinct & is_distinct.T).any(1) | (self._cancelled_counts >= min_count)
        if not is_obscured.any():
            return []
        selected: list[int] = []
        for channel in np.argsort(~is_obscured, stable=True).tolist():
            if is_distinct[channel, selected].all():
                selected.append(channel)
        return sorted(selected)

    def _grow_counts(self, channel_count: int) -> None:
        """Pad the counts with zeros, so that they cover at least `channel_count` channels."""
        padding = 0, max(0, channel_count - self.channel_count)
        self.channel_count += padding[1]
        self._copy_counts = np.pad(self._copy_counts, padding)
        self._diverged_counts = np.pad(self._diverged_counts, padding)
        self._unrelated_counts = np.pad(self._unrelated_counts, padding)
        self._cancelled_counts = np.pad(self._cancelled_counts, padding)

    def _flush_chunk(self) -> None:
        """Add the pending blocks to the counts. Only the tests that the previous ones leave open are computed."""
        blocks, self._pending_blocks = self._pending_blocks, []
        frame_count = sum(block.shape[1] for block in blocks) // _HOP_LENGTH
        if not frame_count:
            return
        signals = np.hstack(blocks)[:, : frame_count * _HOP_LENGTH]
        channels, count = signals[:-1], len(signals) - 1
        self._grow_counts(count)
        frames = signals.reshape(count + 1, frame_count, _HOP_LENGTH)
        correlation, power = _correlate_locally(frames, _WAVEFORM_WINDOW_FRAMES)
        correlation, power, mix_power = np.abs(correlation[:-1, :-1]), power[:-1], power[-1]
        has_signal = power > _SILENCE_POWER
        is_copy = correlation > _MIN_COPY_CORRELATION
        is_cancelled = has_signal & (mix_power < _MAX_CANCELLED_POWER_RATIO * power / count**2)
        self._signal_frame_count += int(has_signal.any(0).sum())
        self._copy_counts[:count, :count] += (is_copy & has_signal).sum(-1)
        if (is_copy | ~has_signal[:, None]).all() and not is_cancelled.any():
            return

        is_loud = has_signal & (power > _MIN_LOUD_POWER_RATIO * power.mean(-1, keepdims=True))
        is_diverged = (correlation < _MAX_DIVERGED_CORRELATION) & (is_loud | is_loud[:, None])
        is_diverged &= self._copy_counts[:count, :count, None] >= _MIN_COPY_FRACTION / 2 * self._signal_frame_count
        similarity, _ = _correlate_locally(_compute_modulations(channels), _SPECTROGRAM_WINDOW_COLUMNS)
        similarity = similarity.repeat(_SPECTROGRAM_STRIDE, -1)[..., :frame_count]
        is_unrelated = (similarity < _MAX_UNRELATED_CORRELATION) & is_loud[:, None]
        is_speech = np.zeros_like(has_signal)
        candidate_counts = ((is_diverged | is_unrelated).any(1) | is_cancelled).sum(-1)
        for channel in np.flatnonzero(candidate_counts >= _MIN_CANDIDATE_FRAMES):
            is_speech[channel] = self._detect_speech(channels[channel])
        self._diverged_counts[:count, :count] += (is_diverged & is_speech & is_speech[:, None]).sum(-1)
        self._unrelated_counts[:count, :count] += (is_unrelated & is_speech[:, None]).sum(-1)
        self._cancelled_counts[:count] += (is_cancelled & is_speech).sum(-1)


def _correlate_locally(features: np.ndarray, window_frames: int) -> tuple[np.ndarray, np.ndarray]:
    """Compare the signals of `features` (signals, frames, values) in a window of `window_frames` around each frame.

    Returns their cosine similarity (signals, signals, frames) and their mean square (signals, frames).
    """
    by_frame = features.transpose(1, 0, 2)
    products = (by_frame @ by_frame.transpose(0, 2, 1)).astype(float) / features.shape[-1]
    products = _compute_moving_mean(products, window_frames).transpose(1, 2, 0)
    power = np.maximum(np.einsum("aaf->af", products), _EPSILON)
    return products / np.sqrt(power * power[:, None]), power


def _compute_modulations(channels: np.ndarray) -> np.ndarray:
    """Return the compressed spectrograms (channels, columns, bins) of `channels`, minus each bin's moving mean."""
    padding = (_N_FFT - _HOP_LENGTH) // 2
    frames = sliding_window_view(np.pad(channels, ((0, 0), (padding, padding))), _N_FFT, axis=1)
    windowed = frames[:, :: _SPECTROGRAM_STRIDE * _HOP_LENGTH] * np.hanning(_N_FFT).astype(np.float32)
    magnitudes = np.sqrt(np.abs(np.fft.rfft(windowed)[..., _SPEECH_BINS])).transpose(1, 0, 2)
    return (magnitudes - _compute_moving_mean(magnitudes, _SPECTROGRAM_WINDOW_COLUMNS)).transpose(1, 0, 2)


def _compute_moving_mean(values: np.ndarray, window_length: int) -> np.ndarray:
    """Return the centred moving mean of `values` over `window_length` items of the first axis."""
    return cv2.blur(values.reshape(len(values), -1), (1, window_length)).reshape(values.shape)
