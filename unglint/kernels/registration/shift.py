"""Subpixel translation of a frame that preserves its sharpness and its clipped pixels."""

import numpy as np

from unglint.core.arrays import Array
from unglint.kernels.jit import Real, Table, compile_loop, register_scalar, run_in_row_bands
from unglint.kernels.native import select_max, select_min
from unglint.kernels.scalar import HUGE

_CLIPPED = np.float32(np.inf)  # propagates through any weighted sum, as infinity or as NaN


@register_scalar
def _sum_taps(taps: Table, x: int, weights: Real, white: Real) -> Real:
    a = np.float32(taps[0][x])
    b = np.float32(taps[1][x])
    c = np.float32(taps[2][x])
    d = np.float32(taps[3][x])
    total = weights[0] * a + weights[1] * b + weights[2] * c + weights[3] * d
    return total if select_max(select_max(a, b), select_max(c, d)) < white else _CLIPPED


@compile_loop
def _resample_band(
    frame: Array, y_filter: Table, x_filter: Table, levels: Real, out: Array, start_row: int, end_row: int
) -> None:
    rows, y_weights = y_filter
    x_offsets, x_weights, padding_sources = x_filter
    min_value, rounding, white = levels
    width = frame.shape[1]
    padding = len(padding_sources) // 2
    line = np.empty(width + 2 * padding, np.float32)
    interior = line[padding:]
    x_taps = line[x_offsets[0] :], line[x_offsets[1] :], line[x_offsets[2] :], line[x_offsets[3] :]
    for y in range(start_row, end_row):
        y_taps = frame[rows[y, 0]], frame[rows[y, 1]], frame[rows[y, 2]], frame[rows[y, 3]]
        output_row = out[y]
        for x in range(width):
            interior[x] = _sum_taps(y_taps, x, y_weights, white)
        for x in range(padding):
            left_value = interior[padding_sources[x]]
            right_value = interior[padding_sources[padding + x]]
            line[x] = left_value
            interior[width + x] = right_value
        for x in range(width):
            value = _sum_taps(x_taps, x, x_weights, HUGE)
            output_row[x] = select_min(select_max(value, min_value) + rounding, white) if abs(value) < HUGE else white


def _compute_cubic_taps(shift: float) -> tuple[Array, tuple[np.float32, ...]]:
    """Return the offsets and weights of Keys's four-tap cubic kernel. Linear interpolation would blur like defocus."""
    integer_shift, fraction = divmod(shift, 1)
    offsets = np.arange(-1, 3)
    distance = np.abs(offsets - fraction)
    inner_weights = (1.5 * distance - 2.5) * distance**2 + 1
    outer_weights = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    weights = np.where(distance < 1, inner_weights, outer_weights).astype(np.float32)
    if not fraction:  # all taps read the same pixel, so that clipping does not spread
        offsets = np.zeros_like(offsets)
    return int(integer_shift) + offsets, tuple(weights)


def _clamp_to_site(index: Array, size: int, step: int) -> Array:
    """Return the nearest index within `size` that differs from `index` by a multiple of `step`."""
    site = index % step
    return np.asarray(np.clip(index, site, size - 1 - (size - 1 - site) % step))


def undo_shift(frame: Array, shift_px: Array, white: float, cell: int) -> Array:
    """Translate `frame` by minus `shift_px` (y, x), interpolating between pixels of the same site of a mosaic `cell`.

    Every output pixel that depends on a pixel at or above `white` is set to `white`. The border is replicated.
    """
    if not shift_px.any():
        return frame
    # A shift close to an integer is rounded, so that the pixel values stay exact.
    shift_y, shift_x = np.where(np.abs(shift_px - np.round(shift_px)) < 0.15, np.round(shift_px), shift_px) / cell
    y_offsets, y_weights = _compute_cubic_taps(shift_y)
    x_offsets, x_weights = _compute_cubic_taps(shift_x)
    values = np.require(frame, None, ["C", "W"]).reshape(len(frame), -1)
    height, width = values.shape
    step = cell * frame[0, 0].size
    rows = _clamp_to_site(np.arange(height)[:, None] + cell * y_offsets, height, cell)
    padding = step * np.abs(x_offsets).max()
    padding_sources = _clamp_to_site(np.r_[-padding:0, width : width + padding], width, step)
    x_filter = padding + step * x_offsets, x_weights, padding_sources
    levels = (-HUGE, 0, min(white, float(HUGE))) if frame.dtype.kind == "f" else (0, 0.5, np.ceil(white))
    out = np.empty_like(values)
    run_in_row_bands(
        _resample_band, values.shape, values, (rows, y_weights), x_filter, tuple(np.array(levels, np.float32)), out
    )
    return out.reshape(frame.shape)
