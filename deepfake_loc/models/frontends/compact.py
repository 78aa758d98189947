"""The `compact` front ends: small CNNs over hand-designed features of the audio and of the face."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from deepfake_loc.models.frontends import face_features, pitch_features, spectral_features
from deepfake_loc.models.frontends.spectral_features import SpeechFeatures
from deepfake_loc.models.layers import Residual, make_conv1d_block, make_conv2d_block

BRANCH_CHANNELS = 64  # output channels of each audio branch
_BRANCH_DROPOUT = 0.15
_LOGIT_SMOOTHING_FRAMES = 9  # 180 ms
_PULSE_STEPS_PER_FRAME = 5
_MEDIAN_FACE_FRAMES = 15  # about as many evenly spaced frames give a clip's median face


class _Branch(nn.Module):
    """2D `layers` over one feature image, then a projection of their `flat_features` (bins * channels) per frame."""

    def __init__(self, flat_features: int, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.project = make_conv1d_block(flat_features, BRANCH_CHANNELS, 1)

    def forward(self, image: Tensor) -> Tensor:
        """Map (batch, channels, steps, bins) to (batch, 64, frames at 50 Hz)."""
        return self.project(self.layers(image).permute(0, 2, 3, 1).flatten(2).mT)


class _PulsePooling(nn.Module):
    """Mean and max pooling of waveform features over each 20 ms frame."""

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, channels, 1, steps) to (batch, channels, frames, 2)."""
        kernel_size = 1, _PULSE_STEPS_PER_FRAME
        return torch.cat([F.avg_pool2d(x, kernel_size), F.max_pool2d(x, kernel_size)], 2).mT


