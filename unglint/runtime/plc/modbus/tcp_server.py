"""The station as a Modbus TCP server. It has its own sockets, because it must know which connection writes."""

import asyncio
import contextlib
import ipaddress
import logging
import struct
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from unglint.core.sockets import create_listening_socket
from unglint.runtime.config import PlcSettings
from unglint.runtime.plc.modbus.ownership import CommandOwnership, WriteOutcome
from unglint.runtime.plc.modbus.register_map import RegisterMap
from unglint.runtime.plc.modbus.requests import (
    WRITE_FUNCTIONS,
    ExceptionCode,
    RequestError,
    answer_request,
)
from unglint.runtime.plc.peer_log import PeerLog
from unglint.runtime.plc.transport import PlcEndpoint

_HEADER = struct.Struct(">HHHB")
MAX_CONNECTION_COUNT = 32
"""For the owner of the command block, and again for all other hosts together."""
_HANDOVER_TIMEOUT_S = 0.1


@dataclass(eq=False)
class _Connection:
    """One client, and its view of the registers."""

    pool: "_ConnectionPool"
    host: str
    stream: asyncio.StreamWriter
    last_request_time: float = field(default_factory=time.monotonic)
    last_write_time: float = 0.0

    def read_command(self) -> Sequence[int]:
        return self.pool.ownership.read_command(self.host)

    def read_status(self) -> Sequence[int]:
        return self.pool.ownership.read_status()

    def write_command(self, address: int, values: Sequence[int]) -> None:
        self.pool.submit_write(self, address, values)


