import cv2
import numpy as np
import pytest

import unglint
from testkit import real_captures, reference_fusion
from testkit.real_captures import compute_median_error
from unglint.kernels.response import is_non_linear

EXPOSURES_S = 2.0 ** np.arange(-4, 5)
RADIANCE = np.exp2(np.random.default_rng(0).uniform(-7, 3, (120, 130)))


def render_bracket(gamma, dtype=np.uint8, black=0):
    max_count = np.iinfo(dtype).max
    return [
        np.rint(black + np.minimum(RADIANCE * exposure_s, 1) ** gamma * (max_count - black)).astype(dtype)
        for exposure_s in EXPOSURES_S
    ]


@pytest.mark.parametrize(("gamma", "dtype", "black"), [(1 / 2.2, np.uint8, 0), (0.6, np.uint16, 0), (1, np.uint8, 12)])
def test_radiance_is_recovered_through_an_unknown_curve(gamma, dtype, black):
    frames = render_bracket(gamma, dtype, black)
    response = unglint.recover_response(frames, EXPOSURES_S)
    fused = unglint.fuse(frames, None, EXPOSURES_S, response=response)
    assert compute_median_error(fused.image, RADIANCE) < 0.02
    expected = reference_fusion.compute_reference_fusion(
        frames, None, EXPOSURES_S, white=round(0.99 * np.iinfo(dtype).max), response=response
    )
    np.testing.assert_allclose(fused.image, expected.image, rtol=1e-4)


def test_memorial_has_lower_error_than_with_opencv_merge(data_directory):
    files, _, exposures_s = real_captures.list_memorial_capture(data_directory)
    frames = [unglint.read_image(file) for file in files]
    times_s = np.float32(exposures_s)
    ground_truth = unglint.read_image(data_directory / "hdr/memorial/memorial.hdr")
    response = unglint.recover_response(frames, exposures_s)
    actual = unglint.fuse(frames, None, exposures_s, response=response).image
    opencv_image = cv2.createMergeDebevec().process(
        frames, times_s, cv2.createCalibrateDebevec().process(frames, times_s)
    )
    assert compute_median_error(actual, ground_truth) < min(compute_median_error(opencv_image, ground_truth), 0.13) / 2
    assert actual[ground_truth > np.percentile(ground_truth, 99.9)].min() > 30 * np.median(actual)
    np.testing.assert_allclose(
        actual,
        reference_fusion.compute_reference_fusion(frames, None, exposures_s, white=252, response=response).image,
        1e-4,
    )


def test_always_clipped_pixel_is_the_maximum_and_always_black_pixel_the_minimum():
    frames = np.array(render_bracket(1 / 2.2))
    frames[:, 0, :2] = 255, 0
    fused = unglint.fuse(frames, None, EXPOSURES_S, response=unglint.recover_response(frames, EXPOSURES_S))
    assert (fused.image[0, 0], fused.image[0, 1]) == (fused.image.max(), fused.image.min())
    assert fused.blind[0, :2].tolist() == [True, False]


@pytest.mark.parametrize("fill", [0, 100, 255])
def test_uniform_frames_produce_no_nan(fill):
    frames = np.full((3, 20, 20, 3), fill, np.uint8)
    response = unglint.recover_response(frames, [1, 2, 4])
    assert np.isfinite(unglint.fuse(frames, None, [1, 2, 4], response=response).image).all()


def test_non_linearity_is_distinguished_from_an_incorrect_exposure():
    assert is_non_linear(render_bracket(1 / 2.2), EXPOSURES_S, 252)
    assert not is_non_linear(render_bracket(1), EXPOSURES_S, 252)
    assert not is_non_linear(render_bracket(1), EXPOSURES_S * np.where(EXPOSURES_S == 1, 1.6, 1), 252)
