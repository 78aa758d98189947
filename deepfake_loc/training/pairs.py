"""Partial fakes from a directory of paired recordings: `genuine/NAME` and a generator's version, `synthetic/NAME`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from scipy.signal import correlate, correlation_lags
from tqdm import tqdm

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.container import find_media_files, probe_media
from deepfake_loc.media.video import stream_video
from deepfake_loc.synthesis.audio.channels import AugmentationAssets, simulate_channel
from deepfake_loc.synthesis.audio.dsp import fix_length
from deepfake_loc.synthesis.audio.rendering import (
    MAX_UTTERANCE_SAMPLES,
    SILENCE_RMS,
    UTTERANCE_PEAK,
    RenderedUtterances,
    is_usable_speech,
)
from deepfake_loc.synthesis.audio.splice import SpeechSynthesizer
from deepfake_loc.synthesis.audio.vocoders import VOCODERS
from deepfake_loc.synthesis.edits import sample_edit
from deepfake_loc.synthesis.sampling import choose_item, choose_weighted
from deepfake_loc.synthesis.sources import Source
from deepfake_loc.synthesis.video.augmentation import sample_h264_settings
from deepfake_loc.synthesis.video.splice import MAX_SOURCE_FRAMES
from deepfake_loc.synthesis.writing import VIDEO_CLIP_AUDIO_CODEC, write_new_clip
from deepfake_loc.timeline import SAMPLE_RATE, VIDEO_FRAME_RATE, Segment
from deepfake_loc.training.splits import SPLIT_FRACTIONS, assign_splits

_CLIP_SECONDS = 4  # the duration of a synthesized clip
_CLIPS_PER_UTTERANCE = {"train": 8, "val": 4, "test": 4}  # for each 7 s of speech; half as many for each video
_MIN_PAIR_COUNT = 10
_MAX_CLIPS_PER_SPLIT = 2000
_MIN_VIDEO_SECONDS = 2
_MAX_VIDEO_SIDE = 480
_SPEED_PROBABILITY = 0.4  # speed perturbation gives more voices
_NEW_GENERATOR_WEIGHT = 9  # against the built-in vocoders, which stay in training so that they are not forgotten
_MAX_DELAY_SAMPLES = SAMPLE_RATE // 10
_MAX_LENGTH_MISMATCH_FRACTION = 0.05
_ENVELOPE_HOP_LENGTH = 16
_MIN_ENVELOPE_CORRELATION = 0.8


class Pair(NamedTuple):
    """A genuine recording and the file of a generator's version of it."""

    genuine: LabelledClip
    synthetic_path: Path


class _ClipSpec(NamedTuple):
    rng: Generator
    stem: Path  # the output path without a suffix
    is_genuine: bool


def is_pair_directory(directory: Path) -> bool:
    """Return whether `directory` has the subdirectories `genuine` and `synthetic`."""
    return (directory / "genuine").is_dir() and (directory / "synthetic").is_dir()


def find_pairs(directory: Path, seed: int) -> list[Pair]:
    """Match the files of `genuine/` and `synthetic/` by path without suffix, and split them at random by `seed`.

    A subdirectory names the person. Raises InputError for an unmatched file, or for fewer than 10 pairs.
    """
    genuine_paths = _index_media_by_stem(directory / "genuine")
    synthetic_paths = _index_media_by_stem(directory / "synthetic")
    if unmatched := sorted(genuine_paths.keys() ^ synthetic_paths.keys()):
        raise InputError(
            f"{unmatched[0].as_posix()} is in only one of genuine/ and synthetic/, as {len(unmatched)} in all are."
        )
    if len(genuine_paths) < _MIN_PAIR_COUNT:
        raise InputError(
            f"{directory} holds {len(genuine_paths)} pairs, and fine-tuning takes {_MIN_PAIR_COUNT} or more."
        )
    clips = [LabelledClip(path, stem.as_posix(), [], person=stem.parent.name) for stem, path in genuine_paths.items()]
    return [Pair(clip, synthetic_paths[Path(clip.name)]) for clip in assign_splits(clips, seed)]


