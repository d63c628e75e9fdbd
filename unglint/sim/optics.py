"""The simulated illumination of a part, and the sensor that measures it."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from unglint.core.arrays import Array, Floats
from unglint.datasets.sample import Label
from unglint.sim.part import CIRCUMFERENCE_PX, HEIGHT_PX, RADIUS_PX, SimulatedPart, convert_azimuth_to_column

FRAME_WIDTH_PX = 416
FRAME_HEIGHT_PX = 288
EXPOSURES_US = (500.0, 2000.0, 8000.0)
"""The longest is a conventional exposure, which renders diffuse metal near mid-grey."""
STEEL_REFRACTIVE_INDEX = 2.5 + 3.3j
"""The value in green light."""
LAMP_POLARISER_DEG = 20.0
BLACK_LEVEL = 2.0
WHITE_LEVEL = 253.0
_FULL_WELL_ELECTRONS = 30_000
_READ_NOISE_ELECTRONS = 6.0
_DIFFUSE_FULL_WELLS_PER_S = 0.9 / 8000e-6  # without a polariser
_BACKGROUND_LEVEL = 0.06
_CIRCUMFERENTIAL_ROUGHNESS_RAD = 0.14
_AXIAL_ROUGHNESS_RAD = 0.3
_LAMP_DISTANCE_PX = 600
# Beyond this angle from the camera axis, a defect is too foreshortened to count as visible.
_MAX_VISIBLE_ANGLE_DEG = 78


@dataclass(frozen=True)
class Lamp:
    """A light source. `strength` is relative to the nominal illumination."""

    strength: float = 1.0
    polarisation: float = 0.98
    """The degree of polarisation. A lamp without a polariser has 0."""


def compute_reflected_stokes(incidence_rad: float, lamp: Lamp) -> Array:
    """Compute (s0, s1, s2) after specular reflection off steel, in a horizontal plane of incidence."""
    cosine = math.cos(incidence_rad)
    permittivity = STEEL_REFRACTIVE_INDEX**2
    root = np.sqrt(permittivity - math.sin(incidence_rad) ** 2)
    parallel_coefficient = (permittivity * cosine - root) / (permittivity * cosine + root)
    perpendicular_coefficient = (root - cosine) / (root + cosine)
    stokes = np.zeros(3)
    # Partially polarised light is the incoherent sum of two orthogonally polarised beams.
    for offset_deg, weight in ((0, (1 + lamp.polarisation) / 2), (90, (1 - lamp.polarisation) / 2)):
        angle_rad = math.radians(LAMP_POLARISER_DEG + offset_deg)
        field_x = parallel_coefficient * math.cos(angle_rad)
        field_y = perpendicular_coefficient * math.sin(angle_rad)
        intensity_x = abs(field_x) ** 2
        intensity_y = abs(field_y) ** 2
        stokes += weight * np.array(
            [intensity_x + intensity_y, intensity_x - intensity_y, 2 * (field_x * field_y.conjugate()).real]
        )
    return stokes


def render_stokes(part: SimulatedPart | None, view_deg: float, lamp: Lamp = Lamp()) -> Floats:
    """Render the Stokes vector at the polariser as (3, height, width), in full wells per second.

    If `part` is None, only the background is rendered.
    """
    stokes = np.zeros((3, FRAME_HEIGHT_PX, FRAME_WIDTH_PX), np.float32)
    stokes[0] = _BACKGROUND_LEVEL
    if part is not None:
        x = (np.arange(FRAME_WIDTH_PX, dtype=np.float32) + 0.5 - FRAME_WIDTH_PX / 2 - part.offset_px[0])[None]
        y = (np.arange(FRAME_HEIGHT_PX, dtype=np.float32) + 0.5 - FRAME_HEIGHT_PX / 2 - part.offset_px[1])[:, None]
        coverage = np.clip(RADIUS_PX + 0.5 - np.abs(x), 0, 1) * np.clip(HEIGHT_PX / 2 + 0.5 - np.abs(y), 0, 1)
        facing_rad = np.arcsin(np.clip(x / RADIUS_PX, -1, 1))
        columns = (facing_rad - math.radians(view_deg)) / (2 * math.pi) % 1 * CIRCUMFERENCE_PX
        column_map, row_map = (
            np.array(coordinates, np.float32, order="C")
            for coordinates in np.broadcast_arrays(columns, y + HEIGHT_PX / 2 - 0.5)
        )
        albedo, circumferential_slope, axial_slope = (
            cv2.remap(surface_map, column_map, row_map, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
            for surface_map in (part.surface.albedo, part.surface.circumferential_slope, part.surface.axial_slope)
        )
        facing_rad = facing_rad - np.arctan(circumferential_slope)
        tilt_rad = np.arctan(axial_slope)  # a positive tilt faces upwards
        glare_rad = math.radians(part.glare_deg)
        lamp_irradiance = np.maximum(np.cos(facing_rad - 2 * glare_rad) * np.cos(tilt_rad), 0)
        fill_irradiance = 0.5 * np.cos(facing_rad) * np.cos(tilt_rad) + 0.85 * np.sin(tilt_rad)
        diffuse = albedo * (0.5 + 0.3 * lamp_irradiance + 0.6 * np.maximum(fill_irradiance, -0.4))
        # The deviation of the normal from the mirror direction, in standard deviations of the specular lobe.
        circumferential_deviation = (facing_rad - glare_rad) / _CIRCUMFERENTIAL_ROUGHNESS_RAD
        axial_deviation = (tilt_rad - y / _LAMP_DISTANCE_PX) / _AXIAL_ROUGHNESS_RAD
        specular = part.gloss * np.exp(-(circumferential_deviation**2 + axial_deviation**2) / 2)
        reflected_stokes = compute_reflected_stokes(glare_rad, lamp)
        stokes = (reflected_stokes / reflected_stokes[0]).astype(np.float32)[:, None, None] * specular
        stokes[0] += diffuse
        stokes *= coverage * part.illumination_gain
        stokes[0] += (1 - coverage) * _BACKGROUND_LEVEL
    return np.asarray(stokes * (lamp.strength * _DIFFUSE_FULL_WELLS_PER_S), np.float32)


def apply_polariser(stokes: Floats, angle_deg: float) -> Floats:
    """Compute the intensity that an ideal linear polariser at `angle_deg` transmits, by Malus's law."""
    phase_rad = 2 * math.radians(angle_deg)
    return np.asarray((stokes[0] + math.cos(phase_rad) * stokes[1] + math.sin(phase_rad) * stokes[2]) / 2, np.float32)


