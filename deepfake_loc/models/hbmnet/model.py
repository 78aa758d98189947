"""A stem of HBMNet: the main stem takes both modalities, and each auxiliary branch takes one."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from deepfake_loc.models.config import HBMNetConfig
from deepfake_loc.models.hbmnet.cpg import CoarseProposalGenerator, make_valid_cell_mask
from deepfake_loc.models.hbmnet.encoder import AttentionLayer, CrossAttention, compute_normalized_distance
from deepfake_loc.models.hbmnet.fpg import CONTENT_INDEX, CURVE_NAMES, END_INDEX, START_INDEX, NestedUNet
from deepfake_loc.models.layers import reverse_frames


@dataclass(frozen=True)
class StemOutput:
    """A stem's outputs, all in forward time.

    A leading axis of 2 holds the forward pass and the backward pass. Without `bidirectional` it holds the forward pass
    twice, so a sum over passes must take only the first `HBMNetConfig.pass_count`.
    """

    frame_logits: Tensor  # (2, batch, frames): P^f
    fine_logits: Tensor  # (2, batch, 3, frames): the FPG's start, end and content
    boundary_map: Tensor  # (batch, L, frames): M'
    distance: Tensor | None  # (batch, frames): d_t of eq. 3; only the main stem has it

    @property
    def curves(self) -> Tensor:
        """Start, end and content probabilities (batch, 3, frames): the geometric mean of the two passes (eq. 8)."""
        return F.logsigmoid(self.fine_logits).mean(0).exp()


class Stem(nn.Module):
    """Fusion, the frame classifier, the CPG and the FPG, for `modality_count` (1 or 2) encoded modalities."""

    def __init__(self, config: HBMNetConfig, modality_count: int) -> None:
        super().__init__()
        channels = modality_count * config.width
        uses_attention = config.fusion == "attention"
        self.config = config
        self.cross = CrossAttention(config) if uses_attention and modality_count == 2 else None
        self.fuse = AttentionLayer(channels, config) if uses_attention else None
        self.classify = nn.Conv1d(channels, 1, 1)
        self.cpg = CoarseProposalGenerator(channels + 1, config) if config.cpg else None
        self.fpg = NestedUNet(channels + 1, config.unet_width) if config.fpg else None

    def forward(self, *encoded: Tensor, mask: Tensor) -> StemOutput:
        """Run the stem on each modality's features (2 * batch, channels, frames): forward, then backward passes.

        `mask` is (batch, 1, frames). The output of a generator that is switched off is 0.5 throughout.
        """
        config = self.config
        batch_size = len(mask)
        pass_mask = mask.repeat(config.pass_count, 1, 1)
        encoded = tuple(x[: len(pass_mask)] for x in encoded)
        if self.cross:
            encoded = self.cross(*encoded, pass_mask)
        features = torch.cat(encoded, 1)
        if self.fuse:
            features = self.fuse(features, features, pass_mask)
        frame_logits = self.classify(features).float()
        features = torch.cat([features, frame_logits.sigmoid()], 1)

        generators = "both" if self.training else config.inference
        if self.fpg and generators != "cpg":
            fine_logits = self.fpg(features, pass_mask).float()
        else:
            fine_logits = torch.zeros_like(pass_mask).expand(-1, len(CURVE_NAMES), -1)
        if not config.content:
            fine_logits = F.pad(fine_logits[:, :CONTENT_INDEX], (0, 0, 0, 1))
        if self.cpg and generators != "fpg":
            boundary_map = self.cpg(features[:batch_size], mask)
        else:
            boundary_map = 0.5 * make_valid_cell_mask(mask, config.durations)

        def stack_passes(x: Tensor) -> Tensor:
            """Turn (passes * batch, channels, frames) into (2, batch, channels, frames) in forward time."""
            return torch.stack([x[:batch_size], reverse_frames(x[batch_size:], mask) if config.bidirectional else x])

        # The backward pass meets a segment's end first, so its start and end curves are swapped.
        backward_logits = fine_logits[batch_size:, [END_INDEX, START_INDEX, CONTENT_INDEX]]
        distance = None
        if len(encoded) == 2:
            distance = stack_passes(compute_normalized_distance(*encoded))[: config.pass_count].sum(0)[:, 0]
        return StemOutput(
            frame_logits=stack_passes(frame_logits)[:, :, 0],
            fine_logits=stack_passes(torch.cat([fine_logits[:batch_size], backward_logits])),
            boundary_map=boundary_map,
            distance=distance,
        )
