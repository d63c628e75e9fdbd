"""Kernels whose threads work on independent pixels. They hold the indexing; the arithmetic is shared with the CPU.

A kernel is a function of a thread's column, its row, and a tuple of addresses and sizes. It is specialised for one
configuration, so that its loops unroll and its unused branches are eliminated.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from unglint.kernels import scalar as s
from unglint.kernels.cuda.memory import LANE_COUNT, cast_pointer, load_lane, store_lanes
from unglint.kernels.jit import Real, Table, register_scalar
from unglint.kernels.native import divide_rounded

BLOCK_SIZE = 256
METHOD_SAMPLES_ONLY = -1
"""A pseudo solver method that outputs the merged samples, for a mosaic."""
METHOD_CAPPED_SQUARE = -2
"""The square solver on samples without clip bits. Used wherever the CPU uses it, so that both break ties alike."""


@dataclass(frozen=True)
class Kernel:
    """An uncompiled CUDA kernel.

    Attributes:
        name: Unique to the kernel's configuration. It is the key of the compiled code.
        thread_function: Called with a thread's column, its row and the arguments.
        argument_count: Length of the tuple of int64 arguments.
    """

    name: str
    thread_function: Callable[[int, int, Any], None]
    argument_count: int


@register_scalar
def compute_thread_position(block_index: Real, thread_index: Real, blocks_per_row: Real) -> Real:
    """Return a thread's column and row. The grid is one-dimensional, because its second axis is limited to 65535."""
    row = np.uint32(block_index) // np.uint32(blocks_per_row)
    return np.int64(block_index - row * blocks_per_row) * BLOCK_SIZE + thread_index, np.int64(row)


@cache
def create_pixel_solver(
    method: int, angle_count: int, with_stokes: bool, get_sample: Callable[..., Real]
) -> Callable[..., Real]:
    """Create a function that solves one pixel's `get_sample(source, angle)` for (value, blind, s0, s1, s2)."""

    @register_scalar
    def solve_pixel(source: Table, angle_table: Table, constants: Table) -> Real:
        white, inverse_k, ratio, noise_floor = s.load_four(constants, 0)
        settings = white, s.ZERO if method == METHOD_CAPPED_SQUARE else inverse_k, ratio, noise_floor
        if method == METHOD_SAMPLES_ONLY:
            return get_sample(source, 0), False, s.ZERO, s.ZERO, s.ZERO
        if method == s.MERGE_ONLY:
            sample = get_sample(source, 0)
            return s.scale_unfiltered(sample, settings), s.get_clip_bit(sample) != 0, s.ZERO, s.ZERO, s.ZERO
        if method == s.FIT:
            sums = s.create_fit_sums()
            for angle in range(angle_count):
                sample = get_sample(source, angle)
                sums = s.add_fit_sample(sums, sample, s.load_three(angle_table, angle * s.ANGLE_COLUMNS + s.BASIS))
            solution, undetermined = s.solve_fit(sums, s.load_fit_constants(constants))
        else:
            a = get_sample(source, 0)
            b = get_sample(source, 1)
            c = get_sample(source, 2)
            d = get_sample(source, 3)
            undetermined = s.has_two_clipped(a, b, c, d)
            if method == METHOD_CAPPED_SQUARE:
                solution, second_largest = s.solve_square_unsigned(a, b, c, d)
                undetermined = second_largest >= angle_table[s.CEILING]
            elif method == s.SQUARE and not with_stokes:
                solution, second_largest = s.solve_square_unsigned(a, b, c, d)
                undetermined = s.get_clip_bit(second_largest) != 0
            elif method == s.SQUARE:
                solution = s.solve_square(a, b, c, d)
            else:
                solution = s.solve_quad(a, b, c, d, s.compute_ranks(a, b, c, d), s.load_quad_constants(constants))
        value, unphysical = s.filter_glare(solution, settings)
        return value, undetermined | unphysical, solution[0], solution[1], solution[2]

    return solve_pixel


