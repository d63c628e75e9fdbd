"""The settings of a recipe that can differ between cameras."""

from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveFloat

from unglint.files.manifest import CameraName
from unglint.files.settings import RelativePath, Settings
from unglint.inference.metadata import BUNDLED_MODEL_PATH
from unglint.inspection.geometry import Polygon, SurfaceGeometry
from unglint.inspection.recipe.fields import ExposureTimes, Name, normalise_keyword
from unglint.inspection.recipe.imaging import ImagingSettings

ModelPath = Annotated[
    RelativePath, BeforeValidator(lambda value: BUNDLED_MODEL_PATH if normalise_keyword(value) == "bundled" else value)
]


class LocateSettings(Settings):
    """How the part's pose is found, so that the region and the zones move with it."""

    reference: RelativePath
    """A fused image of a good part, or a stored capture of a good part with a shot of each view."""
    max_turn_deg: float = Field(10.0, ge=0, le=180)
    min_match: float = Field(0.8, gt=0, le=1)


class StitchSettings(Settings):
    """How the views are stitched, as tiles of one image."""

    positions_px: tuple[tuple[float, float], ...] | None = None


class SearchSettings(Settings):
    """One pass of a model over the image."""

    model: ModelPath | None = None
    scale: float | None = Field(None, gt=0, le=4)
    """Network pixels per image pixel. The default is the model's scale."""
    classes: tuple[Name, ...] = ()
    min_score: float | None = Field(None, gt=0, lt=1)


class CameraSettings(Settings):
    """The settings whose defaults are at the recipe's top level, and which a camera can override."""

    model: ModelPath | None = None
    min_score: float | None = Field(None, gt=0, lt=1)
    searches: tuple[SearchSettings, ...] = Field((), max_length=8)
    mm_per_px: PositiveFloat | None = None
    scale_from_calibration: bool = False
    lamps: tuple[CameraName, ...] = ()
    """The lamps that are on during the camera's exposures."""
    region: Polygon | None = None
    max_blind_mm: PositiveFloat | None = None
    surface: SurfaceGeometry | None = None
    imaging: ImagingSettings = ImagingSettings()
    locate: LocateSettings | None = None
    stitch: StitchSettings | None = None


class CameraOverrides(CameraSettings):
    """A `[cameras.<name>]` table."""

    exposures_us: ExposureTimes | None = None
    polariser: bool = True
    """Whether the rotator's polariser is in this camera's optical path."""
