"""T3-Tracer after its front end (Fig. 2), at 50 frames a second."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from deepfake_loc.models.config import T3TracerConfig
from deepfake_loc.models.layers import make_mlp
from deepfake_loc.models.t3tracer.blocks import ResidualBlock
from deepfake_loc.models.t3tracer.fa_fam import AudioAggregation, FrameAggregation
from deepfake_loc.models.t3tracer.prn import ProposalRefiner
from deepfake_loc.models.t3tracer.smdam import SMDAM

_MAX_POSITION_OFFSET_FRAMES = 1000
_MAX_TIMESCALE = 10_000  # of the sinusoidal positional encoding
_BOUNDARY_PRIOR_LOGIT = -3  # few frames are boundaries


@dataclass(frozen=True)
class TracerOutput:
    """T3-Tracer's outputs before the PRN."""

    frame_logits: Tensor  # (batch, frames)
    scale_logits: Tensor  # (scales, batch, frames): the boundary logits at each of SMDAM's scales
    frame_features: Tensor  # (batch, frames, width): F_FA, the input of the contrastive loss
    fused_features: Tensor  # (batch, frames, width): F_ba, the input of the PRN

    @property
    def boundary_logits(self) -> Tensor:
        """The logits (batch, frames) that a frame is a segment's boundary: the mean over SMDAM's scales."""
        return self.scale_logits.mean(0)


class BoundaryAttention(nn.Module):
    """Eq. 10 to 12: cross-attention with frame features as queries and values, and boundary features as keys."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.feed_forward = make_mlp(width, 2 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, frame_features: Tensor, boundary_features: Tensor, mask: Tensor) -> Tensor:
        """Fuse two (batch, frames, width) sequences into one. `mask` is (batch, 1, frames)."""
        batch_size, frame_count, width = frame_features.shape
        device = frame_features.device
        positions = torch.arange(frame_count, device=device)[:, None]
        if self.training:  # a random offset also trains the positions beyond the length of the training clips
            positions = positions + torch.randint(_MAX_POSITION_OFFSET_FRAMES, (batch_size, 1, 1), device=device)
        angles = positions * _MAX_TIMESCALE ** (-torch.arange(0, width, 2, device=device) / width)
        positional_encoding = torch.cat([angles.sin(), angles.cos()], -1)
        positioned_features = frame_features + positional_encoding
        query = self.query(positioned_features)
        key = self.key(boundary_features + positional_encoding)
        value = self.value(positioned_features)
        x = self.norms[0](frame_features + F.scaled_dot_product_attention(query, key, value, attn_mask=mask > 0))
        return self.norms[1](x + self.feed_forward(x))


class T3Tracer(nn.Module):
    """The residual encoder, FA-FAM, SMDAM, their fusion and the PRN (`refiner`), which the caller runs separately."""

    def __init__(self, in_channels: int, config: T3TracerConfig, image_channels: int = 1) -> None:
        """Each frame's `in_channels` features are projected to `image_channels` channels of `config.bins` bins."""
        super().__init__()
        width = config.width
        encoded_features = config.channels[-1] * config.bins
        self.image_channels = image_channels
        self.scale_count = len(config.scales)
        self.project = nn.Linear(in_channels, image_channels * config.bins)
        self.blocks = nn.ModuleList(ResidualBlock(*sizes) for sizes in pairwise((image_channels, *config.channels)))
        self.norm = nn.BatchNorm2d(config.channels[-1])
        self.ffa = (
            FrameAggregation(config) if config.ffa else nn.Sequential(nn.Flatten(2), nn.Linear(encoded_features, width))
        )
        self.afa = AudioAggregation(config) if config.afa else None
        self.boundary_projection = nn.Linear(encoded_features, width) if config.smdam else None
        self.smdam = SMDAM(config) if config.smdam else None
        self.fuse = BoundaryAttention(width)
        self.frame_head = nn.Linear(width, 1)
        self.boundary_head = nn.Linear(width, 1) if config.smdam else None
        if self.boundary_head:
            nn.init.constant_(self.boundary_head.bias, _BOUNDARY_PRIOR_LOGIT)
        self.refiner = ProposalRefiner(config)

    def forward(self, features: Tensor, mask: Tensor) -> TracerOutput:
        """Run on the front end's `features` (batch, `in_channels`, frames). `mask` is (batch, 1, frames)."""
        image = self.project(features.mT).unflatten(2, (-1, self.image_channels)).permute(0, 3, 1, 2)
        for block in self.blocks:
            image = block(image, mask[..., None])
        encoded = self.norm(image).permute(0, 2, 3, 1)

        frame_features = self.ffa(encoded)
        if self.afa:
            frame_features = self.afa(frame_features, mask)

        if self.boundary_projection and self.smdam and self.boundary_head:
            scale_features = self.smdam(self.boundary_projection(encoded.flatten(2)), mask)
            boundary_features = scale_features.mean(0)
            scale_logits = self.boundary_head(scale_features)[..., 0]
        else:
            boundary_features = frame_features
            scale_logits = mask.new_zeros(self.scale_count, *frame_features.shape[:2])

        fused_features = self.fuse(frame_features, boundary_features, mask) * mask.mT
        frame_logits = self.frame_head(fused_features)[..., 0]
        return TracerOutput(frame_logits.float(), scale_logits.float(), frame_features.float(), fused_features)
