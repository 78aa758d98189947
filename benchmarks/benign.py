"""How often genuine speech is flagged after benign processing that resembles synthesis.

    python -m benchmarks.benign SPEECH_DIRECTORY [--clips N]

Each row uses the same recordings, drawn from those of 3 s or more, and up to 8 s of each.
"""

import argparse
import tempfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import librosa
import numpy as np
import scipy.signal

from deepfake_loc import analyze
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.container import find_media_files
from deepfake_loc.synthesis.writing import Codec, write_clip
from deepfake_loc.timeline import SAMPLE_RATE

MIN_CLIP_SECONDS, MAX_CLIP_SECONDS = 3, 8
PEAK_AMPLITUDE = 0.7


def _split_into_frames(waveform: np.ndarray, frame_length: int) -> np.ndarray:
    """Copy `waveform` to (frames, `frame_length`), dropping an incomplete last frame."""
    return waveform[: len(waveform) // frame_length * frame_length].reshape(-1, frame_length).copy()


def _normalize_peak(waveform: np.ndarray) -> np.ndarray:
    return (PEAK_AMPLITUDE / np.abs(waveform).max() * waveform).astype(np.float32)


def add_echo(speech: np.ndarray) -> np.ndarray:
    """Add a copy of `speech` that is 60 ms later and 4 dB lower."""
    return speech + 0.6 * np.roll(speech, round(0.06 * SAMPLE_RATE))


def conceal_packet_loss(speech: np.ndarray) -> np.ndarray:
    """Every 740 ms, replace three 20 ms packets of `speech` by fading copies of the one before, as a call does."""
    packets = _split_into_frames(speech, SAMPLE_RATE // 50)
    for first_lost in range(20, len(packets) - 4, 37):
        packets[first_lost : first_lost + 3] = packets[first_lost - 1] * [[0.9], [0.7], [0.5]]
    return packets.ravel()


def add_mains_buzz(speech: np.ndarray) -> np.ndarray:
    """Add a 50 Hz sawtooth to `speech` from 1.5 s to 2.5 s."""
    time = np.arange(len(speech)) / SAMPLE_RATE
    return speech + 0.5 * speech.std() * scipy.signal.sawtooth(2 * np.pi * 50 * time) * (np.abs(time - 2) < 0.5)


def resample_by_nearest_neighbour(speech: np.ndarray) -> np.ndarray:
    """Upsample `speech` to 44.1 kHz, and return to 16 kHz without interpolation."""
    return scipy.signal.resample_poly(speech, 441, 160)[np.arange(len(speech)) * 441 // 160]


def apply_stepped_gain(speech: np.ndarray) -> np.ndarray:
    """Apply an automatic gain control to `speech` that changes once per buffer of 512 samples at 48 kHz."""
    buffers = _split_into_frames(scipy.signal.resample_poly(speech, 3, 1), 512)
    gains = (buffers.std(1, keepdims=True) + 0.01) ** -0.3
    return scipy.signal.resample_poly((buffers * gains).ravel(), 1, 3)


def add_synthetic_beat(speech: np.ndarray) -> np.ndarray:
    """Mix a looped drum sample and a sawtooth bass into `speech`."""
    time = np.arange(len(speech)) / SAMPLE_RATE
    drum = np.random.default_rng(0).standard_normal(4000) * np.exp(np.arange(4000) / -600)
    bass = scipy.signal.sawtooth(2 * np.pi * np.where(time % 2 < 1, 110, 146.83) * time)
    return speech + speech.std() * (0.5 * np.resize(drum, len(speech)) + 0.15 * bass)


def apply_spectral_gate(speech: np.ndarray) -> np.ndarray:
    """Attenuate by 20 dB each STFT cell of `speech` that is near its bin's noise floor, as a simple denoiser does."""
    spectrum = librosa.stft(speech, n_fft=512, hop_length=256)
    magnitude = np.abs(spectrum)
    noise_floor = np.quantile(magnitude, 0.15, 1, keepdims=True)
    return librosa.istft(spectrum * (magnitude > 3.5 * noise_floor).clip(0.1), hop_length=256)


TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "As recorded": np.asarray,
    "A spectral gate": apply_spectral_gate,
    "A loud echo after 60 ms": add_echo,
    "A call's lost packets": conceal_packet_loss,
    "A second of mains buzz": add_mains_buzz,
    "Crude resampling": resample_by_nearest_neighbour,
    "A gain control that moves in steps": apply_stepped_gain,
    "A synthetic beat behind it": add_synthetic_beat,
    "Sped up by a phase vocoder": lambda speech: librosa.effects.time_stretch(speech, rate=1.2),
}


def sample_recordings(directory: Path, count: int) -> list[np.ndarray]:
    """Return a seeded sample of `count` recordings in `directory` that are long enough, cropped and normalized."""
    paths = find_media_files(directory)
    order = np.random.default_rng(0).permutation(len(paths))
    waveforms = (read_audio(paths[index])[: MAX_CLIP_SECONDS * SAMPLE_RATE] for index in order)
    long_waveforms = (waveform for waveform in waveforms if len(waveform) >= MIN_CLIP_SECONDS * SAMPLE_RATE)
    return [_normalize_peak(waveform) for waveform in islice(long_waveforms, count)]


def main() -> None:
    """Print a Markdown table row for each transform."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech", type=Path, help="a directory of genuine speech")
    parser.add_argument("--clips", type=int, default=60, help="the number of recordings")
    args = parser.parse_args()
    recordings = sample_recordings(args.speech, args.clips)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "clip.flac")
        for name, transform in TRANSFORMS.items():
            flagged_count = 0
            for speech in recordings:
                write_clip(path, _normalize_peak(transform(speech)), Codec("flac", ".flac", SAMPLE_RATE))
                flagged_count += bool(analyze(path).segments)
            print(f"| {name} | {flagged_count} of {len(recordings)} |", flush=True)


if __name__ == "__main__":
    main()
