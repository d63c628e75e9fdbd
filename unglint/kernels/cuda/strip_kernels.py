"""Kernels for mosaics and Bayer frames. A thread processes a vertical strip of one column, reusing row results."""

from collections.abc import Callable
from functools import cache

import numpy as np

from unglint.kernels import scalar as s
from unglint.kernels.cuda.memory import cast_pointer
from unglint.kernels.cuda.pixel_kernels import Kernel, create_pixel_solver
from unglint.kernels.demosaic import (
    QUARTERS_PER_COUNT,
    compute_bayer_taps,
    debayer_pixel,
    interpolate_angle,
    mirror_index,
    swap_if,
)
from unglint.kernels.jit import Real, Table, bitcast_to_float, register_scalar
from unglint.kernels.native import select_min

STRIP_HEIGHT = 8


def count_strips(height: int) -> int:
    """Return the number of strips that cover `height` rows."""
    return -(-height // STRIP_HEIGHT)


def _create_strip_interpolator(dtype: str, channel_count: int, write_pixel: Callable[..., None]) -> Callable[..., None]:
    """Create a function that calls `write_pixel(cell, index, y, arguments)` for each pixel of a strip.

    `cell` holds the pixel's measured angle, then the interpolated angles of its horizontal, diagonal and vertical
    neighbours. `arguments` starts with the frame's address, height and width.
    """
    pixel_type = np.dtype(dtype).type
    item_size = np.dtype(dtype).itemsize

    @register_scalar
    def read_float(pixels: Table, offset: Real) -> Real:
        return pixels[offset]

    @register_scalar
    def read_quarters(pixels: Table, offset: Real) -> Real:
        return np.int32(QUARTERS_PER_COUNT * pixels[offset])

    read_pixel = read_float if pixel_type is np.float32 else read_quarters

    @register_scalar
    def interpolate_row(column: Table, y: Real, white: Real) -> Real:
        frame, height, row_bytes, taps = column
        row = np.int64(np.uint32(mirror_index(np.int32(y), np.int32(height))))
        pixels = cast_pointer(frame + row * row_bytes, pixel_type)
        values = read_pixel(pixels, taps[0]), read_pixel(pixels, taps[1]), read_pixel(pixels, taps[2])
        return values[2], interpolate_angle(values + (read_pixel(pixels, taps[3]), read_pixel(pixels, taps[4])), white)

    @register_scalar
    def interpolate_strip(index: int, strip: int, arguments: Table, white: Real) -> None:
        frame = arguments[0] + item_size * (index % channel_count)
        height, width = arguments[1:3]
        top = STRIP_HEIGHT * strip
        taps = compute_bayer_taps(index // channel_count, width, 1, channel_count)
        column = frame, height, item_size * channel_count * width, taps
        # a to e are a sliding window over the rows y - 2 to y + 2.
        a = interpolate_row(column, top - 2, white)
        b = interpolate_row(column, top - 1, white)
        c = interpolate_row(column, top, white)
        d = interpolate_row(column, top + 1, white)
        for y in range(top, select_min(top + STRIP_HEIGHT, height)):
            e = interpolate_row(column, y + 2, white)
            diagonal = interpolate_angle((a[1], b[1], c[1], d[1], e[1]), white)
            vertical = interpolate_angle((a[0], b[0], c[0], d[0], e[0]), white)
            write_pixel((c[0], c[1], diagonal, vertical), index, y, arguments)
            a = b
            b = c
            c = d
            d = e

    return interpolate_strip


@cache
def create_single_mosaic_kernel(dtype: str, channel_count: int) -> Kernel:
    """Create the kernel that fuses a single integer mosaic frame in one pass."""

    @register_scalar
    def write_pixel(cell: Table, index: int, y: int, arguments: Table) -> None:
        _, _, width, (settings, black), image, blind = arguments
        solution, second_largest = s.solve_square_unsigned(cell[0], cell[1], cell[2], cell[3])
        value, unphysical = s.filter_glare(s.subtract_black(solution, black), settings)
        offset = y * width * channel_count + index
        undetermined = second_largest >= np.int32(settings[s.WHITE])
        cast_pointer(image, np.float32)[offset] = value
        cast_pointer(blind, np.uint8)[offset] = undetermined | unphysical

    interpolate_strip = _create_strip_interpolator(dtype, channel_count, write_pixel)

    @register_scalar
    def run_thread(index: int, strip: int, arguments: Table) -> None:
        frame, height, width, levels_address, image, blind = arguments
        levels = s.unpack_count_levels(cast_pointer(levels_address, np.float32))
        interpolate_strip(index, strip, (frame, height, width, levels, image, blind), np.int32(levels[0][s.WHITE]))

    return Kernel(f"single mosaic {dtype} {channel_count}", run_thread, 6)


@cache
def create_mosaic_kernel(
    method: int, sites: tuple[int, ...], unsorted: bool, channel_count: int, with_stokes: bool
) -> Kernel:
    """Create the kernel that interpolates each pixel's three missing angles from merged samples, and solves it."""

    @register_scalar
    def get_sample(cell: Table, angle: int) -> Real:
        return cell[angle if unsorted else sites[angle]]

    solve_pixel = create_pixel_solver(method, 4, with_stokes, get_sample)

    @register_scalar
    def write_pixel(cell: Table, index: int, y: int, arguments: Table) -> None:
        _, _, width, stride, angles_address, constants_address, image, blind, stokes = arguments
        x = index // channel_count
        offset = y * width * channel_count + index
        top, bottom = swap_if(y & 1, swap_if(x & 1, cell[0], cell[1]), swap_if(x & 1, cell[3], cell[2]))
        angle_table = cast_pointer(angles_address, np.float32)
        constants = cast_pointer(constants_address, np.float32)
        result = solve_pixel(cell if unsorted else top + bottom, angle_table, constants)
        cast_pointer(image, np.float32)[offset] = result[0]
        cast_pointer(blind, np.uint8)[offset] = result[1]
        if with_stokes:
            planes = cast_pointer(stokes, np.float32)
            planes[offset] = result[2]
            planes[stride + offset] = result[3]
            planes[2 * stride + offset] = result[4]

    interpolate_strip = _create_strip_interpolator("float32", channel_count, write_pixel)

    @register_scalar
    def run_thread(index: int, strip: int, arguments: Table) -> None:
        interpolate_strip(index, strip, arguments, None)

    return Kernel(f"mosaic {method} {sites} {unsorted} {channel_count} {with_stokes}", run_thread, 9)


@cache
def create_debayer_kernel(cell_size: int) -> Kernel:
    """Create the kernel that interpolates RGB from a Bayer pattern whose colour cells are `cell_size` pixels wide."""

    @register_scalar
    def run_thread(x: int, strip: int, arguments: Table) -> None:
        raw_address, raw_blind_address, height, width, red_site, clipped_bits, image, blind = arguments
        layout = height, width, cell_size, red_site, bitcast_to_float(np.int32(clipped_bits))
        column_taps = compute_bayer_taps(x, width, cell_size, 1)
        raw = cast_pointer(raw_address, np.float32)
        raw_blind = cast_pointer(raw_blind_address, np.uint8)
        for y in range(STRIP_HEIGHT * strip, select_min(STRIP_HEIGHT * strip + STRIP_HEIGHT, height)):
            row_taps = compute_bayer_taps(y, height, cell_size, width)
            outputs = cast_pointer(image + 12 * row_taps[2], np.float32), cast_pointer(blind + row_taps[2], np.uint8)
            debayer_pixel(raw, raw_blind, layout, y, row_taps, column_taps, outputs)

    return Kernel(f"debayer {cell_size}", run_thread, 8)
