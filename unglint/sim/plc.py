"""A simulated PLC, which performs the PLC's side of the handshake through a real Modbus client."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ModbusException

from unglint.core.errors import Fault
from unglint.runtime.acquisition.capture_plan import compute_forward_target_deg
from unglint.runtime.config import PlcSettings
from unglint.runtime.messages.codes import ErrorCode, StationState
from unglint.runtime.messages.registers import CommandBlock, ControlBit, StatusBit, StatusBlock
from unglint.runtime.plc.modbus.rtu_server import get_serial_options
from unglint.sim.axis import SimulatedAxis

_SCAN_INTERVAL_S = 0.004
logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # it also raises the failures that it logs


class SimulatedPlc:
    """A PLC that writes the entire command block and reads the entire status block on every scan."""

    def __init__(self, settings: PlcSettings, timeout_s: float = 180.0, turntable: SimulatedAxis | None = None) -> None:
        """Connect to a station, and detect its word order.

        Args:
            settings: The station's `[plc]` table.
            timeout_s: The limit of each `wait_for_status`.
            turntable: The axis that executes the station's moves. Without one, moves take no time.
        """
        self.command = CommandBlock(bits=ControlBit.TRIGGER_ENABLE)
        self._address = settings.address
        self._unit = settings.unit
        self._timeout_s = timeout_s
        self._client = (
            ModbusSerialClient(settings.address, retries=0, timeout=2, **get_serial_options(settings))
            if settings.serial_port
            else ModbusTcpClient(str(settings.host), port=settings.port, retries=0, timeout=10)
        )
        self._turntable = turntable
        self._move_id = 0
        self._low_word_first = self._exchange_words()[19:21] == [0x5678, 0x1234]

    def disconnect_socket(self) -> None:
        """Close the connection without writing. The next request reconnects, as some PLCs do for every request."""
        self._client.close()

    def close(self) -> None:
        """Clear the control bits, which leaves the station in manual mode, and disconnect."""
        if self.command.heartbeat:
            with suppress(Fault):
                self.run_scan(bits=0, recipe=0)
        self.disconnect_socket()

    def _exchange_words(self, command_words: list[int] | None = None) -> list[int]:
        """Write `command_words` if they are given, then read the status block."""
        try:
            if command_words:
                reply = self._client.write_registers(CommandBlock.START_ADDRESS, command_words, device_id=self._unit)
                if reply.isError():
                    raise Fault(f"The station at {self._address} refuses writes. Another PLC may be connected.")
            reply = self._client.read_holding_registers(
                StatusBlock.START_ADDRESS, count=StatusBlock.REGISTER_COUNT, device_id=self._unit
            )
        except (ModbusException, OSError) as error:
            raise Fault(f"No station answers at {self._address}. Start one with `unglint run`.") from error
        if reply.isError():
            raise Fault(f"The server at {self._address} has no status block. Check the address.")
        return list(reply.registers)

    def read_status(self) -> StatusBlock:
        """Read the status block without writing."""
        return StatusBlock.from_registers(self._exchange_words(), self._low_word_first)

    def _drive_turntable(self, status: StatusBlock) -> int:
        """Start a newly requested move, and return the value of Move Done."""
        turntable = self._turntable
        if turntable and status.move_id not in (0, self._move_id):
            target_deg = compute_forward_target_deg(turntable.get_position_deg(), status.move_target_cdeg / 100, 360)
            turntable.start_move(target_deg)
        self._move_id = status.move_id
        return 0 if turntable and turntable.is_moving() else status.move_id

    def run_scan(self, **changes: int) -> StatusBlock:
        """Write `command` with these field changes and the next heartbeat, and return the status."""
        command = replace(self.command, **changes, heartbeat=self.command.heartbeat % 65535 + 1)
        status_words = self._exchange_words(command.to_registers(self._low_word_first))
        status = StatusBlock.from_registers(status_words, self._low_word_first)
        self.command = replace(command, move_done=self._drive_turntable(status))
        return status

    def wait_for_status(
        self, description: str, predicate: Callable[[StatusBlock], object], **changes: int
    ) -> StatusBlock:
        """Scan with `changes` until `predicate` holds. On a timeout, raise a Fault that quotes `description`."""
        deadline = time.monotonic() + self._timeout_s
        while not predicate(status := self.run_scan(**changes)):
            if time.monotonic() > deadline:
                state_name = StationState(status.state).name
                raise Fault(f"The station gave no {description} in {self._timeout_s:g} s; its state is {state_name}.")
            time.sleep(_SCAN_INTERVAL_S)
        return status

    def trigger_part(self, part_id: int, challenge: bool = False) -> int:
        """Perform the trigger handshake, and return the Acquisition ID."""
        status = self.wait_for_status(
            "Trigger Ready",
            lambda status: (
                status.bits & (StatusBit.TRIGGER_READY | StatusBit.ERROR) and status.state != StationState.RECOVERING
            ),
            bits=ControlBit.TRIGGER_ENABLE,
        )
        if not status.bits & StatusBit.TRIGGER_READY:
            error = ErrorCode(status.error)
            raise Fault(f"The station has error {error:d}, {error.name}. {error.remedy}")
        bits = ControlBit.TRIGGER_ENABLE | ControlBit.TRIGGER
        if challenge:
            bits |= ControlBit.CHALLENGE_PART
        status = self.wait_for_status(
            "Trigger Ack",
            lambda status: status.bits & (StatusBit.TRIGGER_ACK | StatusBit.MISSED_TRIGGER),
            bits=bits,
            part_id=part_id,
        )
        self.run_scan(bits=ControlBit.TRIGGER_ENABLE)
        if status.bits & StatusBit.MISSED_TRIGGER:
            raise Fault("The station missed the trigger.")
        return status.acquisition_id

    def collect_result(self) -> StatusBlock:
        """Wait for one result, acknowledge it, and return it."""
        previous_bits = self.command.bits
        result = self.wait_for_status("result", lambda status: status.bits & StatusBit.RESULTS_VALID)
        self.wait_for_status(
            "end of Results Valid",
            lambda status: not status.bits & StatusBit.RESULTS_VALID,
            bits=previous_bits | ControlBit.RESULTS_ACK,
        )
        self.run_scan(bits=previous_bits)
        return result

    def inspect_part(self, part_id: int, challenge: bool = False) -> StatusBlock:
        """Trigger a part and return its result. Results of earlier parts are acknowledged and discarded."""
        while self.run_scan().bits & StatusBit.RESULTS_VALID:
            self.collect_result()
        acquisition_id = self.trigger_part(part_id, challenge)
        while ((result := self.collect_result()).result_id, result.part_id) != (acquisition_id, part_id):
            pass
        return result

    def clear_error(self) -> StatusBlock:
        """Pulse Clear Error, and return the status after the recovery."""
        previous_bits = self.command.bits
        self.run_scan()
        self.run_scan(bits=previous_bits | ControlBit.CLEAR_ERROR)
        time.sleep(0.1)
        return self.wait_for_status(
            "end of recovery", lambda status: status.state != StationState.RECOVERING, bits=previous_bits
        )
