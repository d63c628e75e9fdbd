"""The station's and a part's state machines. An event that a state does not list leaves it unchanged."""

from enum import Enum, auto

from unglint.runtime.messages.codes import StationState


class StationEvent(Enum):
    """An input of the station's state machine."""

    DEVICES_READY = auto()
    TRIGGERED = auto()
    CAPTURE_ENDED = auto()
    FAILED = auto()
    CLEARED = auto()
    STOP = auto()


_STATION_TRANSITIONS = {
    (StationState.STARTING, StationEvent.DEVICES_READY): StationState.IDLE,
    (StationState.IDLE, StationEvent.TRIGGERED): StationState.CAPTURING,
    (StationState.CAPTURING, StationEvent.CAPTURE_ENDED): StationState.IDLE,
    (StationState.FAULT, StationEvent.CLEARED): StationState.RECOVERING,
    (StationState.RECOVERING, StationEvent.DEVICES_READY): StationState.IDLE,
}


def compute_next_station_state(state: StationState, event: StationEvent) -> StationState:
    """Return the state after `event`. A stop is final, and a failure interrupts any other state."""
    if event is StationEvent.STOP or state is StationState.STOPPING:
        return StationState.STOPPING
    if event is StationEvent.FAILED:
        return StationState.FAULT
    return _STATION_TRANSITIONS.get((state, event), state)


class PartStage(Enum):
    """How far a part has progressed."""

    CAPTURING = auto()
    INSPECTING = auto()
    RECORDING = auto()
    ANSWERED = auto()
    """Its verdict is final and waits for the PLC."""


class PartEvent(Enum):
    """An input of a part's state machine."""

    CAPTURED = auto()
    JUDGED = auto()
    RECORDED = auto()


_PART_TRANSITIONS = {
    (PartStage.CAPTURING, PartEvent.CAPTURED): PartStage.INSPECTING,
    (PartStage.CAPTURING, PartEvent.JUDGED): PartStage.RECORDING,  # its time limit has expired
    (PartStage.INSPECTING, PartEvent.JUDGED): PartStage.RECORDING,
    (PartStage.RECORDING, PartEvent.RECORDED): PartStage.ANSWERED,
}


def compute_next_part_stage(stage: PartStage, event: PartEvent) -> PartStage:
    """Return the stage after `event`."""
    return _PART_TRANSITIONS.get((stage, event), stage)
