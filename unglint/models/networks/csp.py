"""Cross-stage partial (CSP) blocks, and the backbone and neck that the YOLO family builds from them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from unglint.models.networks.blocks import Conv
from unglint.models.networks.network import Body

LayerFactory = Callable[[int], nn.Module]
"""Creates a layer with the given number of input and output channels."""


class Residual(nn.Sequential):
    """A sequence of layers with a skip connection."""

    def forward(self, features: Tensor) -> Tensor:
        """Add the output of the layers to their input."""
        output: Tensor = features + super().forward(features)  # type: ignore[no-untyped-call]
        return output


def build_bottleneck(
    channels: int, first_kernel_size: int = 1, expansion: float = 1.0, shortcut: bool = True
) -> nn.Module:
    """Build two convolutions with `channels * expansion` hidden channels, and a skip connection if `shortcut`."""
    hidden_channels = int(channels * expansion)
    container = Residual if shortcut else nn.Sequential
    return container(Conv(channels, hidden_channels, first_kernel_size), Conv(hidden_channels, channels, 3))


class C3(nn.Module):
    """A CSP block: half of the channels pass through the layer from `build_inner_layer`, and half bypass it."""

    def __init__(self, in_channels: int, out_channels: int, build_inner_layer: LayerFactory) -> None:
        super().__init__()
        hidden_channels = out_channels // 2
        self.through = nn.Sequential(Conv(in_channels, hidden_channels), build_inner_layer(hidden_channels))
        self.around = Conv(in_channels, hidden_channels)
        self.join = Conv(2 * hidden_channels, out_channels)

    def forward(self, features: Tensor) -> Tensor:
        """Concatenate both branches and project them to the output channels."""
        output: Tensor = self.join(torch.cat([self.through(features), self.around(features)], dim=1))
        return output


class ConcatChain(nn.Module):
    """A sequence of `units` whose intermediate outputs are all concatenated.

    With `bypass`, another `hidden_channels` channels go directly to the concatenation.
    """

    def __init__(
        self, in_channels: int, out_channels: int, hidden_channels: int, units: Sequence[nn.Module], bypass: bool
    ) -> None:
        super().__init__()
        projected_channels = 2 * hidden_channels if bypass else hidden_channels
        self.hidden_channels = hidden_channels
        self.enter = Conv(in_channels, projected_channels)
        self.units = nn.ModuleList(units)
        self.join = Conv(projected_channels + len(units) * hidden_channels, out_channels)

    def forward(self, features: Tensor) -> Tensor:
        """Apply the units in order and project the concatenation of their outputs."""
        unit_outputs = [self.enter(features)]
        for unit in self.units:
            unit_outputs.append(unit(unit_outputs[-1][:, -self.hidden_channels :]))
        output: Tensor = self.join(torch.cat(unit_outputs, dim=1))
        return output


def build_sppf(channels: int) -> nn.Module:
    """Build fast spatial pyramid pooling (SPPF): three consecutive 5x5 max-pooling layers."""
    return ConcatChain(channels, channels, channels // 2, [nn.MaxPool2d(5, 1, 2) for _ in range(3)], bypass=False)


class DenseBlock(nn.Module):
    """The inner layer of DC3. As in DenseNet, each layer receives the outputs of all preceding layers."""

    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        growth_rate = channels // 2
        layer_count = depth + 1
        self.layers = nn.ModuleList(
            nn.Sequential(Conv(channels + index * growth_rate, channels), Conv(channels, growth_rate, 3))
            for index in range(layer_count)
        )
        self.transition = Conv(channels + layer_count * growth_rate, channels)

    def forward(self, features: Tensor) -> Tensor:
        """Append each layer's output to the features, then project them back to the input channel count."""
        for layer in self.layers:
            features = torch.cat([features, layer(features)], dim=1)
        output: Tensor = self.transition(features)
        return output


class PathAggregation(Body):
    """A backbone of a stem and three stages, with a neck that has a top-down and then a bottom-up path.

    Each path has two steps. A top-down step applies `reduce`, `grow` (upsampling) and `top_down`. A bottom-up step
    applies `shrink` (downsampling) and `bottom_up`.
    """

    def __init__(
        self,
        stem: nn.Module,
        stages: Sequence[nn.Module],
        reduce: Sequence[nn.Module],
        grow: Sequence[nn.Module],
        top_down: Sequence[nn.Module],
        shrink: Sequence[nn.Module],
        bottom_up: Sequence[nn.Module],
    ) -> None:
        super().__init__()
        self.stem = stem
        self.stages = nn.ModuleList(stages)
        self.reduce = nn.ModuleList(reduce)
        self.grow = nn.ModuleList(grow)
        self.top_down = nn.ModuleList(top_down)
        self.shrink = nn.ModuleList(shrink)
        self.bottom_up = nn.ModuleList(bottom_up)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Compute the feature maps, finest first."""
        stage_outputs = [self.stem(images)]
        for stage in self.stages:
            stage_outputs.append(stage(stage_outputs[-1]))
        features = stage_outputs.pop()
        lateral_features = []
        for reduce, upsample, block in zip(self.reduce, self.grow, self.top_down, strict=True):
            lateral_features.append(reduce(features))
            features = block(torch.cat([upsample(lateral_features[-1]), stage_outputs.pop()], dim=1))
        outputs = [features]
        for downsample, block in zip(self.shrink, self.bottom_up, strict=True):
            outputs.append(block(torch.cat([downsample(outputs[-1]), lateral_features.pop()], dim=1)))
        return outputs
