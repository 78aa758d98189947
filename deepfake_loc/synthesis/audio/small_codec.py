"""A small neural codec for the band below 2 kHz, trained on the genuine speech when it is constructed.

Unlike a vocoder it preserves the waveform, as the best codecs do in the lowest harmonics. Its only artifact is a faint
noise at its frame rate.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d
from torch import Tensor, nn

from deepfake_loc.models.layers import Residual
from deepfake_loc.models.muon import Muon, is_muon_parameter
from deepfake_loc.synthesis.audio.dsp import fix_length, resample
from deepfake_loc.synthesis.audio.vocoders import apply_band_drift, apply_breathiness, apply_jitter
from deepfake_loc.synthesis.sampling import choose_item, sample_int
from deepfake_loc.timeline import SAMPLE_RATE

_CODEC_SAMPLE_RATE = 4000
_HOP_LENGTH = 80  # 50 frames per second
_HIDDEN_CHANNELS = 160
_LATENT_CHANNELS = 48
_MIN_LATENT_CHANNELS = 20  # that are kept at the lowest simulated bit rate
_LEVEL_HOP_LENGTH = 20
_BATCH_SIZE = 24
_CROP_SAMPLES = 1600
_STEPS_PER_UTTERANCE = 20
_MAX_STEPS = 2000


class SmallCodec:
    """A convolutional autoencoder, trained on the 16 kHz utterances that `utterance_loaders` return."""

    def __init__(self, utterance_loaders: Sequence[Callable[[], np.ndarray]]) -> None:
        torch.manual_seed(0)
        self._encoder = nn.Sequential(
            nn.Conv1d(1, _HIDDEN_CHANNELS, 3 * _HOP_LENGTH, stride=_HOP_LENGTH, padding=_HOP_LENGTH),
            _build_residual_block(),
            _build_residual_block(),
            nn.Conv1d(_HIDDEN_CHANNELS, _LATENT_CHANNELS, 1),
            nn.BatchNorm1d(_LATENT_CHANNELS, affine=False),
        )
        self._decoder = nn.Sequential(
            nn.Conv1d(_LATENT_CHANNELS, _HIDDEN_CHANNELS, 3, padding=1),
            _build_residual_block(),
            _build_residual_block(),
            nn.ConvTranspose1d(_HIDDEN_CHANNELS, 1, 3 * _HOP_LENGTH, stride=_HOP_LENGTH, padding=_HOP_LENGTH),
        )
        low_bands = [_extract_low_band(load(), _CODEC_SAMPLE_RATE)[0] for load in utterance_loaders]
        step_count = min(_MAX_STEPS, _STEPS_PER_UTTERANCE * len(utterance_loaders))
        self._train(torch.from_numpy(np.concatenate(low_bands)), step_count)

    @torch.inference_mode()
    def __call__(self, speech: np.ndarray, rng: Generator) -> np.ndarray:
        """Encode and decode the low band of 16 kHz `speech`. The high band is kept, or passed through a vocoder."""
        torch.manual_seed(sample_int(rng, 0, 2**31))
        rate = choose_item(rng, [3200, 4000, 4000, 5000, 6000])
        low_band, gain = _extract_low_band(speech, rate)
        decoded = self._reconstruct(torch.from_numpy(low_band)[None])[0].numpy() * gain
        full_band = speech
        if rng.random() < 0.6:
            full_band = choose_item(rng, [apply_band_drift, apply_breathiness, apply_jitter])(speech, rng)
        correction = decoded - fix_length(resample(full_band, SAMPLE_RATE, rate), len(decoded))
        return full_band + fix_length(resample(correction, rate, SAMPLE_RATE), len(speech))

    def _reconstruct(self, waveforms: Tensor) -> Tensor:
        """Autoencode (batch, samples) `waveforms`. Latent noise simulates quantization, and masking a bit rate."""
        batch_size = len(waveforms)
        latents = self._encoder(waveforms[:, None])
        latents = latents + torch.randn_like(latents) * torch.empty(batch_size, 1, 1).uniform_(0.05, 0.3)
        kept_channel_count = torch.randint(_MIN_LATENT_CHANNELS, _LATENT_CHANNELS + 1, (batch_size, 1, 1))
        channel_mask = torch.arange(_LATENT_CHANNELS)[:, None] < kept_channel_count
        return self._decoder(latents * channel_mask)[:, 0]

    def _train(self, waveform: Tensor, step_count: int) -> None:
        """Train on random crops of the 1-D `waveform` for `step_count` steps, with waveform and spectral losses."""
        parameters = [*self._encoder.parameters(), *self._decoder.parameters()]
        matrices = [parameter for parameter in parameters if is_muon_parameter(parameter)]
        other_parameters = [parameter for parameter in parameters if not is_muon_parameter(parameter)]
        optimizers = Muon(matrices, 0.01, 0.01), torch.optim.Adam(other_parameters)
        schedulers = [torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, step_count) for optimizer in optimizers]
        for _ in range(step_count):
            starts = torch.randint(len(waveform) - _CROP_SAMPLES, (_BATCH_SIZE, 1))
            target = waveform[starts + torch.arange(_CROP_SAMPLES)]
            decoded = self._reconstruct(target)
            waveform_loss = (decoded - target).square().mean()
            spectral_loss = sum(_compute_spectral_loss(decoded, target, n_fft) for n_fft in (32, 256))
            (waveform_loss + spectral_loss).backward()
            for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
                optimizer.step()
                optimizer.zero_grad()
                scheduler.step()
        self._encoder.eval()


def _extract_low_band(speech: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Resample 16 kHz `speech` to `rate`, pad it to whole frames and even out its level.

    Returns the waveform and the per-sample gain that restores its level.
    """
    low_band = resample(speech, SAMPLE_RATE, rate)
    low_band = np.pad(low_band, (0, -len(low_band) % _HOP_LENGTH))
    power = gaussian_filter1d((low_band.reshape(-1, _LEVEL_HOP_LENGTH) ** 2).mean(1), 8) + 1e-4 * low_band.var()
    frame_centres = _LEVEL_HOP_LENGTH * np.arange(len(power)) + _LEVEL_HOP_LENGTH // 2
    gain = np.interp(np.arange(len(low_band)), frame_centres, power**0.35 * low_band.var() ** 0.15)
    return (low_band / gain).astype(np.float32), gain


def _build_residual_block() -> nn.Module:
    return Residual(
        nn.Sequential(
            nn.Conv1d(_HIDDEN_CHANNELS, 2 * _HIDDEN_CHANNELS, 3, padding=1),
            nn.GLU(1),
            nn.Conv1d(_HIDDEN_CHANNELS, _HIDDEN_CHANNELS, 1),
        )
    )


def _compute_spectral_loss(decoded: Tensor, target: Tensor, n_fft: int) -> Tensor:
    """Return the L1 distance between the compressed power spectrograms of two (batch, samples) waveforms."""
    window = torch.hann_window(n_fft)
    spectrograms = torch.stft(torch.cat([decoded, target]), n_fft, n_fft // 2, window=window, return_complex=True)
    power = (spectrograms.real**2 + spectrograms.imag**2) / n_fft
    decoded_features, target_features = (power + 1e-4).pow(0.2).chunk(2)
    return (decoded_features - target_features).abs().mean()
