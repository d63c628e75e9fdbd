"""Published attention, upsampling and edge-enhancement modules. Each preserves its input's channel count."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unglint.models.networks.blocks import Conv


def _build_depthwise_conv(channels: int, kernel_size: int) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)


class _SpatialGate(nn.Conv2d):
    """A weight for each position, computed from the mean and the maximum over the channels."""

    def __init__(self, kernel_size: int) -> None:
        super().__init__(2, 1, kernel_size, padding=kernel_size // 2)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(torch.cat([features.mean(1, True), features.amax(1, True)], dim=1)).sigmoid()


class Cbam(nn.Module):
    """The convolutional block attention module (Woo et al., 2018)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(8, channels // 16)
        self.channels = nn.Sequential(
            nn.Conv2d(channels, hidden_channels, 1), nn.ReLU(), nn.Conv2d(hidden_channels, channels, 1)
        )
        self.places = _SpatialGate(7)

    def forward(self, features: Tensor) -> Tensor:
        """Apply channel attention, then spatial attention."""
        channel_logits = self.channels(features.mean((2, 3), True)) + self.channels(features.amax((2, 3), True))
        features = features * channel_logits.sigmoid()
        output: Tensor = features * self.places(features)
        return output


class CoordinateAttention(nn.Module):
    """Coordinate attention (Hou et al., 2021)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(8, channels // 32)
        self.shared = Conv(channels, hidden_channels, activation=nn.Hardswish)
        self.rows = nn.Conv2d(hidden_channels, channels, 1)
        self.columns = nn.Conv2d(hidden_channels, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Weight each row and each column of each channel."""
        height = features.shape[2]
        pooled = self.shared(torch.cat([features.mean(3, True), features.mean(2, True).transpose(2, 3)], dim=2))
        row_logits = self.rows(pooled[:, :, :height])
        column_logits = self.columns(pooled[:, :, height:]).transpose(2, 3)
        output: Tensor = features * row_logits.sigmoid() * column_logits.sigmoid()
        return output


class Carafe(nn.Module):
    """Content-aware upsampling (Wang et al., 2019)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = min(64, channels)
        self.kernels = nn.Sequential(Conv(channels, hidden_channels), nn.Conv2d(hidden_channels, 25 * 4, 3, padding=1))

    def forward(self, features: Tensor) -> Tensor:
        """Double the height and width, using a 5x5 kernel predicted for each output pixel."""
        batch_size, channels, height, width = features.shape
        kernels = self.kernels(features).permute(0, 2, 3, 1).reshape(-1, 4, 25).softmax(2)
        padded = functional.pad(features, (2, 2, 2, 2)).permute(0, 2, 3, 1)
        row_windows = torch.stack([padded[:, :, x : x + width] for x in range(5)], dim=3)
        windows = torch.cat([row_windows[:, y : y + height] for y in range(5)], dim=3).reshape(-1, 25, channels)
        subpixels: Tensor = (kernels @ windows).reshape(batch_size, height, width, 2, 2, channels)
        return subpixels.permute(0, 5, 1, 3, 2, 4).reshape(batch_size, channels, 2 * height, 2 * width)


class PositionAttention(nn.Module):
    """The attention layer of C2PSA, with a depthwise convolution as its positional encoding."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_count = max(1, channels // 64)
        self.project = Conv(channels, 2 * channels, activation=nn.Identity)
        self.mix = Conv(channels, channels, activation=nn.Identity)
        self.position = Conv(channels, channels, 3, groups=channels, activation=nn.Identity)

    def forward(self, features: Tensor) -> Tensor:
        """Apply multi-head self-attention over all positions."""
        key_channels = features.shape[1] // self.head_count // 2
        projections = self.project(features).flatten(2).unflatten(1, (self.head_count, -1))
        query, key, value = projections.split([key_channels, key_channels, 2 * key_channels], dim=2)
        weights = (query.transpose(2, 3) * key_channels**-0.5 @ key).softmax(3)
        attended = (value @ weights.transpose(2, 3)).reshape(features.shape)
        output: Tensor = self.mix(attended + self.position(value.reshape(features.shape)))
        return output


class FocalModulation(nn.Module):
    """Focal modulation (Yang et al., 2022)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(channels, 2 * channels + 3, 1)
        self.ranges = nn.ModuleList(
            nn.Sequential(_build_depthwise_conv(channels, kernel_size), nn.GELU("tanh")) for kernel_size in (3, 5)
        )
        self.modulator = nn.Conv2d(channels, channels, 1)
        self.mix = Conv(channels, channels, activation=nn.Identity)

    def forward(self, features: Tensor) -> Tensor:
        """Modulate each position by gated context from two local ranges and from the entire image."""
        query, context, *gates = self.project(features).split([features.shape[1]] * 2 + [1] * 3, dim=1)
        context_sum = 0
        for layer, gate in zip(self.ranges, gates, strict=False):
            context = layer(context)
            context_sum = context_sum + context * gate
        context_sum = context_sum + functional.gelu(context.mean((2, 3), True), approximate="tanh") * gates[-1]
        output: Tensor = self.mix(query * self.modulator(context_sum))
        return output


class _EdgeEnhancer(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weigh = Conv(channels, channels, activation=nn.Sigmoid)

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = features + self.weigh(features - functional.avg_pool2d(features, 3, 1, 1))
        return output


class EdgeSelection(nn.Module):
    """Multi-scale edge information selection (MSIS).

    The paper pools to fixed grids, whose scale would depend on the image size. This module uses fixed window sizes.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        branch_channels = channels // 4
        merged_channels = 2 * channels
        self.local = Conv(channels, channels, 3, groups=2)
        self.scales = nn.ModuleList(
            nn.Sequential(
                nn.AvgPool2d(window_size, 1, window_size // 2),
                Conv(channels, branch_channels),
                Conv(branch_channels, branch_channels, 3, groups=branch_channels),
                _EdgeEnhancer(branch_channels),
            )
            for window_size in (3, 5, 7, 9)
        )
        self.structure = nn.Sequential(
            _build_depthwise_conv(merged_channels, 5), _build_depthwise_conv(merged_channels, 7)
        )
        self.detail = _build_depthwise_conv(merged_channels, 3)
        self.gate = _SpatialGate(1)
        self.contrast = nn.Parameter(torch.zeros(merged_channels, 1, 1))
        self.keep = nn.Parameter(torch.ones(merged_channels, 1, 1))
        self.join = Conv(merged_channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        """Enhance edges at several scales, then select among them spatially and across channels."""
        edges = torch.cat([self.local(features), *(branch(features) for branch in self.scales)], dim=1)
        selected = self.structure(edges) * self.gate(edges) + self.detail(edges)
        output: Tensor = self.join(selected * (self.contrast * (selected - selected.mean((2, 3), True)) + self.keep))
        return output
