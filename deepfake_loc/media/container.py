"""Finding media files, opening them within limits, and decoding their frames with timestamps."""

import errno
import math
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

from deepfake_loc.errors import InputError
from deepfake_loc.media.non_media import identify_non_media, reject_misleading_file
from deepfake_loc.timeline import VIDEO_FRAME_RATE

MAX_FILE_BYTES = 50 * 10**9
MAX_DURATION_SECONDS = 12 * 3600
MAX_PIXELS = 8192 * 4320
MAX_STREAMS = 64

# Containers round timestamps, and those of Vorbis vary by most of a packet. A larger step is a real gap or overlap.
MAX_JITTER_SECONDS = 0.03

_MAX_REORDER_SECONDS = 1.0  # a timestamp that goes back further is a clock reset, not a reordered frame
# Timestamps that jump by more than this and return within this many packets are corrupt.
_MIN_JUMP_SECONDS = 3.0
_MAX_CORRUPT_PACKETS = 100
# Headers round the duration, and some only estimate it.
_TRUNCATION_TOLERANCE_FRACTION = 0.02
_TRUNCATION_TOLERANCE_SECONDS = 0.3
_PREROLL_SECONDS = 1.0  # decoded before a start time, for codecs and filters that depend on earlier frames
_MAX_PREROLL_BYTES = 100 * 10**6  # of packets held back while looking for a later keyframe
_SEEK_MARGIN_SECONDS = 60  # a seek lands on an earlier keyframe
_RESOLUTION_LIMIT_MESSAGE = "has a higher resolution than the limit of 8192 x 4320 pixels"
# FFmpeg decodes a frame to learn its size, which can take gigabytes. The factor allows for its row padding.
_DECODER_OPTIONS = {"max_pixels": str(2 * MAX_PIXELS)}

# Common suffixes. A file with any other suffix is recognised by its content.
_AUDIO_SUFFIX_LIST = ".aac .aif .aiff .amr .caf .flac .g722 .m4a .mka .mp3 .oga .ogg .opus .wav .weba .wma"
_VIDEO_SUFFIX_LIST = ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .webm .wmv"
AUDIO_SUFFIXES = frozenset(_AUDIO_SUFFIX_LIST.split())
MEDIA_SUFFIXES = AUDIO_SUFFIXES | frozenset(_VIDEO_SUFFIX_LIST.split())


@dataclass(frozen=True)
class MediaInfo:
    """The streams and the duration that a file's header states."""

    audio_stream_count: int
    has_video: bool
    duration: float | None  # seconds; None if the header omits it, as in a browser's recording

    def is_truncated_at(self, decoded_seconds: float) -> bool:
        """Return whether a file that decodes to `decoded_seconds` is clearly shorter than its header states."""
        min_seconds = (1 - _TRUNCATION_TOLERANCE_FRACTION) * (self.duration or 0) - _TRUNCATION_TOLERANCE_SECONDS
        return decoded_seconds < min_seconds


@dataclass(frozen=True)
class SkippedFile:
    """A directory entry that is not passed on as media."""

    path: Path
    reason: str  # a lower-case phrase without the file name, such as "a text file", so that files can be grouped by it


@dataclass(frozen=True)
class DirectoryScan:
    """Every file under a directory, in exactly one of two lists that are sorted by path."""

    media_files: list[Path]
    skipped: list[SkippedFile]


@contextmanager
def open_media(path: Path, **demuxer_options: str) -> Iterator[InputContainer]:
    """Open the container at `path`, or raise `InputError` if it is unreadable, not media or past a limit.

    The demuxer may open no other file and no URL, so playlists and concat lists are refused. `demuxer_options`
    are FFmpeg's options for the file's format.
    """
    demuxer_options["protocol_whitelist"] = "none"
    try:
        size = path.stat().st_size
        if not (path.is_file() or path.is_dir()):  # opening a pipe would block
            raise InputError(f"{path.name} is a pipe or a device. Save it to a file first.")
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path.name} cannot be read: {error.strerror}.") from error
    with file:
        if size == 0:
            raise InputError(f"{path.name} is empty.")
        if size > MAX_FILE_BYTES:
            raise InputError(f"{path.name} is larger than the limit of {MAX_FILE_BYTES // 10**9} GB.")
        try:
            container = av.open(file, "r", options=_DECODER_OPTIONS, container_options=demuxer_options)
        except MemoryError as error:  # FFmpeg reports more than 1,000 streams as ENOMEM
            raise InputError(f"{path.name} has more streams than the limit of {MAX_STREAMS}, or is damaged.") from error
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{path.name} is not an audio or video file that can be decoded.") from error
        with container:
            _check_limits(container, path.name)
            yield container


