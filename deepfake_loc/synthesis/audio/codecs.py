"""Copy-synthesis through pretrained neural codecs. Each output is time-aligned with its input."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from deepfake_loc.synthesis.audio.dsp import compute_rms, fix_length, resample
from deepfake_loc.synthesis.sampling import choose_item, sample_int, sample_noise
from deepfake_loc.timeline import SAMPLE_RATE


class Lyra:
    """Google's Lyra v2, a SoundStream codec, loaded from the directory of its three TFLite models."""

    _HOP_LENGTH = 320

    def __init__(self, model_directory: Path) -> None:
        from ai_edge_litert.interpreter import Interpreter

        def load_model(name: str) -> Any:
            interpreter = Interpreter(str(model_directory / f"{name}.tflite"), num_threads=1)
            interpreter.allocate_tensors()
            return interpreter

        self._encoder = load_model("soundstream_encoder")
        self._decoder = load_model("lyragan")
        quantizer = load_model("quantizer")
        self._quantize = quantizer.get_signature_runner("encode")
        self._dequantize = quantizer.get_signature_runner("decode")

    def __call__(self, speech: np.ndarray, rng: Generator) -> np.ndarray:
        """Encode and decode 16 kHz `speech`. A random sample rate and latent noise imitate other codecs."""
        rate = choose_item(rng, [16_000, 16_000, 16_000, 18_000, 20_000, 22_050, 24_000, 28_000, 32_000])
        gain = rng.uniform(0.3, 1.2)
        warm_up_samples = sample_int(rng, 640, 960)  # flushes the state that the previous call left in the models
        waveform = resample(speech, SAMPLE_RATE, rate) * gain
        end_padding = 2 * self._HOP_LENGTH - (len(waveform) + warm_up_samples) % self._HOP_LENGTH
        padded = np.pad(waveform, (warm_up_samples, end_padding)).astype(np.float32)
        latents = self._run_streaming(self._encoder, padded.reshape(-1, 1, self._HOP_LENGTH))
        if rng.random() < 0.15:
            quantizer_count = np.array(choose_item(rng, [16, 30, 46]), np.int32)
            codes = (self._quantize(input_frames=frame, num_quantizers=quantizer_count) for frame in latents)
            latents = np.stack([self._dequantize(encoding_indices=code["output_0"])["output_0"] for code in codes])
        elif rng.random() < 0.35:
            latents = latents + rng.uniform(0, 0.2) * latents.std(0) * sample_noise(rng, *latents.shape)
        decoded = self._run_streaming(self._decoder, latents).ravel()[warm_up_samples:][: len(waveform)] / gain
        return fix_length(resample(decoded, rate, SAMPLE_RATE), len(speech))

    @staticmethod
    def _run_streaming(interpreter: Any, frames: np.ndarray) -> np.ndarray:
        """Run a stateful TFLite `interpreter` on each of `frames` in order, and stack its outputs."""
        input_index = interpreter.get_input_details()[0]["index"]
        output_index = interpreter.get_output_details()[0]["index"]
        outputs = []
        for frame in frames:
            interpreter.set_tensor(input_index, frame)
            interpreter.invoke()
            outputs.append(interpreter.get_tensor(output_index))
        return np.stack(outputs)


class Mimi:
    """Kyutai's Mimi, a codec of the kind that speech language models and speech editors decode with."""

    def __init__(self) -> None:
        from transformers import MimiModel

        self._model = MimiModel.from_pretrained("kyutai/mimi").eval()

    @torch.inference_mode()
    def __call__(self, speech: np.ndarray, rng: Generator) -> np.ndarray:
        """Encode and decode 16 kHz `speech`, at a random sample rate, level and number of quantizers."""
        rate = choose_item(rng, [19_000, 21_000, 24_000, 24_000, 24_000])
        gain = rng.uniform(0.04, 0.12) / compute_rms(speech)
        quantizer_count = choose_item(rng, [8, 16, 32, 32, 32])
        waveform = torch.from_numpy(resample(speech, SAMPLE_RATE, rate) * gain)[None, None]
        decoded = self._model(waveform, num_quantizers=quantizer_count).audio_values[0, 0].numpy()
        return fix_length(resample(decoded / gain, rate, SAMPLE_RATE), len(speech))
