"""Interpolation of the missing samples of a polarisation or Bayer mosaic, shared by the CPU and CUDA kernels."""

import numpy as np

from unglint.kernels.jit import Real, Table, cast_like, register_scalar
from unglint.kernels.native import divide_rounded, select_max, select_min
from unglint.kernels.scalar import HALF, QUARTER, TINY, TWO, ZERO, get_clip_bit, mark_clipped

QUARTERS_PER_COUNT = 4
"""A single frame is interpolated in quarter counts. Halving twice is then exact, and 8-bit data still fits in int16."""


@register_scalar
def mirror_index(index: Real, size: Real) -> Real:
    """Reflect an out-of-range index about the edge pixel, which preserves a mosaic's pattern."""
    return -index if index < 0 else (2 * size - 2 - index if index >= size else index)


@register_scalar
def interpolate_angle(line: Real, white: Real) -> Real:
    """Estimate the neighbours' polariser angle at the centre of five pixels of alternating angles.

    Each neighbour is extrapolated by the gradient of the centre pixel's angle on its side, and clamped between the two
    neighbours. At an edge, both estimates then fall on the correct side, where linear interpolation would create false
    polarisation. The square solver drops the largest of four samples, so a clipped neighbour is returned unchanged.

    Args:
        line: Five samples if `white` is None, and otherwise five integers in quarter counts.
        white: The white level in quarter counts, or None.
    """
    far_left, left, centre, right, far_right = line
    darker = select_min(left, right)
    brighter = select_max(left, right)
    from_left = select_min(select_max(cast_like(centre, left + (centre - far_left)), darker), brighter)
    from_right = select_min(select_max(cast_like(centre, right + (centre - far_right)), darker), brighter)
    total = cast_like(centre, from_left + from_right)
    if white is not None:
        return brighter if brighter >= white else cast_like(centre, total >> 1)
    clipped = get_clip_bit(left) | get_clip_bit(right)
    return cast_like(centre, mark_clipped(brighter if clipped else HALF * total, clipped))


@register_scalar
def swap_if(is_odd: Real, a: Real, b: Real) -> Real:
    """Return (b, a) if `is_odd`, else (a, b). Applied along each axis, this sorts samples into 2x2 cell order."""
    return b if is_odd else a, a if is_odd else b


@register_scalar
def _interpolate_colour(line: Real) -> Real:
    """Return (the neighbours' colour at the centre, gradient magnitude) for five pixels of alternating colours.

    The centre colour's curvature sharpens the estimate, which is clamped between the neighbours to prevent ringing.
    """
    curvature = TWO * line[2] - line[0] - line[4]
    estimate = HALF * (line[1] + line[3]) + QUARTER * curvature
    clamped = select_min(select_max(estimate, select_min(line[1], line[3])), select_max(line[1], line[3]))
    return clamped, abs(line[1] - line[3]) + abs(curvature)


@register_scalar
def _interpolate_missing_colours(row: Real, column: Real, corners: Real) -> Real:
    """Estimate the colours of the horizontal, the vertical, the diagonal and all four adjacent neighbours."""
    horizontal, gradient_x = _interpolate_colour(row)
    vertical, gradient_y = _interpolate_colour(column)
    a, b, c, d = corners
    diagonal = QUARTER * (a + b + c + d - row[0] - row[4] - column[0] - column[4]) + row[2]
    diagonal = select_max(diagonal, select_min(select_min(a, b), select_min(c, d)))
    diagonal = select_min(diagonal, select_max(select_max(a, b), select_max(c, d)))
    # Green is interpolated along an edge. Interpolating across it would leave a row of dots that resemble pits.
    vertical_weight = divide_rounded(gradient_x + TINY, gradient_x + gradient_y + TWO * TINY)
    return horizontal, vertical, diagonal, horizontal + vertical_weight * (vertical - horizontal)


