"""The valid range: whether an image resembles the training images. A black or blurred one has no detections either."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.inference.metadata import Encoding
from unglint.kernels.encode import Encoder, compute_resized_shape, encode_image

_MAX_CELLS_PER_SIDE = 12
_MIN_CELL_SIZE_PX = 16
_EPSILON = 1e-5
_MAX_LAPLACIAN = 8  # of encoded values, which are at most 2
_AVERAGING_ENCODER = Encoder.from_weights(np.eye(1), _MAX_LAPLACIAN, None, 1)
_LAMP_DRIFT_FACTOR = 1.2  # Augmentation varies the brightness by about this factor.
# The diagnosis for each metric when it is (too low, too high).
_DIAGNOSES = {
    "brightness": ("too dark: check the lamp, and that a part is there", "too bright: check the lamp and exposure"),
    "contrast": ("too flat: check that a part is there", "too contrasty: check the part and the light"),
    "detail": ("too smooth: check the focus, and that a part is there", "too noisy or rough: check the lamp and part"),
    "sharpness": ("blurred: check the focus and clean the lens", "too noisy: check the lamp, and that a part is there"),
    "weakest_detail": ("smeared in one place: clean the lens", "too noisy: check the lamp"),
    "dead_share": ("", "blank in part: check the camera and its cable"),
}


def _halve_image(image: Array) -> Array:
    height = image.shape[0] // 2
    width = image.shape[1] // 2
    if min(height, width) < 2:
        return image
    return cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)


def _compute_cell_means(image: Array, grid_shape: tuple[int, int]) -> Array:
    # OpenCV's area resize is several times slower where the cell size is not an integer.
    return np.asarray(_MAX_LAPLACIAN * encode_image(image, _AVERAGING_ENCODER, grid_shape)[0])


def _compute_cell_detail(image: Array, grid_shape: tuple[int, int]) -> Array:
    """Compute the mean absolute Laplacian of each cell."""
    laplacian = cv2.Laplacian(image, cv2.CV_32F)
    return _compute_cell_means(np.abs(laplacian, out=laplacian), grid_shape)


def _count_cells(length_px: int) -> int:
    return min(_MAX_CELLS_PER_SIDE, max(1, length_px // _MIN_CELL_SIZE_PX))


def measure_image_metrics(image: Array, encoding: Encoding, scale: float) -> dict[str, float]:
    """Measure the encoded image, at half of the network's `scale` so that texture outweighs sensor noise."""
    resized_shape = compute_resized_shape(image.shape, scale / 2)
    planes = encode_image(image, encoding.create_encoder(image), resized_shape)[: encoding.colours]
    grey = planes[0] if len(planes) == 1 else (planes[0] + planes[1] + planes[2]) / 3
    grid_shape = (_count_cells(grey.shape[0]), _count_cells(grey.shape[1]))
    fine_detail = _compute_cell_detail(grey, grid_shape)
    coarse_detail = _compute_cell_detail(_halve_image(_halve_image(grey)), grid_shape)
    mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(grey))
    lit_mask = _compute_cell_means(grey, grid_shape) >= 0.99 * mean
    if not lit_mask.any():
        lit_mask = ~lit_mask
    return {
        "brightness": mean,
        "contrast": deviation,
        "detail": float(np.median(fine_detail[lit_mask])),
        "sharpness": float(np.median((fine_detail[lit_mask] + _EPSILON) / (coarse_detail[lit_mask] + _EPSILON))),
        "weakest_detail": float(fine_detail[lit_mask].min()),
        "dead_share": float(np.mean(fine_detail < _EPSILON)),
    }


def fit_valid_range(image_metrics: Sequence[dict[str, float]]) -> dict[str, tuple[float, float]]:
    """Return the observed range of each metric, widened by a margin that shrinks as the image count grows."""
    margin = 0.15 + 1.5 / math.sqrt(len(image_metrics))
    limits = {}
    for name in _DIAGNOSES:
        low = min(metrics[name] for metrics in image_metrics)
        high = max(metrics[name] for metrics in image_metrics)
        if name == "dead_share":
            limits[name] = (0.0, min(high * (1 + margin), (1 + high) / 2))
        else:
            min_factor = _LAMP_DRIFT_FACTOR if name in ("brightness", "contrast") else 1.0
            factor = float(np.clip(1.05 * ((high + _EPSILON) / (low + _EPSILON)) ** margin, min_factor, 2.0))
            limits[name] = (low / factor, high * factor)
    return limits


def describe_range_violation(metrics: dict[str, float], limits: dict[str, tuple[float, float]]) -> str | None:
    """Return a message about the first of `metrics` that is outside its `limits`, or None if all are inside."""
    for name, (low, high) in limits.items():
        value = metrics[name]
        if not low <= value <= high:
            low_diagnosis, high_diagnosis = _DIAGNOSES[name]
            diagnosis = high_diagnosis if value > high else low_diagnosis
            return f"the image is {diagnosis} ({name} {value:.3g}; the model knows {low:.3g} to {high:.3g})"
    return None
