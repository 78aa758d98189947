"""Benign effects that resemble synthesis, since they repeat a signal or rebuild its phase."""

import librosa
import numpy as np
import scipy.signal
from numpy.random import Generator

from deepfake_loc.synthesis.audio.dsp import apply_random_equalizer, match_level
from deepfake_loc.synthesis.sampling import choose_item, sample_int, sample_log_uniform, sample_noise
from deepfake_loc.timeline import SAMPLE_RATE

_PACKET_SAMPLES = 320
_MAX_LOST_PACKETS = 3


def shift_pitch(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Move the pitch of `waveform` by 0.5 to 4 semitones, with a phase vocoder of random resolution."""
    semitones = choose_item(rng, [-1, 1]) * rng.uniform(0.5, 4)
    n_fft = choose_item(rng, [512, 1024, 2048])
    return librosa.effects.pitch_shift(waveform, sr=SAMPLE_RATE, n_steps=semitones, n_fft=n_fft)


def add_electronic_music(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Add a looped drum sample and an oscillator's notes to `waveform`, at a random tempo, 6 to 26 dB below it."""
    seconds = np.arange(len(waveform)) / SAMPLE_RATE
    beat_samples = round(60 * SAMPLE_RATE / sample_int(rng, 70, 150) / choose_item(rng, [1, 2, 4]))
    decay = np.exp(-np.arange(beat_samples) / sample_log_uniform(rng, 150, 2000))
    drums = np.resize(apply_random_equalizer(sample_noise(rng, beat_samples), rng, 8) * decay, len(waveform))
    note_indices = np.arange(len(waveform)) // (beat_samples * choose_item(rng, [2, 4, 8]))
    notes_hz = 55 * 2 ** (rng.integers(0, 36, note_indices[-1] + 1) / 12)
    notes = scipy.signal.sawtooth(2 * np.pi * notes_hz[note_indices] * seconds, choose_item(rng, [1, 1, 0.5]))
    music = drums + match_level(notes.astype(np.float32), drums, rng.uniform(-10, 10))
    return waveform + match_level(music.astype(np.float32), waveform, rng.uniform(6, 26))


def add_mains_buzz(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Add a filtered sawtooth at a mains frequency or its double to `waveform`, throughout or for up to 2 s."""
    seconds = np.arange(len(waveform)) / SAMPLE_RATE
    frequency_hz = choose_item(rng, [50, 50, 60, 100, 120]) * choose_item(rng, [1, rng.uniform(0.998, 1.002)])
    buzz = scipy.signal.sawtooth(2 * np.pi * frequency_hz * seconds, choose_item(rng, [1, 1, 0.9]))
    buzz = match_level(apply_random_equalizer(buzz.astype(np.float32), rng, 5), waveform, rng.uniform(4, 32))
    if rng.random() < 0.5:
        buzz *= np.abs(seconds - rng.uniform(0, seconds[-1])) < rng.uniform(0.3, 1)
    return waveform + buzz


def conceal_lost_packets(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Replace a few bursts of 20 ms packets of `waveform` with silence or a fading copy of the packet before."""
    concealed = waveform.copy()
    packets = concealed[: len(waveform) // _PACKET_SAMPLES * _PACKET_SAMPLES].reshape(-1, _PACKET_SAMPLES)
    for first_lost in rng.integers(1, len(packets) - _MAX_LOST_PACKETS, sample_int(rng, 2, 8)):
        for offset in range(sample_int(rng, 1, _MAX_LOST_PACKETS)):
            packets[first_lost + offset] = packets[first_lost - 1] * choose_item(rng, [0, 0.9**offset, 0.7**offset])
    return concealed


EFFECT_PROBABILITIES = {shift_pitch: 0.04, add_electronic_music: 0.04, add_mains_buzz: 0.1, conceal_lost_packets: 0.03}
