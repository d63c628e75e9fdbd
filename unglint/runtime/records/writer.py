"""The station's side of the database: it writes each part's record, the log of changes and its own state."""

import json
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path
from typing import Any

import structlog

from unglint.core.errors import Fault, describe_error
from unglint.core.worker_thread import log_unexpected_error
from unglint.runtime.messages.effects import SaveOutcome, SaveState
from unglint.runtime.messages.state import LogEntry, PendingRecord, PersistentState, Provenance
from unglint.runtime.records.database import BUSY_TIMEOUT_S, format_timestamp
from unglint.runtime.records.guarded_database import DatabaseReplacedError, GuardedDatabase
from unglint.runtime.records.image_store import find_last_serial
from unglint.runtime.records.journal import JOURNAL_FORMAT_VERSION, EmergencyJournal, WriteBatch
from unglint.runtime.records.lock import DataDirectoryLock

log = structlog.get_logger()
_STORAGE_ERRORS = (sqlite3.Error, OSError, Fault)
_PART_IDENTITY_COLUMNS = ("acquisition_id", "part_id", "triggered_at")
_CLASS_SEARCH_COLUMNS = ("serial", "part_id", "lot", "triggered_at", "verdict")


def _serialise_provenance(provenance: Provenance) -> dict[str, str]:
    return {
        "recipe_name": provenance.recipe_name,
        "recipe_sha256": provenance.recipe_sha256,
        "model_sha256": provenance.model_sha256,
        "calibration_sha256": provenance.calibration_sha256,
        "backend": provenance.backend,
        "origin": provenance.origin,
    }


def _serialise_record(record: PendingRecord, setup: Mapping[str, str]) -> dict[str, Any]:
    context = record.context
    return {
        "serial": context.serial,
        "acquisition_id": context.acquisition_id,
        "part_id": context.part_id,
        "lot": context.lot,
        "triggered_at": format_timestamp(datetime.fromtimestamp(context.triggered_at, timezone.utc)),
        "elapsed_ms": record.plc_result.elapsed_ms,
        "verdict": record.plc_result.verdict.value,
        "judged": record.result.verdict.value,
        "reason": record.result.reason,
        "challenge": context.challenge,
        "recipe": context.recipe,
        "setup": setup,
        "source": record.source,
        "defects": json.dumps(record.result.to_json_dict()["defects"]),
        "details": json.dumps(dict(record.result.details)),
    }


def _serialise_change(entry: LogEntry) -> dict[str, str]:
    return {"changed_at": format_timestamp(), "event": entry.event, "details": json.dumps(entry.details)}


def _replace_invalid_text(row: Mapping[str, Any]) -> dict[str, Any]:
    """File names need not be valid text, and SQLite accepts nothing else."""
    return {
        column: value.encode(errors="replace").decode() if isinstance(value, str) else value
        for column, value in row.items()
    }


def _write_row(connection: sqlite3.Connection, statement: str, row: Mapping[str, Any]) -> None:
    placeholders = ", ".join(f":{column}" for column in row)
    connection.execute(f"{statement} ({', '.join(row)}) VALUES ({placeholders})", _replace_invalid_text(row))


def _write_setup(connection: sqlite3.Connection, row: Mapping[str, str]) -> int:
    """Return the key of the row in `setups`, which is inserted if it is new."""
    _write_row(connection, "INSERT OR IGNORE INTO setups", row)
    query = "SELECT setup FROM setups WHERE " + " AND ".join(f"{column} = :{column}" for column in row)
    return int(connection.execute(query, _replace_invalid_text(row)).fetchone()[0])


def _write_part(connection: sqlite3.Connection, row: Mapping[str, Any]) -> None:
    """Insert a record. An existing one changes only from an accept that the PLC never saw to the no decision it saw."""
    existing = connection.execute("SELECT * FROM parts WHERE serial = ?", [row["serial"]]).fetchone()
    if existing and any(existing[column] != row[column] for column in _PART_IDENTITY_COLUMNS):
        raise sqlite3.IntegrityError(f"record {row['serial']} exists already, for part {existing['part_id']}")
    if existing and (existing["verdict"], row["verdict"]) != ("accept", "no_decision"):
        return
    _write_row(connection, "REPLACE INTO parts", {**row, "setup": _write_setup(connection, row["setup"])})
    search_columns = {column: row[column] for column in _CLASS_SEARCH_COLUMNS}
    for class_name in {defect["class"] for defect in json.loads(row["defects"])}:
        _write_row(connection, "REPLACE INTO classes", {"class": class_name, **search_columns})


