import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, ImageSequence

from unglint import InputError, read_image, write_image
from unglint.files.images import is_image, read_image_size, read_pages
from unglint.kernels.levels import infer_white

PIXELS = np.random.default_rng(0).integers(0, 65536, (40, 50, 4), np.uint16)


def test_every_public_sample_reads_as_pillow_decodes_it(data_directory):
    files = [path for path in sorted((data_directory / "formats").iterdir()) if not path.name.startswith("LICENSE")]
    assert len(files) > 20
    for path in files:
        with Image.open(path) as image_file:
            for page, actual in zip(ImageSequence.Iterator(image_file), read_pages(path), strict=True):
                upright = ImageOps.exif_transpose(page)
                expected = np.asarray(upright.convert("RGB") if page.mode in ("P", "RGBA", "CMYK") else upright)
                # Pillow keeps only the high byte of 16-bit colour.
                np.testing.assert_array_equal(
                    actual >> 8 if actual.shape[2:] and actual.itemsize > 1 else actual, expected, path.name
                )
        assert is_image(path) and read_image_size(path) == read_pages(path)[0].shape[1::-1]
    assert read_image(data_directory / "formats/tiff_16bit_RGB.tiff").dtype == np.uint16


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", "i2", "u4", "f2", "f4", "f8"])
def test_tiff_layouts_keep_every_value(tmp_path, dtype):
    pixels = (PIXELS % (200 if dtype == "u1" else 2000)).astype(dtype)
    path = tmp_path / "a.tif"
    grey = pixels[..., 0]
    rgb = pixels[..., :3]
    for stored, options, expected in (
        (grey, {"compression": "zlib", "tile": (16, 16)}, grey),
        (pixels, {"photometric": "rgb"}, rgb),
        (pixels[..., :2], {"photometric": "minisblack", "extrasamples": [2]}, grey),
        (np.moveaxis(rgb, 2, 0), {"photometric": "rgb", "planarconfig": "separate"}, rgb),
        (np.moveaxis(rgb, 2, 0), {"photometric": "rgb", "planarconfig": "separate", "compression": "lzw"}, rgb),
    ):
        tifffile.imwrite(path, stored, **options)
        np.testing.assert_array_equal(read_image(path), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("colour", [False, True])
def test_lzw_tiffs_keep_their_depth(tmp_path, dtype, colour):
    pixels = (PIXELS[..., :3] if colour else PIXELS[..., 0]).astype(dtype)
    cv2.imwrite(str(tmp_path / "a.tif"), pixels[..., ::-1] if colour else pixels, [cv2.IMWRITE_TIFF_COMPRESSION, 5])
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), pixels, strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_read_upright(tmp_path, orientation):
    image = Image.fromarray(PIXELS[..., 0].astype(np.uint8))
    exif = Image.Exif()
    exif[274] = orientation
    image.save(tmp_path / "a.png", exif=exif)
    image.save(tmp_path / "plain.tif", exif=exif)
    image.save(tmp_path / "lzw.tif", exif=exif, compression="tiff_lzw")
    with Image.open(tmp_path / "a.png") as image_file:
        expected = ImageOps.exif_transpose(image_file)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_image(path), np.asarray(expected), path.name)
        assert read_image_size(path) == expected.size


def test_thumbnail_is_skipped_and_min_is_white_is_inverted(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(PIXELS[..., 0], photometric="miniswhite")
        tiff.write(PIXELS[:8, :8, 0], subfiletype=1)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), 65535 - PIXELS[..., 0])


@pytest.mark.parametrize(
    ("suffix", "dtype", "tolerance"),
    [
        (".PNG", "u2", 0),
        (".TIF", "u2", 0),
        (".Bmp", "u1", 0),
        (".tiff", "f4", 0),
        (".exr", "f4", 0),
        (".hdr", "f4", 512),
    ],
)
@pytest.mark.parametrize("colour", [False, True])
def test_images_round_trip_under_non_ascii_names(tmp_path, suffix, dtype, tolerance, colour):
    pixels = (PIXELS[..., :3] if colour else PIXELS[..., 0]).astype(dtype)
    path = tmp_path / f"pièce n° 1/Ø 部品{suffix}"
    write_image(path, pixels)
    actual = read_image(path)
    assert actual.dtype == pixels.dtype and read_image_size(path) == (50, 40)
    assert np.abs(np.atleast_3d(actual) - np.atleast_3d(pixels).astype(float)).max() <= tolerance


@pytest.mark.parametrize(
    ("name", "dtype"), [("a.jpg", "u2"), ("a.png", "f4"), ("a.png", "i4"), ("a.pgm", "u1"), ("a.gif", "u1")]
)
def test_format_that_cannot_hold_the_image_is_refused(tmp_path, name, dtype):
    with pytest.raises(InputError, match="tiff"):
        write_image(tmp_path / name, PIXELS[..., :3].astype(dtype))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp", ".exr", ".hdr", ".ppm"])
@pytest.mark.parametrize("retained_fraction", [0, 0.6])
def test_truncated_file_is_refused_by_name(tmp_path, suffix, retained_fraction):
    write_image(path := tmp_path / f"part{suffix}", PIXELS[..., :3].astype(np.uint8))
    path.write_bytes(path.read_bytes()[: int(retained_fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=f"part{suffix}: cannot be read"):
        read_image(path)


@pytest.mark.parametrize("compression", ["lzw", "jpeg", "zlib", "packbits"])
def test_truncated_compressed_tiff_is_refused(tmp_path, compression):
    tifffile.imwrite(path := tmp_path / "a.tif", PIXELS[..., 0].astype(np.uint8), compression=compression)
    assert read_image(path).shape == (40, 50)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="truncated"):
        read_image(path)


def encode_png_chunk(chunk_type, content):
    return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", zlib.crc32(chunk_type + content))


def test_huge_image_is_refused_from_its_header_alone(tmp_path):
    header = encode_png_chunk(b"IHDR", struct.pack(">IIBBBBB", 30_000, 30_000, 8, 0, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + encode_png_chunk(b"IDAT", b""))
    (tmp_path / "a.pgm").write_bytes(b"P5 30000 30000 255\n")
    (tmp_path / "a.hdr").write_bytes(b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 30000 +X 30000\n")
    tifffile.imwrite(tmp_path / "a.tif", shape=(30_000, 30_000), dtype="u1")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="900 megapixels; the limit is 400"):
            read_image(path)


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("msb_aligned", [False, True])
def test_white_level_of_10_to_14_bit_data_is_inferred(bits, msb_aligned):
    frame = np.minimum(np.arange(20_000), 2**bits - 1).astype(np.uint16)[None]
    if msb_aligned:
        frame <<= 16 - bits
    assert 0.98 * frame.max() < infer_white([frame // 2, frame]) <= frame.max()
