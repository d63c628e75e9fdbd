"""The station as a client: it reads the command block from the PLC's memory, and writes the status block there."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import structlog

from unglint.runtime.config import PlcSettings
from unglint.runtime.messages.registers import CommandBlock
from unglint.runtime.plc.transport import PlcEndpoint

log = structlog.get_logger()
_RECONNECT_DELAY_S = 0.25


class BlockClient(Protocol):
    """Access to the two blocks in a PLC's memory. Each request has a timeout, and raises `OSError` if it fails.

    A request is never retried, since a repeated write would restore an old status.
    """

    async def connect_device(self) -> None:
        """Open a new connection."""

    async def read_command_words(self) -> Sequence[int]:
        """Return the `CommandBlock.REGISTER_COUNT` words of the command block."""

    async def write_status_words(self, words: Sequence[int]) -> None:
        """Write the status block in one request."""

    def close(self) -> None:
        """Close the connection, if there is one."""


class PollingTransport:
    """Exchanges the blocks through a `BlockClient` every `poll_ms`, and reconnects after any error."""

    def __init__(self, client: BlockClient, settings: PlcSettings) -> None:
        self._client = client
        self._settings = settings
        self._task: asyncio.Task[None] | None = None
        self._is_closing = False
        self._logged_error_message: str | None = None
        self._first_heartbeat: int | None = None
        self._has_heartbeat_changed = False

    async def start_transport(self, endpoint: PlcEndpoint) -> int:
        """Start polling in the background, and return 0."""
        self._task = asyncio.create_task(self._maintain_connection(endpoint))
        return 0

    async def close(self) -> None:
        """Stop polling, and close the connection."""
        self._is_closing = True  # a client library can turn the cancellation into a request error
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _mask_stale_heartbeat(self, command: CommandBlock) -> CommandBlock:
        """Report a heartbeat of 0 until the value has changed, since a stopped PLC still serves its memory."""
        if self._first_heartbeat is None:
            self._first_heartbeat = command.heartbeat
        if command.heartbeat != self._first_heartbeat:
            self._has_heartbeat_changed = True
        return command if self._has_heartbeat_changed else replace(command, heartbeat=0)

    async def _exchange_blocks(self, endpoint: PlcEndpoint) -> None:
        low_word_first = self._settings.low_word_first
        # The status goes first: the PLC must not act on what an earlier run left in its memory.
        await self._client.write_status_words(endpoint.get_status_block().to_registers(low_word_first))
        command = CommandBlock.from_registers(await self._client.read_command_words(), low_word_first)
        endpoint.submit_command_block(self._mask_stale_heartbeat(command), control_word_written=True)

    async def _maintain_connection(self, endpoint: PlcEndpoint) -> None:
        """Poll on a new connection after each error, so that a late response is not matched to the next request."""
        while True:
            try:
                await self._client.connect_device()
                while not self._is_closing:
                    await self._exchange_blocks(endpoint)
                    self._logged_error_message = None
                    await asyncio.sleep(self._settings.poll_ms / 1000)
            except OSError as error:
                if str(error) != self._logged_error_message and not self._is_closing:
                    log.warning("plc_not_answering", plc=self._settings.address, error=str(error))
                self._logged_error_message = str(error)
            finally:
                self._client.close()
            if self._is_closing:
                return
            await asyncio.sleep(_RECONNECT_DELAY_S)
