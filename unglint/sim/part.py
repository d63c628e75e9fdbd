"""A simulated part: a brushed steel cylinder with defects of known position and size.

The order of the random draws defines which part a seed produces, and must not change.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from unglint.core.arrays import Array, Floats

MM_PER_PX = 0.1
RADIUS_PX = 180
HEIGHT_PX = 260
CIRCUMFERENCE_PX = round(2 * math.pi * RADIUS_PX)
VIEWS_DEG = (0.0, 90.0, 180.0, 270.0)
DEFECT_CLASSES = ("crack", "pit", "bulge", "scratch")
_MIN_LENGTH_PX = 8.0
_MAX_LENGTH_PX = {"crack": 50, "pit": 22, "bulge": 32, "scratch": 70}
_MIN_CONTRAST = 0.15
_MAX_CONTRAST = {"crack": 0.7, "pit": 0.6, "bulge": 0.3, "scratch": 0.6}
_ALBEDO_AND_HEIGHT_GAINS = {"crack": (-1, 0), "scratch": (1, 0), "pit": (-1, -0.2), "bulge": (0, 1)}
# The fill light comes from above, so a slope of 1 changes the brightness by about this fraction.
_CONTRAST_PER_SLOPE = 0.33
_SUPERSAMPLING = 4


@dataclass(frozen=True)
class SimulatedDefect:
    """A defect on the cylinder. `seed` determines its shape and orientation."""

    class_name: str
    azimuth_deg: float
    """The direction that it faces with the turntable at 0. Positive is to the camera's right."""
    height_px: float
    """The distance of its centre from the top of the cylinder."""
    length_px: float
    """The longer side of its bounding box when it faces the camera."""
    contrast: float
    under_glare: bool
    seed: int

    @cached_property
    def outline(self) -> Array:
        """The (n, 2) outline points on the unrolled surface, relative to the defect's centre."""
        rng = np.random.default_rng(self.seed)
        if self.class_name in ("pit", "bulge"):
            angles_rad = np.linspace(0, 2 * np.pi, 24, endpoint=False)
            points = np.column_stack([np.cos(angles_rad), rng.uniform(0.75, 1) * np.sin(angles_rad)])
        else:
            segment_count = max(4, round(self.length_px / 4))
            if self.class_name == "crack":
                headings_rad = rng.normal(0, 0.5, segment_count)
            else:
                headings_rad = np.linspace(0, rng.normal(0, 0.15), segment_count)
            points = np.cumsum([[0, 0], *np.column_stack([np.cos(headings_rad), np.sin(headings_rad)])], axis=0)
        rotation_rad = rng.uniform(0, np.pi)
        cosine = np.cos(rotation_rad)
        sine = np.sin(rotation_rad)
        points = points @ np.array([[cosine, sine], [-sine, cosine]])
        points -= (points.min(axis=0) + points.max(axis=0)) / 2
        return np.asarray(points * (self.length_px - self.stroke_px) / np.ptp(points, axis=0).max())

    @property
    def stroke_px(self) -> float:
        """The line width of a crack or scratch, or 0 for a filled shape."""
        return 2.0 if self.class_name in ("crack", "scratch") else 0.0

    def render_patches(self) -> tuple[Floats, Floats]:
        """Render two square patches centred on the defect: the albedo factor, and the surface height in pixels."""
        radius_px = math.ceil(self.length_px / 2) + 4
        patch_size_px = 2 * radius_px + 1
        mask = np.zeros((patch_size_px * _SUPERSAMPLING,) * 2, np.uint8)
        contours = [np.round((self.outline + radius_px + 0.5) * _SUPERSAMPLING - 0.5).astype(np.int32)]
        if self.stroke_px:
            cv2.polylines(mask, contours, False, 255, round(self.stroke_px * _SUPERSAMPLING) - 1)
        else:
            cv2.fillPoly(mask, contours, 255)
        patch_shape = (patch_size_px, patch_size_px)
        coverage = cv2.resize(mask.astype(np.float32), patch_shape, interpolation=cv2.INTER_AREA)
        coverage = coverage / coverage.max()
        distances = cv2.resize(cv2.distanceTransform(mask, cv2.DIST_L2, 5), patch_shape, interpolation=cv2.INTER_AREA)
        profile = cv2.GaussianBlur(np.sin(np.pi / 2 * distances / distances.max()) ** 2, (0, 0), 0.6)
        profile = profile / np.abs(np.gradient(profile, axis=0)).max()
        slope = self.contrast / _CONTRAST_PER_SLOPE
        albedo_gain, height_gain = _ALBEDO_AND_HEIGHT_GAINS[self.class_name]
        albedo_patch = 1 + coverage * (albedo_gain * self.contrast)
        height_patch = profile * (height_gain * slope)
        return np.asarray(albedo_patch, np.float32), np.asarray(height_patch, np.float32)


@dataclass(frozen=True)
class UnrolledSurface:
    """The unrolled cylinder. Each map has the shape (`HEIGHT_PX`, `CIRCUMFERENCE_PX`)."""

    albedo: Floats
    circumferential_slope: Floats
    axial_slope: Floats


