"""Transcoding to an MP4 that every browser plays, and whose `currentTime` equals the analysis clock."""

import heapq
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import chain, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import InputContainer, OutputContainer

from deepfake_loc.errors import InputError
from deepfake_loc.files import write_atomically
from deepfake_loc.media.audio import stream_audio
from deepfake_loc.media.container import open_media
from deepfake_loc.media.selection import MediaInput, to_selection
from deepfake_loc.media.video import stream_video
from deepfake_loc.timeline import VIDEO_FRAME_RATE

_SHORT_SIDE_PIXELS = 480
_SAMPLE_RATE_HZ = 32_000
_MAX_DRIFT_SECONDS = 0.005
_MAX_PLAYABLE_PIXELS = 1920 * 1088
_AAC_FRAME_SAMPLES = 1024
_FIELD_ORDER_PROGRESSIVE = 1  # FFmpeg's AVFieldOrder: 0 is unknown, and higher values are interlaced
_H264_OPTIONS = {
    "preset": "ultrafast",
    "crf": "25",
    "g": str(VIDEO_FRAME_RATE),
    "threads": "1",
    "colorspace": "smpte170m",
}
_AAC_OPTIONS = {"aac_coder": "fast", "b": "96k"}

type _OutputFrames = Iterator[tuple[float, Any, Any]]  # (end time in seconds, output stream, frame)


def is_browser_playable(path: Path) -> bool:
    """Return whether `path` needs no transcoding: a complete H.264/AAC MP4 that starts at 0 and has no audio gaps."""
    with open_media(path) as container:
        audio_streams, video_streams = container.streams.audio, container.streams.video
        if "mp4" not in container.format.name or container.start_time:
            return False
        if len(audio_streams) > 1 or len(video_streams) > 1:
            return False
        streams = [*audio_streams, *video_streams]
        if not streams or not all(map(_is_playable_stream, streams)):
            return False
        try:
            return _has_complete_packets(container, streams)
        except av.FFmpegError, OSError:
            return False


def _is_playable_stream(stream: Any) -> bool:
    """Return whether `stream` starts at 0 and is mono or stereo AAC-LC, or progressive 4:2:0 H.264 up to 1080p."""
    codec = stream.codec_context
    if not codec or stream.start_time != 0 or not stream.frames:
        return False
    if stream.type == "audio":
        return codec.name == "aac" and codec.profile == "LC" and codec.channels <= 2
    return (
        codec.name == "h264"
        and codec.pix_fmt == "yuv420p"
        and codec.width * codec.height <= _MAX_PLAYABLE_PIXELS
        and codec.field_order <= _FIELD_ORDER_PROGRESSIVE  # browsers do not deinterlace
    )


def _has_complete_packets(container: InputContainer, streams: list[Any]) -> bool:
    """Return whether `streams` hold every packet that the header counts, with gapless audio timestamps."""
    packet_counts = {stream.index: 0 for stream in streams}
    first_offset = None
    for packet in container.demux(*streams):
        if not packet.size:
            continue
        if packet.is_corrupt or packet.pts is None:
            return False
        stream: Any = packet.stream
        if stream.type == "audio":
            expected_time = packet_counts[stream.index] * _AAC_FRAME_SAMPLES / stream.codec_context.sample_rate
            offset = packet.pts * float(stream.time_base) - expected_time
            if first_offset is None:
                first_offset = offset
            if abs(offset - first_offset) > _MAX_DRIFT_SECONDS:
                return False
        packet_counts[stream.index] += 1
    return all(packet_counts[stream.index] == stream.frames for stream in streams)


def write_playable(
    source: MediaInput, target: Path, max_seconds: float = math.inf, on_progress: Callable[[float], None] | None = None
) -> float:
    """Transcode the first `max_seconds` of `source` to H.264 and AAC at `target`, and return the seconds written.

    The copy is decoded in the same way as the models' input, so both share one clock. `on_progress` receives the
    seconds written so far.
    """
    seconds = 0.0
    with write_atomically(target) as temporary_path, av.open(temporary_path, "w", format="mp4") as output:
        tracks = _stream_video_frames(source, output), _stream_audio_frames(source, output)
        for seconds, stream, frame in heapq.merge(*tracks, key=itemgetter(0)):
            output.mux(stream.encode(frame))
            if on_progress:
                on_progress(seconds)
            if seconds >= max_seconds:
                break
        if not seconds:
            raise InputError(f"{to_selection(source).path.name} holds no audio or video that can be decoded.")
        for stream in output.streams:
            assert isinstance(stream, av.AudioStream | av.VideoStream)
            output.mux(stream.encode(None))
    return seconds


def _stream_video_frames(source: MediaInput, output: OutputContainer) -> _OutputFrames:
    """Add an H.264 stream to `output` if `source` has video, and yield its frames. A late start becomes black."""
    images = (
        (index, image) for index, image in enumerate(stream_video(source, _SHORT_SIDE_PIXELS)) if image is not None
    )
    first_index, first_image = next(images, (0, None))
    if first_image is None:
        return
    height, width = (size - size % 2 for size in first_image.shape[:2])  # 4:2:0 needs even sizes
    stream = output.add_stream(
        "libx264", VIDEO_FRAME_RATE, _H264_OPTIONS, width=width, height=height, pix_fmt="yuv420p"
    )
    black_images = repeat(np.zeros_like(first_image), first_index)
    for index, image in enumerate(chain(black_images, [first_image], (image for _, image in images))):
        planes: np.ndarray = cv2.cvtColor(image[:height, :width], cv2.COLOR_BGR2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.pts = index
        frame.time_base = Fraction(1, VIDEO_FRAME_RATE)
        yield (index + 1) / VIDEO_FRAME_RATE, stream, frame


def _stream_audio_frames(source: MediaInput, output: OutputContainer) -> _OutputFrames:
    """Add a mono AAC stream to `output` if `source` has audio, and yield its frames."""
    stream, sample_count = None, 0
    for block in stream_audio(source, _SAMPLE_RATE_HZ):
        stream = stream or output.add_stream("aac", _SAMPLE_RATE_HZ, _AAC_OPTIONS, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block[None]), "fltp", "mono")
        frame.pts = sample_count
        frame.time_base = Fraction(1, _SAMPLE_RATE_HZ)
        frame.sample_rate = _SAMPLE_RATE_HZ
        sample_count += len(block)
        yield sample_count / _SAMPLE_RATE_HZ, stream, frame
