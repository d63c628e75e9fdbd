"""Exposure selection and tone mapping, which reduce a high dynamic range to values from 0 to 1."""

from collections.abc import Callable, Sequence
from typing import Literal

import cv2
import numpy as np

from unglint.core.arrays import Array, Floats
from unglint.core.errors import InputError
from unglint.kernels import scalar as s
from unglint.kernels.encode import LUMA, Encoder, encode_image
from unglint.kernels.fusion import Frames, validate_frames
from unglint.kernels.jit import Real, compile_loop, run_in_row_bands
from unglint.kernels.native import select_max, select_min
from unglint.kernels.plan import get_default_white
from unglint.kernels.response import subsample_frames

ToneMap = Literal["log", "normalised", "reinhard", "ward"]
THREE_EXPOSURE_STOPS = (0, -3, -5)
_WELL_EXPOSED_RANGE = (0.1, 0.9)


def compute_luminance(image: Array) -> Floats:
    """Return a grey or RGB image as contiguous (height, width) float32, which may be `image` itself."""
    pixels = np.ascontiguousarray(image, np.float32)
    return pixels if pixels.ndim == 2 else np.asarray(cv2.transform(pixels, np.array([LUMA])), np.float32)


def best_exposure(frames: Frames, white: float | None = None) -> int:
    """Return the index of the frame with the most pixels between 10% and 90% of `white`."""
    arrays = validate_frames(frames)
    levels = subsample_frames(arrays, 50_000) / (get_default_white(arrays[0].dtype) if white is None else white)
    return int(((levels > _WELL_EXPOSED_RANGE[0]) & (levels < _WELL_EXPOSED_RANGE[1])).sum(axis=(1, 2)).argmax())


def select_nearest_stops(exposures_s: Sequence[float], best_exposure_s: float) -> list[int]:
    """Return the indices of the exposures nearest to 0, 3 and 5 stops below `best_exposure_s`."""
    stops = np.log2(np.array(exposures_s) / best_exposure_s)
    return [int(np.abs(stops - target_stop).argmin()) for target_stop in THREE_EXPOSURE_STOPS]


def three_exposures(frames: Frames, exposures_s: Sequence[float], white: float | None = None) -> Floats:
    """Return the best exposure and those 3 and 5 stops below it, as the channels of a (height, width, 3) image."""
    arrays = validate_frames(frames)
    if len(exposures_s) != len(arrays) or min(exposures_s) <= 0:
        raise InputError(
            f"The {len(arrays)} frames have the exposures {np.asarray(exposures_s).tolist()}. "
            "Give one positive exposure for each frame."
        )
    white = get_default_white(arrays[0].dtype) if white is None else white
    indices = select_nearest_stops(exposures_s, exposures_s[best_exposure(arrays, white)])
    channels = np.dstack([compute_luminance(arrays[index]) for index in indices])
    return np.asarray(np.minimum(channels / np.float32(white), 1))


def _sample_positive_values(grey: Floats) -> Array:
    """Return a subsample of the positive pixels, which is never empty."""
    values = subsample_frames([grey], 100_000).ravel()
    values = values[values > 0]
    return values if len(values) else np.array([max(float(grey.max()), 1e-6)])


def _apply_log_curve(image: Floats) -> Floats:
    """Apply the same log curve to every channel."""
    rows = image.reshape(len(image), -1)
    median, highlight = np.percentile(_sample_positive_values(image), [50, 99.9])
    encoder = Encoder.from_weights(np.ones((1, 1)), max(highlight, 2 * median), median / 4, 1)
    mapped = encode_image(rows, encoder, (len(rows), rows.shape[1]))
    return np.minimum(mapped, 1, out=mapped).reshape(image.shape)


def _normalise_to_max(image: Floats) -> Floats:
    return np.asarray(image / max(image.max(), np.float32(1e-30)), np.float32)


@compile_loop
def _update_adaptation(
    adaptation: Array, growing: Array, centre: Array, surround: Array, floor: Real, start_row: int, end_row: int
) -> None:
    """Enlarge each pixel's neighbourhood by one scale, unless its local contrast has exceeded the threshold."""
    for y in range(start_row, end_row):
        for x in range(adaptation.shape[1]):
            value = centre[y, x]
            is_uniform = growing[y, x] & (abs(value - surround[y, x]) < np.float32(0.05) * (floor + value))
            level = value if is_uniform else adaptation[y, x]
            growing[y, x] = is_uniform
            adaptation[y, x] = level


def _blur_image(image: Floats, half_size_image: Array, sigma: float, out: Array) -> Array:
    if sigma < 2.5:
        return cv2.GaussianBlur(image, (2 * round(3 * sigma) + 1,) * 2, sigma, out)
    # Downscaling and upscaling by two already blur with a variance of 1.
    blurred = cv2.GaussianBlur(half_size_image, (2 * round(1.5 * sigma) + 1,) * 2, (sigma**2 - 1) ** 0.5 / 2)
    return cv2.resize(blurred, image.shape[::-1], out, interpolation=cv2.INTER_LINEAR)


