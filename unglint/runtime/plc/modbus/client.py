"""The `BlockClient` for a PLC that is a Modbus TCP or RTU server."""

import asyncio
import logging
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pymodbus.client import AsyncModbusSerialClient, AsyncModbusTcpClient
from pymodbus.exceptions import ModbusException

from unglint.runtime.config import PlcSettings
from unglint.runtime.messages.registers import CommandBlock
from unglint.runtime.plc.modbus.rtu_server import get_serial_options

logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # it also raises every error that it logs
_REQUEST_TIMEOUT_S = 1.0


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (ModbusException, termios.error, asyncio.TimeoutError) as error:
        raise ConnectionError(str(error)) from error


class ModbusBlockClient:
    """Reads and writes holding registers at `command_offset` and `status_offset`."""

    def __init__(self, settings: PlcSettings) -> None:
        self._settings = settings
        self._connection: Any = None

    async def connect_device(self) -> None:
        """Open a new TCP connection, or the serial port."""
        settings = self._settings
        options: dict[str, Any] = {"timeout": _REQUEST_TIMEOUT_S, "retries": 0, "reconnect_delay": 0}
        if settings.serial_port:
            self._connection = AsyncModbusSerialClient(settings.address, **options, **get_serial_options(settings))
        else:
            self._connection = AsyncModbusTcpClient(str(settings.host), port=settings.port, **options)
        with _translate_errors():
            if not await self._connection.connect():
                raise ConnectionError("the connection cannot be opened; check the cable and the address in [plc]")

    async def read_command_words(self) -> Sequence[int]:
        """Return the words of the command block."""
        offset = self._settings.command_offset
        with _translate_errors():
            response = await self._connection.read_holding_registers(
                offset, count=CommandBlock.REGISTER_COUNT, device_id=self._settings.unit
            )
        if response.isError() or len(response.registers) != CommandBlock.REGISTER_COUNT:
            raise self._create_request_error("command_offset", offset)
        return list(response.registers)

    async def write_status_words(self, words: Sequence[int]) -> None:
        """Write the status block with function 16."""
        offset = self._settings.status_offset
        with _translate_errors():
            response = await self._connection.write_registers(offset, list(words), device_id=self._settings.unit)
        if response.isError():
            raise self._create_request_error("status_offset", offset)

    def _create_request_error(self, key: str, offset: int) -> ConnectionError:
        return ConnectionError(
            f"the request was refused; check plc.unit = {self._settings.unit} and plc.{key} = {offset}"
        )

    def close(self) -> None:
        """Close the connection, if there is one."""
        if self._connection:
            self._connection.close()
            self._connection = None
