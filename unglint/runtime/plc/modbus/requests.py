"""Modbus functions 3, 6 and 16 on the command and status blocks, independent of the transport."""

import struct
from collections.abc import Sequence
from enum import IntEnum

from unglint.runtime.messages.registers import CommandBlock, StatusBlock
from unglint.runtime.plc.modbus.register_map import HoldingRegisters

_READ_REGISTERS = 3
_WRITE_REGISTER = 6
_WRITE_REGISTERS = 16
WRITE_FUNCTIONS = (_WRITE_REGISTER, _WRITE_REGISTERS)
_MAX_READ_COUNT = 125
_MAX_WRITE_COUNT = 123
_EXCEPTION_FLAG = 0x80
_HEADER = struct.Struct(">BHH")  # function, address, and a register count or a value


class ExceptionCode(IntEnum):
    """The code of a Modbus exception response."""

    ILLEGAL_FUNCTION = 1
    ILLEGAL_ADDRESS = 2
    ILLEGAL_VALUE = 3
    DEVICE_BUSY = 6


class RequestError(Exception):
    """A request that is answered with a Modbus exception response."""

    def __init__(self, code: ExceptionCode) -> None:
        super().__init__(code.name)
        self.code = code


def answer_request(request: bytes, registers: HoldingRegisters) -> bytes:
    """Execute a request PDU of at least one byte, and return the response PDU.

    `registers.write_command` can refuse a write by raising `RequestError`.
    """
    try:
        return _execute_request(request, registers)
    except RequestError as error:
        return bytes([request[0] | _EXCEPTION_FLAG, error.code])


def _execute_request(request: bytes, registers: HoldingRegisters) -> bytes:
    """Check the function, then the values, then the address, in the order of the Modbus specification."""
    if request[0] not in (_READ_REGISTERS, *WRITE_FUNCTIONS):
        raise RequestError(ExceptionCode.ILLEGAL_FUNCTION)
    if len(request) < _HEADER.size:
        raise RequestError(ExceptionCode.ILLEGAL_VALUE)
    function, address, operand = _HEADER.unpack_from(request)
    payload = request[_HEADER.size :]
    if function != _WRITE_REGISTERS and payload:
        raise RequestError(ExceptionCode.ILLEGAL_VALUE)
    if function == _READ_REGISTERS:
        words = _read_registers(registers, address, operand)
        return struct.pack(f">BB{operand}H", function, 2 * operand, *words)
    values = [operand] if function == _WRITE_REGISTER else _parse_values(payload, operand)
    if address + len(values) > CommandBlock.REGISTER_COUNT:
        raise RequestError(ExceptionCode.ILLEGAL_ADDRESS)
    registers.write_command(address, values)
    return request[: _HEADER.size]


def _read_registers(registers: HoldingRegisters, address: int, count: int) -> Sequence[int]:
    if not 1 <= count <= _MAX_READ_COUNT:
        raise RequestError(ExceptionCode.ILLEGAL_VALUE)
    for block, read_block in ((CommandBlock, registers.read_command), (StatusBlock, registers.read_status)):
        offset = address - block.START_ADDRESS
        if 0 <= offset <= block.REGISTER_COUNT - count:
            return read_block()[offset : offset + count]
    raise RequestError(ExceptionCode.ILLEGAL_ADDRESS)


def _parse_values(payload: bytes, count: int) -> list[int]:
    """Return the `count` register values that follow the byte count of function 16."""
    byte_count = 2 * count
    if not 1 <= count <= _MAX_WRITE_COUNT or len(payload) != 1 + byte_count or payload[0] != byte_count:
        raise RequestError(ExceptionCode.ILLEGAL_VALUE)
    return list(struct.unpack_from(f">{count}H", payload, 1))
