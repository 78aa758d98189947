"""The Coarse Proposal Generator (CPG): a confidence for every span of up to L frames (Fig. 1c, top)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from deepfake_loc.models.config import HBMNetConfig

_CONTEXT_FRACTION = 0.5  # of a span's length, sampled on either side of it
_PRIOR_LOGIT = -2  # most cells match no fake


def make_valid_cell_mask(mask: Tensor, durations: int) -> Tensor:
    """Turn a frame `mask` (batch, 1, frames) into a boundary map mask (batch, `durations`, frames).

    Cell [d, i] is 1 if its span, frames i to i + d, lies inside the clip.
    """
    return F.pad(mask[:, 0], (0, durations - 1)).unfold(1, mask.shape[-1], 1)


class BoundaryMatching(nn.Module):
    """BMN's layer (Lin et al., 2019): samples N points from each span and its context, and collapses them linearly.

    Sampling and the convolution are both linear, so the convolution is applied first, once for each of the N
    points, and each cell then sums 2N rows of the result. That equals BMN's dense mask, in time and memory
    linear in the number of frames.
    """

    frame_offsets: Tensor  # (L, N, 2): the two frames around each sample point, relative to the span's start
    interpolation_weights: Tensor  # (L, N, 2)

    def __init__(self, in_channels: int, out_channels: int, durations: int, sample_count: int) -> None:
        super().__init__()
        self.collapse = nn.Conv1d(in_channels, sample_count * out_channels, 1, bias=False)
        self.bias = nn.Parameter(torch.zeros(out_channels))
        relative_positions = torch.linspace(-_CONTEXT_FRACTION, 1 + _CONTEXT_FRACTION, sample_count)
        # Frame i covers [i, i + 1), so its feature is located at i + 0.5.
        positions = torch.arange(1, durations + 1)[:, None] * relative_positions - 0.5
        fractions = positions - positions.floor()
        self.register_buffer("frame_offsets", positions.floor().long()[..., None] + torch.arange(2), persistent=False)
        self.register_buffer("interpolation_weights", torch.stack([1 - fractions, fractions], -1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, `in_channels`, frames) to (batch, `out_channels`, L, frames). Outside the clip, `x` is zero."""
        batch_size, _, frame_count = x.shape
        durations, sample_count, _ = self.frame_offsets.shape
        padding = 2 * durations
        projected = F.pad(self.collapse(x).float(), (padding, padding)).unflatten(1, (sample_count, -1))
        # One row for each sample point and frame, holding the whole batch.
        table = projected.permute(1, 3, 0, 2).flatten(2).flatten(0, 1)
        first_rows = padding + projected.shape[-1] * torch.arange(sample_count, device=x.device)[:, None]
        rows = (self.frame_offsets + first_rows).view(durations, 1, -1)
        rows = rows + torch.arange(frame_count, device=x.device)[:, None]
        weights = self.interpolation_weights.view(durations, 1, -1).expand_as(rows)
        cells = F.embedding_bag(rows.flatten(0, 1), table, per_sample_weights=weights.flatten(0, 1), mode="sum")
        return (cells.view(durations, frame_count, batch_size, -1) + self.bias).permute(2, 3, 0, 1)


class CoarseProposalGenerator(nn.Module):
    """Boundary matching followed by 2D convolutions over the map."""

    def __init__(self, in_channels: int, config: HBMNetConfig) -> None:
        super().__init__()
        matching_channels, hidden_channels = config.map_widths
        self.durations = config.durations
        self.match = BoundaryMatching(in_channels, matching_channels, config.durations, config.samples)
        self.reduce = nn.Conv2d(matching_channels, hidden_channels, 1)
        self.context = nn.Conv2d(hidden_channels, hidden_channels, 3, padding=1)
        self.out = nn.Conv2d(hidden_channels, 1, 1)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Map (batch, channels, frames) to the boundary map M' (batch, L, frames), 0 in cells past the clip's end."""
        cell_mask = make_valid_cell_mask(mask, self.durations)
        cells = F.relu(self.match(x * mask)).contiguous(memory_format=torch.channels_last)
        cells = F.relu(self.reduce(cells)) * cell_mask[:, None]
        cells = F.relu(self.context(cells))
        return torch.sigmoid(self.out(cells)[:, 0].float() + _PRIOR_LOGIT) * cell_mask
