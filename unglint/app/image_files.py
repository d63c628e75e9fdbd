"""The input and output handling that fusion and stitching share."""

from collections.abc import Sequence
from pathlib import Path

from unglint.core.arrays import Array
from unglint.core.errors import InputError
from unglint.files.images import check_writable, is_grey, read_pages
from unglint.files.settings import validate_model
from unglint.inspection.recipe import ImagingSettings


def validate_output_paths(input_paths: Sequence[Path], *output_paths: Path | None) -> None:
    """Raise `InputError` if an output cannot be written, or would overwrite an input or another output."""
    used_paths = {path.resolve() for path in input_paths}
    for path in filter(None, output_paths):
        check_writable(path)
        if path.resolve() in used_paths:
            raise InputError(f"{path} is an input, or is named twice, and would be overwritten. Choose another name.")
        used_paths.add(path.resolve())


def parse_imaging_options(steps: str, **settings: object) -> ImagingSettings:
    """Validate `settings`, and `steps`, a list of enhancement steps separated by commas or spaces."""
    return validate_model(ImagingSettings, {**settings, "steps": steps.lower().replace(",", " ").split()}, "options")


def read_named_pages(paths: Sequence[Path]) -> tuple[list[Array], list[str]]:
    """Return every page of every file, and a name for each. If all pages are grey, they get one channel."""
    images = []
    names = []
    for path in paths:
        pages = read_pages(path)
        images += pages
        names += [f"{path} page {index + 1}" if len(pages) > 1 else str(path) for index in range(len(pages))]
    if all(map(is_grey, images)):
        images = [image if image.ndim == 2 else image[..., 0].copy() for image in images]
    return images, names
