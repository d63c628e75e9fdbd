"""A photograph of real steel on the simulator's cylinder, with random glare parameters per surface.

The parameter ranges were fixed before any detector was trained.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.sim import optics
from unglint.sim.part import CIRCUMFERENCE_PX, HEIGHT_PX, RADIUS_PX, SimulatedPart, UnrolledSurface

GLOSS_RANGE = (3.0, 30.0)
"""The ratio of the glare's peak to the diffuse light of mid-grey steel; log-uniform."""
GLARE_RANGE_DEG = (-30.0, 30.0)
"""The azimuth of the reflection. A 200 px photograph spans -34 to 34 degrees."""
LAMP_POLARISATION_RANGE = (0.80, 0.99)
ROUGHNESS_RANGE = (0.0, 0.03)
"""The RMS slope of the finish, which makes the glare sparkle."""
_MID_GREY = 128


@dataclass(frozen=True)
class _TexturedPart(SimulatedPart):
    """A part whose surface is given, instead of generated from its seed."""

    surface: UnrolledSurface = None


class Scene:
    """The camera sees the photograph undistorted, so its labels stay valid. It sets the albedo, but not the glare."""

    def __init__(self, photograph: Array, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._shape = photograph.shape
        self._frames: dict[tuple[str, float | None, float], Array] = {}
        height, width = self._shape
        azimuths_rad = np.arange(CIRCUMFERENCE_PX) / CIRCUMFERENCE_PX * 2 * np.pi
        columns = RADIUS_PX * np.sin(azimuths_rad) + (width - 1) / 2
        rows = np.arange(HEIGHT_PX) - (HEIGHT_PX - height) / 2
        maps = np.meshgrid(columns.astype(np.float32), rows.astype(np.float32))
        albedo = cv2.remap(photograph / np.float32(_MID_GREY), *maps, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        gloss = float(np.exp(self._rng.uniform(*np.log(GLOSS_RANGE))))
        glare_deg = self._rng.uniform(*GLARE_RANGE_DEG)
        self._polarisation = self._rng.uniform(*LAMP_POLARISATION_RANGE)
        roughness = self._rng.uniform(*ROUGHNESS_RANGE)
        self.random_angle_deg = float(self._rng.choice([0, 45, 90, 135]))
        slopes = cv2.GaussianBlur(self._rng.standard_normal((*albedo.shape, 2), np.float32), (0, 0), 1.0)
        surface = UnrolledSurface(albedo, *cv2.split(slopes * np.float32(roughness / slopes.std())))
        self._part = _TexturedPart(seed, (), (0.0, 0.0), glare_deg, gloss, 1.0, surface)

    def _render_stokes(self, part: SimulatedPart, polarisation: float) -> Array:
        stokes = optics.render_stokes(part, 0.0, optics.Lamp(polarisation=polarisation))
        height, width = self._shape
        top = (stokes.shape[1] - height) // 2
        left = (stokes.shape[2] - width) // 2
        return stokes[:, top : top + height, left : left + width].copy()

    @cached_property
    def stokes_by_lamp(self) -> dict[str, Array]:
        """The Stokes images. `matt` is the same surface without glare."""
        return {
            "polarised": self._render_stokes(self._part, self._polarisation),
            "unpolarised": self._render_stokes(self._part, 0.0),
            "matt": self._render_stokes(replace(self._part, gloss=0.0), 0.0),
        }

    @property
    def glare_mask(self) -> Array:
        """The pixels with more specular than diffuse light."""
        return self.stokes_by_lamp["polarised"][0] > 2 * self.stokes_by_lamp["matt"][0]

    def get_frame(self, lamp: str, angle_deg: float | None, exposure_s: float) -> Array:
        """Return a cached 8-bit frame. If `angle_deg` is None, the camera has no polariser."""
        key = (lamp, angle_deg, exposure_s)
        if key not in self._frames:
            stokes = self.stokes_by_lamp[lamp]
            irradiance = stokes[0] if angle_deg is None else optics.apply_polariser(stokes, angle_deg)
            self._frames[key] = optics.expose_frame(irradiance, exposure_s, self._rng)
        return self._frames[key]
