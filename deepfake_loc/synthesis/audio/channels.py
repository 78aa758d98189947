"""Benign channel augmentation, applied to genuine and fake clips alike after any splice."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.signal
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d, uniform_filter

from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.container import find_media_files
from deepfake_loc.synthesis.audio.dsp import (
    add_coloured_noise,
    apply_frequency_response,
    apply_random_equalizer,
    compute_power,
    compute_rms,
    istft,
    match_level,
    stft,
)
from deepfake_loc.synthesis.audio.effects import EFFECT_PROBABILITIES
from deepfake_loc.synthesis.sampling import choose_item, choose_weighted, sample_int, sample_log_uniform, sample_noise
from deepfake_loc.synthesis.writing import Codec
from deepfake_loc.timeline import SAMPLE_RATE

_MAX_IMPULSE_RESPONSE_SAMPLES = SAMPLE_RATE // 2
_RUMBLE_ENVELOPE_HOP_LENGTH = 64
_FLAC = Codec("flac", ".flac", SAMPLE_RATE)
_MU_LAW = Codec("pcm_mulaw", ".wav", 8000)
_MESSENGER_CODEC_WEIGHTS = {
    # Opus codes 16 kHz input by linear prediction alone, and 48 kHz input in its hybrid mode.
    **{Codec("libopus", ".opus", SAMPLE_RATE, kbps): weight for kbps, weight in ((12, 2), (16, 5), (24, 1))},
    **{Codec("libopus", ".opus", 48_000, kbps): weight for kbps, weight in ((16, 3), (32, 1))},
    **{Codec("aac", ".m4a", SAMPLE_RATE, kbps): 2 for kbps in (24, 32, 48)},
    **{Codec("libmp3lame", ".mka", rate, kbps): 1 for rate in (16_000, 24_000, 44_100) for kbps in (48, 64)},
}


@dataclass(frozen=True)
class AugmentationAssets:
    """Waveforms of background audio (ambience, music) and of room impulse responses."""

    backgrounds: Sequence[np.ndarray] = ()
    impulse_responses: Sequence[np.ndarray] = ()

    @classmethod
    def from_directory(cls, directory: Path) -> AugmentationAssets:
        """Load the media under `directory`: impulse responses from subdirectories named `rir`, else backgrounds."""
        backgrounds, impulse_responses = [], []
        for path in find_media_files(directory):
            waveform = read_audio(path)
            if path.parent.name == "rir":
                from_direct_path = waveform[np.abs(waveform).argmax() :][:_MAX_IMPULSE_RESPONSE_SAMPLES]
                impulse_responses.append(from_direct_path / np.linalg.norm(waveform))
            else:
                backgrounds.append(waveform)
        return cls(backgrounds, impulse_responses)


def apply_random_high_pass(waveform: np.ndarray, rng: Generator, max_cutoff_hz: float) -> np.ndarray:
    """Apply a Butterworth high-pass of order 1 to 3, with a cutoff between 20 Hz and `max_cutoff_hz`."""
    order = sample_int(rng, 1, 3)
    sections = scipy.signal.butter(order, rng.uniform(20, max_cutoff_hz), "hp", fs=SAMPLE_RATE, output="sos")
    return scipy.signal.sosfilt(sections, waveform).astype(np.float32)


def sample_microphone_rumble(speech: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw low-frequency rumble and breath noise as long as `speech`, and 8 to 36 dB below it.

    Generators leave noise in the same band, so a detector must also see it in genuine clips.
    """
    corner_hz = rng.uniform(15, 70)
    slope = rng.uniform(2, 4)
    noise = apply_frequency_response(sample_noise(rng, len(speech)), lambda hz: 1 / (1 + (hz / corner_hz) ** slope))
    envelope = gaussian_filter1d(sample_noise(rng, len(speech) // _RUMBLE_ENVELOPE_HOP_LENGTH + 1), rng.uniform(6, 20))
    envelope = np.exp(rng.uniform(0, 1.5) * (envelope - envelope.mean()) / envelope.std())
    noise = noise * np.interp(np.arange(len(speech)) / _RUMBLE_ENVELOPE_HOP_LENGTH, np.arange(len(envelope)), envelope)
    return match_level(noise.astype(np.float32), speech, rng.uniform(8, 36))


def simulate_channel(waveform: np.ndarray, rng: Generator, assets: AugmentationAssets) -> tuple[np.ndarray, Codec]:
    """Apply a random chain of reverberation, filters, noise and dynamics processing to a 16 kHz `waveform`.

    Returns the float32 waveform, of the same length and timing, and a random codec to store it with.
    """
    length = len(waveform)
    if assets.impulse_responses and rng.random() < 0.07:
        waveform = _add_reverberation(waveform, rng, assets, gain_range=(0.1, 0.8))
    if rng.random() < 0.06:  # an echo, from a hall's loudspeakers or a call's other microphone
        echo_gain = rng.uniform(0.1, 0.7)
        delay_samples = round(sample_log_uniform(rng, 200, 5000))
        waveform = waveform + echo_gain * np.pad(waveform, (delay_samples, 0))[:length]
    if rng.random() < 0.6:
        waveform = apply_random_equalizer(waveform, rng, gain_std_db=4)
    if rng.random() < 0.3:
        waveform = apply_random_high_pass(waveform, rng, max_cutoff_hz=160)
    if rng.random() < 0.22:
        waveform = add_coloured_noise(waveform, waveform, rng, snr_range_db=(18, 52))
    if rng.random() < 0.15:
        waveform = waveform + sample_microphone_rumble(waveform, rng)
    if assets.backgrounds and rng.random() < 0.14:
        waveform = _add_background(waveform, rng, assets, snr_range_db=(10, 36))
    if rng.random() < 0.06:
        waveform = _apply_spectral_subtraction(waveform, rng)
    if rng.random() < 0.07:
        waveform = _compress_dynamic_range(waveform, rng)
    if rng.random() < 0.03:
        clipping_limits = np.array([-1, 1]) * compute_rms(waveform) * rng.uniform(2.5, 5)
        waveform = waveform.clip(*clipping_limits)
    if rng.random() < 0.08:
        waveform = _apply_low_pass(waveform, cutoff_hz=rng.uniform(4500, 7800), order=40)
    return _apply_random_gain(waveform, rng), _sample_codec(rng)


def simulate_clean_channel(waveform: np.ndarray, rng: Generator) -> tuple[np.ndarray, Codec]:
    """As `simulate_channel`, but with only mild equalization, a resampler's roll-off and a lossless codec."""
    if rng.random() < 0.5:
        waveform = apply_random_equalizer(waveform, rng, gain_std_db=2)
    if rng.random() < 0.5:
        waveform = _apply_resampler_roll_off(waveform, rng)
    return _apply_random_gain(waveform, rng), _FLAC


def simulate_harsh_channel(
    waveform: np.ndarray, rng: Generator, assets: AugmentationAssets
) -> tuple[np.ndarray, Codec]:
    """As `simulate_channel`, plus benign effects, more noise and codecs, and the telephone band."""
    for apply_effect, probability in EFFECT_PROBABILITIES.items():
        if rng.random() < probability:
            waveform = apply_effect(waveform, rng)
    if rng.random() < 0.04:
        waveform = waveform + match_level(sample_noise(rng, len(waveform)), waveform, rng.uniform(14, 32))
    if rng.random() < 0.06:
        waveform = add_coloured_noise(waveform, waveform, rng, snr_range_db=(14, 32))
    if assets.backgrounds and rng.random() < 0.1:
        waveform = _add_background(waveform, rng, assets, snr_range_db=(10, 28))
    if assets.impulse_responses and rng.random() < 0.08:
        waveform = _add_reverberation(waveform, rng, assets, gain_range=(0.2, 1.2))
    if rng.random() < 0.4:
        waveform = _apply_resampler_roll_off(waveform, rng)
    waveform, codec = simulate_channel(waveform, rng, assets)
    if codec == _FLAC and rng.random() < 0.3:
        codec = choose_weighted(rng, _MESSENGER_CODEC_WEIGHTS)
    if rng.random() < 0.08:
        waveform = apply_frequency_response(waveform, lambda hz: np.interp(hz, (150, 320, 3300, 3800), (3e-3, 1, 1, 0)))
        codec = choose_item(rng, [_MU_LAW, Codec("libopus", ".opus", 8000, 12)])
    return waveform, codec


def _apply_random_gain(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `waveform` as float32, with a random peak level and polarity."""
    peak = sample_log_uniform(rng, 0.08, 0.9)
    polarity = choose_item(rng, [-1, 1])
    return (waveform * peak * polarity / (np.abs(waveform).max() + 1e-9)).astype(np.float32)


def _apply_low_pass(waveform: np.ndarray, cutoff_hz: float, order: int) -> np.ndarray:
    return apply_frequency_response(waveform, lambda hz: 1 / (1 + (hz.astype(np.float64) / cutoff_hz) ** order))


def _apply_resampler_roll_off(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Cut `waveform` off just below 8 kHz, where it would otherwise show the sample rate that it was published at."""
    return _apply_low_pass(waveform, cutoff_hz=rng.uniform(6900, 7900), order=80)


def _add_reverberation(
    waveform: np.ndarray, rng: Generator, assets: AugmentationAssets, gain_range: tuple[float, float]
) -> np.ndarray:
    """Add `waveform` convolved with one of the impulse responses of `assets`, at a gain drawn from `gain_range`."""
    wet_gain = rng.uniform(*gain_range)
    reverberation = scipy.signal.fftconvolve(waveform, choose_item(rng, assets.impulse_responses))
    return waveform + wet_gain * reverberation[: len(waveform)]


def _add_background(
    waveform: np.ndarray, rng: Generator, assets: AugmentationAssets, snr_range_db: tuple[float, float]
) -> np.ndarray:
    """Add one of the backgrounds of `assets` to `waveform`, looped from a random start."""
    background = choose_item(rng, assets.backgrounds)
    background = np.resize(np.roll(background, sample_int(rng, 0, len(background))), len(waveform))
    return waveform + match_level(background, waveform, attenuation_db=rng.uniform(*snr_range_db))


def _sample_codec(rng: Generator) -> Codec:
    """Draw an audio codec and its settings. Two in three are lossless."""
    opus = Codec("libopus", ".opus", SAMPLE_RATE, choose_item(rng, [16, 16, 24, 32]))
    aac = Codec("aac", ".m4a", choose_item(rng, [16_000, 24_000, 44_100]), choose_item(rng, [32, 32, 48, 64]))
    # In Matroska, which records all of the encoder's delay.
    mp3 = Codec("libmp3lame", ".mka", choose_item(rng, [16_000, 24_000]), choose_item(rng, [32, 48, 64]))
    return choose_weighted(rng, {_FLAC: 66, opus: 12, aac: 13, mp3: 7, _MU_LAW: 2})


def _apply_spectral_subtraction(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Denoise `waveform` at a random strength, taking each bin's 20th percentile of power for its noise floor."""
    spectrogram = stft(waveform)
    window = sample_int(rng, 1, 3), sample_int(rng, 1, 4)
    power = np.abs(uniform_filter(compute_power(spectrogram), window)) + 1e-12
    noise_floor = np.percentile(power[:, ::4], 20, axis=1, keepdims=True) * rng.uniform(1.5, 5)
    min_gain = sample_log_uniform(rng, 0.03, 0.3)
    return istft(spectrogram * np.maximum(1 - noise_floor / power, min_gain), len(waveform))


def _compress_dynamic_range(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Even out the short-term level of `waveform`, with a random window and ratio."""
    window_samples = sample_int(rng, 300, 3000)
    power = np.abs(uniform_filter(waveform.astype(np.float64) ** 2, window_samples))
    return waveform * (power + 0.02 * power.mean() + 1e-12) ** -rng.uniform(0.1, 0.35)
