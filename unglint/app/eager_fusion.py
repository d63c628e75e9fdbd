"""The fusion kernel's arithmetic in eager PyTorch, which `unglint gpu` times as a baseline."""

import torch
from torch import Tensor

from unglint.kernels.scalar import SENSOR_ERROR


def fuse_with_pytorch(counts: Tensor, exposures_s: Tensor, white: float) -> tuple[Tensor, Tensor]:
    """Return the fused image and its blind mask, from counts of shape (0/45/90/135 degrees, exposures, H, W)."""
    usable = counts < white
    total_exposure_s = (usable * exposures_s[:, None, None]).sum(1)
    clipped = total_exposure_s == 0
    merged = (counts * usable).sum(1, dtype=torch.float32) / total_exposure_s
    samples = torch.where(clipped, white / exposures_s.min(), merged)
    i0, i45, i90, i135 = samples
    largest_is_diagonal = torch.maximum(i45, i135) >= torch.maximum(i0, i90)
    # s0 comes from the pair without the largest sample. In each pair, the smaller sample gives the difference.
    s0 = torch.where(largest_is_diagonal, i0 + i90, i45 + i135)
    s1 = s0 - 2 * torch.minimum(i0, i90)
    s2 = s0 - 2 * torch.minimum(i45, i135)
    value = (s0 - torch.hypot(s1, s2)) / 2
    blind = (clipped.sum(0) > 1) | (value < -float(SENSOR_ERROR) * s0)
    return torch.minimum(value, samples.amin(0)).clamp(min=0), blind
