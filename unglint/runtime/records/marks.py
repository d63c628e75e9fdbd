"""Marks: a person's review of a verdict. They can be added while the station runs."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated

from pydantic import Field

from unglint.core.choices import ReviewMark
from unglint.runtime.records.database import connect_database, format_timestamp
from unglint.runtime.records.image_store import extend_retention
from unglint.runtime.records.reader import RecordsUnavailableError, open_records

MarkNote = Annotated[str, Field(max_length=1000)]


def mark_part(data_directory: Path, serial: int, mark: ReviewMark, note: str | None) -> None:
    """Store a mark beside the verdict, and extend the retention of the part's images.

    Earlier marks stay in the table, and `note=None` repeats the last note.

    Raises:
        InputError: There is no record `serial`.
        RecordsUnavailableError: The database cannot be read or written.
    """
    with open_records(data_directory) as records:
        previous_note = records.get_part(serial)["note"] or ""
    row = (serial, format_timestamp(), mark, previous_note if note is None else note)
    try:
        with closing(connect_database(data_directory, "rw")) as connection, connection:
            connection.execute("INSERT INTO marks VALUES (?, ?, ?, ?)", row)
        extend_retention(data_directory, serial)
    except sqlite3.Error as error:
        raise RecordsUnavailableError(
            f"The mark of record {serial} cannot be written in {data_directory}: {error}. Check the disk, and retry."
        ) from error