def synthesize_clips_from_pairs(directory: Path, output_directory: Path, seed: int) -> list[LabelledClip]:
    """Write train, validation and test clips, half of them genuine, from the pairs in `directory`, and return them.

    If every file has video, the video is faked; otherwise the audio is.
    """
    pairs = find_pairs(directory, seed)
    is_video = all(probe_media(path).has_video for pair in pairs for path in (pair.genuine.path, pair.synthetic_path))
    clips = []
    for split_index, split in enumerate(SPLIT_FRACTIONS):
        split_pairs = [pair for pair in pairs if pair.genuine.split == split]
        if is_video:
            synthesizer, source_count = None, len(split_pairs) / 2
        else:
            synthesizer, source_count = _build_speech_synthesizer(split_pairs, output_directory / "utterances")
        clip_count = min(int(source_count * _CLIPS_PER_UTTERANCE[split]), _MAX_CLIPS_PER_SPLIT)
        specs = [
            _ClipSpec(
                rng=np.random.default_rng([seed, split_index, index]),
                stem=output_directory / split / f"{index:06}",
                is_genuine=index % 2 == 0,
            )
            for index in range(clip_count)
        ]
        written: Iterator[LabelledClip]
        if synthesizer:
            written = (_write_speech_clip(synthesizer, spec) for spec in specs)
        else:
            written = _write_video_clips(split_pairs, specs)
        clips += sorted(tqdm(written, f"synthesizing {split}", clip_count, disable=None), key=lambda clip: clip.name)
    return clips


def align_to_reference(real: np.ndarray, fake: np.ndarray) -> np.ndarray | None:
    """Remove a delay of up to 0.1 s from the 16 kHz waveform `fake`, and give it the length of `real`.

    Returns None if their lengths or amplitude envelopes differ too much for `fake` to be a copy of `real`.
    """
    length = min(len(real), len(fake))
    if abs(len(real) - len(fake)) > _MAX_LENGTH_MISMATCH_FRACTION * length + _MAX_DELAY_SAMPLES:
        return None
    fake_envelope, real_envelope = _compute_envelope(fake[:length]), _compute_envelope(real[:length])
    lags = _ENVELOPE_HOP_LENGTH * correlation_lags(len(fake_envelope), len(real_envelope))
    correlation = correlate(fake_envelope, real_envelope) * (np.abs(lags) <= _MAX_DELAY_SAMPLES)
    if correlation.max() < _MIN_ENVELOPE_CORRELATION * np.linalg.norm(fake_envelope) * np.linalg.norm(real_envelope):
        return None
    return fake.take(np.arange(len(real)) + lags[correlation.argmax()], mode="clip")


def _compute_envelope(waveform: np.ndarray) -> np.ndarray:
    """Return the smoothed, zero-mean amplitude envelope of a 16 kHz `waveform`, with one value per millisecond."""
    length = len(waveform) // _ENVELOPE_HOP_LENGTH * _ENVELOPE_HOP_LENGTH
    envelope = np.abs(waveform[:length]).reshape(-1, _ENVELOPE_HOP_LENGTH).mean(1)
    return np.convolve(envelope - envelope.mean(), np.hanning(21), "same")


def _index_media_by_stem(directory: Path) -> dict[Path, Path]:
    """Map each media file's relative path without suffix to the file. Raises InputError if two share one."""
    paths: dict[Path, Path] = {}
    for path in find_media_files(directory):
        stem = path.relative_to(directory).with_suffix("")
        if paths.setdefault(stem, path) != path:
            raise InputError(f"{paths[stem]} and {path.name} differ only in their suffix. Rename or remove one.")
    return paths


def _load_speech(path: Path) -> np.ndarray:
    """Decode and peak-normalize the audio of `path`. Raises InputError if it is silent or under a second long."""
    waveform = read_audio(path)
    if not is_usable_speech(waveform):
        raise InputError(f"{path} holds under a second of audio.")
    return waveform * (UTTERANCE_PEAK / np.abs(waveform).max())


def _build_speech_synthesizer(pairs: Sequence[Pair], cache_directory: Path) -> tuple[SpeechSynthesizer, int]:
    """Cut `pairs` into utterances of about 7 s in `cache_directory`; return their synthesizer and their count."""
    copy_paths: dict[Source, Path] = {}  # synthetic utterances that are aligned with the genuine ones
    unaligned_paths: dict[Source, Path] = {}
    cache_directory.mkdir(parents=True, exist_ok=True)
    for clip, synthetic_path in pairs:
        real, fake = _load_speech(clip.path), _load_speech(synthetic_path)
        utterance_count = max(1, round(min(len(real), len(fake)) / MAX_UTTERANCE_SAMPLES))
        aligned_fake = align_to_reference(real, fake)
        fake, paths = (fake, unaligned_paths) if aligned_fake is None else (aligned_fake, copy_paths)
        utterances = zip(np.array_split(real, utterance_count), np.array_split(fake, utterance_count), strict=True)
        for index, (genuine, synthetic) in enumerate(utterances):
            if min(genuine.std(), synthetic.std()) > SILENCE_RMS:
                source = Source(clip.path, f"{clip.name}#{index}", "", clip.person or clip.name, clip.split)
                paths[source] = cache_directory / f"{source.key}.npy"
                np.save(paths[source], synthetic)
                np.save(cache_directory / f"{source.key}.genuine.npy", genuine)

    def load_utterance(source: Source) -> np.ndarray:
        return np.load(cache_directory / f"{source.key}.genuine.npy")

    sources = [*copy_paths, *unaligned_paths]
    rendered = {
        name: RenderedUtterances(paths, _NEW_GENERATOR_WEIGHT * len(paths) / len(sources), is_copy_synthesis)
        for name, paths, is_copy_synthesis in (("new copy", copy_paths, True), ("new speech", unaligned_paths, False))
    }
    generator_names = [*rendered, *VOCODERS] if pairs[0].genuine.split == "train" else list(rendered)
    return SpeechSynthesizer(sources, rendered, generator_names, load_utterance), len(sources)


