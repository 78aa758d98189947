"""Voice activity detection."""

from importlib.metadata import distribution

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view

from deepfake_loc.timeline import AUDIO_FRAME_RATE, SAMPLE_RATE

_CHUNK_SAMPLES = 512  # Silero VAD's step
_CONTEXT_SAMPLES = 64  # of the previous chunk, which it also reads
_STATE_SHAPE = (1, 1, 128)
_TARGET_STD = 0.05
_MAX_GAIN = 100


class VoiceActivityDetector:
    """Silero VAD. Its model is loaded without importing its package, which would limit torch to one thread."""

    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        model_path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
        self._session = onnxruntime.InferenceSession(str(model_path), options, ["CPUExecutionProvider"])

    def __call__(self, waveform: np.ndarray) -> np.ndarray:
        """Return the probability of speech in each 20 ms frame of a 16 kHz `waveform`, at any level."""
        normalized = waveform * min(_TARGET_STD / (waveform.std() + 1e-9), _MAX_GAIN)
        padded = np.pad(normalized, (_CONTEXT_SAMPLES, _CHUNK_SAMPLES))
        chunks = sliding_window_view(padded, _CONTEXT_SAMPLES + _CHUNK_SAMPLES)[::_CHUNK_SAMPLES]
        state = np.zeros(_STATE_SHAPE, np.float32)
        inputs = {"input": chunks.astype(np.float32), "h": state, "c": state}
        (probabilities,) = self._session.run(["speech_probs"], inputs)
        hop_samples = SAMPLE_RATE // AUDIO_FRAME_RATE
        frame_centres = np.arange(hop_samples // 2, len(waveform), hop_samples)
        return probabilities.ravel()[frame_centres // _CHUNK_SAMPLES]
