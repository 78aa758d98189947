"""The waveform, spectrogram and thumbnails that a timeline displays, streamed in chunks."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deepfake_loc.media.audio import stream_audio
from deepfake_loc.media.video import stream_video
from deepfake_loc.timeline import SAMPLE_RATE, Curve

_SAMPLES_PER_PEAK = 32  # 500 peaks per second
_HOP_LENGTH = 160  # 100 spectrogram frames per second
_N_FFT = 256  # 128 frequency bins, without DC
_PADDING_SAMPLES = (_N_FFT - _HOP_LENGTH) // 2  # centres each window on its frame
_FLOOR_DB = -100
_CHUNK_SAMPLES = 10 * SAMPLE_RATE
_THUMBNAIL_SIDE_PIXELS = 64
_MAX_THUMBNAILS_PER_SECOND = 5
_MAX_THUMBNAIL_COUNT = 1200
_MAX_FULL_DECODE_SECONDS = 600  # decoding every frame of a longer video would delay its analysis by minutes


def stream_audio_previews(path: Path) -> Iterator[tuple[Curve, Curve]]:
    """Yield (waveform, spectrogram) for consecutive chunks of about 10 s of the audio in `path`.

    The waveform holds peak amplitudes, of shape (frames,). The spectrogram is uint8, of shape (128, frames), with
    bins up to 8 kHz.
    """
    padding = np.zeros(_PADDING_SAMPLES, np.float32)
    buffer, start_index = padding, 0
    for block in chain(stream_audio(path), [padding]):
        buffer = np.concatenate([buffer, block])
        sample_count = (len(buffer) - 2 * _PADDING_SAMPLES) // _HOP_LENGTH * _HOP_LENGTH
        is_last = block is padding
        if sample_count >= (_HOP_LENGTH if is_last else _CHUNK_SAMPLES):
            padded_chunk = buffer[: sample_count + 2 * _PADDING_SAMPLES]
            chunk = padded_chunk[_PADDING_SAMPLES:-_PADDING_SAMPLES]
            peaks = np.abs(chunk).reshape(-1, _SAMPLES_PER_PEAK).max(axis=1)
            start = start_index / SAMPLE_RATE
            yield (
                Curve(SAMPLE_RATE / _SAMPLES_PER_PEAK, peaks, start),
                Curve(SAMPLE_RATE / _HOP_LENGTH, _compute_spectrogram(padded_chunk), start),
            )
            buffer = buffer[sample_count:]
            start_index += sample_count


def _compute_spectrogram(samples: np.ndarray) -> np.ndarray:
    """Return the log-magnitude STFT of `samples` as uint8 (bins, frames): 0 is `_FLOOR_DB`, and 255 is full scale."""
    window = np.hanning(_N_FFT).astype(np.float32)
    frames = sliding_window_view(samples, _N_FFT)[::_HOP_LENGTH]
    magnitudes = np.abs(np.fft.rfft(frames * window))[:, 1:] * 2 / window.sum()
    decibels = 20 * np.log10(magnitudes + 1e-9)
    return ((1 - decibels / _FLOOR_DB).clip(0, 1) * 255).astype(np.uint8).T


def stream_thumbnails(path: Path, duration: float) -> Iterator[Curve]:
    """Yield small BGR images of the video in `path`, each as a one-frame curve of shape (height, width, 3, 1).

    `duration` is the clip's length in seconds. A longer clip gets fewer thumbnails per second.
    """
    frame_rate = min(_MAX_THUMBNAILS_PER_SECOND, _MAX_THUMBNAIL_COUNT / max(duration, 1))
    images = stream_video(path, _THUMBNAIL_SIDE_PIXELS, frame_rate, keyframes_only=duration > _MAX_FULL_DECODE_SECONDS)
    for index, image in enumerate(images):
        if image is not None:
            yield Curve(frame_rate, image[..., None], index / frame_rate)
