"""The serial protocol of Standa's 8SMC controllers. The vendor's library has no build for 64-bit Arm."""

import contextlib
import struct
import termios
from pathlib import Path
from typing import NamedTuple

import serial
from pymodbus.framer import FramerRTU

from unglint.runtime.messages.codes import DeviceFault, get_axis_error_code

MOVE = struct.Struct("<ih6x")
STATUS = struct.Struct("<5Bihqih5hIIB4x")
MOVE_SETTINGS = struct.Struct("<IBHHIBB9x")
ENGINE_SETTINGS = struct.Struct("<HHIBHhBH12x")
# Bits of `XimcStatus.command`.
RUNNING = 0x80
MOVE_FAILED = 0x40
# Bits of `XimcStatus.flags`.
HOMED = 0x20
ALARM = 0x40
_MAX_ATTEMPTS = 3
_READ_TIMEOUT_S = 0.25


class XimcStatus(NamedTuple):
    """The fields of the reply to `gets` that the driver uses."""

    command: int
    steps: int
    microsteps: int
    flags: int


def append_crc(payload: bytes) -> bytes:
    """Append the CRC-16/MODBUS, low byte first. An empty payload has no CRC."""
    return payload + FramerRTU.compute_CRC(payload).to_bytes(2, "big") if payload else b""


class XimcConnection:
    """The serial port of one controller. Failures raise `DeviceFault` with the code for `axis`."""

    def __init__(self, port: Path, axis: str) -> None:
        self._axis = axis
        try:
            self._port = serial.Serial(
                str(port), 115200, stopbits=2, timeout=_READ_TIMEOUT_S, write_timeout=1, exclusive=True
            )
        except (OSError, termios.error) as error:
            raise self._create_fault("SILENT", f"port does not open ({error})") from error

    def _create_fault(self, fault_name: str, message: str) -> DeviceFault:
        return DeviceFault(get_axis_error_code(self._axis, fault_name), f"the {self._axis}'s {message}")

    def close(self) -> None:
        """Close the port, even if its device is unplugged."""
        with contextlib.suppress(OSError):
            self._port.close()

    def _resynchronise_stream(self) -> None:
        """Send zeros until the controller echoes one, which it does only between commands."""
        self._port.reset_input_buffer()
        self._port.write(bytes(64))
        self._port.read_until(b"\0")
        self._port.timeout = 0.02
        for _ in range(8):
            if not self._port.read(256):
                break
        self._port.timeout = _READ_TIMEOUT_S

    def _attempt_command(self, command: bytes, payload: bytes, reply_size: int) -> bytes | DeviceFault:
        """Return the reply's payload, or a fault that a retry may resolve."""
        self._port.write(command + append_crc(payload))
        reply_header = self._port.read(4)
        if not reply_header:
            return self._create_fault("SILENT", "controller does not answer")
        if reply_header == b"errv":
            raise self._create_fault("ALARM", f"controller rejects a value in the command {command.decode()}")
        if reply_header == command:
            reply = self._port.read(reply_size + 2) if reply_size else b""
            if len(reply) >= reply_size and append_crc(reply[:reply_size]) == reply:
                return reply[:reply_size]
        return self._create_fault("BAD_CRC", "controller sends corrupt replies")

    def send_command(self, command: bytes, payload: bytes = b"", reply_size: int = 0) -> bytes:
        """Send a command and return the reply's payload. Retrying is safe, since moves are absolute."""
        try:
            for _ in range(_MAX_ATTEMPTS):
                result = self._attempt_command(command, payload, reply_size)
                if isinstance(result, bytes):
                    return result
                fault = result
                self._resynchronise_stream()
        except (OSError, termios.error) as error:
            raise self._create_fault("SILENT", f"port failed ({error})") from error
        raise fault

    def read_status(self) -> XimcStatus:
        """Read the move state, the position and the flags."""
        values = STATUS.unpack(self.send_command(b"gets", reply_size=STATUS.size))
        return XimcStatus(values[1], values[5], values[6], values[15])
