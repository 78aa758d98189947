"""The Proposal Refinement Network (PRN) of CFPRF: it verifies each run of fake frames and regresses its boundaries."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from deepfake_loc.intervals import find_runs
from deepfake_loc.models.config import DecodingConfig, T3TracerConfig
from deepfake_loc.models.t3tracer.blocks import ResidualBlock

_SAMPLE_COUNT = 16  # points sampled from a proposal and its context
_CONTEXT_FRACTION = 0.25  # of a proposal's length, on either side of it
_POOLED_SIZE = 7
_REFERENCE_LENGTH_FRAMES = 25  # centres the log length, which is an input of the heads
_OFFSET_SCALE = 0.1


def propose_coarse_spans(
    logits: np.ndarray,
    levels: tuple[float, ...] = DecodingConfig.coarse_logit_levels,
    min_frames: int = DecodingConfig.coarse_min_frames,
) -> np.ndarray:
    """Return the distinct runs (N, 2) of `min_frames` frames or more in which `logits` exceeds one of `levels`."""
    runs = {(start, end) for level in levels for start, end in find_runs(logits > level) if end - start >= min_frames}
    return np.array(sorted(runs), np.float32).reshape(-1, 2)


def encode_offsets(proposals: Tensor, target_spans: Tensor) -> Tensor:
    """Return the regression targets (N, 2) that move `proposals` (N, 2) onto `target_spans` (N, 2).

    They are the shift of the start in proposal lengths, and the log of the ratio of the lengths.
    """
    lengths = proposals.diff(dim=1)[:, 0]
    target_lengths = target_spans.diff(dim=1)[:, 0]
    return torch.stack([(target_spans[:, 0] - proposals[:, 0]) / lengths, torch.log(target_lengths / lengths)], 1)


def decode_offsets(proposals: Tensor, offsets: Tensor) -> Tensor:
    """Apply `offsets` (N, 2) to `proposals` (N, 2) and return the refined spans: the inverse of `encode_offsets`."""
    lengths = proposals.diff(dim=1)[:, 0]
    starts = proposals[:, 0] + offsets[:, 0] * lengths
    return torch.stack([starts, starts + lengths * offsets[:, 1].exp()], 1)


@dataclass(frozen=True)
class Refinement:
    """The PRN's output for N proposals."""

    logits: Tensor  # (N,): whether each matches a fake
    offsets: Tensor  # (N, 2): see `encode_offsets`


class ProposalRefiner(nn.Module):
    """The PRN: samples each proposal's features, and applies residual blocks and two heads."""

    def __init__(self, config: T3TracerConfig) -> None:
        super().__init__()
        hidden_channels, out_channels = config.refiner_channels
        width = config.refiner_width
        self.blocks = nn.ModuleList([ResidualBlock(1, hidden_channels), ResidualBlock(hidden_channels, out_channels)])
        self.hidden = nn.Sequential(
            nn.Linear(out_channels * _POOLED_SIZE**2 + 1, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )
        self.verify = nn.Linear(width, 1)
        self.regress = nn.Linear(width, 2)
        nn.init.zeros_(self.regress.weight)
        nn.init.zeros_(self.regress.bias)

    def forward(self, features: Tensor, batch_indices: Tensor, proposals: Tensor) -> Refinement:
        """Verify and refine `proposals` (N, 2), given in frames.

        `features` is (batch, frames, width), zero on padding, and `batch_indices` (N,) gives each proposal's clip.
        """
        lengths = proposals.diff(dim=1)
        steps = torch.linspace(-_CONTEXT_FRACTION, 1 + _CONTEXT_FRACTION, _SAMPLE_COUNT, device=features.device)
        padded = F.pad(features, (0, 0, 1, 1))
        # Frame i is centred on i + 0.5, and is row i + 1 of `padded`.
        positions = (proposals[:, :1] + steps * lengths + 0.5).clamp(0, features.shape[1] + 0.999)
        rows = positions.long()
        fractions = (positions - rows)[..., None]
        clips = batch_indices[:, None]
        x = ((1 - fractions) * padded[clips, rows] + fractions * padded[clips, rows + 1])[:, None]
        for block in self.blocks:
            x = block(x, x.new_ones(1))
        pooled = F.adaptive_avg_pool2d(x, _POOLED_SIZE).flatten(1)
        hidden = self.hidden(torch.cat([pooled, torch.log(lengths / _REFERENCE_LENGTH_FRAMES)], 1))
        return Refinement(self.verify(hidden)[:, 0], _OFFSET_SCALE * self.regress(hidden))