def _apply_reinhard(grey: Floats) -> Floats:
    """Apply the local operator of Reinhard et al. (2002): key 0.18, sharpening 8, threshold 0.05 and 8 scales."""
    key = 0.18
    scaled = grey * np.float32(key / np.exp(np.log(_sample_positive_values(grey)).mean()))
    half_size = (grey.shape[1] + 1) // 2, (grey.shape[0] + 1) // 2
    half_size_image = cv2.resize(scaled, half_size, interpolation=cv2.INTER_AREA)
    centre = _blur_image(scaled, half_size_image, 0.25, np.empty_like(scaled))
    free_buffer = np.empty_like(scaled)
    adaptation = centre.copy()
    growing = np.ones(grey.shape, np.bool_)
    for scale in 1.6 ** np.arange(8):
        surround = _blur_image(scaled, half_size_image, 0.25 * 1.6 * scale, free_buffer)
        floor = np.float32(2**8 * key / scale**2)
        run_in_row_bands(_update_adaptation, grey.shape, adaptation, growing, centre, surround, floor)
        free_buffer = centre
        centre = surround
    adaptation += 1
    return np.asarray(np.divide(scaled, adaptation, out=adaptation), np.float32)


@compile_loop
def _apply_lookup_table(
    grey: Array, min_stop: Real, bins_per_stop: Real, table: Array, out: Array, start_row: int, end_row: int
) -> None:
    max_position = np.float32(len(table) - 1.001)
    for y in range(start_row, end_row):
        input_row = grey[y]
        row = out[y]
        for x in range(len(row)):
            position = (s.approximate_log2(select_max(input_row[x], np.float32(1e-30))) - min_stop) * bins_per_stop
            row[x] = select_min(select_max(position, s.ZERO), max_position)
        for x in range(len(row)):
            index = np.uint32(row[x])
            row[x] = table[index] + (row[x] - np.float32(index)) * (table[index + np.uint32(1)] - table[index])


def _apply_ward(grey: Floats) -> Floats:
    """Apply histogram adjustment with a linear ceiling (Ward Larson et al., 1997), for a 100:1 display."""
    bin_count = 100
    display_stops = np.log2(100)
    scale = min(1.0, 128 / max(grey.shape))  # the eye adapts over about one degree, not per pixel
    foveal = cv2.resize(grey, [max(1, round(side * scale)) for side in grey.shape[::-1]], interpolation=cv2.INTER_AREA)
    stops = np.log2(_sample_positive_values(np.asarray(foveal, np.float32)))
    max_stop = float(np.log2(max(float(grey.max()), 2.0 ** stops.max())))
    min_stop = min(float(stops.min()), max_stop - display_stops)
    counts = np.histogram(stops, bin_count, (min_stop, max_stop))[0] + 1e-3
    # Each bin receives display range in proportion to its count, but never more contrast than a linear mapping gives.
    # Ward truncates and redistributes until convergence; this solves for the limit. Empty bins receive the remainder.
    ceiling = (max_stop - min_stop) / bin_count
    gains = 1 / np.sort(counts)[::-1]
    allocated_stops = np.minimum(np.outer(gains, counts), 1).sum(axis=1) * ceiling
    bin_stops = np.minimum(np.interp(display_stops, np.r_[0, allocated_stops], np.r_[0, gains]) * counts, 1) * ceiling
    display_levels = np.exp2(np.r_[0, bin_stops.cumsum()] - display_stops)
    table = ((display_levels - display_levels[0]) / (1 - display_levels[0])).astype(np.float32)
    bins_per_stop = np.float32(bin_count / (max_stop - min_stop))
    out = np.empty_like(grey)
    run_in_row_bands(_apply_lookup_table, grey.shape, grey, np.float32(min_stop), bins_per_stop, table, out)
    return out


@compile_loop
def _restore_colour(image: Array, grey: Array, mapped: Array, out: Array, start_row: int, end_row: int) -> None:
    for y in range(start_row, end_row):
        input_row = image[y]
        output_row = out[y]
        for x in range(grey.shape[1]):
            gain = mapped[y, x] / select_max(grey[y, x], np.float32(1e-30))
            for channel in range(3):
                output_row[3 * x + channel] = select_min(select_max(input_row[3 * x + channel] * gain, s.ZERO), s.ONE)


_OPERATORS: dict[str, Callable[[Floats], Floats]] = {
    "log": _apply_log_curve,
    "normalised": _normalise_to_max,
    "reinhard": _apply_reinhard,
    "ward": _apply_ward,
}


def tone_map(radiance: Array, method: ToneMap = "log") -> Floats:
    """Map a grey or RGB radiance image to values from 0 to 1. Every method adapts to the image's content.

    Raises:
        InputError: `method` is unknown, or the image's shape is unsupported.
    """
    if method not in _OPERATORS:
        raise InputError(f"The tone map {method!r} is not one of {', '.join(_OPERATORS)}.")
    image = np.ascontiguousarray(radiance, np.float32)
    if not image.size or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
        raise InputError(f"The image has shape {image.shape}. Give (height, width), or (height, width, 3) for colour.")
    if not 0 <= image.min() <= image.max() < s.HUGE:
        image = np.nan_to_num(image, posinf=float(np.max(image, where=np.isfinite(image), initial=0))).clip(0, s.HUGE)
    if method in ("log", "normalised"):
        return _OPERATORS[method](image)
    grey = compute_luminance(image)
    mapped = _OPERATORS[method](grey)
    if image.ndim == 2:
        return np.minimum(mapped, 1, out=mapped)
    out = np.empty_like(image)
    run_in_row_bands(
        _restore_colour, grey.shape, image.reshape(len(image), -1), grey, mapped, out.reshape(len(image), -1)
    )
    return out


def convert_for_display(image: Array, linear: bool = True) -> Array:
    """Convert values from 0 to 1 to uint8. If they are `linear` intensities, apply a gamma of 2.2, similar to sRGB."""
    encoded = cv2.pow(image, 1 / 2.2) if linear else image
    return np.asarray(cv2.convertScaleAbs(encoded, alpha=255))
