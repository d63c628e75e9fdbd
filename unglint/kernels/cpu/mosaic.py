"""The CPU's mosaic loops. Two ring buffers hold the last five rows, and those rows interpolated horizontally."""

from typing import Any, NamedTuple

import numpy as np

from unglint.core.arrays import Array, Floats, Mask
from unglint.kernels import scalar as s
from unglint.kernels.cpu.merge import FrameSource, get_row_pointer, prefetch_range, prefetch_row
from unglint.kernels.cpu.solve import store_solution, store_square
from unglint.kernels.demosaic import (
    QUARTERS_PER_COUNT,
    compute_bayer_taps,
    debayer_pixel,
    interpolate_angle,
    mirror_index,
    swap_if,
)
from unglint.kernels.jit import Real, Table, cast_like, compile_driver, make_pointer, register_scalar
from unglint.kernels.native import select_min
from unglint.kernels.plan import FusionPlan

_BLOCK_SIZE = 256


class BayerSource(NamedTuple):
    """A merged colour polarisation mosaic, which replaces the `FrameSource` in a plan's second pass."""

    raw: Floats
    raw_blind: Mask
    layout: tuple[int, int, int, int, np.float32]
    angle_table: Floats
    constants: Floats


StageArguments = tuple[FrameSource | BayerSource, Any, Any, Table, Table]
"""The source, the merge stage, the solve stage, (image, blind mask) and the Stokes planes."""


@register_scalar
def _interpolate_column(rows: Table, x: Real, white: Real) -> Real:
    return interpolate_angle((rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x]), white)


@register_scalar
def _get_five_rows(ring: Array, y: int, start: int) -> Table:
    """Return rows `y - 2` to `y + 2` of a ring buffer, from column `start`."""
    return (
        ring[(y + 3) % 5, start:],
        ring[(y + 4) % 5, start:],
        ring[y % 5, start:],
        ring[(y + 1) % 5, start:],
        ring[(y + 2) % 5, start:],
    )


