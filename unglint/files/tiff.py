"""TIFF files. tifffile and imagecodecs decode the samples; Pillow converts pages that are not grey or RGB."""

import logging
from itertools import islice
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

from unglint.core.arrays import Array
from unglint.core.errors import InputError
from unglint.files.limits import MAX_IMAGE_COUNT
from unglint.files.page_header import PageHeader, create_page_header

_ORIENTATION_TAG = 274
_GREY_AND_RGB = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # its warnings concern unused tags; errors are raised


def _list_pages(tiff: tifffile.TiffFile) -> list[tuple[int, TiffPage]]:
    """Return each page with its index, omitting thumbnails unless the file has nothing else."""
    pages = [(index, page.aspage()) for index, page in enumerate(islice(tiff.pages, MAX_IMAGE_COUNT + 1))]
    if len(pages) > MAX_IMAGE_COUNT:
        raise InputError(f"{tiff.filename} has more pages than the limit of {MAX_IMAGE_COUNT}. Split it.")
    if not pages:
        raise ValueError("it has no pages")
    return [(index, page) for index, page in pages if not page.is_reduced] or pages


def _get_page_header(page: TiffPage) -> PageHeader:
    byte_count = page.nbytes * 3 if page.photometric == PHOTOMETRIC.PALETTE else page.nbytes
    return create_page_header(page.imagewidth, page.imagelength, byte_count, page.tags.valueof(_ORIENTATION_TAG, 1))


def read_tiff_headers(path: Path) -> list[PageHeader]:
    """Describe each page without decoding it."""
    with tifffile.TiffFile(path) as tiff:
        return [_get_page_header(page) for _, page in _list_pages(tiff)]


def _apply_orientation(pixels: Array, orientation: int) -> Array:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return np.ascontiguousarray(pixels)


def _decode_samples(page: TiffPage) -> Array:
    pixels = page.asarray()
    if "S" in page.axes:
        pixels = np.moveaxis(pixels, page.axes.index("S"), -1)
        pixels = pixels[..., :3] if page.photometric == PHOTOMETRIC.RGB else pixels[..., 0]
    if page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
        pixels = 2**page.bitspersample - 1 - pixels
    return _apply_orientation(pixels, page.tags.valueof(_ORIENTATION_TAG, 1))


def _decode_page(path: Path, index: int, page: TiffPage) -> Array:
    # Some codecs pad a truncated segment instead of failing.
    segment_ends = (offset + count for offset, count in zip(page.dataoffsets, page.databytecounts, strict=False))
    if page.compression != COMPRESSION.NONE and max(segment_ends, default=0) > page.parent.filehandle.size:
        raise ValueError("it is truncated")
    bit_depth = np.max(page.bitspersample)
    if page.photometric in _GREY_AND_RGB and bit_depth >= 8:
        return _decode_samples(page)
    if bit_depth > 8:
        if page.samplesperpixel == 1:  # such as a raw colour filter array
            return _decode_samples(page)
        raise ValueError(f"a page of {bit_depth} bits must be grey or RGB; convert it")
    with Image.open(path) as image:
        image.seek(index)
        return np.asarray(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB"))


def read_tiff(path: Path) -> list[Array]:
    """Decode every page except thumbnails, upright and at full depth."""
    with tifffile.TiffFile(path) as tiff:
        return [_decode_page(path, index, page) for index, page in _list_pages(tiff)]


def write_tiff(path: Path, image: Array) -> None:
    """Write one uncompressed grey or RGB page."""
    tifffile.imwrite(path, image, photometric="rgb" if image.ndim == 3 else "minisblack")
