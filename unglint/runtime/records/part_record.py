"""The shapes of stored records. Their keys are public: `unglint records` prints them as JSON."""

from typing import Any, TypedDict

from unglint.core.choices import ReviewMark, VerdictName

_DefectLocation = TypedDict(
    "_DefectLocation",
    {"class": str, "score": float, "box": list[float], "view": int, "camera": str, "zones": list[str]},
)


class DefectRecord(_DefectLocation, total=False):
    """One defect. It has the sizes in millimetres if the recipe has a scale, and otherwise those in pixels."""

    length_mm: float
    width_mm: float
    perimeter_mm: float
    area_mm2: float
    length_px: float
    width_px: float
    perimeter_px: float
    area_px2: float


class ViewRecord(TypedDict):
    """The size in pixels of the image that was inspected for one view and camera."""

    view: int
    camera: str
    width: int
    height: int


class PartDetails(TypedDict, total=False):
    """Image metrics and durations. A part that was not captured has none."""

    views: list[ViewRecord]
    figures: dict[str, dict[str, float]]
    """Image metrics, by camera and then by name."""
    capture_ms: float
    inspect_ms: float


class PartRecord(TypedDict):
    """A row of `parts`, with its row of `setups` and its latest mark."""

    serial: int
    acquisition_id: int
    part_id: int
    lot: int
    triggered_at: str
    elapsed_ms: int
    verdict: VerdictName
    """What the PLC was told."""
    judged: VerdictName
    """What the inspection concluded. It differs from `verdict` for a challenge part."""
    reason: str
    challenge: int
    recipe: int
    setup: int
    source: str
    defects: list[DefectRecord]
    details: PartDetails
    recipe_name: str
    recipe_sha256: str
    model_sha256: str
    calibration_sha256: str
    backend: str
    origin: str
    release: str
    mark: ReviewMark | None
    note: str | None


class ChangeRecord(TypedDict):
    """A row of `changes`. The keys of `details` depend on `event`."""

    changed_at: str
    event: str
    details: dict[str, Any]
