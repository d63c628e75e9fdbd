"""`swift`, the default detector: a pretrained MobileNetV4, a narrow top-down neck and an anchor-free head."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from unglint.core.errors import InputError
from unglint.models.networks.anchor_free import INITIAL_CLASS_BIAS, AnchorFreeHead
from unglint.models.networks.blocks import Conv, upsample_features
from unglint.models.networks.network import Body, Network
from unglint.models.networks.network_config import NetworkConfig

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
BACKBONE_LICENCE = "Apache-2.0"
_NECK_CHANNELS = 64


def _build_separable_conv(kernel_size: int) -> nn.Sequential:
    depthwise = Conv(_NECK_CHANNELS, _NECK_CHANNELS, kernel_size, groups=_NECK_CHANNELS, activation=nn.Identity)
    return nn.Sequential(depthwise, Conv(_NECK_CHANNELS, _NECK_CHANNELS, activation=nn.ReLU))


def _load_backbone(channel_count: int, weights: Path | bool) -> Any:
    source = {"file": str(weights)} if isinstance(weights, Path) else None
    try:
        return timm.create_model(
            BACKBONE, pretrained=bool(weights), pretrained_cfg_overlay=source, in_chans=channel_count
        )
    except Exception as error:  # the errors of the hub client and the file loader have no common base class
        if isinstance(weights, Path):
            raise InputError(
                f"--backbone {weights} does not contain the weights of {BACKBONE} ({type(error).__name__}). "
                f"Use model.safetensors from huggingface.co/timm/{BACKBONE}."
            ) from error
        raise InputError(
            f"The pretrained backbone could not be downloaded ({type(error).__name__}). Download model.safetensors "
            f"from huggingface.co/timm/{BACKBONE} on another machine and pass it as --backbone, or use --no-pretrained."
        ) from error


class SwiftBody(Body):
    """A truncated MobileNetV4 backbone with a top-down feature pyramid."""

    def __init__(self, config: NetworkConfig, backbone_weights: Path | bool) -> None:
        super().__init__()
        classifier = _load_backbone(config.channel_count, backbone_weights)
        # The classifier's last, 960-channel layer is omitted. `config.depth` truncates the two deepest stages.
        deep_stages = [stage[: config.scale_depth(len(stage))] for stage in classifier.blocks[2:4]]
        self.backbone = nn.ModuleList([classifier.blocks[1], *deep_stages])
        self.stem = nn.Sequential(classifier.conv_stem, classifier.bn1, classifier.blocks[0])
        self.lateral = nn.ModuleList(
            Conv(channels, _NECK_CHANNELS, activation=nn.Identity) for channels in (64, 96, 128)
        )
        self.smooth = nn.ModuleList(_build_separable_conv(kernel_size) for kernel_size in (3, 5, 5))

    def forward(self, images: Tensor) -> list[Tensor]:
        """Compute the feature maps, finest first."""
        features = self.stem(images)
        stage_outputs = []
        for stage in self.backbone:
            features = stage(features)
            stage_outputs.append(features)
        outputs: list[Tensor] = []
        for level in (2, 1, 0):
            features = self.lateral[level](stage_outputs[level])
            if outputs:
                features = features + upsample_features(outputs[0])
            outputs.insert(0, self.smooth[level](features))
        return outputs


def build_swift(config: NetworkConfig, backbone_weights: Path | bool) -> Network:
    """Build the swift network. The arguments are those of `build_network`."""
    levels = []
    for kernel_size in (3, 5, 5):
        output_layer = nn.Conv2d(_NECK_CHANNELS, 4 + config.class_count, 1)
        nn.init.normal_(output_layer.weight, std=0.01)
        output_layer.bias = nn.Parameter(torch.tensor([1.0] * 4 + [INITIAL_CLASS_BIAS] * config.class_count))
        levels.append(nn.Sequential(_build_separable_conv(kernel_size), output_layer))
    return Network(SwiftBody(config, backbone_weights), AnchorFreeHead(levels))
