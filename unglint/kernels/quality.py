"""The image quality metrics that the papers report."""

from dataclasses import dataclass

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.kernels.plan import get_default_white
from unglint.kernels.tone import compute_luminance

_HISTOGRAM_BIN_STARTS = (0, 51, 102, 153, 204)


@dataclass(frozen=True)
class Quality:
    """Metrics of an image's luminance, on a scale of 0 to 255 so that images of any bit depth are comparable."""

    rms_noise: float
    """The RMS difference from a 5x5 Gaussian blur."""
    deviation: float
    """The standard deviation."""
    uniformity: float
    """The sum of the squared probabilities of the 256 grey levels."""
    entropy_bits: float
    histogram: tuple[float, ...]
    """The fraction of pixels in each fifth of the scale, darkest first."""
    clipped_fraction: float


def image_quality(image: Array, white: float | None = None, full_scale: float | None = None) -> Quality:
    """Measure the quality of an image.

    Args:
        image: A grey or RGB image.
        white: Values at or above this level are clipped. The default is 99% of an integer type's range.
        full_scale: The value that maps to 255. The default is 255 for uint8, and otherwise `white`.
    """
    white = get_default_white(image.dtype) if white is None else white
    full_scale = full_scale or (255 if image.dtype == np.uint8 else white)
    grey = compute_luminance(image) * np.float32(255 / full_scale)
    np.fmax(np.fmin(grey, 255, out=grey), 0, out=grey)
    level_counts = cv2.calcHist([cv2.convertScaleAbs(grey)], [0], None, [256], [0, 256]).ravel()
    probabilities = level_counts.astype(float) / grey.size
    nonzero_probabilities = probabilities[probabilities > 0]
    return Quality(
        rms_noise=cv2.norm(grey, cv2.GaussianBlur(grey, (5, 5), 0)) / grey.size**0.5,
        deviation=float(cv2.meanStdDev(grey)[1][0, 0]),
        uniformity=float(np.square(probabilities).sum()),
        entropy_bits=abs(float(nonzero_probabilities @ np.log2(nonzero_probabilities))),
        histogram=tuple(np.add.reduceat(probabilities, _HISTOGRAM_BIN_STARTS).tolist()),
        clipped_fraction=int(np.count_nonzero(image >= white)) / image.size,
    )
