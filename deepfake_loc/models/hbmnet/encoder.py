"""The Audio-Visual Feature Encoder after its front ends (Fig. 1b). Sequences are (batch, channels, frames)."""

from torch import Tensor, nn
from torch.nn import functional as F

from deepfake_loc.models.config import HBMNetConfig
from deepfake_loc.models.layers import make_conv1d_block, make_mlp

_TCN_BLOCK_COUNT = 5
_MLP_RATIO = 4


class TCN(nn.Module):
    """The visual encoder's temporal convolutional network: residual depthwise-separable blocks and a projection."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(in_channels, in_channels, 3, padding=1, groups=in_channels, bias=False),
                nn.BatchNorm1d(in_channels),
                nn.PReLU(),
                nn.Conv1d(in_channels, in_channels, 1, bias=False),
            )
            for _ in range(_TCN_BLOCK_COUNT)
        )
        self.reduce = nn.Sequential(
            make_conv1d_block(in_channels, 2 * out_channels, 5), nn.Conv1d(2 * out_channels, out_channels, 1)
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Map (batch, `in_channels`, frames) to (batch, `out_channels`, frames), zero where `mask` is 0."""
        for block in self.blocks:
            x = x + block(x * mask)
        return self.reduce(x * mask) * mask


class AttentionLayer(nn.Module):
    """A post-norm transformer layer without positional encoding."""

    def __init__(self, channels: int, config: HBMNetConfig) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(channels, config.heads, config.dropout, batch_first=True)
        self.feed_forward = make_mlp(channels, _MLP_RATIO * channels, channels)
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(2))
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, source: Tensor, query: Tensor, mask: Tensor) -> Tensor:
        """Attend from `query` to `source`, which gives the keys, the values and the residual.

        `source`, `query` and the result are (batch, channels, frames), and `mask` is (batch, 1, frames).
        """
        x = source.mT
        # Passing this as key_padding_mask would make torch import sympy, which takes a second.
        is_padding = (mask == 0).repeat_interleave(self.attention.num_heads, 0).expand(-1, x.shape[1], -1)
        attended, _ = self.attention(query.mT, x, x, attn_mask=is_padding, need_weights=False)
        x = self.norms[0](x + self.dropout(attended))
        x = self.norms[1](x + self.dropout(self.feed_forward(x)))
        return x.mT * mask


class CrossAttention(nn.Module):
    """The AV and VA blocks: each modality is the query for the other."""

    def __init__(self, config: HBMNetConfig) -> None:
        super().__init__()
        self.av = AttentionLayer(config.width, config)
        self.va = AttentionLayer(config.width, config)

    def forward(self, audio: Tensor, visual: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Map F^a and F^v to F^av and F^va, each (batch, channels, frames)."""
        return self.av(audio, visual, mask), self.va(visual, audio, mask)


def compute_normalized_distance(audio: Tensor, visual: Tensor) -> Tensor:
    """Return the L2 distance (batch, 1, frames) between the L2-normalized features of each frame: a term of eq. 3."""
    difference = F.normalize(audio, dim=1) - F.normalize(visual, dim=1)
    return (difference.square().sum(1, keepdim=True) + 1e-8).sqrt()
