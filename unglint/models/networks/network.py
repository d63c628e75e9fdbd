"""The interface that every architecture presents to training and export.

In every network, the attribute names of layers and parameters are the `state_dict` keys stored in checkpoints, and
their order of assignment indexes the optimiser state. Neither may change.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from unglint.inference.boxes import compute_cell_centres

STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class Targets:
    """The labels of a batch, padded to the same count for every image."""

    boxes: Tensor  # (batch, max labels, 4)
    class_ids: Tensor  # (batch, max labels); -1 is padding


class Head(nn.Module):
    """A detection head. It maps feature maps to raw outputs: a (batch, values, height, width) tensor per stride."""

    strides: tuple[int, ...] = STRIDES

    def decode_outputs(self, raw_outputs: list[Tensor]) -> Tensor:
        """Decode raw outputs to (batch, 4 + classes, cells): distances to the box sides in pixels, then class logits.

        Distances are small enough for FP16 to represent accurately, which absolute coordinates are not.
        """
        raise NotImplementedError

    def compute_loss(self, raw_outputs: list[Tensor], targets: Targets, image_shape: tuple[int, int]) -> Tensor:
        """Compute the scalar training loss of a batch of images of `image_shape` (height, width)."""
        raise NotImplementedError

    def compute_cell_centres(self, image_shape: tuple[int, int], device: torch.device) -> Tensor:
        """Compute the (cells, 2) centres of all output cells, as x and y in pixels."""
        cell_count = sum((image_shape[0] // stride) * (image_shape[1] // stride) for stride in self.strides)
        centres = compute_cell_centres(np.arange(cell_count), self.strides, image_shape)
        return torch.tensor(centres, dtype=torch.float32, device=device)


def convert_distances_to_boxes(distances: Tensor, centres: Tensor) -> Tensor:
    """Convert (..., cells, 4) distances from the cell `centres` to boxes: left, top, right, bottom."""
    return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], dim=-1)


class Body(nn.Module):
    """A backbone and neck. It maps images to a feature map for each of `STRIDES`."""

    stem: nn.Module
    """The first layers, which are the most expensive to train and converge first."""


class Network(nn.Module):
    """A detector composed of a body and a head."""

    def __init__(self, body: Body, head: Head) -> None:
        super().__init__()
        self.body = body
        self.head = head

    def forward(self, images: Tensor) -> list[Tensor]:
        """Compute the head's raw outputs for encoded images of shape (batch, channels, height, width)."""
        raw_outputs: list[Tensor] = self.head(self.body(images - 0.5))
        return raw_outputs
