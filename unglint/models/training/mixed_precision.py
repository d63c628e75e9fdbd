"""Training in bfloat16 on CPUs that have instructions for it. The weights and the exported model stay float32."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn


def _convolve_in_float32(layer: nn.Conv2d, features: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return nn.Conv2d.forward(layer, features.float()).bfloat16()


def configure_mixed_precision(network: nn.Module, device: torch.device) -> Callable[[], torch.autocast]:
    """Keep in float32 the convolutions that bfloat16 does not suit, and return a factory of autocast contexts."""
    # PyTorch 2.6 has no public equivalent.
    enabled = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001
    convolutions = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)] if enabled else []
    for layer in convolutions:
        # The image has more than bfloat16's 8 bits of precision.
        reads_image = layer.stride[0] > 1 and layer.in_channels < 8
        # In bfloat16, oneDNN's gradients of these are far slower.
        is_slow = layer.groups > 1 and (layer.kernel_size[0] > 3 or layer.stride[0] > 1)
        if reads_image or is_slow:
            layer.forward = partial(_convolve_in_float32, layer)  # type: ignore[method-assign]
    return partial(torch.autocast, "cpu", torch.bfloat16, enabled=enabled)
