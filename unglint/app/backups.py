"""Backup and restoration of a station."""

from dataclasses import dataclass
from pathlib import Path

from unglint.runtime.records.backup import create_backup, restore_backup

__all__ = ["RestoredStation", "create_backup", "restore_station"]


@dataclass(frozen=True)
class RestoredStation:
    """The location of an unpacked backup."""

    station_file: Path
    external_directory: Path | None
    """Holds the files that were outside the station's directory, if there were any."""


def restore_station(backup_path: Path, output_directory: Path) -> RestoredStation:
    """Unpack a backup without overwriting any file."""
    station_file = restore_backup(backup_path, output_directory)
    external_directory = output_directory / "elsewhere"
    return RestoredStation(station_file, external_directory if external_directory.exists() else None)