@register_scalar
def compute_bayer_taps(index: Real, size: Real, step: Real, stride: Real) -> Real:
    """Return the offsets of five pixels `step` apart along one axis. A `step` of 2 stays on one polariser angle."""
    cell = index >> (step - 1)
    site = index & (step - 1)
    cell_count = size >> (step - 1)
    return (
        (mirror_index(cell - 2, cell_count) * step + site) * stride,
        (mirror_index(cell - 1, cell_count) * step + site) * stride,
        index * stride,
        (mirror_index(cell + 1, cell_count) * step + site) * stride,
        (mirror_index(cell + 2, cell_count) * step + site) * stride,
    )


@register_scalar
def _load_pixel(table: Table, row_offset: Real, column_offset: Real) -> Real:
    return table[np.uint32(row_offset + column_offset)]


@register_scalar
def _load_line(table: Table, offset: Real, taps: Real) -> Real:
    return (
        _load_pixel(table, offset, taps[0]),
        _load_pixel(table, offset, taps[1]),
        _load_pixel(table, offset, taps[2]),
        _load_pixel(table, offset, taps[3]),
        _load_pixel(table, offset, taps[4]),
    )


@register_scalar
def _load_corners(table: Table, y: Real, x: Real) -> Real:
    return (
        _load_pixel(table, y[1], x[1]),
        _load_pixel(table, y[1], x[3]),
        _load_pixel(table, y[3], x[1]),
        _load_pixel(table, y[3], x[3]),
    )


@register_scalar
def _saturate_if_blind(value: Real, is_blind: Real, clipped_value: Real) -> Real:
    return select_max(value, clipped_value if is_blind else ZERO)


@register_scalar
def debayer_pixel(raw: Table, raw_blind: Table, layout: Real, row: Real, y: Real, x: Real, out: Table) -> None:
    """Write the RGB value and the blind flag of one pixel.

    Args:
        raw: The flattened Bayer image.
        raw_blind: Its flattened blind mask.
        layout: `FusionPlan.bayer_layout`.
        row: The pixel's row index.
        y: The pixel's vertical taps, from `compute_bayer_taps`.
        x: Its horizontal taps.
        out: Pointers to the pixel's row of the RGB image and of the blind mask.
    """
    _, _, step, red_site, clipped_value = layout
    horizontal, vertical, diagonal, green = _interpolate_missing_colours(
        _load_line(raw, y[2], x), _load_line(raw, x[2], y), _load_corners(raw, y, x)
    )
    centre_blind = _load_pixel(raw_blind, y[2], x[2])
    corners_blind = _load_corners(raw_blind, y, x)
    horizontal_blind = _load_pixel(raw_blind, y[2], x[1]) | _load_pixel(raw_blind, y[2], x[3])
    vertical_blind = _load_pixel(raw_blind, y[1], x[2]) | _load_pixel(raw_blind, y[3], x[2])
    diagonal_blind = corners_blind[0] | corners_blind[1] | corners_blind[2] | corners_blind[3]
    centre = _saturate_if_blind(_load_pixel(raw, y[2], x[2]), centre_blind, clipped_value)
    green = _saturate_if_blind(green, horizontal_blind | vertical_blind, clipped_value)
    horizontal = _saturate_if_blind(horizontal, horizontal_blind, clipped_value)
    vertical = _saturate_if_blind(vertical, vertical_blind, clipped_value)
    diagonal = _saturate_if_blind(diagonal, diagonal_blind, clipped_value)
    red_row = (row >> (step - 1)) & 1 == red_site >> 1
    red_column = (x[2] >> (step - 1)) & 1 == red_site & 1
    image, blind = out
    column = x[2]
    blind[column] = centre_blind | horizontal_blind | vertical_blind | diagonal_blind
    image[3 * column] = (centre if red_column else horizontal) if red_row else (vertical if red_column else diagonal)
    image[3 * column + 1] = green if red_row == red_column else centre
    image[3 * column + 2] = (
        (diagonal if red_column else vertical) if red_row else (horizontal if red_column else centre)
    )