def _check_limits(container: InputContainer, file_name: str) -> None:
    """Raise `InputError` if the header exceeds the limit on streams, duration or resolution."""
    if len(container.streams) > MAX_STREAMS:
        raise InputError(f"{file_name} has more streams than the limit of {MAX_STREAMS}.")
    _check_duration((container.duration or 0) / av.time_base, file_name)
    video_stream = select_video_stream(container)
    if video_stream and video_stream.codec_context.width * video_stream.codec_context.height > MAX_PIXELS:
        raise InputError(f"{file_name} {_RESOLUTION_LIMIT_MESSAGE}.")


def _check_duration(seconds: float, file_name: str) -> None:
    if seconds > MAX_DURATION_SECONDS:
        raise InputError(f"{file_name} is longer than the limit of {MAX_DURATION_SECONDS // 3600} hours.")


def _seek_past_duration_limit(container: InputContainer) -> float:
    """Seek just past `MAX_DURATION_SECONDS`, and return the seconds reached: near the end of a shorter file, or 0."""
    origin = container.start_time or 0
    with suppress(av.FFmpegError, OSError, LookupError):
        container.seek(origin + (MAX_DURATION_SECONDS + _SEEK_MARGIN_SECONDS) * av.time_base)
        for packet in container.demux():
            if packet.pts is not None and packet.time_base:
                return float(packet.pts * packet.time_base) - origin / av.time_base
    return 0


def list_audio_streams(container: InputContainer) -> list[av.AudioStream]:
    """Return the audio streams that have a decoder, in the container's order."""
    return [stream for stream in container.streams.audio if stream.codec_context]


def select_audio_stream(container: InputContainer, index: int | None = None) -> av.AudioStream | None:
    """Return item `index` of `list_audio_streams` or, for None, a player's choice: the default, or else the first."""
    streams = list_audio_streams(container)
    if index is not None:
        return streams[index]
    return max(streams, key=lambda stream: Disposition.default in stream.disposition, default=None)


