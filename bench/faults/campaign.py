"""A PLC program that feeds parts, injects faults at random moments of the cycle, and repairs them."""

import random
import resource
import sqlite3
import subprocess
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from bench.faults import external_faults
from bench.faults.external_faults import FILE_FAULTS
from bench.faults.invariants import BAD_SEEDS, GOOD_SEEDS, SEED_MODULUS, InvariantChecker, Loss, TrackedPart, Violation
from bench.station import ANGLES_TOML, BRACKET_TOML, write_station
from unglint.core.errors import Fault
from unglint.runtime.config import load_config
from unglint.runtime.messages.codes import ErrorCode, StationState
from unglint.runtime.messages.registers import VERDICTS_BY_CODE, ControlBit, StatusBit, StatusBlock
from unglint.runtime.records.database import DATABASE_FILENAME
from unglint.runtime.records.lock import LOCK_FILENAME, DataDirectoryLock
from unglint.runtime.records.reader import RecordQuery, RecordReader
from unglint.sim.plc import SimulatedPlc

DEVICES = """
[cameras.top]\ndriver = "basler"\ntransport = "emulator"\nserial = "0815-0000"\nwindow = [0, 0, 416, 288]
[rotator]\ndriver = "standa"\nport = "set by the station's process"\nspeed_deg_s = 1200\nbacklash_deg = 2.4
[storage]\nquota_gb = 0.1
"""
# The model's own threshold applies. Neither rule allows a defect, so each bad part needs the default reject.
RECIPE = f"""time_limit_s = 4\nregion = [66, 0, 350, 288]\n[capture]\n{ANGLES_TOML}{BRACKET_TOML}
[[zones]]\nname = "corner"\narea = [66, 0, 76, 10]
[[rules]]\nclasses = ["crack", "pit", "bulge", "scratch"]\nzone = "corner"
[[rules]]\nmin_count = 50
"""
HEARTBEAT_TIMEOUT_S = 0.5
IDLE_CONNECTION_COUNT = 1100
DATABASE_LOCK_S = 2.5
# Slow faults are drawn less often.
FAULT_WEIGHTS = {
    **dict.fromkeys(("unwritable disk", "read-only database", "failed challenge"), 8),
    **dict.fromkeys(("failed buffers", "camera removed", "frozen camera", "axis alarm"), 6),
    **dict.fromkeys(("dropped PLC", "flooding PLC", "malformed frames", "second writer"), 6),
    **dict.fromkeys(("kill -9", "throwing detector", "throwing worker", *FILE_FAULTS), 5),
    **dict.fromkeys(("SIGTERM", "locked database", "second station", "idle web connections"), 4),
    **dict.fromkeys(("clock forwards", "clock backwards", "bad CRC"), 4),
    **dict.fromkeys(("stalled axis", "silent axis", "hung detector"), 1),
}
_EXIT_FAULTS = frozenset({"kill -9", "SIGTERM", "hung detector"})


def get_possible_loss(faults: Sequence[str]) -> Loss | None:
    """Return what no station could avoid losing when these faults coincide."""
    if "kill -9" in faults and FILE_FAULTS.keys() & faults:
        return Loss.DESTROYED
    if "unwritable disk" in faults and _EXIT_FAULTS.intersection(faults):
        return Loss.UNWRITABLE
    return None


