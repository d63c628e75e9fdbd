"""The station's database connection, which detects that its files were deleted or replaced.

SQLite keeps writing to the files that it opened, and reports success, even when no path leads to them any more.
"""

import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path

import structlog

from unglint.core.errors import Fault
from unglint.core.filesystem import get_file_identity, sync_directory, write_atomically
from unglint.runtime.records.commit_counter import (
    COUNTER_MODULUS,
    HEADER_BYTES,
    is_counter_in_range,
    is_wal_orphaned,
    parse_counter,
)
from unglint.runtime.records.database import DATABASE_FILENAME, connect_database, open_writer_identities

log = structlog.get_logger()
_FILE_SUFFIXES = ("", "-wal", "-shm")
_WAL_BYTES = 7_000_000  # SQLite reuses its log from 4 MB on, and 2 MB stay in its cache
_WAL_MAGIC = b"\x37\x7f\x06"  # the fourth byte depends on the byte order


class DatabaseReplacedError(Fault):
    """A database file is no longer the one that the station opened."""


class GuardedDatabase:
    """A writing connection. Used by one thread at a time.

    A deleted or renamed file changes its inode. A file that is overwritten in place is detected by its commit counter.
    A write-ahead log that was emptied in place is detected at the next commit, which leaves a hole for its header.
    """

    def __init__(self, directory: Path) -> None:
        self._path = directory / DATABASE_FILENAME
        self._rebuilt_identity: tuple[int, int] | None = None
        if is_wal_orphaned(self._path):
            orphan_path = self._create_timestamped_path("orphaned")
            Path(f"{self._path}-wal").rename(f"{orphan_path}-wal")
            log.warning("orphaned_wal_moved", path=f"{orphan_path}-wal")
        self._open_connection()

    def _create_timestamped_path(self, prefix: str) -> Path:
        return self._path.with_stem(f"{prefix}-{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%f}")

    def _open_connection(self) -> None:
        with ExitStack() as resources:
            connection = resources.enter_context(closing(connect_database(self._path.parent, "rwc")))
            counter = connection.execute("PRAGMA application_id").fetchone()[0] or secrets.randbelow(COUNTER_MODULUS)
            connection.execute(f"PRAGMA application_id = {counter}")
            connection.execute("PRAGMA wal_checkpoint")
            # Closing any descriptor of a file drops the process's POSIX locks on it, so this one stays open.
            main_file = resources.enter_context(self._path.open("rb", buffering=0))
            wal_file = resources.enter_context(Path(f"{self._path}-wal").open("rb", buffering=0))
            resources.callback(connection.close)  # before the files, for the same reason
            self._resources = resources.pop_all()
        self._header_descriptor = main_file.fileno()
        self._wal_descriptor = wal_file.fileno()
        self.connection = connection
        self._counter = counter
        self._checkpointed_counter = counter
        self._header = os.pread(self._header_descriptor, HEADER_BYTES, 0)
        self._identities = {suffix: get_file_identity(Path(f"{self._path}{suffix}")) for suffix in _FILE_SUFFIXES}
        open_writer_identities[self._path.resolve()] = self._identities[""]
        self._preallocate_wal()

    def _preallocate_wal(self) -> None:
        """Grow the write-ahead log to its full size with a write that is rolled back.

        Flushing a file that has grown waits for the file system's journal, and so for every image being written.
        """
        with suppress(sqlite3.OperationalError):  # there may be space for records, if not for this
            self.connection.execute("INSERT INTO changes VALUES ('', '', zeroblob(?))", [_WAL_BYTES])
        self.connection.rollback()

    def _is_overwritten(self) -> bool:
        if os.pread(self._wal_descriptor, len(_WAL_MAGIC), 0) not in (b"", _WAL_MAGIC):
            return True
        header = os.pread(self._header_descriptor, HEADER_BYTES, 0)
        if header == self._header:
            return False
        # A commit that reported an error may have been written, so the counter can be one ahead.
        max_advance = (self._counter + 1 - self._checkpointed_counter) % COUNTER_MODULUS
        if not is_counter_in_range(header, self._checkpointed_counter, max_advance):
            return True
        self._header = header
        self._checkpointed_counter = parse_counter(header)
        return False

    def verify_files(self) -> None:
        """Raise `DatabaseReplacedError` unless a commit would be found at the database's path after a restart."""
        for suffix, identity in self._identities.items():
            if get_file_identity(Path(f"{self._path}{suffix}")) != identity:
                raise DatabaseReplacedError(f"{self._path}{suffix} was deleted or replaced while the station ran")
        if self._is_overwritten():
            raise DatabaseReplacedError(f"{self._path} or its -wal file was overwritten while the station ran")

    @contextmanager
    def begin_transaction(self) -> Iterator[sqlite3.Connection]:
        """Commit when the block ends, and verify the files before and after."""
        self.verify_files()
        next_counter = (self._counter + 1) % COUNTER_MODULUS
        with self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            self.connection.execute(f"PRAGMA application_id = {next_counter}")
            yield self.connection
        self._counter = next_counter
        self.verify_files()

    def _move_foreign_files(self, is_overwritten: bool) -> None:
        """Rename whatever another program has put at the database's path, so that it is not lost."""
        main_identity = get_file_identity(self._path)
        if main_identity in (None, self._rebuilt_identity):  # the latter if the last rebuild could not open its copy
            return
        if main_identity == self._identities[""] and not is_overwritten:
            return
        target = self._create_timestamped_path("replaced")
        for suffix, identity in self._identities.items():
            path = Path(f"{self._path}{suffix}")
            if path.exists() and (not suffix or get_file_identity(path) != identity):
                path.rename(f"{target}{suffix}")
                log.warning("foreign_database_moved", path=f"{target}{suffix}")

    def rebuild_files(self) -> None:
        """Copy the records that the open connection still reaches to a new file at the path, and continue there.

        After an overwrite in place it reaches none, and the new database starts empty.
        """
        is_overwritten = self._is_overwritten()
        with write_atomically(self._path) as temporary_path:
            temporary_path.touch()
            if not is_overwritten:
                with closing(sqlite3.connect(temporary_path)) as copy:
                    self.connection.backup(copy)
            self._move_foreign_files(is_overwritten)
        self._rebuilt_identity = get_file_identity(self._path)
        for suffix in _FILE_SUFFIXES[1:]:
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        sync_directory(self._path.parent)
        stale_resources = self._resources
        self._open_connection()
        self._rebuilt_identity = None
        # SQLite sees that its file has moved, so closing neither checkpoints nor deletes the new log.
        stale_resources.close()
        log.warning("database_rebuilt", path=str(self._path), earlier_records_retained=not is_overwritten)

    def close(self) -> None:
        """Close the connection."""
        open_writer_identities.pop(self._path.resolve(), None)
        self._resources.close()
