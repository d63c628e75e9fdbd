"""station.toml: the devices, the PLC connection, the storage and the screen of a station."""

from unglint.runtime.config.axes import AnyAxisConfig, AxisConfig, PlcAxisConfig, SimulatedAxisConfig, StandaAxisConfig
from unglint.runtime.config.cameras import (
    AnyCameraConfig,
    BaslerCameraConfig,
    CameraConfig,
    LampConfig,
    ReplayCameraConfig,
    Scene,
    SimulatedCameraConfig,
)
from unglint.runtime.config.network import PlcSettings, ScreenSettings
from unglint.runtime.config.station import ChallengeSchedule, StationConfig, StorageSettings, load_config

__all__ = [
    "AnyAxisConfig",
    "AnyCameraConfig",
    "AxisConfig",
    "BaslerCameraConfig",
    "CameraConfig",
    "ChallengeSchedule",
    "LampConfig",
    "PlcAxisConfig",
    "PlcSettings",
    "ReplayCameraConfig",
    "Scene",
    "ScreenSettings",
    "SimulatedAxisConfig",
    "SimulatedCameraConfig",
    "StandaAxisConfig",
    "StationConfig",
    "StorageSettings",
    "load_config",
]
