"""Synthesis of speech clips: partial fakes, and genuine clips with the same benign edits."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.ndimage import uniform_filter1d

from deepfake_loc.synthesis.audio.channels import apply_random_high_pass
from deepfake_loc.synthesis.audio.dsp import (
    HANN_MEAN_SQUARE,
    N_FFT,
    add_coloured_noise,
    apply_frequency_response,
    apply_random_equalizer,
    compute_power,
    fix_length,
    get_bin_frequencies,
    match_level,
    resample,
    stft,
)
from deepfake_loc.synthesis.audio.rendering import RenderedUtterances
from deepfake_loc.synthesis.audio.spectral_matching import match_long_term_spectrum, restore_source_detail
from deepfake_loc.synthesis.audio.vocoders import VOCODERS
from deepfake_loc.synthesis.edits import Edit, Span, sample_edit
from deepfake_loc.synthesis.sampling import choose_item, choose_weighted, sample_int, sample_noise
from deepfake_loc.synthesis.sources import Source, compute_sampling_probabilities
from deepfake_loc.timeline import SAMPLE_RATE

_EDIT_WEIGHTS = {"replacement": 7, "insertion": 1.2, "deletion": 0.8, "whole": 1.5}
_NO_GENERATOR = ""
_CUT_FADE_SAMPLES = 160
_SPLICE_FADE_SAMPLES = 1, 32, 160, 320, 640  # drawn uniformly
_PAUSE_FADE_SAMPLES = 1600
_ENERGY_WINDOW_SAMPLES = 3200
_RESTORE_PROBABILITY = 0.6


@dataclass(frozen=True)
class SpeechClip:
    """A synthesized clip. `fake_spans`, `generator` and `edit_kind` are empty if it is genuine."""

    waveform: np.ndarray
    fake_spans: list[Span]  # in samples
    source: Source
    generator: str
    edit_kind: str


class SpeechSynthesizer:
    """Synthesizes the speech clips of one split.

    Args:
        sources: The genuine recordings of the split.
        rendered: The output of each neural generator, by name.
        generator_names: The keys of `rendered` and of `VOCODERS` that may be drawn.
        load_utterance: Returns the genuine 16 kHz waveform of a source.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        rendered: Mapping[str, RenderedUtterances],
        generator_names: Collection[str],
        load_utterance: Callable[[Source], np.ndarray],
    ) -> None:
        self._rendered = rendered
        self._load_utterance = load_utterance
        pools = {name: [source for source in sources if source in rendered[name].paths] for name in rendered}
        pools |= {name: list(sources) for name in (_NO_GENERATOR, *VOCODERS)}
        self._source_pools = {
            name: (pool, compute_sampling_probabilities(pool)) for name, pool in pools.items() if pool
        }
        weights = {name: utterances.weight for name, utterances in rendered.items()}
        weights |= {name: vocoder.weight for name, vocoder in VOCODERS.items()}
        self._generator_weights = {
            name: weight for name, weight in weights.items() if name in generator_names and name in self._source_pools
        }

    def synthesize_clip(self, rng: Generator, length: int, is_genuine: bool, speed_probability: float) -> SpeechClip:
        """Synthesize a clip of `length` samples, whose speed is perturbed with `speed_probability`.

        If `is_genuine`, the source's own audio is spliced in, so both classes share their sources, cuts and fades.
        """
        generator = choose_weighted(rng, self._generator_weights)
        edit_kind = choose_weighted(rng, _EDIT_WEIGHTS)
        is_tts = generator in self._rendered and not self._rendered[generator].is_copy_synthesis
        if is_tts and rng.random() < 0.5:
            edit_kind = "whole"
        source = self._sample_source(generator, rng)
        if is_genuine:
            generator = _NO_GENERATOR
        speed_factor = sample_int(rng, 28, 37) / 32 if rng.random() < speed_probability else 1
        source_length = round(length * speed_factor)
        real, fake = self._sample_excerpt(source, generator, rng, source_length + SAMPLE_RATE)

        edit = sample_speech_edit(edit_kind, real, rng, source_length)
        real, fake = apply_audio_edit(real, edit), apply_audio_edit(fake, edit)
        if edit_kind == "replacement" and rng.random() < 0.2:  # with other words: the loudest of three shifts
            start, end = edit.fake_spans[0]
            shifted = [np.roll(fake, sample_int(rng, 0, source_length)) for _ in range(3)]
            fake = max(shifted, key=lambda waveform: waveform[start:end].std())
        if edit_kind != "whole" and rng.random() < (0.1 if is_genuine else 0.42):
            real, fake = add_channel_mismatch(real, fake, rng)
        if not is_genuine and rng.random() >= 0.7:
            fake = -fake
        waveform = splice_audio(real, fake, edit.fake_spans, rng)

        fake_spans = [] if is_genuine else edit.fake_spans
        if rng.random() < (0.25 if is_genuine else 0.12):
            sample_other = partial(self._sample_genuine_excerpt, rng, len(waveform))
            waveform = add_speaker_change(waveform, sample_other, fake_spans, rng)
        if rng.random() < 0.3:
            protected_spans = [] if edit_kind == "whole" else fake_spans
            waveform = add_pauses(waveform, protected_spans, self._load_utterance(source), rng)
        return SpeechClip(
            fix_length(resample(waveform, SAMPLE_RATE * speed_factor, SAMPLE_RATE), length),
            [(round(start / speed_factor), min(length, round(end / speed_factor))) for start, end in fake_spans],
            source,
            generator,
            "" if is_genuine else edit_kind,
        )

    def sample_pair(self, rng: Generator, length: int, restore_probability: float) -> tuple[np.ndarray, np.ndarray]:
        """Return `length` samples of a random source, the louder of two draws, and a random generator's version.

        A neural generator's copy goes through `restore_source_detail` with `restore_probability`.
        """
        generator = choose_weighted(rng, self._generator_weights)
        source = self._sample_source(generator, rng)
        speech = self._load_utterance(source)
        starts = rng.integers(max(1, len(speech) - length), size=2)
        start = max(starts, key=lambda start: np.abs(speech[start : start + length]).mean())
        return self._generate_pair(source, generator, rng, start + np.arange(length), restore_probability)

    def _sample_source(self, generator: str, rng: Generator) -> Source:
        """Draw one of the sources that the named `generator` can render."""
        pool, probabilities = self._source_pools[generator]
        return pool[rng.choice(len(pool), p=probabilities)]

    def _sample_excerpt(
        self, source: Source, generator: str, rng: Generator, length: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `length` samples of `source` from a random start, and the named `generator`'s version of them."""
        start = sample_int(rng, 0, max(0, len(self._load_utterance(source)) - length + SAMPLE_RATE))
        return self._generate_pair(source, generator, rng, start + np.arange(length), _RESTORE_PROBABILITY)

    def _generate_pair(
        self, source: Source, generator: str, rng: Generator, indices: np.ndarray, restore_probability: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the samples of `source` at `indices`, which wrap around, and the named `generator`'s version."""
        real = self._load_utterance(source).take(indices, mode="wrap")
        if generator == _NO_GENERATOR:
            return real, real
        if generator in VOCODERS:
            return real, restore_source_detail(VOCODERS[generator].apply(real, rng), real, rng, is_neural=False)
        rendered = self._rendered[generator]
        fake = np.load(rendered.paths[source]).take(indices, mode="wrap")
        if rendered.is_copy_synthesis and rng.random() < restore_probability:
            return real, restore_source_detail(fake, real, rng, is_neural=True)
        if rng.random() < 0.6:
            return real, match_long_term_spectrum(fake, real)
        return real, match_level(fake, real)

    def _sample_genuine_excerpt(self, rng: Generator, length: int) -> np.ndarray:
        """Return `length` samples of a random source."""
        return self._sample_excerpt(self._sample_source(_NO_GENERATOR, rng), _NO_GENERATOR, rng, length)[0]


def sample_speech_edit(edit_kind: str, speech: np.ndarray, rng: Generator, length: int) -> Edit:
    """Draw an edit of `edit_kind` that gives `length` samples, and is more likely to fall where `speech` is loud."""
    energy = np.abs(uniform_filter1d(speech.astype(np.float64) ** 2, _ENERGY_WINDOW_SAMPLES))
    return sample_edit(edit_kind, rng, length, SAMPLE_RATE, position_weights=energy**0.3 + 1e-6)


def add_speaker_change(
    waveform: np.ndarray, sample_other: Callable[[], np.ndarray], fake_spans: Sequence[Span], rng: Generator
) -> np.ndarray:
    """Splice other genuine speech into the longest gap between `fake_spans`, if that lasts a second.

    `sample_other` returns such speech, as long as `waveform`.
    """
    gap_start, gap_end = _find_longest_gap(fake_spans, len(waveform))
    if gap_end - gap_start < SAMPLE_RATE:
        return waveform
    start = sample_int(rng, gap_start + 2000, gap_end - 6000)
    end = gap_end if rng.random() < 0.6 else sample_int(rng, start + 4000, gap_end)
    other = sample_other()
    if rng.random() < 0.3:
        other = match_long_term_spectrum(other, waveform)
    else:
        other = match_level(other, waveform, attenuation_db=rng.normal(0, 3))
    return splice_audio(waveform, other, [(start, end)], rng)


def apply_audio_edit(waveform: np.ndarray, edit: Edit) -> np.ndarray:
    """Concatenate the `edit.source_spans` of `waveform`, with a 10 ms equal-power cross-fade at each cut."""
    edited = waveform[edit.get_source_indices()]
    for clip_index, source_index in edit.get_cuts():
        fade_length = min(_CUT_FADE_SAMPLES, len(edited) - clip_index, len(waveform) - source_index)
        angles = np.linspace(0, np.pi / 2, fade_length, dtype=np.float32)
        fade = slice(clip_index, clip_index + fade_length)
        edited[fade] *= np.sin(angles)
        edited[fade] += waveform[source_index : source_index + fade_length] * np.cos(angles)
    return edited


def splice_audio(real: np.ndarray, fake: np.ndarray, spans: Sequence[Span], rng: Generator) -> np.ndarray:
    """Return `fake` inside `spans` (in samples) and `real` outside, with level-preserving fades of random length."""
    fake_weight = np.zeros_like(real)
    for start, end in spans:
        fake_weight[start:end] = 1
    fake_weight = uniform_filter1d(fake_weight, choose_item(rng, _SPLICE_FADE_SAMPLES))
    mixed = real + fake_weight * (fake - real)
    # Correlated signals add by amplitude and uncorrelated ones by power.
    correlation = np.clip(real @ fake / (np.linalg.norm(real) * np.linalg.norm(fake) + 1e-9), 0, 1)
    return mixed / np.sqrt(1 - 2 * (1 - correlation) * fake_weight * (1 - fake_weight))


def add_channel_mismatch(real: np.ndarray, fake: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return `real` and `fake` with different frequency responses, noise floors and levels."""
    if rng.random() < 0.6:
        fake = apply_random_equalizer(fake, rng, gain_std_db=rng.uniform(1, 4))
    if rng.random() < 0.3:
        fake = apply_random_high_pass(fake, rng, max_cutoff_hz=90)
    if rng.random() < 0.25:
        fake = add_coloured_noise(fake, real, rng, snr_range_db=(30, 54))
    if rng.random() < 0.4:
        real = add_coloured_noise(real, real, rng, snr_range_db=(26, 54))
    return real, fake * np.float32(10 ** rng.normal(0, 0.11))


def add_pauses(
    waveform: np.ndarray, protected_spans: Sequence[Span], source_speech: np.ndarray, rng: Generator
) -> np.ndarray:
    """Replace up to about a second at each end of `waveform` with the room tone of `source_speech`, or silence.

    The pauses do not reach into `protected_spans`, which are sorted and in samples.
    """
    length = len(waveform)
    first, last = (protected_spans[0][0], protected_spans[-1][1]) if protected_spans else (length, 0)
    leading_samples = min(sample_int(rng, 0, 18_000), first - _PAUSE_FADE_SAMPLES)
    trailing_samples = min(sample_int(rng, 0, 16_000), length - last - _PAUSE_FADE_SAMPLES)
    speech_gain = np.zeros_like(waveform)
    speech_gain[max(0, leading_samples) : length - max(0, trailing_samples)] = 1
    speech_gain = uniform_filter1d(speech_gain, _PAUSE_FADE_SAMPLES).clip(0, 1)
    room_tone = _sample_room_tone(source_speech, rng, length)
    has_room_tone = rng.random() < 0.85
    return waveform * speech_gain + room_tone * np.sqrt(1 - speech_gain**2) * has_room_tone


def _sample_room_tone(speech: np.ndarray, rng: Generator, length: int) -> np.ndarray:
    """Draw `length` samples of noise with the spectrum of the quietest 8% of the frames in `speech`'s first 4 s."""
    power = compute_power(stft(speech[: 4 * SAMPLE_RATE]))[:, 4:-4]
    frame_power = power.sum(0)
    quiet_power = power[:, frame_power <= np.percentile(frame_power, 8)].mean(1)
    gains = np.sqrt(quiet_power / (HANN_MEAN_SQUARE * N_FFT))
    bins_hz = get_bin_frequencies(len(gains))
    return apply_frequency_response(sample_noise(rng, length), lambda hz: np.interp(hz, bins_hz, gains))


def _find_longest_gap(spans: Sequence[Span], length: int) -> Span:
    """Return the longest part of the range 0 to `length` that none of the sorted `spans` covers."""
    edges = [0, *(edge for span in spans for edge in span), length]
    gaps = zip(edges[::2], edges[1::2], strict=True)
    return max(gaps, key=lambda gap: gap[1] - gap[0])
