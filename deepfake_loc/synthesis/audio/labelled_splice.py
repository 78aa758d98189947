"""Synthesis of partial fakes, whole fakes and genuine controls from labelled utterances."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import librosa
import numpy as np
from numpy.random import Generator
from scipy.ndimage import uniform_filter1d

from deepfake_loc.errors import InputError
from deepfake_loc.synthesis.audio.dsp import compute_rms, fix_length, match_level, resample, stretch_by_wsola
from deepfake_loc.synthesis.audio.labelled_speech import Utterance, stack_aligned
from deepfake_loc.synthesis.audio.spectral_matching import match_long_term_spectrum, restore_source_detail
from deepfake_loc.synthesis.audio.splice import (
    SpeechClip,
    add_channel_mismatch,
    add_pauses,
    add_speaker_change,
    apply_audio_edit,
    sample_speech_edit,
    splice_audio,
)
from deepfake_loc.synthesis.audio.vocoders import VOCODERS
from deepfake_loc.synthesis.edits import Span
from deepfake_loc.synthesis.sampling import choose_item, choose_weighted, sample_int
from deepfake_loc.timeline import SAMPLE_RATE

# A donor is a generator's copy of the host, another utterance, or a signal-level vocoder's copy of the host.
_DONOR_WEIGHTS = {"aligned": 0.42, "unaligned": 0.5, "vocoder": 0.08}
_PARTIAL_EDIT_WEIGHTS = {"replacement": 7, "insertion": 1.2, "deletion": 0.8}
_VOCODER_WEIGHTS = {"source-filter": 2, "griffin-lim": 1, "upsampler": 1, "breathy": 1}
_GROUP_BALANCE_EXPONENT = 0.5  # 0 weights each utterance equally, and 1 each source and generator
_ENVELOPE_WINDOW_SAMPLES = 400
_MAX_CUT_SHIFT_SAMPLES = 1000
_FADE_MARGIN_SAMPLES = 320  # half of the longest splice fade
_QUIET_END_WEIGHT = 0.7


def _get_group(utterance: Utterance) -> tuple[str, bool, str]:
    return utterance.source.corpus, utterance.is_fake, utterance.generator


class _UtterancePool:
    """Draws from `utterances`, so that a large source or generator counts for less than its size."""

    def __init__(self, utterances: Sequence[Utterance]) -> None:
        self.utterances = utterances
        group_sizes = Counter(map(_get_group, utterances))
        self._cumulative = np.cumsum([group_sizes[_get_group(each)] ** -_GROUP_BALANCE_EXPONENT for each in utterances])

    def sample_utterance(self, rng: Generator) -> Utterance:
        return self.utterances[int(np.searchsorted(self._cumulative, rng.uniform(0, self._cumulative[-1])))]


class LabelledSpeechSynthesizer:
    """Synthesizes the clips of the split named `split` from its `utterances`.

    About half of the genuine speech comes from the source of a fake, and genuine speech is spliced into genuine speech
    as a control, so that neither a recording's origin nor a cut predicts the label.
    """

    def __init__(self, utterances: Sequence[Utterance], split: str) -> None:
        self._genuine = _UtterancePool([each for each in utterances if not each.is_fake])
        self._fakes = _UtterancePool([each for each in utterances if each.is_fake])
        self._aligned_fakes = _UtterancePool([each for each in utterances if each.original])
        if not (self._genuine.utterances and self._fakes.utterances):
            raise InputError(
                f"The {split} split of --labelled-speech needs genuine and generated utterances of a second or more, "
                f"but has {len(self._genuine.utterances)} and {len(self._fakes.utterances)}."
            )
        self._groups: dict[tuple[str, bool, str], list[Utterance]] = defaultdict(list)
        for utterance in utterances:
            self._groups[_get_group(utterance)].append(utterance)

    def synthesize_whole_clip(self, rng: Generator, length: int, is_genuine: bool) -> SpeechClip:
        """Synthesize `length` samples with no splice: genuine, or generated throughout."""
        utterance = self._fakes.sample_utterance(rng)
        if is_genuine:
            host = self._sample_host(utterance, rng, same_source_probability=0.45)
            speed_factor = sample_int(rng, 27, 39) / 32 if rng.random() < 0.06 else 1
            (waveform,) = self._concatenate_utterances(host, rng, round(length * speed_factor))
            return SpeechClip(fix_length(_change_tempo(waveform, speed_factor, rng), length), [], host.source, "", "")
        generator = utterance.generator
        if rng.random() < 0.05:
            utterance = self._genuine.sample_utterance(rng)
            generator, waveform = _apply_random_vocoder(self._concatenate_utterances(utterance, rng, length)[0], rng)
        else:
            (waveform,) = self._concatenate_utterances(utterance, rng, length)
        return SpeechClip(waveform, [(0, length)], utterance.source, generator, "whole")

    def synthesize_edited_clip(
        self, rng: Generator, length: int, is_genuine: bool, whole_probability: float, speed_probability: float
    ) -> SpeechClip:
        """Synthesize `length` samples in which a donor replaces some spans, or with `whole_probability` all of it.

        If `is_genuine`, the donor is genuine too. The speed is changed with `speed_probability`.
        """
        donor_kind = choose_weighted(rng, _DONOR_WEIGHTS)
        is_whole = rng.random() < whole_probability
        edit_kind = "whole" if is_whole else choose_weighted(rng, _PARTIAL_EDIT_WEIGHTS)
        if donor_kind == "aligned" and (not self._aligned_fakes.utterances or (is_whole and rng.random() < 0.7)):
            donor_kind = "unaligned"
        if is_genuine and (is_whole or donor_kind != "unaligned" or rng.random() < 0.25):
            donor_kind = "host"
        speed_factor = sample_int(rng, 28, 37) / 32 if rng.random() < speed_probability else 1
        source_length = round(length * speed_factor)
        utterance, generator, host, donor = self._sample_host_and_donor(
            rng, source_length + SAMPLE_RATE, donor_kind, is_genuine, is_whole
        )

        edit = sample_speech_edit(edit_kind, host, rng, source_length)
        host, spans = apply_audio_edit(host, edit), edit.fake_spans
        if donor_kind == "unaligned" and not is_whole:
            donor, spans = _place_donor_excerpts(host, donor, spans, rng)
        else:
            donor = apply_audio_edit(donor, edit)
        if not is_whole and rng.random() < 0.25:
            host, donor = add_channel_mismatch(host, donor, rng)
        waveform = splice_audio(host, donor, spans, rng)

        fake_spans = [] if is_genuine else spans
        if rng.random() < (0.2 if is_genuine else 0.08):
            (other,) = self._concatenate_utterances(self._genuine.sample_utterance(rng), rng, source_length)
            waveform = add_speaker_change(waveform, lambda: other, fake_spans, rng)
        if rng.random() < 0.2:
            waveform = add_pauses(waveform, [] if is_whole else fake_spans, waveform, rng)
        if rng.random() < 0.5:
            waveform = resample(waveform, SAMPLE_RATE * speed_factor, SAMPLE_RATE)
        else:
            waveform = _change_tempo(waveform, speed_factor, rng)
        return SpeechClip(
            fix_length(waveform, length),
            [(round(start / speed_factor), min(length, round(end / speed_factor))) for start, end in fake_spans],
            utterance.source,
            generator,
            "" if is_genuine else edit_kind,
        )

    def _sample_host_and_donor(
        self, rng: Generator, length: int, donor_kind: str, is_genuine: bool, is_whole: bool
    ) -> tuple[Utterance, str, np.ndarray, np.ndarray]:
        """Return the utterance to credit, the donor's generator, and `length` samples of a host and of a donor."""
        if donor_kind == "aligned":
            fake = self._aligned_fakes.sample_utterance(rng)
            host, donor = self._concatenate_utterances(fake, rng, length, with_original=True)
            if not is_whole and rng.random() < 0.2:
                donor = restore_source_detail(donor, host, rng, is_neural=False)
            elif not is_whole and rng.random() < 0.4:
                donor = match_long_term_spectrum(donor, host)
            return fake, fake.generator, host, donor

        fake = self._fakes.sample_utterance(rng)
        same_source_probability = 0 if donor_kind == "vocoder" else 0.55 if is_genuine else 0.8
        host_utterance = self._sample_host(fake, rng, same_source_probability)
        (host,) = self._concatenate_utterances(host_utterance, rng, length)
        if donor_kind == "host":
            return host_utterance, "", host, host
        if donor_kind == "vocoder":
            generator, donor = _apply_random_vocoder(host, rng)
            return host_utterance, generator, host, donor

        donor_utterance = self._sample_related(host_utterance, rng, is_fake=False) if is_genuine else fake
        (donor,) = self._concatenate_utterances(donor_utterance, rng, length)
        if rng.random() < (0.3 if is_whole else 0.75):
            if is_whole or rng.random() < 0.7:
                donor = match_long_term_spectrum(donor, host)
            else:
                host = match_long_term_spectrum(host, donor)
        return donor_utterance, donor_utterance.generator, host, donor

    def _sample_host(self, fake: Utterance, rng: Generator, same_source_probability: float) -> Utterance:
        """Draw a genuine utterance: with `same_source_probability` one related to `fake`, and otherwise any."""
        if rng.random() < same_source_probability:
            return self._sample_related(fake, rng, is_fake=False)
        return self._genuine.sample_utterance(rng)

    def _sample_related(self, utterance: Utterance, rng: Generator, is_fake: bool) -> Utterance:
        """Draw another utterance of the source of `utterance`, by its speaker if possible, with the label `is_fake`.

        A fake also has its generator. If there is none, the result is `utterance` itself, or any genuine one.
        """
        group = utterance.source.corpus, is_fake, utterance.generator if is_fake else ""
        others = [each for each in self._groups.get(group, []) if each is not utterance]
        same_speaker = [each for each in others if each.source.person and each.source.person == utterance.source.person]
        if others:
            return choose_item(rng, same_speaker or others)
        return utterance if is_fake else self._genuine.sample_utterance(rng)

    def _concatenate_utterances(
        self, utterance: Utterance, rng: Generator, length: int, with_original: bool = False
    ) -> np.ndarray:
        """Return (1, `length`) samples: `utterance` from a random start, then related utterances.

        If `with_original`, the result is (2, `length`), with the time-aligned originals in the first row.
        """
        pieces: list[np.ndarray] = []
        while sum(piece.shape[1] for piece in pieces) < length:
            piece = utterance.load_waveform()[None]
            if with_original and utterance.original:
                piece = stack_aligned(utterance.original.load_waveform(), piece[0], utterance.lag_samples)
                piece[1] = match_level(piece[1], piece[0])
            start = 0 if pieces else sample_int(rng, 0, max(0, piece.shape[1] - max(length - SAMPLE_RATE, 1)))
            pieces.append(piece[:, start:])
            related = self._sample_related(utterance, rng, utterance.is_fake)
            if related.original or not with_original:
                utterance = related
        return np.concatenate(pieces, 1)[:, :length]


