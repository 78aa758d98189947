"""Synthesis of a whole data set: a directory of clips with their `labels.json`.

Each finished clip is appended to a journal in the cache directory. The journals let a run resume, and show which
files in the output directory an earlier run wrote.
"""

import json
import multiprocessing
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator
from tqdm import tqdm

from deepfake_loc.errors import InputError
from deepfake_loc.files import write_atomically
from deepfake_loc.synthesis.audio.channels import (
    AugmentationAssets,
    simulate_channel,
    simulate_clean_channel,
    simulate_harsh_channel,
)
from deepfake_loc.synthesis.audio.labelled_speech import cache_utterance, read_labelled_speech
from deepfake_loc.synthesis.audio.labelled_splice import LabelledSpeechSynthesizer
from deepfake_loc.synthesis.audio.pairs import PAIR_SHAPE, synthesize_pair
from deepfake_loc.synthesis.audio.rendering import build_neural_generators, load_utterance, render_utterances
from deepfake_loc.synthesis.audio.splice import SpeechClip, SpeechSynthesizer
from deepfake_loc.synthesis.audio.vocoders import VOCODERS
from deepfake_loc.synthesis.edits import Span
from deepfake_loc.synthesis.sources import Source, find_sources
from deepfake_loc.synthesis.video.augmentation import sample_h264_settings
from deepfake_loc.synthesis.video.generators import FACE_GENERATORS
from deepfake_loc.synthesis.video.splice import VideoSynthesizer, cache_face_track
from deepfake_loc.synthesis.writing import VIDEO_CLIP_AUDIO_CODEC, Codec, write_new_clip
from deepfake_loc.timeline import SAMPLE_RATE, VIDEO_FRAME_RATE

_MODALITIES = "speech", "video"
_SPLITS = "train", "val"
# Validation clips are longer, like real ones, and half are genuine, since the threshold is set on those.
_SPEECH_FRAME_COUNT = {"train": 96, "val": 160}
_VIDEO_FRAME_COUNT = {"train": 60, "val": 88}
_GENUINE_PROBABILITY = {"train": 0.2, "val": 0.5}
# Speed perturbation gives training more voices, but real fakes seldom have it.
_SPEED_PROBABILITY = {"train": 0.4, "val": 0.1}
# With labelled speech. Many training clips have no splice, for the probes that score whole utterances.
_UNSPLICED_PROBABILITY = 0.57
_LABELLED_FRAME_COUNT = {"train": 96, "val": 144}
_LABELLED_GENUINE_PROBABILITY = {"train": 0.24, "val": 0.45}
_LABELLED_WHOLE_PROBABILITY = {"train": 0.27, "val": 0.4}
_PAIRS_PER_FILE = 500
_PAIR_SEED_STREAM = 2  # speech clips use stream 0, and video clips stream 1
_CRF_GROUP_WIDTH = 6
_CLIP_STEM_PATTERN = re.compile(r"(speech|video)\d{6,}")

LabelEntry = dict[str, Any]  # one clip of `labels.json`
ClipWriter = Callable[[Generator, Path], LabelEntry]  # writes a random clip to a path that has no suffix yet


@dataclass(frozen=True)
class SynthesisConfig:
    """The options of the `forge` command, whose help explains them."""

    output_directory: Path
    speech_directories: Sequence[Path] = ()
    video_directories: Sequence[Path] = ()
    labelled_speech_directories: Sequence[Path] = ()
    speech_clip_count: int = 2000
    video_clip_count: int = 400
    pair_count: int = 0
    validation_fraction: float = 0.1
    held_out: Sequence[str] = ()
    noise_directory: Path | None = None
    lyra_directory: Path | None = None
    use_mimi: bool = False
    sentences_path: Path | None = None
    kokoro_voices_directory: Path | None = None
    seed: int = 0
    worker_count: int = 1

    def __post_init__(self) -> None:
        if not (self.speech_directories or self.video_directories or self.labelled_speech_directories):
            raise InputError("There is nothing to forge from: give --speech, --labelled-speech or --video.")
        uses_own_generators = self.lyra_directory or self.use_mimi or self.sentences_path or self.pair_count
        if self.labelled_speech_directories and uses_own_generators:
            raise InputError("--labelled-speech takes none of --pairs, --lyra, --mimi and --sentences. Use two runs.")
        if not 0 <= self.validation_fraction <= 1:
            raise InputError(f"--validation-share must be from 0 to 1, not {self.validation_fraction:g}.")
        for option, value, minimum in (
            ("--speech-clips", self.speech_clip_count, 0),
            ("--video-clips", self.video_clip_count, 0),
            ("--pairs", self.pair_count, 0),
            ("--seed", self.seed, 0),
            ("--workers", self.worker_count, 1),
        ):
            if value < minimum:
                raise InputError(f"{option} must be at least {minimum}, not {value}.")

    @property
    def cache_directory(self) -> Path:
        return self.output_directory / "cache"

    @property
    def labels_path(self) -> Path:
        return self.output_directory / "labels.json"


