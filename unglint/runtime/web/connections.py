"""An HTTP server whose clients cannot exhaust the file descriptors that the PLC link and the records need.

Uvicorn times a connection out only between requests, and its concurrency limit leaves idle connections open.
"""

import asyncio
import logging
import socket
import time
from typing import Any, ClassVar

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from unglint.runtime.plc.peer_log import PeerLog

MAX_CONNECTIONS = 64
CLIENT_TIMEOUT_S = 10.0
_ACCEPT_BATCH_SIZE = 8
_LISTEN_QUEUE_SIZE = 2048
_BAD_REQUEST = b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class _LimitedProtocol(H11Protocol):
    """One connection. Received bytes do not restart its timeout, so a request cannot be sent a byte at a time."""

    open_connections: ClassVar[set["_LimitedProtocol"]]
    limit_log: ClassVar[PeerLog]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._progress_at = time.monotonic()
        self._unsent_byte_count = 0
        self._timer = self.loop.call_later(CLIENT_TIMEOUT_S, self._check_timeout)
        self.open_connections.add(self)
        if len(self.open_connections) > MAX_CONNECTIONS:
            self.limit_log.log_event(self.client[0] if self.client else "", max_connections=MAX_CONNECTIONS)
            # Refusing the new connection instead would let idle clients lock every browser out.
            min(self.open_connections, key=_LimitedProtocol._get_retention_priority)._abort_connection()  # noqa: SLF001

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self.open_connections.discard(self)
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._progress_at = time.monotonic()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._unsent_byte_count = self.transport.get_write_buffer_size()
        super().pause_writing()

    def resume_writing(self) -> None:
        self._progress_at = time.monotonic()
        super().resume_writing()

    def send_400_response(self, msg: str) -> None:
        """Reject a malformed request. The inherited method raises if a response to its headers is under way."""
        if self.cycle is None or self.cycle.response_complete or not self.cycle.response_started:
            self.transport.write(_BAD_REQUEST)
        self._abort_connection()

    def _is_processing(self) -> bool:
        """Return whether the client is waiting for the server, as opposed to the reverse."""
        if self.cycle is None or self.flow.write_paused:
            return False
        return not (self.cycle.more_body or self.cycle.response_complete)

    def _get_retention_priority(self) -> tuple[bool, float]:
        return self._is_processing(), self._progress_at

    def _check_timeout(self) -> None:
        now = time.monotonic()
        unsent_byte_count = self.transport.get_write_buffer_size()
        if self._is_processing() or 0 < unsent_byte_count < self._unsent_byte_count:
            self._progress_at = now
        self._unsent_byte_count = unsent_byte_count
        remaining_s = self._progress_at + CLIENT_TIMEOUT_S - now
        if remaining_s > 0:
            self._timer = self.loop.call_later(remaining_s, self._check_timeout)
        else:
            self._abort_connection()

    def _abort_connection(self) -> None:
        """Close at once: `transport.close` would wait for the client to read what is buffered."""
        self.open_connections.discard(self)
        if self.cycle is not None:
            self.cycle.disconnected = True
        self.transport.abort()


class LimitedServer(uvicorn.Server):
    """Serves `app` on at most `MAX_CONNECTIONS` connections, each of which may stall for `CLIENT_TIMEOUT_S`."""

    def __init__(self, app: ASGIApp) -> None:
        class Protocol(_LimitedProtocol):
            open_connections: ClassVar[set[_LimitedProtocol]] = set()
            limit_log = PeerLog("screen_connection_limit", logging.WARNING)

        self._error_log = PeerLog("screen_connection_failed", logging.ERROR)
        config = uvicorn.Config(
            app,
            http=Protocol,
            ws="none",
            lifespan="off",
            backlog=_ACCEPT_BATCH_SIZE,
            timeout_graceful_shutdown=1,
            proxy_headers=False,
            log_config=None,
            log_level="critical",  # Uvicorn logs every failed request; the application logs them with a rate limit
            access_log=False,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Start listening, with a rate-limited log of the event loop's errors."""
        asyncio.get_running_loop().set_exception_handler(self._log_loop_error)
        await super().startup(sockets)
        # asyncio uses `backlog` both for the kernel's queue, which holds no descriptors, and for the number of
        # connections that it accepts before any can be counted. Only the latter must be small.
        for listener in sockets or ():
            listener.listen(_LISTEN_QUEUE_SIZE)

    def _log_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        self._error_log.log_event("", message=context["message"], exc_info=context.get("exception"))