class _ConnectionPool:
    """Any connection may read. `CommandOwnership` selects the host that writes, and it does so on one connection."""

    def __init__(self, settings: PlcSettings, ownership: CommandOwnership) -> None:
        self._settings = settings
        self.ownership = ownership
        self._connections: set[_Connection] = set()
        self._writers: dict[str, _Connection] = {}  # by host
        self._refused_connection_log = PeerLog("connection_refused", logging.WARNING)
        self._evicted_connection_log = PeerLog("connection_evicted", logging.WARNING)
        self._refused_write_log = PeerLog("write_refused", logging.WARNING)
        self._deferred_write_log = PeerLog("write_deferred", logging.INFO)
        self._new_owner_log = PeerLog("plc_address_changed", logging.WARNING)

    def abort_connections(self) -> None:
        for connection in list(self._connections):
            self._abort_connection(connection)

    def submit_write(self, connection: _Connection, address: int, values: Sequence[int]) -> None:
        """Pass a write to the station, or defer it.

        Raises:
            RequestError: If another host, or another connection of the same host, is the writer.
        """
        host = connection.host
        previous_owner = self.ownership.owner
        outcome = WriteOutcome.REFUSED
        if not self._has_other_writer(connection):
            outcome = self.ownership.write_command(host, address, values)
        if outcome is WriteOutcome.REFUSED:
            self._refused_write_log.log_event(host, plc=previous_owner)
            raise RequestError(ExceptionCode.DEVICE_BUSY)
        if outcome is WriteOutcome.DEFERRED:
            self._deferred_write_log.log_event(host, reason="the heartbeat of this address has not changed yet")
        elif previous_owner is not None and previous_owner != host:
            self._new_owner_log.log_event(host, previous=previous_owner)
            if previous_writer := self._writers.get(previous_owner):
                self._abort_connection(previous_writer)
        if (writer := self._writers.get(host, connection)) is not connection:
            self._abort_connection(writer)
        self._writers[host] = connection
        connection.last_write_time = time.monotonic()

    def _has_other_writer(self, connection: _Connection) -> bool:
        """Return whether another open connection of the same host has written within the timeout."""
        writer = self._writers.get(connection.host, connection)
        return writer is not connection and time.monotonic() <= writer.last_write_time + self.ownership.timeout_s

    async def _wait_for_handover(self, connection: _Connection) -> None:
        """Wait briefly, since a client that reconnects for each request can arrive before its previous close does."""
        deadline = time.monotonic() + _HANDOVER_TIMEOUT_S
        while self._has_other_writer(connection) and time.monotonic() < deadline:
            await asyncio.sleep(0.002)

    def _remove_connection(self, connection: _Connection) -> None:
        self._connections.discard(connection)
        if self._writers.get(connection.host) is connection:
            del self._writers[connection.host]

    def _abort_connection(self, connection: _Connection) -> None:
        self._remove_connection(connection)
        connection.stream.transport.abort()

    def _evict_connections(self, new_host: str) -> None:
        """Free capacity for `new_host`, since connections that died without closing must not lock the PLC out.

        Only the owner evicts the owner's connections. Among other hosts, the highest connection count loses first.
        """
        owner = self.ownership.owner
        candidates = [
            connection for connection in self._connections if (connection.host == owner) == (new_host == owner)
        ]
        while len(candidates) >= MAX_CONNECTION_COUNT:
            counts = Counter(connection.host for connection in candidates)
            evicted = min(
                candidates,
                key=lambda connection: (
                    -counts[connection.host],
                    connection is self._writers.get(connection.host),
                    connection.last_request_time,
                ),
            )
            candidates.remove(evicted)
            self._abort_connection(evicted)
            self._evicted_connection_log.log_event(evicted.host, limit=MAX_CONNECTION_COUNT)

    def _admit_client(self, stream: asyncio.StreamWriter) -> _Connection | None:
        peer = stream.get_extra_info("peername")
        if peer is None:  # it has already disconnected
            return None
        host = peer[0]
        allowed_clients = self._settings.allowed_clients
        if allowed_clients and ipaddress.ip_address(host) not in allowed_clients:
            self._refused_connection_log.log_event(host)
            return None
        self._evict_connections(host)
        connection = _Connection(self, host, stream)
        self._connections.add(connection)
        return connection

    async def serve_client(self, reader: asyncio.StreamReader, stream: asyncio.StreamWriter) -> None:
        with contextlib.closing(stream), contextlib.suppress(asyncio.IncompleteReadError, OSError):
            if connection := self._admit_client(stream):
                try:
                    await self._serve_requests(reader, connection)
                finally:
                    self._remove_connection(connection)

    async def _serve_requests(self, reader: asyncio.StreamReader, connection: _Connection) -> None:
        stream = connection.stream
        while True:
            transaction, protocol, length, unit = _HEADER.unpack(await reader.readexactly(_HEADER.size))
            if protocol != 0 or not 2 <= length <= 254:
                return
            request = await reader.readexactly(length - 1)
            if request[0] in WRITE_FUNCTIONS:
                await self._wait_for_handover(connection)
            if stream.is_closing():  # an aborted connection can still have buffered requests
                return
            response = answer_request(request, connection)
            connection.last_request_time = time.monotonic()
            stream.write(_HEADER.pack(transaction, 0, len(response) + 1, unit) + response)
            await stream.drain()
            await asyncio.sleep(0)  # a client that floods must not starve the loop


class TcpServer:
    """Listens on `plc.host` and `plc.port`."""

    def __init__(self, settings: PlcSettings) -> None:
        self._settings = settings
        self._cleanup = contextlib.ExitStack()

    async def start_transport(self, endpoint: PlcEndpoint) -> int:
        """Start listening, and return the port."""
        settings = self._settings
        registers = RegisterMap(endpoint, settings.low_word_first)
        pool = _ConnectionPool(settings, CommandOwnership(registers, settings.heartbeat_timeout_s))
        listening_socket = create_listening_socket(settings.host, settings.port, "plc")
        server = await asyncio.start_server(pool.serve_client, sock=listening_socket)
        self._cleanup.callback(pool.abort_connections)
        self._cleanup.callback(server.close)
        return int(listening_socket.getsockname()[1])

    async def close(self) -> None:
        """Stop listening, and abort every connection."""
        self._cleanup.close()
        await asyncio.sleep(0.01)  # lets their tasks see the end of the stream
