"""The CPU's merge stage: one row of one angle's frames becomes a row of samples. Every inner loop vectorises."""

from typing import NamedTuple

import numpy as np

from unglint.core.arrays import Array, Floats
from unglint.kernels import scalar as s
from unglint.kernels.jit import Real, Table, cast_like, make_pointer, prefetch_address, register_scalar
from unglint.kernels.native import select_min

_CACHE_LINE_BYTES = 64


class FrameSource(NamedTuple):
    """The frames in solver order, with the tables of their `FusionPlan`.

    Frames are passed by address, so that lists, stacks and crops need no copy and use the same compiled kernel.
    """

    prototype: Array
    """An empty array of the frames' dtype."""
    addresses: Array
    strides: Array
    """The row stride of each frame, in bytes."""
    angle_starts: Array
    exposures_s: Floats
    angle_table: Floats
    constants: Floats
    dark: Floats
    gain: Floats
    response: Floats


@register_scalar
def get_row_pointer(source: FrameSource, frame_index: int, y: int) -> Table:
    """Return a pointer to row `y` of a frame."""
    return make_pointer(source.addresses[frame_index] + y * source.strides[frame_index], source.prototype)


@register_scalar
def get_frame_triple(source: FrameSource, first: int, end: int, y: int, white: Real) -> Table:
    """Return (row pointers, white levels, exposure times) of three frames from index `first`.

    From index `end` onwards the previous frame repeats with a white level of zero, so that it is always clipped.
    """
    second = select_min(first + 1, end - 1)
    third = select_min(first + 2, end - 1)
    zero = cast_like(white, 0)
    return (
        (get_row_pointer(source, first, y), get_row_pointer(source, second, y), get_row_pointer(source, third, y)),
        (white, white if second > first else zero, white if third > second else zero),
        (source.exposures_s[first], source.exposures_s[second], source.exposures_s[third]),
    )


@register_scalar
def _add_triple(total: Real, total_s: Real, triple: Table, x: int, dark: Real) -> Real:
    rows, whites, exposures_s = triple
    total, total_s = s.add_exposure(total, total_s, cast_like(dark, rows[0][x]), dark, whites[0], exposures_s[0])
    total, total_s = s.add_exposure(total, total_s, cast_like(dark, rows[1][x]), dark, whites[1], exposures_s[1])
    return s.add_exposure(total, total_s, cast_like(dark, rows[2][x]), dark, whites[2], exposures_s[2])


@register_scalar
def merge_triple(triple: Table, x: int, dark: Real, gain: Real, ceiling: Real) -> Real:
    """Merge column `x` of a `get_frame_triple` result into a sample."""
    total, total_s = _add_triple(cast_like(dark, 0), s.ZERO, triple, x, dark)
    return s.compute_merged_sample(np.float32(total), total_s, gain, ceiling)


@register_scalar
def merge_triple_capped(triple: Table, x: int, dark: Real, ceiling: Real) -> Real:
    """Merge column `x` of a `get_frame_triple` result without a clip bit: a clipped pixel equals `ceiling`."""
    total, total_s = _add_triple(cast_like(dark, 0), s.ZERO, triple, x, dark)
    return s.compute_capped_sample(total, total_s, ceiling)


@register_scalar
def sum_exposures(frames: Table, prototype: Array, y: int, x: int, dark: Real, white: Real) -> Real:
    """Return (total, total_s) of one pixel over `frames`, a tuple of (address, stride, exposure_s).

    This is recursive because Numba expands the recursion fully, whereas LLVM unrolls only short loops.
    """
    if len(frames) == 0:
        return cast_like(dark, 0), s.ZERO
    total, total_s = sum_exposures(frames[:-1], prototype, y, x, dark, white)
    address, stride, exposure_s = frames[-1]
    count = cast_like(dark, make_pointer(address + y * stride, prototype)[x])
    return s.add_exposure(total, total_s, count, dark, white, exposure_s)


@register_scalar
def prefetch_range(address: Real, size_bytes: int) -> None:
    """Prefetch every cache line of an address range."""
    for line_address in range(address, address + size_bytes, _CACHE_LINE_BYTES):
        prefetch_address(line_address)


@register_scalar
def prefetch_row(source: FrameSource, frame_index: int, y: int, start: int, value_count: int) -> None:
    """Prefetch `value_count` values of row `y` of a frame, from column `start`."""
    item_size = source.prototype.itemsize
    address = source.addresses[frame_index] + y * source.strides[frame_index] + start * item_size
    prefetch_range(address, value_count * item_size)


def merge_linear_row(source: FrameSource, angle_index: int, y: int, sums: Array, out: Array) -> None:
    """Merge row `y` of one angle's frames from a linear sensor into `out`. `sums` is a (2, width) work buffer."""
    start = source.angle_starts[angle_index]
    end = source.angle_starts[angle_index + 1]
    dark = source.dark[y % len(source.dark)]
    gain = source.gain[y % len(source.gain)]
    totals = sums[0]
    totals_s = sums[1]
    white = source.constants[s.WHITE]
    ceiling = source.angle_table[angle_index, s.CEILING]
    if end - start == 1:
        row = get_row_pointer(source, start, y)
        inverse_exposure = s.ONE / source.exposures_s[start]
        for x in range(len(out)):
            out[x] = s.compute_single_sample(np.float32(row[x]), dark[x], white, inverse_exposure * gain[x])
        return
    for first in range(start, end, 3):
        triple = get_frame_triple(source, first, end, y, white)
        # Twelve frames, each read one row at a time, are more streams than the hardware prefetcher tracks.
        for frame_index in range(first, select_min(first + 3, end)):
            prefetch_row(source, frame_index, y + 1, 0, len(out))
        if end - start <= 3:
            for x in range(len(out)):
                out[x] = merge_triple(triple, x, dark[x], gain[x], ceiling)
        elif first == start:
            for x in range(len(out)):
                totals[x], totals_s[x] = _add_triple(s.ZERO, s.ZERO, triple, x, dark[x])
        elif first + 3 < end:
            for x in range(len(out)):
                totals[x], totals_s[x] = _add_triple(totals[x], totals_s[x], triple, x, dark[x])
        else:
            for x in range(len(out)):
                total, total_s = _add_triple(totals[x], totals_s[x], triple, x, dark[x])
                out[x] = s.compute_merged_sample(total, total_s, gain[x], ceiling)


def merge_response_row(source: FrameSource, angle_index: int, y: int, sums: Array, out: Array) -> None:
    """Merge row `y` of one angle's frames through the response curve into `out`.

    `sums` is a (2, width) work buffer that must be zero on entry, and is zero on return.
    """
    channel_count = len(source.response)
    totals = sums[0]
    weights = sums[1]
    for frame_index in range(source.angle_starts[angle_index], source.angle_starts[angle_index + 1]):
        row = get_row_pointer(source, frame_index, y)
        log_exposure = s.approximate_log2(source.exposures_s[frame_index])
        for channel in range(channel_count):
            curve = make_pointer(source.response[channel].ctypes.data, source.response)
            for pixel in range(len(out) // channel_count):
                i = np.uint64(pixel * channel_count + channel)
                totals[i], weights[i] = s.add_response(totals[i], weights[i], curve, np.uint32(row[i]), log_exposure)
    gain = source.gain[y % len(source.gain)]
    ceiling = source.angle_table[angle_index, s.CEILING]
    for x in range(len(out)):
        out[x] = s.compute_response_sample(totals[x], weights[x], gain[x], ceiling)
        totals[x] = s.ZERO
        weights[x] = s.ZERO
