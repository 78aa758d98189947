"""Deterministic batches of excerpts from labelled clips. Frames are counted at 25 per second."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.files import compute_cache_key, write_atomically
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.container import AUDIO_SUFFIXES
from deepfake_loc.media.faces import collect_face_tracks, track_faces
from deepfake_loc.media.video import stream_video
from deepfake_loc.models.detector import AUDIO_PARTS, SAMPLES_PER_VIDEO_FRAME, VIDEO_PARTS
from deepfake_loc.models.frontends.face_features import FACE_FEATURE_EXTRACTORS, augment_face_features
from deepfake_loc.timeline import SAMPLE_RATE, VIDEO_FRAME_RATE
from deepfake_loc.training.config import RunConfig
from deepfake_loc.training.distributed import get_rank, get_world_size
from deepfake_loc.training.recipe import MIN_EXCERPT_FRAMES

_MAX_UNCACHED_SAMPLES = 30 * SAMPLE_RATE  # decoding a longer clip for each excerpt would dominate a step's time
_EARLY_STEPS_FRACTION = 0.7  # of a run, during which `Recipe.early_sound_frames` applies
_TRACKS_BY_STEM = {"audio": ("audio", "both"), "visual": ("visual", "both"), "fused": ("audio", "visual", "both")}


@dataclass(frozen=True)
class Excerpt:
    """One training example."""

    waveform: np.ndarray  # (frames * 640,)
    face_features: np.ndarray | None  # (frames, ...)
    spans: dict[str, np.ndarray]  # by stem ("audio", "visual", "fused"): fake spans as (count, 2), in frames


@dataclass(frozen=True)
class Batch:
    """Excerpts that are zero-padded to a common length."""

    waveforms: Tensor  # (batch, frames * 640)
    face_features: Tensor | None  # (batch, frames, ...)
    lengths: Tensor  # (batch,), in frames
    spans: dict[str, list[np.ndarray]]  # by stem, then by excerpt

    @classmethod
    def collate(cls, excerpts: Sequence[Excerpt], device: torch.device) -> Batch:
        """Pad and stack `excerpts`, and move the tensors to `device`."""

        def pad_and_stack(arrays: Sequence[np.ndarray]) -> Tensor:
            tensors = [torch.from_numpy(np.ascontiguousarray(array)) for array in arrays]
            return pad_sequence(tensors, batch_first=True).to(device)

        face_features = [excerpt.face_features for excerpt in excerpts if excerpt.face_features is not None]
        lengths = [len(excerpt.waveform) // SAMPLES_PER_VIDEO_FRAME for excerpt in excerpts]
        return cls(
            waveforms=pad_and_stack([excerpt.waveform for excerpt in excerpts]),
            face_features=pad_and_stack(face_features) if face_features else None,
            lengths=torch.tensor(lengths, device=device),
            spans={stem: [excerpt.spans[stem] for excerpt in excerpts] for stem in excerpts[0].spans},
        )

    def get_micro_batch(self, index: int, count: int) -> Batch:
        """Return part `index` of `count` equal parts of the batch, trimmed to its own longest excerpt."""
        size = len(self.lengths) // count
        rows = slice(index * size, (index + 1) * size)
        frame_count = int(self.lengths[rows].max())
        return Batch(
            waveforms=self.waveforms[rows, : frame_count * SAMPLES_PER_VIDEO_FRAME],
            face_features=None if self.face_features is None else self.face_features[rows, :frame_count],
            lengths=self.lengths[rows],
            spans={stem: spans[rows] for stem, spans in self.spans.items()},
        )


def select_video_clips(clips: Sequence[LabelledClip]) -> list[LabelledClip]:
    """Return the `clips` whose suffix is not that of an audio-only format."""
    return [clip for clip in clips if clip.path.suffix.lower() not in AUDIO_SUFFIXES]


def crop_spans(spans: np.ndarray, start_frame: float, frame_count: int) -> np.ndarray:
    """Clip (count, 2) `spans` to `frame_count` frames from `start_frame`, relative to it, and drop the empty ones."""
    cropped = (spans - start_frame).clip(0, frame_count)
    return cropped[cropped[:, 1] > cropped[:, 0]]


def _get_fake_spans(clip: LabelledClip, start_frame: float, frame_count: int) -> dict[str, np.ndarray]:
    """Return each stem's fake spans, in frames, within the excerpt of `frame_count` frames from `start_frame`."""
    spans = {}
    for stem, tracks in _TRACKS_BY_STEM.items():
        seconds = np.array([(fake.start, fake.end) for fake in clip.segments if fake.track in tracks]).reshape(-1, 2)
        spans[stem] = crop_spans(seconds * VIDEO_FRAME_RATE, start_frame, frame_count)
    return spans


