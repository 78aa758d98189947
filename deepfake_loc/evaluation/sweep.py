"""Measure robustness by scoring compressed and noisy copies of the same clips."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import av
import numpy as np
import scipy.signal
from av.container import OutputContainer

from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.evaluation.inference import Predictor, predict_clips
from deepfake_loc.evaluation.scoring import DEFAULT_THRESHOLD, Metrics, Scorer
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.video import stream_video
from deepfake_loc.timeline import SAMPLE_RATE, VIDEO_FRAME_RATE

_TELEPHONE_BAND_HZ = 300, 3400
_TELEPHONE_SAMPLE_RATE = 8000


@dataclass(frozen=True)
class Condition:
    """How a copy is degraded. The default is lossless audio and nearly lossless video."""

    codec: str = "flac"  # FFmpeg's name of the audio encoder
    bitrate_kbps: int = 0
    crf: int = 18  # H.264's constant rate factor
    snr_db: float = np.inf  # of added white audio noise, in dB
    pixel_noise_std: float = 0  # of added Gaussian video noise, on a scale of 0 to 255
    is_telephone: bool = False  # the audio is limited to 300-3400 Hz and stored at 8 kHz


CONDITIONS = {
    "AAC 64 kb/s, CRF 23": Condition("aac", 64, crf=23),
    "Opus 16 kb/s, CRF 32": Condition("libopus", 16, crf=32),
    "Opus 8 kb/s, CRF 40": Condition("libopus", 8, crf=40),
    "noise 30 dB, grain 4": Condition(snr_db=30, pixel_noise_std=4),
    "noise 20 dB, grain 8": Condition(snr_db=20, pixel_noise_std=8),
    "noise 10 dB, grain 16": Condition(snr_db=10, pixel_noise_std=16),
}


def run_degradation_sweep(
    clips: Sequence[LabelledClip], predict: Predictor, official: bool = False, threshold: float = DEFAULT_THRESHOLD
) -> dict[str, Metrics]:
    """Return the metrics of `predict` on `clips` under each of CONDITIONS. The other arguments go to `Scorer`."""
    metrics = {}
    for name, condition in CONDITIONS.items():
        predictions = predict_clips(clips, partial(analyze_degraded_copy, predict, condition), name)
        metrics[name] = Scorer(clips, [predictions[clip.name] for clip in clips], official, threshold).compute_metrics()
    return metrics


def analyze_degraded_copy[T](analyze: Callable[[Path], T], condition: Condition, path: Path) -> T:
    """Return `analyze` of a temporary copy of the clip at `path`, degraded by `condition`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        copy_path = Path(temporary_directory, "copy.mp4")
        write_degraded_copy(path, copy_path, condition)
        return analyze(copy_path)


def write_degraded_copy(source: Path, target: Path, condition: Condition) -> None:
    """Write `source` to `target` with the same timing, degraded by `condition`. The noise has a fixed seed."""
    rng = np.random.default_rng(0)
    waveform = read_audio(source)
    with av.open(str(target), "w") as output:
        if len(waveform):  # every stream must exist before the first packet is written
            options = {"b": f"{condition.bitrate_kbps}k"}
            if condition.codec == "aac":
                options["aac_coder"] = "fast"  # FFmpeg's default coder hangs on a pure tone at these bit rates
            sample_rate = SAMPLE_RATE
            if condition.is_telephone:
                band_pass = scipy.signal.butter(4, _TELEPHONE_BAND_HZ, "bandpass", fs=SAMPLE_RATE, output="sos")
                waveform = scipy.signal.sosfiltfilt(band_pass, waveform, padtype=None)
                sample_rate = _TELEPHONE_SAMPLE_RATE
            audio_stream = cast(av.AudioStream, output.add_stream(condition.codec, sample_rate, options, layout="mono"))
        _write_degraded_video(source, output, condition, rng)
        if len(waveform):
            noise_std = waveform.std() * 10 ** (-condition.snr_db / 20)
            noisy_waveform = waveform + noise_std * rng.standard_normal(len(waveform), np.float32)
            frame = av.AudioFrame.from_ndarray(noisy_waveform.astype(np.float32)[None], "flt", "mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, 0
            output.mux([*audio_stream.encode(frame), *audio_stream.encode(None)])


def _write_degraded_video(
    source: Path, output: OutputContainer, condition: Condition, rng: np.random.Generator
) -> None:
    """Encode the video of `source`, if it has any, into `output` as H.264 with the CRF and noise of `condition`."""
    options = {"crf": str(condition.crf), "preset": "veryfast"}
    stream = None
    for index, image in enumerate(stream_video(source)):
        if image is None:
            continue
        height, width = (size - size % 2 for size in image.shape[:2])
        stream = stream or output.add_stream("libx264", VIDEO_FRAME_RATE, options, width=width, height=height)
        if condition.pixel_noise_std:
            noise = condition.pixel_noise_std * rng.standard_normal(image.shape, np.float32)
            image = (image + noise).round().clip(0, 255)
        frame = av.VideoFrame.from_ndarray(image[:height, :width].astype(np.uint8), "bgr24")
        frame.pts = index
        output.mux(stream.encode(frame))
    if stream:
        output.mux(stream.encode(None))
