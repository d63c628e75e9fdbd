"""What the PLC saw, checked against the truth about each part and against the records."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

GOOD_SEEDS = (2, 4, 6, 8)
BAD_SEEDS = (23, 27, 55)
SEED_MODULUS = 1000
"""A Part ID is a unique count, and then three digits that are the simulated part's seed."""


class Violation(Enum):
    BAD_ACCEPT = "Bad parts accepted"
    INHIBITED_ACCEPT = "Accepts after a deleted database or a failed check"
    UNANSWERED = "Acknowledged triggers unanswered"
    WRONG_PART = "Verdicts on the wrong part, or IDs given twice"
    CHANGED_VERDICT = "Verdicts that changed when shown again"
    UNRECORDED = "Verdicts without a matching record"
    LOST_RECORD = "Written records lost or overwritten"
    SECOND_STATION = "Second stations admitted"
    SILENT_STOP = "Stops during a storage fault with exit status 0"


class Loss(Enum):
    """Outcomes that the documented invariants allow."""

    FALSE_REJECT = "Good parts rejected by the model"
    UNWRITABLE = "Rejects recorded as no decision: the process ended while no file could be written"
    DESTROYED = "Records or results whose only copy the injection destroyed"


@dataclass
class TrackedPart:
    """One part, as the PLC knows it."""

    part_id: int
    is_challenge: bool = False
    is_accept_inhibited: bool = False
    acquisition_id: int | None = None
    verdict: str | None = None

    @property
    def is_bad(self) -> bool:
        return self.part_id % SEED_MODULUS in BAD_SEEDS


def _is_same_defect(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return all(abs(a - b) < 8 for a, b in zip(first["box"], second["box"], strict=True))


class InvariantChecker:
    """Counts violations. It uses only the registers and the records, as a plant could."""

    def __init__(self) -> None:
        self.parts: dict[int, TrackedPart] = {}
        self.violations = Counter[Violation]()
        self.losses = Counter[Loss]()
        self._unverified: list[TrackedPart] = []
        self._changed: set[int] = set()
        self._acquisition_ids: set[int] = set()
        self._written: dict[int, tuple[int, str]] = {}
        self._real_defects: dict[int, list[Mapping[str, Any]]] = {}

    @property
    def has_unanswered_parts(self) -> bool:
        return any(part.verdict is None for part in self._unverified)

    def handle_acknowledgement(self, part: TrackedPart, acquisition_id: int) -> None:
        if acquisition_id in self._acquisition_ids:
            self.violations[Violation.WRONG_PART] += 1
        self._acquisition_ids.add(acquisition_id)
        part.acquisition_id = acquisition_id
        self._unverified.append(part)

    def handle_result(self, result_id: int, part_id: int, verdict: str) -> bool:
        """Check one result, and return whether it is the part's first."""
        part = self.parts.get(part_id)
        if part is None or part.acquisition_id not in (None, result_id):
            self.violations[Violation.WRONG_PART] += 1
            return False
        if verdict == "accept" and (part.is_bad or part.is_challenge):
            self.violations[Violation.BAD_ACCEPT] += 1
        if verdict == "accept" and part.is_accept_inhibited:
            self.violations[Violation.INHIBITED_ACCEPT] += 1
        if part.verdict is None:
            part.verdict = verdict
            return True
        if part.verdict != verdict:
            self._changed.add(part_id)
        return False

    def _verify_reject(self, part: TrackedPart, record: Mapping[str, Any]) -> None:
        """Tell a false alarm on a good part from a bad part's defect that was attributed to it."""
        if part.is_bad:
            self._real_defects.setdefault(part.part_id % SEED_MODULUS, record["defects"])
        elif not part.is_challenge:
            real_defects = [defect for defects in self._real_defects.values() for defect in defects]
            if any(_is_same_defect(defect, real) for defect in record["defects"] for real in real_defects):
                self.violations[Violation.WRONG_PART] += 1
            else:
                self.losses[Loss.FALSE_REJECT] += 1

    def _count_failure(self, violation: Violation, excuse: Loss | None) -> None:
        if excuse:
            self.losses[excuse] += 1
        else:
            self.violations[violation] += 1

    def verify_records(self, records: Mapping[int, Mapping[str, Any]], possible_loss: Loss | None = None) -> None:
        """Check the parts since the last call, and every earlier record, once the station has recovered.

        Args:
            records: All records, by serial.
            possible_loss: What the injected faults make unavoidable, if anything.
        """
        destroyed = possible_loss if possible_loss is Loss.DESTROYED else None
        records_by_part = {record["part_id"]: record for record in records.values()}
        for part in self._unverified:
            record = records_by_part.get(part.part_id)
            recorded_verdict = record["verdict"] if record else None
            is_lost_reject = (part.verdict, recorded_verdict) == ("reject", "no_decision")
            excuse = possible_loss if is_lost_reject else destroyed
            if part.verdict is None:
                self._count_failure(Violation.UNANSWERED, destroyed)
            elif recorded_verdict != part.verdict:
                self._count_failure(Violation.UNRECORDED, excuse)
            elif part.part_id in self._changed:
                self._count_failure(Violation.CHANGED_VERDICT, destroyed)
            elif record["judged"] == "reject":
                self._verify_reject(part, record)
        self._unverified.clear()
        written = {serial: (record["part_id"], record["verdict"]) for serial, record in records.items()}
        for _ in self._written.items() - written.items():
            self._count_failure(Violation.LOST_RECORD, destroyed)
        self._written = written

    def forget_acquisition_ids(self) -> None:
        """Allow IDs to start again, after the station's saved state was destroyed."""
        self._acquisition_ids.clear()
