"""The top level of station.toml."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from unglint.core.choices import BackendName
from unglint.files.manifest import CameraName
from unglint.files.settings import FormatVersion, RelativePath, Settings, read_toml, validate_model
from unglint.runtime.config.axes import AnyAxisConfig, PlcAxisConfig
from unglint.runtime.config.cameras import AnyCameraConfig, LampConfig
from unglint.runtime.config.network import PlcSettings, ScreenSettings


class StorageSettings(Settings):
    """The retention of images."""

    frames: Literal["all", "not_accepted", "none"] = "all"
    """The parts whose raw frames are stored. Images for the screen are always stored."""
    quota_gb: float = Field(10.0, gt=0)


class ChallengeSchedule(Settings):
    """The intervals at which challenge parts are due."""

    every_parts: PositiveInt | None = None
    every_hours: PositiveFloat | None = None
    at_changeover: bool = False
    grace_parts: int = Field(5, ge=0)


class StationConfig(Settings):
    """The contents of station.toml."""

    format_version: FormatVersion = 1
    recipes: RelativePath = Field(Path("recipes"), validate_default=True)
    data: RelativePath = Field(Path("data"), validate_default=True)
    backend: BackendName = "auto"
    plc: PlcSettings = PlcSettings()
    cameras: dict[CameraName, AnyCameraConfig] = Field(min_length=1)
    lamps: dict[CameraName, LampConfig] = Field(default_factory=dict)
    rotator: AnyAxisConfig | None = None
    turntable: AnyAxisConfig | None = None
    storage: StorageSettings = StorageSettings()
    challenge: ChallengeSchedule = ChallengeSchedule()
    screen: ScreenSettings = ScreenSettings()

    @model_validator(mode="after")
    def _validate_consistency(self) -> "StationConfig":
        if isinstance(self.rotator, PlcAxisConfig):
            raise ValueError('has rotator.driver = "plc", but the PLC can drive only the turntable. Use "standa".')
        lamp_by_output: dict[tuple[str, str], str] = {}
        for name, lamp in self.lamps.items():
            if lamp.camera not in self.cameras:
                raise ValueError(
                    f'has lamps.{name}.camera = "{lamp.camera}", which [cameras] does not list. '
                    f"Use one of {', '.join(self.cameras)}."
                )
            other_name = lamp_by_output.setdefault((lamp.camera, lamp.line), name)
            if other_name != name:
                raise ValueError(
                    f"has lamps.{other_name} and lamps.{name} on {lamp.line} of the camera {lamp.camera}. "
                    "Give each lamp a separate line."
                )
        return self

    @property
    def has_plc_turntable(self) -> bool:
        """Whether the PLC drives the turntable."""
        return isinstance(self.turntable, PlcAxisConfig)

    def get_calibration_path(self, camera: str) -> Path:
        """Return the path of the camera's current calibration, which need not exist."""
        return self.data / "calibration" / f"{camera}.npz"


def load_config(path: Path) -> StationConfig:
    """Read and validate station.toml, raising InputError on failure."""
    return validate_model(StationConfig, read_toml(path), path)