def synthesize_dataset(config: SynthesisConfig) -> int:
    """Write the clips that `config` asks for and an earlier run has not, and return the count in `labels.json`.

    Raises InputError, and leaves the file as it is, if a file that no run wrote has the name of an output.
    """
    _check_labels_replaceable(config)
    noise_directory = config.noise_directory
    assets = AugmentationAssets.from_directory(noise_directory) if noise_directory else AugmentationAssets()
    writers: dict[tuple[str, str], ClipWriter] = {}
    if config.labelled_speech_directories:
        for split, labelled_synthesizer in _build_labelled_synthesizers(config).items():
            writers["speech", split] = partial(_write_labelled_clip, labelled_synthesizer, assets, split)
    elif config.speech_directories:
        for split, speech_synthesizer in _build_speech_synthesizers(config).items():
            writers["speech", split] = partial(_write_speech_clip, speech_synthesizer, assets, split)
            if split == "train":
                _write_pairs(config, speech_synthesizer, assets)
    if config.video_directories:
        for split, video_synthesizer in _build_video_synthesizers(config).items():
            writers["video", split] = partial(_write_video_clip, video_synthesizer, assets, split)
    for (modality, split), writer in writers.items():
        _write_split(config, modality, split, writer)

    entries = [entry for journal in _read_journals(config) for entry in journal]
    _check_labels_replaceable(config)  # again, since a run can take hours
    with write_atomically(config.labels_path) as temporary_path:
        temporary_path.write_text(json.dumps(entries), encoding="utf-8")
    return len(entries)


def _find_sources(directories: Sequence[Path], config: SynthesisConfig) -> list[Source]:
    """List the recordings under `directories`, without an earlier run's clips if the output lies among them."""
    clip_directories = {(config.output_directory / split).resolve() for split in _SPLITS}

    def is_synthesized(path: Path) -> bool:
        return bool(_CLIP_STEM_PATTERN.fullmatch(path.stem)) and path.parent.resolve() in clip_directories

    return find_sources(directories, config.held_out, is_synthesized)


def _group_by_split(sources: Sequence[Source], required_content: str) -> dict[str, list[Source]]:
    """Group `sources` into their non-empty splits. If there are none, the error names `required_content`."""
    if not sources:
        raise InputError(f"None of the recordings holds a second or more of {required_content}.")
    splits = {split: [source for source in sources if source.split == split] for split in reversed(_SPLITS)}
    return {split: members for split, members in splits.items() if members}


def _select_generators(names: Sequence[str], split: str, held_out: Sequence[str]) -> list[str]:
    """Return the `held_out` generators among `names` for "val" and the others for "train"; all if that is none."""
    return [name for name in names if (name in held_out) == (split == "val")] or list(names)


