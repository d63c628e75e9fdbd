"""Inspection of stored captures, to compare with their recorded verdicts."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from unglint.files.capture import is_capture, load_capture
from unglint.inspection.inspector import Inspector
from unglint.inspection.result import InspectionResult
from unglint.kernels.backend import ComputeBackend
from unglint.runtime.records.archive import Archive
from unglint.runtime.records.image_store import get_image_directory
from unglint.runtime.records.part_record import PartRecord


def replay_records(
    data_directory: Path, records: Iterable[PartRecord], backend: ComputeBackend, recipe_path: Path | None
) -> Iterator[tuple[PartRecord, InspectionResult | None]]:
    """Yield each record with a new result, or with None if its frames are not stored.

    If `recipe_path` is None, each part is inspected with its archived recipe.
    """
    load_inspector = lru_cache(maxsize=8)(lambda path: Inspector.from_file(path, backend))
    if recipe_path:
        load_inspector(recipe_path)  # an invalid recipe is reported even if no frames are stored
    for record in records:
        if is_capture(capture_directory := get_image_directory(data_directory, record["serial"], "capture")):
            path = recipe_path or Archive(data_directory).get_recipe_path(record["recipe_sha256"])
            yield record, load_inspector(path).inspect_capture(load_capture(capture_directory))
        else:
            yield record, None
