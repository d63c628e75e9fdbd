"""Image files, read and written at full bit depth. Images are upright, colour is RGB, and alpha is discarded."""

import errno
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from natsort import natsort_keygen
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from unglint.core.arrays import Array
from unglint.core.errors import InputError
from unglint.core.filesystem import write_atomically
from unglint.files.limits import check_memory_capacity
from unglint.files.page_header import PageHeader, create_page_header
from unglint.files.tiff import read_tiff, read_tiff_headers, write_tiff

MAX_PIXELS = 400_000_000
TIFF_SUFFIXES = frozenset({".tif", ".tiff"})
FLOAT_SUFFIXES = TIFF_SUFFIXES | {".exr", ".hdr", ".pfm"}
# Pillow rejects a truncated JPEG, which OpenCV pads with grey. OpenCV keeps 16-bit colour, which Pillow reduces to 8.
_PILLOW_SUFFIXES = frozenset({".jpg", ".jpeg", ".bmp", ".webp"})
IMAGE_SUFFIXES = FLOAT_SUFFIXES | _PILLOW_SUFFIXES | {".png", ".pgm", ".ppm", ".pnm"}
_HDR_OR_PFM_SIZE = re.compile(rb"\n-Y (?P<hdr_h>\d+) \+X (?P<hdr_w>\d+)|^P[Ff]\s+(?P<pfm_w>\d+)\s+(?P<pfm_h>\d+)")

Image.MAX_IMAGE_PIXELS = None  # MAX_PIXELS applies instead
# OpenCV logs decoding failures, which are raised as InputError here. OpenCV 5 moved the function.
getattr(cv2.utils, "logging", cv2).setLogLevel(0)

compute_natural_sort_key = natsort_keygen(key=str)
"""A sort key for paths, under which 2.png precedes 10.png."""


def is_image(path: Path) -> bool:
    """Return whether `path` has a supported image suffix and is not a hidden file."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def _is_allocation_failure(error: Exception) -> bool:
    if isinstance(error, cv2.error):
        return error.code == cv2.Error.StsNoMem
    return isinstance(error, OSError) and error.errno == errno.ENOMEM


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    """Check that `path` is a supported file, and convert decoder errors to InputError or MemoryError."""
    if not path.is_file():
        raise InputError(f"{path} is a directory, not an image." if path.exists() else f"{path}: no such file.")
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(f"{path}: not a known image type. Use one of {' '.join(sorted(IMAGE_SUFFIXES))}.")
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decoder raises its own exception types for a damaged file
        if _is_allocation_failure(error):
            raise MemoryError(str(error)) from error
        cause = " ".join(str(error).split())
        raise InputError(f"{path}: cannot be read as a {path.suffix} image ({cause}).") from error


def _read_exr_header(path: Path) -> PageHeader:
    import OpenEXR

    header = OpenEXR.File(str(path), header_only=True).header()
    width, height = (int(last) - int(first) + 1 for first, last in zip(*header["dataWindow"], strict=True))
    return PageHeader(width, height, width * height * 4 * len(header["channels"]))


def _read_hdr_or_pfm_header(path: Path) -> PageHeader:
    with path.open("rb") as file:
        match = _HDR_OR_PFM_SIZE.search(file.read(65536))
    if not match:
        raise ValueError("its header has no image size")
    width = int(match["hdr_w"] or match["pfm_w"])
    height = int(match["hdr_h"] or match["pfm_h"])
    channel_count = 1 if match[0].startswith(b"Pf") else 3
    return PageHeader(width, height, width * height * 4 * channel_count)


def _read_header_with_pillow(path: Path) -> PageHeader:
    with Image.open(path) as image:
        # getexif() decodes a PNG, unless its EXIF data precede the pixels.
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1
        if image.mode in ("1", "L"):
            pixel_bytes = 1
        elif image.mode.startswith("I"):
            pixel_bytes = 2
        else:
            pixel_bytes = 3  # Pillow reports 16-bit colour as 8-bit, so its size is underestimated by half
        return create_page_header(image.width, image.height, image.width * image.height * pixel_bytes, orientation)


def read_page_headers(path: Path) -> list[PageHeader]:
    """Describe each page without decoding it."""
    suffix = path.suffix.lower()
    with _translate_read_errors(path):
        if suffix in TIFF_SUFFIXES:
            return read_tiff_headers(path)
        if suffix == ".exr":
            return [_read_exr_header(path)]
        if suffix in (".hdr", ".pfm"):
            return [_read_hdr_or_pfm_header(path)]
        return [_read_header_with_pillow(path)]


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the upright (width, height) of the first page without decoding it."""
    header = read_page_headers(path)[0]
    return header.width, header.height


def check_input_limits(paths: Sequence[Path], max_page_count: int, operation: str) -> None:
    """Check from the headers that all pages of `paths` can be held at once.

    Raises:
        InputError: There are more than `max_page_count` pages, or they exceed the memory.
    """
    page_count = len(paths)
    byte_count = 0
    for path in paths:
        if page_count > max_page_count:
            break
        headers = read_page_headers(path)
        page_count += len(headers) - 1
        byte_count += sum(header.byte_count for header in headers)
    if page_count > max_page_count:
        raise InputError(f"At least {page_count} images were given; the limit for {operation} is {max_page_count}.")
    check_memory_capacity(byte_count, f"The images for {operation}")


