"""Calibration of a stopped station: step selection, locking, homing and cleanup."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from unglint.app.device_factory import create_devices
from unglint.core.errors import InputError
from unglint.files.calibration import CalibrationValues
from unglint.runtime.acquisition.sequence import initialise_devices, stop_devices
from unglint.runtime.calibration import procedure
from unglint.runtime.calibration.rig import CalibrationRig, Chessboard
from unglint.runtime.config import ReplayCameraConfig, StationConfig, load_config
from unglint.runtime.config.calibration_files import load_camera_calibration
from unglint.runtime.records.lock import DataDirectoryLock
from unglint.sim.cell import SimulatedCell

_MAX_SQUARE_MM = 1e4


@dataclass(frozen=True)
class CalibrationOptions:
    """What to calibrate, and with which chessboard."""

    camera_name: str | None
    """None selects the station's first camera."""
    step_names: Sequence[str]
    """Empty selects all steps that apply."""
    lamp_names: Sequence[str]
    """Empty selects all lamps."""
    bypasses_rotator: bool
    board_corners: tuple[int, int]
    square_mm: float | None
    board_on_cylinder: bool


@dataclass(frozen=True)
class StoredCalibration:
    """The calibration file of one camera."""

    camera_name: str
    path: Path
    values: CalibrationValues


class CalibrationOperator(Protocol):
    """The user interface of a calibration. The `prompt_` methods are called only if it is interactive."""

    def is_interactive(self, simulated: bool) -> bool:
        """Return whether to wait for a person to present each target."""

    def prompt_square_mm(self) -> float:
        """Ask for the side length of the chessboard's squares."""

    def prompt_target(self, instruction: str) -> None:
        """Return when `instruction` has been carried out."""

    def prompt_focus(self, sharpness_values: Iterator[float]) -> float:
        """Display live values until the lens is focused, and return the last value."""

    def report_message(self, message: str) -> None:
        """Display the status of the procedure."""

    def report_step(self, step_name: str) -> None:
        """Display the start of a step."""

    def report_result(self, message: str) -> None:
        """Display a result of the current step."""


def _select_camera(station_file: Path, config: StationConfig, camera_name: str | None) -> str:
    camera_name = camera_name or next(iter(config.cameras))
    if camera_name not in config.cameras or isinstance(config.cameras[camera_name], ReplayCameraConfig):
        raise InputError(f"{station_file} has no live camera named {camera_name}. It has {', '.join(config.cameras)}.")
    return camera_name


def _select_step_names(requested_names: Sequence[str], camera_name: str, has_rotator: bool) -> list[str]:
    available_names = [
        name for name in procedure.STEP_NAMES if has_rotator or name not in procedure.STEPS_REQUIRING_ROTATOR
    ]
    step_names = [name.lower() for name in requested_names or available_names]
    for name in step_names:
        if name not in available_names:
            raise InputError(
                f"There is no step {name} for the camera {camera_name}. Its steps are {', '.join(available_names)}."
            )
    return step_names


def _create_chessboard(options: CalibrationOptions, operator: CalibrationOperator, interactive: bool) -> Chessboard:
    square_mm = options.square_mm
    if square_mm is None and interactive:
        square_mm = operator.prompt_square_mm()
    if square_mm is None or not 0 < square_mm < _MAX_SQUARE_MM:
        raise InputError(
            "The steps scale and shift need the size of the chessboard's squares. "
            f"Give --square-mm a value between 0 and {_MAX_SQUARE_MM:g}."
        )
    return Chessboard(options.board_corners, square_mm, options.board_on_cylinder)


def _calibrate_focus(operator: CalibrationOperator, interactive: bool, rig: CalibrationRig) -> None:
    sharpness_values = procedure.stream_sharpness(rig)
    sharpness = operator.prompt_focus(sharpness_values) if interactive else next(sharpness_values)
    rig.report_message(f"The sharpness is {sharpness:.2f}.")


def load_stored_calibration(station_file: Path, camera_name: str | None) -> tuple[str, CalibrationValues | None]:
    """Return the name of the selected camera and its calibration, which is None if it has not been calibrated."""
    config = load_config(station_file)
    camera_name = _select_camera(station_file, config, camera_name)
    calibration = load_camera_calibration(config, camera_name)
    return camera_name, calibration.values if calibration else None


def calibrate_camera(
    station_file: Path, options: CalibrationOptions, operator: CalibrationOperator
) -> StoredCalibration:
    """Run the selected steps, and store their results as the camera's next revision. The axes may home.

    Raises:
        InputError: An option is invalid, or a target is unsuitable.
        Fault: The station is running, or a device failed.
    """
    config = load_config(station_file)
    camera_name = _select_camera(station_file, config, options.camera_name)
    for lamp_name in options.lamp_names:
        if lamp_name not in config.lamps:
            raise InputError(f"{station_file} has no lamp named {lamp_name}. Correct --lamp, or add the lamp.")
    has_rotator = not (config.rotator is None or options.bypasses_rotator or config.cameras[camera_name].mosaic)
    step_names = _select_step_names(options.step_names, camera_name, has_rotator)
    cell = SimulatedCell()
    devices = create_devices(config, cell, calibrated=False)
    simulated = devices.origin != "camera"
    interactive = operator.is_interactive(simulated)
    board = None
    if set(step_names) & set(procedure.STEPS_REQUIRING_BOARD):
        board = _create_chessboard(options, operator, interactive)
    with closing(DataDirectoryLock(config.data)), closing(devices):
        operator.report_message("Connecting; the axes may home." + (" The targets are simulated." if simulated else ""))
        initialise_devices(devices, threading.Event())
        calibration = procedure.create_next_revision(config, camera_name)
        rig = CalibrationRig(devices, camera_name, calibration, has_rotator, operator.report_result)
        previous_subject = None
        try:
            devices.switch_lamps(tuple(options.lamp_names or config.lamps))
            for step in procedure.select_steps(step_names, board, partial(_calibrate_focus, operator, interactive)):
                if interactive and step.subject != previous_subject:
                    operator.prompt_target(step.instruction)
                previous_subject = step.subject
                cell.present_subject(step.subject)
                operator.report_step(step.name)
                step.run(rig)
                # Saved after every step, so that a later failure loses nothing.
                procedure.save_camera_calibration(config, camera_name, rig.calibration)
        finally:
            stop_devices(devices)
    return StoredCalibration(camera_name, config.get_calibration_path(camera_name), rig.calibration.values)
