"""Commands on a station's stored data: records and backups."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from unglint import app
from unglint.cli.console import CONSOLE_REPORTER, print_json, print_lines, print_message
from unglint.cli.options import BackendOption, JsonOption, StationArgument
from unglint.cli.record_filters import RecordFilters, add_filter_options
from unglint.core.choices import ReviewMark

if TYPE_CHECKING:
    from unglint.inspection.result import InspectionResult
    from unglint.runtime.records.part_record import PartRecord

command_group = Typer(
    help="Search, export, replay and mark a station's records. It may be running.", no_args_is_help=True
)
_LimitOption = Annotated[int, Option("--limit", min=0, help="At most this many, newest first; 0 is all.")]
_OutputDirectoryOption = Annotated[Path, Option("--output", "-o", help="The folder to write.")]


def _print_records(records: Iterator["PartRecord"], as_json: bool) -> None:
    first_records = list(islice(records, 1))  # read before the header, so that a failed query prints only its error
    if not as_json:
        print_lines(app.records.RECORD_TABLE_HEADER)
    for record in chain(first_records, records):
        if as_json:
            print_json(record)
        else:
            print_lines(app.records.format_record_row(record))


def _print_changed_verdict(record: "PartRecord", result: "InspectionResult", as_json: bool) -> None:
    if as_json:
        identity = {"serial": record["serial"], "part_id": record["part_id"], "was": record["judged"]}
        print_json(identity | result.to_json_dict())
    else:
        print_lines(
            f"record {record['serial']}, part {record['part_id']}: "
            f"{record['judged']} becomes {result.verdict.value} ({result.reason})"
        )


@command_group.command(name="search")
@add_filter_options
def search_records(
    station_file: StationArgument, filters: RecordFilters, limit: _LimitOption = 50, as_json: JsonOption = False
) -> None:
    """List parts, newest first."""
    query = app.records.parse_record_query(filters)
    _print_records(app.records.search_records(station_file, query, limit or None), as_json)


@command_group.command(name="export")
@add_filter_options
def export_records(
    station_file: StationArgument,
    output_directory: _OutputDirectoryOption,
    filters: RecordFilters,
    limit: _LimitOption = 0,
) -> None:
    """Write records.csv, with a row and a JPEG for each defect."""
    query = app.records.parse_record_query(filters)
    csv_path = app.records.export_records(station_file, query, limit or None, output_directory, CONSOLE_REPORTER)
    print_lines(f"Wrote {csv_path}")


@command_group.command(name="replay")
@add_filter_options
def replay_records(
    *,
    station_file: StationArgument,
    recipe_path: Annotated[
        Path | None, Option("--recipe", help="By default each part's own, from the archive.")
    ] = None,
    filters: RecordFilters,
    limit: _LimitOption = 0,
    backend_name: BackendOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Judge stored captures again, and list the verdicts that change."""
    query = app.records.parse_record_query(filters)
    parts = app.records.replay_stored_parts(
        station_file, query, limit or None, recipe_path, backend_name, CONSOLE_REPORTER
    )
    changed_count = 0
    unchanged_count = 0
    missing_count = 0
    with closing(parts):
        for part in parts:
            if part.result is None:
                missing_count += 1
            elif part.verdict_changed:
                changed_count += 1
                _print_changed_verdict(part.record, part.result, as_json)
            else:
                unchanged_count += 1
    print_message(
        f"{changed_count} verdicts change and {unchanged_count} do not. {missing_count} parts' frames were not kept."
    )


@command_group.command(name="suspects")
def list_suspect_parts(
    station_file: StationArgument,
    recipe_number: Annotated[
        int | None, Option("--recipe", min=1, max=65535, help="Only the recipe with this number.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the parts that passed since the last good check before a challenge part was misjudged."""
    _print_records(app.records.find_suspect_records(station_file, recipe_number), as_json)


@command_group.command(name="changes")
def list_changes(station_file: StationArgument, limit: _LimitOption = 50) -> None:
    """List starts, faults, and changes of recipe and settings, as JSON lines."""
    for change in app.records.list_changes(station_file, limit or None):
        print_json(change)


@command_group.command(name="mark")
def mark_record(
    station_file: StationArgument,
    serial: Annotated[int, Argument(metavar="RECORD")],
    mark: Annotated[ReviewMark, Argument(metavar="right|wrong")],
    note: Annotated[str | None, Option("--note", help="By default the previous note stays.")] = None,
) -> None:
    """Mark a verdict right or wrong."""
    app.records.mark_record(station_file, serial, mark, note)


@command_group.command(name="training")
def export_marked_parts(station_file: StationArgument, output_directory: _OutputDirectoryOption) -> None:
    """Add the marked parts to a training set, and withdraw labels that a later mark contradicts."""
    for record, outcome in app.records.export_marked_parts(station_file, output_directory):
        print_lines(f"record {record['serial']}, {record['verdict']}, marked {record['mark']}: {outcome}")


def create_backup(
    station_file: StationArgument,
    output_path: Annotated[Path, Option("--output", "-o", help="The ZIP file to write.")],
    include_images: Annotated[bool, Option("--images", help="Include the stored pictures and frames.")] = False,
) -> None:
    """Save a station's settings, recipes, models, calibrations and records in one file."""
    app.backups.create_backup(station_file, output_path, include_images)
    print_lines(f"Wrote {output_path}")


def restore_backup(
    backup_path: Annotated[Path, Argument(metavar="BACKUP.zip")],
    output_directory: Annotated[Path, Argument(metavar="DIR")],
) -> None:
    """Unpack a backup on a spare. Nothing is overwritten."""
    station = app.backups.restore_station(backup_path, output_directory)
    print_lines(f"Restored {station.station_file}")
    if station.external_directory:
        print_lines(
            "Some files were outside the station's directory. "
            f"Copy them from {station.external_directory} to their original paths."
        )
