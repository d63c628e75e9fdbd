"""The interface between the station and any way of reaching a PLC."""

from typing import Protocol

from unglint.runtime.messages.registers import CommandBlock, StatusBlock


class PlcEndpoint(Protocol):
    """The station, as a transport sees it. Addresses and word order stay in the transport."""

    def get_status_block(self) -> StatusBlock:
        """Return one consistent snapshot."""

    def submit_command_block(self, command: CommandBlock, control_word_written: bool) -> None:
        """Pass the whole block after a write. `control_word_written` is False if the write omitted the bits."""


class PlcTransport(Protocol):
    """A link to a PLC. It runs on the station's event loop, and must not block it."""

    async def start_transport(self, endpoint: PlcEndpoint) -> int:
        """Start serving or polling. Return the TCP port that it listens on, or 0."""

    async def close(self) -> None:
        """Stop. It may be called although `start_transport` was not, or failed."""
