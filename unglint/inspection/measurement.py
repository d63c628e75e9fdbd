"""Measurement of a defect's size on its outline."""

import math

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.core.geometry import Box
from unglint.inspection.geometry import SurfaceGeometry, get_box_corners
from unglint.inspection.result import DefectSize
from unglint.kernels.tone import compute_luminance

_TRACE_SIZE_PX = 128  # outlines are traced at about this size, which gives small defects sub-pixel edges
_MIN_SPAN_FRACTION = 0.6  # of the box's width and height
_BOX_OVERSHOOT_PX = 1.0  # typical of a detector's box, on each side


def _compute_contrast(patch: Array, box_slices: tuple[slice, slice]) -> tuple[Array, float]:
    """Return each pixel's deviation from a plane fitted to the background around the box, and the background noise."""
    is_background = np.ones(patch.shape, np.bool_)
    is_background[box_slices] = False
    y, x = np.nonzero(is_background)
    basis = np.array([np.ones(len(x)), x, y])
    coefficients = np.linalg.solve(basis @ basis.T + 1e-6 * np.eye(3), basis @ patch[is_background])
    offset, slope_x, slope_y = coefficients.astype(np.float32)
    columns, rows = (np.arange(side, dtype=np.float32) for side in patch.shape[::-1])
    contrast = np.abs(patch - (offset + slope_x * columns) - slope_y * rows[:, None])
    noise = 1.5 * _compute_quantile(contrast[is_background], 0.5)
    contrast[is_background] = 0
    return contrast, noise


def _compute_quantile(values: Array, fraction: float) -> float:
    """Return a quantile ten times as fast as `np.quantile` on a small patch, which matters with a thousand defects."""
    rank = int(fraction * (values.size - 1))
    return float(np.partition(values, rank, axis=None)[rank])


def extract_outlines(image: Array, box: Box) -> list[Array]:
    """Return the contours, at half contrast, of the defect in `box`, as (n, 2) arrays of pixel coordinates.

    If they do not span the box, return the box. That overestimates the defect, so it cannot pass a size limit wrongly.
    """
    margin = 3 + 0.1 * max(box[2] - box[0], box[3] - box[1])
    left, top = (max(0, math.floor(side - margin)) for side in box[:2])
    patch = image[top : math.ceil(box[3] + margin), left : math.ceil(box[2] + margin)]
    rows, columns = (
        slice(max(0, round(low - start) - 1), max(0, round(high - start) + 1))
        for low, high, start in ((box[1], box[3], top), (box[0], box[2], left))
    )
    box_pixel_count = math.prod(patch[rows, columns].shape[:2])
    if not box_pixel_count or math.prod(patch.shape[:2]) - box_pixel_count < 8:
        return [get_box_corners(box)]
    contrast, noise = _compute_contrast(np.nan_to_num(compute_luminance(patch)), (rows, columns))
    threshold = max(_compute_quantile(contrast[rows, columns], 0.97) / 2, 2 * noise)
    zoom = min(4, math.ceil(_TRACE_SIZE_PX / max(contrast.shape)))
    upsampled = cv2.resize(contrast, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR)
    # Doubling the mask puts the traced line on the pixels' edges, to within a quarter of a pixel.
    mask = cv2.resize((upsampled > threshold).view(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    mask = cv2.dilate(mask, np.ones((2, 2), np.uint8))
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    min_area = 0.05 * max(map(cv2.contourArea, contours), default=0)
    outlines = [
        cv2.approxPolyDP(contour, 1.5, True)[:, 0] for contour in contours if cv2.contourArea(contour) > min_area
    ]
    if not outlines:
        return [get_box_corners(box)]
    width, height = cv2.boundingRect(np.concatenate(outlines))[2:]
    spans = (width, box[2] - box[0]), (height, box[3] - box[1])
    if any(span / (2 * zoom) < _MIN_SPAN_FRACTION * side - 2 for span, side in spans):
        return [get_box_corners(box)]
    return [outline / (2 * zoom) + (left, top) for outline in outlines]


def project_to_surface(points_px: Array, mm_per_px: float | None, surface: SurfaceGeometry | None) -> Array:
    """Return (n, 2) points in millimetres, on the unrolled `surface` if given, or in pixels without `mm_per_px`."""
    return surface.unroll_points_mm(points_px, mm_per_px) if surface and mm_per_px else points_px * (mm_per_px or 1.0)


def measure_size(
    outlines: list[Array], box: Box, mm_per_px: float | None, surface: SurfaceGeometry | None
) -> DefectSize:
    """Return the size of a defect. Its length and width are the maximum and minimum caliper diameters.

    The length is at least that of `box` without its overshoot, so it includes a faint end that `outlines` miss.
    """
    projected_outlines = [project_to_surface(outline, mm_per_px, surface).astype(np.float32) for outline in outlines]
    hull = cv2.convexHull(np.concatenate(projected_outlines))[:, 0]
    corners = get_box_corners(box)
    centre = np.add(box[:2], box[2:]) / 2
    inset_corners = corners - np.clip(corners - centre, -_BOX_OVERSHOOT_PX, _BOX_OVERSHOOT_PX)
    return DefectSize(
        length=max(
            math.sqrt(np.square(hull[:, None] - hull).sum(axis=2).max()),
            float(np.ptp(project_to_surface(inset_corners, mm_per_px, surface), axis=0).max()),
        ),
        width=float(min(cv2.minAreaRect(hull)[1])),
        area=sum(map(cv2.contourArea, projected_outlines)),
        perimeter=sum(cv2.arcLength(outline, True) for outline in projected_outlines),
        unit="mm" if mm_per_px else "px",
    )
