"""The state that survives a crash, and the records and log entries that are saved with it.

The field names of the pydantic models are the JSON keys of the `memory` table. Unknown keys are refused, so a field
that is renamed without an alias or a migration step fails on the golden files.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, Field

from unglint.inspection.result import InspectionResult, Verdict
from unglint.runtime.messages.trigger_state import TriggerState


class _StoredValue(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class PlcResult(_StoredValue):
    """The result registers of one part."""

    verdict: Verdict
    defects: int = 0
    worst_class: int = 0
    worst_size_um: int = 0
    elapsed_ms: int = 0


class PartContext(_StoredValue):
    """The identity of a part, fixed at its trigger."""

    serial: int
    """The number of its record. Unlike the Acquisition ID it never wraps."""
    acquisition_id: int
    """0 for a manual trigger."""
    part_id: int
    lot: int = 0
    recipe: int
    challenge: bool = False
    triggered_at: float
    """Seconds since 1970."""

    @property
    def is_manual(self) -> bool:
        """Whether a person triggered it."""
        return not self.acquisition_id


class ChallengeState(_StoredValue):
    """The state of one recipe's challenge checks."""

    valid: bool = False
    """A complete check has passed, with no changeover or failure since."""
    passed_serial: int = 0
    passed_at: float = 0.0
    failed_serial: int = 0
    """The record of a misjudged challenge part, until a check passes; otherwise 0."""
    correct_part_ids: tuple[int, ...] = ()
    """The challenge parts that were judged correctly so far in the current check."""
    parts_since: int = 0
    """The number of product parts since the last passed check."""
    parts_late: int = 0
    """The number of those that came after the next check was due."""


class PersistentState(_StoredValue):
    """Everything that the controller needs after a restart."""

    serial: int = 0
    acquisition_id: int = 0
    recipe: int = 0
    identity: str = ""
    """`RecipeSummary.identity` of that recipe when the state was saved."""
    trigger: TriggerState = TriggerState.UNKNOWN
    checks: dict[int, ChallengeState] = Field(default_factory=dict)
    """By recipe number."""
    challenge_error: bool = False
    """Error 3 is raised and not yet cleared."""
    parts: tuple[tuple[PartContext, PlcResult | None], ...] = ()
    """The parts whose result the PLC has not acknowledged, oldest first."""


@dataclass(frozen=True)
class Provenance:
    """What judges the parts of one recipe. Several hashes are joined by commas."""

    recipe_name: str = ""
    recipe_sha256: str = ""
    model_sha256: str = ""
    calibration_sha256: str = ""
    backend: str = ""
    origin: str = ""


@dataclass(frozen=True)
class PendingRecord:
    """A part's record, before it is in the database."""

    context: PartContext
    result: InspectionResult
    plc_result: PlcResult
    source: str = ""
    """The replayed files, if any."""


@dataclass(frozen=True)
class LogEntry:
    """An event for the log, and for the `changes` table."""

    event: str
    details: Mapping[str, object]
