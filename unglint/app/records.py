"""Use cases on a station's records, which are located by its station file. The station may be running."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from unglint.app.reporter import Reporter
from unglint.core.choices import BackendName, ReviewMark
from unglint.core.errors import InputError
from unglint.files.settings import validate_model
from unglint.inspection.result import InspectionResult
from unglint.kernels.backend import open_backend
from unglint.runtime.config import load_config
from unglint.runtime.records.database import format_local_time
from unglint.runtime.records.export import export_csv
from unglint.runtime.records.marks import MarkNote, mark_part
from unglint.runtime.records.part_record import ChangeRecord, PartRecord
from unglint.runtime.records.reader import RecordQuery, RecordReader
from unglint.runtime.records.replay import replay_records
from unglint.runtime.records.training_set import export_training

RECORD_TABLE_HEADER = f"{'record':>8} {'part':>10}  {'time':19}  {'verdict':12}reason"


@dataclass(frozen=True)
class ReplayedPart:
    """A record, and the result of inspecting its capture again."""

    record: PartRecord
    result: InspectionResult | None
    """None if its frames are not stored."""

    @property
    def verdict_changed(self) -> bool:
        """Whether the new verdict differs from that of the original inspection."""
        return self.result is not None and self.result.verdict != self.record["judged"]


def format_record_row(record: PartRecord) -> str:
    """Return the row of `record` under `RECORD_TABLE_HEADER`, in local time."""
    remarks = [record["reason"]]
    if record["challenge"]:
        remarks.append("challenge")
    if record["mark"]:
        remarks.append(f"marked {record['mark']}")
    local_time = format_local_time(record["triggered_at"])
    return f"{record['serial']:8} {record['part_id']:10}  {local_time}  {record['verdict']:12}{'; '.join(remarks)}"


def _open_station_records(station_file: Path) -> AbstractContextManager[RecordReader]:
    return closing(RecordReader(load_config(station_file).data))


def parse_record_query(filters: Mapping[str, object]) -> RecordQuery:
    """Validate `filters`, whose keys are the fields of `RecordQuery`."""
    return validate_model(RecordQuery, dict(filters), "The search")


def _select_records(reader: RecordReader, query: RecordQuery, limit: int | None) -> Iterator[PartRecord]:
    return reader.search_parts(query) if limit is None else reader.search_parts(query, limit)


def search_records(station_file: Path, query: RecordQuery, limit: int | None) -> Iterator[PartRecord]:
    """Yield at most `limit` matching records, newest first."""
    with _open_station_records(station_file) as reader:
        yield from _select_records(reader, query, limit)


def find_suspect_records(station_file: Path, recipe_number: int | None) -> Iterator[PartRecord]:
    """Yield the parts that a failed challenge check puts in doubt. See `RecordReader.find_suspect_parts`."""
    with _open_station_records(station_file) as reader:
        yield from reader.find_suspect_parts(recipe_number)


def list_changes(station_file: Path, limit: int | None) -> list[ChangeRecord]:
    """Return at most `limit` entries of the change log, newest first."""
    with _open_station_records(station_file) as reader:
        return reader.list_changes(-1 if limit is None else limit)  # a negative LIMIT is unbounded in SQLite


def export_records(
    station_file: Path, query: RecordQuery, limit: int | None, output_directory: Path, reporter: Reporter
) -> Path:
    """Write the matching records and the images of their defects, and return the path of the CSV file."""
    with _open_station_records(station_file) as reader:
        records = reporter.track_count(_select_records(reader, query, limit), "Exporting", "records")
        return export_csv(reader.data_directory, records, output_directory)


def replay_stored_parts(
    station_file: Path,
    query: RecordQuery,
    limit: int | None,
    recipe_path: Path | None,
    backend_name: BackendName,
    reporter: Reporter,
) -> Generator[ReplayedPart, None, None]:
    """Inspect the matching parts again, under `recipe_path` or else each under its archived recipe."""
    with _open_station_records(station_file) as reader, closing(open_backend(backend_name)) as backend:
        records = reporter.track_count(_select_records(reader, query, limit), "Replaying", "records")
        for record, result in replay_records(reader.data_directory, records, backend, recipe_path):
            yield ReplayedPart(record, result)


def _validate_note(note: str) -> None:
    """Apply the same limits as the screen."""
    try:
        note.encode()
        TypeAdapter(MarkNote).validate_python(note)
    except UnicodeEncodeError as error:
        raise InputError(f"--note is not UTF-8 text at character {error.start + 1}. Use a UTF-8 terminal.") from error
    except ValidationError as error:
        raise InputError(f"--note has {len(note)} characters. {error.errors()[0]['msg']}.") from error


def mark_record(station_file: Path, serial: int, mark: ReviewMark, note: str | None) -> None:
    """Store a review of the verdict of record `serial`. `note=None` keeps the previous note."""
    if note is not None:
        _validate_note(note)
    with _open_station_records(station_file) as reader:  # a missing database is invalid input here, not a fault
        mark_part(reader.data_directory, serial, mark, note)


def export_marked_parts(station_file: Path, output_directory: Path) -> Iterator[tuple[PartRecord, str]]:
    """Add the marked parts to a training set, and yield each record with a description of the outcome."""
    with _open_station_records(station_file) as reader:
        yield from export_training(reader.data_directory, reader.find_marked_parts(), output_directory)
