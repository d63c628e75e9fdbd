"""A counter in the database header that ties the main file to its write-ahead log.

Each of the station's transactions increments the header's application ID, from a random start, and checkpoints copy it
from the log to the main file. SQLite itself applies a log to whatever main file is beside it, and corrupts that file.
The offsets are those of "Database File Format" in SQLite's documentation.
"""

from pathlib import Path

COUNTER_MODULUS = 2**31
HEADER_BYTES = 100
_JOURNAL_MODE_FIELD = slice(18, 20)
_APPLICATION_ID_FIELD = slice(68, 72)
_WAL_MODE = b"\x02\x02"
_WAL_HEADER_BYTES = 32
_WAL_PAGE_SIZE_FIELD = slice(8, 12)
_WAL_SALT_FIELD = slice(16, 24)
_FRAME_HEADER_BYTES = 24
_FRAME_PAGE_NUMBER_FIELD = slice(0, 4)
_FRAME_SALT_FIELD = slice(8, 16)


def parse_counter(header: bytes) -> int:
    """Return the counter in the first `HEADER_BYTES` of a database."""
    return int.from_bytes(header[_APPLICATION_ID_FIELD], "big")


def is_counter_in_range(header: bytes, min_counter: int, max_advance: int) -> bool:
    """Return whether `header` is in WAL mode, with a counter at most `max_advance` after `min_counter`."""
    advance = (parse_counter(header) - min_counter) % COUNTER_MODULUS
    return header[_JOURNAL_MODE_FIELD] == _WAL_MODE and advance <= max_advance


def _read_wal_counters(wal_path: Path) -> list[int]:
    """Return the counter of each copy of the first page in the log. Frames with an earlier salt are obsolete."""
    counters = []
    with wal_path.open("rb") as wal:
        wal_header = wal.read(_WAL_HEADER_BYTES)
        frame_bytes = _FRAME_HEADER_BYTES + int.from_bytes(wal_header[_WAL_PAGE_SIZE_FIELD], "big") % 2**17
        while len(frame := wal.read(frame_bytes)) == frame_bytes:
            if frame[_FRAME_SALT_FIELD] != wal_header[_WAL_SALT_FIELD]:
                break
            if int.from_bytes(frame[_FRAME_PAGE_NUMBER_FIELD], "big") == 1:
                counters.append(parse_counter(frame[_FRAME_HEADER_BYTES:]))
    return counters


def is_wal_orphaned(database_path: Path) -> bool:
    """Return whether the log holds transactions of another main file. Call it before the process opens the database."""
    wal_path = Path(f"{database_path}-wal")
    counters = _read_wal_counters(wal_path) if wal_path.exists() else []
    if not counters:
        return False
    if not database_path.exists():
        return True
    with database_path.open("rb") as main_file:
        header = main_file.read(HEADER_BYTES)
    # The main file is from just before the log's first transaction, or a checkpoint has copied a later one to it.
    return not any(is_counter_in_range(header, counter - 1, 1) for counter in counters)