@register_scalar
def _interpolate_row(row: Array, out: Array, white: Real) -> None:
    """Mirror two pixels into the padding at each end of `row`, and interpolate it horizontally into `out`."""
    padding = (len(row) - len(out)) // 2
    channel_count = padding // 2
    for x in range(padding):
        distance = 2 * channel_count * (2 - x // channel_count)
        left_value = row[x + distance]
        right_value = row[-1 - x - distance]
        row[x] = left_value
        row[-1 - x] = right_value
    taps = row, row[channel_count:], row[padding:], row[padding + channel_count :], row[2 * padding :]
    for x in range(len(out)):
        out[x] = _interpolate_column(taps, x, white)


@compile_driver
def _fuse_mosaic_samples(
    source: Table,
    merge_row: Any,
    solve_row: Any,
    out: Table,
    stokes: Table,
    buffers: Table,
    start_row: int,
    end_row: int,
) -> None:
    """Merge, interpolate and solve a band. `solve_row` is None if `FusionPlan.is_unsorted` holds."""
    samples, sums, merged_ring, horizontal_ring, vertical, odd_columns, angle_indices = buffers
    padding = (merged_ring.shape[1] - samples.shape[1]) // 2
    for input_y in range(start_row - 2, end_row + 2):
        merge_row(source, 0, mirror_index(input_y, len(out[0])), sums, merged_ring[input_y % 5, padding:-padding])
        _interpolate_row(merged_ring[input_y % 5], horizontal_ring[input_y % 5], None)
        y = input_y - 2
        if y < start_row:
            continue
        measured = _get_five_rows(merged_ring, y, padding)
        horizontal = _get_five_rows(horizontal_ring, y, 0)
        if solve_row is None:
            settings = s.load_four(source.constants, 0)
            for x in range(samples.shape[1]):
                diagonal_sample = _interpolate_column(horizontal, x, None)
                vertical_sample = _interpolate_column(measured, x, None)
                store_square(measured[2][x], horizontal[2][x], diagonal_sample, vertical_sample, settings, y, x, out)
        else:
            for x in range(samples.shape[1]):
                vertical_sample = _interpolate_column(measured, x, None)
                diagonal_sample = _interpolate_column(horizontal, x, None)
                vertical[0, x] = vertical_sample
                vertical[1, x] = diagonal_sample
            cell_rows = (y % 2, measured[2], horizontal[2]), (1 - y % 2, vertical[0], vertical[1])
            for cell_row, same_column, other_column in cell_rows:
                left = samples[angle_indices[2 * cell_row]]
                right = samples[angle_indices[2 * cell_row + 1]]
                for x in range(len(left)):
                    left[x], right[x] = swap_if(odd_columns[x], same_column[x], other_column[x])
            solve_row(samples, source.angle_table, source.constants, y, out, stokes)


@compile_driver
def _fuse_mosaic_counts(
    source: FrameSource, levels: Array, out: Table, buffers: Table, start_row: int, end_row: int
) -> None:
    """Interpolate and solve a band of a single integer frame.

    The integer arithmetic has separate loops, because one float in a loop would halve the SIMD lanes of all of it.
    """
    count_ring, horizontal_ring, lowest = buffers
    width = lowest.shape[1]
    settings, black = s.unpack_count_levels(levels)
    padding = (count_ring.shape[1] - width) // 2
    white = cast_like(lowest[0, 0], settings[s.WHITE])
    for input_y in range(start_row - 2, end_row + 2):
        input_row = get_row_pointer(source, 0, mirror_index(input_y, len(out[0])))
        ring_row = count_ring[input_y % 5, padding:]
        for x in range(width):
            ring_row[x] = QUARTERS_PER_COUNT * input_row[x]
        _interpolate_row(count_ring[input_y % 5], horizontal_ring[input_y % 5], white)
        y = input_y - 2
        if y < start_row:
            continue
        measured = _get_five_rows(count_ring, y, padding)
        horizontal = _get_five_rows(horizontal_ring, y, 0)
        for start in range(0, width, _BLOCK_SIZE):
            # Prefetching overlaps the memory transfers with the arithmetic.
            prefetch_row(source, 0, input_y + 1, start, _BLOCK_SIZE)
            prefetch_range(np.int64(out[0][y].ctypes.data) + 4 * (start + _BLOCK_SIZE), 4 * _BLOCK_SIZE)
            offset = np.uint64(start)
            size = np.uint64(select_min(_BLOCK_SIZE, width - start))
            for i in range(size):
                diagonal = _interpolate_column(horizontal, offset + i, white)
                vertical = _interpolate_column(measured, offset + i, white)
                lowest[0, i], lowest[1, i], lowest[2, i], _ = s.select_lowest_three(
                    measured[2][offset + i], horizontal[2][offset + i], diagonal, vertical
                )
            for i in range(size):
                solution, second_largest = s.solve_lowest_three(lowest[0, i], lowest[1, i], lowest[2, i])
                store_solution(
                    s.subtract_black(solution, black), second_largest >= white, settings, y, offset + i, out, None
                )


def _allocate_ring_buffers(plan: FusionPlan, dtype: type, work_row_count: int) -> tuple[Array, ...]:
    """Return the padded input ring, the horizontally interpolated ring, and `work_row_count` work rows."""
    width = plan.dark.shape[1]
    shapes = (5, width + 4 * plan.channels), (5, width), (work_row_count, width)
    return tuple(np.empty(shape, dtype) for shape in shapes)


def fuse_mosaic_band(
    plan: FusionPlan, arguments: StageArguments, buffers: tuple[Array, ...], start_row: int, end_row: int
) -> None:
    """Fuse a band of any polarisation mosaic. `buffers` holds this thread's sample rows and sum rows."""
    odd_columns = np.arange(plan.dark.shape[1], dtype=np.int32) // plan.channels & 1
    mosaic_buffers = *buffers, *_allocate_ring_buffers(plan, np.float32, 2), odd_columns, np.argsort(plan.solver.sites)
    _fuse_mosaic_samples(*arguments, mosaic_buffers, start_row, end_row)


def fuse_single_mosaic_band(plan: FusionPlan, source: FrameSource, out: Table, start_row: int, end_row: int) -> None:
    """Fuse a band of a plan for which `FusionPlan.is_single_mosaic` holds."""
    buffers = _allocate_ring_buffers(plan, np.int16 if plan.dtype == np.uint8 else np.int32, 3)
    _fuse_mosaic_counts(source, plan.compute_count_levels(QUARTERS_PER_COUNT), out, buffers, start_row, end_row)


@register_scalar
def _debayer_row(raw: Table, raw_blind: Table, layout: Table, y: int, image: Array, blind: Array) -> None:
    width = layout[1]
    step = layout[2]
    out = make_pointer(image.ctypes.data, image), make_pointer(blind.ctypes.data, blind)
    y_taps = compute_bayer_taps(y, layout[0], step, width)
    border = 2 * step
    for x in range(border):
        debayer_pixel(raw, raw_blind, layout, y, y_taps, compute_bayer_taps(x, width, step, 1), out)
        debayer_pixel(raw, raw_blind, layout, y, y_taps, compute_bayer_taps(width - 1 - x, width, step, 1), out)
    for x in range(border, width - border):
        debayer_pixel(raw, raw_blind, layout, y, y_taps, (x - border, x - step, x, x + step, x + border), out)


@compile_driver
def debayer_band(
    raw: Table, raw_blind: Table, layout: Table, image: Table, blind: Table, start_row: int, end_row: int
) -> None:
    """Convert a band of a flattened Bayer image to RGB. `image` is (height, 3 * width)."""
    for y in range(start_row, end_row):
        _debayer_row(raw, raw_blind, layout, y, image[y], blind[y])


def debayer_sample_row(source: BayerSource, _angle_index: int, y: int, sums: Array, out: Array) -> None:
    """Convert row `y` to RGB samples. This replaces the merge stage, so that the full RGB mosaic is never stored."""
    _debayer_row(source.raw, source.raw_blind, source.layout, y, out, sums[0])
    for x in range(len(out)):
        out[x] = s.compute_single_sample(out[x], s.ZERO, source.layout[4], s.ONE)
