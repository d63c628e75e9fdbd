"""The anchor-based head of YOLOv5, and the clustering of labels into anchors."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from unglint.core.arrays import Array
from unglint.models.networks.blocks import flatten_grids
from unglint.models.networks.iou import IouFunction
from unglint.models.networks.network import STRIDES, Head, Targets, convert_distances_to_boxes

Anchors = tuple[tuple[float, float], ...]
COCO_ANCHORS: Anchors = (
    *((10, 13), (16, 30), (33, 23)),
    *((30, 61), (62, 45), (59, 119)),
    *((116, 90), (156, 198), (373, 326)),
)
"""From Redmon and Farhadi, YOLOv3, 2018."""
_ANCHORS_PER_LEVEL = 3


def cluster_anchors(boxes: Array) -> Anchors:
    """Cluster the sizes of `boxes` into nine (width, height) anchors, smallest first, by k-medians on IoU."""
    sizes = np.maximum(boxes[:, 2:4] - boxes[:, :2], 2)
    sizes = sizes[np.argsort(sizes.prod(axis=1))]
    anchors = sizes[((np.arange(len(COCO_ANCHORS)) + 0.5) / len(COCO_ANCHORS) * len(sizes)).astype(int)]
    for _ in range(30):
        intersection = np.minimum(sizes[:, None], anchors).prod(axis=2)
        union = sizes.prod(axis=1)[:, None] + anchors.prod(axis=1) - intersection
        cluster_indices = (intersection / union).argmax(axis=1)
        for index in np.unique(cluster_indices):
            anchors[index] = np.median(sizes[cluster_indices == index], axis=0)
    return tuple((width, height) for width, height in anchors[np.argsort(anchors.prod(axis=1))].tolist())


class AnchorHead(Head):
    """A head that predicts an offset, a size, an objectness and class logits for each anchor of each cell."""

    strides = tuple(stride for stride in STRIDES for _ in range(_ANCHORS_PER_LEVEL))
    anchors: Tensor

    def __init__(
        self, level_channels: Sequence[int], class_count: int, anchors: Anchors, iou_function: IouFunction
    ) -> None:
        super().__init__()
        self.levels = nn.ModuleList()
        self.iou_function = iou_function
        self.register_buffer("anchors", torch.tensor(anchors, dtype=torch.float32))
        initial_bias = [0.0] * 4 + [-5.0] + [math.log(0.6 / (class_count - 0.99))] * class_count
        for channels in level_channels:
            layer = nn.Conv2d(channels, _ANCHORS_PER_LEVEL * (5 + class_count), 1)
            layer.bias = nn.Parameter(torch.tensor(initial_bias * _ANCHORS_PER_LEVEL))
            self.levels.append(layer)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """Compute one raw output grid per anchor."""
        return [
            anchor_grid
            for level, grid in zip(self.levels, features, strict=True)
            for anchor_grid in level(grid).chunk(_ANCHORS_PER_LEVEL, 1)
        ]

    def _decode_distances(self, raw_outputs: list[Tensor]) -> Tensor:
        distances = []
        for grid, stride, anchor in zip(raw_outputs, self.strides, self.anchors, strict=True):
            box_values = 2 * grid[:, :4].flatten(2).sigmoid()
            offsets = (box_values[:, :2] - 1) * stride
            half_sizes = box_values[:, 2:].square() * (anchor[:, None] / 2)
            distances.append(torch.cat([half_sizes - offsets, half_sizes + offsets], dim=1))
        return flatten_grids(distances)

    def decode_outputs(self, raw_outputs: list[Tensor]) -> Tensor:
        """Decode raw outputs as `Head.decode_outputs` specifies, folding the objectness into the class logits."""
        probabilities = flatten_grids([grid[:, 4:] for grid in raw_outputs]).sigmoid()
        # The logits of both limits are finite in FP16.
        scores = (probabilities[:, :1] * probabilities[:, 1:]).clamp(1e-4, 0.999)
        return torch.cat([self._decode_distances(raw_outputs), scores.log() - (1 - scores).log()], dim=1)

    def _match_cells(
        self, raw_outputs: list[Tensor], targets: Targets, centres: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the image, label and cell index of each match.

        A label matches the anchors within a factor of four of its size, in the cell that contains its centre and in
        the two nearest neighbours of that cell.
        """
        first_grid = raw_outputs[0]
        cell_counts = first_grid.new_tensor([grid.shape[2] * grid.shape[3] for grid in raw_outputs]).long()
        anchor_indices = torch.arange(len(raw_outputs), device=first_grid.device).repeat_interleave(cell_counts)
        size_ratios = (targets.boxes[..., 2:] - targets.boxes[..., :2]).clamp(min=1)[:, :, None] / self.anchors
        max_ratios = torch.maximum(size_ratios, 1 / size_ratios).amax(-1)
        anchor_mask = (max_ratios < 4) | (max_ratios == max_ratios.amin(2, keepdim=True))
        anchor_mask &= (targets.class_ids >= 0)[..., None]
        label_centres = (targets.boxes[..., :2] + targets.boxes[..., 2:])[:, :, None] / 2
        offsets = (label_centres - centres).abs() / first_grid.new_tensor(self.strides)[anchor_indices, None]
        image_indices, label_indices, cell_indices = torch.nonzero(
            anchor_mask[..., anchor_indices] & (offsets.amax(-1) < 1) & (offsets.amin(-1) <= 0.5), as_tuple=True
        )
        return image_indices, label_indices, cell_indices

    def compute_loss(self, raw_outputs: list[Tensor], targets: Targets, image_shape: tuple[int, int]) -> Tensor:
        """Sum the IoU, objectness and classification losses, normalised by the number of matched cells."""
        outputs = flatten_grids(raw_outputs)
        centres = self.compute_cell_centres(image_shape, outputs.device)
        image_indices, label_indices, cell_indices = self._match_cells(raw_outputs, targets, centres)
        distances = self._decode_distances(raw_outputs)[image_indices, :, cell_indices]
        boxes = convert_distances_to_boxes(distances, centres[cell_indices])
        iou = self.iou_function(boxes, targets.boxes[image_indices, label_indices])
        objectness_targets = torch.zeros_like(outputs[:, 4])
        objectness_targets[image_indices, cell_indices] = iou.detach().clamp(min=0)
        objectness_loss = functional.binary_cross_entropy_with_logits(
            outputs[:, 4], objectness_targets, reduction="sum"
        )
        logits = outputs[image_indices, 5:, cell_indices]
        class_targets = functional.one_hot(targets.class_ids[image_indices, label_indices], logits.shape[1]).float()
        class_loss = functional.binary_cross_entropy_with_logits(logits, class_targets, reduction="sum")
        # YOLOv5's loss weights are tuned for images with many objects, and underweight objectness when defects are
        # sparse. These weights apply per matched cell.
        return (4 * (1 - iou).sum() + 2 * objectness_loss + class_loss) / max(len(cell_indices), 4 * len(outputs))
