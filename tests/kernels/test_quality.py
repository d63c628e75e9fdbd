import numpy as np
import pytest

import unglint


@pytest.mark.parametrize("scale", [1, 257])
def test_metrics_of_a_half_black_half_white_image_at_any_bit_depth(scale):
    image = (np.repeat([0, 255], 500)[None] * np.ones((20, 1)) * scale).astype(np.uint8 if scale == 1 else np.uint16)
    quality = unglint.image_quality(image)
    assert (quality.deviation, quality.uniformity, quality.entropy_bits) == pytest.approx((127.5, 0.5, 1))
    assert (quality.histogram, quality.clipped_fraction) == ((0.5, 0, 0, 0, 0.5), 0.5)


def test_uniform_histogram_has_eight_bits_of_entropy():
    quality = unglint.image_quality(np.arange(256, dtype=np.uint8).reshape(16, 16))
    assert (quality.entropy_bits, quality.uniformity) == pytest.approx((8, 1 / 256))


def test_rms_noise_is_the_residual_of_a_gaussian_blur():
    """The 5x5 binomial kernel's centre weight is (6/16)^2, and its squared weights sum to (70/256)^2."""
    noisy = np.random.default_rng(0).normal(128, 10, (300, 300))
    expected = 10 * (1 - 2 * (6 / 16) ** 2 + (70 / 256) ** 2) ** 0.5
    assert unglint.image_quality(noisy, 255).rms_noise == pytest.approx(expected, rel=0.02)
