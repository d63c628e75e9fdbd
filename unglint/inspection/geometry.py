"""Polygons in an image, and the mapping from an image to the part's surface."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from unglint.core.arrays import Array, Mask
from unglint.core.geometry import Box
from unglint.files.settings import Settings

_MAX_SAMPLES_PER_SIDE = 128


def get_box_corners(box: Box) -> Array:
    """Return the (4, 2) corners of `box`, clockwise from the top left."""
    left, top, right, bottom = box
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def _convert_box_to_polygon(value: Any) -> Any:
    if isinstance(value, list | tuple) and value and not isinstance(value[0], list | tuple):
        if len(value) != 4 or not all(isinstance(side, int | float) for side in value):
            raise ValueError(f"is {list(value)!r:.60}. Give [left, top, right, bottom] or a list of [x, y] corners.")
        if value[0] >= value[2] or value[1] >= value[3]:
            raise ValueError(f"is {list(value)}, which is empty. Give [left, top, right, bottom].")
        return get_box_corners((value[0], value[1], value[2], value[3])).tolist()
    return value


def _validate_area(points: tuple[tuple[float, float], ...]) -> tuple[tuple[float, float], ...]:
    if len(points) < 3 or not 1 <= cv2.contourArea(np.array(points, np.float32)) < 1e12:
        raise ValueError(
            f"is {[list(point) for point in points]!r:.60}, whose area is not between 1 and 1e12 pixels. "
            "Give three or more corners, in pixels and in order."
        )
    return points


Polygon = Annotated[
    tuple[tuple[float, float], ...], BeforeValidator(_convert_box_to_polygon), AfterValidator(_validate_area)
]
"""A polygon in pixels, or a box."""


def intersects_box(area: Array, box: Box) -> bool:
    """Return whether any part of `box` lies in the (n, 2) polygon `area`."""
    low = np.array(box[:2])
    high = np.array(box[2:])
    if cv2.pointPolygonTest(area.astype(np.float32), ((low + high) / 2).tolist(), False) >= 0:
        return True
    # Otherwise an edge must cross the box: clip each edge to the box's slabs.
    direction = np.roll(area, -1, axis=0) - area
    direction[direction == 0] = 1e-12
    ends = np.stack([(low - area) / direction, (high - area) / direction])
    return bool((np.maximum(ends.min(axis=0).max(axis=1), 0) <= np.minimum(ends.max(axis=0).min(axis=1), 1)).any())


def _sample_box(low: Array, high: Array) -> Array:
    """Return (n, 2) points that fill a box: one for each pixel, or fewer in a large box."""
    counts = np.clip(np.ceil(high - low), 1, _MAX_SAMPLES_PER_SIDE)
    axes = [low[axis] + (np.arange(counts[axis]) + 0.5) * (high[axis] - low[axis]) / counts[axis] for axis in (0, 1)]
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)


def _contains_points(area: Array, points: Array) -> Mask:
    """Return which points lie in the polygon, by the even-odd rule. Adjacent polygons leave no point between them."""
    start_x, start_y = area.T
    end_x, end_y = np.roll(area, -1, axis=0).T
    x, y = points.T[:, :, None]
    is_left_of_edge = ((end_x - start_x) * (y - start_y) > (x - start_x) * (end_y - start_y)) & (start_y <= y)
    is_left_of_reversed_edge = ((start_x - end_x) * (y - end_y) > (x - end_x) * (start_y - end_y)) & (end_y <= y)
    crossings = (is_left_of_edge & (y < end_y)) | (is_left_of_reversed_edge & (y < start_y))
    return np.asarray(crossings.sum(axis=1) % 2 == 1)


def polygons_overlap(first: Array, second: Array) -> bool:
    """Return whether two polygons have more than an edge in common."""
    low = np.maximum(first.min(axis=0), second.min(axis=0))
    high = np.minimum(first.max(axis=0), second.max(axis=0))
    if (low >= high).any():
        return False
    points = _sample_box(low, high)
    return bool((_contains_points(first, points) & _contains_points(second, points)).any())


def contains_polygon(outer: Array, inner: Array) -> bool:
    """Return whether all of the polygon `inner` lies in the polygon `outer`."""
    points = _sample_box(inner.min(axis=0), inner.max(axis=0))
    return bool(_contains_points(outer, points[_contains_points(inner, points)]).all())


def partition_box(box: Box, areas: Sequence[tuple[str, Array]], region: Array | None) -> frozenset[frozenset[str]]:
    """Cut `box` along the edges of named polygons, and return for each piece the names of those that hold it.

    The part of the box outside `region` is ignored, unless that is the entire box.
    """
    points = _sample_box(np.array(box[:2]), np.array(box[2:]))
    if region is not None and (is_inspected := _contains_points(region, points)).any():
        points = points[is_inspected]
    membership = np.column_stack([_contains_points(area, points) for _, area in areas])
    return frozenset(
        frozenset(name for (name, _), is_inside in zip(areas, row, strict=True) if is_inside)
        for row in set(map(tuple, membership.tolist()))
    )


def rasterise_polygon(area: Array, shape: tuple[int, ...]) -> Mask:
    """Return a mask of `shape[:2]` that is True in the polygon `area`, including its boundary pixels."""
    canvas = np.zeros(shape[:2], np.uint8)
    return np.asarray(cv2.fillPoly(canvas, [np.round((area - 0.5) * 16).astype(np.int32)], 1, shift=4) > 0)


class SurfaceGeometry(Settings):
    """The part's shape on the turntable, which corrects foreshortening and identifies a defect across views."""

    shape: Literal["cylinder", "disc"]
    """A cylinder is seen from the side, with its axis upright. A disc is seen along the turntable's axis."""
    axis_px: tuple[float, float]
    """A point of the turntable's axis in the image."""
    radius_mm: float | None = Field(None, gt=0)
    reverse: bool = False
    """By default an increasing angle moves a cylinder's face to the right, and turns a disc clockwise."""

    @model_validator(mode="after")
    def _validate_radius(self) -> "SurfaceGeometry":
        if self.shape == "cylinder" and self.radius_mm is None:
            raise ValueError('has shape = "cylinder" but no radius_mm. Add the radius, for example radius_mm = 18.')
        return self

    def unroll_points_mm(self, points_px: Array, mm_per_px: float) -> Array:
        """Return (n, 2) image points on the unrolled surface, relative to the axis."""
        points = (points_px - self.axis_px) * mm_per_px
        if self.shape == "cylinder" and self.radius_mm:
            points[:, 0] = self.radius_mm * np.arcsin(np.clip(points[:, 0] / self.radius_mm, -1, 1))
        return np.asarray(points)

    def compute_part_points_mm(self, unrolled_mm: Array, view_deg: float) -> Array:
        """Return the (n, 3) coordinates of (n, 2) unrolled points, with the turntable rotated back to 0 degrees."""
        view_rad = math.radians(-view_deg if self.reverse else view_deg)
        x, y = unrolled_mm.T
        if self.shape == "cylinder" and self.radius_mm:
            azimuth_rad = x / self.radius_mm - view_rad
            return np.column_stack([self.radius_mm * np.sin(azimuth_rad), y, self.radius_mm * np.cos(azimuth_rad)])
        cosine = math.cos(view_rad)
        sine = math.sin(view_rad)
        return np.column_stack([x * cosine + y * sine, y * cosine - x * sine, 0 * x])
