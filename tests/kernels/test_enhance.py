import numpy as np
import pytest

import unglint


def test_single_highlight_does_not_set_the_stretch_range():
    image = np.linspace(1000, 2000, 10_000).reshape(100, 100)
    image[0, 0] = 60_000
    assert np.percentile(unglint.enhance(image, ["stretch"]), [1, 50, 99]) == pytest.approx([0.01, 0.5, 0.99], abs=0.01)
    assert not unglint.enhance(np.full((5, 5), 9), ["stretch"]).any()


def test_median_removes_a_hot_pixel_and_sharpening_subtracts_the_laplacian():
    image = np.full((5, 5), 1000, np.uint16)
    image[2, 2] = 1100
    assert (unglint.enhance(image, ["median"]) == 1000).all()
    assert unglint.enhance(image, ["sharpen"])[2].tolist() == [1000, 900, 1500, 900, 1000]
    assert (unglint.enhance(image, ["median", "sharpen"]) == 1000).all()
