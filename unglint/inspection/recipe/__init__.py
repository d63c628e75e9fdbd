"""The recipe format: how one type of part is captured, preprocessed, searched for defects and judged.

Field names are TOML keys. With their order, they also determine the hash of an archived recipe.
"""

from unglint.inspection.recipe.camera import (
    CameraOverrides,
    CameraSettings,
    LocateSettings,
    SearchSettings,
    StitchSettings,
)
from unglint.inspection.recipe.capture import CaptureSettings, IoLineName
from unglint.inspection.recipe.criteria import BadChallengePart, Rule, Zone
from unglint.inspection.recipe.document import Recipe, is_archived_recipe, load_recipe
from unglint.inspection.recipe.imaging import ImagingSettings

__all__ = [
    "BadChallengePart",
    "CameraOverrides",
    "CameraSettings",
    "CaptureSettings",
    "ImagingSettings",
    "IoLineName",
    "LocateSettings",
    "Recipe",
    "Rule",
    "SearchSettings",
    "StitchSettings",
    "Zone",
    "is_archived_recipe",
    "load_recipe",
]
