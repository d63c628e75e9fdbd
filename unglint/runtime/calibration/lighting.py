"""The calibration steps that use a real part: the polariser's zero, and the shortest exposure bracket."""

import math

import numpy as np

from unglint.inspection.image_metrics import fit_malus
from unglint.runtime.calibration.rig import MAX_EXPOSURE_S, CalibrationRig

_SWEEP_ANGLES_DEG = range(0, 180, 15)
_MIN_POLARISATION_DEGREE = 0.3
# A bracket exposes the dimmest and the brightest radiance to these fractions of white.
_DARK_LEVEL = 0.3
_BRIGHT_LEVEL = 0.9


def measure_polariser_zero(rig: CalibrationRig) -> None:
    """Fit Malus's law to the glare, and record the angle of its maximum and the extinction ratio."""
    exposure_s = math.inf
    for angle_deg in (0, 60, 120):
        rig.move_rotator(angle_deg)
        # The peak is at most a third above the brightest of these three angles.
        exposure_s = min(exposure_s, rig.find_exposure_s(0.6))
    image_by_angle_deg = {
        rig.move_rotator(angle_deg): np.mean([rig.capture_normalised_sample(exposure_s) for _ in range(4)], 0)
        for angle_deg in _SWEEP_ANGLES_DEG
    }
    images = np.array(list(image_by_angle_deg.values()))
    mean_image = images.mean(axis=0)
    glare_mask = mean_image >= np.percentile(mean_image, 95)
    fit = fit_malus(list(image_by_angle_deg), images[:, glare_mask].mean(axis=1).tolist())
    is_polarised = fit.polarisation_degree >= _MIN_POLARISATION_DEGREE
    rig.record_values(
        polariser_zero_deg=fit.brightest_deg if is_polarised else None, extinction_ratio=fit.extinction_ratio
    )
    rig.report_message(f"The polariser attenuates the glare by a factor of {fit.extinction_ratio:.1f}.")
    rig.report_message(
        f"Its zero is at {fit.brightest_deg:.2f} degrees; a recipe's angles are relative to it, so 90 is crossed."
        if is_polarised
        else "Warning: the lamp is unpolarised, so filtering will remove little glare. Fit a polariser to the lamp."
    )


def compute_shortest_bracket(min_level_per_s: float, max_level_per_s: float, max_ratio: float) -> list[float]:
    """Return the fewest exposure times, in seconds, that cover a range of radiance.

    Args:
        min_level_per_s: The dimmest radiance, as a fraction of white per second.
        max_level_per_s: The brightest radiance, in the same unit.
        max_ratio: The maximum ratio between consecutive exposure times.
    """
    shortest_s = _BRIGHT_LEVEL / max_level_per_s
    longest_s = min(MAX_EXPOSURE_S, _DARK_LEVEL / min_level_per_s)
    if longest_s <= shortest_s:
        return [shortest_s]
    exposure_count = 1 + math.ceil(math.log(longest_s / shortest_s, max_ratio))
    return list(np.geomspace(shortest_s, longest_s, exposure_count).tolist())


def measure_exposure_bracket(rig: CalibrationRig) -> None:
    """Record the bracket from the 10th percentile of the image's central half to the 99.9th of the entire image."""
    min_level_per_s = math.inf
    max_level_per_s = 0.0
    for angle_deg in (0, 45, 90, 135) if rig.has_rotator else (0,):
        if rig.has_rotator:
            rig.move_rotator(angle_deg + (rig.calibration.values.polariser_zero_deg or 0))
        exposure_s = rig.find_exposure_s(0.8)
        bright_level = float(np.percentile(rig.capture_normalised_sample(exposure_s), 99.9))
        max_level_per_s = max(max_level_per_s, bright_level / exposure_s)
        while True:
            sample = rig.capture_normalised_sample(exposure_s)
            height, width = sample.shape[:2]
            dark_level = float(np.percentile(sample[height // 4 : -height // 4, width // 4 : -width // 4], 10))
            if dark_level > 0.1 or 4 * exposure_s > MAX_EXPOSURE_S:
                break
            exposure_s *= 4
        min_level_per_s = min(min_level_per_s, max(dark_level, 0.01) / exposure_s)
    max_ratio = 4 if rig.capture_frame(exposure_s).white < 256 else 12
    bracket_s = compute_shortest_bracket(min_level_per_s, max_level_per_s, max_ratio)
    exposures_us = [float(f"{1e6 * time_s:.2g}") for time_s in bracket_s]
    rig.record_values(bracket_us=tuple(exposures_us))
    rig.report_message(
        f"The dynamic range is {max_level_per_s / min_level_per_s:.0f} to 1. "
        f"In the recipe: exposures_us = {[*map(round, exposures_us)]}"
    )
