"""The residual block of the feature encoder and of the PRN."""

from torch import Tensor, nn
from torch.nn import functional as F


class ResidualBlock(nn.Module):
    """Two pre-activated 2x3 convolutions: the first also reads the previous frame, and the second the next."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.BatchNorm2d(in_channels), nn.BatchNorm2d(out_channels)])
        self.causal_conv = nn.Conv2d(in_channels, out_channels, (2, 3), padding=1, bias=False)
        self.anticausal_conv = nn.Conv2d(out_channels, out_channels, (2, 3), padding=1)
        self.shortcut = (
            nn.Identity() if in_channels == out_channels else nn.Conv2d(in_channels, out_channels, (1, 3), 1, (0, 1))
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Map (batch, `in_channels`, frames, bins) to `out_channels`. `mask` broadcasts to (batch, 1, frames, 1)."""
        hidden = self.causal_conv(F.selu(self.norms[0](x)) * mask)[:, :, :-1]
        hidden = self.anticausal_conv(F.selu(self.norms[1](hidden)) * mask)[:, :, 1:]
        return self.shortcut(x) + hidden
