"""Backup of a station to one ZIP file, and its restoration on a replacement computer."""

import json
import shutil
import sqlite3
import tempfile
import zipfile
from contextlib import closing, suppress
from pathlib import Path

from unglint.core.errors import Fault, InputError
from unglint.core.filesystem import write_atomically
from unglint.inference.metadata import BUNDLED_MODEL_PATH
from unglint.runtime.config import StationConfig, load_config
from unglint.runtime.config.recipe_files import read_recipes
from unglint.runtime.control.challenges import invalidate_check
from unglint.runtime.messages.effects import SaveState
from unglint.runtime.messages.state import LogEntry
from unglint.runtime.messages.trigger_state import TriggerState
from unglint.runtime.records.archive import ARCHIVE_DIRECTORY_NAME
from unglint.runtime.records.database import DATABASE_FILENAME, format_timestamp
from unglint.runtime.records.image_store import IMAGE_INDEX_PATH
from unglint.runtime.records.journal import JOURNAL_FILENAME
from unglint.runtime.records.writer import RecordWriter

_MANIFEST_NAME = "backup.json"
_FORMAT_VERSION = 1


def _list_files(root: Path) -> list[Path]:
    """Return `root` if it is a file, or else the files below it that are neither hidden nor being written."""
    paths = sorted(root.rglob("[!.]*")) if root.is_dir() else [root]
    return [path for path in paths if path.is_file() and ".partial" not in str(path.relative_to(root))]


def _find_settings_files(station_file: Path, config: StationConfig) -> set[Path]:
    """Return the station file, the recipes, and every file that they name."""
    roots = [station_file]
    for recipe_path, recipe in read_recipes(config.recipes).values():
        named_paths: list[Path] = []
        json.dumps(recipe.model_dump(), default=named_paths.append)  # paths are its only values that are not JSON
        for path in named_paths:
            if not path.exists():
                raise InputError(f"{recipe_path} names {path}, which is missing. Restore it, or correct the recipe.")
        roots += [recipe_path, *named_paths]
    return {
        path.parent.resolve() / path.name for root in roots if root != BUNDLED_MODEL_PATH for path in _list_files(root)
    }


def _add_database(zip_file: zipfile.ZipFile, data_directory: Path, name: str, temporary_root: Path) -> None:
    """Add a consistent snapshot of a database that may be in use, if it exists."""
    if not (data_directory / name).is_file():
        return
    with (
        tempfile.TemporaryDirectory(dir=temporary_root) as temporary_directory,
        closing(sqlite3.connect(data_directory / name)) as connection,
    ):
        snapshot_path = f"{temporary_directory}/snapshot"
        connection.execute("VACUUM INTO ?", [snapshot_path])
        zip_file.write(snapshot_path, f"data/{name}")


def _add_data(zip_file: zipfile.ZipFile, data_directory: Path, with_images: bool, temporary_root: Path) -> None:
    with suppress(FileNotFoundError):  # it exists only after a storage fault
        zip_file.write(data_directory / JOURNAL_FILENAME, f"data/{JOURNAL_FILENAME}")
    _add_database(zip_file, data_directory, DATABASE_FILENAME, temporary_root)
    directory_names = [ARCHIVE_DIRECTORY_NAME, "calibration"]
    if with_images:
        _add_database(zip_file, data_directory, IMAGE_INDEX_PATH, temporary_root)
        directory_names.append("images")
    for name in directory_names:
        for path in _list_files(data_directory / name):
            if not path.name.startswith(Path(IMAGE_INDEX_PATH).name) and path.exists():
                zip_file.write(path, f"data/{path.relative_to(data_directory)}")


def create_backup(station_file: Path, target: Path, with_images: bool) -> None:
    """Write the settings, recipes, calibrations and records to the new file `target`. The station may be running."""
    config = load_config(station_file)
    base_directory = station_file.parent.resolve()
    if target.exists():
        raise InputError(f"{target} exists already. Choose another name.")
    manifest = {"format_version": _FORMAT_VERSION, "station": station_file.name, "taken_at": format_timestamp()}
    with (
        write_atomically(target) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip_file,
    ):
        temporary_path.chmod(0o600)  # the station file holds screen.token
        zip_file.writestr(_MANIFEST_NAME, json.dumps(manifest))
        for path in _find_settings_files(station_file, config):
            if path.is_relative_to(base_directory):
                zip_file.write(path, f"station/{path.relative_to(base_directory)}")
            else:
                zip_file.write(path, f"elsewhere{path}")
        _add_data(zip_file, config.data, with_images, target.parent)


def _reset_handshake_state(data_directory: Path, backup_timestamp: str) -> None:
    """Drop the pending results, whose parts have left the line, and make the challenge checks due on the new optics."""
    with closing(RecordWriter(data_directory)) as writer:
        state = writer.load_state()
        checks = {recipe: invalidate_check(recipe_checks) for recipe, recipe_checks in state.checks.items()}
        state = state.model_copy(
            update={"checks": checks, "parts": (), "identity": "", "trigger": TriggerState.UNKNOWN}
        )
        outcome = writer.save_state(
            SaveState(state, (), (LogEntry("restored", {"backup_taken_at": backup_timestamp}),))
        )
    if outcome.error:
        raise Fault(
            f"{data_directory / DATABASE_FILENAME}: {outcome.error}. "
            "Check the disk, and restore into an empty directory."
        )


def _extract_backup(backup_path: Path, directory: Path) -> tuple[str, str]:
    """Extract every file, and return the station file's name and the backup's timestamp."""
    try:
        with zipfile.ZipFile(backup_path) as zip_file:
            manifest = json.loads(zip_file.read(_MANIFEST_NAME))
            if manifest["format_version"] != _FORMAT_VERSION:
                raise InputError(
                    f"{backup_path} has format {manifest['format_version']}, "
                    f"and this release reads {_FORMAT_VERSION}. Upgrade unglint."
                )
            zip_file.extractall(directory)
            return Path(manifest["station"]).name, manifest["taken_at"]
    except (zipfile.BadZipFile, json.JSONDecodeError, KeyError, EOFError) as error:
        raise InputError(
            f"{backup_path} is not a complete station backup ({error}). Give a file written by `unglint backup`."
        ) from error


def restore_backup(backup_path: Path, output_directory: Path) -> Path:
    """Restore a station, and return its station file. Files from outside its directory go under `elsewhere/`.

    Raises:
        InputError: The backup is invalid, or one of its files exists already. Nothing is overwritten.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=output_directory) as temporary_name:
        temporary_directory = Path(temporary_name)
        station_name, backup_timestamp = _extract_backup(backup_path, temporary_directory)
        data_directory = load_config(temporary_directory / "station" / station_name).data
        if data_directory.is_relative_to(temporary_directory):
            data_directory = output_directory / data_directory.relative_to(temporary_directory / "station")
        target_directories = {
            temporary_directory / "station": output_directory,
            temporary_directory / "elsewhere": output_directory / "elsewhere",
            temporary_directory / "data": data_directory,
        }
        target_paths = {
            path: target_directory / path.relative_to(source_directory)
            for source_directory, target_directory in target_directories.items()
            for path in _list_files(source_directory)
        }
        for target_path in (*target_paths.values(), data_directory / DATABASE_FILENAME):
            if target_path.exists():
                raise InputError(f"{target_path} exists already. Move it away, or restore into another directory.")
        for path, target_path in target_paths.items():
            target_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, target_path)
    _reset_handshake_state(data_directory, backup_timestamp)
    return output_directory / station_name
