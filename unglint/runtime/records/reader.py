"""Read-only queries on the records, while a station may be writing others."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, cast

from pydantic import AfterValidator, BeforeValidator, Field

from unglint.core.choices import VerdictName
from unglint.core.errors import Fault, InputError
from unglint.files.settings import Settings
from unglint.runtime.records.database import DATABASE_FILENAME, connect_database, format_timestamp
from unglint.runtime.records.part_record import ChangeRecord, PartRecord

_MAX_INTEGER = 2**63 - 1  # SQLite's
_BATCH_SIZE = 1000
_SqlInteger = Annotated[int, Field(ge=0, le=_MAX_INTEGER)]
# The year is clamped so that the conversion to UTC cannot overflow. Both limits are leap years.
_Timestamp = Annotated[datetime, AfterValidator(lambda time: time.replace(year=min(max(time.year, 1972), 9996)))]
_Verdict = Annotated[VerdictName, BeforeValidator(lambda text: "_".join(str(text).lower().replace("-", " ").split()))]

_PART_RECORDS_SQL = """
SELECT parts.*, setups.*, mark, note FROM parts JOIN setups USING (setup)
LEFT JOIN marks ON marks.rowid = (SELECT max(rowid) FROM marks WHERE marks.serial = parts.serial)
"""
_DECIDED_PARTS_SQL = """
SELECT serial FROM parts INDEXED BY by_setup WHERE setup = ? AND judged != 'no_decision' AND NOT challenge LIMIT ?
"""
_CHALLENGE_CHECKS_SQL = """
SELECT recipe, serial, event FROM changes JOIN parts ON serial = json_extract(changes.details, '$.serial')
WHERE event IN ('challenge_failed', 'challenge_passed')
"""
_PASSED_PRODUCT_SQL = """
SELECT serial FROM parts WHERE recipe = ? AND serial > ? AND serial < ?
AND +verdict IN ('accept', 'rework') AND acquisition_id AND NOT challenge
"""
# One index lookup per class. SELECT DISTINCT would read a row for every defective part.
_CLASS_NAMES_SQL = """
WITH RECURSIVE names(name) AS (
    SELECT min(class) FROM classes
    UNION ALL SELECT (SELECT min(class) FROM classes WHERE class > name) FROM names WHERE name IS NOT NULL
)
SELECT name FROM names WHERE name IS NOT NULL
"""


class RecordsUnavailableError(Fault):
    """The database is missing, damaged or inaccessible."""


class RecordQuery(Settings):
    """Search filters. A record must match all that are set."""

    part_id: _SqlInteger | None = None
    lot: _SqlInteger | None = None
    verdict: _Verdict | None = None
    defect_class: str | None = None
    since: _Timestamp | None = None
    before: _Timestamp | None = None
    older_than: _SqlInteger | None = None
    """The serial of the last record on the previous page."""


class RecordReader:
    """A read-only connection to the database of one data directory."""

    def __init__(self, data_directory: Path) -> None:
        self.data_directory = data_directory
        self._connection = connect_database(data_directory)

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    def _select_parts(self, condition: str, *parameters: object) -> Iterator[PartRecord]:
        for row in self._connection.execute(f"{_PART_RECORDS_SQL} WHERE {condition}", parameters):
            record = {**row, "defects": json.loads(row["defects"]), "details": json.loads(row["details"])}
            yield cast(PartRecord, record)

    def _select_serials(self, statement: str, *parameters: object) -> list[int]:
        return [row[0] for row in self._connection.execute(statement, parameters)]

    def get_part(self, serial: int) -> PartRecord:
        """Return one record. Raises `InputError` if it does not exist."""
        if 0 <= serial <= _MAX_INTEGER and (record := next(self._select_parts("parts.serial = ?", serial), None)):
            return record
        raise InputError(f"There is no record number {serial}.")

    def _search_serials(self, query: RecordQuery, max_count: int) -> list[int]:
        """Answer `query` from a single index, so that a million records do not slow it."""
        filters = {
            "part_id = ?": query.part_id,
            "lot = ?": query.lot,
            "verdict = ?": query.verdict,
            "class = ?": query.defect_class or None,
            "triggered_at >= ?": query.since and format_timestamp(query.since),
            "triggered_at < ?": query.before and format_timestamp(query.before),
        }
        conditions = [condition for condition, value in filters.items() if value is not None]
        parameters = [filters[condition] for condition in conditions]
        if query.older_than is not None:
            conditions.append("(triggered_at, serial) < (?, ?)")
            parameters += [self.get_part(query.older_than)["triggered_at"], query.older_than]
        index_name = next((name for name in ("part_id", "lot", "verdict") if f"{name} = ?" in conditions), "time")
        table = "classes" if query.defect_class else f"parts INDEXED BY by_{index_name}"
        statement = (
            f"SELECT serial FROM {table} WHERE {' AND '.join(conditions) or 1} "
            "ORDER BY triggered_at DESC, serial DESC LIMIT ?"
        )
        return self._select_serials(statement, *parameters, max_count)

    def search_parts(self, query: RecordQuery, limit: int = _MAX_INTEGER) -> Iterator[PartRecord]:
        """Yield the matching records, newest first.

        They are read in batches, since an open read transaction would keep the write-ahead log from being reused.
        """
        while limit > 0:
            batch_size = min(limit, _BATCH_SIZE)
            serials = self._search_serials(query, batch_size)
            yield from map(self.get_part, serials)
            if len(serials) < batch_size:
                return
            query = query.model_copy(update={"older_than": serials[-1]})
            limit -= batch_size

    def count_matches(self, query: RecordQuery, max_count: int) -> int:
        """Return the number of matching records, counting no further than `max_count`."""
        return len(self._search_serials(query, max_count))

    def list_class_names(self) -> list[str]:
        """Return the defect classes that occur in the records, sorted."""
        return [row[0] for row in self._connection.execute(_CLASS_NAMES_SQL)]

    def list_parts_after(self, serial: int, limit: int) -> list[PartRecord]:
        """Return the last `limit` records after `serial`, oldest first."""
        return list(self._select_parts("parts.serial > ? ORDER BY parts.serial DESC LIMIT ?", serial, limit))[::-1]

    def list_first_decided_parts(self, setup: int, limit: int) -> list[PartRecord]:
        """Return the first `limit` records of `setup` that have a decision, without challenge parts."""
        return [self.get_part(serial) for serial in self._select_serials(_DECIDED_PARTS_SQL, setup, limit)]

    def find_marked_parts(self) -> Iterator[PartRecord]:
        """Return the records that have a mark, oldest first."""
        return map(self.get_part, self._select_serials("SELECT DISTINCT serial FROM marks ORDER BY serial"))

    def list_changes(self, limit: int, event: str | None = None) -> list[ChangeRecord]:
        """Return the last `limit` changes (all if negative), newest first, optionally only those of one `event`."""
        statement = f"SELECT * FROM changes {'WHERE event = :event' if event else ''} ORDER BY rowid DESC LIMIT :limit"
        return [
            ChangeRecord(changed_at=row["changed_at"], event=row["event"], details=json.loads(row["details"]))
            for row in self._connection.execute(statement, {"event": event, "limit": limit})
        ]

    def find_suspect_parts(self, recipe: int | None = None) -> Iterator[PartRecord]:
        """Return the parts that passed between the two passed checks around each recipe's last failed check.

        Args:
            recipe: The number of the only recipe to list; by default every recipe.

        Raises:
            InputError: No check has failed.
        """
        checks_by_recipe: dict[int, list[tuple[int, str]]] = defaultdict(list)
        for recipe_number, serial, event in self._connection.execute(_CHALLENGE_CHECKS_SQL):
            if recipe in (None, recipe_number):
                checks_by_recipe[recipe_number].append((serial, event))
        serial_ranges = []
        for recipe_number, checks in checks_by_recipe.items():
            failed_serial = max((serial for serial, event in checks if event == "challenge_failed"), default=0)
            passed_serials = [serial for serial, event in checks if event == "challenge_passed"]
            if failed_serial:
                start = max((serial for serial in passed_serials if serial < failed_serial), default=0)
                end = min((serial for serial in passed_serials if serial > failed_serial), default=_MAX_INTEGER)
                serial_ranges.append((recipe_number, start, end))
        if not serial_ranges:
            scope = "" if recipe is None else f" under recipe {recipe}"
            raise InputError(f"No challenge part has been misjudged{scope}, so no part is suspect.")
        serials = [serial for bounds in serial_ranges for serial in self._select_serials(_PASSED_PRODUCT_SQL, *bounds)]
        return map(self.get_part, sorted(serials))


@contextmanager
def open_records(data_directory: Path) -> Iterator[RecordReader]:
    """Open the database for one use. A connection that stayed open would go on reading a deleted or replaced file.

    Raises:
        RecordsUnavailableError: Opening or reading fails.
    """
    path = data_directory / DATABASE_FILENAME
    try:
        records = RecordReader(data_directory)
    except (InputError, Fault, OSError) as error:
        reason = str(error) if path.exists() else f"{path} does not exist."
        raise RecordsUnavailableError(f"The records cannot be read: {reason}") from error
    try:
        with closing(records):
            yield records
    except sqlite3.Error as error:
        raise RecordsUnavailableError(f"The records cannot be read: {path}: {error}.") from error
