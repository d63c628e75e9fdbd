"""The CPU's solve stage: one row of samples per angle becomes a row of the result. Every inner loop vectorises.

`out` is (image, blind mask), and `stokes` is the three Stokes planes or None.
"""

import numpy as np

from unglint.core.arrays import Array
from unglint.kernels import scalar as s
from unglint.kernels.jit import Real, Table, allocate_on_stack, register_scalar
from unglint.kernels.native import select_min

_BLOCK_SIZE = 272  # not a power of two, which would map the accumulators to only a few cache sets
_SUM_BUFFER_SIZE = 13 * _BLOCK_SIZE


@register_scalar
def store_solution(
    solution: Real, undetermined: Real, settings: Real, y: int, x: Real, out: Table, stokes: Table
) -> None:
    """Filter the glare from `solution`, and write the pixel's value, blind flag and Stokes vector."""
    value, inconsistent = s.filter_glare(solution, settings)
    is_blind = undetermined | inconsistent
    out[0][y, x] = value
    out[1][y, x] = is_blind
    if stokes is not None:
        stokes[0, y, x] = solution[0]
        stokes[1, y, x] = solution[1]
        stokes[2, y, x] = solution[2]


@register_scalar
def store_square(a: Real, b: Real, c: Real, d: Real, settings: Real, y: int, x: int, out: Table) -> None:
    """Solve four samples 45 degrees apart, and write the pixel's value and blind flag."""
    solution, second_largest = s.solve_square_unsigned(a, b, c, d)
    store_solution(solution, s.get_clip_bit(second_largest) != 0, settings, y, x, out, None)


@register_scalar
def store_merged(sample: Real, settings: Real, y: int, x: int, out: Table) -> None:
    """Write the value and the blind flag of a pixel that has no polarisation data."""
    value = s.scale_unfiltered(sample, settings)
    is_blind = s.get_clip_bit(sample) != 0
    out[0][y, x] = value
    out[1][y, x] = is_blind


def _store_merged_row(
    samples: Array, _angle_table: Array, constants: Array, y: int, out: Table, _stokes: Table
) -> None:
    settings = s.load_four(constants, 0)
    for x in range(samples.shape[1]):
        store_merged(samples[0, x], settings, y, x, out)


def _solve_square_row(samples: Array, _angle_table: Array, constants: Array, y: int, out: Table, stokes: Table) -> None:
    settings = s.load_four(constants, 0)
    for x in range(samples.shape[1]):
        a = samples[0, x]
        b = samples[1, x]
        c = samples[2, x]
        d = samples[3, x]
        if stokes is None:
            store_square(a, b, c, d, settings, y, x, out)
        else:
            store_solution(s.solve_square(a, b, c, d), s.has_two_clipped(a, b, c, d), settings, y, x, out, stokes)


def _solve_quad_row(samples: Array, _angle_table: Array, constants: Array, y: int, out: Table, stokes: Table) -> None:
    settings = s.load_four(constants, 0)
    quad_constants = s.load_quad_constants(constants)
    for x in range(samples.shape[1]):
        a = samples[0, x]
        b = samples[1, x]
        c = samples[2, x]
        d = samples[3, x]
        solution = s.solve_quad(a, b, c, d, s.compute_ranks(a, b, c, d), quad_constants)
        store_solution(solution, s.has_two_clipped(a, b, c, d), settings, y, x, out, stokes)


@register_scalar
def _load_four_sums(buffer: Table, offset: int) -> Real:
    return (
        buffer[offset],
        buffer[offset + _BLOCK_SIZE],
        buffer[offset + 2 * _BLOCK_SIZE],
        buffer[offset + 3 * _BLOCK_SIZE],
    )


