import re

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unglint
from testkit import real_captures
from unglint import CaptureError


def get_tile_positions(stitched):
    return np.array([matrix[:2, 2] for matrix in stitched.transforms])


def create_speckle_image(seed, shape=(420, 560), sigma_px=2.0):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).standard_normal(shape), (0, 0), sigma_px)
    return np.clip(2000 + 500 * noise / noise.std(), 0, 4095).astype(np.uint16)


def crop_tiles(image, corners, width=320, height=240):
    return [image[y : y + height, x : x + width] for x, y in corners]


@pytest.mark.parametrize("tile_order", [[0, 1, 2, 3], [2, 0, 3, 1]])
def test_dendrite_matches_the_published_offsets(data_directory, tile_order):
    assert real_captures.measure_dendrite_error_px(data_directory, tile_order) <= 2


def test_graf_matches_the_published_homographies(data_directory):
    assert real_captures.measure_graf_error_px(data_directory) < 2


def test_textureless_tiles_require_nominal_positions(data_directory):
    directory = data_directory / "stitch/textureless"
    rows = re.findall(r"file: (\S+);.*position: \((\d+), (\d+)\)", (directory / "global-positions-1.txt").read_text())
    tiles = [unglint.read_image(directory / row[0]) for row in rows]
    positions = np.array([row[1:] for row in rows], float)
    stitched = unglint.stitch(tiles, positions)
    np.testing.assert_allclose(get_tile_positions(stitched), positions, atol=2)
    assert stitched.image.dtype == np.uint16
    with pytest.raises(CaptureError, match="nominal positions"):
        unglint.stitch(tiles)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.permutations(range(4)), st.booleans())
def test_tiles_in_any_order_reproduce_the_exact_pixels(seed, tile_order, with_positions):
    image = create_speckle_image(seed)
    grid = np.array([(0, 0), (230, 0), (0, 170), (230, 170)])[tile_order]
    corners = grid + np.random.default_rng(seed).integers(0, 9, (4, 2))
    stitched = unglint.stitch(crop_tiles(image, corners), grid if with_positions else None)
    left, top = corners.min(axis=0)
    covered = stitched.source >= 0
    assert (stitched.image[covered] == image[top:, left:][: len(covered), : covered.shape[1]][covered]).all()


def test_unrelated_tiles_are_rejected_with_or_without_positions():
    tiles = [create_speckle_image(seed, (240, 320)) for seed in (1, 2)]
    for positions in (None, [(0, 0), (230, 0)]):
        with pytest.raises(CaptureError):
            unglint.stitch(tiles, positions)


@pytest.mark.parametrize("period", [20, 31, 48, 75, 130])
def test_periodic_pattern_requires_nominal_positions(period):
    rng = np.random.default_rng(0)
    pattern = np.tile(create_speckle_image(0, (period, period)), (13, 28))
    tiles = [tile + rng.integers(0, 60, tile.shape, np.uint16) for tile in crop_tiles(pattern, [(0, 0), (233, 4)])]
    with pytest.raises(CaptureError):
        unglint.stitch(tiles)
    assert get_tile_positions(unglint.stitch(tiles, [(0, 0), (230, 0)])).tolist() == [[0, 0], [233, 4]]


def test_lens_dust_does_not_register_blank_tiles():
    rng = np.random.default_rng(0)
    dust = np.minimum(create_speckle_image(0, (240, 320)), 1400)
    with pytest.raises(CaptureError):
        unglint.stitch([dust + rng.integers(0, 20, dust.shape, np.uint16) for _ in range(3)])


def test_rotated_tile_is_rectified_despite_its_nominal_position():
    image = create_speckle_image(3)
    rotated = cv2.warpAffine(
        image, cv2.getRotationMatrix2D((270, 120), 3, 1), (560, 420), borderMode=cv2.BORDER_REFLECT
    )
    stitched = unglint.stitch([image[:240, :320], rotated[:240, 220:540]], [(0, 0), (220, 0)])
    x, y = np.round(get_tile_positions(stitched)[0]).astype(int)
    assert np.abs(stitched.image[y + 30 : y + 210, x + 330 : x + 500] - 1.0 * image[30:210, 330:500]).mean() < 100