def _build_speech_synthesizers(config: SynthesisConfig) -> dict[str, SpeechSynthesizer]:
    """Cache the genuine utterances and their neural renderings, and return a synthesizer for each split."""
    load = partial(load_utterance, cache_directory=config.cache_directory)
    sources = _find_sources(config.speech_directories, config)
    sources = [source for source in tqdm(sources, "speech", disable=None) if len(load(source))]
    splits = _group_by_split(sources, "audio")
    lines = config.sentences_path.read_text("utf-8-sig").splitlines() if config.sentences_path else []
    neural_generators = build_neural_generators(
        [partial(load, source) for source in splits.get("train", [])],
        config.lyra_directory,
        config.use_mimi,
        [line for line in lines if line.strip()],
        config.kokoro_voices_directory,
    )
    rendered = {}
    for name, generator in neural_generators.items():
        generator_sources = splits.get("val", []) if name in config.held_out else sources
        rendered[name] = render_utterances(name, generator, generator_sources, config.cache_directory)
    names = [*neural_generators, *VOCODERS]
    return {
        split: SpeechSynthesizer(members, rendered, _select_generators(names, split, config.held_out), load)
        for split, members in splits.items()
    }


def _build_labelled_synthesizers(config: SynthesisConfig) -> dict[str, LabelledSpeechSynthesizer]:
    """Cache the labelled utterances and any other genuine speech, and return a synthesizer for each split."""
    utterances = []
    for directory in config.labelled_speech_directories:
        utterances += read_labelled_speech(directory, config.held_out, config.cache_directory)
    for source in tqdm(_find_sources(config.speech_directories, config), "speech", disable=None):
        if utterance := cache_utterance(source, config.cache_directory):
            utterances.append(utterance)
    return {
        split: LabelledSpeechSynthesizer([each for each in utterances if each.source.split == split], split)
        for split in reversed(_SPLITS)
        if _count_clips(config, "speech", split)
    }


def _build_video_synthesizers(config: SynthesisConfig) -> dict[str, VideoSynthesizer]:
    """Cache the face tracks, and return a synthesizer for each split."""
    sources = _find_sources(config.video_directories, config)
    sources = [
        source for source in tqdm(sources, "faces", disable=None) if cache_face_track(source, config.cache_directory)
    ]
    synthesizers = {}
    for split, members in _group_by_split(sources, "one face").items():
        names = _select_generators(list(FACE_GENERATORS), split, config.held_out)
        names += _select_generators(list(VOCODERS), split, config.held_out)
        synthesizers[split] = VideoSynthesizer(members, names, config.cache_directory)
    return synthesizers


def _build_label_entry(
    path: Path, source: Source, duration: float, audio_spans: list[Span], visual_spans: list[Span], span_rate: int
) -> LabelEntry:
    """Describe the clip at `path` in AV-Deepfake1M's style. The spans count `span_rate` indices per second."""

    def to_seconds(spans: list[Span]) -> list[list[float]]:
        return [[start / span_rate, end / span_rate] for start, end in spans]

    if audio_spans:
        modify_type = "both_modified" if visual_spans else "audio_modified"
    else:
        modify_type = "visual_modified" if visual_spans else "real"
    return {
        "file": f"{path.parent.name}/{path.name}",
        "duration": duration,
        "modify_type": modify_type,
        "fake_segments": to_seconds(audio_spans or visual_spans),
        "audio_fake_segments": to_seconds(audio_spans),
        "visual_fake_segments": to_seconds(visual_spans),
        "split": source.split,
        "person": source.person,
        "corpus": source.corpus,
        "original": source.name,
    }


def _write_speech_clip(
    synthesizer: SpeechSynthesizer, assets: AugmentationAssets, split: str, rng: Generator, stem: Path
) -> LabelEntry:
    """Write one speech clip of `split` to `stem` plus its codec's suffix, and return its label entry."""
    is_genuine = rng.random() < _GENUINE_PROBABILITY[split]
    duration = _SPEECH_FRAME_COUNT[split] / VIDEO_FRAME_RATE
    clip = synthesizer.synthesize_clip(rng, round(duration * SAMPLE_RATE), is_genuine, _SPEED_PROBABILITY[split])
    return _save_speech_clip(clip, *simulate_channel(clip.waveform, rng, assets), stem)


