"""The mapping from each device's configuration class to its driver class."""

from unglint.runtime.config import (
    AnyAxisConfig,
    AnyCameraConfig,
    PlcAxisConfig,
    ReplayCameraConfig,
    SimulatedCameraConfig,
    StandaAxisConfig,
    StationConfig,
)
from unglint.runtime.config.calibration_files import load_camera_calibration
from unglint.runtime.devices.plc_turntable import PlcTurntable
from unglint.runtime.devices.protocols import Axis, Camera, Devices
from unglint.runtime.devices.replay import ReplayCamera
from unglint.runtime.devices.standa import StandaAxis
from unglint.sim.axis import SimulatedAxis
from unglint.sim.camera import SimulatedCamera, SimulatedSensor
from unglint.sim.cell import SimulatedCell


def _create_axis(name: str, config: AnyAxisConfig | None) -> Axis | None:
    if config is None:
        return None
    if isinstance(config, StandaAxisConfig):
        return StandaAxis(name, config)
    if isinstance(config, PlcAxisConfig):
        return PlcTurntable(config)
    return SimulatedAxis(config)


def _create_camera(name: str, config: AnyCameraConfig, cell: SimulatedCell, seed: int) -> Camera:
    if isinstance(config, ReplayCameraConfig):
        return ReplayCamera(name, config)
    if isinstance(config, SimulatedCameraConfig):
        return SimulatedCamera(SimulatedSensor(cell, config, seed), config)
    # pypylon is an optional dependency.
    from unglint.runtime.devices.basler import BaslerCamera
    from unglint.sim.basler import EmulatedBaslerCamera

    if config.is_emulated:
        return EmulatedBaslerCamera(name, config, SimulatedSensor(cell, config, seed))
    return BaslerCamera(name, config)


def create_devices(config: StationConfig, cell: SimulatedCell | None = None, calibrated: bool = True) -> Devices:
    """Create the station's devices, without connecting them.

    Args:
        config: The station.
        cell: The scene of the simulated cameras. The station's axes are assigned to it, unless it has axes already.
        calibrated: Whether to load the stored calibrations.
    """
    rotator = _create_axis("rotator", config.rotator)
    turntable = _create_axis("turntable", config.turntable)
    cell = cell or SimulatedCell()
    cell.rotator = cell.rotator or rotator
    cell.turntable = cell.turntable or turntable
    cameras = {
        name: _create_camera(name, camera_config, cell, seed)
        for seed, (name, camera_config) in enumerate(config.cameras.items())
    }
    calibrations = {
        name: calibration for name in cameras if calibrated and (calibration := load_camera_calibration(config, name))
    }
    plc_turntable = turntable if isinstance(turntable, PlcTurntable) else None
    return Devices(cameras, rotator, turntable, config.lamps, calibrations, plc_turntable)