def select_video_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the first decodable video stream. Cover art, still images and text that FFmpeg renders do not count."""
    format_name = container.format.name
    if format_name in ("tty", "image2") or format_name.endswith("_pipe"):
        return None
    for stream in container.streams.video:
        if stream.codec_context and Disposition.attached_pic not in stream.disposition:
            return stream
    return None


def probe_media(path: Path) -> MediaInfo:
    """Read the header of `path`. Raise `InputError` if the file has no audio or video, or is past a limit."""
    reject_misleading_file(path)
    with open_media(path) as container:
        info = MediaInfo(
            audio_stream_count=len(list_audio_streams(container)),
            has_video=select_video_stream(container) is not None,
            duration=container.duration / av.time_base if container.duration else None,
        )
        if info.duration is None:
            _check_duration(_seek_past_duration_limit(container), path.name)
    if not (info.audio_stream_count or info.has_video):
        raise InputError(f"{path.name} holds no audio or video stream.")
    return info


def scan_directory(directory: Path) -> DirectoryScan:
    """Classify every file under `directory` as media or as skipped, with the reason.

    A suffix never excludes a file: one that is not in `MEDIA_SUFFIXES` is recognised by its content. A file with a
    media suffix is included unopened, so that a damaged clip fails with its cause when it is decoded. Symbolic links
    to directories are followed. A directory that is unreadable or was already visited is one skipped entry.
    """
    media_files: list[Path] = []
    skipped: list[SkippedFile] = []
    visited = set(Path(os.path.realpath(directory)).parents)  # a link to an ancestor is a cycle too
    pending = deque([directory])
    while pending:
        current = pending.popleft()
        real_path = Path(os.path.realpath(current))
        if real_path in visited:
            skipped.append(SkippedFile(current, "a link to a parent directory or to one that is already included"))
            continue
        visited.add(real_path)
        try:
            entries = sorted(current.iterdir())
        except OSError as error:
            skipped.append(SkippedFile(current, f"unreadable ({error.strerror})"))
            continue
        for path in entries:
            if path.info.is_dir(follow_symlinks=False):
                pending.appendleft(path)
            elif path.info.is_dir():
                pending.append(path)  # links go last, so that a file is listed under its real path if it has one
            elif reason := _get_skip_reason(path):
                skipped.append(SkippedFile(path, reason))
            else:
                media_files.append(path)
    return DirectoryScan(sorted(media_files), sorted(skipped, key=lambda entry: entry.path))


def find_media_files(directory: Path) -> list[Path]:
    """Return the media files under `directory`, sorted. `scan_directory` also reports the other files."""
    return scan_directory(directory).media_files


def _get_skip_reason(path: Path) -> str | None:
    """Return why the directory entry `path` is not media, or None if it should be decoded."""
    if path.name.startswith("."):
        return "a hidden file"
    if not path.info.is_file():
        return "a pipe, a socket or a device" if path.info.exists() else "a broken link"
    if path.suffix.lower() in MEDIA_SUFFIXES:
        return None
    try:
        if non_media := identify_non_media(path):
            return non_media.description
    except OSError as error:
        return f"unreadable ({error.strerror})"
    try:
        probe_media(path)
    except InputError as error:
        return str(error).removeprefix(f"{path.name} ").removeprefix("is ").removesuffix(".")
    return None


def decode_frames(
    container: InputContainer, stream: av.stream.Stream, start_seconds: float = 0
) -> Iterator[tuple[float | None, Any]]:
    """Yield (seconds from the start of playback, frame) for each decodable frame of `stream`.

    The time is None for a frame without a valid timestamp. A damaged packet is skipped, and a damaged container ends
    the stream. After a clock reset, as in concatenated recordings, time continues from the end of the last frame.
    Frames well before `start_seconds` may be omitted, but never the stream's last ones.
    """
    origin = (container.start_time or 0) / av.time_base
    previous_start = previous_end = -math.inf
    decoder: Any = stream.codec_context
    if stream.type == "video":
        decoder.options = dict(_DECODER_OPTIONS)
    tick_seconds = float(stream.time_base or 0)  # Fraction arithmetic would take as long as decoding the audio
    packets = _clear_corrupt_timestamps(_demux_packets(container, stream), origin, tick_seconds)
    if start_seconds and tick_seconds:
        packets = _skip_packets_before(packets, origin + start_seconds, tick_seconds)
    for packet in packets:
        for frame in _decode_packet(decoder, packet):
            if frame.pts is None or not tick_seconds:
                yield None, frame
                continue
            time = frame.pts * tick_seconds - origin
            if time < previous_start - _MAX_REORDER_SECONDS:
                origin -= previous_end - time
                time = previous_end
            previous_start = time
            previous_end = time + (frame.duration or 0) * tick_seconds
            if time > MAX_DURATION_SECONDS:
                raise InputError(f"The clip's timestamps run past the limit of {MAX_DURATION_SECONDS // 3600} hours.")
            yield time, frame


def _skip_packets_before(
    packets: Iterator[av.Packet | None], start_time: float, tick_seconds: float
) -> Iterator[av.Packet | None]:
    """Yield `packets` from the last keyframe that is `_PREROLL_SECONDS` before `start_time` and before their end.

    Unlike a seek, this sees every timestamp. Skipping stops at a missing one and at a clock reset, after which only
    decoding gives the time. `start_time` is in the container's seconds, and `tick_seconds` is the stream's time base.
    """
    groups: deque[tuple[float, list[av.Packet]]] = deque()  # a keyframe's time, and its packets up to the next one
    held_bytes, previous_time = 0, -math.inf
    stop_packets: list[av.Packet | None] = []
    for packet in packets:
        time = math.nan if packet is None or packet.pts is None else packet.pts * tick_seconds
        is_before_start = previous_time - _MAX_REORDER_SECONDS <= time < start_time
        if packet is None or not is_before_start or held_bytes > _MAX_PREROLL_BYTES:
            stop_packets.append(packet)
            break
        if packet.is_keyframe or not groups:
            groups.append((time, []))
        groups[-1][1].append(packet)
        held_bytes += packet.size
        previous_time = time
        while len(groups) > 1 and groups[1][0] <= time - _PREROLL_SECONDS:
            held_bytes -= sum(skipped.size for skipped in groups.popleft()[1])
    while groups:
        yield from groups.popleft()[1]
    yield from stop_packets
    yield from packets


def measure_stream_end(container: InputContainer, stream: av.stream.Stream) -> float:
    """Return the seconds at which the last frame of `stream` ends, or 0 without one. Only its tail is decoded."""
    end = 0.0
    for time, frame in decode_frames(container, stream, math.inf):
        end = (end if time is None else time) + get_frame_duration(stream, frame)
    return end


def get_frame_duration(stream: Any, frame: av.AudioFrame | av.VideoFrame) -> float:
    """Return the seconds that `frame` of `stream` lasts. A video frame without a duration gets the stream's mean."""
    if isinstance(frame, av.AudioFrame):
        return frame.samples / (frame.sample_rate or math.inf)
    if frame.duration and stream.time_base:
        return float(frame.duration * stream.time_base)
    return 1 / float(stream.average_rate or stream.guessed_rate or VIDEO_FRAME_RATE)


