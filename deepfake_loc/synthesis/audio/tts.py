"""Neural text-to-speech, and copy-synthesis through a text-to-speech model's own vocoder."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import librosa
import numpy as np
import onnxruntime
import torch
from numpy.random import Generator
from torch import Tensor, nn

from deepfake_loc.synthesis.audio.dsp import compute_rms, fix_length, match_level, resample
from deepfake_loc.synthesis.sampling import choose_item, sample_noise
from deepfake_loc.timeline import SAMPLE_RATE

PIPER_VOICES = {
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
_PITCH_SAMPLE_RATE = 4000


class Kokoro:
    """Kokoro-82M (StyleTTS 2 with an iSTFTNet vocoder), with the `.bin` style files in `voices_directory`."""

    _REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
    _SAMPLE_RATE = 24_000
    _STYLE_SIZE = 256
    _MAX_PHONEMES = 80

    def __init__(self, voices_directory: Path, sentences: Sequence[str]) -> None:
        from huggingface_hub import hf_hub_download

        self._session = _create_session(hf_hub_download(self._REPOSITORY, "onnx/model.onnx"))
        tokenizer = json.loads(Path(hf_hub_download(self._REPOSITORY, "tokenizer.json")).read_bytes())
        self._phoneme_ids = tokenizer["model"]["vocab"]
        self._voice_paths = sorted(voices_directory.glob("*.bin"))
        self._sentences = sentences

    def __call__(self, _speech: np.ndarray, rng: Generator) -> np.ndarray:
        """Synthesize a random sentence in a random voice, at 16 kHz. The source speech is ignored."""
        phonemes = _phonemize(choose_item(rng, self._sentences))
        ids = [self._phoneme_ids[phoneme] for phoneme in phonemes if phoneme in self._phoneme_ids][: self._MAX_PHONEMES]
        styles_by_length = np.fromfile(choose_item(rng, self._voice_paths), np.float32).reshape(-1, self._STYLE_SIZE)
        inputs = {
            "input_ids": np.array([[0, *ids, 0]]),
            "style": styles_by_length[len(ids)][None],
            "speed": np.array([rng.uniform(0.9, 1.15)], np.float32),
        }
        return resample(self._session.run(None, inputs)[0].ravel(), self._SAMPLE_RATE, SAMPLE_RATE)


class _FittedEncoder(NamedTuple):
    model: nn.Module
    residual_std: Tensor  # (channels, 1): the part of each latent channel that `model` cannot predict
    voice_f0_hz: float


class Piper:
    """A Piper (VITS) voice, which reads sentences or resynthesizes speech of a similar pitch with its HiFi-GAN.

    The released voices lack the posterior encoder from audio to the vocoder's latents, so a small one is fitted to the
    voice's own output, whose latents are known.
    """

    _SAMPLE_RATE = 22_050
    _N_FFT = 1024
    _HOP_LENGTH = 256
    _LATENT_CHANNELS = 192
    _MAX_PHONEMES = 110
    _RESYNTHESIS_RATES = 19_200, 20_480, 22_050, 24_000  # at these, its frame rate matches that of common generators
    _FIT_SENTENCES = 70
    _FIT_PITCH_SENTENCES = 15
    _FIT_STEPS = 600
    _FIT_BATCH_SIZE = 20
    _FIT_CROP_FRAMES = 48

    def __init__(self, voice: str, sentences: Sequence[str]) -> None:
        """Download `voice`, a key of `PIPER_VOICES`, and split its vocoder off into a session of its own."""
        import onnx
        from huggingface_hub import hf_hub_download

        model_path = hf_hub_download("rhasspy/piper-voices", PIPER_VOICES[voice])
        config_path = hf_hub_download("rhasspy/piper-voices", f"{PIPER_VOICES[voice]}.json")
        self._phoneme_ids = json.loads(Path(config_path).read_bytes())["phoneme_id_map"]
        self._sentences = sentences
        model = onnx.load(model_path)
        self._latents_name = next(node.input[0] for node in model.graph.node if node.name == "/dec/conv_pre/Conv")
        latents_info = onnx.helper.make_tensor_value_info(
            self._latents_name, onnx.TensorProto.FLOAT, [1, self._LATENT_CHANNELS, "frames"]
        )
        model.graph.output.append(latents_info)
        self._tts_session = _create_session(model.SerializeToString())
        model.graph.value_info.append(latents_info)
        vocoder = onnx.utils.Extractor(model).extract_model([self._latents_name], ["output"])
        self._vocoder_session = _create_session(vocoder.SerializeToString())
        self._mel_filters = librosa.filters.mel(sr=self._SAMPLE_RATE, n_fft=self._N_FFT, n_mels=128, fmax=6500)

    def read_sentence(self, _speech: np.ndarray, rng: Generator) -> np.ndarray:
        """Synthesize a random sentence at 16 kHz. The source speech is ignored."""
        waveform, _ = self._synthesize_sentence(rng)
        return resample(waveform, self._SAMPLE_RATE, SAMPLE_RATE)

    def resynthesize(self, speech: np.ndarray, rng: Generator) -> np.ndarray | None:
        """Pass 16 kHz `speech` through the vocoder, or return None if its pitch is too far from the voice's."""
        encoder = self._encoder
        pitch_ratio = _estimate_median_f0(speech) / encoder.voice_f0_hz
        if not 0.72 < pitch_ratio < 1.4:
            return None
        rate = min(self._RESYNTHESIS_RATES, key=lambda rate: abs(rate - pitch_ratio * self._SAMPLE_RATE))
        padded = np.pad(resample(speech, SAMPLE_RATE, rate), (0, 2 * self._HOP_LENGTH))
        latents = encoder.model(self._compute_log_mel(padded)[None])
        latents += rng.uniform(0.4, 1) * encoder.residual_std * torch.from_numpy(sample_noise(rng, *latents.shape))
        decoded = self._vocoder_session.run(None, {self._latents_name: latents.numpy()})[0].ravel()
        return match_level(fix_length(resample(decoded, rate, SAMPLE_RATE), len(speech)), speech)

    def _synthesize_sentence(self, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a random sentence's waveform at 22,050 Hz, and its latents as (192, frames)."""
        from piper.phoneme_ids import phonemes_to_ids

        phonemes = _phonemize(choose_item(rng, self._sentences))[: self._MAX_PHONEMES]
        ids = phonemes_to_ids(phonemes, self._phoneme_ids)
        noise_scale = rng.uniform(0.5, 1.1)
        length_scale = rng.uniform(0.85, 1.1)
        scales = np.array([noise_scale, length_scale, 0.8], np.float32)
        waveform, latents = self._tts_session.run(None, {"input": [ids], "input_lengths": [len(ids)], "scales": scales})
        return waveform.ravel(), latents[0]

    def _compute_log_mel(self, waveform: np.ndarray) -> Tensor:
        """Return the mean-normalized (128, frames) log-mel spectrogram of `waveform`, aligned with the latents."""
        padded = np.pad(waveform * (0.1 / compute_rms(waveform)), (self._N_FFT - self._HOP_LENGTH) // 2)
        magnitude = np.abs(librosa.stft(padded, n_fft=self._N_FFT, hop_length=self._HOP_LENGTH, center=False))
        log_mel = np.log(self._mel_filters @ magnitude + 3e-4)
        return torch.from_numpy((log_mel - log_mel.mean(1, keepdims=True)) / 2).float()

    @cached_property
    def _encoder(self) -> _FittedEncoder:
        """An encoder from log-mel spectrograms to latents, fitted at first use to noisy copies of the voice."""
        rng = np.random.default_rng(0)
        torch.manual_seed(0)
        sentences = [self._synthesize_sentence(rng) for _ in range(self._FIT_SENTENCES)]
        waveforms = [waveform for waveform, _ in sentences]
        noisy_waveforms = [
            waveform + match_level(sample_noise(rng, len(waveform)), waveform, attenuation_db=rng.uniform(32, 60))
            for waveform in waveforms
        ]
        log_mels = torch.cat([self._compute_log_mel(waveform) for waveform in noisy_waveforms], 1)
        latents = torch.cat([torch.from_numpy(sentence_latents) for _, sentence_latents in sentences], 1)

        model = _LatentEncoder(len(log_mels), self._LATENT_CHANNELS)
        optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=self._FIT_STEPS, pct_start=0.1)
        batch_size, crop_frames = self._FIT_BATCH_SIZE, self._FIT_CROP_FRAMES
        for _ in range(self._FIT_STEPS):
            frames = torch.randint(log_mels.shape[1] - crop_frames, (batch_size, 1)) + torch.arange(crop_frames)
            batch = log_mels[:, frames].transpose(0, 1) * torch.empty(batch_size, 1, 1).uniform_(0.8, 1.15)
            tilt = nn.functional.interpolate(0.15 * torch.randn(batch_size, 1, 8), len(log_mels), mode="linear").mT
            error = model(batch + tilt + 0.05 * torch.randn_like(batch)) - latents[:, frames].transpose(0, 1)
            optimizer.zero_grad()
            error.square().mean().backward()
            optimizer.step()
            scheduler.step()

        f0s_hz = [
            _estimate_median_f0(resample(waveform, self._SAMPLE_RATE, SAMPLE_RATE))
            for waveform in waveforms[: self._FIT_PITCH_SENTENCES]
        ]
        residual_std = error.detach().std((0, 2))[:, None]
        return _FittedEncoder(model.requires_grad_(False), residual_std, float(np.median(f0s_hz)))


class _LatentEncoder(nn.Module):
    """A residual convolutional network from (batch, n_mels, frames) to (batch, channels, frames)."""

    def __init__(self, n_mels: int, channels: int) -> None:
        super().__init__()
        self.input_projection = nn.Conv1d(n_mels, channels, 3, padding=1)
        self.output_projection = nn.Conv1d(channels, channels, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv1d(channels, 256, 3, padding=1), nn.GELU(), nn.Conv1d(256, channels, 1))
            for _ in range(3)
        )

    def forward(self, log_mel: Tensor) -> Tensor:
        hidden = self.input_projection(log_mel)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.output_projection(hidden)


def _create_session(model: str | bytes) -> onnxruntime.InferenceSession:
    """Load an ONNX `model`, given as a path or serialized, with as many threads as torch uses."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(model, options)


def _phonemize(sentence: str) -> list[str]:
    """Return the eSpeak phonemes of an English `sentence`."""
    from piper.phonemize_espeak import EspeakPhonemizer

    return [phoneme for clause in EspeakPhonemizer().phonemize("en-us", sentence) for phoneme in clause]


def _estimate_median_f0(speech: np.ndarray) -> float:
    """Return the median pitch in Hz of the loudest 35% of the frames of 16 kHz `speech`."""
    low_band = resample(speech, SAMPLE_RATE, _PITCH_SAMPLE_RATE)
    f0_hz = librosa.yin(low_band, fmin=70, fmax=400, sr=_PITCH_SAMPLE_RATE, frame_length=256, hop_length=128)
    rms = librosa.feature.rms(y=low_band, frame_length=256, hop_length=128)[0]
    return float(np.median(f0_hz[rms >= np.percentile(rms, 65)]))
