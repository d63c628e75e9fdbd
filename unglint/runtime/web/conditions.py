"""Conditions that replace the last verdict on the live page. Pure functions."""

from dataclasses import dataclass
from typing import Literal

from unglint.runtime.messages.codes import ErrorCode, StationState
from unglint.runtime.messages.registers import StatusBit
from unglint.runtime.messages.station_api import StationSnapshot


@dataclass(frozen=True)
class Condition:
    """A reason why the station cannot accept a part, or why the screen cannot tell whether it has."""

    title: str
    message: str
    severity: Literal["bad", "warn", "neutral"]
    needs_banner: bool = False
    """True if neither the status bar nor the error banner shows it."""


def get_error_message(snapshot: StationSnapshot) -> str:
    """Return the cause of the station's error, without a full stop."""
    if snapshot.status.error != ErrorCode.UNKNOWN_RECIPE:
        return snapshot.message
    if snapshot.command.recipe:
        return f"the PLC asks for recipe {snapshot.command.recipe}"
    return f"the active recipe is {snapshot.status.recipe}"


def list_conditions(snapshot: StationSnapshot, records_error: str) -> list[Condition]:
    """Return the conditions that hold, the most urgent first. `records_error` is empty if the records are current."""
    status = snapshot.status
    conditions = []
    if status.state == StationState.RECOVERING:
        conditions.append(Condition("RECOVERING", "Connecting the devices. No part is being inspected.", "warn"))
    elif status.error == ErrorCode.UNKNOWN_RECIPE:
        message = f"No part is being inspected: {get_error_message(snapshot)}, which has no file."
        conditions.append(Condition("FAULT", message, "bad"))
    elif status.error or status.state == StationState.FAULT:
        conditions.append(Condition("FAULT", "No part is being inspected.", "bad"))
    elif status.state == StationState.STARTING:
        conditions.append(Condition("STARTING", "Connecting the devices and loading the models.", "neutral"))
    elif status.state == StationState.STOPPING:
        conditions.append(Condition("STOPPING", "No part is being inspected.", "neutral"))
    if records_error:
        needs_banner = status.error != ErrorCode.RECORD_NOT_WRITTEN
        conditions.append(Condition("NO RECORDS", records_error, "bad", needs_banner))
    if not status.bits & StatusBit.ONLINE:
        message = "The PLC's heartbeat is not changing. Check that the PLC is running, and its cable."
        conditions.append(Condition("PLC OFFLINE", message, "warn"))
    if snapshot.accept_inhibit:
        message = f"No part can be accepted: {snapshot.accept_inhibit.rstrip('.')}. Run the challenge parts."
        conditions.append(Condition("CHECK NEEDED", message, "bad", needs_banner=True))
    return conditions
