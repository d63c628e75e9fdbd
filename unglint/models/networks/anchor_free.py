"""Anchor-free heads, trained by task-aligned assignment (Feng et al., TOOD, 2021)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from unglint.models.networks.blocks import flatten_grids
from unglint.models.networks.iou import IouFunction, compute_complete_iou, compute_iou
from unglint.models.networks.network import Head, Targets, convert_distances_to_boxes

_CELLS_PER_LABEL = 10
_PRIOR_PROBABILITY = 0.005
INITIAL_CLASS_BIAS = math.log(_PRIOR_PROBABILITY / (1 - _PRIOR_PROBABILITY))


@torch.no_grad()
def assign_cells_to_labels(
    scores: Tensor, boxes: Tensor, centres: Tensor, targets: Targets, min_radius_px: float
) -> tuple[Tensor, Tensor]:
    """Assign to each label the cells whose predicted score and box already fit it best.

    Args:
        scores: Predicted class probabilities, (batch, classes, cells).
        boxes: Predicted boxes, (batch, cells, 4).
        centres: Cell centres, (cells, 2).
        targets: The labels.
        min_radius_px: A cell within this distance of a label's centre counts as inside the label, so that very small
            and very thin defects are assigned cells too.

    Returns:
        The label index and the target score of each cell, both (batch, cells). An unassigned cell has a score of 0.
    """
    label_boxes = targets.boxes[:, :, None]
    label_centres = (label_boxes[..., :2] + label_boxes[..., 2:]) / 2
    half_sizes = ((label_boxes[..., 2:] - label_boxes[..., :2]) / 2).clamp(min=min_radius_px)
    inside_mask = ((centres - label_centres).abs() < half_sizes).all(-1) & (targets.class_ids >= 0)[..., None]
    iou = compute_iou(label_boxes, boxes[:, None]).clamp(min=0.01) * inside_mask
    label_class_scores = scores.gather(1, targets.class_ids.clamp(min=0)[..., None].expand(-1, -1, scores.shape[2]))
    alignment = label_class_scores.sqrt() * iou**6
    top_cell_indices = alignment.topk(min(_CELLS_PER_LABEL, alignment.shape[2]), dim=2).indices
    assigned_mask = torch.zeros_like(inside_mask).scatter_(2, top_cell_indices, True) & inside_mask
    label_indices = (iou * assigned_mask).argmax(dim=1)
    assigned_mask &= label_indices[:, None] == torch.arange(label_boxes.shape[1], device=label_indices.device)[:, None]
    alignment = alignment * assigned_mask
    target_scores = alignment / (alignment.amax(2, keepdim=True) + 1e-30) * (iou * assigned_mask).amax(2, keepdim=True)
    return label_indices, target_scores.amax(dim=1)


class AnchorFreeHead(Head):
    """A head whose cells each predict `4 * bin_count` box values and one logit per class.

    With more than one bin, the distance to each box side is predicted as a discrete distribution.
    """

    def __init__(
        self, levels: Sequence[nn.Module], bin_count: int = 1, iou_function: IouFunction = compute_complete_iou
    ) -> None:
        super().__init__()
        self.levels = nn.ModuleList(levels)
        self.bin_count = bin_count
        self.iou_function = iou_function

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """Compute one raw output grid per level."""
        return [level(grid) for level, grid in zip(self.levels, features, strict=True)]

    def _decode_distances(self, box_values: Tensor) -> Tensor:
        """Return the distances to the box sides, in units of the level's stride."""
        if self.bin_count == 1:
            # The lower bound is -1, so that a cell just outside a very small defect can still predict its box.
            return 2 * functional.softplus(box_values) - 1
        bin_indices = torch.arange(self.bin_count, dtype=box_values.dtype, device=box_values.device)[:, None]
        return torch.sum(box_values.unflatten(1, (4, self.bin_count)).softmax(2) * bin_indices, 2)

    def decode_outputs(self, raw_outputs: list[Tensor]) -> Tensor:
        """Decode raw outputs to distances and class logits, as `Head.decode_outputs` specifies."""
        box_value_count = 4 * self.bin_count
        flat_grids = [grid.flatten(2) for grid in raw_outputs]
        distances = [
            self._decode_distances(grid[:, :box_value_count]) * stride
            for grid, stride in zip(flat_grids, self.strides, strict=True)
        ]
        return torch.cat(
            [flatten_grids(distances), flatten_grids([grid[:, box_value_count:] for grid in flat_grids])], dim=1
        )

    def compute_loss(self, raw_outputs: list[Tensor], targets: Targets, image_shape: tuple[int, int]) -> Tensor:
        """Sum the classification, IoU and distribution losses, normalised by the total target score."""
        decoded = self.decode_outputs(raw_outputs).float()
        centres = self.compute_cell_centres(image_shape, decoded.device)
        boxes = convert_distances_to_boxes(decoded[:, :4].transpose(1, 2), centres)
        logits = decoded[:, 4:]
        label_indices, target_scores = assign_cells_to_labels(
            logits.sigmoid(), boxes, centres, targets, min_radius_px=0.75 * self.strides[0]
        )
        class_ids = targets.class_ids.gather(1, label_indices).clamp(min=0)
        class_targets = torch.zeros_like(logits).scatter_(1, class_ids[:, None], target_scores[:, None])
        loss = functional.binary_cross_entropy_with_logits(logits, class_targets, reduction="sum")
        image_indices, cell_indices = torch.nonzero(target_scores > 0, as_tuple=True)
        label_boxes = targets.boxes[image_indices, label_indices[image_indices, cell_indices]]
        weights = target_scores[image_indices, cell_indices]
        loss = loss + 4 * ((1 - self.iou_function(boxes[image_indices, cell_indices], label_boxes)) * weights).sum()
        if self.bin_count > 1:
            cell_losses = self._compute_distribution_loss(
                raw_outputs, image_indices, cell_indices, label_boxes, centres[cell_indices]
            )
            loss = loss + (cell_losses * weights).sum()
        return loss / target_scores.sum().clamp(min=len(decoded) / 2)

    def _compute_distribution_loss(
        self,
        raw_outputs: list[Tensor],
        image_indices: Tensor,
        cell_indices: Tensor,
        label_boxes: Tensor,
        centres: Tensor,
    ) -> Tensor:
        """Compute the distribution focal loss (Li et al., 2020) of each assigned cell.

        The two bins adjacent to a true distance are weighted by linear interpolation.
        """
        device = cell_indices.device
        cell_counts = torch.tensor([grid.shape[2] * grid.shape[3] for grid in raw_outputs], device=device)
        strides = torch.tensor(self.strides, device=device).repeat_interleave(cell_counts)[cell_indices, None]
        distances = torch.cat([centres - label_boxes[:, :2], label_boxes[:, 2:] - centres], dim=1) / strides
        bin_indices = torch.arange(self.bin_count, device=device)
        bin_weights = (1 - (distances.clamp(0, self.bin_count - 1)[..., None] - bin_indices).abs()).clamp(min=0)
        box_values = flatten_grids(raw_outputs)[image_indices, : 4 * self.bin_count, cell_indices]
        logits = box_values.float().view(len(cell_indices), 4, self.bin_count)
        return -(bin_weights * logits.log_softmax(2)).sum(2).mean(1)