def _write_labelled_clip(
    synthesizer: LabelledSpeechSynthesizer, assets: AugmentationAssets, split: str, rng: Generator, stem: Path
) -> LabelEntry:
    """As `_write_speech_clip`, from labelled speech."""
    length = _LABELLED_FRAME_COUNT[split] * SAMPLE_RATE // VIDEO_FRAME_RATE
    is_training = split == "train"
    if is_training and rng.random() < _UNSPLICED_PROBABILITY:
        clip = synthesizer.synthesize_whole_clip(rng, length, is_genuine=rng.random() < 0.45)
        if rng.random() < 0.35:
            return _save_speech_clip(clip, *simulate_clean_channel(clip.waveform, rng), stem)
    else:
        is_genuine = rng.random() < _LABELLED_GENUINE_PROBABILITY[split]
        speed_probability = 0.2 if is_training and is_genuine else 0.07
        whole_probability = _LABELLED_WHOLE_PROBABILITY[split]
        clip = synthesizer.synthesize_edited_clip(rng, length, is_genuine, whole_probability, speed_probability)
    return _save_speech_clip(clip, *simulate_harsh_channel(clip.waveform, rng, assets), stem)


def _save_speech_clip(clip: SpeechClip, waveform: np.ndarray, codec: Codec, stem: Path) -> LabelEntry:
    """Write `waveform`, which is `clip` after its channel, to `stem` plus the suffix of `codec`. Return its entry."""
    path = stem.with_suffix(codec.suffix)
    write_new_clip(path, waveform, codec)
    entry = _build_label_entry(path, clip.source, len(waveform) / SAMPLE_RATE, clip.fake_spans, [], SAMPLE_RATE)
    return entry | {"generator": clip.generator, "edit": clip.edit_kind, "channel": codec.name}


def _write_video_clip(
    synthesizer: VideoSynthesizer, assets: AugmentationAssets, split: str, rng: Generator, stem: Path
) -> LabelEntry:
    """Write one video clip of `split` to `stem`.mp4, and return its label entry."""
    is_genuine = rng.random() < _GENUINE_PROBABILITY[split]
    clip = synthesizer.synthesize_clip(rng, _VIDEO_FRAME_COUNT[split], is_genuine)
    waveform, _ = simulate_channel(clip.waveform, rng, assets)
    h264 = sample_h264_settings(rng, 29, 36) if rng.random() < 0.2 else sample_h264_settings(rng, 17, 30)
    path = stem.with_suffix(".mp4")
    write_new_clip(path, waveform, VIDEO_CLIP_AUDIO_CODEC, clip.frames, h264)
    duration = len(clip.frames) / VIDEO_FRAME_RATE
    entry = _build_label_entry(path, clip.source, duration, clip.audio_spans, clip.visual_spans, VIDEO_FRAME_RATE)
    crf_group = h264.crf // _CRF_GROUP_WIDTH * _CRF_GROUP_WIDTH
    return entry | {"generator": clip.generator, "edit": clip.edit_kind, "channel": f"crf {crf_group}+"}


def _write_pairs(config: SynthesisConfig, synthesizer: SpeechSynthesizer, assets: AugmentationAssets) -> None:
    """Fill `pairs/*.npy` up to `config.pair_count` pretraining pairs, keeping those that are already there."""
    for first_index in tqdm(range(0, config.pair_count, _PAIRS_PER_FILE), "pairs", disable=None):
        path = config.output_directory / "pairs" / f"{first_index:07}.npy"
        existing = _read_pairs(path) if path.exists() else []
        missing_indices = range(first_index + len(existing), min(config.pair_count, first_index + _PAIRS_PER_FILE))
        added = [
            synthesize_pair(synthesizer, assets, np.random.default_rng([config.seed, _PAIR_SEED_STREAM, index]))
            for index in missing_indices
        ]
        if added:
            with write_atomically(path) as temporary_path:
                np.save(temporary_path, existing + added)


def _read_pairs(path: Path) -> list[np.ndarray]:
    """Load the pairs in `path`. Raises InputError if it holds anything else."""
    try:
        pairs = np.load(path)
        if pairs.dtype == np.int16 and pairs.shape[1:] == PAIR_SHAPE:
            return list(pairs)
    except ValueError, EOFError, AttributeError:
        pass
    raise _build_conflict_error(path)


def _build_conflict_error(path: Path) -> InputError:
    return InputError(f"{path} was not written by forge, or was changed since. Move it, or choose another --out.")


