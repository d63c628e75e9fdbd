"""Storage of each part's images and raw frames, under a quota. No verdict waits for it."""

import shutil
import sqlite3
import threading
from contextlib import closing, suppress
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Literal

import structlog

from unglint.core.filesystem import get_file_identity, write_atomically
from unglint.core.worker_thread import WorkerThread, log_unexpected_error
from unglint.files.capture import save_capture
from unglint.files.manifest import Origin
from unglint.inspection.drawing import encode_for_file
from unglint.runtime.config import StorageSettings
from unglint.runtime.records.archive import Archive
from unglint.runtime.records.part_images import PartImages

log = structlog.get_logger()
ImageCategory = Literal["pictures", "capture"]
IMAGE_INDEX_PATH = "images/index.sqlite"
MIN_FREE_BYTES = 500 * 10**6
"""Disk space that is left for the records, whatever the quota."""
_MAX_QUEUED_BYTES = 500 * 10**6
_BLOCK_BYTES = 4096
_INDEX_SCHEMA = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS kept (serial INTEGER, kind TEXT, rank INTEGER, bytes INTEGER, PRIMARY KEY (serial, kind));
CREATE INDEX IF NOT EXISTS by_rank ON kept (rank, serial, bytes);
"""


class _Rank(IntEnum):
    """A retention class. The values are stored in the index."""

    ACCEPTED_FRAMES = 0
    ACCEPTED_IMAGES = 1
    OTHER_FRAMES = 2
    OTHER_IMAGES = 3
    MARKED = 4


# Ratios, since under a strict priority the highest rank would eventually fill the whole quota.
_RELATIVE_LIFETIMES = {
    _Rank.ACCEPTED_FRAMES: 1,
    _Rank.ACCEPTED_IMAGES: 10,
    _Rank.OTHER_FRAMES: 20,
    _Rank.OTHER_IMAGES: 200,
    _Rank.MARKED: 10_000,
}


def get_image_directory(data_directory: Path, serial: int, category: ImageCategory) -> Path:
    """Return the directory of one record's rendered images ("pictures") or raw frames ("capture")."""
    return data_directory / "images" / str(serial // 1000) / str(serial) / category


def find_last_serial(data_directory: Path) -> int:
    """Return the highest record number that has images in the data directory, or 0."""
    groups = [path for path in data_directory.glob("images/*/") if path.name.isdecimal()]
    for group in sorted(groups, key=lambda path: int(path.name), reverse=True):
        if serials := [int(path.name) for path in group.glob("*") if path.name.isdecimal()]:
            return max(serials)
    return 0


def _open_index(data_directory: Path) -> sqlite3.Connection:
    path = data_directory / IMAGE_INDEX_PATH
    path.parent.mkdir(parents=True, exist_ok=True)
    index = sqlite3.connect(path, isolation_level=None)
    index.executescript(_INDEX_SCHEMA)
    return index


def extend_retention(data_directory: Path, serial: int) -> None:
    """Give a record's images and frames the lifetime of a marked part."""
    with closing(_open_index(data_directory)) as index:
        index.execute("UPDATE kept SET rank = ? WHERE serial = ?", [_Rank.MARKED, serial])


class ImageStore:
    """Writes images on a low-priority thread, and deletes old ones to stay within `storage.quota_gb`."""

    def __init__(self, data_directory: Path, settings: StorageSettings) -> None:
        self._data_directory = data_directory
        self._settings = settings
        self._thread = WorkerThread("images", log_unexpected_error, high_priority=False)
        self._queue_lock = threading.Lock()
        self._queued_bytes = 0
        self._stored_bytes = 0
        self._index: sqlite3.Connection | None = None
        self._index_identity: tuple[int, int] | None = None

    def create_part_images(self, origin: Origin) -> PartImages:
        """Return an empty collection for the next part."""
        return PartImages(origin, self._settings.frames != "none")

    def store_images(self, serial: int, accepted: bool, images: PartImages) -> None:
        """Queue `images`. As the queue grows it drops frames and then images too, those of accepted parts first."""
        policy = self._settings.frames
        are_frames_requested = policy == "all" or (policy == "not_accepted" and not accepted)
        capacity_bytes = _MAX_QUEUED_BYTES // 2 if accepted else _MAX_QUEUED_BYTES
        with self._queue_lock:
            must_drop_frames = self._queued_bytes > capacity_bytes
            must_drop_images = self._queued_bytes > 1.5 * capacity_bytes
            if must_drop_images or (are_frames_requested and (must_drop_frames or not images.retains_frames)):
                reason = "the disk is behind" if must_drop_frames else "too large"
                log.warning("images_not_kept", serial=serial, reason=reason)
            if must_drop_frames or not are_frames_requested:
                images.drop_frames()
            if not must_drop_images:
                byte_count = images.retained_bytes + _BLOCK_BYTES
                self._queued_bytes += byte_count
                self._thread.submit_job(partial(self._write_part, serial, accepted, images, byte_count))

    def _get_available_bytes(self) -> float:
        free_bytes = shutil.disk_usage(self._data_directory).free
        return min(self._settings.quota_gb * 1e9 - self._stored_bytes, free_bytes - MIN_FREE_BYTES)

    def _evict_entry(self, index: sqlite3.Connection, current_serial: int) -> None:
        """Delete the directory that is oldest relative to its lifetime, other than those of `current_serial`."""
        query = "SELECT serial, kind, bytes, rank FROM kept WHERE rank = ? AND serial != ? ORDER BY serial LIMIT 1"
        candidates = [row for rank in _Rank for row in index.execute(query, [rank, current_serial])]
        if not candidates:
            raise OSError(
                f"they do not fit in storage.quota_gb = {self._settings.quota_gb:g} "
                f"with {MIN_FREE_BYTES // 10**6} MB of the disk left free"
            )
        serial, category, byte_count, _ = max(
            candidates, key=lambda row: (current_serial - row[0]) / _RELATIVE_LIFETIMES[row[3]]
        )
        directory = get_image_directory(self._data_directory, serial, category)
        shutil.rmtree(directory, ignore_errors=True)
        for parent in directory.parents[:2]:
            with suppress(OSError):  # not yet empty
                parent.rmdir()
        index.execute("DELETE FROM kept WHERE serial = ? AND kind = ?", [serial, category])
        self._stored_bytes -= byte_count

    def _connect_index(self) -> sqlite3.Connection:
        """Return the index, which is opened again if its file was deleted or replaced."""
        path = self._data_directory / IMAGE_INDEX_PATH
        if self._index is None or get_file_identity(path) != self._index_identity:
            self._close_index()
            self._index = _open_index(self._data_directory)
            self._index_identity = get_file_identity(path)
            self._stored_bytes = int(self._index.execute("SELECT total(bytes) FROM kept").fetchone()[0])
        return self._index

    def _close_index(self) -> None:
        if self._index:
            self._index.close()
            self._index = None

    def _allocate_directory(self, serial: int, category: ImageCategory, rank: _Rank, byte_count: int) -> Path:
        """Free space for a directory and index it. It is written afterwards, so a crash leaves no uncounted file."""
        index = self._connect_index()
        while byte_count > self._get_available_bytes():
            self._evict_entry(index, serial)
        index.execute("REPLACE INTO kept VALUES (?, ?, ?, ?)", [serial, category, rank, byte_count])
        self._stored_bytes += byte_count
        return get_image_directory(self._data_directory, serial, category)

    def _write_images(self, serial: int, rank: _Rank, images: PartImages) -> None:
        contents = {name: encode_for_file(name, image) for name, image in images.render_images()}
        if not contents:
            return
        byte_count = sum(len(content) + _BLOCK_BYTES for content in contents.values()) + 2 * _BLOCK_BYTES
        directory = self._allocate_directory(serial, "pictures", rank, byte_count)
        for name, content in contents.items():
            with write_atomically(directory / name) as temporary_path:
                temporary_path.write_bytes(content)

    def _write_frames(self, serial: int, rank: _Rank, images: PartImages) -> None:
        capture = images.capture
        if not capture.shots:
            return
        byte_count = images.capture_bytes + _BLOCK_BYTES * (3 + sum(len(shot.frames) for shot in capture.shots))
        directory = self._allocate_directory(serial, "capture", rank, byte_count)
        save_capture(capture, directory, Archive(self._data_directory).directory)

    def _write_part(self, serial: int, accepted: bool, images: PartImages, queued_bytes: int) -> None:
        try:
            self._write_images(serial, _Rank.ACCEPTED_IMAGES if accepted else _Rank.OTHER_IMAGES, images)
            self._write_frames(serial, _Rank.ACCEPTED_FRAMES if accepted else _Rank.OTHER_FRAMES, images)
        except Exception as error:  # whatever the cause, the next part's images must still be tried
            log.warning("images_not_kept", serial=serial, reason=str(error))
        finally:
            with self._queue_lock:
                self._queued_bytes -= queued_bytes

    def shut_down(self, timeout_s: float) -> bool:
        """Write the queued images, and return whether the thread ended in time."""
        self._thread.submit_job(self._close_index)
        return self._thread.shut_down(timeout_s)
