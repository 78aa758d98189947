"""Audio decoding to mono samples that are positioned by their timestamps."""

import math
import sys
from collections.abc import Generator, Iterator
from functools import cache
from typing import NamedTuple

import av
import numpy as np

from deepfake_loc.errors import InputError
from deepfake_loc.media.container import MAX_JITTER_SECONDS, decode_frames, open_media, select_audio_stream
from deepfake_loc.media.selection import MediaInput, MediaSelection, to_selection
from deepfake_loc.timeline import SAMPLE_RATE

_MIN_SAMPLE_RATE_HZ = 1000
_MAX_SAMPLE_RATE_HZ = 768_000
MAX_AMPLITUDE = 8.0  # floating-point files may exceed full scale (1.0), but larger values are corrupt
_INVERTED_CORRELATION = -0.5  # two channels that correlate below this have opposite polarity


class _Block(NamedTuple):
    start_index: int  # of the first sample, from time 0
    channels: np.ndarray  # (channels, samples)
    layout_name: str


def stream_audio(media: MediaInput, sample_rate: int = SAMPLE_RATE) -> Generator[np.ndarray]:
    """Yield the audio of `media` as consecutive mono float32 blocks at `sample_rate` Hz.

    A path gives the mix of the default stream from time 0. A late start and timestamp gaps are filled with silence,
    overlapping samples are dropped, and non-finite samples become 0. A file without audio yields nothing.
    """
    selection = to_selection(media)
    downmixer = _Downmixer()
    for _, channels, layout_name in _stream_contiguous_blocks(selection, sample_rate):
        if selection.channel is None:
            samples = downmixer.downmix(channels, layout_name)
        elif selection.channel < len(channels):
            samples = channels[selection.channel].copy()
        else:  # the layout can change in mid-stream
            samples = np.zeros_like(channels[0])
        if selection.on_audio_block:
            selection.on_audio_block(channels, samples)
        yield samples


def read_audio(media: MediaInput, sample_rate: int = SAMPLE_RATE) -> np.ndarray:
    """Return all of `stream_audio` as one float32 array of shape (samples,), which is empty if there is no audio."""
    return np.concatenate([np.zeros(0, np.float32), *stream_audio(media, sample_rate)])


def check_sample_rate(sample_rate: int) -> None:
    """Raise `InputError` if `sample_rate`, in Hz, is outside the supported range."""
    if not _MIN_SAMPLE_RATE_HZ <= sample_rate <= _MAX_SAMPLE_RATE_HZ:
        raise InputError(
            f"The sample rate, {sample_rate:,} Hz, is outside {_MIN_SAMPLE_RATE_HZ:,} to {_MAX_SAMPLE_RATE_HZ:,} Hz."
        )


def _stream_contiguous_blocks(selection: MediaSelection, sample_rate: int) -> Iterator[_Block]:
    """Yield finite, non-empty blocks that tile the time range of `selection`, as far as its audio stream lasts."""
    next_index = round(selection.start * sample_rate)
    end_index = round(selection.end * sample_rate) if math.isfinite(selection.end) else sys.maxsize
    for start_index, channels, layout_name in _stream_resampled_blocks(selection, sample_rate):
        while (silence_length := min(start_index - next_index, end_index - next_index, sample_rate)) > 0:
            yield _Block(next_index, np.zeros((len(channels), silence_length), np.float32), layout_name)
            next_index += silence_length
        channels = channels[:, max(0, next_index - start_index) :][:, : end_index - next_index]
        if channels.size:
            finite_channels = np.nan_to_num(channels, posinf=0, neginf=0)
            yield _Block(next_index, finite_channels.clip(-MAX_AMPLITUDE, MAX_AMPLITUDE), layout_name)
            next_index += channels.shape[1]
        if next_index >= end_index:
            return


