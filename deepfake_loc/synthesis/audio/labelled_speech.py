"""Reading a directory of whole utterances that are labelled as genuine or as the output of a real generator."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import librosa
import numpy as np
import scipy.signal
from pydantic import BaseModel, TypeAdapter, ValidationError
from tqdm import tqdm

from deepfake_loc.errors import InputError
from deepfake_loc.files import compute_cache_key, write_atomically
from deepfake_loc.media.audio import stream_audio
from deepfake_loc.synthesis.sources import Source
from deepfake_loc.timeline import SAMPLE_RATE

_MAX_UTTERANCE_SAMPLES = 8 * SAMPLE_RATE
_MIN_UTTERANCE_SAMPLES = SAMPLE_RATE
_TRIM_TOP_DB = 32
_TRIM_FRAME_SAMPLES = 320
_TRIM_MARGIN_SAMPLES = 1280
_UTTERANCE_RMS = 0.05
_SOURCES_PER_VALIDATION_SOURCE = 7
_ENVELOPE_HOP_LENGTH = 16
_ENVELOPE_WINDOW_FRAMES = 17
_MIN_ENVELOPE_CORRELATION = 0.85


class _LabelEntry(BaseModel):
    """One item of the directory's `labels.json`."""

    file: str
    group: Literal["genuine", "whole"]
    source: str = ""
    generator: str = ""
    speaker: str = ""
    pair_key: str = ""  # the same for a fake and the genuine utterance that it resynthesizes
    split: Literal["train", "val", "validation", ""] = ""


@dataclass(frozen=True)
class Utterance:
    """A decoded recording. `source.corpus` is where it was published, and `source.person` may be empty."""

    source: Source
    cache_path: Path
    is_fake: bool = False
    generator: str = ""
    original: Utterance | None = None  # the genuine utterance with the same timing, if there is one
    lag_samples: int = 0  # the index in `original` of this utterance's first sample

    def load_waveform(self) -> np.ndarray:
        """Return the float32 waveform at 16 kHz: at most 8 s, without silence at its ends, at a standard level."""
        return np.load(self.cache_path).astype(np.float32)


def cache_utterance(source: Source, cache_directory: Path) -> Utterance | None:
    """Decode the start of `source` into `cache_directory`, once. Returns None if it has under a second of audio."""
    utterance = Utterance(source, cache_directory / "labelled" / f"{compute_cache_key(source.path)}.npy")
    if not utterance.cache_path.exists():
        with write_atomically(utterance.cache_path) as temporary_path:
            np.save(temporary_path, _read_trimmed_start(source.path).astype(np.float16))
    return utterance if len(utterance.load_waveform()) >= _MIN_UTTERANCE_SAMPLES else None


def _read_trimmed_start(path: Path) -> np.ndarray:
    """Return what `Utterance.load_waveform` describes for the file `path`; empty if it is silent."""
    waveform = np.zeros(0, np.float32)
    for block in stream_audio(path):
        waveform = np.r_[waveform, block][:_MAX_UTTERANCE_SAMPLES]
        if len(waveform) == _MAX_UTTERANCE_SAMPLES:
            break
    if len(waveform) < _MIN_UTTERANCE_SAMPLES or not waveform.std():
        return waveform[:0]
    _, (start, end) = librosa.effects.trim(
        waveform, top_db=_TRIM_TOP_DB, frame_length=_TRIM_FRAME_SAMPLES, hop_length=_TRIM_FRAME_SAMPLES
    )
    waveform = waveform[max(0, start - _TRIM_MARGIN_SAMPLES) : end + _TRIM_MARGIN_SAMPLES]
    return waveform * (_UTTERANCE_RMS / waveform.std())


def find_lag(reference: np.ndarray, query: np.ndarray) -> int | None:
    """Return the index in `reference` of the first sample of `query`, to 1 ms, or None if their timing differs.

    Envelopes are compared, since a vocoder does not keep the phase.
    """

    def compute_envelope(waveform: np.ndarray) -> np.ndarray:
        frames = librosa.util.frame(waveform, frame_length=_ENVELOPE_HOP_LENGTH, hop_length=_ENVELOPE_HOP_LENGTH)
        envelope = np.sqrt(np.convolve(np.abs(frames).mean(0), np.hanning(_ENVELOPE_WINDOW_FRAMES), "same"))
        return envelope - envelope.mean()

    reference_envelope, query_envelope = compute_envelope(reference), compute_envelope(query)
    lag = int(scipy.signal.correlate(reference_envelope, query_envelope).argmax()) - len(query_envelope) + 1
    overlap = stack_aligned(reference_envelope, query_envelope, lag)
    if overlap.shape[1] * _ENVELOPE_HOP_LENGTH < _MIN_UTTERANCE_SAMPLES:
        return None
    return lag * _ENVELOPE_HOP_LENGTH if np.corrcoef(overlap)[0, 1] > _MIN_ENVELOPE_CORRELATION else None


def stack_aligned(reference: np.ndarray, query: np.ndarray, lag: int) -> np.ndarray:
    """Return, as (2, length), the parts of `reference` and `query` that overlap when `query` starts at index `lag`."""
    reference, query = reference[max(lag, 0) :], query[max(-lag, 0) :]
    length = min(len(reference), len(query))
    return np.stack([reference[:length], query[:length]])


def read_labelled_speech(directory: Path, held_out: Collection[str], cache_directory: Path) -> list[Utterance]:
    """Return the usable utterances that `directory`/labels.json lists, with each fake aligned to its original.

    Sources and generators in `held_out` go to "val", as does one source in seven of those with no `split`.
    Raises InputError for an invalid entry or an unreadable file.
    """
    utterances: list[tuple[str, Utterance]] = []
    for entry in tqdm(_read_label_entries(directory / "labels.json"), "labelled speech", disable=None):
        corpus = entry.source or directory.name
        is_drawn = not entry.split and zlib.crc32(corpus.encode()) % _SOURCES_PER_VALIDATION_SOURCE == 0
        is_validation = is_drawn or entry.split.startswith("val") or corpus in held_out or entry.generator in held_out
        source = Source(directory / entry.file, entry.file, corpus, entry.speaker, "val" if is_validation else "train")
        if utterance := cache_utterance(source, cache_directory):
            is_fake = entry.group == "whole"
            generator = entry.generator if is_fake else ""
            utterances.append((entry.pair_key, replace(utterance, is_fake=is_fake, generator=generator)))
    return _attach_originals(utterances)


def _read_label_entries(path: Path) -> list[_LabelEntry]:
    """Parse the label file at `path`. Raises InputError that names the first invalid entry and key."""
    try:
        return TypeAdapter(list[_LabelEntry]).validate_json(path.read_text("utf-8-sig"))
    except ValidationError as error:
        detail = error.errors()[0]
        location = "".join(f", entry {key + 1}" if isinstance(key, int) else f', "{key}"' for key in detail["loc"])
        raise InputError(f"{path}{location}: {detail['msg']}.") from error


def _attach_originals(keyed_utterances: Sequence[tuple[str, Utterance]]) -> list[Utterance]:
    """Give each fake the genuine utterance with its pair key and split as `original`, if their timing matches."""
    originals = {(key, each.source.split): each for key, each in keyed_utterances if key and not each.is_fake}
    utterances = []
    for key, utterance in keyed_utterances:
        original = originals.get((key, utterance.source.split)) if utterance.is_fake else None
        lag = find_lag(original.load_waveform(), utterance.load_waveform()) if original else None
        utterances.append(utterance if lag is None else replace(utterance, original=original, lag_samples=lag))
    return utterances
