"""The parts between their trigger and the acknowledgement of their result, and the counters that number them."""

from dataclasses import dataclass

from unglint.inspection.result import InspectionResult
from unglint.runtime.control.state_machines import PartStage
from unglint.runtime.messages.state import PartContext, PersistentState, PlcResult

MAX_PART_COUNT = 8
MAX_ACQUISITION_ID = 65535


@dataclass(eq=False)
class QueuedPart:
    """The progress of one part."""

    context: PartContext
    stage: PartStage = PartStage.CAPTURING
    start_time_s: float = 0.0
    accept_inhibit: str | None = None
    """Why it may not pass, whatever inspection finds."""
    abort_reason: str | None = None
    early_reject: InspectionResult | None = None
    """Set once a defect rejects it, whatever happens to its other views."""
    source: str = ""
    plc_result: PlcResult | None = None


class PartQueue:
    """The parts in trigger order.

    Attributes:
        serial: The record number of the last trigger.
        acquisition_id: The ID of the last trigger by the PLC.
        capturing: The part that the capture worker has. It may already have its verdict, or be acknowledged.
    """

    def __init__(self, state: PersistentState) -> None:
        self.parts = [
            QueuedPart(context, PartStage.ANSWERED if plc_result else PartStage.INSPECTING, plc_result=plc_result)
            for context, plc_result in state.parts
        ]
        self.serial = state.serial
        self.acquisition_id = state.acquisition_id
        self.capturing: QueuedPart | None = None
        self._previous_acquisition_id = state.acquisition_id
        self._deadlines_s: dict[int, float] = {}  # by serial, until the workers have finished with the part

    @property
    def has_capacity(self) -> bool:
        """Whether another part can start."""
        return self.capturing is None and len(self.parts) < MAX_PART_COUNT

    @property
    def is_busy(self) -> bool:
        """Whether a part still awaits its final verdict."""
        return any(part.stage is not PartStage.ANSWERED for part in self.parts)

    @property
    def earliest_deadline_s(self) -> float:
        """The first deadline among the parts that a worker has; infinite if there is none."""
        return min(self._deadlines_s.values(), default=float("inf"))

    def allocate_ids(self, is_manual: bool) -> tuple[int, int]:
        """Return the next serial and Acquisition ID. The ID of a manual trigger is 0."""
        self.serial += 1
        self._previous_acquisition_id = self.acquisition_id
        if is_manual:
            return self.serial, 0
        self.acquisition_id = self.acquisition_id % MAX_ACQUISITION_ID + 1
        return self.serial, self.acquisition_id

    def start_part(self, part: QueuedPart, deadline_s: float) -> None:
        """Append a part, as the one being captured."""
        self.parts.append(part)
        self.capturing = part
        self._deadlines_s[part.context.serial] = deadline_s

    def withdraw_part(self, part: QueuedPart) -> None:
        """Undo the last `start_part`, which neither the PLC nor a worker has seen. Its serial is not reused."""
        self.parts = [other for other in self.parts if other is not part]
        self.capturing = None
        self.acquisition_id = self._previous_acquisition_id
        self.release_deadline(part.context.serial)

    def release_deadline(self, serial: int) -> None:
        """Record that the workers have finished with a part."""
        self._deadlines_s.pop(serial, None)

    def find_part(self, serial: int) -> QueuedPart | None:
        """Return the part with this serial, or None if it has left the queue."""
        return next((part for part in self.parts if part.context.serial == serial), None)

    def list_overdue_parts(self, now_s: float) -> list[QueuedPart]:
        """Return the parts that are past their deadline without a verdict."""
        undecided_parts = (part for part in self.parts if part.plc_result is None)
        return [part for part in undecided_parts if now_s > self._deadlines_s[part.context.serial]]

    def get_next_result(self) -> QueuedPart | None:
        """Return the PLC's oldest part if its verdict is final, and otherwise None."""
        oldest_part = next((part for part in self.parts if not part.context.is_manual), None)
        return oldest_part if oldest_part and oldest_part.stage is PartStage.ANSWERED else None

    def acknowledge_result(self, acquisition_id: int) -> None:
        """Remove the oldest result, if it is the one that the PLC was shown."""
        part = self.get_next_result()
        if part and part.context.acquisition_id == acquisition_id:
            self.parts.remove(part)

    def remove_finished_manual_parts(self) -> None:
        """Remove the manual parts that have a final verdict, since the PLC acknowledges none of them."""
        self.parts = [part for part in self.parts if not (part.context.is_manual and part.stage is PartStage.ANSWERED)]
