"""The enhancement steps of the insert paper: contrast stretching, median filtering and Laplacian sharpening."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np

from unglint.core.arrays import Array, Floats
from unglint.core.errors import InputError
from unglint.kernels.response import subsample_frames

EnhancementStep = Literal["stretch", "median", "sharpen"]
_SHARPENING_KERNEL = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.float32)


def _stretch_contrast(image: Array) -> Array:
    """Map percentiles 0.1 and 99.9 to 0 and 1, so that a highlight does not set the scale. Values may exceed 1."""
    low, high = np.percentile(subsample_frames([image], 250_000), [0.1, 99.9])
    return np.asarray(np.maximum(image - np.float32(low), 0) * np.float32(1 / (high - low) if high > low else 0))


def enhance(image: Array, steps: Sequence[EnhancementStep]) -> Floats:
    """Apply `steps` in order. "stretch" gives values of about 0 to 1; the other steps preserve the image's scale.

    Raises:
        InputError: A step is unknown.
    """
    result: Array = np.ascontiguousarray(image, np.float32)
    for step in steps:
        if step == "stretch":
            result = _stretch_contrast(result)
        elif step == "median":
            result = cv2.medianBlur(result, 3)
        elif step == "sharpen":
            result = np.maximum(cv2.filter2D(result, -1, _SHARPENING_KERNEL), 0)
        else:
            raise InputError(f"The step {step!r} is not one of stretch, median, sharpen.")
    return result
