"""The published YOLO architectures, assembled from common blocks.

In this module, `cN` is the nominal channel count at stride N.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

from unglint.models.networks.anchor_free import INITIAL_CLASS_BIAS, AnchorFreeHead
from unglint.models.networks.anchors import COCO_ANCHORS, AnchorHead
from unglint.models.networks.attention import (
    Carafe,
    Cbam,
    CoordinateAttention,
    EdgeSelection,
    FocalModulation,
    PositionAttention,
)
from unglint.models.networks.blocks import Conv
from unglint.models.networks.csp import (
    C3,
    ConcatChain,
    DenseBlock,
    PathAggregation,
    Residual,
    build_bottleneck,
    build_sppf,
)
from unglint.models.networks.iou import IouFunction, compute_complete_iou, compute_efficient_iou
from unglint.models.networks.network import Network
from unglint.models.networks.network_config import NetworkConfig
from unglint.models.networks.swift import build_swift

_BIN_COUNT = 16
_FULL_WIDTHS = (64, 128, 256, 512, 1024)


def _select_iou_function(config: NetworkConfig) -> IouFunction:
    return compute_efficient_iou if "eiou" in config.improvements else compute_complete_iou


def _build_yolov5(config: NetworkConfig) -> Network:
    improvements = config.improvements
    c2, c4, c8, c16, c32 = map(config.scale_width, _FULL_WIDTHS)

    def build_c3(
        in_channels: int, out_channels: int, full_depth: int, shortcut: bool = False, dense: bool = False
    ) -> nn.Module:
        depth = config.scale_depth(full_depth)

        def build_inner_layer(channels: int) -> nn.Module:
            if dense and "dc3" in improvements:
                return DenseBlock(channels, depth)
            return nn.Sequential(*(build_bottleneck(channels, shortcut=shortcut) for _ in range(depth)))

        return C3(in_channels, out_channels, build_inner_layer)

    def build_stage(in_channels: int, out_channels: int, full_depth: int, dense: bool) -> nn.Sequential:
        attention_layers = [CoordinateAttention(out_channels)] if "ca" in improvements else []
        return nn.Sequential(
            Conv(in_channels, out_channels, 3, 2),
            build_c3(out_channels, out_channels, full_depth, shortcut=True, dense=dense),
            *attention_layers,
        )

    def build_cbam(channels: int) -> nn.Module:
        return Cbam(channels) if "cbam" in improvements else nn.Identity()

    def build_upsampler(channels: int) -> nn.Module:
        return Carafe(channels) if "carafe" in improvements else nn.Upsample(scale_factor=2.0)

    body = PathAggregation(
        # A 6x6 convolution at stride 2 is exactly space-to-depth (Focus) followed by a 3x3 convolution.
        stem=nn.Sequential(
            Conv(config.channel_count, c2, 6, 2), Conv(c2, c4, 3, 2), build_c3(c4, c4, 3, shortcut=True)
        ),
        stages=[
            build_stage(c4, c8, 6, dense=False),
            build_stage(c8, c16, 9, dense=True),
            build_stage(c16, c32, 3, dense=True).extend([build_cbam(c32), build_sppf(c32)]),
        ],
        reduce=[Conv(c32, c16), Conv(c16, c8)],
        grow=[build_upsampler(c16), build_upsampler(c8)],
        top_down=[
            build_c3(2 * c16, c16, 3, dense=True),
            nn.Sequential(build_c3(2 * c8, c8, 3, dense=True), build_cbam(c8)),
        ],
        shrink=[Conv(c8, c8, 3, 2), Conv(c16, c16, 3, 2)],
        bottom_up=[
            nn.Sequential(build_c3(2 * c8, c16, 3), build_cbam(c16)),
            nn.Sequential(build_c3(2 * c16, c32, 3), build_cbam(c32)),
        ],
    )
    anchors = config.anchors if "clustered-anchors" in improvements and config.anchors else COCO_ANCHORS
    return Network(body, AnchorHead((c8, c16, c32), config.class_count, anchors, _select_iou_function(config)))


class _DecoupledLevel(nn.Module):
    """One level of YOLO11's head: a box branch, and a lighter classification branch."""

    def __init__(self, in_channels: int, finest_level_channels: int, class_count: int) -> None:
        super().__init__()
        box_channels = max(4 * _BIN_COUNT, finest_level_channels // 4)
        class_channels = max(finest_level_channels, min(class_count, 100))
        box_output = nn.Conv2d(box_channels, 4 * _BIN_COUNT, 1)
        class_output = nn.Conv2d(class_channels, class_count, 1)
        # Initialise towards small boxes: a uniform distribution would start every side at eight strides.
        box_output.bias = nn.Parameter((-0.5 * torch.arange(_BIN_COUNT)).repeat(4))
        class_output.bias = nn.Parameter(torch.full((class_count,), INITIAL_CLASS_BIAS))
        self.box = nn.Sequential(Conv(in_channels, box_channels, 3), Conv(box_channels, box_channels, 3), box_output)
        self.kind = nn.Sequential(
            Conv(in_channels, in_channels, 3, groups=in_channels),
            Conv(in_channels, class_channels),
            Conv(class_channels, class_channels, 3, groups=class_channels),
            Conv(class_channels, class_channels),
            class_output,
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.box(features), self.kind(features)], dim=1)


