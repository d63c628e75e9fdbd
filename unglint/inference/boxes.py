"""Box geometry, decoding of a network's output, and non-maximum suppression.

The geometry functions read left, top, right and bottom from the first four columns of their arguments.
"""

import math
from dataclasses import replace

import numpy as np

from unglint.core.arrays import Array
from unglint.core.errors import Fault
from unglint.inference.detections import Detections
from unglint.inference.metadata import ModelMetadata
from unglint.kernels.jit import Real, Table, compile_loop, register_scalar

# The columns that follow the box in `Detections.to_rows`.
SCORE_COLUMN = 4
CLASS_COLUMN = 5
DEFAULT_NMS_IOU = 0.5
_VOTING_IOU = 0.6


def compute_pairwise_intersection(first: Array, second: Array) -> Array:
    """Compute the (len(first), len(second)) intersection areas."""
    top_left = np.maximum(first[:, None, :2], second[None, :, :2])
    bottom_right = np.minimum(first[:, None, 2:4], second[None, :, 2:4])
    return np.asarray(np.maximum(bottom_right - top_left, 0).prod(axis=2))


def compute_areas(boxes: Array) -> Array:
    """Compute the area of each box."""
    return np.asarray((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))


def compute_pairwise_iou(first: Array, second: Array) -> Array:
    """Compute the (len(first), len(second)) intersections over union."""
    intersection = compute_pairwise_intersection(first, second)
    union = compute_areas(first)[:, None] + compute_areas(second)[None] - intersection
    return np.asarray(intersection / np.maximum(union, 1e-12))


@register_scalar
def _compute_iou(a: Table, b: Table) -> Real:
    intersection = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - intersection
    return intersection / max(union, 1e-12)


@compile_loop
def _suppress_greedily(
    boxes: Array,
    scores: Array,
    class_ids: Array,
    ranking: Array,
    starts: Array,
    stops: Array,
    iou_threshold: float,
    box_voting: bool,
    retained_indices: Array,
    retained_boxes: Array,
) -> int:
    """Fill the last two arrays, and return the count. Box `i` is compared with boxes `starts[i]:stops[i]` only."""
    suppressed_mask = np.zeros(len(boxes), np.bool_)
    weighted_sum = np.empty(4)
    retained_count = 0
    for index in ranking:
        if suppressed_mask[index]:
            continue
        weighted_sum[:] = 0.0
        total_weight = 0.0
        for neighbour in range(starts[index], stops[index]):
            if suppressed_mask[neighbour] or class_ids[neighbour] != class_ids[index]:
                continue
            iou = 1.0 if neighbour == index else _compute_iou(boxes[index], boxes[neighbour])
            suppressed_mask[neighbour] = iou > iou_threshold
            if neighbour == index or (box_voting and iou > _VOTING_IOU):
                weight = scores[neighbour] ** 2 + 1e-20
                total_weight += weight
                for column in range(4):
                    weighted_sum[column] += weight * boxes[neighbour, column]
        for column in range(4):
            retained_boxes[retained_count, column] = weighted_sum[column] / total_weight
        retained_indices[retained_count] = index
        retained_count += 1
    return retained_count


def suppress_non_maxima(
    detections: Detections, iou_threshold: float = DEFAULT_NMS_IOU, box_voting: bool = False
) -> Detections:
    """Apply non-maximum suppression within each class, and return the result in order of descending score.

    Classes never suppress each other: where a mark may be a crack or a scratch, the rules must receive both. With
    `box_voting`, each retained box is the mean of its near duplicates, weighted by the squared score.
    """
    ordered = detections.select_indices(np.argsort(detections.boxes[:, 0], kind="stable"))
    boxes = np.ascontiguousarray(ordered.boxes, np.float32)
    lefts = boxes[:, 0]
    widths = boxes[:, 2] - lefts
    # Only boxes whose left edge is in this range can exceed `iou_threshold`, which avoids comparing all pairs.
    starts = np.searchsorted(lefts, lefts - widths * (1 / iou_threshold - 1) - 0.01)
    stops = np.searchsorted(lefts, lefts + widths * (1 - iou_threshold) + 0.01, side="right")
    ranking = np.argsort(-ordered.scores, kind="stable")
    indices = np.empty_like(ranking)
    voted_boxes = np.empty_like(boxes)
    count = _suppress_greedily(
        boxes,
        ordered.scores,
        ordered.class_ids,
        ranking,
        starts,
        stops,
        iou_threshold,
        box_voting,
        indices,
        voted_boxes,
    )
    return replace(ordered.select_indices(indices[:count]), boxes=voted_boxes[:count])


