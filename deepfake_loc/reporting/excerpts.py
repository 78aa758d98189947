"""Playable excerpts and still frames of a clip, cut with moviepy.

moviepy mistimes the frames and the audio of many files, so it only ever reads a copy that `write_playable` made.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import av
import cv2
import numpy as np
from moviepy import AudioFileClip, VideoFileClip

from deepfake_loc.media.container import open_media, probe_media
from deepfake_loc.media.playable import write_playable
from deepfake_loc.media.selection import MediaSelection
from deepfake_loc.media.stills import encode_jpeg
from deepfake_loc.timeline import VIDEO_FRAME_RATE, Curve

_CONTEXT_SECONDS = 1.0
_MAX_EXCERPT_SECONDS = 30.0
_TAIL_SECONDS = 2.0  # transcoded past an excerpt, because neither the tracks nor their packets end together
_PREROLL_SECONDS = 0.5  # an audio decoder needs a packet or two before its output is right
_EXCERPT_SAMPLE_RATE = 32_000
_AAC_OPTIONS = ["-aac_coder", "fast"]  # the default coder can hang on a pure tone
_H264_OPTIONS = ["-crf", "26", "-colorspace", "smpte170m", "-movflags", "+faststart"]
_MAX_STILL_HEIGHT = 360
_FACE_BOX_BGR = 66, 158, 245


def get_excerpt_span(start: float, end: float) -> tuple[float, float]:
    """Extend a span in seconds by 1 s on each side, from the start of a video frame, to at most 30 s."""
    first_frame = max(0, int((start - _CONTEXT_SECONDS) * VIDEO_FRAME_RATE))
    excerpt_start = first_frame / VIDEO_FRAME_RATE
    return excerpt_start, min(end + _CONTEXT_SECONDS, excerpt_start + _MAX_EXCERPT_SECONDS)


class ExcerptReader:
    """A context manager that cuts excerpts and stills from a playable copy. All times are seconds in the clip.

    Args:
        playable_path: A file that `write_playable` wrote.
        offset_seconds: The time in the clip at which that file starts.
    """

    def __init__(self, playable_path: Path, offset_seconds: float = 0) -> None:
        media = probe_media(playable_path)
        self.has_video = media.has_video
        self._offset_seconds = offset_seconds
        self._open_clips = ExitStack()
        self._video: Any = None
        self._audio: Any = None
        if media.has_video:
            video = self._open_clips.enter_context(closing(VideoFileClip(playable_path, audio=False)))
            with open_media(playable_path) as container:
                last_frame_seconds = (container.streams.video[0].frames - 1) / VIDEO_FRAME_RATE
            # Where the audio outlasts the video, moviepy would show whichever frame it read last.
            self._video = video.time_transform(lambda seconds: min(seconds, last_frame_seconds), keep_duration=True)
        if media.audio_stream_count:
            self._audio = self._open_clips.enter_context(closing(AudioFileClip(playable_path)))
        self.end: float = offset_seconds + (self._video or self._audio).duration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open_clips.close()

    def write_excerpt(self, start: float, end: float, stem: Path) -> Path:
        """Write the span from `start` to `end` to `stem`.mp4, or to `stem`.m4a without video, and return that path."""
        end = min(end, self.end) - self._offset_seconds
        start = max(0, min(start - self._offset_seconds, end - 1 / VIDEO_FRAME_RATE))
        audio_path, video_path = stem.with_name(f"{stem.name}.m4a"), stem.with_name(f"{stem.name}.mp4")
        if self._audio:
            self._audio.subclipped(start, end).write_audiofile(
                audio_path, _EXCERPT_SAMPLE_RATE, codec="aac", bitrate="128k", ffmpeg_params=_AAC_OPTIONS, logger=None
            )
        if not self._video:
            return audio_path
        audio_options = {"audio": str(audio_path), "audio_codec": "copy"} if self._audio else {"audio": False}
        self._video.subclipped(start, end).write_videofile(
            video_path, VIDEO_FRAME_RATE, preset="veryfast", ffmpeg_params=_H264_OPTIONS, logger=None, **audio_options
        )
        audio_path.unlink(missing_ok=True)
        return video_path

    def encode_still(self, seconds: float, face_boxes: Curve | None = None) -> bytes:
        """Return the frame at `seconds` as a JPEG, with its box from `face_boxes` drawn in. Needs `has_video`."""
        image = cv2.cvtColor(self._video.get_frame(seconds - self._offset_seconds), cv2.COLOR_RGB2BGR)
        scale = min(1, _MAX_STILL_HEIGHT / len(image))
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        boxes = face_boxes.between(seconds, seconds + 1e-3).values if face_boxes else np.empty((4, 0))
        if boxes.size and np.isfinite(boxes).all():
            left, top, width, height = (boxes[:, 0] * np.tile(image.shape[1::-1], 2)).round().astype(int).tolist()
            cv2.rectangle(image, (left, top), (left + width, top + height), _FACE_BOX_BGR, 2)
        return encode_jpeg(image)


@contextmanager
def open_transcoded_span(
    selection: MediaSelection, temporary_parent: Path, on_progress: Callable[[], None], may_seek: bool = False
) -> Iterator[ExcerptReader]:
    """Transcode `selection`, whose `end` is finite, under `temporary_parent`, and yield its reader.

    `may_seek` saves reading the packets before the selection, and needs a file that `is_browser_playable`, whose
    timestamps can be trusted. `on_progress` is called for each frame.
    """
    with TemporaryDirectory(dir=temporary_parent) as directory:
        offset_seconds, end = selection.start, selection.end + _TAIL_SECONDS
        if may_seek:
            remuxed_path = Path(directory, "remuxed.mp4")
            offset_seconds = _remux_span(selection.path, remuxed_path, selection.start, selection.end)
            selection = replace(selection, path=remuxed_path, start=0)
        playable_path = Path(directory, "playable.mp4")
        write_playable(replace(selection, end=math.inf), playable_path, end - offset_seconds, lambda _: on_progress())
        with ExcerptReader(playable_path, offset_seconds) as reader:
            yield reader


def _remux_span(source_path: Path, target_path: Path, start: float, end: float) -> float:
    """Copy the packets from the keyframe before `start` to past `end`, and return the copy's start in seconds."""
    with open_media(source_path) as container, av.open(target_path, "w") as output:
        streams: list[Any] = [*container.streams.video, *container.streams.audio]
        output_streams = {stream.index: output.add_stream_from_template(stream) for stream in streams}
        container.seek(int((start - _PREROLL_SECONDS) * av.time_base))
        for packet in container.demux(*streams):
            if packet.dts is not None and packet.time_base:
                if packet.dts * packet.time_base > end + _TAIL_SECONDS:
                    break
                packet.stream = output_streams[packet.stream.index]
                output.mux(packet)
    with open_media(target_path) as remuxed:
        return (remuxed.start_time or 0) / av.time_base
