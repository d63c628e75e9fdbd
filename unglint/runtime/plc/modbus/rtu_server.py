"""The station as a Modbus RTU server, on a serial line that other devices may share."""

import asyncio
import contextlib
import os
import termios
from typing import Any

import serial
import structlog
from pymodbus.framer import FramerRTU

from unglint.core.errors import Fault
from unglint.runtime.config import PlcSettings
from unglint.runtime.plc.modbus.register_map import RegisterMap
from unglint.runtime.plc.modbus.requests import answer_request
from unglint.runtime.plc.transport import PlcEndpoint

log = structlog.get_logger()
_MIN_FRAME_BYTES = 8
_MAX_FRAME_BYTES = 256
_VARIABLE_LENGTH_FUNCTIONS = (15, 16)
_FRAME_TIMEOUT_S = 0.1  # far longer than Modbus's 3.5 characters, since USB adapters deliver in bursts
_FRAME_GAP_BITS = 3.5 * 11
_MIN_FRAME_GAP_S = 0.00175
_REOPEN_INTERVAL_S = 1


def _append_crc(frame: bytes) -> bytes:
    return frame + FramerRTU.compute_CRC(frame).to_bytes(2, "big")


def find_request(buffer: bytes, unit: int) -> bytes | None:
    """Return the PDU of the request for `unit` that ends `buffer`. Earlier bytes are noise, or for other units."""
    for start in range(len(buffer) - _MIN_FRAME_BYTES + 1):
        frame = buffer[start:]
        expected_length = 9 + frame[6] if frame[1] in _VARIABLE_LENGTH_FUNCTIONS else _MIN_FRAME_BYTES
        if frame[0] == unit and len(frame) == expected_length and _append_crc(frame[:-2]) == frame:
            return frame[1:-2]
    return None


def get_serial_options(settings: PlcSettings) -> dict[str, Any]:
    """Return the keyword arguments that pyserial and pymodbus take for the line settings."""
    return {"baudrate": settings.baud, "parity": settings.parity[0].upper()}


class RtuServer:
    """Answers the requests for `plc.unit`, and ignores all other traffic."""

    def __init__(self, settings: PlcSettings) -> None:
        self._settings = settings
        self._task: asyncio.Task[None] | None = None

    def _open_port(self) -> serial.Serial:
        return serial.Serial(self._settings.address, timeout=0, exclusive=True, **get_serial_options(self._settings))

    async def start_transport(self, endpoint: PlcEndpoint) -> int:
        """Open the serial port and serve it in the background. Return 0."""
        try:
            port = self._open_port()
        except (OSError, termios.error) as error:
            raise Fault(
                f"Modbus cannot use {self._settings.address}: {error}. "
                "Check plc.serial_port and plc.parity, and that the user is in the group dialout."
            ) from error
        registers = RegisterMap(endpoint, self._settings.low_word_first)
        self._task = asyncio.create_task(self._maintain_port(port, registers))
        return 0

    async def close(self) -> None:
        """Stop serving, and close the port."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _maintain_port(self, port: serial.Serial, registers: RegisterMap) -> None:
        """Serve `port`, and open it again when an unplugged adapter returns."""
        while True:
            try:
                await self._serve_requests(port, registers)
            except OSError as error:
                log.warning("serial_port_lost", error=str(error))
            finally:
                port.close()
            while not port.is_open:
                await asyncio.sleep(_REOPEN_INTERVAL_S)
                with contextlib.suppress(OSError, termios.error):
                    port = self._open_port()

    async def _serve_requests(self, port: serial.Serial, registers: RegisterMap) -> None:
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        descriptor = port.fileno()
        buffer = b""
        last_receive_time = 0.0
        loop.add_reader(descriptor, readable.set)
        try:
            while await readable.wait():
                readable.clear()
                if not (received := port.read(4096)):
                    continue
                if loop.time() >= last_receive_time + _FRAME_TIMEOUT_S:
                    buffer = b""
                last_receive_time = loop.time()
                buffer = (buffer + received)[-_MAX_FRAME_BYTES:]
                if request := find_request(buffer, self._settings.unit):
                    buffer = b""
                    await self._send_response(descriptor, answer_request(request, registers))
        finally:
            loop.remove_reader(descriptor)

    async def _send_response(self, descriptor: int, response: bytes) -> None:
        await asyncio.sleep(max(_FRAME_GAP_BITS / self._settings.baud, _MIN_FRAME_GAP_S))
        with contextlib.suppress(BlockingIOError):  # the peer is not reading, so the response is dropped
            os.write(descriptor, _append_crc(bytes([self._settings.unit]) + response))
