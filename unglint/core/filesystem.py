"""The cache directory, file identities, and atomic writes that survive a power failure."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def get_cache_directory() -> Path:
    """Return the directory for files that can be rebuilt. systemd sets `CACHE_DIRECTORY` for the service."""
    default_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unglint"
    return Path(os.environ.get("CACHE_DIRECTORY") or default_directory)


def sync_directory(path: Path) -> None:
    """Flush the entries of a directory. A new or renamed file survives a power failure only after this."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def create_directory(path: Path) -> None:
    """Create a directory and its missing parents, and flush each new entry."""
    missing_directories = [directory for directory in (path, *path.parents) if not directory.exists()]
    path.mkdir(parents=True, exist_ok=True)
    for directory in missing_directories:
        sync_directory(directory.parent)


def get_file_identity(path: Path) -> tuple[int, int] | None:
    """Return the device and inode numbers of `path`, or None if it does not exist."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block ends without an error.

    Missing parent directories are created. After a crash `path` has either its old or its complete new content.
    """
    create_directory(path.parent)
    temporary_path = path.with_name(f".{secrets.token_hex(6)}.partial{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
        sync_directory(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)