def _write_speech_clip(synthesizer: SpeechSynthesizer, spec: _ClipSpec) -> LabelledClip:
    """Synthesize the speech clip of `spec`, write it through a random channel, and return its labels."""
    clip = synthesizer.synthesize_clip(spec.rng, _CLIP_SECONDS * SAMPLE_RATE, spec.is_genuine, _SPEED_PROBABILITY)
    waveform, codec = simulate_channel(clip.waveform, spec.rng, AugmentationAssets())
    path = spec.stem.with_suffix(codec.suffix)
    write_new_clip(path, waveform, codec)
    fakes = [Segment(start / SAMPLE_RATE, end / SAMPLE_RATE, track="audio") for start, end in clip.fake_spans]
    groups = {"generator": clip.generator, "recording": clip.source.name}
    return LabelledClip(path, path.name, fakes, clip.source.split, clip.source.person, groups)


def _write_video_clips(pairs: Sequence[Pair], specs: Sequence[_ClipSpec]) -> Iterator[LabelledClip]:
    """Write each of `specs` from a random one of `pairs`, grouped by pair so that each is decoded once."""
    specs_by_pair: dict[int, list[_ClipSpec]] = defaultdict(list)
    for spec in specs:
        specs_by_pair[choose_item(spec.rng, range(len(pairs)))].append(spec)
    for pair_index, pair_specs in specs_by_pair.items():
        yield from _splice_video_pair(pairs[pair_index], pair_specs)


def _splice_video_pair(pair: Pair, specs: Sequence[_ClipSpec]) -> Iterator[LabelledClip]:
    """Write, for each of `specs`, an excerpt of the genuine video with the synthetic frames in its fake span."""
    clip = pair.genuine
    real_frames = list(islice(stream_video(clip.path, _MAX_VIDEO_SIDE), MAX_SOURCE_FRAMES))
    fake_frames = list(islice(stream_video(pair.synthetic_path, _MAX_VIDEO_SIDE), MAX_SOURCE_FRAMES))
    shared_indices = [
        index
        for index, (real, fake) in enumerate(zip(real_frames, fake_frames, strict=False))
        if real is not None and fake is not None
    ]
    frame_count = min(len(shared_indices), _CLIP_SECONDS * VIDEO_FRAME_RATE)
    if frame_count < _MIN_VIDEO_SECONDS * VIDEO_FRAME_RATE:
        raise InputError(f"{clip.path} and its synthetic version share under {_MIN_VIDEO_SECONDS} s of video.")
    height, width = (side // 2 * 2 for side in np.asarray(real_frames[shared_indices[0]]).shape[:2])
    speech = read_audio(clip.path)
    samples_per_frame = SAMPLE_RATE // VIDEO_FRAME_RATE
    for rng, stem, is_genuine in specs:
        first_frame = choose_item(rng, shared_indices[: len(shared_indices) - frame_count + 1])
        edit_kind = choose_weighted(rng, {"replacement": 6, "whole": 1})
        spans = []
        if not is_genuine:
            edit = sample_edit(edit_kind, rng, frame_count, VIDEO_FRAME_RATE, np.ones(frame_count), single_span=True)
            spans = edit.fake_spans
        frames = real_frames[first_frame : first_frame + frame_count]
        for start, end in spans:
            frames[start:end] = fake_frames[first_frame + start : first_frame + end]
        images = [cv2.resize(np.asarray(frame), (width, height), interpolation=cv2.INTER_AREA) for frame in frames]
        waveform = fix_length(speech[first_frame * samples_per_frame :], frame_count * samples_per_frame)
        path = stem.with_suffix(".mp4")
        write_new_clip(path, waveform, VIDEO_CLIP_AUDIO_CODEC, images, sample_h264_settings(rng, 15, 28))
        fakes = [Segment(start / VIDEO_FRAME_RATE, end / VIDEO_FRAME_RATE, track="visual") for start, end in spans]
        groups = {"generator": "" if is_genuine else "new video", "recording": clip.name}
        yield LabelledClip(path, path.name, fakes, clip.split, clip.person, groups)
