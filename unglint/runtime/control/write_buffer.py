"""What is on disk and what is not yet. It returns the saves to perform, and is told their outcomes."""

from unglint.runtime.messages.effects import SaveOutcome, SaveState
from unglint.runtime.messages.state import LogEntry, PendingRecord, PersistentState

SAVE_TIMEOUT_S = 2.0
_RETRY_INTERVAL_S = 1.0
_MAX_LOG_ENTRY_COUNT = 1000


class WriteBuffer:
    """Holds unsaved changes. At most one save is in progress.

    Attributes:
        pending_records: The records that are not in the database yet, by serial.
        error: The cause of a storage fault, until it is cleared; otherwise empty.
        is_writable: The last save reached the database or the emergency journal.
    """

    def __init__(self, state: PersistentState) -> None:
        self.pending_records: dict[int, PendingRecord] = {}
        self.error = ""
        self.is_writable = True
        self._log_entries: list[LogEntry] = []
        self._committed_state = state
        self._durable_save = SaveState(state, (), ())
        self._running_save: SaveState | None = None
        self._start_time_s = 0.0

    @property
    def can_publish(self) -> bool:
        """Whether the PLC may see the current state: it is on disk, or nothing can be written."""
        return not self.is_writable or self._running_save is None

    @property
    def durable_serial(self) -> int:
        """The serial of the last trigger that would survive a crash."""
        return self._durable_save.state.serial

    def is_journaled(self, record: PendingRecord) -> bool:
        """Return whether the emergency journal holds `record`."""
        return record in self._durable_save.records

    def append_log_entry(self, entry: LogEntry) -> None:
        """Queue an entry for the `changes` table, unless a long storage fault has filled the buffer."""
        if len(self._log_entries) < _MAX_LOG_ENTRY_COUNT:
            self._log_entries.append(entry)

    def detect_timeout(self, now_s: float) -> bool:
        """Return True once, when the running save has taken too long. The disk then counts as not writable."""
        if self._running_save and self.is_writable and now_s > self._start_time_s + SAVE_TIMEOUT_S:
            self.is_writable = False
            return True
        return False

    def clear_error(self) -> None:
        """Assume that the disk works, until the next save shows otherwise."""
        self.error = ""
        self.is_writable = True

    def begin_save(self, state: PersistentState, now_s: float, is_final: bool = False) -> SaveState | None:
        """Return the save to start now, if any. A failed one is retried each second, and when `is_final`."""
        has_changes = self.pending_records or self._log_entries or state != self._committed_state
        if self._running_save or not has_changes:
            return None
        save = SaveState(state, tuple(self.pending_records.values()), tuple(self._log_entries))
        is_retry = save == self._durable_save or not self.is_writable
        if is_retry and self.error and now_s < self._start_time_s + _RETRY_INTERVAL_S and not is_final:
            return None
        self._running_save = save
        self._start_time_s = now_s
        return save

    def finish_save(self, outcome: SaveOutcome) -> list[PendingRecord]:
        """End the running save, and return the records that are now in the database in their latest form."""
        save = self._running_save
        if save is None:
            raise RuntimeError(f"Received {outcome}, but no save is in progress.")
        self._running_save = None
        self.is_writable = outcome.error is None or outcome.is_journaled
        if outcome.error:
            if outcome.is_journaled:
                self._durable_save = save
            return []
        self._committed_state = save.state
        self._durable_save = SaveState(save.state, (), ())
        del self._log_entries[: len(save.log_entries)]
        current_records = [
            record for record in save.records if self.pending_records.get(record.context.serial) is record
        ]
        return [self.pending_records.pop(record.context.serial) for record in current_records]