@register_scalar
def _load_sums(buffer: Table, x: int, masked: bool) -> Real:
    """Load the 13 sums of column `x`. Unless clipped samples are `masked`, read only the first and the last four."""
    if masked:
        first_nine = (
            _load_four_sums(buffer, x) + _load_four_sums(buffer, x + 4 * _BLOCK_SIZE) + (buffer[x + 8 * _BLOCK_SIZE],)
        )
    else:
        first_nine = (buffer[x],) + s.create_fit_sums()[1:9]
    return first_nine + _load_four_sums(buffer, x + 9 * _BLOCK_SIZE)


@register_scalar
def _store_sums(buffer: Table, x: int, sums: Real, masked: bool) -> None:
    for index in range(13):
        if masked or not 0 < index < 9:
            buffer[x + index * _BLOCK_SIZE] = sums[index]


@register_scalar
def _add_three_samples(sums: Real, rows: Table, bases: Table, x: int) -> Real:
    with_first = s.add_fit_sample(sums, rows[0][x], bases[0])
    with_second = s.add_fit_sample(with_first, rows[1][x], bases[1])
    return s.add_fit_sample(with_second, rows[2][x], bases[2])


@register_scalar
def _has_clipped_sample(samples: Array, start: int, size: int) -> Real:
    clip_bits = np.int32(0)
    for angle_index in range(len(samples)):
        row = samples[angle_index, start:]
        for x in range(size):
            clip_bits = np.int32(clip_bits | s.get_clip_bit(row[x]))
    return clip_bits != 0


@register_scalar
def _accumulate_block(samples: Array, angle_table: Array, start: int, size: int, buffer: Table, masked: bool) -> None:
    last = len(angle_table) - 1
    zero_basis = s.ZERO, s.ZERO, s.ZERO
    for first in range(0, len(angle_table), 3):
        # An incomplete last group repeats a sample with zero weight.
        second = select_min(first + 1, last)
        third = select_min(first + 2, last)
        rows = samples[first, start:], samples[second, start:], samples[third, start:]
        bases = (
            s.load_three(angle_table[first], s.BASIS),
            s.load_three(angle_table[second], s.BASIS) if second > first else zero_basis,
            s.load_three(angle_table[third], s.BASIS) if third > second else zero_basis,
        )
        if first == 0:
            for x in range(size):
                _store_sums(buffer, x, _add_three_samples(s.create_fit_sums(), rows, bases, x), masked)
        else:
            for x in range(size):
                _store_sums(buffer, x, _add_three_samples(_load_sums(buffer, x, masked), rows, bases, x), masked)


def _solve_fit_row(samples: Array, angle_table: Array, constants: Array, y: int, out: Table, stokes: Table) -> None:
    """Fit a row in blocks, with the 13 sums at fixed offsets in one buffer so that LLVM can prove they do not alias.

    Masking clipped samples takes most of the time, so it is skipped if none is clipped or there are only three angles.
    """
    settings = s.load_four(constants, 0)
    to_stokes = s.load_fit_constants(constants)
    buffer = allocate_on_stack(_SUM_BUFFER_SIZE)
    for start in range(0, samples.shape[1], _BLOCK_SIZE):
        size = select_min(_BLOCK_SIZE, samples.shape[1] - start)
        if len(angle_table) > 3 and _has_clipped_sample(samples, start, size):
            _accumulate_block(samples, angle_table, start, size, buffer, True)
            for x in range(size):
                solution, undetermined = s.solve_fit(_load_sums(buffer, x, True), to_stokes)
                store_solution(solution, undetermined, settings, y, np.uint64(start + x), out, stokes)
        else:
            _accumulate_block(samples, angle_table, start, size, buffer, False)
            for x in range(size):
                solution, undetermined = s.solve_unmasked_fit(_load_sums(buffer, x, False), to_stokes)
                store_solution(solution, undetermined, settings, y, np.uint64(start + x), out, stokes)


ROW_SOLVERS = {
    s.MERGE_ONLY: _store_merged_row,
    s.SQUARE: _solve_square_row,
    s.QUAD: _solve_quad_row,
    s.FIT: _solve_fit_row,
}
