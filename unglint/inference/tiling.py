"""Division of an image into tiles, and merging of detections from neighbouring tiles or from several scales."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from unglint.core.arrays import Array
from unglint.inference.boxes import (
    compute_areas,
    compute_pairwise_intersection,
    compute_pairwise_iou,
    suppress_non_maxima,
)
from unglint.inference.detections import Detections, concatenate_detections

Window = tuple[int, int, int, int]
"""Left, top, right, bottom."""
_MIN_MATCH_IOU = 0.3
_MIN_COVERED_FRACTION = 0.8
_BORDER_TOLERANCE_PX = 3


def _compute_spans(length: int, tile_size: int, overlap: int) -> Iterator[tuple[int, int]]:
    count = 1 if length <= tile_size else math.ceil((length - overlap) / (tile_size - overlap))
    span_length = math.ceil((length + (count - 1) * overlap) / count)
    for start in np.linspace(0, length - span_length, count).round().astype(int).tolist():
        yield start, start + span_length


def compute_tile_windows(height: int, width: int, tile_size_px: int, overlap_px: int) -> list[Window]:
    """Compute the fewest equal, overlapping windows of at most `tile_size_px` per side that cover an image."""
    row_spans = list(_compute_spans(height, tile_size_px, overlap_px))
    column_spans = list(_compute_spans(width, tile_size_px, overlap_px))
    return [(left, top, right, bottom) for top, bottom in row_spans for left, right in column_spans]


def _label_components(node_count: int, edge_groups: Sequence[Array]) -> Array:
    """Return the ID of each node's connected component. Each group is an (n, 2) array of node indices."""
    parents = list(range(node_count))

    def find_root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for edges in edge_groups:
        for first, second in edges.tolist():
            parents[find_root(first)] = find_root(second)
    return np.array([find_root(node) for node in range(node_count)], np.int64)


def _clip_to_strip(boxes: Array, strip: Array) -> tuple[Array, Array]:
    """Return the indices of the boxes that intersect `strip`, and those intersections."""
    clipped_boxes = np.clip(boxes, np.tile(strip[:2], 2), np.tile(strip[2:], 2))
    indices = np.flatnonzero(compute_areas(clipped_boxes) > 0)
    return indices, clipped_boxes[indices]


def _spans_strip(boxes: Array, strip: Array) -> Array:
    """Return whether each box covers nearly all of the shorter side of `strip`."""
    axis = int(np.argmin(strip[2:] - strip[:2]))
    return np.asarray(boxes[:, axis + 2] - boxes[:, axis] > _MIN_COVERED_FRACTION * (strip[axis + 2] - strip[axis]))


def _touches_border(boxes: Array, strip: Array) -> Array:
    return np.asarray((np.abs(boxes - strip) < _BORDER_TOLERANCE_PX).any(axis=1))


def _match_in_strip(first: Detections, second: Detections, strip: Array) -> Array:
    """Return the (n, 2) index pairs that are the same defect, judged by `strip`, where two tiles overlap."""
    first_indices, first_boxes = _clip_to_strip(first.boxes, strip)
    second_indices, second_boxes = _clip_to_strip(second.boxes, strip)
    same_class = first.class_ids[first_indices, None] == second.class_ids[second_indices]
    # The boxes of a diagonal crack meet only at their corners, but each spans the strip.
    both_span = _spans_strip(first_boxes, strip)[:, None] & _spans_strip(second_boxes, strip)
    iou = compute_pairwise_iou(first_boxes, second_boxes)
    affinity = np.where(same_class & (iou > np.where(both_span, 0, _MIN_MATCH_IOU)), iou, 0)
    affinity *= np.sqrt(first.scores[first_indices, None] * second.scores[second_indices])
    # Only mutual best matches count, or adjacent defects would chain into one.
    matched = (affinity > 0) & (affinity == affinity.max(0, initial=0))
    matched &= affinity == affinity.max(1, initial=0)[:, None]
    # An unmatched fragment that the tile border cut off belongs to the box that contains it.
    first_is_fragment = _touches_border(first_boxes, strip) & ~matched.any(axis=1)
    second_is_fragment = _touches_border(second_boxes, strip) & ~matched.any(axis=0)
    intersection = np.where(same_class, compute_pairwise_intersection(first_boxes, second_boxes), 0)
    max_contained_area = intersection / _MIN_COVERED_FRACTION
    matched |= first_is_fragment[:, None] & (max_contained_area > compute_areas(first_boxes)[:, None])
    matched |= second_is_fragment & (max_contained_area > compute_areas(second_boxes))
    rows, columns = np.nonzero(matched)
    return np.column_stack([first_indices[rows], second_indices[columns]])


def merge_tiles(tile_detections: Sequence[Detections], windows: Sequence[Window]) -> Detections:
    """Merge the detections of each window, which are in the pixels of the whole image. The result has no masks.

    Two boxes from different tiles are one defect if they match inside the strip where both tiles overlap. The
    fragments of a crack are therefore joined, while a pit inside a larger box remains separate.
    """
    detections = concatenate_detections(tile_detections)
    offsets = np.cumsum([0, *map(len, tile_detections)])
    edge_groups = []
    for i, j in combinations(range(len(windows)), 2):
        strip = np.array([*map(max, windows[i][:2], windows[j][:2]), *map(min, windows[i][2:], windows[j][2:])])
        if len(tile_detections[i]) and len(tile_detections[j]) and (strip[2:] > strip[:2]).all():
            edge_groups.append(_match_in_strip(tile_detections[i], tile_detections[j], strip) + offsets[[i, j]])
    component_ids = _label_components(len(detections), edge_groups)
    _, first_indices, merged_indices = np.unique(component_ids, return_index=True, return_inverse=True)
    merged = replace(detections, masks=None).select_indices(first_indices)
    np.minimum.at(merged.boxes[:, :2], merged_indices, detections.boxes[:, :2])
    np.maximum.at(merged.boxes[:, 2:], merged_indices, detections.boxes[:, 2:])
    np.maximum.at(merged.scores, merged_indices, detections.scores)
    return merged.sort_by_score()


def merge_scales(groups: Sequence[Detections], relative_radius: float = 0.35) -> Detections:
    """Merge the detections of several searches by DBSCAN on (x, y, width, height), followed by NMS.

    Each cluster is reduced to its highest-scoring box. A cluster may be a single box, since a pore is visible at one
    scale only. The radius is `relative_radius` times the smaller box's diagonal, so that one value suits both pores
    and cracks.
    """
    detections = concatenate_detections(groups).sort_by_score()
    sizes = detections.boxes[:, 2:] - detections.boxes[:, :2]
    points = np.hstack([detections.boxes[:, :2] + sizes / 2, sizes])
    radii = relative_radius * np.hypot(*sizes.T)
    x_order = np.argsort(points[:, 0])
    stops = np.searchsorted(points[x_order, 0], (points[:, 0] + radii)[x_order], side="right")
    edge_groups = []
    for position, index in enumerate(x_order):
        candidates = x_order[position + 1 : stops[position]]
        distances = np.linalg.norm(points[candidates] - points[index], axis=1)
        is_near = distances <= np.minimum(radii[candidates], radii[index])
        neighbours = candidates[is_near & (detections.class_ids[candidates] == detections.class_ids[index])]
        edge_groups.append(np.column_stack([neighbours, np.full_like(neighbours, index)]))
    _, best_indices = np.unique(_label_components(len(detections), edge_groups), return_index=True)
    return suppress_non_maxima(detections.select_indices(best_indices))
