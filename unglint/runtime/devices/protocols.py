"""The interfaces of cameras and axes. A device that fails raises `DeviceFault`."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from unglint.files.calibration import Calibration
from unglint.files.capture import Frame
from unglint.files.manifest import Origin
from unglint.runtime.config import LampConfig
from unglint.runtime.devices.plc_turntable import PlcTurntable


class CaptureAbortedError(Exception):
    """The abort event was set during a move or an exposure."""


@dataclass(frozen=True)
class FrameRequest:
    """The settings of one frame. None leaves the angle or the exposure time unspecified."""

    view: int = 0
    angle_deg: float | None = None
    exposure_s: float | None = None
    hardware_line: str | None = None
    """The input whose rising edge starts the exposure, within `wait_s`."""
    wait_s: float = 0.0


@dataclass(frozen=True)
class SensorInfo:
    """The source and the layout of a camera's frames."""

    origin: Origin
    mosaic: bool = False
    bayer: str | None = None
    stored_calibration: Calibration | None = None
    """The calibration that a replayed frame was captured with. It replaces the station's, even if it is None."""


class Camera(Protocol):
    """A source of triggered frames."""

    def get_sensor_info(self) -> SensorInfo:
        """Describe the last frame. The origin is valid before the first frame too."""

    def begin_part(self, part_id: int) -> str:
        """Prepare for a new part, and return the source of its frames for the record."""

    def trigger_exposure(self, request: FrameRequest) -> None:
        """Start an exposure and return, so that other cameras can expose meanwhile."""

    def retrieve_frame(self, abort: threading.Event) -> Frame:
        """Wait for the frame of the last trigger, and return it with its actual exposure time."""

    def set_output_line(self, line: str, on: bool) -> None:
        """Set an output such as "Line2"."""

    def check_health(self) -> None:
        """Raise `DeviceFault` if the camera has failed. The station calls this while idle."""

    def connect_device(self) -> Frame:
        """Connect and configure the camera after a start or a fault, and return a test frame."""

    def close(self) -> None:
        """Release the camera."""


class Axis(Protocol):
    """A rotary axis: the rotator of the polariser, or the turntable."""

    def get_position_deg(self) -> float:
        """Return the unwrapped position, which grows past 360 degrees."""

    def start_move(self, angle_deg: float) -> None:
        """Start a move to an unwrapped position, without waiting for it."""

    def is_moving(self) -> bool:
        """Return True until the last move has finished and settled."""

    def check_health(self) -> None:
        """Raise `DeviceFault` if the axis has failed or left its target. Called after each view and while idle."""

    def stop_motion(self) -> None:
        """Stop the axis, and wait until it is stationary."""

    def connect_device(self, abort: threading.Event) -> None:
        """Connect the axis, and home it unless its position is known."""

    def close(self) -> None:
        """Stop and release the axis."""


@dataclass(frozen=True)
class Devices:
    """The cameras, axes and lamps of a station, with the calibrations by camera name."""

    cameras: Mapping[str, Camera]
    rotator: Axis | None = None
    turntable: Axis | None = None
    lamps: Mapping[str, LampConfig] = field(default_factory=dict)
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    plc_turntable: PlcTurntable | None = None
    """The same object as `turntable` if the PLC drives it. Its moves go through the register blocks."""

    @property
    def origin(self) -> Origin:
        """The origin of the frames, which is "camera" only if every camera is real."""
        origins = (camera.get_sensor_info().origin for camera in self.cameras.values())
        return next((origin for origin in origins if origin != "camera"), "camera")

    @property
    def axes(self) -> dict[str, Axis]:
        """The axes that are present, by name."""
        return {name: axis for name, axis in (("turntable", self.turntable), ("rotator", self.rotator)) if axis}

    @property
    def polariser_zero_deg(self) -> float:
        """The rotator's angle at which the polariser is parallel to the glare."""
        zeros_deg = (calibration.values.polariser_zero_deg for calibration in self.calibrations.values())
        return next((zero_deg for zero_deg in zeros_deg if zero_deg is not None), 0.0)

    def switch_lamps(self, lamps: tuple[str, ...]) -> None:
        """Switch these lamps on and the others off."""
        for name, lamp in self.lamps.items():
            self.cameras[lamp.camera].set_output_line(lamp.line, (name in lamps) != lamp.inverted)

    def close(self) -> None:
        """Close the axes, then the cameras."""
        for axis in self.axes.values():
            axis.close()
        for camera in self.cameras.values():
            camera.close()