def _load_waveform(path: Path, cache_directory: Path) -> np.ndarray:
    """Return the 16 kHz waveform of the file at `path`. One over 30 s is decoded once, into `cache_directory`."""
    cache_path = cache_directory / "sound" / f"{compute_cache_key(path)}.npy"
    if cache_path.exists():
        return np.load(cache_path, mmap_mode="r")
    waveform = read_audio(path)
    if len(waveform) > _MAX_UNCACHED_SAMPLES:
        with write_atomically(cache_path) as temporary_path:
            np.save(temporary_path, waveform)
    return waveform


def load_face_features(path: Path, preset: str, cache_directory: Path) -> tuple[np.ndarray, int]:
    """Return the (frames, ...) features of a video's longest face track for `preset`, and the track's first frame.

    They are computed once and kept in `cache_directory`. A video without a face gives an empty array.
    """
    cache_path = cache_directory / preset / f"{compute_cache_key(path)}.npz"
    if not cache_path.exists():
        tracks = collect_face_tracks(track_faces(stream_video(path)), FACE_FEATURE_EXTRACTORS[preset])
        first_frame, features = max(tracks, key=lambda track: len(track[1]), default=(0, []))
        with write_atomically(cache_path) as temporary_path:
            np.savez(temporary_path, views=np.array(features), first=first_frame)
    with np.load(cache_path) as cached:
        return cached["views"], int(cached["first"])


def _sample_start_frame(rng: np.random.Generator, spans: np.ndarray, frame_count: int, max_start: float) -> float:
    """Draw the start, from 0 to `max_start`, of an excerpt of `frame_count` frames.

    If there are fake `spans`, the midpoint of a random one falls in the central 80% of the excerpt where possible.
    """
    if not len(spans):
        return rng.uniform(0, max_start)
    midpoint = rng.choice(spans).mean()
    earliest, latest = np.clip([midpoint - 0.9 * frame_count, midpoint - 0.1 * frame_count], 0, max_start)
    return rng.uniform(earliest, latest)