def _decode_packet(decoder: Any, packet: av.Packet | None) -> list[Any]:
    """Return the frames of `packet`, or none if it is damaged. A `packet` of None flushes `decoder`.

    The resolution can change at any packet, so this raises `InputError` for a frame of more than `MAX_PIXELS`.
    """
    try:
        frames = decoder.decode(packet)
    except av.FFmpegError as error:
        # A decoder that rejects a resolution either reports that resolution or resets its own to 0.
        if decoder.type == "video" and (
            decoder.width * decoder.height > MAX_PIXELS or (error.errno == errno.EINVAL and not decoder.width)
        ):
            raise InputError(f"The clip {_RESOLUTION_LIMIT_MESSAGE}, or is damaged.") from error
        return []
    if decoder.type == "video" and any(frame.width * frame.height > MAX_PIXELS for frame in frames):
        raise InputError(f"The clip {_RESOLUTION_LIMIT_MESSAGE}.")
    return frames


def _clear_corrupt_timestamps(
    packets: Iterator[av.Packet | None], start_time: float, tick_seconds: float
) -> Iterator[av.Packet | None]:
    """Yield `packets` in order, with the timestamps removed from each short run that jumps away and back.

    One flipped bit would otherwise insert a gap of hours. `start_time` is the container's first timestamp in seconds,
    and `tick_seconds` is the stream's time base.
    """
    suspect_packets: list[av.Packet | None] = []
    previous_time = time_before_jump = start_time
    for packet in packets:
        is_jump = False
        if packet is not None and packet.pts is not None:
            time = packet.pts * tick_seconds
            is_jump = abs(time - previous_time) > _MIN_JUMP_SECONDS
            if suspect_packets and is_jump and 0 < abs(time - time_before_jump) < _MIN_JUMP_SECONDS:
                for corrupt_packet in filter(None, suspect_packets):
                    corrupt_packet.pts = corrupt_packet.dts = None
                yield from suspect_packets
                suspect_packets, is_jump = [], False
            if not suspect_packets:
                time_before_jump = previous_time
            previous_time = time
        if (is_jump or suspect_packets) and len(suspect_packets) < _MAX_CORRUPT_PACKETS:
            suspect_packets.append(packet)
        else:
            yield from (*suspect_packets, packet)
            suspect_packets = []
    yield from suspect_packets


def _demux_packets(container: InputContainer, stream: av.stream.Stream) -> Iterator[av.Packet | None]:
    """Yield the packets of `stream`. At damage in the container, yield None to flush the decoder, and stop."""
    try:
        yield from container.demux(stream)
    except av.FFmpegError, OSError:
        yield None
