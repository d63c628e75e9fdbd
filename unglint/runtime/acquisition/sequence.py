"""The execution of a capture plan on the devices: turntable views, polariser angles, lamps and exposure brackets."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from unglint.files.calibration import Calibration
from unglint.files.capture import Frame, Shot
from unglint.inspection.recipe import Recipe
from unglint.runtime.acquisition.capture_plan import POSITION_TOLERANCE_DEG, plan_capture_positions
from unglint.runtime.devices.protocols import CaptureAbortedError, Devices, FrameRequest
from unglint.runtime.messages.codes import DeviceFault, get_axis_error_code

_POLL_INTERVAL_S = 0.001


def get_camera_names(recipe: Recipe, devices: Devices) -> list[str]:
    """Return the cameras that the recipe lists, or all of the station's if it lists none."""
    return list(recipe.cameras or devices.cameras)


def move_axes(devices: Devices, targets_deg: Mapping[str, float | None], abort: threading.Event) -> dict[str, float]:
    """Move the axes that have a target simultaneously, and return their measured positions in degrees."""
    moves = {
        name: (axis, target_deg)
        for name, axis in devices.axes.items()
        if (target_deg := targets_deg.get(name)) is not None
    }
    for axis, target_deg in moves.values():
        axis.start_move(target_deg)
    # any() would short-circuit, but each axis must be polled to detect a stall and to continue its move.
    while sum(axis.is_moving() for axis, _ in moves.values()):
        if abort.wait(_POLL_INTERVAL_S):
            raise CaptureAbortedError
    positions_deg = {name: axis.get_position_deg() for name, (axis, _) in moves.items()}
    for name, (axis, target_deg) in moves.items():
        error_deg = target_deg - positions_deg[name]
        if abs(error_deg) > POSITION_TOLERANCE_DEG:
            axis.check_health()
            raise DeviceFault(get_axis_error_code(name, "STALLED"), f"the {name} stopped {error_deg:.1f} degrees short")
    return positions_deg


def expose_cameras(devices: Devices, requests: Mapping[str, FrameRequest], abort: threading.Event) -> dict[str, Frame]:
    """Expose the cameras simultaneously, and return their frames by camera name."""
    if abort.is_set():
        raise CaptureAbortedError
    for name, request in requests.items():
        devices.cameras[name].trigger_exposure(request)
    frames = {}
    errors = []
    for name in requests:
        try:
            frames[name] = devices.cameras[name].retrieve_frame(abort)
        except (DeviceFault, CaptureAbortedError) as error:
            errors.append(error)  # the other cameras' frames must still be retrieved, or they would become stale
    if errors:
        raise errors[0]
    return frames


def apply_calibrated_levels(frame: Frame, calibration: Calibration) -> Frame:
    """Return `frame` with the white and black levels of `calibration`, where it has them."""
    values = calibration.values
    return replace(frame, white=values.white or frame.white, black=values.black or frame.black)


def _create_shot(devices: Devices, name: str, view: int, frames: list[Frame]) -> Shot:
    sensor = devices.cameras[name].get_sensor_info()
    calibration = devices.calibrations.get(name)
    if sensor.origin == "replayed":
        calibration = sensor.stored_calibration
    elif calibration:
        frames = [apply_calibrated_levels(frame, calibration) for frame in frames]
    # The order must not depend on the sweep's first angle, so that every shot has the same fusion plan.
    frames.sort(key=lambda frame: (((frame.angle_deg or 0) + 1) % 180, frame.exposure_s or 0))
    return Shot(view, name, tuple(frames), sensor.mosaic, sensor.bayer, calibration)


def acquire_shots(recipe: Recipe, devices: Devices, abort: threading.Event) -> Iterator[Shot]:
    """Yield the shots of each view as soon as the view is complete. Call `stop_devices` afterwards."""
    zero_deg = devices.polariser_zero_deg
    start_deg = {name: axis.get_position_deg() for name, axis in devices.axes.items()}
    cameras = get_camera_names(recipe, devices)
    plan = plan_capture_positions(
        recipe, cameras, start_deg.get("turntable", 0), start_deg.get("rotator", 0) - zero_deg
    )
    frames: dict[str, list[Frame]] = defaultdict(list)
    active_lamps: tuple[str, ...] = ()
    for position in plan:
        rotator_deg = None if position.rotator_deg is None else position.rotator_deg + zero_deg
        actual_deg = move_axes(devices, {"turntable": position.turntable_deg, "rotator": rotator_deg}, abort)
        # Not modulo 180: the image shift from a wedge in the polariser has a period of 360 degrees.
        angle_deg = round((actual_deg["rotator"] - zero_deg) % 360, 2) % 360 if "rotator" in actual_deg else None
        for step in position.lighting_steps:
            if switched_lamps := set(step.lamps) ^ set(active_lamps):
                active_lamps = step.lamps
                devices.switch_lamps(active_lamps)
                abort.wait(max(devices.lamps[name].settle_ms for name in switched_lamps) / 1000)
            for requests in step.request_groups:
                for name, frame in expose_cameras(devices, requests, abort).items():
                    needs_angle = requests[name].angle_deg is not None and frame.angle_deg is None
                    frames[name].append(replace(frame, angle_deg=angle_deg) if needs_angle else frame)
        if position.completed_view is not None:
            for axis in devices.axes.values():
                axis.check_health()
            yield from (_create_shot(devices, name, position.completed_view, frames.pop(name)) for name in cameras)


def stop_devices(devices: Devices) -> list[Exception]:
    """Stop every axis and switch the lamps off, continuing after a failure, and return the errors."""
    errors = []
    stop_functions: list[Callable[[], None]] = [axis.stop_motion for axis in devices.axes.values()]
    stop_functions.append(partial(devices.switch_lamps, ()))
    for stop_device in stop_functions:
        try:
            stop_device()
        except Exception as error:  # a driver may raise anything, and the next axis must still stop
            errors.append(error)
    return errors


def initialise_devices(devices: Devices, abort: threading.Event) -> dict[str, Shot]:
    """Connect the devices, home the axes, and return a test shot from each camera."""
    try:
        frames = {name: camera.connect_device() for name, camera in devices.cameras.items()}
        devices.switch_lamps(())
        for axis in devices.axes.values():
            axis.connect_device(abort)
    except BaseException:
        stop_devices(devices)
        raise
    return {name: _create_shot(devices, name, 0, [frame]) for name, frame in frames.items()}
