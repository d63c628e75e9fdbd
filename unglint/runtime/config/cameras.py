"""The `[cameras.NAME]` and `[lamps.NAME]` tables of station.toml."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, TypeAdapter, field_validator

from unglint.files.manifest import CameraName
from unglint.files.settings import RelativePath, Settings
from unglint.inspection.recipe import IoLineName
from unglint.runtime.config.drivers import create_driver_serialiser, create_driver_validator, require_value

Window = tuple[int, int, int, int]


class Scene(Settings):
    """The position and the polariser of a camera in the simulated cell."""

    bearing_deg: float = 0.0
    polariser: Literal["rotator", "crossed", "none"] = "rotator"
    slide_px_per_deg: float = 0.0
    """Non-zero if the turntable translates the part past the camera instead of rotating it."""


class CameraConfig(Settings):
    """The keys that every camera driver has: those of `optical_identity` and of the predicted transfer time."""

    driver: Literal["basler", "simulated", "replay"]
    mosaic: bool = False
    serial: str | None = Field(None, coerce_numbers_to_str=True)
    pixel_format: str = "Mono8"
    window: Window | None = None
    """Left, top, right and bottom on the sensor, in pixels. None is the full sensor."""
    gain: float | None = None
    """In dB, or in an older camera's raw units. None is the minimum."""
    link_mb_s: PositiveFloat | None = None

    @field_validator("window")
    @classmethod
    def _validate_window(cls, window: Window | None) -> Window | None:
        if window is None:
            return None
        left, top, right, bottom = window
        if not (0 <= left < right and 0 <= top < bottom):
            raise ValueError(f"is {list(window)}, an empty window. Give [left, top, right, bottom].")
        if left % 4 or top % 4:
            raise ValueError(f"is {list(window)}, which would shift a mosaic's pattern. Start it at multiples of 4.")
        return window

    @property
    def optical_identity(self) -> str:
        """The settings that a calibration depends on. Calibration files store this text, so it must not change."""
        identity: dict[str, object] = {
            "driver": self.driver,
            "mosaic": self.mosaic,
            "serial": self.serial,
            "pixel_format": self.pixel_format,
            "window": self.window,
            "gain": self.gain,
        }
        return TypeAdapter(dict[str, object]).dump_json(identity).decode()

    @property
    def bandwidth_mb_s(self) -> float | None:
        """The transfer rate of frames, or None if a transfer takes no time."""
        return self.link_mb_s


class BaslerCameraConfig(CameraConfig):
    """A Basler camera, or pylon's camera emulator."""

    driver: Literal["basler"] = "basler"
    serial: Annotated[str, require_value('Add the number on the camera\'s label, such as serial = "40012345".')] = (
        Field(None, validate_default=True, coerce_numbers_to_str=True)
    )
    transport: Literal["usb", "gige", "emulator"] = "usb"
    retries: int = Field(2, ge=0, le=10)
    scene: Scene = Scene()
    """Applies to the emulator only."""

    @property
    def is_emulated(self) -> bool:
        """Whether the camera is pylon's emulator."""
        return self.transport == "emulator"

    @property
    def bandwidth_mb_s(self) -> float:
        """The transfer rate of frames: `link_mb_s`, or the typical rate of the transport."""
        return self.link_mb_s or {"usb": 360.0, "gige": 115.0, "emulator": 360.0}[self.transport]


class SimulatedCameraConfig(CameraConfig):
    """A camera in the simulated cell."""

    driver: Literal["simulated"] = "simulated"
    scene: Scene = Scene()


class ReplayCameraConfig(CameraConfig):
    """A camera that reads stored images or captures."""

    driver: Literal["replay"] = "replay"
    path: Annotated[RelativePath, require_value("Add the directory of images or captures to replay.")] = Field(
        None, validate_default=True
    )
    select: Literal["in_order", "by_part_id"] = "in_order"


class LampConfig(Settings):
    """A lamp that is switched by an output line of a camera."""

    camera: CameraName
    line: IoLineName
    settle_ms: float = Field(20.0, ge=0, le=10_000)
    inverted: bool = False


_DRIVER_CLASSES = (BaslerCameraConfig, SimulatedCameraConfig, ReplayCameraConfig)
_LOGGED_KEYS = (
    *("driver", "mosaic", "serial", "transport", "pixel_format", "window"),
    *("gain", "retries", "link_mb_s", "path", "select", "scene"),
)
AnyCameraConfig = Annotated[
    BaslerCameraConfig | SimulatedCameraConfig | ReplayCameraConfig,
    create_driver_validator(CameraConfig, _DRIVER_CLASSES),
    create_driver_serialiser(_DRIVER_CLASSES, _LOGGED_KEYS),
]
