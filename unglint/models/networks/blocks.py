"""Layers that several networks use."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Conv(nn.Sequential):
    """Convolution, batch normalisation and an activation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        groups: int = 1,
        activation: type[nn.Module] = nn.SiLU,
    ) -> None:
        padding = (kernel_size - 1) // 2
        convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(out_channels), activation())


def upsample_features(features: Tensor) -> Tensor:
    """Double the height and width by nearest-neighbour interpolation."""
    return functional.interpolate(features, scale_factor=2.0, mode="nearest")


def flatten_grids(grids: list[Tensor]) -> Tensor:
    """Concatenate one (batch, values, height, width) grid per level into (batch, values, cells)."""
    return torch.cat([grid.flatten(2) for grid in grids], dim=2)
