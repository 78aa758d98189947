"""Reading a clip of any length as overlapping windows, and joining the windows' outputs by overlap-add."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from deepfake_loc.analysis.outputs import NO_FACE_MODEL
from deepfake_loc.media.audio import stream_audio
from deepfake_loc.media.faces import NO_VIDEO_REASON, FaceFrame, drop_covered_faces, track_faces
from deepfake_loc.media.selection import MediaInput
from deepfake_loc.media.video import stream_video
from deepfake_loc.models.detector import SAMPLES_PER_VIDEO_FRAME

# At 25 Hz. The overlap is longer than the boundary map's longest span, so every span lies wholly in some window.
WINDOW_FRAMES = 256
OVERLAP_FRAMES = 64
MIN_INPUT_FRAMES = 16  # the models do not run on less audio, or on a shorter face track

FaceFeatureExtractor = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Frame:
    """The audio and the faces of 40 ms of a clip."""

    samples: np.ndarray  # 640, fewer where the audio ends, and none after that
    face_features: dict[int, np.ndarray]  # by face id
    face_boxes: dict[int, tuple[float, float, float, float]]
    no_face_reason: str  # why there are no faces; otherwise empty
    is_crowded: bool
    has_video: bool  # the video stream has not ended yet


@dataclass(frozen=True)
class Window:
    """Up to `WINDOW_FRAMES` consecutive frames."""

    start_frame: int
    frames: list[Frame]
    new_frame_count: int  # the number of frames at its end that were in no earlier window


def _read_audio_frames(path: MediaInput) -> Iterator[np.ndarray]:
    """Yield the audio of `path` in blocks of 640 samples, of which the last may be shorter."""
    pending = np.zeros(0, np.float32)
    for block in stream_audio(path):
        pending = np.concatenate([pending, block])
        complete_length = len(pending) // SAMPLES_PER_VIDEO_FRAME * SAMPLES_PER_VIDEO_FRAME
        yield from pending[:complete_length].reshape(-1, SAMPLES_PER_VIDEO_FRAME)
        pending = pending[complete_length:]
    if len(pending):
        yield pending


def _read_frames(path: MediaInput, create_extractor: Callable[[], FaceFeatureExtractor] | None) -> Iterator[Frame]:
    """Yield the frames of `path` until both of its tracks have ended. See `read_windows` for `create_extractor`."""
    images = stream_video(path)
    unexamined_frames = (FaceFrame([], NO_FACE_MODEL) for _ in images)
    face_frames = drop_covered_faces(track_faces(images)) if create_extractor else unexamined_frames
    extractors: dict[int, FaceFeatureExtractor] = {}
    for samples, face_frame in zip_longest(_read_audio_frames(path), face_frames):
        faces = face_frame.faces if face_frame else []
        if create_extractor:
            extractors = {face.id: extractors.get(face.id) or create_extractor() for face in faces}
        yield Frame(
            samples=np.zeros(0, np.float32) if samples is None else samples,
            face_features={face.id: extractors[face.id](face.crop) for face in faces},
            face_boxes={face.id: face.box for face in faces},
            no_face_reason=face_frame.reason if face_frame else NO_VIDEO_REASON,
            is_crowded=bool(face_frame and face_frame.is_crowded),
            has_video=face_frame is not None,
        )


def read_windows(path: MediaInput, create_extractor: Callable[[], FaceFeatureExtractor] | None) -> Iterator[Window]:
    """Yield the clip at `path` as overlapping windows. The last is as long as the others, and overlaps more.

    `create_extractor` is called once for each face track. If it is None, faces are not tracked.
    """
    recent_frames: deque[Frame] = deque(maxlen=WINDOW_FRAMES)
    frame_count = covered_count = 0
    for frame_count, frame in enumerate(_read_frames(path, create_extractor), 1):
        recent_frames.append(frame)
        next_window_end = covered_count + WINDOW_FRAMES - OVERLAP_FRAMES if covered_count else WINDOW_FRAMES
        if frame_count == next_window_end:
            yield Window(frame_count - WINDOW_FRAMES, list(recent_frames), frame_count - covered_count)
            covered_count = frame_count
    if frame_count > covered_count:
        yield Window(frame_count - len(recent_frames), list(recent_frames), frame_count - covered_count)


def prefetch_items[Item](items: Generator[Item], queue_size: int) -> Generator[Item]:
    """Yield `items`, which a background thread produces up to `queue_size` ahead. No item may be None.

    An exception in that thread is raised here, and closing this generator closes `items`.
    """
    ready_items: queue.Queue[Item | Exception | None] = queue.Queue(queue_size)
    stop_event = threading.Event()

    def produce_items() -> None:
        try:
            with closing(items):
                for item in items:
                    ready_items.put(item)
                    if stop_event.is_set():
                        return
            ready_items.put(None)
        except Exception as error:
            ready_items.put(error)

    threading.Thread(target=produce_items, daemon=True).start()
    try:
        while (item := ready_items.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        stop_event.set()
        with suppress(queue.Empty):
            ready_items.get_nowait()  # unblocks the producer


class OverlapAddBuffer:
    """Concatenates chunks along their last axis, with a linear cross-fade where one overlaps the previous one."""

    def __init__(self) -> None:
        self.start = self.end = 0
        self._chunks: list[np.ndarray] = []

    def add_chunk(self, start: int, chunk: np.ndarray) -> None:
        """Append `chunk` at index `start`, at or before the current end. It replaces any NaN that it overlaps."""
        if not self._chunks:
            self.start = self.end = start
        if overlap := self.end - start:
            previous_chunk = self._chunks.pop()
            old, new = previous_chunk[..., -overlap:], chunk[..., :overlap]
            fade_in = (np.arange(overlap, dtype=np.float32) + 0.5) / overlap
            faded = np.where(np.isnan(old), new, old + fade_in * (new - old)).astype(chunk.dtype)
            self._chunks.append(previous_chunk[..., :-overlap].copy())
            chunk = np.concatenate([faded, chunk[..., overlap:]], -1)
        self._chunks.append(chunk)
        self.end = start + chunk.shape[-1]

    def get_values(self) -> np.ndarray:
        """Return everything from `start` to `end` as one array."""
        self._chunks = [np.concatenate(self._chunks, -1)]
        return self._chunks[0]