@lru_cache(4)
def _get_epoch_permutation(seed: int, epoch: int, clip_count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(clip_count)


@dataclass(frozen=True)
class ExcerptSampler:
    """Random access to shuffled, augmented excerpts, so that a resumed run sees the same data as an unbroken one."""

    clips: Sequence[LabelledClip]
    preset: str
    seed: int
    cache_directory: Path
    with_faces: bool
    with_audio: bool = True  # if false, waveforms are zeros and no audio is decoded

    def sample_batch(self, batch_index: int, batch_size: int, max_frames: int) -> list[Excerpt]:
        """Return the `batch_size` excerpts of batch number `batch_index`, each at most `max_frames` long."""
        first_index = batch_index * batch_size
        return [self._sample_excerpt(index, max_frames) for index in range(first_index, first_index + batch_size)]

    def _sample_excerpt(self, index: int, max_frames: int) -> Excerpt:
        """Return excerpt number `index` of the run. An unusable clip is replaced by the next in the epoch's order."""
        epoch, position = divmod(index, len(self.clips))
        permutation = _get_epoch_permutation(self.seed, epoch, len(self.clips))
        rng = np.random.default_rng([self.seed, epoch, position, 1])
        for clip_index in chain(permutation[position:], permutation[:position]):
            if excerpt := self._crop_clip(self.clips[clip_index], max_frames, rng):
                return excerpt
        raise InputError(
            f"No training clip has {MIN_EXCERPT_FRAMES} frames of {'a face' if self.with_faces else 'audio'}."
        )

    def _crop_clip(self, clip: LabelledClip, max_frames: int, rng: np.random.Generator) -> Excerpt | None:
        """Return a random augmented excerpt of up to `max_frames`, or None if the audio or face track is too short."""
        waveform = np.zeros(0, np.float32)
        polarity = np.float32(1)
        if self.with_audio:
            waveform = _load_waveform(clip.path, self.cache_directory)
            polarity = np.float32(rng.choice([-1, 1]))
        face_features, first_frame = None, 0
        available_frames = len(waveform) // SAMPLES_PER_VIDEO_FRAME
        if self.with_faces:
            face_features, first_frame = load_face_features(clip.path, self.preset, self.cache_directory)
            available_frames = len(face_features)
        frame_count = min(max_frames, available_frames)
        if frame_count < MIN_EXCERPT_FRAMES:
            return None

        fake_spans = _get_fake_spans(clip, first_frame, available_frames)["fused"]
        max_start = available_frames - frame_count + 0.999  # so that rounding down can give the last whole frame
        start = _sample_start_frame(rng, fake_spans, frame_count, max_start)
        if face_features is not None:
            start = int(start)
            face_features = augment_face_features(face_features[start : start + frame_count], rng)
        start_frame = first_frame + start
        sample_count = frame_count * SAMPLES_PER_VIDEO_FRAME
        waveform = polarity * waveform[round(start_frame * SAMPLES_PER_VIDEO_FRAME) :][:sample_count]
        waveform = np.pad(waveform, (0, sample_count - len(waveform)))
        return Excerpt(waveform, face_features, _get_fake_spans(clip, start_frame, frame_count))


class StepDataset(Dataset):
    """Maps a step number to this process's excerpts: from all clips for the audio parts, from videos for the rest."""

    def __init__(self, clips: Sequence[LabelledClip], config: RunConfig) -> None:
        self._recipe = config.recipe
        self._worker_count = config.workers
        self._rank = get_rank()
        self._world_size = get_world_size()

        parts = set(config.parts)
        videos = select_video_clips(clips)
        if parts & VIDEO_PARTS and not videos:
            raise InputError("HBMNet's video parts need video clips. For audio, give --model t3tracer hbmnet.audio.")
        micro_batch_size = self._recipe.micro_batch or 1
        if self._recipe.batch % (self._world_size * micro_batch_size):
            raise InputError(
                f"The batch, {self._recipe.batch}, must be a multiple of the micro-batch times the number of "
                f"processes, {micro_batch_size} x {self._world_size}."
            )

        cache_directory = config.cache_directory or config.output_directory / "cache"
        self._audio_sampler = self._video_sampler = None
        if parts & AUDIO_PARTS:
            self._audio_sampler = ExcerptSampler(clips, config.preset, config.seed, cache_directory, with_faces=False)
        if parts & VIDEO_PARTS:
            self._video_sampler = ExcerptSampler(
                videos, config.preset, config.seed, cache_directory, with_faces=True, with_audio="hbmnet.fused" in parts
            )
        batches_per_epoch = len(clips if self._audio_sampler else videos) / self._recipe.batch
        self.steps_per_epoch = math.ceil(batches_per_epoch)
        self.total_steps = math.ceil(config.epochs * batches_per_epoch) or config.steps

    def __getitem__(self, step: int) -> tuple[list[Excerpt], list[Excerpt]]:
        """Return the audio excerpts and the video excerpts of `step`. A list is empty if no part trains on it."""
        recipe = self._recipe
        batch_index = step * self._world_size + self._rank
        batch_size = recipe.batch // self._world_size
        is_early = step < _EARLY_STEPS_FRACTION * self.total_steps
        audio_frames = recipe.early_sound_frames if is_early else recipe.sound_frames
        audio_sampler, video_sampler = self._audio_sampler, self._video_sampler
        return (
            audio_sampler.sample_batch(batch_index, batch_size, audio_frames) if audio_sampler else [],
            video_sampler.sample_batch(batch_index, batch_size, recipe.video_frames) if video_sampler else [],
        )

    def iterate_batches(self, first_step: int, device: torch.device) -> Iterator[tuple[Batch | None, Batch | None]]:
        """Yield the audio batch and the video batch, on `device`, of each step from `first_step` to the last."""
        steps = range(first_step, self.total_steps)
        loader = DataLoader(self, batch_size=None, sampler=steps, num_workers=self._worker_count, collate_fn=list)
        for audio_excerpts, video_excerpts in loader:
            yield (
                Batch.collate(audio_excerpts, device) if audio_excerpts else None,
                Batch.collate(video_excerpts, device) if video_excerpts else None,
            )
