"""Frames of any size: the simulated part, resized, with noise added at the new resolution."""

from collections.abc import Sequence

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.sim import optics
from unglint.sim.part import generate_part

SQUARE_ANGLES_DEG = (0.0, 45.0, 90.0, 135.0)
BRACKET_S = tuple(exposure_us / 1e6 for exposure_us in optics.EXPOSURES_US)
Size = tuple[int, int]
"""(width, height) in pixels."""


def generate_frames(
    size: Size, angles_deg: Sequence[float], exposures_s: Sequence[float], dtype: type = np.uint8
) -> list[Array]:
    """Return a frame for every exposure, angle by angle. 16-bit frames use the low 12 bits."""
    stokes = optics.render_stokes(generate_part(1), 0)
    white_level = 255 if dtype == np.uint8 else 4095
    noise = np.empty(size[::-1], np.float32)
    frames = []
    for angle_deg in angles_deg:
        irradiance = cv2.resize(optics.apply_polariser(stokes, angle_deg), size)
        for exposure_s in exposures_s:
            cv2.randn(noise, 0, white_level / 300)
            counts = irradiance * np.float32(exposure_s * white_level) + noise + 0.5
            frames.append(np.clip(counts, 0, white_level).astype(dtype))
    return frames


def generate_mosaic(size: Size, exposure_s: float) -> Array:
    """Return the raw 8-bit frame of a Sony polarisation sensor."""
    mosaic, *planes = generate_frames(size, (90, 45, 135, 0), [exposure_s])
    for plane, (y, x) in zip(planes, ((0, 1), (1, 0), (1, 1)), strict=True):
        mosaic[y::2, x::2] = plane[y::2, x::2]
    return mosaic
