"""The emergency journal: a file that holds what the database could not store, until it can."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

from unglint.core.errors import Fault, InputError
from unglint.core.filesystem import write_atomically

JOURNAL_FILENAME = "unsaved.json"
JOURNAL_FORMAT_VERSION = 1
_RESERVE_FILENAME = "unsaved.reserve"
_RESERVE_BYTES = 4_000_000
_BLOCK_BYTES = 4096


class WriteBatch(TypedDict):
    """The rows of one transaction. The keys are a stored format."""

    format_version: int
    revision: int
    """Increases with each batch, so that a stale journal is not applied over a later state."""
    state: str
    parts: list[dict[str, Any]]
    """Rows of `parts`, each with the row of `setups` in place of its key."""
    changes: list[dict[str, Any]]


class EmergencyJournal:
    """Holds the latest failed batch, which includes the rows of all earlier ones."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / JOURNAL_FILENAME
        self._reserve_path = directory / _RESERVE_FILENAME

    def read_batch(self) -> WriteBatch | None:
        """Return the stored batch, or None if there is none.

        Raises:
            Fault: The file is damaged.
            InputError: A newer release wrote it.
        """
        if not self.path.exists():
            return None
        try:
            batch: WriteBatch = json.loads(self.path.read_bytes())
            if not isinstance(batch, dict) or "format_version" not in batch:
                raise ValueError("it has no format_version")
        except ValueError as error:
            raise Fault(f"{self.path} holds unsaved records, but is damaged ({error}). Move it away.") from error
        if batch["format_version"] != JOURNAL_FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {batch['format_version']}, "
                f"and this release reads {JOURNAL_FORMAT_VERSION}. Upgrade unglint."
            )
        return batch

    def write_batch(self, batch: WriteBatch) -> None:
        """Store `batch` durably, in space that is taken from the reserve.

        Only that much is released, and the previous batch's space is reserved again. Whatever filled the disk would
        otherwise take the rest, and the next batch would not fit.
        """
        content = json.dumps(batch).encode()
        required_bytes = len(content) + 2 * _BLOCK_BYTES  # rounding, and the directory entry
        with suppress(FileNotFoundError):
            os.truncate(self._reserve_path, max(0, self._reserve_path.stat().st_size - required_bytes))
        try:
            with write_atomically(self.path) as temporary_path:
                temporary_path.write_bytes(content)
        finally:
            self._refill_reserve()

    def clear_batch(self) -> None:
        """Delete the stored batch, and reserve space so that the next one fits on a full disk."""
        self.path.unlink(missing_ok=True)
        self._refill_reserve()

    def _refill_reserve(self) -> None:
        """Grow the reserve as far as the disk allows. One request for all of it could fail without allocating any."""
        with suppress(OSError), self._reserve_path.open("ab") as reserve:
            for offset in range(reserve.tell(), _RESERVE_BYTES, _BLOCK_BYTES):
                os.posix_fallocate(reserve.fileno(), offset, min(_BLOCK_BYTES, _RESERVE_BYTES - offset))
