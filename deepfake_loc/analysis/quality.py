"""Detecting the degradations under which more fakes are missed: a narrow band, noise and compression."""

from contextlib import suppress
from itertools import islice
from pathlib import Path

import av
import numpy as np

from deepfake_loc.analysis.outputs import ClipOutputs
from deepfake_loc.media.container import open_media, select_audio_stream, select_video_stream
from deepfake_loc.models.config import InferenceConfig, QualityConfig
from deepfake_loc.timeline import SAMPLE_RATE, Track

_MAX_PACKETS = 3000  # read from the start of a file, for its bit rates
_HIGH_BAND_HZ = 4600, 7000
_MIDDLE_BAND_HZ = 2000, 3300
_SPEECH_BAND_HZ = 200, 4000
_QUIET_PERCENTILE, _LOUD_PERCENTILE = 5, 90


def _compute_band_power(waveform: np.ndarray, window: np.ndarray, band_hz: tuple[int, int]) -> np.ndarray:
    """Return the power (frames, bins) within `band_hz` of `waveform`, in frames of `window` that do not overlap."""
    n_fft = len(window)
    frames = waveform[: len(waveform) // n_fft * n_fft].reshape(-1, n_fft) * window
    first_bin, end_bin = (frequency_hz * n_fft // SAMPLE_RATE for frequency_hz in band_hz)
    return np.abs(np.fft.rfft(frames)[:, first_bin:end_bin]) ** 2


def is_narrowband(waveform: np.ndarray, max_ratio_db: float) -> bool:
    """Whether a 16 kHz `waveform` ends at 4 kHz: its high band is below `max_ratio_db` relative to its middle band."""
    window = np.blackman(SAMPLE_RATE // 100)
    high_power = _compute_band_power(waveform, window, _HIGH_BAND_HZ).mean()
    middle_power = _compute_band_power(waveform, window, _MIDDLE_BAND_HZ).mean()
    return bool(high_power < 10 ** (max_ratio_db / 10) * middle_power)


def is_noisy(waveform: np.ndarray, min_dynamic_range_db: float) -> bool:
    """Whether the quiet 20 ms frames of a 16 kHz `waveform` are within `min_dynamic_range_db` of its loud ones."""
    frame_power = _compute_band_power(waveform, np.hanning(SAMPLE_RATE // 50), _SPEECH_BAND_HZ).sum(1)
    quiet_power, loud_power = np.percentile(frame_power, [_QUIET_PERCENTILE, _LOUD_PERCENTILE])
    return bool(loud_power < 10 ** (min_dynamic_range_db / 10) * quiet_power)


def detect_window_degradations(
    waveform: np.ndarray, compression_logits: np.ndarray | None, config: InferenceConfig
) -> dict[str, bool]:
    """Return whether one window's 16 kHz `waveform` is "narrowband", "noisy" and "compressed".

    `compression_logits` are the compression probe's, for each frame. Without that probe, "compressed" is false.
    """
    return {
        "narrowband": is_narrowband(waveform, config.speech.narrowband_ratio_db),
        "noisy": is_noisy(waveform, config.quality.min_dynamic_range_db),
        "compressed": compression_logits is not None and bool(compression_logits.mean() > 0),
    }


def find_compressed_tracks(path: Path, config: QualityConfig) -> set[Track]:
    """Return the tracks of `path` that start below the bit rates of `config`. Earlier compression is not detected."""
    tracks: dict[int, Track] = {}  # by stream index
    min_bit_rates: dict[int, float] = {}
    with open_media(path) as container:
        audio_stream, video_stream = select_audio_stream(container), select_video_stream(container)
        if audio_stream and not audio_stream.codec_context.codec.lossless:
            tracks[audio_stream.index] = "audio"
            min_bit_rates[audio_stream.index] = config.min_audio_bit_rate
        if video_stream:
            pixel_count = video_stream.codec_context.width * video_stream.codec_context.height
            size_factor = (pixel_count / config.reference_pixel_count) ** config.pixel_count_exponent
            tracks[video_stream.index] = "visual"
            min_bit_rates[video_stream.index] = config.min_video_bit_rate * size_factor
        timestamps: dict[int, list[float]] = {index: [] for index in tracks}
        bit_counts = dict.fromkeys(tracks, 0)
        with suppress(av.FFmpegError, OSError):
            for packet in islice(container.demux(), _MAX_PACKETS):
                if packet.stream_index in tracks and packet.pts is not None and packet.time_base:
                    timestamps[packet.stream_index].append(float(packet.pts * packet.time_base))
                    bit_counts[packet.stream_index] += 8 * packet.size
    return {
        tracks[index]
        for index, seconds in timestamps.items()
        if seconds and bit_counts[index] < min_bit_rates[index] * (max(seconds) - min(seconds))
    }


def detect_degradations(path: Path, outputs: ClipOutputs, config: QualityConfig) -> dict[Track, list[str]]:
    """List the degradations of each track of the file `path`, which gave `outputs`.

    A track is "compressed" if its bit rate is low. Audio also has the degradations that most of its examined frames
    have, so a voice note is recognized after conversion to another format.
    """
    degradations: dict[Track, set[str]] = {"audio": set(), "visual": set()}
    for track in find_compressed_tracks(path, config):
        degradations[track].add("compressed")
    for audio in outputs.get_examined_outputs("audio").values():
        masks = audio.degradation_masks.items()
        degradations["audio"].update(name for name, mask in masks if mask[audio.examined_mask].mean() > 0.5)
    return {track: sorted(names) for track, names in degradations.items()}
