"""Export of records as CSV, with a cropped image of each defect."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from unglint.files.capture import format_shot_name
from unglint.files.images import read_image, write_image
from unglint.inspection.drawing import crop_defect
from unglint.runtime.records.database import format_local_time
from unglint.runtime.records.image_store import get_image_directory
from unglint.runtime.records.part_record import PartRecord

_PART_COLUMNS = (
    *("serial", "part_id", "lot", "triggered_at", "verdict", "reason", "elapsed_ms"),
    *("recipe", "recipe_name", "challenge", "origin", "mark", "note"),
)
_DEFECT_COLUMNS = (
    *("class", "confidence", "view", "camera", "left", "top", "right", "bottom"),
    *("length", "width", "area", "perimeter", "unit", "picture"),
)


def _escape_cell(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _format_line(values: Iterable[object]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerow(map(_escape_cell, values))
    return buffer.getvalue()


def _get_part_cells(record: Mapping[str, Any]) -> list[object]:
    return [record[column] for column in _PART_COLUMNS]


def _get_defect_cells(defect: Mapping[str, Any], image_name: str) -> list[object]:
    unit = "mm" if "length_mm" in defect else "px"
    sizes = [defect[key] for key in (f"length_{unit}", f"width_{unit}", f"area_{unit}2", f"perimeter_{unit}")]
    location = [defect["view"], defect["camera"], *defect["box"]]
    return [defect["class"], defect["score"], *location, *sizes, unit, image_name]


def generate_csv_lines(
    records: Iterable[PartRecord], export_image: Callable[[PartRecord, int], str] = lambda *_: ""
) -> Iterator[str]:
    """Yield the header, a line for each defect, and a line for each part without defects.

    Args:
        records: The parts to export.
        export_image: Returns the `picture` cell, given a record and the index of one of its defects.
    """
    # The byte order mark tells Excel that the file is UTF-8.
    yield "\ufeff" + _format_line([*_PART_COLUMNS, *_DEFECT_COLUMNS, "local_time"])
    for record in records:
        part_cells = _get_part_cells(record)
        local_time = format_local_time(record["triggered_at"])
        for index, defect in enumerate(record["defects"]):
            yield _format_line([*part_cells, *_get_defect_cells(defect, export_image(record, index)), local_time])
        if not record["defects"]:
            yield _format_line([*part_cells, *[""] * len(_DEFECT_COLUMNS), local_time])


def export_csv(data_directory: Path, records: Iterable[PartRecord], output_directory: Path) -> Path:
    """Write records.csv and return its path. Each defect whose image is still stored gets a JPEG in defects/."""
    read_cached_image = lru_cache(maxsize=8)(read_image)

    def export_image(record: PartRecord, index: int) -> str:
        defect = record["defects"][index]
        image_directory = get_image_directory(data_directory, record["serial"], "pictures")
        image_path = image_directory / f"{format_shot_name(defect['view'], defect['camera'])}.jpg"
        if not image_path.is_file():
            return ""
        name = f"defects/{record['serial']}_{index + 1}.jpg"
        write_image(output_directory / name, crop_defect(read_cached_image(image_path), defect["box"]))
        return name

    output_directory.mkdir(parents=True, exist_ok=True)
    csv_path = output_directory / "records.csv"
    with csv_path.open("x", encoding="utf-8", newline="") as csv_file:
        csv_file.writelines(generate_csv_lines(records, export_image))
    return csv_path
