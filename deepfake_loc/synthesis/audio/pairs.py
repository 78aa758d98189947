"""Paired one-second samples, genuine and regenerated, for pretraining the pitch features."""

import tempfile
from pathlib import Path

import numpy as np
from numpy.random import Generator

from deepfake_loc.media.audio import read_audio
from deepfake_loc.synthesis.audio.channels import AugmentationAssets, sample_microphone_rumble, simulate_channel
from deepfake_loc.synthesis.audio.dsp import apply_random_equalizer, fix_length, resample
from deepfake_loc.synthesis.audio.splice import SpeechSynthesizer
from deepfake_loc.synthesis.sampling import sample_int
from deepfake_loc.synthesis.writing import Codec, write_clip
from deepfake_loc.timeline import SAMPLE_RATE

PAIR_SHAPE = 2, SAMPLE_RATE
_MARGIN_SAMPLES = 256  # discarded at each end, where filters leave edge effects
_INT16_PEAK = 32_000


def synthesize_pair(synthesizer: SpeechSynthesizer, assets: AugmentationAssets, rng: Generator) -> np.ndarray:
    """Return int16 (2, 16000): a second of genuine speech and a generator's version, after the same channel.

    Pairs are augmented less than whole clips, so that the artifacts stay visible.
    """
    speed_factor = sample_int(rng, 26, 39) / 32 if rng.random() < 0.55 else 1
    source_length = round((SAMPLE_RATE + 2 * _MARGIN_SAMPLES) * speed_factor)
    pair = np.stack(synthesizer.sample_pair(rng, source_length, restore_probability=0.35))
    pair = resample(pair, SAMPLE_RATE * speed_factor, SAMPLE_RATE)
    if rng.random() < 0.2:
        pair = pair + sample_microphone_rumble(pair[0], rng)
    channel_seed = sample_int(rng, 0, 2**31)
    use_full_channel = rng.random() < 0.45

    def augment(waveform: np.ndarray) -> np.ndarray:
        channel_rng = np.random.default_rng(channel_seed)
        if use_full_channel:
            return _apply_codec(*simulate_channel(waveform, channel_rng, assets))
        return apply_random_equalizer(waveform, channel_rng, gain_std_db=3)

    pair = np.stack([fix_length(augment(waveform)[_MARGIN_SAMPLES:], SAMPLE_RATE) for waveform in pair])
    return (pair * (_INT16_PEAK / (np.abs(pair).max() + 1e-9))).round().astype(np.int16)


def _apply_codec(waveform: np.ndarray, codec: Codec) -> np.ndarray:
    """Return `waveform` after encoding and decoding with `codec`, at the same length."""
    if codec.name == "flac":
        return waveform
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"audio{codec.suffix}")
        write_clip(path, waveform, codec)
        return fix_length(read_audio(path), len(waveform))
