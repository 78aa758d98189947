"""SMDAM: detects boundaries by local attention over frames and over frame differences, at several scales."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from deepfake_loc.models.config import T3TracerConfig

_MASKED_LOGIT = -1e4  # finite, since a padding frame may have no valid neighbour


class LocalAttention(nn.Module):
    """Eq. 7, with a residual and a learned position bias: each frame attends to the `window_size` frames around it."""

    def __init__(self, width: int, window_size: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 3 * width)
        self.position_bias = nn.Parameter(torch.zeros(window_size))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Map (batch, frames, width) to the same shape, attending only where `mask` (batch, 1, frames) is 1."""
        _, frame_count, width = x.shape
        window_size = len(self.position_bias)
        radius = window_size // 2
        queries, keys, values = self.project(x).chunk(3, -1)
        keys = F.pad(keys, (0, 0, radius, radius))
        values = F.pad(values, (0, 0, radius, radius))
        shifts = [slice(offset, offset + frame_count) for offset in range(window_size)]
        similarities = torch.stack([(queries * keys[:, shift]).sum(-1) for shift in shifts], -1)
        window_mask = F.pad(mask[:, 0], (radius, radius)).unfold(1, window_size, 1)
        logits = (similarities / width**0.5 + self.position_bias).masked_fill(window_mask == 0, _MASKED_LOGIT)
        weights = logits.softmax(-1)
        for offset, shift in enumerate(shifts):
            x = x + weights[..., offset, None] * values[:, shift]
        return x


class DiscrepancyScale(nn.Module):
    """One scale of SMDAM: attention over frames and over their differences, in windows of `window_size` frames."""

    def __init__(self, config: T3TracerConfig, window_size: int) -> None:
        super().__init__()
        width = config.width
        self.frame_attention = LocalAttention(width, window_size) if config.branches != "differences" else None
        self.difference_attention = LocalAttention(width, window_size) if config.branches != "frames" else None
        self.gate = nn.Linear(2 * width, width) if config.branches == "both" else None

    def forward(self, x: Tensor, differences: Tensor, mask: Tensor) -> Tensor:
        """Attend over `x` and `differences`, each (batch, frames, width), and fuse the two by the gate of eq. 9."""
        branches = (self.frame_attention, x), (self.difference_attention, differences)
        outputs = [attention(sequence, mask) for attention, sequence in branches if attention]
        if not self.gate:
            return outputs[0]
        frame_output, difference_output = outputs
        difference_weight = self.gate(torch.cat(outputs, -1)).sigmoid()
        return frame_output + difference_weight * (difference_output - frame_output)


class SMDAM(nn.Module):
    """The Segment-level Multi-scale Discrepancy-Aware Module, with a scale for each of `config.scales`."""

    def __init__(self, config: T3TracerConfig) -> None:
        super().__init__()
        self.scales = nn.ModuleList(DiscrepancyScale(config, window_size) for window_size in config.scales)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Map (batch, frames, width) to each scale's boundary features (scales, batch, frames, width)."""
        differences = F.pad(x.diff(dim=1) * mask.mT[:, 1:], (0, 0, 0, 1))  # eq. 8; zero at the last frame
        return torch.stack([scale(x, differences, mask) for scale in self.scales])
