"""`groups.csv`, which assigns images to physical parts and declares images clean."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from unglint.core.errors import InputError
from unglint.files.settings import read_text

_BOOLEANS = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class GroupRow:
    """One row of `groups.csv`. `is_clean` is None if the cell is empty or absent."""

    line_number: int
    file: str
    part: str
    is_clean: bool | None


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    """Return the header's line number, the delimiter and the column names."""
    for line_number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            columns = [cell.strip().lower() for cell in next(csv.reader([line], delimiter=delimiter), [])]
            if "file" in columns and {"part", "clean"} & set(columns):
                return line_number, delimiter, columns
    raise InputError(f"{path} has no header. Start it with the line: file,part,clean")


def read_groups(path: Path) -> Iterator[GroupRow]:
    """Yield the rows below the header, whose columns are `file` and at least one of `part` and `clean`.

    Raises:
        InputError: The header is missing, or a `clean` cell is not a boolean.
    """
    lines = read_text(path).splitlines()
    header_line_number, delimiter, columns = _find_header(lines, path)
    reader = csv.reader(lines[header_line_number:], delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        row = dict(zip(columns, (cell.strip() for cell in cells), strict=False))
        line_number = header_line_number + reader.line_num
        clean_text = row.get("clean", "").lower()
        if clean_text and clean_text not in _BOOLEANS:
            raise InputError(f"{path} line {line_number}: clean is {row['clean']!r}. Write yes or no.")
        if row.get("file"):
            yield GroupRow(line_number, row["file"], row.get("part", ""), _BOOLEANS.get(clean_text))
