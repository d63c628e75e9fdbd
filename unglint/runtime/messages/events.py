"""The inputs of the controller. Any thread may post one to the event loop."""

from dataclasses import dataclass

from unglint.inspection.result import InspectionResult
from unglint.runtime.messages.codes import ErrorCode
from unglint.runtime.messages.effects import SaveOutcome
from unglint.runtime.messages.registers import CommandBlock
from unglint.runtime.messages.requests import Actor, Request


@dataclass(frozen=True)
class Timestamps:
    """The time at which an event is handled."""

    monotonic_s: float
    wall_clock_s: float
    """Seconds since 1970. It can jump, so no timeout uses it."""


@dataclass(frozen=True)
class TimerElapsed:
    """Only time has passed. It is posted every few milliseconds, so that timeouts are detected."""


@dataclass(frozen=True)
class CommandReceived:
    """The PLC wrote some or all of the command block."""

    command: CommandBlock
    control_word_written: bool = True
    """If False, the control bits are those of an earlier write, and show no edge."""


@dataclass(frozen=True)
class RequestReceived:
    """A person asks for a manual action."""

    request: Request
    actor: Actor


@dataclass(frozen=True)
class StopRequested:
    """The process was told to stop."""


@dataclass(frozen=True)
class DevicesReady:
    """Every device is connected and homed, and every recipe is warmed up."""


@dataclass(frozen=True)
class FaultRaised:
    """A device or a worker failed."""

    code: ErrorCode
    message: str


@dataclass(frozen=True)
class CaptureFinished:
    """A part's capture has ended, successfully or not, and nothing moves."""

    serial: int
    source: str = ""
    """The replayed files, if any."""


@dataclass(frozen=True)
class RejectDetected:
    """A defect rejects the part, whatever happens to its remaining views."""

    serial: int
    result: InspectionResult


@dataclass(frozen=True)
class InspectionFinished:
    """All of a part's shots are inspected."""

    serial: int
    result: InspectionResult


@dataclass(frozen=True)
class SaveFinished:
    """The last `SaveState` has ended."""

    outcome: SaveOutcome


@dataclass(frozen=True)
class StorageFailed:
    """A health check found that the database was not durable."""

    message: str


Event = (
    TimerElapsed
    | CommandReceived
    | RequestReceived
    | StopRequested
    | DevicesReady
    | FaultRaised
    | CaptureFinished
    | RejectDetected
    | InspectionFinished
    | SaveFinished
    | StorageFailed
)
