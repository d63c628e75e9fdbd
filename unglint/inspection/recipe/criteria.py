"""The acceptance criteria of a recipe: zones, rules and the known defects of challenge parts."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, model_validator

from unglint.files.manifest import CameraName
from unglint.files.settings import Settings
from unglint.inspection.geometry import Polygon
from unglint.inspection.recipe.fields import Name


class Zone(Settings):
    """A named area of the image. Empty `views` or `cameras` means all."""

    name: Name
    area: Polygon
    views: tuple[Annotated[int, Field(ge=0)], ...] = ()
    cameras: tuple[CameraName, ...] = ()


_ACCEPT_LIMIT_KEYS = ("max_length_mm", "max_width_mm", "max_area_mm2")
_FIRING_LIMIT_KEYS = (
    "min_length_mm",
    "min_width_mm",
    "min_area_mm2",
    "min_count",
    "min_total_area_mm2",
    "closer_than_mm",
)


class Rule(Settings):
    """A reject or rework rule fires when the defects that it selects reach every limit that it sets.

    An accept rule never fires. It allows the defects that stay within its `max_` limits.
    """

    verdict: Literal["reject", "rework", "accept"] = "reject"
    classes: tuple[Name, ...] = ()
    zone: Name | None = None
    min_length_mm: PositiveFloat | None = None
    min_width_mm: PositiveFloat | None = None
    min_area_mm2: PositiveFloat | None = None
    min_count: int = Field(1, ge=1)
    min_total_area_mm2: PositiveFloat | None = None
    closer_than_mm: PositiveFloat | None = None
    max_length_mm: PositiveFloat | None = None
    max_width_mm: PositiveFloat | None = None
    max_area_mm2: PositiveFloat | None = None

    @model_validator(mode="after")
    def _validate_limits(self) -> "Rule":
        if self.verdict == "accept":
            invalid_keys: tuple[str, ...] = _FIRING_LIMIT_KEYS
            remedy = f"Use {', '.join(_ACCEPT_LIMIT_KEYS)}, or put the limit in a reject or rework rule."
        else:
            invalid_keys = _ACCEPT_LIMIT_KEYS
            remedy = 'Use a min_ limit, or set verdict = "accept".'
        if key := next((key for key in invalid_keys if key in self.model_fields_set), None):
            raise ValueError(f'has {key} = {getattr(self, key)}, which verdict = "{self.verdict}" excludes. {remedy}')
        return self

    @property
    def needs_scale(self) -> bool:
        """Whether it has a limit in millimetres."""
        return any(value is not None for key, value in self if "_mm" in key)

    @property
    def is_aggregate(self) -> bool:
        """Whether it limits the count, total area or spacing of several defects."""
        return self.min_count > 1 or self.min_total_area_mm2 is not None or self.closer_than_mm is not None

    @property
    def accepts_any_size(self) -> bool:
        """Whether it is an accept rule without a size limit."""
        return self.verdict == "accept" and not self.needs_scale

    def applies_to_class(self, class_name: str) -> bool:
        """Return whether it names `class_name`, or no class."""
        return not self.classes or class_name in self.classes


class BadChallengePart(Settings):
    """One known defect of a known bad challenge part. A part with several defects has several tables."""

    part_id: int = Field(ge=0, le=2**32 - 1)
    class_name: Name = Field(alias="class")
    zone: Name
    """The name of the zone that holds the defect. The zone gives the area, the views and the cameras."""
