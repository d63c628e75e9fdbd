"""The outputs of the controller: work that the event loop passes to a worker or to the log."""

from dataclasses import dataclass

from unglint.runtime.messages.state import LogEntry, PartContext, PendingRecord, PersistentState


@dataclass(frozen=True)
class StartCapture:
    """Capture and inspect a part."""

    context: PartContext


@dataclass(frozen=True)
class AbortCapture:
    """Stop capturing and inspecting the part with this serial."""

    serial: int


@dataclass(frozen=True)
class SaveState:
    """Write the state, the records and the log entries in one transaction."""

    state: PersistentState
    records: tuple[PendingRecord, ...]
    log_entries: tuple[LogEntry, ...]


@dataclass(frozen=True)
class SaveOutcome:
    """The result of a `SaveState`. Without an error, it is in the database."""

    error: str | None = None
    is_journaled: bool = False
    """The database failed, but the emergency journal holds all of it."""


@dataclass(frozen=True)
class RecoverDevices:
    """Connect the devices, and home each axis whose position is in doubt."""


Effect = StartCapture | AbortCapture | SaveState | RecoverDevices | LogEntry
