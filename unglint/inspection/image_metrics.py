"""Fast image metrics, for focusing and for monitoring drift."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.files.capture import Shot
from unglint.inspection.frames import is_equal_exposure, list_exposures_s
from unglint.kernels.plan import SONY_MOSAIC_DEG, build_malus_matrix, group_angles
from unglint.kernels.tone import compute_luminance

_SHARPNESS_WINDOW_PX = 512


def subsample_image(image: Array) -> Array:
    """Return about 100 x 100 pixels. The step is odd, so that every site of a sensor mosaic is sampled."""
    step = max(image.shape[:2]) // 100 | 1
    return image[::step, ::step]


def measure_brightness(image: Array) -> float:
    """Return the mean of a subsample of `image`. Non-finite pixels count as 0."""
    return float(np.nan_to_num(subsample_image(image), posinf=0, neginf=0).mean(dtype=np.float64))


def measure_sharpness(image: Array) -> float:
    """Return the mean absolute Laplacian at the centre of `image`, in percent of the brightness there."""
    top, left = (max(0, side - _SHARPNESS_WINDOW_PX) // 4 * 2 for side in image.shape[:2])
    window = image[top : top + _SHARPNESS_WINDOW_PX, left : left + _SHARPNESS_WINDOW_PX]
    grey = np.nan_to_num(compute_luminance(window), posinf=0, neginf=0)
    if min(grey.shape) < 4 or not grey.mean() > 0:
        return 0.0
    # Halving the resolution averages out a sensor mosaic.
    downsampled = cv2.resize(grey[: len(grey) // 2 * 2, : grey.shape[1] // 2 * 2], None, fx=0.5, fy=0.5)
    return float(100 * np.abs(cv2.Laplacian(downsampled, cv2.CV_32F)).mean() / downsampled.mean())


@dataclass(frozen=True)
class MalusFit:
    """The parameters of Malus's law for one series of polariser angles."""

    brightest_deg: float
    polarisation_degree: float
    """From 0 to 1."""

    @property
    def extinction_ratio(self) -> float:
        """The ratio of maximum to minimum brightness, which is at most 2000."""
        return (1 + self.polarisation_degree) / max(1 - self.polarisation_degree, 1e-3)


def fit_malus(angles_deg: Sequence[float], levels: Sequence[float]) -> MalusFit:
    """Fit Malus's law by least squares to the brightness `levels` at `angles_deg`."""
    s0, s1, s2 = np.linalg.lstsq(build_malus_matrix(angles_deg), np.array(levels), rcond=None)[0].tolist()
    return MalusFit(math.degrees(math.atan2(s2, s1)) / 2 % 180, min(1.0, math.hypot(s1, s2) / s0) if s0 > 0 else 0.0)


def measure_extinction_ratio(shot: Shot) -> float | None:
    """Return the scene's extinction ratio in the shortest exposure, or None if that has fewer than three angles."""
    exposures_s = list_exposures_s(shot)
    shortest_s = min(exposures_s)
    frames = [
        frame
        for frame, exposure_s in zip(shot.frames, exposures_s, strict=True)
        if is_equal_exposure(exposure_s, shortest_s)
    ]
    planes = [(frame.angle_deg, frame.pixels) for frame in frames if frame.angle_deg is not None]
    if shot.mosaic:
        planes = [
            (angle_deg, frames[0].pixels[y::2, x::2])
            for (y, x), angle_deg in zip(np.ndindex(2, 2), SONY_MOSAIC_DEG, strict=True)
        ]
    angles_deg = [angle_deg for angle_deg, _ in planes]
    if len(group_angles(angles_deg)) < 3:
        return None
    levels = [measure_brightness(pixels) - frames[0].black for _, pixels in planes]
    return fit_malus(angles_deg, levels).extinction_ratio
