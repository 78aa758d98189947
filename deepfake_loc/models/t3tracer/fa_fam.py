"""FA-FAM: feature aggregation within each frame (FFA), then over the whole clip (AFA)."""

import torch
from torch import Tensor, nn

from deepfake_loc.models.config import T3TracerConfig
from deepfake_loc.models.layers import make_mlp


class CoreAggregation(nn.Module):
    """Eq. 1 to 3: pools a frame's units, its channels or its bins, into cores and feeds them back to each unit."""

    def __init__(self, unit_features: int, config: T3TracerConfig) -> None:
        super().__init__()
        core_features = config.cores * config.core_width
        self.gate = nn.Linear(unit_features, 1) if config.anomaly_gate else None
        self.project = make_mlp(unit_features, unit_features, core_features)  # one slice of the output per core
        # The first layer of eq. 3's MLP, split so that the cores are projected once and not once for each unit.
        self.unit_projection = nn.Linear(unit_features, unit_features)
        self.core_projection = nn.Linear(core_features, unit_features, bias=False)
        self.out = nn.Sequential(nn.GELU(), nn.Linear(unit_features, unit_features))

    def forward(self, units: Tensor) -> Tensor:
        """Map (..., units, `unit_features`) to the same shape.

        Pooling is stochastic in training: each core value is drawn from one unit, by the softmax over the units. In
        evaluation mode it is the expectation of that draw.
        """
        gated_units = self.gate(units).sigmoid() * units if self.gate else units
        candidates = self.project(gated_units)
        probabilities = candidates.float().softmax(-2)
        if self.training:
            uniform = torch.rand_like(probabilities[..., :1, :])
            unit_indices = (probabilities.detach().cumsum(-2) < uniform).sum(-2, keepdim=True)
            cores = candidates.gather(-2, unit_indices.clamp(max=units.shape[-2] - 1))
        else:
            cores = (candidates * probabilities).sum(-2, keepdim=True)
        return units + self.out(self.unit_projection(units) + self.core_projection(cores))


class FrameAggregation(nn.Module):
    """FFA: cores over the channels and over the spectral bins, fused by a learned soft gate."""

    def __init__(self, config: T3TracerConfig) -> None:
        super().__init__()
        channels = config.channels[-1]
        self.channel_cores = CoreAggregation(config.bins, config)
        self.spectral_cores = CoreAggregation(channels, config)
        self.channel_projection = nn.Linear(channels * config.bins, config.width)
        self.spectral_projection = nn.Linear(channels * config.bins, config.width)
        self.gate = nn.Linear(2 * config.width, config.width) if config.gated_fusion else None

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, frames, bins, channels) to (batch, frames, width)."""
        channel_features = self.channel_projection(self.channel_cores(x.mT).flatten(2))
        spectral_features = self.spectral_projection(self.spectral_cores(x).flatten(2))
        if not self.gate:
            return channel_features + spectral_features
        channel_weight = self.gate(torch.cat([channel_features, spectral_features], -1)).sigmoid()
        return torch.lerp(spectral_features, channel_features, channel_weight)


class AudioAggregation(nn.Module):
    """AFA, eq. 4 to 6: each global core pools the clip with its own attention, and is fed back through a gate."""

    def __init__(self, config: T3TracerConfig) -> None:
        super().__init__()
        width = config.width
        core_features = 2 * config.core_width
        self.attention = make_mlp(width, width // 2, config.cores)
        self.project = make_mlp(width, width, core_features)
        self.mix = make_mlp(width + config.cores * core_features, width, 2 * width if config.gated_fusion else width)
        self.gate = nn.GLU() if config.gated_fusion else nn.Identity()

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Map (batch, frames, width) to the same shape, pooling the frames where `mask` (batch, 1, frames) is 1."""
        weights = self.attention(x).mT.masked_fill(mask == 0, -torch.inf).softmax(-1)
        cores = self.project(weights @ x).flatten(1)[:, None].expand(-1, x.shape[1], -1)
        return x + self.gate(self.mix(torch.cat([x, cores], -1)))
