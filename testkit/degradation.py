"""Simulated shots through a degraded lens or lamp."""

from collections.abc import Callable

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.files.capture import Frame, Shot
from unglint.sim import optics
from unglint.sim.part import VIEWS_DEG, generate_part

ANGLES_DEG = (0, 45, 90, 135)
RECIPE = {
    "model": "bundled",
    "region": [66, 0, 350, 288],
    "capture": {"angles_deg": ANGLES_DEG, "exposures_us": optics.EXPOSURES_US},
    "imaging": {"polarised_lamp": True},
}
Point = tuple[float, float]
Degradation = Callable[[Array, Point], Array]
"""Maps the irradiance on the sensor and the defect's (x, y) position to the degraded irradiance."""


def apply_defocus(sigma_px: float, irradiance: Array, _defect_px: Point) -> Array:
    """Blur the image with a Gaussian."""
    return cv2.GaussianBlur(irradiance, (0, 0), sigma_px)


def apply_oil_film(scattered_fraction: float, irradiance: Array, _defect_px: Point) -> Array:
    """Scatter a fraction of the light over about 50 px."""
    scattered = cv2.blur(cv2.blur(irradiance, (25, 25)), (25, 25))
    return (1 - scattered_fraction) * irradiance + scattered_fraction * scattered


def apply_oil_drop(radius_px: float, irradiance: Array, defect_px: Point) -> Array:
    """Blur a disc centred on the defect, which is the worst case."""
    y, x = np.indices(irradiance.shape, np.float32)
    coverage = np.clip((radius_px - np.hypot(x - defect_px[0], y - defect_px[1])) / 8 + 0.5, 0, 1)
    return (1 - coverage) * irradiance + coverage * cv2.GaussianBlur(irradiance, (0, 0), 4)


def dim_lamp(relative_power: float, irradiance: Array, _defect_px: Point) -> Array:
    """Scale the irradiance by `relative_power`."""
    return irradiance * relative_power


def generate_shot(seed: int, degrade: Degradation) -> Shot:
    """Return a shot for `RECIPE`. An odd `seed` gives a part with one defect, in the view that is nearest to it."""
    part = generate_part(seed, defect_count=seed % 2)
    rng = np.random.default_rng(seed)
    view_deg = 0.0
    defect_px = (208.0, 144.0)
    if part.defects:
        azimuth_deg = part.defects[0].azimuth_deg
        view_deg = min(VIEWS_DEG, key=lambda view: abs((azimuth_deg + view + 180) % 360 - 180))
        defect_px = tuple(optics.project_visible_defects(part, view_deg)[0][1].mean(axis=0))
    stokes = optics.render_stokes(part, view_deg)
    frames = []
    for angle_deg in ANGLES_DEG:
        irradiance = degrade(optics.apply_polariser(stokes, angle_deg), defect_px).astype(np.float32)
        for exposure_s in np.array(optics.EXPOSURES_US) / 1e6:
            pixels = optics.expose_frame(irradiance, exposure_s, rng)
            frames.append(Frame(pixels, optics.WHITE_LEVEL, optics.BLACK_LEVEL, angle_deg, exposure_s))
    return Shot(0, "top", tuple(frames))
