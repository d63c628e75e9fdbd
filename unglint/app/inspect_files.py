"""Inspection of image files and stored captures."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from unglint.app.reporter import Reporter
from unglint.core.choices import BackendName
from unglint.core.errors import InputError
from unglint.files.capture import find_parts, load_capture
from unglint.inference.metadata import BUNDLED_MODEL_PATH
from unglint.inspection.inspector import Inspector
from unglint.inspection.result import InspectionResult, Verdict
from unglint.kernels.backend import open_backend


@dataclass(frozen=True)
class InspectorOptions:
    """Selects an inspector. Exactly one of `model_path` and `recipe_path` must be set."""

    model_path: Path | None
    """An ONNX file, or `bundled`."""
    recipe_path: Path | None
    min_score: float | None
    backend_name: BackendName


@contextmanager
def open_inspector(options: InspectorOptions) -> Iterator[Inspector]:
    """Yield the selected inspector, and close its back end afterwards."""
    if (options.model_path is None) == (options.recipe_path is None):
        raise InputError("Give either --model or --recipe.")
    with closing(open_backend(options.backend_name)) as backend:
        if options.model_path:
            model_path = BUNDLED_MODEL_PATH if str(options.model_path) == "bundled" else options.model_path
            yield Inspector.from_model(model_path, backend, options.min_score)
        elif options.recipe_path:
            yield Inspector.from_file(options.recipe_path, backend, min_score=options.min_score)


def _find_part_paths(paths: Sequence[Path]) -> list[Path]:
    part_paths = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory.")
        part_paths += find_parts(path)
    if not part_paths:
        raise InputError(f"There are no images or captures in {', '.join(map(str, paths))}.")
    return part_paths


def inspect_parts(
    paths: Sequence[Path], options: InspectorOptions, reporter: Reporter
) -> Generator[tuple[Path, InspectionResult], None, None]:
    """Yield each image or capture at or under `paths` with its result. An unreadable part gets no decision.

    Raises:
        InputError: After the last part, if any was unreadable.
    """
    part_paths = _find_part_paths(paths)
    read_errors = []
    with open_inspector(options) as inspector:
        for part_path in reporter.track_fraction(part_paths, "Inspecting"):
            try:
                result = inspector.inspect_capture(load_capture(part_path, inspector.file_camera))
            except InputError as error:
                read_errors.append(str(error))
                result = InspectionResult(Verdict.NO_DECISION, str(error))
            yield part_path, result
    if len(read_errors) > 1:
        raise InputError(f"{read_errors[0]} {len(read_errors) - 1} more could not be read.")
    if read_errors:
        raise InputError(read_errors[0])
