"""Ownership of the command block, on a simulated clock."""

import logging
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from unglint.runtime.messages.registers import CommandBlock
from unglint.runtime.plc.modbus.ownership import CommandOwnership, WriteOutcome
from unglint.runtime.plc.peer_log import INTERVAL_S, MAX_HOST_COUNT, PeerLog

TIMEOUT_S = 3


class Harness:
    def __init__(self):
        self.now = 0.0
        self.words = [0] * CommandBlock.REGISTER_COUNT
        self.history = []
        self.ownership = CommandOwnership(self, TIMEOUT_S, lambda: self.now)

    def read_command(self):
        return self.words

    def write_command(self, address, values):
        self.words[address : address + len(values)] = values
        self.history.append(list(self.words))

    def send_heartbeat(self, host, heartbeat, bits=1):
        return self.ownership.write_command(host, 0, [bits, heartbeat])


WRITES = st.tuples(st.integers(0, 4), st.lists(st.integers(0, 65535), min_size=1, max_size=4))


@given(st.lists(st.tuples(st.floats(0, TIMEOUT_S - 0.01), st.lists(WRITES, max_size=3)), max_size=10))
def test_no_write_of_another_host_is_applied_while_the_heartbeat_runs(scans):
    harness = Harness()
    harness.send_heartbeat("plc", 1)
    for heartbeat, (interval_s, other_writes) in enumerate(scans, start=2):
        assert harness.send_heartbeat("plc", heartbeat) is WriteOutcome.APPLIED
        harness.now += interval_s
        for address, values in other_writes:
            assert harness.ownership.write_command("other", address, values) is WriteOutcome.REFUSED
        assert harness.words == [1, heartbeat, 0, 0, 0, 0, 0, 0]


@given(st.lists(st.integers(0, 65535), max_size=5), st.integers(0, 65535))
def test_host_with_a_constant_heartbeat_changes_nothing_after_the_plc_is_lost(control_words, heartbeat):
    harness = Harness()
    harness.send_heartbeat("plc", 1)
    harness.send_heartbeat("plc", 2)
    harness.now += TIMEOUT_S + 1
    for bits in control_words:
        assert harness.send_heartbeat("other", heartbeat, bits) is WriteOutcome.DEFERRED
    assert harness.words[:2] == [1, 2]
    assert harness.send_heartbeat("plc", 3) is WriteOutcome.APPLIED


def test_owner_with_a_constant_heartbeat_is_replaced_although_it_keeps_writing():
    harness = Harness()
    harness.send_heartbeat("old", 1)
    outcomes = []
    for heartbeat in range(6):
        harness.now = heartbeat
        assert harness.send_heartbeat("old", 2) is WriteOutcome.APPLIED
        outcomes.append(harness.send_heartbeat("new", heartbeat))
    assert outcomes == [WriteOutcome.REFUSED] * 4 + [WriteOutcome.DEFERRED, WriteOutcome.APPLIED]


def test_heartbeat_values_further_apart_than_the_timeout_give_no_ownership():
    harness = Harness()
    for heartbeat in range(3):
        harness.now += TIMEOUT_S + 1
        assert harness.send_heartbeat("other", heartbeat) is WriteOutcome.DEFERRED


def test_deferred_writes_read_back_and_are_applied_when_the_heartbeat_changes():
    harness = Harness()
    harness.ownership.write_command("plc", 2, [5])
    harness.send_heartbeat("plc", 1, bits=1)
    assert harness.ownership.read_command("plc")[:3] == [1, 1, 5]
    assert harness.words[1:3] == [0, 0]
    harness.send_heartbeat("plc", 2, bits=257)
    assert [words[:3] for words in harness.history[-2:]] == [[1, 1, 5], [257, 2, 5]]


def test_peer_log_is_bounded_for_many_hosts_and_counts_the_omitted_events():
    clock = SimpleNamespace(now=0.0)
    peer_log = PeerLog("write_refused", logging.WARNING, lambda: clock.now)
    with capture_logs() as logs:
        for index in range(100):
            peer_log.log_event(f"127.0.0.{index}")
        clock.now += INTERVAL_S
        peer_log.log_event("127.0.0.1")
    assert [entry["suppressed_count"] for entry in logs] == [0] * MAX_HOST_COUNT + [100 - MAX_HOST_COUNT]
