"""The complete recipe: its cross-table validation, and loading it from a file."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, ValidationInfo, field_validator, model_validator

from unglint.core.errors import InputError
from unglint.files.manifest import CameraName
from unglint.files.settings import FormatVersion, read_text, read_toml, validate_model
from unglint.inspection.recipe.camera import CameraOverrides, CameraSettings
from unglint.inspection.recipe.capture import CaptureSettings
from unglint.inspection.recipe.criteria import BadChallengePart, Rule, Zone
from unglint.inspection.recipe.fields import Name

_UNLISTED_CAMERA = ""
"""No camera has this name, so its settings are those of the top level."""


def _format_camera_suffix(camera: str) -> str:
    return f' for camera "{camera}"' if camera != _UNLISTED_CAMERA else ""


class Recipe(CameraSettings):
    """The inspection of one type of part."""

    format_version: FormatVersion = 1
    number: int = Field(1, ge=1, le=65535)
    name: str = ""
    time_limit_s: float = Field(120.0, gt=0, le=3600)
    takt_s: PositiveFloat | None = None
    capture: CaptureSettings = CaptureSettings()
    cameras: dict[CameraName, CameraOverrides] = Field(default_factory=dict)
    class_numbers: dict[Name, Annotated[int, Field(ge=1, le=65535)]] = Field(default_factory=dict)
    good_challenge_ids: tuple[int, ...] = ()
    """The Part IDs of known good challenge parts. Any other challenge part is known bad."""
    zones: tuple[Zone, ...] = ()
    rules: tuple[Rule, ...] = ()
    bad_challenge_parts: tuple[BadChallengePart, ...] = ()

    @field_validator("rules", "bad_challenge_parts")
    @classmethod
    def _validate_zone_names(
        cls, tables: tuple[Rule | BadChallengePart, ...], info: ValidationInfo
    ) -> tuple[Rule | BadChallengePart, ...]:
        zone_names = [zone.name for zone in info.data.get("zones", ())]
        for number, table in enumerate(tables, start=1):
            if table.zone not in (None, *zone_names):
                raise ValueError(
                    f"entry {number} names the zone {table.zone}, but the zones are: "
                    f"{', '.join(zone_names) or 'none'}. Correct the name, or add the zone to [[zones]]."
                )
        return tables

    @field_validator("bad_challenge_parts")
    @classmethod
    def _validate_bad_part_ids(
        cls, parts: tuple[BadChallengePart, ...], info: ValidationInfo
    ) -> tuple[BadChallengePart, ...]:
        for part in parts:
            if part.part_id in info.data.get("good_challenge_ids", ()):
                raise ValueError(f"has part_id = {part.part_id}, which is also in good_challenge_ids. Remove one.")
        return parts

    @model_validator(mode="after")
    def _validate_consistency(self) -> "Recipe":
        for camera in self.cameras or [_UNLISTED_CAMERA]:
            self._validate_scale(camera)
            self._validate_hardware_trigger(camera)
            self._validate_stitching(camera)
        for zone in self.zones:
            self._validate_zone_scope(zone)
        return self

    def _validate_scale(self, camera: str) -> None:
        settings = self.get_camera_settings(camera)
        suffix = _format_camera_suffix(camera)
        dependent_keys = [f"rules[{number}]" for number, rule in enumerate(self.rules, start=1) if rule.needs_scale]
        dependent_keys += [key for key in ("surface", "max_blind_mm") if getattr(settings, key)]
        if dependent_keys and settings.mm_per_px is None and not settings.scale_from_calibration:
            raise ValueError(
                f"has no scale{suffix}, but {dependent_keys[0]} requires millimetres. "
                "Set mm_per_px, or scale_from_calibration = true."
            )
        if settings.mm_per_px and settings.scale_from_calibration:
            raise ValueError(
                f"has both mm_per_px = {settings.mm_per_px:g} and scale_from_calibration = true{suffix}. Remove one."
            )

    def _validate_hardware_trigger(self, camera: str) -> None:
        frame_count = self.capture.view_count * len(self.list_frame_settings(camera))
        if self.capture.hardware_trigger and frame_count > 1:
            raise ValueError(
                f'has capture.hardware_trigger = "{self.capture.hardware_trigger}", which takes one frame, but '
                f"requests {frame_count} frames{_format_camera_suffix(camera)}. "
                "Give at most one value each in views_deg, angles_deg and exposures_us."
            )

    def _validate_stitching(self, camera: str) -> None:
        stitch = self.get_camera_settings(camera).stitch
        if stitch is None:
            return
        view_count = self.capture.view_count
        if len(stitch.positions_px or self.capture.views_deg) != max(2, view_count):
            raise ValueError(
                f"has [stitch]{_format_camera_suffix(camera)} with {len(self.capture.views_deg)} capture.views_deg and "
                f"{len(stitch.positions_px or ())} stitch.positions_px. "
                "Give two or more views, and either one position per view or none."
            )

    def _validate_zone_scope(self, zone: Zone) -> None:
        cameras = zone.cameras or self.cameras or [_UNLISTED_CAMERA]
        is_stitched = any(self.get_camera_settings(camera).stitch for camera in cameras)
        image_count = 1 if is_stitched else self.capture.view_count
        if max(zone.views, default=0) >= image_count:
            raise ValueError(
                f"has views = {list(zone.views)} in the zone {zone.name}, but the view indices range from 0 to "
                f"{image_count - 1}. Remove {max(zone.views)}."
            )
        if unlisted_cameras := sorted(set(zone.cameras) - set(self.cameras)):
            raise ValueError(
                f'has "{unlisted_cameras[0]}" in the cameras of the zone {zone.name}, but no such camera. '
                f"Correct the name, or add [cameras.{unlisted_cameras[0]}]."
            )

    @property
    def load_at_deg(self) -> float | None:
        """The turntable's position for loading, or None if it stays at the last view.

        By default it returns to the first view only if zones, a reference or stitching depend on the part's angle.
        """
        if self.capture.load_at_deg is not None:
            return self.capture.load_at_deg
        is_oriented = any(zone.views for zone in self.zones) or any(
            settings.locate or settings.stitch
            for settings in map(self.get_camera_settings, self.cameras or [_UNLISTED_CAMERA])
        )
        return self.capture.views_deg[0] if is_oriented and self.capture.views_deg else None

    def get_camera_settings(self, camera: str) -> CameraOverrides:
        """Return the top-level settings, with the overrides of `camera` applied."""
        values: dict[str, Any] = {key: getattr(self, key) for key in CameraSettings.model_fields}
        values["exposures_us"] = self.capture.exposures_us
        if overrides := self.cameras.get(camera):
            values |= {key: getattr(overrides, key) for key in overrides.model_fields_set}
        return CameraOverrides.model_construct(**values)

    def get_zones(self, camera: str, view: int | None = None) -> list[Zone]:
        """Return the zones of `camera` in `view`, or in any view if `view` is None."""
        return [
            zone
            for zone in self.zones
            if (not zone.cameras or camera in zone.cameras) and (view is None or not zone.views or view in zone.views)
        ]

    def list_frame_settings(self, camera: str) -> list[tuple[float | None, float | None]]:
        """Return the (angle_deg, exposure_s) of each frame that `camera` captures per view. None is unspecified."""
        settings = self.get_camera_settings(camera)
        angles_deg: list[float | None] = list(self.capture.angles_deg) if settings.polariser else []
        exposures_s: list[float | None] = [exposure_us / 1e6 for exposure_us in settings.exposures_us or ()]
        return [(angle_deg, exposure_s) for angle_deg in angles_deg or [None] for exposure_s in exposures_s or [None]]


def is_archived_recipe(path: Path) -> bool:
    """Return whether `path` is the JSON that a station archived, and not a TOML file that a person wrote."""
    return path.suffix == ".json"


def load_recipe(path: Path) -> Recipe:
    """Load a TOML recipe or an archived JSON recipe. The default `name` is the file's stem.

    Raises:
        InputError: The file is unreadable or invalid.
    """
    try:
        values = dict(json.loads(read_text(path))) if is_archived_recipe(path) else read_toml(path)
    except (json.JSONDecodeError, TypeError) as error:
        raise InputError(f"{path} is not an archived recipe ({error}). Give a .toml file.") from error
    return validate_model(Recipe, {"name": path.stem, **values}, path)
