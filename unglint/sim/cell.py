"""The scene that all simulated devices share. The station receives only frames from it."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol

import cv2
import numpy as np

from unglint.core.arrays import Floats
from unglint.kernels.plan import SONY_MOSAIC_DEG
from unglint.runtime.calibration.rig import CalibrationSubject, Chessboard
from unglint.runtime.config import BaslerCameraConfig, Scene, SimulatedCameraConfig
from unglint.sim import optics
from unglint.sim.part import SimulatedPart, generate_part
from unglint.sim.targets import CalibrationTarget

_CROSSED_DEG = optics.LAMP_POLARISER_DEG + 90


class PositionSource(Protocol):
    """The part of an axis that the optics depend on."""

    def get_position_deg(self) -> float:
        """Return the actual angle."""


@lru_cache(maxsize=4)
def _render_through_lens(
    subject: SimulatedPart | CalibrationTarget | None,
    view_deg: float,
    lamp: optics.Lamp,
    blur_px: float,
    smear_px: float,
    vignetting: float,
) -> Floats:
    """Return the Stokes planes (3, height, width) after the lens's blur, smear and vignetting."""
    stokes = (
        subject.render_stokes(lamp)
        if isinstance(subject, CalibrationTarget)
        else optics.render_stokes(subject, view_deg, lamp)
    )

    def blur_stokes(sigma_px: float) -> Floats:
        return np.array([cv2.GaussianBlur(plane, (0, 0), sigma_px) for plane in stokes], np.float32)

    if blur_px:
        stokes = blur_stokes(blur_px)
    if smear_px or vignetting:
        y, x = np.ogrid[: stokes.shape[1], : stokes.shape[2]]
        radius_px = np.hypot(x - stokes.shape[2] / 2, y - stokes.shape[1] / 2).astype(np.float32)
        if smear_px:
            stokes = stokes + np.clip(5 - radius_px / 15, 0, 1) * (blur_stokes(smear_px) - stokes)
        stokes = stokes * (1 - vignetting * (radius_px / radius_px.max()) ** 2)
    return np.asarray(stokes, np.float32)


@dataclass
class SimulatedCell:
    """The subject in view, the lamp and the injected optical faults, all of which are hidden from the station."""

    turntable: PositionSource | None = None
    rotator: PositionSource | None = None
    lamp: optics.Lamp = field(default_factory=optics.Lamp)
    subject: SimulatedPart | CalibrationTarget | None = field(default_factory=lambda: generate_part(0))
    empty: bool = False
    slipping: bool = False
    """The part does not rotate with the turntable."""
    frozen: bool = False
    """The cameras repeat their last frames."""
    blur_px: float = 0.0
    smear_px: float = 0.0
    """Oil on the lens, which blurs only the centre of the image."""
    vignetting: float = 0.0
    flicker: float = 0.0
    polariser_offset_deg: float = 0.0
    """The rotator's position at which the polariser's axis is horizontal."""
    polariser_stuck_deg: float | None = None
    wedge_px: float = 0.0

    def load_part(self, part_id: int) -> None:
        """Put the part whose seed is `part_id` in view."""
        if not (isinstance(self.subject, SimulatedPart) and self.subject.seed == part_id):
            self.subject = generate_part(part_id)

    def present_subject(self, subject: CalibrationSubject) -> None:
        """Put the subject of a calibration step in view."""
        subjects: dict[str, SimulatedPart | CalibrationTarget] = {
            "cap": CalibrationTarget(0.0),
            "card": CalibrationTarget(),
            "part": generate_part(0),
        }
        self.subject = CalibrationTarget(board=subject) if isinstance(subject, Chessboard) else subjects[subject]

    def _get_polariser_deg(self, scene: Scene) -> float | None:
        if scene.polariser == "crossed":
            return _CROSSED_DEG
        if scene.polariser == "none" or self.rotator is None:
            return None
        angle_deg = self.rotator.get_position_deg() - self.polariser_offset_deg
        return angle_deg if self.polariser_stuck_deg is None else self.polariser_stuck_deg

    def _apply_wedge_shift(self, irradiance: Floats, angle_deg: float) -> Floats:
        angle_rad = math.radians(angle_deg)
        matrix = np.array([[1, 0, self.wedge_px * math.cos(angle_rad)], [0, 1, self.wedge_px * math.sin(angle_rad)]])
        size = irradiance.shape[::-1]
        shifted = cv2.warpAffine(irradiance, matrix, size, None, cv2.INTER_LANCZOS4, cv2.BORDER_REPLICATE)
        return np.asarray(np.maximum(shifted, 0))

    def compute_irradiance(self, camera: SimulatedCameraConfig | BaslerCameraConfig) -> Floats:
        """Return the current irradiance on the camera's window, in full wells per second."""
        scene = camera.scene
        table_deg = self.turntable.get_position_deg() if self.turntable and not self.slipping else 0.0
        view_deg = round((scene.bearing_deg + (0 if scene.slide_px_per_deg else table_deg)) % 360, 3)
        subject = None if self.empty else self.subject
        stokes = _render_through_lens(subject, view_deg, self.lamp, self.blur_px, self.smear_px, self.vignetting)
        if camera.mosaic:
            irradiance = np.empty_like(stokes[0])
            for (y, x), site_deg in zip(np.ndindex(2, 2), SONY_MOSAIC_DEG, strict=True):
                irradiance[y::2, x::2] = optics.apply_polariser(stokes[:, y::2, x::2], site_deg)
        elif (angle_deg := self._get_polariser_deg(scene)) is None:
            irradiance = stokes[0] / np.float32(2)
        else:
            irradiance = optics.apply_polariser(stokes, angle_deg)
            if self.wedge_px and scene.polariser == "rotator":
                irradiance = self._apply_wedge_shift(irradiance, angle_deg)
        left, top, right, bottom = camera.window or (0, 0, *irradiance.shape[::-1])
        translation_px = round(scene.slide_px_per_deg * (round(table_deg, 3) % 360))
        return np.asarray(np.roll(irradiance, -translation_px, axis=1)[top:bottom, left:right], np.float32)
