"""The `[rotator]` and `[turntable]` tables of station.toml. The defaults are those of Standa's 8MPR16-1."""

import math
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from unglint.files.settings import RelativePath, Settings
from unglint.runtime.config.drivers import create_driver_serialiser, create_driver_validator, require_value


class AxisConfig(Settings):
    """The motion profile, which every axis driver has."""

    driver: Literal["standa", "plc", "simulated"]
    speed_deg_s: PositiveFloat = 6.25
    acceleration_deg_s2: PositiveFloat | None = None
    """None keeps a Standa controller's setting, and predicts no acceleration ramp."""
    settle_ms: float = Field(3.0, ge=0, le=10_000)

    def compute_travel_time_s(self, distance_deg: float) -> float:
        """Return the time to accelerate, cruise, decelerate and settle, or 0 for a distance of 0."""
        if abs(distance_deg) <= 1e-6:
            return 0.0
        ramp_s = self.speed_deg_s / self.acceleration_deg_s2 if self.acceleration_deg_s2 else 0.0
        cruise_s = abs(distance_deg) / self.speed_deg_s
        motion_s = cruise_s + ramp_s if cruise_s >= ramp_s else 2 * math.sqrt(cruise_s * ramp_s)
        return motion_s + self.settle_ms / 1000


class StandaAxisConfig(AxisConfig):
    """A Standa stage on an 8SMC controller."""

    driver: Literal["standa"] = "standa"
    port: Annotated[RelativePath, require_value('Add the serial port, such as port = "/dev/ttyACM0".')] = Field(
        None, validate_default=True
    )
    steps_per_deg: PositiveFloat = 80.0
    backlash_deg: float = Field(2.4, ge=0, le=20)


class PlcAxisConfig(AxisConfig):
    """A turntable that the PLC drives."""

    driver: Literal["plc"] = "plc"
    timeout_s: PositiveFloat = 10.0
    """The maximum duration of one move."""


class SimulatedAxisConfig(AxisConfig):
    """An axis in the simulated cell."""

    driver: Literal["simulated"] = "simulated"


_DRIVER_CLASSES = (StandaAxisConfig, PlcAxisConfig, SimulatedAxisConfig)
_LOGGED_KEYS = (
    *("driver", "port", "steps_per_deg", "speed_deg_s"),
    *("acceleration_deg_s2", "backlash_deg", "settle_ms", "timeout_s"),
)
AnyAxisConfig = Annotated[
    StandaAxisConfig | PlcAxisConfig | SimulatedAxisConfig,
    create_driver_validator(AxisConfig, _DRIVER_CLASSES),
    create_driver_serialiser(_DRIVER_CLASSES, _LOGGED_KEYS),
]