class RecordWriter:
    """Owns the data directory until it is closed. Used by one thread at a time."""

    def __init__(self, data_directory: Path, restore_archive: Callable[[], None] = lambda: None) -> None:
        """Open and migrate the database, and add what an earlier run left in the emergency journal.

        Args:
            data_directory: The data directory.
            restore_archive: Called after the database is rebuilt, since the archive may have been deleted with it.
        """
        self._directory = data_directory
        self._restore_archive = restore_archive
        self._release = version("unglint")
        self._provenances: Mapping[int, Provenance] = {}
        self._journal = EmergencyJournal(data_directory)
        self.needs_rebuild = False
        """The records exist only in files that were deleted or replaced."""
        self._needs_archive = False
        self._last_save_failed = False
        with ExitStack() as resources:
            self._lock = DataDirectoryLock(data_directory)
            resources.callback(self._lock.close)
            self.database = GuardedDatabase(data_directory)
            resources.callback(self.database.close)
            self._revision: int = self._query_value("SELECT revision FROM memory") or 0
            self._apply_journal()
            self._resources = resources.pop_all()

    def _query_value(self, query: str, *parameters: object) -> Any:
        row = self.database.connection.execute(query, parameters).fetchone()
        return row[0] if row else None

    def _apply_journal(self) -> None:
        if batch := self._journal.read_batch():
            try:
                self._commit_batch(batch, is_stale=batch["revision"] <= self._revision)
            except sqlite3.Error as error:
                raise Fault(
                    f"The records in {self._journal.path} cannot be added to the database: {error}. "
                    "Repair the database, or move that file away."
                ) from error
            self._revision = max(self._revision, batch["revision"])
            log.info("unsaved_records_added", serials=[row["serial"] for row in batch["parts"]])
        self._journal.clear_batch()

    def load_state(self) -> PersistentState:
        """Return the saved state. Its serial is above every record and image, even if the database was replaced."""
        content = self._query_value("SELECT content FROM memory")
        state = PersistentState.model_validate_json(content) if content else PersistentState()
        last_serials = self._query_value("SELECT max(serial) FROM parts") or 0, find_last_serial(self._directory)
        return state.model_copy(update={"serial": max(state.serial, *last_serials)})

    def log_startup(self, settings: Mapping[str, Any], recipes: Mapping[int, Provenance]) -> None:
        """Log the start, and the settings and recipes if they differ from those of the last start."""
        self._provenances = recipes
        provenances = {str(number): _serialise_provenance(provenance) for number, provenance in recipes.items()}
        entries = [LogEntry("started", {"release": self._release})]
        for event, details in (("settings_changed", settings), ("recipes_changed", provenances)):
            query = "SELECT details FROM changes WHERE event = ? ORDER BY rowid DESC"
            if self._query_value(query, event) != json.dumps(details):
                entries.append(LogEntry(event, details))
        with self.database.begin_transaction() as connection:
            for entry in entries:
                _write_row(connection, "INSERT INTO changes", _serialise_change(entry))

    def _create_batch(self, save: SaveState) -> WriteBatch:
        self._revision += 1
        parts = []
        for record in save.records:
            # A part that a crash interrupted may have a recipe that has since been removed.
            provenance = self._provenances.get(record.context.recipe, Provenance())
            parts.append(_serialise_record(record, _serialise_provenance(provenance) | {"release": self._release}))
        changes = [_serialise_change(entry) for entry in save.log_entries]
        state = save.state.model_dump_json(by_alias=True)
        return WriteBatch(
            format_version=JOURNAL_FORMAT_VERSION, revision=self._revision, state=state, parts=parts, changes=changes
        )

    def _commit_batch(self, batch: WriteBatch, is_stale: bool = False) -> None:
        """Write in one transaction, so that no verdict is saved without its record. A stale batch adds only records."""
        with self.database.begin_transaction() as connection:
            for row in batch["parts"]:
                _write_part(connection, row)
            if not is_stale:
                for row in batch["changes"]:
                    _write_row(connection, "INSERT INTO changes", row)
                state_row = {"only": 1, "content": batch["state"], "revision": batch["revision"]}
                _write_row(connection, "REPLACE INTO memory", state_row)

    def _report_failure(self, error: Exception) -> str:
        self.needs_rebuild |= isinstance(error, DatabaseReplacedError)
        is_expected = isinstance(error, _STORAGE_ERRORS)
        if not (is_expected or self._last_save_failed):
            log_unexpected_error(error)
        self._last_save_failed = True
        return f"the record could not be written: {error if is_expected else describe_error(error)}"

    def _rebuild_if_needed(self) -> None:
        if self.needs_rebuild:
            self._lock.renew_lock()
            self.database.rebuild_files()
            self.needs_rebuild = False
            self._needs_archive = True
        if self._needs_archive:
            self._restore_archive()
            self._needs_archive = False

    def check_health(self) -> str | None:
        """Return why the database was not durable, or None. A deleted or replaced one is rebuilt at once."""
        try:
            self.database.verify_files()
        except _STORAGE_ERRORS as error:
            message = self._report_failure(error)
            with suppress(*_STORAGE_ERRORS):  # the next save tries again, and reports the error
                self._rebuild_if_needed()
            return message
        return None

    def _save_to_database(self, batch: WriteBatch) -> None:
        self._rebuild_if_needed()
        # After a failure the journal must not wait behind the same lock again.
        timeout_ms = 0 if self._last_save_failed else 1000 * BUSY_TIMEOUT_S
        self.database.connection.execute(f"PRAGMA busy_timeout = {timeout_ms}")
        self._commit_batch(batch)

    def _save_to_journal(self, batch: WriteBatch) -> bool:
        try:
            self._lock.renew_lock()
            self._journal.write_batch(batch)
        except _STORAGE_ERRORS:
            return False
        return True

    def save_state(self, save: SaveState) -> SaveOutcome:
        """Write `save` to the database, or else to the emergency journal."""
        batch = self._create_batch(save)
        try:
            self._save_to_database(batch)
        except Exception as error:  # whatever the cause, the journal may still take the records
            return SaveOutcome(self._report_failure(error), self._save_to_journal(batch))
        if self._last_save_failed:
            self._journal.clear_batch()
        self._last_save_failed = False
        return SaveOutcome()

    def close(self) -> None:
        """Close the database and release the data directory."""
        self._resources.close()