def _stream_resampled_blocks(selection: MediaSelection, sample_rate: int) -> Iterator[_Block]:
    """Yield every channel of the selected stream at `sample_rate` Hz, from `selection.start` or earlier.

    A new resampler starts at each timestamp discontinuity and at each change of the sample format.
    """
    with open_media(selection.path) as container:
        stream = select_audio_stream(container, selection.stream)
        if stream is None:
            return
        resampler: _ContiguousResampler | None = None
        for time, frame in decode_frames(container, stream, selection.start):
            if time is None:
                time = resampler.end_time if resampler else 0.0
            if resampler is None or not resampler.is_contiguous(time, frame):
                if resampler:
                    yield from resampler.resample(None)
                resampler = _ContiguousResampler(time, frame, sample_rate)
            yield from resampler.resample(frame)
        if resampler:
            yield from resampler.resample(None)


def _get_frame_format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


class _ContiguousResampler:
    """Resamples a run of frames that have one format and no timestamp discontinuity."""

    def __init__(self, start_time: float, first_frame: av.AudioFrame, sample_rate: int) -> None:
        """Prepare to convert frames like `first_frame`, from `start_time` seconds on, to `sample_rate` Hz."""
        check_sample_rate(first_frame.sample_rate)
        self.end_time = start_time  # in seconds, of the input so far
        self._next_index = round(start_time * sample_rate)
        self._frame_format = _get_frame_format(first_frame)
        self._layout_name = first_frame.layout.name
        self._resampler = av.AudioResampler("flt", first_frame.layout, sample_rate, frame_size=sample_rate)

    def is_contiguous(self, time: float, frame: av.AudioFrame) -> bool:
        """Return whether `frame`, which starts at `time` seconds, continues this run in the same format."""
        return abs(time - self.end_time) < MAX_JITTER_SECONDS and _get_frame_format(frame) == self._frame_format

    def resample(self, frame: av.AudioFrame | None) -> Iterator[_Block]:
        """Add `frame`, or flush if it is None, and yield each finished block."""
        if frame is not None:
            self.end_time += frame.samples / frame.sample_rate
            frame.pts = None
        try:
            blocks = self._resampler.resample(frame)
        except av.FFmpegError as error:
            raise InputError(f"The audio's channel layout ({self._layout_name}) cannot be resampled.") from error
        for block in blocks:
            yield _Block(self._next_index, block.to_ndarray().reshape(block.samples, -1).T, self._layout_name)
            self._next_index += block.samples


@cache
def _compute_stereo_matrix(layout_name: str, channel_count: int) -> np.ndarray:
    """Return FFmpeg's gains (2, `channel_count`) from the layout `layout_name` to stereo, by mixing unit impulses."""
    try:
        impulses = av.AudioFrame.from_ndarray(
            np.eye(channel_count, dtype=np.float32).reshape(1, -1), "flt", layout_name
        )
        impulses.sample_rate = SAMPLE_RATE
        (response,) = av.AudioResampler("flt", "stereo", SAMPLE_RATE).resample(impulses)
    except (av.FFmpegError, ValueError) as error:
        raise InputError(f"The audio's channel layout ({layout_name}) cannot be downmixed.") from error
    return response.to_ndarray().reshape(channel_count, 2).T


class _Downmixer:
    """Averages channels to mono. One of two channels is inverted if their polarity is opposite, or they cancel."""

    def __init__(self) -> None:
        self._gram_matrix = np.zeros((2, 2))  # inner products of the two channels, over all blocks so far

    def downmix(self, channels: np.ndarray, layout_name: str) -> np.ndarray:
        """Reduce the stream's next block, in the layout `layout_name`, from (channels, samples) to (samples,)."""
        # Channels without positions, as from a field recorder, are all kept: FFmpeg would drop one as the LFE.
        if layout_name != "stereo" and len(channels) > 1 and not layout_name.endswith("channels"):
            channels = _compute_stereo_matrix(layout_name, len(channels)) @ channels
        if len(channels) != 2:
            return channels.mean(axis=0)
        self._gram_matrix += np.einsum("in,jn->ij", channels, channels)
        (left_energy, cross_energy), (_, right_energy) = self._gram_matrix
        is_inverted = cross_energy < _INVERTED_CORRELATION * np.sqrt(left_energy * right_energy)
        left, right = channels
        return (left - right if is_inverted else left + right) / 2
