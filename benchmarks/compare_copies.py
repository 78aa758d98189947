"""Edited and re-uploaded copies of a genuine clip, for the benchmark and the tests of `compare`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.filter import Graph

from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.faces import track_faces
from deepfake_loc.media.video import stream_video
from deepfake_loc.synthesis.sampling import choose_item, sample_int
from deepfake_loc.synthesis.writing import H264, Codec, write_clip
from deepfake_loc.timeline import SAMPLE_RATE, VIDEO_FRAME_RATE

SAMPLES_PER_FRAME = SAMPLE_RATE // VIDEO_FRAME_RATE  # edits fall on video frames
AUDIO_CHANGES = ("louder", "music", "faster", "faster-higher")
VIDEO_CHANGES = ("rescaled", "captioned", "cropped", "mirrored")
AUDIO_FILTERS = {  # FFmpeg filters that platforms and editors put a whole clip through
    "denoised": ["afftdn=nr=25:nf=-30"],
    "compressed": ["acompressor=threshold=0.01:ratio=10", "highpass=300", "agate=threshold=0.003"],
    "telephone": ["highpass=300", "lowpass=3400", "aresample=8000"],
    "echo": ["aecho=0.8:0.8:23|61:0.6|0.4"],
    "drifting": ["asetrate=16016"],
    "faded": ["afade=d=1", "volume=-1", "bass=g=8"],
}
AAC = Codec("aac", ".mp4", 44_100, 64)
CODECS = (
    AAC,
    Codec("aac", ".mp4", 22_050, 32),
    Codec("libopus", ".mkv", 48_000, 16),
    Codec("libmp3lame", ".mkv", 44_100, 64),
)


@dataclass(frozen=True, eq=False)
class Clip:
    """Audio, with or without video. Slices and lengths count video frames."""

    waveform: np.ndarray
    frames: list[np.ndarray]

    @classmethod
    def read(cls, path: Path) -> Clip:
        """Decode `path` at up to 360p, with even frame sizes and both tracks trimmed to the same length."""
        frames = [
            image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]
            for image in stream_video(path, 360)
            if image is not None
        ]
        clip = cls(read_audio(path), frames)
        return clip[: min(len(clip), len(frames) or len(clip))]

    def __len__(self) -> int:
        return len(self.waveform) // SAMPLES_PER_FRAME

    def __getitem__(self, frame_slice: slice) -> Clip:
        first, last, _ = frame_slice.indices(len(self))
        return Clip(self.waveform[first * SAMPLES_PER_FRAME : last * SAMPLES_PER_FRAME], self.frames[frame_slice])

    def __add__(self, other: Clip) -> Clip:
        return Clip(np.concatenate([self.waveform, other.waveform]), self.frames + other.frames)

    def detect_speech(self) -> np.ndarray:
        """Return whether the power of each frame is within 20 dB of the 90th percentile."""
        power = (self.waveform[: len(self) * SAMPLES_PER_FRAME].reshape(-1, SAMPLES_PER_FRAME) ** 2).mean(1)
        return power > np.quantile(power, 0.9) / 100

    def write(self, path: Path, codec: Codec = AAC, crf: int = 20) -> Path:
        write_clip(path, self.waveform, codec, self.frames, H264(crf) if self.frames else None)
        return path


def apply_edit(
    clip: Clip,
    kind: str,
    first: int,
    last: int,
    donor: Clip,
    regenerate: Callable[[np.ndarray], np.ndarray] | None = None,
) -> tuple[Clip, float, float]:
    """Edit frames `first` to `last` of `clip`, and return the result with the edit's start and end in its seconds.

    New material comes from `donor`. A `kind` that is not built in passes the audio through `regenerate`.
    """
    before, span, after, new = clip[:first], clip[first:last], clip[last:], donor[: last - first]
    if kind == "removed":
        edited, last = before + after, first
    elif kind == "inserted":
        edited = before + new + span + after
    elif kind == "reordered":  # the span moves later, past something longer than itself
        edited, first, last = (
            before + after[: len(span) + 5] + span + after[len(span) + 5 :],
            last + 5,
            2 * last - first + 5,
        )
    elif kind == "other-words":
        edited = before + Clip(new.waveform * (span.waveform.std() / new.waveform.std()), span.frames) + after
    elif kind == "other-footage":
        edited = before + Clip(span.waveform, new.frames) + after
    elif kind == "mouth":
        edited = before + Clip(span.waveform, _replace_mouth(clip, first, donor)[: len(span)]) + after
    else:
        assert regenerate, kind
        context_frames = min(first, 8)
        regenerated = regenerate(clip[first - context_frames : last + 8].waveform)[
            context_frames * SAMPLES_PER_FRAME :
        ][: len(span.waveform)]
        edited = before + Clip(regenerated.astype(np.float32), span.frames) + after
    return edited, first / VIDEO_FRAME_RATE, last / VIDEO_FRAME_RATE


def _replace_mouth(clip: Clip, first: int, donor: Clip) -> list[np.ndarray]:
    """Return the frames of `clip` from index `first` on, with the mouth of `donor` blended in."""
    height, width = clip.frames[0].shape[:2]

    def locate_mouths(frames: list[np.ndarray]) -> np.ndarray:
        boxes = [tracked.faces[0].box if tracked.faces else (np.nan,) * 4 for tracked in track_faces(frames)]
        left, top, side, box_height = np.where(np.isnan(boxes), np.nanmedian(boxes, 0), boxes).T
        return np.stack([(left + side / 2) * width, (top + 0.8 * box_height) * height, side * width], 1)

    frames, (rows, columns) = clip.frames[first:][: len(donor)], np.mgrid[:height, :width]
    edited = []
    for image, other, (x, y, side), donor_mouth in zip(
        frames, donor.frames, locate_mouths(frames), locate_mouths(donor.frames), strict=False
    ):
        moved = cv2.warpAffine(
            other, np.array([[1, 0, x - donor_mouth[0]], [0, 1, y - donor_mouth[1]]]), (width, height)
        )
        mask = (4 - 4 * np.hypot((columns - x) / (0.28 * side), (rows - y) / (0.17 * side))).clip(0, 1).astype("f")
        edited.append(cv2.blendLinear(moved, image, mask, 1 - mask))
    return edited


def simulate_reupload(
    clip: Clip, changes: Collection[str], music: np.ndarray, rng: np.random.Generator, min_caption_y: float = 0.62
) -> tuple[Clip, float]:
    """Return `clip` after the named `changes`, and its speed factor. Captions lie below height `min_caption_y`."""
    waveform, frames, speed = clip.waveform, clip.frames, 1.0
    for change in AUDIO_FILTERS.keys() & changes:
        waveform = apply_audio_filters(waveform, *AUDIO_FILTERS[change])
    if "faster" in changes or "faster-higher" in changes:
        speed = choose_item(rng, [1.25, 1.25, 1.1])
        speed_filter = f"atempo={speed}" if "faster" in changes else f"asetrate={round(48_000 * speed)}"
        waveform = apply_audio_filters(waveform, "aresample=48000", speed_filter)
        frames = [frames[int((index + 0.5) * speed)] for index in range(int(len(frames) / speed))]
    if "music" in changes:
        background = np.resize(np.roll(music, sample_int(rng, 0, len(music))), len(waveform))
        waveform = waveform + background * waveform.std() / background.std() * 10 ** (-rng.uniform(6, 20) / 20)
    if "louder" in changes:
        waveform = (waveform * rng.uniform(1, 1.6) / np.abs(waveform).max()).clip(-1, 1)
    if frames:
        height, width = frames[0].shape[:2]
        if "cropped" in changes:
            crop_width = min(width, round(height * 9 / 32) * 2)
            left = round((width - crop_width) * rng.uniform(0.4, 0.6))
            frames, width = [image[:, left : left + crop_width] for image in frames], crop_width
        if "mirrored" in changes:
            frames = [image[:, ::-1] for image in frames]
        if "rescaled" in changes:
            scale = choose_item(rng, [2 / 3, 2 / 3, 4 / 3])
            size = round(width * scale / 2) * 2, round(height * scale / 2) * 2
            frames = [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in frames]
        frames = (
            _add_captions(frames, rng.uniform(min_caption_y, 0.95), rng)
            if "captioned" in changes
            else [np.ascontiguousarray(image) for image in frames]
        )
    return Clip(waveform.astype(np.float32), frames), speed


def _add_captions(frames: list[np.ndarray], baseline_y: float, rng: np.random.Generator) -> list[np.ndarray]:
    """Return `frames` with changing outlined or boxed captions, whose baseline is at `baseline_y` of the height."""
    height, width = frames[0].shape[:2]
    row, colour, boxed = (
        round(height * baseline_y),
        choose_item(rng, [(255, 255, 255), (0, 230, 255)]),
        (rng.random() < 0.4),
    )
    lines = [choose_item(rng, ["", "WATCH THIS", "he really said it", "you will not believe"]) for _ in frames]
    captioned = [image.copy() for image in frames]
    for index, image in enumerate(captioned):
        if line := lines[index // 20]:
            font, scale = cv2.FONT_HERSHEY_DUPLEX, min(height, 1.4 * width) / 520
            (text_width, text_height), _ = cv2.getTextSize(line, font, scale, 2)
            left = (width - text_width) // 2
            if boxed:
                image[row - text_height - 5 : row + 7, max(0, left - 6) : left + text_width + 6] //= 3
            for stroke_colour, thickness in ((0, 0, 0), 4), (colour, 2):
                cv2.putText(image, line, (left, row), font, scale, stroke_colour, thickness, cv2.LINE_AA)
    return captioned


def apply_audio_filters(waveform: np.ndarray, *filters: str) -> np.ndarray:
    """Return the 16 kHz `waveform` after FFmpeg `filters`, each written as `name=arguments`."""
    graph = Graph()
    source = graph.add_abuffer(format="flt", sample_rate=SAMPLE_RATE, layout="mono", time_base=Fraction(1, SAMPLE_RATE))
    steps = [*filters, f"aformat=sample_fmts=flt:sample_rates={SAMPLE_RATE}"]
    graph.link_nodes(source, *(graph.add(*step.split("=", 1)) for step in steps), graph.add("abuffersink")).configure()
    frame = av.AudioFrame.from_ndarray(waveform.astype(np.float32)[None], format="flt", layout="mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    graph.push(frame)
    graph.push(None)
    blocks = []
    try:
        while True:
            blocks.append(graph.pull().to_ndarray()[0])
    except av.EOFError:
        return np.concatenate(blocks)
