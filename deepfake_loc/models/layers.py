"""Layers and masking functions that both models use.

Sequences are (batch, channels, frames). A mask is (batch, 1, frames): 1 on a clip's frames and 0 on the padding after
them. Padding is zeroed before each convolution, so in evaluation mode a clip's output does not depend on its batch.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_BATCH_NORMS = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d


def make_frame_mask(lengths: Tensor, frame_count: int) -> Tensor:
    """Return the float mask (batch, 1, `frame_count`) for clips of `lengths` (batch,) frames."""
    return (torch.arange(frame_count, device=lengths.device) < lengths[:, None, None]).float()


def compute_masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """Average `x` (batch, channels, frames) over the frames where `mask` is 1, to (batch, channels, 1)."""
    return (x * mask).sum(-1, keepdim=True) / mask.sum(-1, keepdim=True)


def reverse_frames(x: Tensor, mask: Tensor) -> Tensor:
    """Reverse the frames of each clip in `x` (batch, channels, frames), leaving its padding at the end."""
    lengths = mask.sum(-1, keepdim=True).long()
    indices = torch.arange(x.shape[-1], device=x.device)
    reversed_indices = torch.where(indices < lengths, lengths - 1 - indices, indices)
    return x.gather(-1, reversed_indices.expand_as(x))


def run_frontend(
    frontend: nn.Module, inputs: Tensor, lengths: Tensor, frame_count: int, backward: bool = False
) -> Tensor:
    """Run `frontend` on a padded batch without letting it read the padding.

    Front ends compute statistics over a whole clip, such as its level and its median face, which padding would change.
    So clips run in groups of equal length. While the front end trains a batch norm, which needs the statistics of the
    whole batch, they run together instead, each repeated to fill its padding.

    Args:
        frontend: Maps (batch, time, ...) to (batch, channels, frames).
        inputs: (batch, time, ...), where time counts samples or video frames.
        lengths: (batch,), the unpadded length of each clip along the time axis.
        frame_count: The number of output frames for an input that has no padding.
        backward: Whether each clip is reversed in time first.

    Returns:
        (batch, channels, `frame_count`), zero on padding.
    """

    def encode(clips: Tensor) -> Tensor:
        return frontend(clips.flip(1) if backward else clips)

    padded_length = inputs.shape[1]
    if bool((lengths == padded_length).all()):
        return encode(inputs)

    if any(isinstance(module, _BATCH_NORMS) and module.training for module in frontend.modules()):
        indices = torch.arange(padded_length, device=inputs.device) % lengths[:, None]
        if backward:
            indices = lengths[:, None] - 1 - indices
        repeated = inputs[torch.arange(len(inputs), device=inputs.device)[:, None], indices]
        features = frontend(repeated)
        return features * make_frame_mask(lengths * frame_count // padded_length, frame_count).to(features.dtype)

    groups = [(lengths == length).nonzero()[:, 0] for length in lengths.unique()]
    group_features = [encode(inputs[rows, : int(lengths[rows[0]])]) for rows in groups]
    features = torch.cat([F.pad(x, (0, frame_count - x.shape[-1])) for x in group_features])
    return features[torch.cat(groups).argsort()]


def make_conv2d_block(
    in_channels: int, out_channels: int, kernel_size: tuple[int, int] = (3, 3), stride: tuple[int, int] = (1, 1)
) -> nn.Module:
    """Build a 2D convolution, batch norm and ReLU, padded so that each axis shrinks by exactly its `stride`."""
    padding = (kernel_size[0] - stride[0] + 1) // 2, (kernel_size[1] - stride[1] + 1) // 2
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def make_conv1d_block(in_channels: int, out_channels: int, kernel_size: int = 3, dilation: int = 1) -> nn.Module:
    """Build a 1D convolution, batch norm and ReLU that keep the number of frames. `kernel_size` is odd."""
    padding = dilation * (kernel_size // 2)
    convolution = nn.Conv1d(in_channels, out_channels, kernel_size, padding=padding, dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm1d(out_channels), nn.ReLU(inplace=True))


def make_mlp(in_features: int, hidden_features: int, out_features: int) -> nn.Module:
    """Build two linear layers with a GELU between them."""
    return nn.Sequential(nn.Linear(in_features, hidden_features), nn.GELU(), nn.Linear(hidden_features, out_features))


def fuse_batch_norms[Network: nn.Module](network: Network) -> Network:
    """Fold each batch norm into the convolution before it, in place. `network` can then only run inference."""
    for block in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index, (layer, next_layer) in enumerate(pairwise(list(block))):
            if isinstance(layer, nn.Conv1d | nn.Conv2d) and isinstance(next_layer, nn.BatchNorm1d | nn.BatchNorm2d):
                block[index] = nn.utils.fuse_conv_bn_eval(layer, next_layer)
                block[index + 1] = nn.Identity()
    return network


class Residual(nn.Module):
    """Adds the output of `body` to its input."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class TemporalContext(nn.Module):
    """Joins each frame's features with their offset from the clip's mean, then applies dilated residual convolutions.

    The offset exposes a few faked words, which differ from the rest of their clip. The raw features are kept for a
    clip that is generated throughout.
    """

    def __init__(self, in_channels: int, out_channels: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.mix = make_conv1d_block(2 * in_channels, out_channels, 1)
        self.blocks = nn.ModuleList(make_conv1d_block(out_channels, out_channels, 3, step) for step in dilations)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Map (batch, `in_channels`, frames) to (batch, `out_channels`, frames), zero where `mask` is 0."""
        x = self.mix(torch.cat([x, x - compute_masked_mean(x, mask)], 1))
        for block in self.blocks:
            x = x + block(x * mask)
        return x * mask
