"""The calibration steps for the sensor and the lamp: dark frame, saturation, linearity, flat field and flicker."""

from dataclasses import replace

import numpy as np

from unglint.core.errors import InputError
from unglint.inspection.image_metrics import measure_brightness, subsample_image
from unglint.runtime.calibration.rig import MAX_EXPOSURE_S, MIN_EXPOSURE_S, CalibrationRig

_FRAME_COUNT = 32


def measure_dark_frame(rig: CalibrationRig) -> None:
    """Record the dark frame and the black level, raising InputError if light reaches the sensor."""
    white_level = rig.capture_frame(0.005).white
    dark_frame = rig.capture_mean_frame(0.005, _FRAME_COUNT)
    black_level = dark_frame.mean()
    # Stray light grows with the exposure time, and the black level does not.
    if (
        black_level > 0.15 * white_level
        or measure_brightness(rig.capture_frame(0.05).pixels) > measure_brightness(dark_frame) + 0.004 * white_level
    ):
        raise InputError("The dark frame is not dark. Cap the lens.")
    rig.calibration = replace(rig.calibration, dark=dark_frame)
    rig.record_values(black=float(black_level))
    hot_pixel_count = np.count_nonzero(dark_frame > black_level + 0.05 * white_level)
    rig.report_message(f"Black is {black_level:.2f}; {hot_pixel_count} pixels are hot.")


def measure_levels(rig: CalibrationRig) -> None:
    """Record the white level, and the maximum deviation from a linear response as a fraction of the range."""
    rig.record_values(white=None)
    half_white_s = rig.find_exposure_s(0.5)
    if 6 * half_white_s > MAX_EXPOSURE_S:
        raise InputError("The card is too dim to saturate the sensor. Open the aperture, or move the lamp closer.")
    saturated_frame = rig.capture_frame(6 * half_white_s)
    brightest_indices = np.argsort(rig.capture_normalised_sample(half_white_s), axis=None)[-2000:]
    # Some sensors saturate well below their maximum code, and each pixel at a different level.
    saturation_level = float(np.percentile(subsample_image(saturated_frame.pixels).flat[brightest_indices], 1))
    rig.record_values(white=min(saturated_frame.white, float(np.floor(0.99 * saturation_level))))
    ramp_s = rig.find_exposure_s(0.85) * np.linspace(0.1, 1, 10)
    frames = [rig.capture_frame(max(MIN_EXPOSURE_S, float(exposure_s))) for exposure_s in ramp_s]
    exposures_s = np.array([frame.exposure_s for frame in frames])
    signals = np.array([measure_brightness(frame.pixels) - frame.black for frame in frames])
    linear_fit = exposures_s * (exposures_s @ signals) / (exposures_s @ exposures_s)
    non_linearity = float(np.abs(signals - linear_fit).max() / signals.max())
    rig.record_values(non_linearity=non_linearity)
    rig.report_message(
        f"The sensor saturates at {saturation_level:g}, so white is {frames[0].white:g}. "
        f"It is linear to {non_linearity:.2%}."
    )
    if non_linearity > 0.03:
        rig.report_message(
            "Warning: that is not linear enough to merge exposures. Check for gamma and for a flickering lamp."
        )


def measure_flat_field(rig: CalibrationRig) -> None:
    """Record the flat field, raising InputError if the card does not fill the image."""
    exposure_s = rig.find_exposure_s(0.7)
    flat_field = rig.capture_mean_frame(exposure_s, _FRAME_COUNT)
    black_level = rig.capture_frame(exposure_s).black
    stride = 4 if rig.get_sensor_info().bayer else 1  # one colour only, since the colours differ in sensitivity
    min_level, max_level = np.percentile(flat_field[::stride, ::stride] - black_level, [0.5, 99.5])
    if min_level < 0.3 * max_level:
        raise InputError(
            f"Part of the image is only {min_level / max_level:.0%} as bright as the rest. Fill it with a plain card."
        )
    rig.calibration = replace(rig.calibration, flat=flat_field)
    rig.report_message(f"The dimmest part of the field is {min_level / max_level:.0%} as bright as the brightest.")


def measure_flicker(rig: CalibrationRig) -> None:
    """Record the coefficient of variation of the brightness from frame to frame."""
    exposure_s = rig.find_exposure_s(0.2)  # short, since a long exposure averages the flicker out
    mean_levels = [rig.capture_normalised_sample(exposure_s).mean() for _ in range(_FRAME_COUNT)]
    flicker = float(np.std(mean_levels) / np.mean(mean_levels))
    rig.record_values(flicker=flicker)
    rig.report_message(f"At {1e6 * exposure_s:.0f} us the light varies by {flicker:.2%} from frame to frame.")
    if flicker > 0.01:
        rig.report_message(
            "Warning: flicker is mistaken for polarisation. Use a direct-current lamp, and block ambient light."
        )
