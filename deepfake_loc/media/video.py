"""Video decoding to upright images at a constant frame rate, selected by their timestamps."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import groupby
from typing import Any, NamedTuple

import av
import av.filter
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

from deepfake_loc.errors import InputError
from deepfake_loc.media.container import decode_frames, get_frame_duration, open_media, select_video_stream
from deepfake_loc.media.selection import MediaInput, to_selection
from deepfake_loc.timeline import VIDEO_FRAME_RATE

_MAX_PRIMING_SECONDS = 0.1  # video that starts less than this after the audio is shown from time 0
_TIME_TOLERANCE_SECONDS = 1e-6
# Unconverted HDR10 has low contrast, which hides a fake face. HLG is backward compatible and needs no conversion.
_HDR10_TO_SDR: dict[str, Any] = {"dst_color_trc": ColorTrc.BT709, "dst_color_primaries": ColorPrimaries.BT709}
_MAX_ASPECT_RATIO = 4  # a more elongated frame is scaled to the pixel count of a frame with this ratio
_MAX_PIXEL_ASPECT_RATIO = 4
_MIN_DEINTERLACED_SIDE_PIXELS = 16  # bwdif rejects planes of only a few lines


class _TimedFrame(NamedTuple):
    start: float  # seconds
    end: float
    frame: av.VideoFrame


def stream_video(
    media: MediaInput,
    max_short_side: int = 720,
    frame_rate: float = VIDEO_FRAME_RATE,
    keyframes_only: bool = False,
) -> Iterator[np.ndarray | None]:
    """Yield the image on screen at the middle of each output frame of `media`, or None before the video starts.

    Images are upright, progressive BGR arrays of shape (height, width, 3) with square pixels, and all have the size
    of the first. A repeated image is the same array each time, so do not modify it. A file without video yields
    nothing.

    Args:
        media: A file, which is decoded from time 0, or a time range of one.
        max_short_side: Larger images are scaled down to this many pixels on their shorter side.
        frame_rate: Output frames per second.
        keyframes_only: Decode only keyframes, repeat each until the next, and end with the last.
    """
    selection = to_selection(media)
    with open_media(selection.path) as container:
        stream = select_video_stream(container)
        if stream is None or not selection.includes_video:
            return
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.skip_frame = "NONKEY" if keyframes_only else "DEFAULT"
        converter = ImageConverter(float(stream.sample_aspect_ratio or 1), max_short_side)
        index, end_time = round(selection.start * frame_rate), 0.0
        current_frame: av.VideoFrame | None = None
        for start, end, frame in _deinterlace_frames(_decode_timed_frames(container, stream, selection.start)):
            if current_frame is None and start < _MAX_PRIMING_SECONDS:
                current_frame = frame
            while (index + 0.5) / frame_rate < min(start - _TIME_TOLERANCE_SECONDS, selection.end):
                yield current_frame and converter.convert_frame(current_frame)
                index += 1
            if start > selection.end:
                return
            current_frame, end_time = frame, end
        while current_frame and (index == 0 or (index + 0.5) / frame_rate < min(end_time, selection.end)):
            yield converter.convert_frame(current_frame)
            index += 1


def _decode_timed_frames(
    container: InputContainer, stream: av.VideoStream, start_seconds: float
) -> Iterator[_TimedFrame]:
    """Yield each frame of `decode_frames` with its span in seconds. One without a timestamp follows the previous."""
    end = 0.0
    for time, frame in decode_frames(container, stream, start_seconds):
        start = end if time is None else time
        end = start + get_frame_duration(stream, frame)
        yield _TimedFrame(start, end, frame)


def _deinterlace_frames(timed_frames: Iterable[_TimedFrame]) -> Iterator[_TimedFrame]:
    """Yield one progressive frame for each input frame, with the same span. Progressive frames pass unchanged.

    The models need this as well as the player: combing hides a fake face.
    """

    def get_layout(timed_frame: _TimedFrame) -> tuple[bool, int, int, str]:
        frame = timed_frame.frame
        return frame.interlaced_frame, frame.width, frame.height, frame.format.name

    for (is_interlaced, width, height, pixel_format), run in groupby(timed_frames, get_layout):
        if is_interlaced and min(width, height) >= _MIN_DEINTERLACED_SIDE_PIXELS:
            try:
                yield from _apply_bwdif(run, width, height, pixel_format)
            except av.FFmpegError as error:
                raise InputError(f"The interlaced video ({pixel_format}) cannot be deinterlaced.") from error
        else:
            yield from run


def _apply_bwdif(
    timed_frames: Iterable[_TimedFrame], width: int, height: int, pixel_format: str
) -> Iterator[_TimedFrame]:
    """Filter frames of one size and `pixel_format` with FFmpeg's bwdif deinterlacer, which lags by one frame."""
    graph = Graph()
    source = graph.add_buffer(width=width, height=height, format=pixel_format, time_base=Fraction(1, VIDEO_FRAME_RATE))
    graph.link_nodes(source, graph.add("bwdif", mode="send_frame"), graph.add("buffersink")).configure()
    pending: deque[_TimedFrame] = deque()
    for timed_frame in timed_frames:
        graph.vpush(timed_frame.frame)
        pending.append(timed_frame)
        if len(pending) > 1:
            yield pending.popleft()._replace(frame=graph.vpull())
    graph.vpush(None)
    yield pending.popleft()._replace(frame=graph.vpull())


class ImageConverter:
    """Converts decoded frames to upright BGR images with the size of the first, and caches the latest."""

    def __init__(self, pixel_aspect_ratio: float, max_short_side: int) -> None:
        self._pixel_aspect_ratio = min(max(pixel_aspect_ratio, 1 / _MAX_PIXEL_ASPECT_RATIO), _MAX_PIXEL_ASPECT_RATIO)
        self._max_short_side = max_short_side
        self._reformatter = VideoReformatter()
        self._size: tuple[int, int] | None = None
        self._quarter_turns = 0
        self._cached: tuple[av.VideoFrame, np.ndarray] | None = None

    def convert_frame(self, frame: av.VideoFrame) -> np.ndarray:
        """Return `frame` as a uint8 array of shape (height, width, 3)."""
        if self._size is None:
            self._size = self._compute_output_size(frame)
            with suppress(ValueError):  # a damaged display matrix has no angle
                self._quarter_turns = round(frame.rotation / 90)
        if self._cached is None or self._cached[0] is not frame:
            color_options = _HDR10_TO_SDR if frame.color_trc == ColorTrc.SMPTE2084 else {}
            try:
                converted = self._reformatter.reformat(
                    frame, *self._size, "bgr24", interpolation="AREA", **color_options
                )
            except (av.FFmpegError, OSError) as error:
                raise InputError("The video's colour space cannot be converted to RGB.") from error
            # Copied, because holding on to FFmpeg's aligned buffers fragments the heap.
            self._cached = frame, np.rot90(converted.to_ndarray(), self._quarter_turns).copy()
        return self._cached[1]

    def _compute_output_size(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Return (width, height) before rotation, with square pixels and within the limit on the shorter side."""
        width = frame.width * self._pixel_aspect_ratio
        short_side_at_max_ratio = (width * frame.height / _MAX_ASPECT_RATIO) ** 0.5
        short_side = max(min(width, frame.height), short_side_at_max_ratio)
        scale = min(1, self._max_short_side / short_side)
        return max(2, round(width * scale)), max(2, round(frame.height * scale))