def expose_frame(intensity: Floats, exposure_s: float, rng: np.random.Generator) -> Array:
    """Convert full wells per second to an 8-bit frame, with shot noise, read noise, a black level and clipping."""
    electrons = np.maximum(intensity, 0) * np.float32(exposure_s * _FULL_WELL_ELECTRONS)
    electrons += np.sqrt(electrons + _READ_NOISE_ELECTRONS**2) * rng.standard_normal(intensity.shape, np.float32)
    return np.asarray(np.clip(electrons * (255 / _FULL_WELL_ELECTRONS) + (BLACK_LEVEL + 0.5), 0, 255), np.uint8)


def project_visible_defects(part: SimulatedPart, view_deg: float) -> list[tuple[Label, Array]]:
    """Return the label and the (n, 2) outline, in image pixels, of each defect that is visible at `view_deg`."""
    visible_defects = []
    for defect in part.defects:
        azimuth_deg = convert_azimuth_to_column(defect.azimuth_deg) / CIRCUMFERENCE_PX * 360
        facing_deg = (azimuth_deg + view_deg + 180) % 360 - 180
        if abs(facing_deg) <= _MAX_VISIBLE_ANGLE_DEG:
            stroke_offsets = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]]) * defect.stroke_px / 2
            circumferential_px, axial_px = (defect.outline[:, None] + stroke_offsets).reshape(-1, 2).T
            x = FRAME_WIDTH_PX / 2 + RADIUS_PX * np.sin(math.radians(facing_deg) + circumferential_px / RADIUS_PX)
            y = (FRAME_HEIGHT_PX - HEIGHT_PX) / 2 + 0.5 + round(defect.height_px) + axial_px
            points = np.column_stack([x, y]) + part.offset_px
            left, top = points.min(axis=0).tolist()
            right, bottom = points.max(axis=0).tolist()
            visible_defects.append((Label(defect.class_name, (left, top, right, bottom)), points))
    return visible_defects
