import cv2
import numpy as np
import pytest

import unglint

METHODS = ["log", "normalised", "reinhard", "ward"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (37, 53), (20, 30, 3)])
def test_output_is_finite_and_within_range_for_any_input(method, shape):
    extreme_values = np.random.default_rng(0).choice([0, -1, 1e-42, 1, 3e38, np.inf, np.nan], shape)
    impulse = np.zeros(shape)
    impulse[0, 0] = 5
    for image in (np.zeros(shape), np.full(shape, 7.0), np.full(shape, 1e-35), impulse, extreme_values):
        mapped = unglint.tone_map(image, method)
        assert mapped.shape == shape and 0 <= mapped.min() <= mapped.max() <= 1


@pytest.mark.parametrize("method", METHODS)
def test_mapping_is_monotonic_and_scale_invariant(method):
    ramp = np.exp2(np.linspace(-8, 8, 400)) * np.ones((50, 1))
    mapped = unglint.tone_map(ramp, method)
    assert np.diff(mapped[25]).min() > (-0.02 if method == "reinhard" else -1e-6) and mapped[25, -1] > 0.9
    np.testing.assert_allclose(unglint.tone_map(ramp * 4096, method), mapped, atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_highlights_of_a_real_image_stay_bright(data_directory, method):
    radiance = unglint.read_image(data_directory / "hdr/memorial/memorial.hdr")[..., 1]
    mapped = unglint.tone_map(radiance, method)
    assert mapped[radiance > np.percentile(radiance, 99.9)].min() > np.percentile(mapped, 90)


def test_reinhard_matches_the_published_equations(data_directory):
    radiance = unglint.read_image(data_directory / "hdr/exr/Cannon.exr")[..., 1].astype(float) ** 3
    scaled = 0.18 * radiance / np.exp(np.log(radiance).mean())
    blurred = [cv2.GaussianBlur(scaled, (0, 0), 0.25 * 1.6**step) for step in range(9)]
    adaptation = blurred[0]
    is_uniform = True
    for step in range(8):
        is_uniform &= np.abs(blurred[step] - blurred[step + 1]) < 0.05 * (
            2**8 * 0.18 / 1.6 ** (2 * step) + blurred[step]
        )
        adaptation = np.where(is_uniform, blurred[step], adaptation)
    expected = np.minimum(scaled / (1 + adaptation), 1)
    global_only = scaled / (1 + scaled)
    error = np.abs(unglint.tone_map(radiance, "reinhard") - expected).mean()
    assert error < 0.002 and error < np.abs(global_only - expected).mean() / 4


def test_ward_compresses_an_empty_range_without_amplifying_contrast():
    ramp = np.linspace(1, 4, 128) * np.ones((64, 1))
    mapped = unglint.tone_map(np.vstack([ramp, ramp * 1e5]), "ward") * 0.99 + 0.01  # on a display of 100:1
    for row in mapped[[10, -10]]:
        assert 2.5 < row[-1] / row[0] < 4 * 1.3


def test_three_exposures_selects_the_best_and_three_and_five_stops_below():
    exposures_s = 2.0 ** np.arange(9)
    frames = [
        np.minimum(np.linspace(0.5, 3.4, 100) * exposure_s, 255).astype(np.uint8)[None] for exposure_s in exposures_s
    ]
    assert unglint.best_exposure(frames) == 6
    np.testing.assert_allclose(
        unglint.three_exposures(frames, exposures_s, 255), np.dstack(frames)[..., [6, 3, 1]] / 255, 1e-6
    )