def _generate_texture(rng: np.random.Generator, grain_width_px: float, grain_height_px: float) -> Floats:
    noise = rng.standard_normal(
        (round(HEIGHT_PX / grain_height_px), round(CIRCUMFERENCE_PX / grain_width_px)), np.float32
    )
    # Interpolating a wrapped copy avoids a seam at an azimuth of 0.
    wrapped_noise = np.pad(noise, ((0, 0), (2, 2)), "wrap")
    surface_to_noise = np.array([[noise.shape[1] / CIRCUMFERENCE_PX, 0, 2], [0, (len(noise) - 1) / HEIGHT_PX, 0]])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return np.asarray(
        cv2.warpAffine(wrapped_noise, surface_to_noise, (CIRCUMFERENCE_PX, HEIGHT_PX), flags=flags), np.float32
    )


@dataclass(frozen=True)
class SimulatedPart:
    """A cylinder with its defects, pose and lighting. `seed` determines its texture."""

    seed: int
    defects: tuple[SimulatedDefect, ...]
    offset_px: tuple[float, float]
    """The (x, y) positioning error of the fixture."""
    glare_deg: float
    """The azimuth of the lamp's specular reflection, relative to the camera."""
    gloss: float
    """The ratio of the specular peak to the diffuse light."""
    illumination_gain: float
    """The factor by which the illumination of this part differs from the nominal level."""

    @cached_property
    def surface(self) -> UnrolledSurface:
        """The albedo and slopes of the surface, including the defects."""
        rng = np.random.default_rng([self.seed, 1])
        albedo = (
            1
            + 0.016 * _generate_texture(rng, 25, 1.5)
            + 0.014 * _generate_texture(rng, 2.5, 2.5)
            + 0.025 * _generate_texture(rng, 45, 45)
        )
        height_map = 0.02 * _generate_texture(rng, 12, 2)
        for defect in self.defects:
            albedo_patch, height_patch = defect.render_patches()
            offsets = np.arange(len(height_patch)) - len(height_patch) // 2
            rows = round(defect.height_px) + offsets
            columns = (convert_azimuth_to_column(defect.azimuth_deg) + offsets) % CIRCUMFERENCE_PX
            albedo[np.ix_(rows, columns)] *= albedo_patch
            height_map[np.ix_(rows, columns)] += height_patch
        axial_slope, circumferential_slope = np.gradient(height_map)
        return UnrolledSurface(albedo, circumferential_slope, axial_slope)


def convert_azimuth_to_column(azimuth_deg: float) -> int:
    """Return the column of the unrolled surface that is nearest to `azimuth_deg`."""
    return round(azimuth_deg % 360 / 360 * CIRCUMFERENCE_PX) % CIRCUMFERENCE_PX


def _generate_defect(rng: np.random.Generator, glare_deg: float) -> SimulatedDefect:
    class_name = str(rng.choice(DEFECT_CLASSES))
    under_glare = rng.random() < 1 / 3
    max_length_px = min(_MAX_LENGTH_PX[class_name], 36) if under_glare else _MAX_LENGTH_PX[class_name]
    length_px = _MIN_LENGTH_PX * (max_length_px / _MIN_LENGTH_PX) ** rng.random()
    contrast = _MIN_CONTRAST * (_MAX_CONTRAST[class_name] / _MIN_CONTRAST) ** rng.random()
    facing_deg = glare_deg + (rng.uniform(-6, 6) if under_glare else rng.uniform(16, 74))
    margin_px = length_px / 2 + 8
    height_px = rng.uniform(margin_px, HEIGHT_PX - margin_px)
    azimuth_deg = float((facing_deg - rng.choice(VIEWS_DEG)) % 360)
    return SimulatedDefect(
        class_name, azimuth_deg, height_px, length_px, contrast, bool(under_glare), int(rng.integers(2**31))
    )


def _are_separated(first: SimulatedDefect, second: SimulatedDefect) -> bool:
    arc_px = math.radians((first.azimuth_deg - second.azimuth_deg + 180) % 360 - 180) * RADIUS_PX
    return max(abs(arc_px), abs(first.height_px - second.height_px)) > (first.length_px + second.length_px) / 2 + 6


def generate_part(seed: int, defect_count: int | None = None) -> SimulatedPart:
    """Generate the part that `seed` determines.

    Unless the number of defects is specified, an even seed has none and an odd seed has one or two.
    """
    rng = np.random.default_rng([seed, 0])
    glare_deg = rng.uniform(19, 25)
    if defect_count is None:
        count_if_defective = 2 if rng.random() < 0.2 else 1
        defect_count = count_if_defective if seed % 2 else 0
    defects: list[SimulatedDefect] = []
    while len(defects) < defect_count:
        candidate = _generate_defect(rng, glare_deg)
        if all(_are_separated(candidate, defect) for defect in defects):
            defects.append(candidate)
    offset_px = (rng.uniform(-3, 3), rng.uniform(-3, 3))
    return SimulatedPart(seed, tuple(defects), offset_px, glare_deg, rng.uniform(8, 13), rng.uniform(0.9, 1.1))
