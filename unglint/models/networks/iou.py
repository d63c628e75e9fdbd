"""Differentiable variants of intersection over union (IoU). Boxes are (..., 4): left, top, right, bottom."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

IouFunction = Callable[[Tensor, Tensor], Tensor]
_EPSILON = 1e-7


def _compute_sizes(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=_EPSILON)


def compute_iou(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Compute the IoU of corresponding boxes, with broadcasting."""
    intersection_sizes = (
        torch.minimum(boxes_a[..., 2:], boxes_b[..., 2:]) - torch.maximum(boxes_a[..., :2], boxes_b[..., :2])
    ).clamp(min=0)
    intersection = intersection_sizes[..., 0] * intersection_sizes[..., 1]
    sizes_a = _compute_sizes(boxes_a)
    sizes_b = _compute_sizes(boxes_b)
    union = sizes_a[..., 0] * sizes_a[..., 1] + sizes_b[..., 0] * sizes_b[..., 1] - intersection
    return intersection / (union + _EPSILON)


def _compute_enclosing_terms(boxes_a: Tensor, boxes_b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the enclosing box's squared sides, and the squared centre distance divided by its squared diagonal."""
    squared_sides = (
        torch.maximum(boxes_a[..., 2:], boxes_b[..., 2:]) - torch.minimum(boxes_a[..., :2], boxes_b[..., :2])
    ).square() + _EPSILON
    centre_offset = (boxes_a[..., :2] + boxes_a[..., 2:] - boxes_b[..., :2] - boxes_b[..., 2:]) / 2
    return squared_sides, centre_offset.square().sum(-1) / squared_sides.sum(-1)


def compute_complete_iou(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Compute CIoU: IoU minus penalties for the centre distance and the difference in aspect ratio."""
    iou = compute_iou(boxes_a, boxes_b)
    _, distance_penalty = _compute_enclosing_terms(boxes_a, boxes_b)
    aspect_a_rad = torch.atan2(*_compute_sizes(boxes_a).unbind(-1))
    aspect_b_rad = torch.atan2(*_compute_sizes(boxes_b).unbind(-1))
    aspect_penalty = 4 / math.pi**2 * (aspect_a_rad - aspect_b_rad).square()
    return iou - distance_penalty - aspect_penalty * (aspect_penalty / (1 - iou + aspect_penalty + _EPSILON)).detach()


def compute_efficient_iou(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Compute EIoU, which differs from CIoU in penalising width and height separately."""
    squared_sides, distance_penalty = _compute_enclosing_terms(boxes_a, boxes_b)
    distance_iou = compute_iou(boxes_a, boxes_b) - distance_penalty
    return distance_iou - ((_compute_sizes(boxes_a) - _compute_sizes(boxes_b)).square() / squared_sides).sum(-1)