def _get_journal_path(config: SynthesisConfig, modality: str, split: str) -> Path:
    return config.cache_directory / f"{modality}-{split}.jsonl"


def _read_journal(path: Path) -> list[LabelEntry]:
    """Return the entries of the journal at `path`, if any, without a last line that a kill cut short."""
    if not path.exists():
        return []
    try:
        *lines, _ = path.read_text("utf-8").split("\n")
        entries = [json.loads(line) for line in lines]
        if all(_CLIP_STEM_PATTERN.fullmatch(Path(entry["file"]).stem) for entry in entries):
            return entries
    except ValueError, KeyError, TypeError:
        pass
    raise _build_conflict_error(path)


def _read_journals(config: SynthesisConfig) -> list[list[LabelEntry]]:
    """Return the entries of each journal, in the order in which `labels.json` lists them."""
    return [_read_journal(_get_journal_path(config, *group)) for group in product(_MODALITIES, _SPLITS)]


def _check_labels_replaceable(config: SynthesisConfig) -> None:
    """Raise InputError if `labels.json` exists and is not what an earlier run wrote: a prefix of each journal."""
    if not config.labels_path.exists():
        return
    try:
        unmatched = json.loads(config.labels_path.read_bytes())
    except ValueError:
        unmatched = None
    if isinstance(unmatched, list):
        for journal in _read_journals(config):
            match_count = 0
            for listed, journaled in zip(unmatched, journal, strict=False):
                if listed != journaled:
                    break
                match_count += 1
            unmatched = unmatched[match_count:]
    if unmatched != []:
        raise _build_conflict_error(config.labels_path)


def _count_clips(config: SynthesisConfig, modality: str, split: str) -> int:
    """Return how many clips of `modality` `config` asks for in `split`."""
    total_count = config.speech_clip_count if modality == "speech" else config.video_clip_count
    validation_count = round(total_count * config.validation_fraction)
    return validation_count if split == "val" else total_count - validation_count


def _write_split(config: SynthesisConfig, modality: str, split: str, writer: ClipWriter) -> None:
    """Write the clips of one `modality` and `split` that its journal does not list yet."""
    clip_count = _count_clips(config, modality, split)
    journal_path = _get_journal_path(config, modality, split)
    finished = _read_journal(journal_path)
    if len(finished) >= clip_count:
        return
    with write_atomically(journal_path) as temporary_path:  # drops a truncated last line
        temporary_path.write_text("".join(f"{json.dumps(entry)}\n" for entry in finished), encoding="utf-8")
    task = partial(_write_indexed_clip, config, modality, split, writer)
    with journal_path.open("a", encoding="utf-8") as journal:
        entries = _map_clip_indices(task, range(len(finished), clip_count), config.worker_count)
        for entry in tqdm(entries, f"{modality} {split}", clip_count, initial=len(finished), disable=None):
            print(json.dumps(entry), file=journal, flush=True)


def _map_clip_indices(task: Callable[[int], LabelEntry], indices: range, worker_count: int) -> Iterator[LabelEntry]:
    """Yield `task(index)` for `indices` in order: from this process if `worker_count` is 1, else from a pool."""
    if worker_count == 1:
        yield from map(task, indices)
        return
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _initialize_worker, (task,)) as pool:
        yield from pool.map(_run_worker_task, indices, chunksize=4)


def _write_indexed_clip(
    config: SynthesisConfig, modality: str, split: str, writer: ClipWriter, index: int
) -> LabelEntry:
    """Write clip number `index` with a seed of its own, so that the output does not depend on the worker count."""
    rng = np.random.default_rng([config.seed, _MODALITIES.index(modality), _SPLITS.index(split), index])
    return writer(rng, config.output_directory / split / f"{modality}{index:06}")


_worker_task: Callable[[int], LabelEntry]


def _initialize_worker(task: Callable[[int], LabelEntry]) -> None:
    """Keep `task` in this worker process, so that it is pickled once and not for each clip, and use one thread."""
    global _worker_task
    _worker_task = task
    torch.set_num_threads(1)
    cv2.setNumThreads(1)


def _run_worker_task(clip_index: int) -> LabelEntry:
    return _worker_task(clip_index)
