"""Exclusive use of a data directory by one process."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from unglint.core.errors import Fault
from unglint.core.filesystem import create_directory, get_file_identity

LOCK_FILENAME = "station.lock"


class DataDirectoryLock:
    """A lock on the directory itself, which cannot be deleted while the records are in it.

    `LOCK_FILENAME` only tells a person which process holds the lock.
    """

    def __init__(self, directory: Path) -> None:
        """Create and lock `directory`. Raises `Fault` if another process holds it."""
        self._directory = directory
        self._descriptor = self._lock_directory()

    def _lock_directory(self) -> int:
        create_directory(self._directory)
        descriptor = os.open(self._directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise Fault(
                f"Another station is using {self._directory}. Stop it, or give this one its own data directory."
            ) from None
        with suppress(OSError):  # a full disk is reported when the records are written
            (self._directory / LOCK_FILENAME).write_text(f"{os.getpid()}\n")
        return descriptor

    def renew_lock(self) -> None:
        """Lock the directory that is at the path now, if the locked one was deleted or renamed."""
        status = os.fstat(self._descriptor)
        if get_file_identity(self._directory) != (status.st_dev, status.st_ino):
            descriptor = self._lock_directory()
            os.close(self._descriptor)
            self._descriptor = descriptor

    def close(self) -> None:
        """Release the lock."""
        os.close(self._descriptor)
