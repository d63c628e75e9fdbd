"""The validation of a recipe against station.toml, for `doctor`, `cycle` and `run`. It connects no device."""

from collections.abc import Mapping
from pathlib import Path

from unglint.core.errors import InputError
from unglint.files.capture import is_capture
from unglint.inference.detector import Detector
from unglint.inspection.coverage import validate_frame_size
from unglint.inspection.inspector import Inspector
from unglint.inspection.recipe import Recipe
from unglint.kernels.backend import ComputeBackend
from unglint.runtime.config import (
    BaslerCameraConfig,
    CameraConfig,
    ReplayCameraConfig,
    SimulatedCameraConfig,
    StationConfig,
)
from unglint.runtime.config.calibration_files import load_camera_calibration
from unglint.runtime.devices.replay import find_replay_paths

SIMULATED_SENSOR_SIZE = (416, 288)


def _get_camera_names(recipe: Recipe, config: StationConfig) -> list[str]:
    return list(recipe.cameras or config.cameras)


def get_frame_size(camera: CameraConfig) -> tuple[int, int] | None:
    """Return the (width, height) of the camera's frames, or None if the configuration does not determine it."""
    if isinstance(camera, SimulatedCameraConfig):
        width, height = SIMULATED_SENSOR_SIZE
        left, top, right, bottom = camera.window or (0, 0, width, height)
        return min(right, width) - left, min(bottom, height) - top
    if isinstance(camera, BaslerCameraConfig) and camera.window:
        left, top, right, bottom = camera.window
        return right - left, bottom - top
    return None


def _validate_camera(recipe: Recipe, config: StationConfig, name: str) -> None:
    if name not in config.cameras:
        raise InputError(
            f"[cameras.{name}] selects the camera {name}, which the station does not have. "
            f"Use one of {', '.join(config.cameras)}."
        )
    for lamp in recipe.get_camera_settings(name).lamps:
        if lamp not in config.lamps:
            raise InputError(
                f"lamps lists the lamp {lamp}, which the station does not have. Add [lamps.{lamp}] to the station."
            )
    camera = config.cameras[name]
    frame_settings = recipe.list_frame_settings(name)
    angle_deg, exposure_s = frame_settings[0]
    if isinstance(camera, ReplayCameraConfig):
        needs_captures = recipe.capture.view_count > 1 or frame_settings != [(None, None)]
        if needs_captures and not any(map(is_capture, find_replay_paths(name, camera))):
            raise InputError(
                f'[capture] requests views, angles or exposures, but camera "{name}" replays images. Remove [capture].'
            )
    elif camera.mosaic and angle_deg is not None:
        raise InputError(
            f'capture.angles_deg is set, but camera "{name}" has a mosaic sensor. '
            f"Remove it, or set cameras.{name}.polariser = false."
        )
    elif isinstance(camera, BaslerCameraConfig) and not camera.is_emulated and exposure_s is None:
        raise InputError(
            f'capture.exposures_us is empty, but camera "{name}" requires an explicit exposure time. '
            "Set it, for example to [2000]."
        )


def validate_acquisition(recipe: Recipe, config: StationConfig) -> None:
    """Raise InputError unless the station's cameras, lamps and axes can capture the recipe's frames."""
    camera_names = _get_camera_names(recipe, config)
    for name in camera_names:
        _validate_camera(recipe, config, name)
    if all(isinstance(config.cameras[name], ReplayCameraConfig) for name in camera_names):
        return
    for axis_name, axis, key, targets_deg in (
        ("rotator", config.rotator, "angles_deg", recipe.capture.angles_deg),
        ("turntable", config.turntable, "views_deg", recipe.capture.views_deg),
    ):
        if targets_deg and axis is None:
            raise InputError(
                f"capture.{key} needs a {axis_name}, but the station has none. Add [{axis_name}] to the station."
            )


def _validate_scale(recipe: Recipe, config: StationConfig, name: str) -> None:
    # A replayed capture contains the calibration that it was captured with.
    is_replayed = isinstance(config.cameras[name], ReplayCameraConfig)
    if is_replayed or not recipe.get_camera_settings(name).scale_from_calibration:
        return
    calibration = load_camera_calibration(config, name)
    if not (calibration and calibration.values.mm_per_px):
        raise InputError(
            f'scale_from_calibration is true, but camera "{name}" has no calibrated scale. Run `unglint calibrate`.'
        )


def validate_recipe_for_station(
    recipe: Recipe,
    config: StationConfig,
    backend: ComputeBackend,
    detectors: Mapping[Path, Detector] | None = None,
    frame_sizes: Mapping[str, tuple[int, int]] | None = None,
) -> Inspector:
    """Validate that the station can run the recipe, and return its inspector with the models loaded.

    Args:
        recipe: The recipe to check.
        config: The station that would run it.
        backend: The back end that loads the models.
        detectors: Models that are loaded already, by path.
        frame_sizes: The (width, height) of a test frame, for each camera that has taken one.

    Raises:
        MissingModelError: The recipe names no model. Every check that needs no model has passed.
        InputError: Any other reason. The message does not name the recipe's file.
    """
    validate_acquisition(recipe, config)
    camera_names = _get_camera_names(recipe, config)
    for name in camera_names:
        _validate_scale(recipe, config, name)
        if frame_size := get_frame_size(config.cameras[name]) or (frame_sizes or {}).get(name):
            validate_frame_size(recipe, name, frame_size)
    return Inspector(recipe, backend, camera_names, loaded_detectors=detectors)
