import cv2
import numpy as np
import pytest

from unglint.kernels.encode import LUMA, Encoder, encode_image


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("size", [(61, 83), (20, 31), (1, 1), (100, 170)])
def test_encoding_matches_opencv_resize_followed_by_the_log_curve(dtype, size):
    image = np.random.default_rng(0).integers(0, 256, (70, 90, 3)).astype(dtype)[4:65, 2:85]
    interpolation = cv2.INTER_AREA if size[0] <= 61 else cv2.INTER_LINEAR
    grey = cv2.resize(image @ np.array(LUMA), size[::-1], interpolation=interpolation)
    out = encode_image(
        image, Encoder.from_weights(np.array([LUMA]), 255, 16, 1), size, np.full((1, 128, 192), 9, np.float32)
    )[0]
    np.testing.assert_allclose(out[: size[0], : size[1]], np.log1p(grey / 16) / np.log1p(255 / 16), atol=1e-4)
    assert not out[size[0] :].any() and not out[:, size[1] :].any()