class Campaign:
    """One station process, restarted as systemd would, and the PLC that drives it."""

    def __init__(self, directory: Path, seed: int) -> None:
        self._station_file = write_station(directory, DEVICES, RECIPE, f"heartbeat_timeout_s = {HEARTBEAT_TIMEOUT_S}")
        self._log_file = directory / "station.log"
        self._config = load_config(self._station_file)
        self._random = random.Random(seed)
        self._process: subprocess.Popen[str] | None = None
        self._plc: SimulatedPlc | None = None
        self._control_bits = ControlBit.TRIGGER_ENABLE
        self._status = StatusBlock()
        self._part = TrackedPart(0)
        self._queued_parts: deque[TrackedPart] = deque()
        self._faults: Sequence[str] = ()
        self._fault_resources = ExitStack()
        self._database_lock: tuple[sqlite3.Connection, float] | None = None
        self._is_accept_inhibited = False
        self._has_storage_fault = False
        self._failing_challenge: TrackedPart | None = None
        self.checker = InvariantChecker()
        self.tallies: dict[str, Counter[str]] = defaultdict(Counter)
        self.totals = Counter[str]()
        _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(max_open_files, 4 * IDLE_CONNECTION_COUNT), max_open_files))

    def draw_faults(self) -> list[str]:
        """Return one fault, or with equal probability two different ones."""
        fault_count = self._random.choice([1, 2])
        while True:
            faults = self._random.choices(list(FAULT_WEIGHTS), list(FAULT_WEIGHTS.values()), k=fault_count)
            if len(set(faults)) == fault_count:
                return faults

    # --- The station's process ---

    def _restart_station(self) -> None:
        """The log goes through a pipe, which an unwritable disk does not stop."""
        self._kill_station()
        self._has_storage_fault = False
        command = f'"{sys.executable}" -m bench.faults.station_process "{self._station_file}"'
        self._process = subprocess.Popen(
            ["bash", "-c", f'exec {command} 2> >(cat >> "{self._log_file}")'],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def _kill_station(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()

    def close(self) -> None:
        self._kill_station()
        self._fault_resources.close()
        if self._plc:
            self._plc.close()

    def _send_command(self, command: str) -> None:
        with suppress(BrokenPipeError):
            print(command, file=self._process.stdin, flush=True)
            self._process.stdout.readline()

    # --- The PLC program ---

    def _queue_part(self, seeds: Sequence[int], is_challenge: bool = False) -> TrackedPart:
        part = TrackedPart((len(self.checker.parts) + 1) * SEED_MODULUS + self._random.choice(seeds), is_challenge)
        self.checker.parts[part.part_id] = part
        self._queued_parts.append(part)
        return part

    def _count_event(self, name: str) -> None:
        for tally in (self.totals, *(self.tallies[fault] for fault in self._faults)):
            tally[name] += 1

    def _scan_plc(self) -> None:
        if self._database_lock and time.monotonic() > self._database_lock[1]:
            self._database_lock[0].close()
            self._database_lock = None
        if (exit_status := self._process.poll()) is not None:
            if exit_status == 0 and self._has_storage_fault:
                self.checker.violations[Violation.SILENT_STOP] += 1
            self._restart_station()
        try:
            self._plc = self._plc or SimulatedPlc(self._config.plc)
            self._status = status = self._plc.run_scan(bits=self._control_bits, part_id=self._part.part_id)
        except Fault:
            self._status = StatusBlock()
            return
        self._has_storage_fault = status.error == ErrorCode.RECORD_NOT_WRITTEN
        is_triggering = self._control_bits & ControlBit.TRIGGER
        if is_triggering and status.bits & (StatusBit.TRIGGER_ACK | StatusBit.MISSED_TRIGGER):
            self._control_bits &= ~(ControlBit.TRIGGER | ControlBit.CHALLENGE_PART)
            if status.bits & StatusBit.TRIGGER_ACK:
                self.checker.handle_acknowledgement(self._part, status.acquisition_id)
        elif self._queued_parts and status.bits & StatusBit.TRIGGER_READY and not is_triggering:
            self._part = self._queued_parts.popleft()
            self._part.is_accept_inhibited = self._is_accept_inhibited
            self._control_bits |= ControlBit.TRIGGER
            if self._part.is_challenge:
                self._control_bits |= ControlBit.CHALLENGE_PART
        self._control_bits &= ~ControlBit.RESULTS_ACK
        if status.bits & StatusBit.RESULTS_VALID:
            self._control_bits |= ControlBit.RESULTS_ACK
            verdict = VERDICTS_BY_CODE[status.verdict].value
            if self.checker.handle_result(status.result_id, status.part_id, verdict):
                self._count_event(verdict)

    def _scan_until(self, is_done: Callable[[], object], timeout_s: float) -> bool:
        while timeout_s > 0:
            start_time = time.monotonic()
            self._scan_plc()
            if is_done():
                return True
            time.sleep(0.005)
            timeout_s -= min(1.0, time.monotonic() - start_time)  # a pause of the whole machine is not counted
        return False

    def _is_settled(self) -> bool:
        status = self._status
        is_busy = status.bits & (StatusBit.BUSY | StatusBit.RESULTS_VALID) or self._control_bits & ControlBit.TRIGGER
        is_waiting = self.checker.has_unanswered_parts and get_possible_loss(self._faults) is not Loss.DESTROYED
        return bool(status.state and not is_busy and not is_waiting and (status.error or not self._queued_parts))

    def _wait_until_settled(self) -> None:
        self._scan_until(self._is_settled, 120)
        self._queued_parts.clear()

    def _pulse_clear_error(self) -> bool:
        if self._status.state == StationState.FAULT:
            self._control_bits ^= ControlBit.CLEAR_ERROR
        else:
            self._control_bits &= ~ControlBit.CLEAR_ERROR
        is_idle = not self._status.bits & (StatusBit.BUSY | StatusBit.RESULTS_VALID)
        return bool(self._status.bits & StatusBit.TRIGGER_READY and is_idle)

    def _wait_until_ready(self) -> None:
        if not self._scan_until(self._pulse_clear_error, 300):
            raise Fault(f"The station did not recover from {self._faults}.\n{self._read_log_tail()}")

    # --- The faults ---

    def _send_requests(self, create_request: Callable[[], bytes], count: int, address: str = "127.0.0.1") -> None:
        for _ in range(count):
            external_faults.send_request(self._config.plc.port, create_request(), address)
            self._scan_plc()

    def _acknowledge_from_second_address(self) -> None:
        """Write Results Ack between the PLC's scans, for as long as the parts take. The PLC reconnects each time."""

        def write_ack() -> bool:
            if self._plc:
                self._plc.disconnect_socket()
            time.sleep(0.03)  # lets a result appear that the PLC has not read
            request = external_faults.RESULTS_ACK_REQUEST
            external_faults.send_request(self._config.plc.port, request, external_faults.SECOND_ADDRESS)
            return self._is_settled()

        self._scan_until(write_ack, 1.5)

    def _open_idle_connections(self) -> None:
        for index in range(IDLE_CONNECTION_COUNT):
            try:
                self._fault_resources.enter_context(external_faults.open_connection(self._config.screen.port))
            except OSError:
                break
            if index % 20 == 0:
                self._scan_plc()
        if self._plc:
            self._plc.disconnect_socket()  # its next scan needs a free file descriptor in the station

    def _lock_database(self) -> None:
        with suppress(sqlite3.Error):  # the other fault may have deleted it
            uri = f"{(self._config.data / DATABASE_FILENAME).as_uri()}?mode=rw"
            connection = self._fault_resources.enter_context(closing(sqlite3.connect(uri, uri=True)))
            connection.execute("BEGIN IMMEDIATE")
            self._database_lock = connection, time.monotonic() + DATABASE_LOCK_S

    def _start_second_station(self) -> None:
        (self._config.data / LOCK_FILENAME).unlink(missing_ok=True)
        try:
            DataDirectoryLock(self._config.data).close()
        except (Fault, OSError):
            return
        if not {"data directory deleted", *_EXIT_FAULTS}.intersection(self._faults):
            self.checker.violations[Violation.SECOND_STATION] += 1

    def _inject_fault(self, fault: str) -> None:
        actions: dict[str, Callable[[], object]] = {
            "kill -9": self._restart_station,
            "SIGTERM": self._stop_station,
            "dropped PLC": lambda: time.sleep(HEARTBEAT_TIMEOUT_S * self._random.uniform(1, 1.5)),
            "flooding PLC": lambda: self._send_requests(lambda: external_faults.READ_STATUS_REQUEST * 2000, 10),
            "malformed frames": lambda: self._send_requests(
                lambda: external_faults.create_malformed_request(self._random), 50
            ),
            "second writer": self._acknowledge_from_second_address,
            "idle web connections": self._open_idle_connections,
            "locked database": self._lock_database,
            "second station": self._start_second_station,
            "failed challenge": self._queue_failing_challenge,
        }
        if fault in FILE_FAULTS:
            FILE_FAULTS[fault](self._config.data)
            # After a restart it is a new station on whatever database it finds.
            self._is_accept_inhibited = not _EXIT_FAULTS.intersection(self._faults)
        elif fault in actions:
            actions[fault]()
        else:
            self._send_command(fault)

    def _stop_station(self) -> None:
        self._process.terminate()

    def _queue_failing_challenge(self) -> None:
        """The recipe lists no good challenge part, so the station must reject this one to pass."""
        self._failing_challenge = self._queue_part(GOOD_SEEDS, is_challenge=True)

    # --- One injection ---

    def _read_log_tail(self) -> str:
        return self._log_file.read_text()[-6000:]

    def _read_records(self) -> dict[int, dict[str, Any]]:
        with closing(RecordReader(self._config.data)) as records:
            return {record["serial"]: record for record in records.list_parts_after(0, 10**9)}

    def _repeat_failed_check(self) -> None:
        """Feed a good part, which must not be accepted after Clear Error alone, and then pass a check."""
        with closing(RecordReader(self._config.data)) as records:
            query = RecordQuery(part_id=self._failing_challenge.part_id)
            self._is_accept_inhibited = any(record["judged"] != "reject" for record in records.search_parts(query))
        self._queue_part(GOOD_SEEDS)
        self._wait_until_settled()
        self._wait_until_ready()
        self._is_accept_inhibited = False
        while self._status.bits & StatusBit.CHALLENGE_DUE:
            self._queue_part(BAD_SEEDS, is_challenge=True)
            self._wait_until_settled()
            self._wait_until_ready()

    def _run_injection(self, faults: Sequence[str]) -> None:
        self._faults = faults
        self._failing_challenge = None
        violation_count = self.checker.violations.total()
        possible_loss = get_possible_loss(faults)
        for _ in range(2):
            self._queue_part(GOOD_SEEDS + BAD_SEEDS)
        self._scan_until(lambda: False, self._random.uniform(0, 0.45))
        if possible_loss is Loss.DESTROYED:
            self.checker.forget_acquisition_ids()
        # The process ends last, since a fault injected into a dead process would have no effect.
        for fault in sorted(faults, key=("SIGTERM", "kill -9").__contains__):
            self._inject_fault(fault)
        if "SIGTERM" in faults:
            stopping_process = self._process
            self._scan_until(lambda: self._process is not stopping_process, 120)
        elif FILE_FAULTS.keys() & faults and "kill -9" not in faults:
            self._scan_until(lambda: self._has_storage_fault, 3)
        self._wait_until_settled()
        self._send_command("repair")
        self._fault_resources.close()
        self._is_accept_inhibited = False
        self._wait_until_ready()
        if self._failing_challenge:
            self._repeat_failed_check()
        self.checker.verify_records(self._read_records(), possible_loss)
        self._count_event("injections")
        if self.checker.violations.total() > violation_count:
            print(f"After {faults}: {self.checker.violations}\n{self._read_log_tail()}", file=sys.stderr, flush=True)

    def run_injections(self, injections: Sequence[Sequence[str]]) -> None:
        """Inject each group of simultaneous faults, and check the invariants once the station has recovered."""
        self._restart_station()
        self._wait_until_ready()
        for index, faults in enumerate(injections, 1):
            self._run_injection(faults)
            if index % 50 == 0:
                print(f"{index} of {len(injections)} injections", file=sys.stderr, flush=True)