@cache
def create_fusion_kernel(
    dtype: str, method: int, starts: tuple[int, ...], corrected: bool, curve_count: int, with_stokes: bool
) -> Kernel:
    """Create the kernel in which each thread merges and solves four adjacent values.

    The frames are contiguous in memory, each padded to `stride` values.

    Args:
        dtype: Name of the frames' type.
        method: The solver's method, or one of this module's `METHOD_` constants.
        starts: Angle `a` owns the frames `starts[a]:starts[a + 1]`.
        corrected: Whether the dark level and the gain are per-pixel tables instead of constants.
        curve_count: Number of response curves, or 0 for a linear sensor.
        with_stokes: Whether to write the three Stokes planes.
    """
    pixel_type = np.dtype(dtype).type
    item_size = np.dtype(dtype).itemsize
    code_count = 256**item_size if curve_count else 0
    # 0 if it varies by angle. A loop that reads its bounds from `starts` does not unroll.
    frames_per_angle = 0 if np.ptp(np.diff(starts)) else starts[1]

    @register_scalar
    def merge_exposures(source: Table, angle: int) -> Real:
        frames, stride, offset, lane, exposures, angle_table, white, dark, gain, response = source
        start = angle * frames_per_angle if frames_per_angle else starts[angle]
        stop = start + frames_per_angle if frames_per_angle else starts[angle + 1]
        ceiling = angle_table[angle * s.ANGLE_COLUMNS + s.CEILING]
        total = s.ZERO
        weight = s.ZERO
        for frame in range(start, stop):
            count = load_lane(frames + (frame * stride + offset) * item_size, pixel_type, lane)
            if curve_count > 0:
                curve = cast_pointer(response + (offset + lane) % curve_count * code_count * 8, np.float32)
                total, weight = s.add_response(
                    total, weight, curve, np.uint32(count), s.approximate_log2(exposures[frame])
                )
            elif stop - start == 1:
                return s.compute_single_sample(count, dark, white, divide_rounded(s.ONE, exposures[frame]) * gain)
            else:
                total, weight = s.add_exposure(total, weight, count, dark, white, exposures[frame])
        if curve_count > 0:
            return s.compute_response_sample(total, weight, gain, ceiling)
        if method == METHOD_CAPPED_SQUARE:
            return s.compute_capped_sample(total, weight, angle_table[s.CEILING])
        return s.compute_merged_sample(total, weight, gain, ceiling)

    solve_pixel = create_pixel_solver(method, len(starts) - 1, with_stokes, merge_exposures)

    @register_scalar
    def fuse_lane(offset: int, lane: int, arguments: Table) -> Real:
        frames, stride, exposures_address, angles_address, constants_address, darks, gains, response = arguments[:8]
        angle_table = cast_pointer(angles_address, np.float32)
        constants = cast_pointer(constants_address, np.float32)
        dark = load_lane(darks + 4 * offset, np.float32, lane) if corrected else cast_pointer(darks, np.float32)[0]
        gain = load_lane(gains + 4 * offset, np.float32, lane) if corrected else s.ONE
        exposures = cast_pointer(exposures_address, np.float32)
        source = frames, stride, offset, lane, exposures, angle_table, constants[s.WHITE], dark, gain, response
        return solve_pixel(source, angle_table, constants)

    @register_scalar
    def run_thread(x: int, _y: int, arguments: Table) -> None:
        offset = LANE_COUNT * x
        stride = arguments[1]
        image, blind, stokes = arguments[8:]
        a = fuse_lane(offset, 0, arguments)
        b = fuse_lane(offset, 1, arguments)
        c = fuse_lane(offset, 2, arguments)
        d = fuse_lane(offset, 3, arguments)
        store_lanes(image + 4 * offset, (a[0], b[0], c[0], d[0]))
        if method != METHOD_SAMPLES_ONLY:
            store_lanes(blind + offset, (a[1], b[1], c[1], d[1]))
        if with_stokes:
            store_lanes(stokes + 4 * offset, (a[2], b[2], c[2], d[2]))
            store_lanes(stokes + 4 * (stride + offset), (a[3], b[3], c[3], d[3]))
            store_lanes(stokes + 4 * (2 * stride + offset), (a[4], b[4], c[4], d[4]))

    return Kernel(f"fusion {dtype} {method} {starts} {corrected} {curve_count} {with_stokes}", run_thread, 11)


@register_scalar
def _combine_channel_masks(x: int, _y: int, arguments: Table) -> None:
    masks = cast_pointer(arguments[0], np.uint8)
    cast_pointer(arguments[1], np.uint8)[x] = masks[3 * x] | masks[3 * x + 1] | masks[3 * x + 2]


COMBINE_MASKS_KERNEL = Kernel("combine masks", _combine_channel_masks, 2)
"""Marks a pixel as blind if any of its three channels is."""


@cache
def create_encoding_kernel(dtype: str, channel_count: int, plane_count: int) -> Kernel:
    """Create the kernel in which each thread resizes, encodes and pads one pixel of a network's input."""
    pixel_type = np.dtype(dtype).type

    @register_scalar
    def run_thread(x: int, y: int, arguments: Table) -> None:
        source, row_bytes, height, width, table_address = arguments[:5]
        resized_height, resized_width, padded_height, padded_width, output = arguments[5:]
        table = cast_pointer(table_address, np.float32)
        inside = (x < resized_width) & (y < resized_height)
        top, bottom, first_row, last_row = s.compute_footprint(
            y, np.float32(height) / np.float32(resized_height), height
        )
        left, right, first_column, last_column = s.compute_footprint(
            x, np.float32(width) / np.float32(resized_width), width
        )
        for plane in range(plane_count):
            start = plane * (2 + channel_count)
            total = s.ZERO
            for row in range(first_row, last_row + 1 if inside else 0):
                pixels = cast_pointer(source + row * row_bytes, pixel_type)
                row_weight = s.compute_footprint_weight(row, top, bottom)
                for column in range(first_column, last_column + 1):
                    weight = row_weight * s.compute_footprint_weight(column, left, right)
                    if weight > s.ZERO:
                        mixed = s.mix_channels(pixels, column * channel_count, table, start + 2, channel_count)
                        total += weight * mixed
            value = s.encode_value(total, table[start], table[start + 1]) if inside else s.ZERO
            cast_pointer(output, np.float32)[(plane * padded_height + y) * padded_width + x] = value

    return Kernel(f"encoding {dtype} {channel_count} {plane_count}", run_thread, 10)
