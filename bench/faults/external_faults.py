"""Faults that other programs cause: in the data directory, and on the station's loopback ports."""

import random
import shutil
import socket
import sqlite3
import struct
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from unglint.runtime.messages.registers import ControlBit
from unglint.runtime.records.database import DATABASE_FILENAME

SECOND_ADDRESS = "127.0.0.2"
READ_STATUS_REQUEST = struct.pack(">HHHBBHH", 1, 0, 6, 1, 3, 100, 24)
RESULTS_ACK_REQUEST = struct.pack(">HHHBBHH", 1, 0, 6, 1, 6, 0, ControlBit.TRIGGER_ENABLE | ControlBit.RESULTS_ACK)


def delete_directory(directory: Path) -> None:
    """Rename it first, since the station would refill a directory that is deleted file by file."""
    with suppress(FileNotFoundError):
        shutil.rmtree(directory.rename(directory.with_name("deleted")), ignore_errors=True)


def delete_files(directory: Path, *suffixes: str) -> None:
    for suffix in suffixes:
        (directory / f"{DATABASE_FILENAME}{suffix}").unlink(missing_ok=True)


def replace_database(directory: Path) -> None:
    empty_database = directory.with_name("empty.sqlite")
    with closing(sqlite3.connect(empty_database)) as connection:
        connection.execute("VACUUM")
    directory.mkdir(exist_ok=True)
    empty_database.replace(directory / DATABASE_FILENAME)


FILE_FAULTS: dict[str, Callable[[Path], None]] = {
    "data directory deleted": delete_directory,
    "database deleted": lambda directory: delete_files(directory, ""),
    "WAL deleted": lambda directory: delete_files(directory, "-wal", "-shm"),
    "database replaced": replace_database,
}


def create_malformed_request(generator: random.Random) -> bytes:
    body = bytes([generator.choice([3, 6, 16, 43, 255]), *generator.randbytes(generator.randrange(20))])
    protocol = generator.choice([0, 0, 1])
    length = generator.choice([len(body) + 1, 1, 999])
    return struct.pack(">HHHB", 1, protocol, length, 1) + body


def open_connection(port: int, source_address: str = "127.0.0.1") -> socket.socket:
    return socket.create_connection(("127.0.0.1", port), 0.05, (source_address, 0))


def send_request(port: int, request: bytes, source_address: str = "127.0.0.1") -> None:
    with suppress(OSError), open_connection(port, source_address) as connection:
        connection.sendall(request)
