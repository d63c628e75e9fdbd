import numpy as np
import pytest

import unglint
from testkit import reference_fusion

SONY_CELL_DEG = [90, 45, 135, 0]


def interleave_planes(planes, step=1):
    """Take each pixel from the plane that corresponds to its position in the 2x2 cell."""
    y, x = np.indices(planes[0].shape[:2]) // step % 2
    return np.choose((2 * y + x).reshape(y.shape + (1,) * (planes[0].ndim - 2)), planes)


def create_bayer_frame(image, pattern="RGGB", step=1):
    return interleave_planes([image[..., "RGB".index(colour)] for colour in pattern], step)


def render_polarised_mosaic(diffuse, glare, glare_angle_deg=25, cell=SONY_CELL_DEG):
    doubled_rad = np.radians(2 * glare_angle_deg)
    stokes = np.array(
        np.broadcast_arrays(2 * diffuse + glare, glare * np.cos(doubled_rad), glare * np.sin(doubled_rad))
    )
    return interleave_planes(np.tensordot(reference_fusion.build_malus_matrix(cell), stokes, 1))


@pytest.mark.parametrize("cell", [SONY_CELL_DEG, [0, 45, 135, 90], [89, 46.5, 134, 1]])
@pytest.mark.parametrize("shape", [(4, 4), (9, 31), (700, 501)])
def test_uniform_glare_is_removed_including_at_the_borders(cell, shape):
    fused = unglint.fuse([render_polarised_mosaic(np.full(shape, 40.0), 150, cell=cell)], mosaic=cell, white=255)
    np.testing.assert_allclose(fused.image, 40, atol=1e-3)
    assert not fused.blind.any()


@pytest.mark.parametrize("edge_index", [10, 11])
@pytest.mark.parametrize("transposed", [False, True])
def test_edge_produces_no_false_polarisation(edge_index, transposed):
    """Linear interpolation would produce a dark line along the edge."""
    diffuse = np.where(np.arange(24) < edge_index, 20.0, 200) * np.ones((24, 1))
    diffuse = diffuse.T if transposed else diffuse
    np.testing.assert_allclose(
        unglint.fuse([render_polarised_mosaic(diffuse, 30)], mosaic=True, white=255).image, diffuse, atol=1e-3
    )


def test_one_clipped_angle_of_a_mosaic_is_solved_and_two_are_blind():
    fused = unglint.fuse(
        [np.minimum(render_polarised_mosaic(np.full((8, 8), 40.0), 260, 0), 255)], mosaic=True, white=255
    )
    np.testing.assert_allclose(fused.image, 40, atol=1e-3)
    assert not fused.blind.any()
    assert unglint.fuse(
        [np.minimum(render_polarised_mosaic(np.full((8, 8), 40.0), 400), 255)], mosaic=True, white=255
    ).blind.all()


def test_mosaic_bracket_removes_glare_that_clips_the_long_exposure():
    frames = [
        np.minimum(render_polarised_mosaic(np.full((8, 8), 40.0), 2000) * exposure_s, 255) for exposure_s in (0.1, 1)
    ]
    fused = unglint.fuse(frames, exposures_s=[0.1, 1], mosaic=True, white=255)
    np.testing.assert_allclose(fused.image, 40, atol=1e-2)


@pytest.mark.parametrize("pattern", ["RGGB", "GRBG", "GBRG", "BGGR"])
def test_bayer_frames_are_converted_to_rgb(pattern):
    colour = np.broadcast_to([90.0, 50, 20], (11, 13, 3))
    frames = [create_bayer_frame(colour + glare, pattern) for glare in (100, 50, 0, 50)]
    np.testing.assert_allclose(
        unglint.fuse(frames, [0, 45, 90, 135], bayer=pattern, white=255).image, colour, atol=1e-3
    )
    raw = create_bayer_frame(render_polarised_mosaic(colour, 100), pattern, step=2)[:10, :12]
    np.testing.assert_allclose(
        unglint.fuse([raw], mosaic=True, bayer=pattern, white=255).image, colour[:10, :12], atol=1e-3
    )


@pytest.mark.parametrize("mosaic", [False, True])
@pytest.mark.parametrize("edge_index", range(12, 16))
def test_debayered_grey_edge_has_no_zipper_artefacts_or_blind_pixels_and_little_ringing(mosaic, edge_index):
    raw = np.where(np.arange(28) < edge_index, 20, 250).astype(np.uint8) * np.ones((28, 1), np.uint8)
    fused = unglint.fuse([raw], mosaic=mosaic, bayer="RGGB")
    assert np.ptp(fused.image, axis=0).max() < 0.01
    assert 20 - (0.06 * 230 if mosaic else 0.1) < fused.image.min() < fused.image.max() < 250.1
    assert not fused.blind.any()


def test_clipped_channel_makes_a_colour_mosaic_blind():
    raw = create_bayer_frame(np.broadcast_to([255, 100, 50], (16, 16, 3)), step=2).astype(np.uint8)
    fused = unglint.fuse([raw], mosaic=True, bayer="RGGB")
    assert fused.blind.all()
    np.testing.assert_allclose(fused.image[..., 1:], np.broadcast_to([100, 50], (16, 16, 2)), atol=0.01)


@pytest.mark.parametrize("colour", [False, True])
def test_unpolarised_image_has_lower_error_than_with_polanalyser(data_directory, colour):
    polanalyser = pytest.importorskip("polanalyser")
    ground_truth = unglint.read_image(data_directory / "stitch/graf/img1.png") // 2
    ground_truth = ground_truth if colour else ground_truth[..., 1].copy()
    raw = create_bayer_frame(ground_truth, step=2) if colour else ground_truth
    planes = polanalyser.demosaicing(raw, polanalyser.COLOR_PolarRGB if colour else polanalyser.COLOR_PolarMono)
    peer_image = polanalyser.cvtStokesToImin(polanalyser.calcStokes(planes, np.radians([0, 45, 90, 135])))
    actual = unglint.fuse([raw], mosaic=True, bayer="RGGB" if colour else None).image
    assert (
        np.square(actual - ground_truth).mean()
        < np.square((peer_image[..., ::-1] if colour else peer_image) - ground_truth).mean() / 1.5
    )


@pytest.mark.parametrize("seed", range(12))
def test_integer_mosaic_matches_the_same_frame_in_float(seed):
    rng = np.random.default_rng(seed)
    dtype, max_count = [(np.uint8, 255), (np.uint16, 4095), (np.uint16, 65535)][seed % 3]
    channel_shape = (3,) if seed % 4 == 0 else ()
    shape = (*rng.integers(4, (100, 700)), *channel_shape)
    raw = np.minimum(rng.uniform(0, 1.1, shape) * max_count, max_count).astype(dtype)[::-1]
    options = {"white": max_count - 2.5, "black": seed % 5, "exposure_ratio": 1.25}
    actual, expected = (
        unglint.fuse([frame], None, [2**-9], mosaic=True, **options) for frame in (raw, raw.astype(float))
    )
    # The clip bit in a float's mantissa can break a tie between the two largest samples.
    assert np.mean(~np.isclose(actual.image, expected.image, atol=1e-6 * max_count * 2**9)) < 2e-3
    assert np.mean(actual.blind != expected.blind) < 2e-3
    assert 0 < actual.blind.mean() < 0.8
