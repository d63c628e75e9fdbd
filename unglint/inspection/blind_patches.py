"""Detection of the patches of an image that are blind, and could therefore hide a defect."""

from collections.abc import Sequence

import cv2
import numpy as np

from unglint.core.arrays import Mask
from unglint.core.geometry import Box
from unglint.inspection.geometry import SurfaceGeometry, get_box_corners
from unglint.inspection.measurement import project_to_surface
from unglint.inspection.result import Finding

_MIN_BLIND_FRACTION = 0.7
_MAX_ADJACENT_GAP_PX = 3


def find_blind_patches(blind: Mask, min_width_px: int, min_length_px: float) -> list[Box]:
    """Return the boxes of the patches that are mostly blind, and at least `min_width_px` by `min_length_px`."""
    left, top, width, height = cv2.boundingRect(blind.view(np.uint8))
    if min(width, height) < min_width_px:
        return []
    window = blind[top : top + height, left : left + width].view(np.uint8) * np.uint8(255)
    kernel_size = (min_width_px, min_width_px)
    core = cv2.blur(window, kernel_size, borderType=cv2.BORDER_CONSTANT) > _MIN_BLIND_FRACTION * 255
    statistics = cv2.connectedComponentsWithStats(core.view(np.uint8))[2][1:]
    # The blur erodes each patch, so its box grows back by the kernel's size.
    origins = statistics[:, :2] + (left, top) - min_width_px // 2
    sizes = statistics[:, 2:4] + min_width_px - 1
    boxes = np.hstack([origins, origins + sizes])[sizes.max(axis=1) >= min_length_px]
    return [(x0, y0, x1, y1) for x0, y0, x1, y1 in boxes.tolist()]


def get_longer_side_px(box: Box) -> float:
    """Return the larger of the width and the height of `box`."""
    return max(box[2] - box[0], box[3] - box[1])


def _is_adjacent(first: Box, second: Box) -> bool:
    return all(
        first[axis] <= second[axis + 2] + _MAX_ADJACENT_GAP_PX
        and second[axis] <= first[axis + 2] + _MAX_ADJACENT_GAP_PX
        for axis in (0, 1)
    )


def compute_hidden_length_mm(
    patch: Box, findings: Sequence[Finding], mm_per_px: float, surface: SurfaceGeometry | None
) -> float:
    """Return the length of the longest defect that `patch` could hide, entirely or partly.

    A defect can lie along the patch's diagonal, and a finding that touches the patch can be its visible end.
    """
    diagonal_mm = float(np.hypot(*np.ptp(project_to_surface(get_box_corners(patch), mm_per_px, surface), axis=0)))
    return diagonal_mm + sum(finding.size.length for finding in findings if _is_adjacent(patch, finding.defect.box))


def find_tile_gaps(uncovered: Mask) -> Mask:
    """Return the pixels of `uncovered` that lie between the tiles of a stitched image, not along its border."""
    gaps = np.zeros_like(uncovered)
    covered = ~uncovered
    for axis in (0, 1):
        is_covered_after = np.flip(np.logical_or.accumulate(np.flip(covered, axis), axis), axis)
        gaps |= np.logical_or.accumulate(covered, axis) & is_covered_after
    return np.asarray(gaps & uncovered)
