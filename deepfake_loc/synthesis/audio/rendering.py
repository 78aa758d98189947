"""A disk cache of genuine utterances and of their renderings by the slow, neural generators."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import librosa
import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from deepfake_loc.files import write_atomically
from deepfake_loc.media.audio import read_audio
from deepfake_loc.synthesis.audio.codecs import Lyra, Mimi
from deepfake_loc.synthesis.audio.small_codec import SmallCodec
from deepfake_loc.synthesis.audio.tts import PIPER_VOICES, Kokoro, Piper
from deepfake_loc.synthesis.sampling import sample_int
from deepfake_loc.synthesis.sources import Source, compute_sampling_probabilities
from deepfake_loc.timeline import SAMPLE_RATE

MAX_UTTERANCE_SAMPLES = 7 * SAMPLE_RATE  # many short utterances cover more voices than a few long ones
UTTERANCE_PEAK = 0.7
SILENCE_RMS = 1e-4
_TRIM_TOP_DB = 24
_TRIM_MARGIN_SAMPLES = 6000

# From a genuine 16 kHz utterance to a generated one, or to None if the generator cannot render it.
Renderer = Callable[[np.ndarray, Generator], np.ndarray | None]


@dataclass(frozen=True)
class NeuralGenerator:
    """A generator that is loaded only when an utterance is missing from the cache."""

    load_renderer: Callable[[], Renderer]
    max_utterances: int
    weight: float  # the relative probability that a clip uses it
    is_copy_synthesis: bool = True  # false for text-to-speech, whose output is not aligned with the source


@dataclass(frozen=True)
class RenderedUtterances:
    """The `.npy` files that one generator rendered, with the generator's `weight` and `is_copy_synthesis`."""

    paths: dict[Source, Path]
    weight: float
    is_copy_synthesis: bool


def build_neural_generators(
    training_utterance_loaders: Sequence[Callable[[], np.ndarray]],
    lyra_directory: Path | None,
    use_mimi: bool,
    sentences: Sequence[str],
    kokoro_voices_directory: Path | None,
) -> dict[str, NeuralGenerator]:
    """Return, by name, each neural generator whose inputs are given. Piper and Kokoro need `sentences`."""
    generators = {}
    if training_utterance_loaders:
        generators["small-codec"] = NeuralGenerator(partial(SmallCodec, training_utterance_loaders), 1200, weight=2.2)
    if lyra_directory:
        generators["lyra"] = NeuralGenerator(partial(Lyra, lyra_directory), 2000, weight=3.5)
    if use_mimi:
        generators["mimi"] = NeuralGenerator(Mimi, 550, weight=3.5)
    if not sentences:
        return generators

    load_piper = cache(partial(Piper, sentences=sentences))

    def load_piper_vocoder(voice: str) -> Renderer:
        return load_piper(voice).resynthesize

    def load_piper_tts(voice: str) -> Renderer:
        return load_piper(voice).read_sentence

    for voice in PIPER_VOICES:
        is_slow = voice == "cori"
        generators[f"piper-{voice}"] = NeuralGenerator(
            partial(load_piper_vocoder, voice), 90 if is_slow else 450, weight=1.4
        )
        generators[f"piper-{voice}-tts"] = NeuralGenerator(
            partial(load_piper_tts, voice), 40 if is_slow else 60, weight=0.2, is_copy_synthesis=False
        )
    if kokoro_voices_directory:
        generators["kokoro-tts"] = NeuralGenerator(
            partial(Kokoro, kokoro_voices_directory, sentences), 120, weight=1.0, is_copy_synthesis=False
        )
    return generators


def is_usable_speech(waveform: np.ndarray) -> bool:
    """Return whether the 16 kHz `waveform` lasts at least a second and is not silent."""
    return len(waveform) >= SAMPLE_RATE and waveform.std() > SILENCE_RMS


def load_utterance(source: Source, cache_directory: Path) -> np.ndarray:
    """Return a cached excerpt of `source`, trimmed of silence and at most 7 s long; empty if it has no usable audio."""
    path = cache_directory / "genuine" / f"{source.key}.npy"
    if not path.exists():
        speech = read_audio(source.path)
        if is_usable_speech(speech):
            _, (first, last) = librosa.effects.trim(speech, top_db=_TRIM_TOP_DB)
            speech = speech[max(0, first - _TRIM_MARGIN_SAMPLES) : last + _TRIM_MARGIN_SAMPLES]
            start = sample_int(np.random.default_rng(source.key), 0, max(0, len(speech) - MAX_UTTERANCE_SAMPLES))
            speech = speech[start : start + MAX_UTTERANCE_SAMPLES] * (UTTERANCE_PEAK / np.abs(speech).max())
        _save_waveform(path, speech if is_usable_speech(speech) else None)
    return np.load(path)


def render_utterances(
    name: str, generator: NeuralGenerator, sources: Sequence[Source], cache_directory: Path
) -> RenderedUtterances:
    """Render up to `generator.max_utterances` of `sources` into `cache_directory`/`name`, reusing cached files."""
    seed = zlib.crc32(name.encode())
    get_renderer = cache(generator.load_renderer)
    # Sorting by an exponential variate over the probability is weighted sampling without replacement.
    variates = [np.random.default_rng([seed, source.key]).exponential() for source in sources]
    order = np.argsort(variates / compute_sampling_probabilities(sources))
    paths: dict[Source, Path] = {}
    with tqdm(desc=name, total=min(generator.max_utterances, len(sources)), disable=None) as progress:
        for source in (sources[index] for index in order):
            if len(paths) == generator.max_utterances:
                break
            path = cache_directory / name / f"{source.key}.npy"
            if not path.exists():
                speech = load_utterance(source, cache_directory)
                rng = np.random.default_rng([seed, source.key, 1])
                _save_waveform(path, get_renderer()(speech, rng) if len(speech) else None)
            if np.load(path, mmap_mode="r").size:
                paths[source] = path
                progress.update()
    return RenderedUtterances(paths, generator.weight, generator.is_copy_synthesis)


def _save_waveform(path: Path, waveform: np.ndarray | None) -> None:
    """Save `waveform` as float32. None is saved as an empty array, so that a failure is cached too."""
    with write_atomically(path) as temporary_path:
        np.save(temporary_path, np.asarray([] if waveform is None else waveform, np.float32))
