"""The calibration steps that use a chessboard: the scale, and the image shift that the rotating polariser causes."""

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.core.errors import InputError
from unglint.kernels.tone import compute_luminance
from unglint.runtime.calibration.rig import CalibrationRig, Chessboard


def _find_corners(rig: CalibrationRig, board: Chessboard) -> Array:
    """Return the inner corners as (x, y) in pixels, with the shape (rows, columns, 2)."""
    luminance = compute_luminance(rig.capture_mean_frame(rig.find_exposure_s(0.8, 95), 4))
    sensor = rig.get_sensor_info()
    smoothed = cv2.blur(luminance, (4, 4)) if sensor.mosaic or sensor.bayer else luminance
    image = cv2.convertScaleAbs(smoothed, alpha=255 / float(luminance.max()))
    is_detected, corners = cv2.findChessboardCornersSB(image, board.corners, flags=cv2.CALIB_CB_ACCURACY)
    column_count, row_count = board.corners
    if not is_detected:
        raise InputError(
            f"No chessboard of {column_count}x{row_count} inner corners is in view. Check --board, and the focus."
        )
    return np.asarray(corners, np.float64).reshape(row_count, column_count, 2) + 0.5


def _fit_plane(rig: CalibrationRig, corners: Array, square_mm: float) -> float:
    """Return the millimetres per pixel of a flat board, and clear the cylinder's values."""
    sides_px = np.concatenate([np.linalg.norm(np.diff(corners, axis=axis), axis=2).ravel() for axis in (0, 1)])
    variation = float(sides_px.std() / sides_px.mean())
    if variation > 0.02:
        raise InputError(
            f"The squares differ in size by {variation:.1%}, more than 2%. Lay the board flat, facing the camera."
        )
    rig.record_values(cylinder_radius_mm=None, cylinder_axis_px=None)
    return square_mm / float(sides_px.mean())


def _fit_cylinder(rig: CalibrationRig, corners: Array, square_mm: float) -> float:
    """Return the millimetres per pixel of a board on an upright cylinder, and record the radius and the axis.

    Distances along the axis are not foreshortened, and give the scale. A column's x is a sine of its azimuth.
    """
    step_x_px, step_y_px = np.diff(corners, axis=0).mean(axis=(0, 1))
    if abs(step_y_px) <= abs(step_x_px):
        corners = corners.swapaxes(0, 1)
    mm_per_px = square_mm / float(np.linalg.norm(np.diff(corners, axis=0), axis=2).mean())
    columns_px = np.sort(corners[..., 0].mean(axis=0))
    column_count = corners.shape[1]

    def fit_columns(square_rad: float) -> tuple[float, float, float]:
        """Return the RMS residual, the radius and the axis in pixels, if one square subtends `square_rad`."""
        radius_px = square_mm / mm_per_px / square_rad
        azimuths_rad = square_rad * (np.arange(column_count) - (column_count - 1) / 2)
        axis_estimates_px = columns_px - radius_px * np.sin(azimuths_rad + np.linspace(-1, 1, 801)[:, None])
        best_estimates_px = axis_estimates_px[axis_estimates_px.std(axis=1).argmin()]
        return float(best_estimates_px.std()), radius_px, float(best_estimates_px.mean())

    residual_px, radius_px, axis_px = min(map(fit_columns, np.linspace(0.01, np.pi / column_count, 600).tolist()))
    if residual_px * mm_per_px > 0.04 * square_mm:
        raise InputError("The board does not lie on an upright cylinder. Wrap it tightly, with its rows level.")
    rig.record_values(cylinder_radius_mm=radius_px * mm_per_px, cylinder_axis_px=axis_px)
    rig.report_message(
        f"For the recipe's [surface]: radius_mm = {radius_px * mm_per_px:.2f}, axis_px = [{axis_px:.1f}, 0]"
    )
    return mm_per_px


def measure_scale(rig: CalibrationRig, board: Chessboard) -> None:
    """Record the millimetres per pixel, and for a board on a cylinder also the radius and the axis."""
    fit_surface = _fit_cylinder if board.on_cylinder else _fit_plane
    mm_per_px = fit_surface(rig, _find_corners(rig, board), board.square_mm)
    rig.record_values(mm_per_px=mm_per_px)
    rig.report_message(f"A pixel is {mm_per_px:.5g} mm. To use this in a recipe, set scale_from_calibration = true.")


def measure_image_shift(rig: CalibrationRig, board: Chessboard) -> None:
    """Record the 2x2 matrix from the (cosine, sine) of the rotator's angle to the (y, x) shift in pixels."""
    centre_by_angle_deg = {
        rig.move_rotator(angle_deg, 360): _find_corners(rig, board).mean(axis=(0, 1))[::-1]
        for angle_deg in range(0, 360, 45)
    }
    angles_rad = np.radians(list(centre_by_angle_deg))
    basis = np.column_stack([np.cos(angles_rad), np.sin(angles_rad), np.ones_like(angles_rad)])
    wedge_px = np.linalg.lstsq(basis, np.array(list(centre_by_angle_deg.values())), rcond=None)[0][:2].T
    rig.record_values(wedge_px=tuple(wedge_px.ravel().tolist()))
    max_shift_px = np.linalg.norm(wedge_px, 2)
    rig.report_message(f"The image shifts up to {max_shift_px:.2f} px as the polariser turns. This will be corrected.")