def compute_cell_centres(cells: Array, strides: tuple[int, ...], input_shape: tuple[int, int]) -> Array:
    """Compute the (n, 2) x and y of the output cells with indices `cells`, for an input of (height, width)."""
    stride_array = np.array(strides)
    column_counts = input_shape[1] // stride_array
    grid_ends = np.cumsum(column_counts * (input_shape[0] // stride_array))
    grid_indices = np.searchsorted(grid_ends, cells, side="right")
    rows, columns = np.divmod(cells - np.r_[0, grid_ends][grid_indices], column_counts[grid_indices])
    return np.asarray((np.stack([columns, rows], axis=1) + 0.5) * stride_array[grid_indices, None])


def _decode_cells(
    output: Array, metadata: ModelMetadata, input_shape: tuple[int, int], cells: Array
) -> tuple[Array, Array]:
    if metadata.output == "distances":
        values = output[:, cells].T
        centres = compute_cell_centres(cells, metadata.strides, input_shape)
        corners = centres - values[:, :2], centres + values[:, 2:4]
        scores = 0.5 + 0.5 * np.tanh(values[:, 4:].astype(np.float64) / 2)
    else:
        values = output[cells] if metadata.output == "yolov5" else output[:, cells].T
        corners = values[:, :2] - values[:, 2:4] / 2, values[:, :2] + values[:, 2:4] / 2
        scores = values[:, 5:] * values[:, 4:5] if metadata.output == "yolov5" else values[:, 4:]
    return np.hstack([np.minimum(*corners), np.maximum(*corners)]), scores


def decode_all_cells(output: Array, metadata: ModelMetadata, input_shape: tuple[int, int]) -> tuple[Array, Array]:
    """Decode one image's output into (cells, 4) boxes and (cells, classes) scores."""
    cell_count = output.shape[0 if metadata.output == "yolov5" else 1]
    return _decode_cells(output, metadata, input_shape, np.arange(cell_count))


def decode_candidates(
    output: Array, metadata: ModelMetadata, input_shape: tuple[int, int], min_score: float
) -> Detections:
    """Decode every box of at least `min_score` in one image's output, in network pixels.

    Raises:
        Fault: `output` is not finite.
    """
    if not math.isfinite(output.sum(dtype=np.float32)):
        # NaN compares as below any threshold, which would look like a clean part.
        raise Fault("The model's output holds NaN or infinity. Export it again, or retrain it.")
    if metadata.output == "distances":
        min_logit = math.log(max(min_score, 1e-30) / max(1 - min_score, 1e-30))
        cells = np.flatnonzero(output[4:].max(axis=0) >= min_logit - 1e-3)
        boxes, scores = _decode_cells(output, metadata, input_shape, cells)
        rows, class_ids = np.nonzero(scores >= min_score)
    else:  # The YOLO tools report only the highest-scoring class of a cell.
        boxes, scores = decode_all_cells(output, metadata, input_shape)
        rows = np.flatnonzero(scores.max(axis=1) >= min_score)
        class_ids = scores[rows].argmax(axis=1)
    return Detections(boxes[rows].astype(np.float32), scores[rows, class_ids].astype(np.float32), class_ids)