def _decode_exr(path: Path) -> Array:
    import OpenEXR

    channels = OpenEXR.File(str(path), separate_channels=True).channels()
    if {"R", "G", "B"} <= set(channels):
        names = ["R", "G", "B"]
    elif "Y" in channels:
        names = ["Y"]
    else:
        names = list(channels)
    if len(names) not in (1, 3):
        raise ValueError(f"it has the channels {', '.join(names)}, but RGB or one grey channel is required")
    planes = [channels[name].pixels.astype(np.float32) for name in names]
    return np.dstack(planes) if len(planes) == 3 else np.asarray(planes[0])


def _decode_pages(path: Path) -> list[Array]:
    suffix = path.suffix.lower()
    if suffix in TIFF_SUFFIXES:
        return read_tiff(path)
    if suffix == ".exr":
        return [_decode_exr(path)]
    if suffix in _PILLOW_SUFFIXES:
        with Image.open(path) as image:
            if image.format != "PNG":  # a misnamed PNG may have 16-bit colour
                ImageOps.exif_transpose(image, in_place=True)
                mode = "L" if image.mode in ("L", "1") else "RGB"
                return [np.asarray(image if image.mode == mode else image.convert(mode))]
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if pixels is None:
        raise ValueError("it is damaged or truncated")
    return [pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)]


def read_pages(path: Path | str) -> list[Array]:
    """Read every page of an image file as uint8, uint16 or float32.

    Raises:
        InputError: The file is missing, damaged or unsupported, or exceeds `MAX_PIXELS` or the memory.
    """
    path = Path(path)
    headers = read_page_headers(path)
    pixel_count = sum(header.width * header.height for header in headers)
    if pixel_count > MAX_PIXELS:
        raise InputError(
            f"{path} has {pixel_count / 1e6:.0f} megapixels; the limit is {MAX_PIXELS // 10**6}. Split it."
        )
    check_memory_capacity(sum(header.byte_count for header in headers), path)
    with _translate_read_errors(path):
        pages = _decode_pages(path)
    return [page if page.dtype in (np.uint8, np.uint16) else page.astype(np.float32, copy=False) for page in pages]


def read_image(path: Path | str) -> Array:
    """Read a single-page image file.

    Returns:
        An array of shape (height, width) or (height, width, 3), of type uint8, uint16 or float32.

    Raises:
        InputError: The file cannot be read, or has several pages.
    """
    pages = read_pages(path)
    if len(pages) > 1:
        raise InputError(f"{path} has {len(pages)} pages, but one image is required. Save the page as its own file.")
    return pages[0]


def is_grey(image: Array) -> bool:
    """Return whether `image` has one channel, or three equal channels."""
    if image.ndim == 2:
        return True
    # Testing every 16th row first rejects most colour images quickly.
    return all(bool((rows[..., :2] == rows[..., 1:]).all()) for rows in (image[::16], image))


def read_exif_exposure_s(path: Path) -> float | None:
    """Return the exposure time in the file's EXIF data, or None if there is none."""
    if path.suffix.lower() in FLOAT_SUFFIXES - TIFF_SUFFIXES:
        return None
    try:
        with Image.open(path) as image:
            if image.format == "PNG" and "exif" not in image.info:
                return None
            exif = image.getexif()
            tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    except UnidentifiedImageError:
        return None
    exposure_s = float(tags.get(ExifTags.Base.ExposureTime, 0))
    return exposure_s if exposure_s > 0 else None


def _encode_image(path: Path, image: Array) -> None:
    suffix = path.suffix.lower()
    if suffix in TIFF_SUFFIXES:
        write_tiff(path, image)
    elif suffix == ".exr":  # OpenCV 5 has no EXR codec
        import OpenEXR

        pixels = np.ascontiguousarray(image, np.float32)
        header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
        OpenEXR.File(header, {"RGB" if image.ndim == 3 else "Y": pixels}).write(str(path))
    else:
        pixels = image.astype(np.float32) if suffix in FLOAT_SUFFIXES else image
        try:
            bgr_pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if image.ndim == 3 else pixels
            is_encoded, buffer = cv2.imencode(suffix, bgr_pixels)
        except cv2.error:
            is_encoded = False
        if not is_encoded:
            raise InputError(f"A {suffix} file cannot hold an image of shape {image.shape}. Use .tiff.")
        path.write_bytes(buffer.data)


def check_writable(path: Path) -> None:
    """Raise InputError if `path` is a directory or lacks a supported image suffix."""
    if path.suffix.lower() not in IMAGE_SUFFIXES or path.is_dir():
        raise InputError(f"{path}: name an image file that ends in .tiff, .png, .exr, .hdr or .jpg.")


def write_image(path: Path | str, image: Array) -> None:
    """Write `image` atomically, in the format that the suffix of `path` selects.

    Raises:
        InputError: The format is unsupported, or cannot hold the image's shape or bit depth.
    """
    path = Path(path)
    check_writable(path)
    suffix = path.suffix.lower()
    fits_integer_format = image.dtype == np.uint8 or (image.dtype == np.uint16 and suffix not in _PILLOW_SUFFIXES)
    if not fits_integer_format and suffix not in FLOAT_SUFFIXES:
        raise InputError(f"{path}: a {suffix} file cannot hold {image.dtype} pixels. Use .tiff.")
    with write_atomically(path) as temporary_path:
        _encode_image(temporary_path, image)