class AudioFrontend(nn.Module):
    """Four CNN branches, one for each feature image of `spectral_features`, and optionally a `PitchFrontend`.

    Each branch has a classifier of its own, whose loss keeps it useful by itself: a fake from an unseen generator
    seldom shows in all four.
    """

    BRANCH_COUNT = 4
    out_channels = BRANCH_COUNT * BRANCH_CHANNELS  # of `project_features`

    def __init__(self, with_pitch: bool = False) -> None:
        super().__init__()
        self.low = _Branch(
            12 * 40,
            make_conv2d_block(9, 16, (3, 4), (1, 2)),
            make_conv2d_block(16, 32, (4, 4), (2, 2)),
            Residual(make_conv2d_block(32, 32)),
            make_conv2d_block(32, 40, (3, 4), (1, 2)),
            Residual(make_conv2d_block(40, 40)),
        )
        self.full = _Branch(
            8 * 32,
            make_conv2d_block(6, 16, (2, 4), (2, 2)),
            make_conv2d_block(16, 24, (3, 4), (1, 2)),
            make_conv2d_block(24, 32, (3, 4), (1, 2)),
            Residual(make_conv2d_block(32, 32)),
            nn.AvgPool2d((1, 4)),
        )
        self.harmonics = _Branch(
            8 * 48,
            make_conv2d_block(13, 32),
            make_conv2d_block(32, 32, (4, 3), (2, 1)),
            make_conv2d_block(32, 48, (3, 4), (1, 2)),
            Residual(make_conv2d_block(48, 48)),
        )
        self.pulses = _Branch(
            2 * 64,
            make_conv2d_block(2, 32, (1, 32), (1, 4)),
            nn.AvgPool2d((1, 2)),
            make_conv2d_block(32, 32, (1, 8), (1, 4)),
            make_conv2d_block(32, 64, (1, 4), (1, 2)),
            Residual(make_conv2d_block(64, 64, (1, 5))),
            _PulsePooling(),
        )
        self.classifiers = nn.Conv1d(self.out_channels, self.BRANCH_COUNT, 1, groups=self.BRANCH_COUNT)
        self.pitch = PitchFrontend().eval().requires_grad_(False) if with_pitch else None
        self.feature_channels = self.out_channels + with_pitch * PitchFrontend.out_channels  # of `forward`
        if with_pitch:  # zero-initialized, so that a model trained without the pitch branches can continue with them
            self.adapter = nn.Conv1d(PitchFrontend.out_channels, self.out_channels, 1, bias=False)
            nn.init.zeros_(self.adapter.weight)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode. The pitch branches stay in evaluation mode while they are frozen."""
        super().train(mode)
        if self.pitch and not self.pitch.classifiers.weight.requires_grad:
            self.pitch.eval()
        return self

    def forward(self, waveforms: Tensor) -> Tensor:
        """Map (batch, samples) to (batch, 64 * branches, frames at 50 Hz), with the pitch branches last."""
        speech = SpeechFeatures.from_waveforms(waveforms)
        features = [
            self.low(speech.low_band_image),
            self.full(spectral_features.compute_full_band_image(speech.waveforms)),
            self.harmonics(
                spectral_features.compute_harmonic_image(speech.waveforms, speech.f0_hz, speech.periodicity)
            ),
            self.pulses(spectral_features.compute_pulse_image(speech.waveforms)),
        ]
        if self.pitch:
            features.append(self.pitch(speech))
        return torch.cat(features, 1)

    def project_features(self, features: Tensor) -> Tensor:
        """Project the output of `forward` to (batch, 256, frames).

        In training, whole branches are dropped at random, so that no model relies on the easiest one.
        """
        by_branch = features.unflatten(1, (-1, BRANCH_CHANNELS))
        features = F.dropout2d(by_branch, _BRANCH_DROPOUT, self.training).flatten(1, 2)
        if not self.pitch:
            return features
        return features[:, : self.out_channels] + self.adapter(features[:, self.out_channels :])

    def classify_branches(self, features: Tensor) -> Tensor:
        """Turn the output of `forward` into each branch's logits (batch, branches, frames), averaged over 180 ms."""
        logits = self.classifiers(features[:, : self.out_channels])
        if self.pitch:
            logits = torch.cat([logits, self.pitch.classifiers(features[:, self.out_channels :])], 1)
        return F.avg_pool1d(logits, _LOGIT_SMOOTHING_FRAMES, 1, _LOGIT_SMOOTHING_FRAMES // 2, count_include_pad=False)


def _make_pitch_branch_layers(stem_channels: int) -> list[nn.Module]:
    """Build the convolutions for a 12-channel pitch feature image, the first with `stem_channels` outputs."""
    return [
        make_conv2d_block(12, stem_channels, (3, 4), (1, 2)),
        make_conv2d_block(stem_channels, 32, (4, 4), (2, 2)),
        Residual(make_conv2d_block(32, 32)),
        make_conv2d_block(32, 48, (3, 4), (1, 2)),
        Residual(make_conv2d_block(48, 48)),
    ]


class PitchFrontend(nn.Module):
    """Three CNN branches, one for each feature image of `pitch_features`.

    They are pretrained on pairs of genuine and resynthesized speech without splices, so their classifiers score the
    voice alone, which is the only cue in a clip that is generated throughout. They start out frozen.
    """

    BRANCH_COUNT = 3
    out_channels = BRANCH_COUNT * BRANCH_CHANNELS

    def __init__(self) -> None:
        super().__init__()
        self.low = _Branch(12 * 48, *_make_pitch_branch_layers(16))
        self.cycles = _Branch(8 * 48, *_make_pitch_branch_layers(24))
        self.middle = _Branch(
            12 * 40,
            make_conv2d_block(7, 16, (2, 4), (2, 2)),
            make_conv2d_block(16, 32, (3, 4), (1, 2)),
            make_conv2d_block(32, 40, (3, 4), (1, 2)),
            Residual(make_conv2d_block(40, 40)),
            nn.AvgPool2d((1, 2)),
        )
        self.context = nn.ModuleList(
            Residual(make_conv1d_block(BRANCH_CHANNELS, BRANCH_CHANNELS, 3, 2)) for _ in range(self.BRANCH_COUNT)
        )
        self.classifiers = nn.Conv1d(self.out_channels, self.BRANCH_COUNT, 1, groups=self.BRANCH_COUNT)

    def forward(self, speech: SpeechFeatures) -> Tensor:
        """Map the shared features of a batch to (batch, 192, frames at 50 Hz)."""
        chirp_image, chirp_rates = pitch_features.compute_fan_chirp_image(speech.low_band, speech.low_band_image)
        features = (
            self.low(chirp_image),
            self.middle(pitch_features.compute_dechirped_image(speech.waveforms, chirp_rates)),
            self.cycles(
                pitch_features.compute_pitch_synchronous_image(speech.low_band, speech.f0_hz, speech.periodicity)
            ),
        )
        return torch.cat([context(x) for context, x in zip(self.context, features, strict=True)], 1)


class FaceFrontend(nn.Module):
    """A per-frame CNN over the maps of `FaceMapExtractor`.

    Texture and motion enter unchanged, so that regions of a face can be compared with each other. Colour, texture and
    temporal change also enter minus their median over the clip, which exposes frames that differ from the rest.
    """

    out_channels = 96
    _ABSOLUTE_CHANNELS = slice(face_features.DETAIL_CHANNELS.start, face_features.MAP_CHANNEL_COUNT)
    _RELATIVE_CHANNELS = slice(0, face_features.CHANGE_CHANNELS.stop)
    _ABSOLUTE_CHANNEL_COUNT = _ABSOLUTE_CHANNELS.stop - _ABSOLUTE_CHANNELS.start
    _IN_CHANNELS = _ABSOLUTE_CHANNEL_COUNT + _RELATIVE_CHANNELS.stop

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            make_conv2d_block(self._IN_CHANNELS, 24, (2, 2), (2, 2)),
            make_conv2d_block(24, 32, (3, 3), (2, 2)),
            Residual(make_conv2d_block(32, 32)),
            make_conv2d_block(32, 48, (3, 3), (2, 2)),
            nn.Dropout(0.1),
        )
        self.project = make_conv1d_block(16 * 48, self.out_channels, 1)

    def forward(self, maps: Tensor) -> Tensor:
        """Map int8 `maps` (batch, frames, 32, 32, 15) to (batch, 96, frames)."""
        batch_size, frame_count = maps.shape[:2]
        with torch.no_grad():
            stride = max(1, frame_count // _MEDIAN_FACE_FRAMES)
            median = maps[:, ::stride, ..., self._RELATIVE_CHANNELS].median(1, keepdim=True).values
            image = torch.empty((*maps.shape[:-1], self._IN_CHANNELS), device=maps.device)
            image[..., : self._ABSOLUTE_CHANNEL_COUNT] = maps[..., self._ABSOLUTE_CHANNELS]
            image[..., self._ABSOLUTE_CHANNEL_COUNT :] = maps[..., self._RELATIVE_CHANNELS]
            image -= F.pad(median.float(), (self._ABSOLUTE_CHANNEL_COUNT, 0))
        features = self.layers(image.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.project(features.reshape(batch_size, frame_count, -1).mT)
