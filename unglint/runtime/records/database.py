"""Opening the record database, and the format of its timestamps."""

import sqlite3
from contextlib import ExitStack
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

from unglint.core.errors import Fault, InputError
from unglint.core.filesystem import get_file_identity
from unglint.runtime.records.migrations import FORMAT_VERSION, migrate_database

DATABASE_FILENAME = "records.sqlite"
BUSY_TIMEOUT_S = 1
open_writer_identities: dict[Path, tuple[int, int] | None] = {}
"""The identity of the main file of each database that this process writes, by resolved path."""


def format_timestamp(moment: datetime | None = None) -> str:
    """Return `moment` (by default now) in sortable ISO 8601 form, in UTC. A time without a zone is local."""
    return (moment or datetime.now(timezone.utc)).astimezone(timezone.utc).isoformat("T", "milliseconds")


def format_local_time(timestamp: str) -> str:
    """Return a stored timestamp in the local time zone, to the second."""
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def connect_database(data_directory: Path, mode: Literal["ro", "rw", "rwc"] = "ro") -> sqlite3.Connection:
    """Open the database in the data directory. `mode` is SQLite's: ro, rw, or rwc to create and migrate it.

    Only the station migrates, so readers must accept every older format.
    """
    path = data_directory / DATABASE_FILENAME
    if mode != "rwc" and not path.is_file():
        raise InputError(f"{data_directory} holds no records. Run the station first.")
    # POSIX locks belong to the process, so a connection to another main file would truncate the -shm file that the
    # writer has mapped, and crash it.
    writer_identity = open_writer_identities.get(path.resolve())
    if mode != "rwc" and writer_identity not in (None, get_file_identity(path)):
        raise Fault(f"{path} was replaced while the station ran. Wait until the station has rebuilt it.")
    try:
        with ExitStack() as cleanup:
            uri = f"{path.resolve().as_uri()}?mode={mode}"
            connection = sqlite3.connect(uri, timeout=BUSY_TIMEOUT_S, check_same_thread=False, uri=True)
            cleanup.callback(connection.close)
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade unglint."
                )
            # FULL makes each commit survive a power failure; WAL lets others read while the station writes.
            connection.execute("PRAGMA synchronous = FULL")
            if mode == "rwc":
                connection.execute("PRAGMA journal_mode = WAL")
                migrate_database(connection, version)
            else:
                # SQLite before 3.51.3 can lose commits if a second connection runs checkpoints too.
                connection.execute("PRAGMA wal_autocheckpoint = 0")
            cleanup.pop_all()
    except sqlite3.Error as error:
        raise Fault(f"{path} cannot be opened: {error}. Check the disk, or restore a backup.") from error
    connection.row_factory = sqlite3.Row
    return connection
