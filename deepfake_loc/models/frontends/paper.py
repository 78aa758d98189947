"""The `paper` front ends: SENet on a log-mel spectrogram, a 3D stem with ResNet-18 on faces, and wav2vec 2.0."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchaudio.transforms import MelSpectrogram

from deepfake_loc.errors import InputError
from deepfake_loc.models.config import T3TracerConfig
from deepfake_loc.timeline import AUDIO_FRAME_RATE, SAMPLE_RATE

_SE_REDUCTION = 8
_MEL_POWER_FLOOR = 0.01
_PIXEL_MEAN, _PIXEL_STD = 0.4161, 0.1688  # of grayscale faces scaled to [0, 1]
# wav2vec 2.0 reads 400 samples every 320, so this padding on each side centres its frames on ours.
_ENCODER_PADDING_SAMPLES = 40


class _BasicBlock(nn.Module):
    """ResNet's basic block (He et al., 2016), with squeeze-and-excitation (Hu et al., 2018) if `use_se`."""

    def __init__(self, in_channels: int, out_channels: int, stride: int, use_se: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(),
            nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False),
            nn.BatchNorm2d(out_channels),
        )
        self.gate = None
        if use_se:
            self.gate = nn.Sequential(
                nn.AdaptiveAvgPool2d(1),
                nn.Conv2d(out_channels, out_channels // _SE_REDUCTION, 1),
                nn.ReLU(),
                nn.Conv2d(out_channels // _SE_REDUCTION, out_channels, 1),
                nn.Sigmoid(),
            )
        self.shortcut: nn.Module = nn.Identity()
        if in_channels != out_channels or stride != 1:
            self.shortcut = nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 1, stride, bias=False), nn.BatchNorm2d(out_channels)
            )

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, `in_channels`, height, width) to `out_channels`, dividing both sides by `stride`."""
        residual = self.body(x)
        if self.gate:
            residual = residual * self.gate(residual)
        return F.relu(residual + self.shortcut(x))


def _make_resnet_stages(in_channels: int, stages: list[tuple[int, int, int]], use_se: bool) -> nn.Module:
    """Build a sequence of basic blocks from each stage's (block count, channels, stride)."""
    blocks = []
    for block_count, channels, stride in stages:
        blocks.append(_BasicBlock(in_channels, channels, stride, use_se))
        blocks.extend(_BasicBlock(channels, channels, 1, use_se) for _ in range(block_count - 1))
        in_channels = channels
    return nn.Sequential(*blocks)


class MelSENet(nn.Module):
    """HBMNet's audio encoder: SE-ResNet-34 on a log-mel spectrogram."""

    def __init__(self) -> None:
        super().__init__()
        self.mel = MelSpectrogram(SAMPLE_RATE, n_fft=321, n_mels=64)
        self.stem = nn.Sequential(nn.Conv2d(1, 16, 7, (2, 1), 3, bias=False), nn.BatchNorm2d(16), nn.ReLU())
        self.stages = _make_resnet_stages(16, [(3, 16, 1), (4, 32, 2), (6, 64, 2), (3, 128, 1)], use_se=True)

    def forward(self, waveforms: Tensor) -> Tensor:
        """Map (batch, samples) to (batch, 128, frames at 25 Hz)."""
        with torch.autocast(waveforms.device.type, enabled=False):  # a loud band's power overflows float16
            log_mel = torch.log(self.mel(waveforms) + _MEL_POWER_FLOOR)[:, None]
        return self.stages(self.stem(log_mel)).mean(2)


class FaceResNet(nn.Module):
    """HBMNet's visual encoder before its TCN: a 3D convolutional stem and ResNet-18."""

    out_channels = 512

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv3d(1, 64, (5, 7, 7), (1, 2, 2), (2, 3, 3), bias=False),
            nn.BatchNorm3d(64),
            nn.ReLU(),
            nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)),
        )
        self.stages = _make_resnet_stages(64, [(2, 64, 1), (2, 128, 2), (2, 256, 2), (2, 512, 2)], use_se=False)

    def forward(self, faces: Tensor) -> Tensor:
        """Map uint8 (batch, frames, 112, 112) to (batch, 512, frames)."""
        normalized = (faces[:, None] / 255 - _PIXEL_MEAN) / _PIXEL_STD
        images = self.stem(normalized).transpose(1, 2).flatten(0, 1)
        return self.stages(images).mean((2, 3)).unflatten(0, faces.shape[:2]).mT


class SpeechEncoder(nn.Module):
    """T3-Tracer's front end: XLS-R, or another encoder with the wav2vec 2.0 architecture.

    With `config.encoder_config`, as in a checkpoint, it is rebuilt offline with random weights. Otherwise the
    pretrained `config.encoder` is loaded, or `InputError` is raised.
    """

    def __init__(self, config: T3TracerConfig) -> None:
        super().__init__()
        from transformers import AutoConfig, AutoModel

        if config.encoder_config:
            self.model = AutoModel.from_config(AutoConfig.for_model(**config.encoder_config), dtype=torch.float32)
        else:
            try:
                architecture = AutoConfig.from_pretrained(config.encoder, trust_remote_code=False)
            except (OSError, ValueError) as error:
                raise InputError(f"The encoder {config.encoder} cannot be loaded. {error}") from error
            if math.prod(getattr(architecture, "conv_stride", ())) != SAMPLE_RATE // AUDIO_FRAME_RATE:
                raise InputError(f"{config.encoder} is not of the wav2vec 2.0 family, with a frame every 20 ms.")
            # SpecAugment would mask labelled frames, and an adapter would lower the frame rate.
            architecture.update({"apply_spec_augment": False, "layerdrop": 0.0, "add_adapter": False})
            self.model = AutoModel.from_pretrained(config.encoder, config=architecture, dtype=torch.float32)
        self.out_channels: int = self.model.config.hidden_size

    def get_architecture(self) -> dict[str, Any]:
        """Return the encoder's public config, from which `T3TracerConfig.encoder_config` rebuilds it."""
        return {key: value for key, value in self.model.config.to_dict().items() if not key.startswith("_")}

    def forward(self, waveforms: Tensor) -> Tensor:
        """Map (batch, samples) to (batch, `out_channels`, frames at 50 Hz)."""
        normalized = F.layer_norm(waveforms, waveforms.shape[1:])
        padded = F.pad(normalized, (_ENCODER_PADDING_SAMPLES, _ENCODER_PADDING_SAMPLES))
        return self.model(padded).last_hidden_state.mT
