"""The state machine of the PLC's Trigger bit."""

from enum import Enum


class TriggerState(str, Enum):
    """The station's answer to Trigger. The values are stored."""

    UNKNOWN = "unknown"
    """After a start or a lost link, until Trigger is read."""
    ARMED = "armed"
    ACKNOWLEDGED = "acknowledged"
    MISSED = "missed"


def compute_next_trigger_state(state: TriggerState, is_high: bool, is_ready: bool) -> TriggerState:
    """Return the state after Trigger is read.

    Only a rising edge while the station is ready is acknowledged. Either answer stays until Trigger is low.
    """
    if not is_high:
        return TriggerState.ARMED
    if state in (TriggerState.ACKNOWLEDGED, TriggerState.MISSED):
        return state
    return TriggerState.ACKNOWLEDGED if state is TriggerState.ARMED and is_ready else TriggerState.MISSED


def invalidate_trigger_state(state: TriggerState) -> TriggerState:
    """Return the state after a restart or a lost link, when an edge may have gone unread."""
    return TriggerState.UNKNOWN if state is TriggerState.ARMED else state
