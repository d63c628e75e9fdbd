from collections import defaultdict
from itertools import product

import pytest

from unglint.runtime.control.state_machines import (
    PartEvent,
    PartStage,
    StationEvent,
    compute_next_part_stage,
    compute_next_station_state,
)
from unglint.runtime.messages.codes import ErrorCode, StationState
from unglint.runtime.messages.trigger_state import TriggerState, compute_next_trigger_state, invalidate_trigger_state


@pytest.mark.parametrize("state", StationState)
def test_station_stops_from_any_state_and_captures_only_from_idle(state):
    after = {event: compute_next_station_state(state, event) for event in StationEvent}
    assert after[StationEvent.STOP] is StationState.STOPPING
    if state is StationState.STOPPING:
        assert set(after.values()) == {StationState.STOPPING}
        return
    assert after[StationEvent.FAILED] is StationState.FAULT
    transitions = {event: next_state for event, next_state in after.items() if next_state is not state}
    capture_events = [event for event, next_state in transitions.items() if next_state is StationState.CAPTURING]
    assert capture_events == ([StationEvent.TRIGGERED] if state is StationState.IDLE else [])
    if state is StationState.FAULT:
        assert transitions == {StationEvent.CLEARED: StationState.RECOVERING, StationEvent.STOP: StationState.STOPPING}


def test_part_only_moves_forwards_and_is_answered_only_once_recorded():
    stages = list(PartStage)
    for stage, event in product(PartStage, PartEvent):
        after = compute_next_part_stage(stage, event)
        assert stages.index(after) >= stages.index(stage)
        if after is PartStage.ANSWERED and stage is not PartStage.ANSWERED:
            assert (stage, event) == (PartStage.RECORDING, PartEvent.RECORDED)


@pytest.mark.parametrize(
    ("levels", "expected_states"),
    [
        ("01", ["armed", "acknowledged"]),
        ("0110", ["armed", "acknowledged", "acknowledged", "armed"]),
        ("1", ["missed"]),
        ("0b1", ["armed", "missed", "missed"]),
        ("01b", ["armed", "acknowledged", "acknowledged"]),
        ("0r101", ["armed", "unknown", "missed", "armed", "acknowledged"]),
        ("01r10", ["armed", "acknowledged", "acknowledged", "acknowledged", "armed"]),
        ("1r10", ["missed", "missed", "missed", "armed"]),
        ("l1", ["armed", "acknowledged"]),
        ("b", ["missed"]),
    ],
)
def test_trigger_follows_the_timing_rules_of_the_handshake(levels, expected_states):
    """0 and 1 are Trigger while the station is ready, l and b the same while it is busy, and r a restart."""
    state = TriggerState.UNKNOWN
    actual_states = []
    for level in levels:
        if level == "r":
            state = invalidate_trigger_state(state)
        else:
            state = compute_next_trigger_state(state, is_high=level in "1b", is_ready=level in "01")
        actual_states.append(state.value)
    assert actual_states == expected_states


def test_every_error_has_a_remedy_that_only_the_two_axes_have_in_common():
    codes_by_remedy = defaultdict(list)
    for code in ErrorCode:
        codes_by_remedy[code.remedy].append(int(code))
    assert codes_by_remedy.pop("") == [0]
    assert [codes for codes in codes_by_remedy.values() if len(codes) > 1] == [[20, 30], [21, 31], [22, 32], [23, 33]]


def test_device_faults_are_the_codes_from_10():
    assert [code for code in ErrorCode if code.is_device_fault] == [code for code in ErrorCode if code >= 10]
