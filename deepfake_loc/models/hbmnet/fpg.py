"""The Fine-grained Probabilities Generator (FPG): start, end and content for every frame (Fig. 1c, bottom)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from deepfake_loc.models.layers import make_conv1d_block

# Indices of the three curves. Start marks a fake's first frame, end its last, and content all of its frames.
START_INDEX, END_INDEX, CONTENT_INDEX = range(3)
CURVE_NAMES = ("start", "end", "content")
_PRIOR_LOGIT = -2  # most frames are genuine


def _downsample_frames(x: Tensor) -> Tensor:
    """Halve the frame rate of (batch, channels, frames) by max pooling."""
    return F.max_pool1d(x, 2, ceil_mode=True)


class NestedUNet(nn.Module):
    """UNet++ (Zhou et al., 2018) with two poolings. Node "ij" is the jth node at 1 / 2^i of the frame rate."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        node_in_channels = {
            "00": in_channels,
            "10": channels,
            "20": channels,
            "01": 2 * channels,
            "11": 2 * channels,
            "02": 3 * channels,
        }
        self.nodes = nn.ModuleDict({name: make_conv1d_block(size, channels) for name, size in node_in_channels.items()})
        self.out = nn.Conv1d(3 * channels, len(CURVE_NAMES), 1)
        nn.init.constant_(self.out.bias, _PRIOR_LOGIT)  # type: ignore[arg-type]

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Map (batch, `in_channels`, frames) to start, end and content logits (batch, 3, frames)."""
        level_masks = [mask, _downsample_frames(mask), _downsample_frames(_downsample_frames(mask))]

        def run_node(name: str, *skips: Tensor, lower: Tensor | None = None) -> Tensor:
            """Run node `name` on `skips` from its own level and, upsampled, on `lower` from the next level."""
            level_mask = level_masks[int(name[0])]
            upsampled = [] if lower is None else [lower.repeat_interleave(2, -1)[..., : level_mask.shape[-1]]]
            return self.nodes[name](torch.cat([*skips, *upsampled], 1) * level_mask) * level_mask

        x00 = run_node("00", x)
        x10 = run_node("10", _downsample_frames(x00))
        x01 = run_node("01", x00, lower=x10)
        x20 = run_node("20", _downsample_frames(x10))
        x11 = run_node("11", x10, lower=x20)
        x02 = run_node("02", x00, x01, lower=x11)
        return self.out(torch.cat([x00, x01, x02], 1))