def _build_yolo11(config: NetworkConfig) -> Network:
    improvements = config.improvements
    depth = config.scale_depth(2)
    c2, c4, c8, c16, c32 = map(config.scale_width, _FULL_WIDTHS)

    def build_c3k2(
        in_channels: int, out_channels: int, nested: bool = False, hidden_fraction: float = 0.5, in_neck: bool = False
    ) -> nn.Module:
        def build_unit(channels: int, expansion: float) -> nn.Module:
            if in_neck and "msis" in improvements:
                return EdgeSelection(channels)
            return build_bottleneck(channels, 3, expansion)

        def build_unit_pair(channels: int) -> nn.Module:
            return nn.Sequential(build_unit(channels, 1), build_unit(channels, 1))

        hidden_channels = int(out_channels * hidden_fraction)
        units = [
            C3(hidden_channels, hidden_channels, build_unit_pair) if nested else build_unit(hidden_channels, 0.5)
            for _ in range(depth)
        ]
        return ConcatChain(in_channels, out_channels, hidden_channels, units, bypass=True)

    def build_psa_blocks(channels: int) -> nn.Module:
        layers = nn.Sequential()
        for _ in range(depth):
            feed_forward = Residual(Conv(channels, 2 * channels), Conv(2 * channels, channels, activation=nn.Identity))
            layers.extend([Residual(PositionAttention(channels)), feed_forward])
        return layers

    context_layer = FocalModulation(c32) if "focal-modulation" in improvements else build_sppf(c32)
    c2psa = C3(c32, c32, build_psa_blocks)
    body = PathAggregation(
        stem=nn.Sequential(
            Conv(config.channel_count, c2, 3, 2), Conv(c2, c4, 3, 2), build_c3k2(c4, c8, hidden_fraction=0.25)
        ),
        stages=[
            nn.Sequential(Conv(c8, c8, 3, 2), build_c3k2(c8, c16, hidden_fraction=0.25)),
            nn.Sequential(Conv(c16, c16, 3, 2), build_c3k2(c16, c16, nested=True)),
            nn.Sequential(Conv(c16, c32, 3, 2), build_c3k2(c32, c32, nested=True), context_layer, c2psa),
        ],
        reduce=[nn.Identity(), nn.Identity()],
        grow=[nn.Upsample(scale_factor=2.0) for _ in range(2)],
        top_down=[build_c3k2(c32 + c16, c16, in_neck=True), build_c3k2(2 * c16, c8, in_neck=True)],
        shrink=[Conv(c8, c8, 3, 2), Conv(c16, c16, 3, 2)],
        bottom_up=[build_c3k2(c8 + c16, c16, in_neck=True), build_c3k2(c16 + c32, c32, nested=True, in_neck=True)],
    )
    levels = [_DecoupledLevel(channels, c8, config.class_count) for channels in (c8, c16, c32)]
    return Network(body, AnchorFreeHead(levels, _BIN_COUNT, _select_iou_function(config)))


def build_network(config: NetworkConfig, backbone_weights: Path | bool = False) -> Network:
    """Build the network that `config` describes.

    Args:
        config: The architecture and its size.
        backbone_weights: The pretrained weights of swift's backbone: a file, True to download them, or False for
            random initialisation. Other architectures ignore it.

    Raises:
        InputError: The pretrained weights cannot be loaded.
    """
    if config.family == "swift":
        return build_swift(config, backbone_weights)
    return _build_yolov5(config) if config.family == "yolov5" else _build_yolo11(config)
