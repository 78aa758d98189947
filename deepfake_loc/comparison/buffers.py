"""Decoded audio and video in temporary files, for random access with bounded memory."""

import math
from collections.abc import Callable, Iterable
from typing import IO

import cv2
import numpy as np

from deepfake_loc.timeline import SAMPLE_RATE, VIDEO_FRAME_RATE

_JPEG_QUALITY = 93
_BYTES_PER_SAMPLE = np.dtype(np.float32).itemsize


class AudioBuffer:
    """Mono float32 samples at 16 kHz, copied from `blocks` into the empty binary `file`."""

    def __init__(self, blocks: Iterable[np.ndarray], file: IO[bytes]) -> None:
        self._file = file
        self.sample_count = 0
        self.peak_amplitude = 0.0
        for block in blocks:
            file.write(block.astype(np.float32).tobytes())
            self.sample_count += len(block)
            self.peak_amplitude = max(self.peak_amplitude, float(np.abs(block).max()))
        self.duration = self.sample_count / SAMPLE_RATE

    def read(self, start_sample: int, count: int, speed: float = 1.0) -> np.ndarray:
        """Return `count` samples from `start_sample` of the audio resampled to play `speed` times as fast.

        Positions before the start or after the end are zero.
        """
        if speed != 1:
            positions = (start_sample + np.arange(count)) * speed
            first = math.floor(positions[0])
            samples = self.read(first, math.ceil(positions[-1]) - first + 1)
            return np.interp(positions - first, np.arange(len(samples)), samples).astype(np.float32)
        samples = np.zeros(count, np.float32)
        start, end = max(start_sample, 0), min(start_sample + count, self.sample_count)
        if start < end:
            self._file.seek(_BYTES_PER_SAMPLE * start)
            data = self._file.read(_BYTES_PER_SAMPLE * (end - start))
            samples[start - start_sample : end - start_sample] = np.frombuffer(data, np.float32)
        return samples


class VideoBuffer:
    """BGR `frames` at 25 per second, stored as JPEG in `file` if `should_store` accepts their time in seconds."""

    def __init__(
        self,
        frames: Iterable[np.ndarray | None],
        file: IO[bytes],
        should_store: Callable[[float], bool] = lambda _: True,
    ) -> None:
        self._file = file
        self._byte_ranges: dict[int, tuple[int, int]] = {}  # position and size, by frame index
        self.frame_count = 0
        self.size = (0, 0)  # width and height
        for index, frame in enumerate(frames):
            self.frame_count = index + 1
            if frame is not None and should_store(index / VIDEO_FRAME_RATE):
                self.size = frame.shape[1], frame.shape[0]
                encoded = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
                self._byte_ranges[index] = file.tell(), file.write(encoded.tobytes())
        self.stored_indices = list(self._byte_ranges)
        self.duration = self.frame_count / VIDEO_FRAME_RATE

    def __contains__(self, index: int) -> bool:
        return index in self._byte_ranges

    def read(self, index: int, colour: bool = False) -> np.ndarray:
        """Return the stored frame `index` as uint8: BGR if `colour`, otherwise greyscale."""
        position, size = self._byte_ranges[index]
        self._file.seek(position)
        encoded = np.frombuffer(self._file.read(size), np.uint8)
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE))
