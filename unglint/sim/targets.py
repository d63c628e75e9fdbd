"""Simulated calibration targets."""

from dataclasses import dataclass

import cv2
import numpy as np

from unglint.core.arrays import Floats
from unglint.runtime.calibration.rig import Chessboard
from unglint.sim.optics import FRAME_HEIGHT_PX, FRAME_WIDTH_PX, Lamp
from unglint.sim.part import MM_PER_PX, RADIUS_PX

_WHITE_FULL_WELLS_PER_S = 100.0
_SUPERSAMPLING = 6
# A flat chessboard is never aligned exactly with the sensor.
_BOARD_ROTATION_RAD = 0.06


@dataclass(frozen=True)
class CalibrationTarget:
    """A matt target, either uniform or printed with a chessboard. An `albedo` of 0 represents the lens cap."""

    albedo: float = 1.0
    board: Chessboard | None = None

    def render_stokes(self, lamp: Lamp) -> Floats:
        """Render the unpolarised Stokes vector as (3, height, width), in full wells per second."""
        stokes = np.zeros((3, FRAME_HEIGHT_PX, FRAME_WIDTH_PX), np.float32)
        reflectance = 1 - 0.85 * _render_chessboard(self.board) if self.board else 1
        stokes[0] = self.albedo * lamp.strength * _WHITE_FULL_WELLS_PER_S * reflectance
        return stokes


def _render_chessboard(board: Chessboard) -> Floats:
    """Return the fraction of each pixel that black squares cover."""
    x = ((np.arange(FRAME_WIDTH_PX * _SUPERSAMPLING) + 0.5) / _SUPERSAMPLING - FRAME_WIDTH_PX / 2)[None]
    y = ((np.arange(FRAME_HEIGHT_PX * _SUPERSAMPLING) + 0.5) / _SUPERSAMPLING - FRAME_HEIGHT_PX / 2)[:, None]
    if board.on_cylinder:
        board_x = RADIUS_PX * (np.arcsin(np.clip(x / RADIUS_PX, -1, 1)) - 0.1)
        board_y = y
    else:
        board_x = x * np.cos(_BOARD_ROTATION_RAD) + y * np.sin(_BOARD_ROTATION_RAD)
        board_y = y * np.cos(_BOARD_ROTATION_RAD) - x * np.sin(_BOARD_ROTATION_RAD)
    column_count, row_count = np.add(board.corners, 1)
    column = np.floor(board_x * MM_PER_PX / board.square_mm + column_count / 2)
    row = np.floor(board_y * MM_PER_PX / board.square_mm + row_count / 2)
    black_mask = (column >= 0) & (column < column_count) & (row >= 0) & (row < row_count) & ((column + row) % 2 == 0)
    coverage = cv2.resize(
        black_mask.astype(np.float32), (FRAME_WIDTH_PX, FRAME_HEIGHT_PX), interpolation=cv2.INTER_AREA
    )
    return np.asarray(cv2.GaussianBlur(coverage, (0, 0), 0.7), np.float32)
