"""Single images from a file: a still image's pixels, a waveform, and a video's key frames for reverse image search."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer

from deepfake_loc.errors import InputError
from deepfake_loc.media.container import decode_frames, open_media, select_video_stream
from deepfake_loc.media.video import ImageConverter
from deepfake_loc.timeline import VIDEO_FRAME_RATE

_CANDIDATE_COUNT = 12
# Of the shorter side.
_MAX_KEY_FRAME_SIDE_PIXELS = 1080
_MAX_STILL_SIDE_PIXELS = 480
_MIN_SEEK_SECONDS = 5.0  # a nearer frame is reached by decoding
_SIGNATURE_SIZE = 32, 32
# In 8-bit levels, of a frame that is scaled to _SIGNATURE_SIZE.
_MIN_MEAN_DIFFERENCE = 6.0
_MIN_CONTRAST = 4.0
_JPEG_QUALITY = 90
_WAVEFORM_BACKGROUND_BGR = 58, 42, 31
_WAVEFORM_BAR_BGR = 222, 199, 182
_WAVEFORM_BAR_COUNT = 40
_WAVEFORM_HEIGHT_FRACTION = 0.7


def encode_jpeg(image: np.ndarray) -> bytes:
    """Encode a uint8 BGR `image` of shape (height, width, 3) as a JPEG."""
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


def draw_waveform(peaks: np.ndarray, width: int, height: int) -> np.ndarray:
    """Draw the amplitudes `peaks` (frames,) as bars, scaled to the highest, into a BGR image (`height`, `width`, 3)."""
    image = np.full((height, width, 3), _WAVEFORM_BACKGROUND_BGR, np.uint8)
    levels = np.nan_to_num([part.max(initial=0) for part in np.array_split(peaks, _WAVEFORM_BAR_COUNT)])
    half_heights = levels / (levels.max() or 1) * _WAVEFORM_HEIGHT_FRACTION * height / 2
    pitch = width // _WAVEFORM_BAR_COUNT
    for index, half_height in enumerate(half_heights.round().clip(1).astype(int)):
        left = index * pitch + pitch // 4
        image[height // 2 - half_height : height // 2 + half_height, left : left + pitch // 2] = _WAVEFORM_BAR_BGR
    return image


def read_still_image(path: Path) -> np.ndarray | None:
    """Return the image file at `path` upright and reduced, as BGR (height, width, 3), or None if it does not decode."""
    with suppress(InputError), open_media(path) as container:
        streams = container.streams.video
        if len(streams) == 1 and streams[0].codec_context:  # a phone's HEIC is a grid, with a stream for each tile
            for _, frame in decode_frames(container, streams[0]):
                return ImageConverter(1, _MAX_STILL_SIDE_PIXELS).convert_frame(frame)
    return None


def extract_key_frames(
    path: Path, duration: float, on_progress: Callable[[], None] = lambda: None
) -> list[tuple[float, bytes]]:
    """Return up to 12 distinct frames from across the `duration` seconds of `path`, as (seconds, JPEG).

    They are upright and unmarked, with at most 1080 pixels on the shorter side. A blank frame is included only if
    there is no other. `on_progress` is called for each decoded frame. A file without video has none.
    """
    times = (np.arange(_CANDIDATE_COUNT) + 0.5) * duration / _CANDIDATE_COUNT
    key_frames, blank_frames = [], []
    signatures: list[np.ndarray] = []
    with open_media(path) as container:
        stream = select_video_stream(container)
        if stream is None:
            return []
        converter = ImageConverter(float(stream.sample_aspect_ratio or 1), _MAX_KEY_FRAME_SIDE_PIXELS)
        for seconds, frame in _decode_frames_at(container, stream, times.tolist(), on_progress):
            image = converter.convert_frame(frame)
            signature = cv2.resize(image, _SIGNATURE_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
            if signature.std(axis=(0, 1)).max() < _MIN_CONTRAST:
                blank_frames = [(seconds, encode_jpeg(image))]
            elif all(np.abs(signature - other).mean() >= _MIN_MEAN_DIFFERENCE for other in signatures):
                signatures.append(signature)
                key_frames.append((seconds, encode_jpeg(image)))
    return key_frames or blank_frames


def _decode_frames_at(
    container: InputContainer, stream: av.VideoStream, times: list[float], on_progress: Callable[[], None]
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yield (seconds, frame) for the first frame at or after each of the ascending `times`, or else the last frame."""
    frames = decode_frames(container, stream)
    seconds = -1 / VIDEO_FRAME_RATE
    for target_seconds in times:
        if target_seconds - seconds > _MIN_SEEK_SECONDS:
            with suppress(av.FFmpegError, OSError):  # a file that cannot seek is decoded in order
                container.seek((container.start_time or 0) + int(target_seconds * av.time_base))
                frames = decode_frames(container, stream)
        frame = None
        for frame_seconds, frame in frames:  # noqa: B007
            seconds = seconds + 1 / VIDEO_FRAME_RATE if frame_seconds is None else frame_seconds
            on_progress()
            if seconds >= target_seconds:
                break
        if frame is None:
            return
        yield max(0.0, seconds), frame
