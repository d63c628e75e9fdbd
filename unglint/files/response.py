"""Camera response curve files: a float TIFF with one row per pixel code and one column per colour channel."""

from pathlib import Path

from unglint.core.arrays import Array
from unglint.core.errors import InputError
from unglint.files.images import TIFF_SUFFIXES, read_image, write_image

_CURVE_SHAPES = ((256, 1), (256, 3), (65536, 1), (65536, 3))


def write_response(path: Path, response: Array) -> None:
    """Write a response curve, raising InputError unless `path` has a TIFF suffix."""
    if path.suffix.lower() not in TIFF_SUFFIXES:
        raise InputError(f"{path}: a response curve is saved as .tiff. Change the suffix.")
    write_image(path, response)


def read_response(path: Path) -> Array:
    """Read a curve of shape (256 or 65536, 1 or 3), raising InputError for any other image."""
    curve = read_image(path)
    if curve.shape not in _CURVE_SHAPES:
        raise InputError(
            f"{path} is not a response curve: its shape is {curve.shape}. Make one with `unglint fuse --save-response`."
        )
    return curve
