"""The station's blocks as Modbus holding registers."""

from collections.abc import Sequence
from typing import Protocol

from unglint.runtime.messages.registers import CommandBlock
from unglint.runtime.plc.transport import PlcEndpoint


class HoldingRegisters(Protocol):
    """The registers that a request acts on: a `RegisterMap`, or one TCP connection's guarded view of it."""

    def read_command(self) -> Sequence[int]:
        """Return the words of the command block."""

    def read_status(self) -> Sequence[int]:
        """Return the words of the status block."""

    def write_command(self, address: int, values: Sequence[int]) -> None:
        """Write `values` to the command block, starting at `address`."""


class RegisterMap:
    """Converts between 16-bit words and the endpoint's blocks, and completes partial writes."""

    def __init__(self, endpoint: PlcEndpoint, low_word_first: bool) -> None:
        self._endpoint = endpoint
        self._low_word_first = low_word_first
        self._command_words = [0] * CommandBlock.REGISTER_COUNT

    def read_command(self) -> Sequence[int]:
        """Return the words of the command block."""
        return self._command_words

    def read_status(self) -> Sequence[int]:
        """Return the words of the status block."""
        return self._endpoint.get_status_block().to_registers(self._low_word_first)

    def write_command(self, address: int, values: Sequence[int]) -> None:
        """Apply one write, which the station evaluates as a whole."""
        self._command_words[address : address + len(values)] = values
        command = CommandBlock.from_registers(self._command_words, self._low_word_first)
        self._endpoint.submit_command_block(command, control_word_written=address == 0)
