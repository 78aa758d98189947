"""Inference on the audio of one window. It depends on no other window, so several can run in parallel."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from deepfake_loc.analysis.frame_rate_artifacts import compute_frame_correlation, compute_harmonic_peak_score
from deepfake_loc.analysis.quality import detect_window_degradations
from deepfake_loc.analysis.speech import VoiceActivityDetector
from deepfake_loc.analysis.windows import MIN_INPUT_FRAMES, Window
from deepfake_loc.models.config import InferenceConfig
from deepfake_loc.models.detector import AUDIO_PARTS, SAMPLES_PER_VIDEO_FRAME, AudioOutput, Detector
from deepfake_loc.models.probes import COMPRESSION_PROBE

_MAX_PARALLEL_WINDOWS = 4  # each takes about 100 MB while it runs


@dataclass(frozen=True)
class AudioWindowResult:
    """The models' outputs and the signal measurements for the audio of one window."""

    frame_count: int  # at 25 Hz
    model_output: AudioOutput
    probe_logits: dict[str, np.ndarray]  # at 50 Hz, by probe; empty if the weights have none
    speech_probabilities: np.ndarray  # at 50 Hz
    frame_correlation: np.ndarray  # at 50 Hz
    harmonic_peaks: float
    degradations: dict[str, bool]  # see `detect_window_degradations`


PendingAudioResult = Callable[[], AudioWindowResult | None]  # blocks until the result is ready


class AudioInference:
    """Runs the audio parts of `detector`, which is on `device`, and the signal measurements."""

    def __init__(self, detector: Detector, device: torch.device, config: InferenceConfig) -> None:
        self._detector = detector
        self._device = device
        self._config = config
        self._find_speech = VoiceActivityDetector()
        self.has_audio_model = not AUDIO_PARTS.isdisjoint(detector.parts)

    @torch.inference_mode()
    def __call__(self, window: Window) -> AudioWindowResult | None:
        """Return the result for `window`, or None if it has too little audio or the detector has no audio part."""
        waveform = np.concatenate([frame.samples for frame in window.frames])
        frame_count = math.ceil(len(waveform) / SAMPLES_PER_VIDEO_FRAME)
        if not self.has_audio_model or frame_count < MIN_INPUT_FRAMES:
            return None
        waveform = np.pad(waveform, (0, frame_count * SAMPLES_PER_VIDEO_FRAME - len(waveform)))
        batch = torch.from_numpy(waveform[None]).to(self._device)
        model_output = self._detector.forward_audio(batch, torch.tensor([frame_count], device=self._device))
        probe_outputs = self._detector.forward_probes(batch, model_output)
        probe_logits = {name: logits[0].cpu().numpy() for name, logits in probe_outputs.items()}
        return AudioWindowResult(
            frame_count=frame_count,
            model_output=model_output,
            probe_logits=probe_logits,
            speech_probabilities=self._find_speech(waveform),
            frame_correlation=compute_frame_correlation(waveform, self._config.frame_rate),
            harmonic_peaks=compute_harmonic_peak_score(waveform, self._config.frame_rate),
            degradations=detect_window_degradations(waveform, probe_logits.get(COMPRESSION_PROBE), self._config),
        )

    @contextmanager
    def open_thread_pool(self) -> Iterator[tuple[Callable[[Window], PendingAudioResult], int]]:
        """Yield a function that submits a window, and the number of windows that run in parallel.

        On the CPU, torch's threads are divided among the windows, since small networks use them poorly. On a GPU each
        window runs in the thread that asks for its result, since MPS crashes if two threads use it.
        """
        if self._device.type != "cpu":
            yield lambda window: partial(self, window), 1
            return
        thread_count = torch.get_num_threads()
        worker_count = min(thread_count, _MAX_PARALLEL_WINDOWS) if self._detector.is_compact else 1
        torch.set_num_threads(thread_count // worker_count)  # new threads inherit this
        try:
            with ThreadPoolExecutor(worker_count) as pool:
                yield lambda window: pool.submit(self, window).result, worker_count
        finally:
            torch.set_num_threads(thread_count)
