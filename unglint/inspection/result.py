"""The results of inspection: verdicts, findings and their JSON form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from unglint.inference.defect import Defect


class Verdict(str, Enum):
    """The outcome for one part. The values are stored in records."""

    ACCEPT = "accept"
    REJECT = "reject"
    REWORK = "rework"
    NO_DECISION = "no_decision"


@dataclass(frozen=True)
class DefectSize:
    """The dimensions of a defect. `unit` is "mm" if the recipe has a scale, and otherwise "px"."""

    length: float
    width: float
    area: float
    perimeter: float
    unit: str

    def to_json_dict(self) -> dict[str, float]:
        """Return the rounded dimensions, with the unit in each key."""
        return {
            f"length_{self.unit}": round(self.length, 3),
            f"width_{self.unit}": round(self.width, 3),
            f"perimeter_{self.unit}": round(self.perimeter, 3),
            f"area_{self.unit}2": round(self.area, 3),
        }


@dataclass(frozen=True)
class Finding:
    """A defect with its size, position and zones."""

    defect: Defect
    view: int
    camera: str
    size: DefectSize
    zones: frozenset[str] = frozenset()
    """The zones that its box touches."""
    position_mm: tuple[float, ...] | None = None
    """Its centre: (x, y, z) on the part if the recipe gives the surface, and otherwise (x, y) in the image."""
    zone_partition: frozenset[frozenset[str]] = frozenset()
    """The zones of each piece of its box, cut along the zones' edges. Empty means one piece, in all of `zones`."""

    def get_zone_partition(self) -> frozenset[frozenset[str]]:
        """Return the zones of each piece of the defect. A piece outside every zone has the empty set."""
        return self.zone_partition or frozenset([self.zones])

    def to_json_dict(self) -> dict[str, Any]:
        """Return the finding as it appears in JSON output and in records."""
        return {
            "class": self.defect.label,
            "score": round(self.defect.score, 4),
            "box": [round(side, 2) for side in self.defect.box],
            "view": self.view,
            "camera": self.camera,
            **self.size.to_json_dict(),
            "zones": sorted(self.zones),
        }


@dataclass(frozen=True)
class InspectionResult:
    """The verdict on one part, with its reason and findings."""

    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...] = ()
    """The finding that determined the verdict is first. The others are in order of decreasing length."""
    details: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The timings and image metrics that the station adds for its records."""

    def to_json_dict(self) -> dict[str, Any]:
        """Return the verdict, reason and defects, without `details`."""
        return {
            "verdict": self.verdict.value,
            "reason": self.reason,
            "defects": [finding.to_json_dict() for finding in self.findings],
        }