def _apply_random_vocoder(waveform: np.ndarray, rng: Generator) -> tuple[str, np.ndarray]:
    """Return the name of a random signal-level vocoder, and its copy of `waveform`."""
    name = choose_weighted(rng, _VOCODER_WEIGHTS)
    return name, restore_source_detail(VOCODERS[name].apply(waveform, rng), waveform, rng, is_neural=False)


def _change_tempo(waveform: np.ndarray, speed_factor: float, rng: Generator) -> np.ndarray:
    """Speed `waveform` up by `speed_factor`, by WSOLA or a phase vocoder of random resolution: a benign edit."""
    if speed_factor == 1:
        return waveform
    if rng.random() < 0.5:
        return stretch_by_wsola(waveform, speed_factor)
    return librosa.effects.time_stretch(waveform, rate=speed_factor, n_fft=choose_item(rng, [512, 1024, 2048]))


def _place_donor_excerpts(
    host: np.ndarray, donor: np.ndarray, spans: Sequence[Span], rng: Generator
) -> tuple[np.ndarray, list[Span]]:
    """Return a copy of `host` with loud excerpts of `donor` in and just around `spans`, and the spans as placed.

    Most of the time, cuts move to energy minima of both signals, which approximates word boundaries.
    """
    host_envelope, donor_envelope = (
        np.sqrt(np.abs(uniform_filter1d(waveform**2, _ENVELOPE_WINDOW_SAMPLES))) for waveform in (host, donor)
    )
    cumulative_envelope = np.cumsum(donor_envelope)
    cuts_at_minima = rng.random() < 0.6

    def move_cut(index: int) -> int:
        if not (cuts_at_minima and 0 < index < len(host)):
            return index
        first = max(0, index - _MAX_CUT_SHIFT_SAMPLES)
        return first + int(host_envelope[first : index + _MAX_CUT_SHIFT_SAMPLES].argmin())

    placed = host.copy()
    placed_spans = [(move_cut(start), move_cut(end)) for start, end in spans]
    for start, end in placed_spans:
        length = end - start
        candidate_count = 12 if cuts_at_minima else 2
        offsets = rng.integers(_FADE_MARGIN_SAMPLES, len(donor) - length - _FADE_MARGIN_SAMPLES, candidate_count)
        mean_levels = (cumulative_envelope[offsets + length] - cumulative_envelope[offsets]) / length
        end_levels = donor_envelope[offsets] + donor_envelope[offsets + length]
        shift = offsets[(mean_levels - cuts_at_minima * _QUIET_END_WEIGHT * end_levels).argmax()] - start
        first, last = max(0, start - _FADE_MARGIN_SAMPLES), min(len(host), end + _FADE_MARGIN_SAMPLES)
        excerpt = donor[first + shift : last + shift]
        placed[first:last] = excerpt * np.clip(compute_rms(host[start:end]) / compute_rms(excerpt), 0.6, 1.6)
    return placed, placed_spans
