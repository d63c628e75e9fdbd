"""Per-pixel arithmetic, which Numba compiles into both the CPU loops and the CUDA kernels.

All values are float32, and every branch can become a select instruction, so that the CPU loops vectorise.

A *sample* is the linear intensity at one polariser angle, with the last mantissa bit set if it is clipped.
That costs one part in ten million of precision and saves a second array.

A *solution* is (s0, s1, s2, smallest unclipped sample). *Settings* are the first four solver constants.
"""

import numpy as np

from unglint.kernels.jit import Real, Table, bitcast_to_float, bitcast_to_int, cast_like, register_scalar
from unglint.kernels.native import compute_sqrt, divide_rounded, select_max, select_min

ZERO = np.float32(0)
QUARTER = np.float32(0.25)
HALF = np.float32(0.5)
ONE = np.float32(1)
TWO = np.float32(2)
TINY = np.float32(1e-18)
HUGE = np.float32(1e18)  # its square still fits in a float32

# Valid frames deviate from Malus's law by up to 5% of the total intensity, and shot noise adds about 3%.
SENSOR_ERROR = np.float32(0.08)
# A fit that retains less than this fraction of the information in all angles amplifies noise too much to be reliable.
MIN_INFORMATION_FRACTION = np.float32(1e-3)

# Solver methods.
MERGE_ONLY, SQUARE, QUAD, FIT = range(4)
# Offsets into the solver constants, which `plan.py` computes.
WHITE, INVERSE_K, RATIO, NOISE_FLOOR = range(4)
QUAD_NULL = 4
QUAD_INVERSE_NULL = 8
QUAD_STOKES = 12
FIT_STOKES = 24
CONSTANT_COUNT = 33
# Columns of the angle table, which has one row per angle.
CEILING = 0
BASIS = 1
ANGLE_COLUMNS = 4


@register_scalar
def mark_clipped(value: Real, clipped: Real) -> Real:
    """Return `value` as a sample, with its last mantissa bit set to `clipped`."""
    return bitcast_to_float((bitcast_to_int(value) & np.int32(-2)) | np.int32(clipped))


@register_scalar
def get_clip_bit(sample: Real) -> Real:
    """Return 1 if the sample is clipped, and otherwise 0."""
    return np.int32(bitcast_to_int(sample) & np.int32(1))


@register_scalar
def approximate_log2(value: Real) -> Real:
    """Return log2 of a positive number, accurate to 2e-7. Unlike the C library's function, this vectorises."""
    exponent = np.int32(bitcast_to_int(value) - np.int32(0x3F3504F3)) >> np.int32(23)
    mantissa = bitcast_to_float(bitcast_to_int(value) - (exponent << np.int32(23)))  # between sqrt(1/2) and sqrt(2)
    z = divide_rounded(mantissa - ONE, mantissa + ONE)
    zz = z * z
    series = np.float32(2.8853901) + zz * (np.float32(0.9617967) + zz * (np.float32(0.577078) + zz * np.float32(0.42)))
    return np.float32(np.int32(exponent)) + z * series


@register_scalar
def approximate_exp2(value: Real) -> Real:
    """Return 2 ** value, accurate to 3e-6 for `value` from -120 to 120."""
    exponent = np.int32(np.int32(value + np.float32(127.5)) - np.int32(127))
    fraction = value - np.float32(exponent)
    high_terms = np.float32(0.05550411) + fraction * (np.float32(0.00967) + fraction * np.float32(0.00134))
    mantissa = ONE + fraction * (np.float32(0.6931472) + fraction * (np.float32(0.2402265) + fraction * high_terms))
    return mantissa * bitcast_to_float((exponent + np.int32(127)) << np.int32(23))


# --- Merging the exposures of one angle ---


@register_scalar
def compute_single_sample(count: Real, dark: Real, white: Real, gain_per_s: Real) -> Real:
    """Return the sample of an angle that has one frame. NaN is treated as clipped."""
    finite_count = count if abs(count) < HUGE else white
    return mark_clipped((finite_count - dark) * gain_per_s, not finite_count < white)


@register_scalar
def add_exposure(total: Real, total_s: Real, count: Real, dark: Real, white: Real, exposure_s: Real) -> Real:
    """Return (total, total_s) with one frame added, unless `count` is clipped.

    For a linear sensor, the best estimate is the sum of the unclipped counts over the sum of their exposure times.
    `total`, `count` and the levels are all float32 or all int32. Integer values give the same total in either type.
    """
    usable = abs(count) < white
    new_total = cast_like(total, total + cast_like(total, count - dark))
    new_total_s = total_s + exposure_s
    return new_total if usable else total, new_total_s if usable else total_s


@register_scalar
def compute_capped_sample(total: Real, total_s: Real, ceiling: Real) -> Real:
    """Return the merged intensity without a clip bit, which is faster than `compute_merged_sample`.

    Only a pixel that is clipped in every frame gives 0 / 0, and so reaches `ceiling`.
    """
    return select_min(divide_rounded(np.float32(total), total_s), ceiling)


@register_scalar
def compute_merged_sample(total: Real, total_s: Real, gain: Real, ceiling: Real) -> Real:
    """Return the merged sample. A pixel that is clipped in every frame takes `ceiling`, the bracket's maximum."""
    clipped = total_s <= ZERO
    return mark_clipped(gain * (ceiling if clipped else divide_rounded(total, total_s)), clipped)


@register_scalar
def add_response(total: Real, total_weight: Real, response: Table, code: Real, log_exposure: Real) -> Real:
    """Return (total, total_weight) of Debevec's weighted mean of log radiance, with one frame added.

    `response` holds a (log2 intensity, weight) pair for each code.
    """
    weight = response[2 * code + 1]
    return total + weight * (response[2 * code] - log_exposure), total_weight + weight


@register_scalar
def compute_response_sample(total: Real, total_weight: Real, gain: Real, ceiling: Real) -> Real:
    """Return the sample for the sums of `add_response`. A zero `total_weight` means clipped in every frame."""
    clipped = total_weight <= ZERO
    return mark_clipped(
        gain
        * (
            ceiling if clipped else approximate_exp2(divide_rounded(total, select_max(total_weight, np.float32(1e-20))))
        ),
        clipped,
    )


# --- Solving for the Stokes vector ---


@register_scalar
def select_lowest_three(i0: Real, i45: Real, i90: Real, i135: Real) -> Real:
    """Drop the largest sample of two orthogonal pairs, which leaves one pair complete.

    Returns:
        The complete pair's maximum and minimum, the other pair's minimum, and whether the complete pair is 0 and 90.
    """
    axial_min = select_min(i0, i90)
    diagonal_min = select_min(i45, i135)
    axial_max = select_max(i0, i90)
    diagonal_max = select_max(i45, i135)
    # Of equal samples, the later is dropped.
    is_axial = (i135 >= axial_max) | ((i45 > i90) & (i45 >= i0))
    return (
        select_min(axial_max, diagonal_max),
        axial_min if is_axial else diagonal_min,
        diagonal_min if is_axial else axial_min,
        is_axial,
    )


@register_scalar
def solve_square(i0: Real, i45: Real, i90: Real, i135: Real) -> Real:
    """Solve four angles 45 degrees apart. The pair without the largest sample gives s0; s1 and s2 are differences."""
    pair_max, pair_min, unpaired, is_axial = select_lowest_three(i0, i45, i90, i135)
    measured = pair_max - pair_min
    inferred = pair_max + pair_min - TWO * unpaired
    s1 = measured if is_axial else inferred
    s2 = inferred if is_axial else measured
    return pair_max + pair_min, s1 if i0 > i90 else -s1, s2 if i45 > i135 else -s2, select_min(pair_min, unpaired)


@register_scalar
def solve_lowest_three(pair_max: Real, pair_min: Real, unpaired: Real) -> Real:
    """Return (solution, second largest sample) from the result of `select_lowest_three`, which may be integers."""
    a = np.float32(pair_max)
    b = np.float32(pair_min)
    c = np.float32(unpaired)
    return (a + b, a - b, a + b - TWO * c, HUGE), select_max(pair_max, unpaired)


@register_scalar
def solve_square_unsigned(i0: Real, i45: Real, i90: Real, i135: Real) -> Real:
    """Return (solution, second largest sample), faster than `solve_square` but with s1 and s2 in any order and sign.

    The solution omits the smallest sample, because the minimum of a curve that passes through it cannot exceed it.
    """
    pair_max, pair_min, unpaired, _ = select_lowest_three(i0, i45, i90, i135)
    return solve_lowest_three(pair_max, pair_min, unpaired)


@register_scalar
def unpack_count_levels(levels: Table) -> Real:
    """Split the result of `FusionPlan.compute_count_levels` into (settings without a threshold K, black level)."""
    return (levels[0], ZERO, levels[1], levels[2]), levels[3]


@register_scalar
def subtract_black(solution: Real, black: Real) -> Real:
    """Subtract the black level from a solution. This is valid because it is equivalent to unpolarised light."""
    s0, s1, s2, min_sample = solution
    return s0 - TWO * black, s1, s2, min_sample - black


@register_scalar
def load_four(table: Table, start: int) -> Real:
    """Return `table[start : start + 4]` as a tuple."""
    return table[start], table[start + 1], table[start + 2], table[start + 3]


@register_scalar
def load_three(table: Table, start: int) -> Real:
    """Return `table[start : start + 3]` as a tuple."""
    return table[start], table[start + 1], table[start + 2]


@register_scalar
def load_quad_constants(table: Table) -> Real:
    """Return the `constants` of `solve_quad`: the null vector, its reciprocals and the pseudoinverse's three rows."""
    return (
        load_four(table, QUAD_NULL),
        load_four(table, QUAD_INVERSE_NULL),
        load_four(table, QUAD_STOKES),
        load_four(table, QUAD_STOKES + 4),
        load_four(table, QUAD_STOKES + 8),
    )


@register_scalar
def _compute_dot4(row: Real, a: Real, b: Real, c: Real, d: Real) -> Real:
    return row[0] * a + row[1] * b + row[2] * c + row[3] * d


@register_scalar
def _compute_rank(sample: Real) -> Real:
    return abs(sample) * HUGE if get_clip_bit(sample) else sample


@register_scalar
def compute_ranks(a: Real, b: Real, c: Real, d: Real) -> Real:
    """Return sort keys that rank a clipped sample highest, even if its longer exposures make its value the smallest."""
    return _compute_rank(a), _compute_rank(b), _compute_rank(c), _compute_rank(d)


@register_scalar
def has_two_clipped(a: Real, b: Real, c: Real, d: Real) -> Real:
    """Return whether at least two of the samples are clipped."""
    return np.int32(get_clip_bit(a) + get_clip_bit(b) + get_clip_bit(c) + get_clip_bit(d)) > np.int32(1)


@register_scalar
def solve_quad(a: Real, b: Real, c: Real, d: Real, rank: Real, constants: Real) -> Real:
    """Solve any four angles from the three samples of lowest `rank`.

    Replacing the fourth sample by the value that the other three predict is equivalent to solving their 3x3 system.
    """
    null, inverse_null, to_s0, to_s1, to_s2 = constants
    min_sample = select_min(select_min(rank[0], rank[1]), select_min(rank[2], rank[3]))
    residual = _compute_dot4(null, a, b, c, d)
    max_is_c_or_d = select_max(rank[2], rank[3]) >= select_max(rank[0], rank[1])
    b_outranks_a = rank[1] >= rank[0]
    d_outranks_c = rank[3] >= rank[2]
    a -= residual * (ZERO if max_is_c_or_d | b_outranks_a else inverse_null[0])
    b -= residual * (inverse_null[1] if (not max_is_c_or_d) & b_outranks_a else ZERO)
    c -= residual * (inverse_null[2] if max_is_c_or_d & (not d_outranks_c) else ZERO)
    d -= residual * (inverse_null[3] if max_is_c_or_d & d_outranks_c else ZERO)
    s0 = _compute_dot4(to_s0, a, b, c, d)
    s1 = _compute_dot4(to_s1, a, b, c, d)
    s2 = _compute_dot4(to_s2, a, b, c, d)
    return s0, s1, s2, min_sample


@register_scalar
def create_fit_sums() -> Real:
    """Return the 13 initial accumulators of a least-squares fit.

    They are the normal matrix (6), the right-hand side (3), the right-hand side including clipped samples (3), and
    the smallest sample.
    """
    return ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, HUGE


@register_scalar
def add_fit_sample(sums: Real, sample: Real, basis: Real) -> Real:
    """Return `sums` with one sample added. `basis` is the sample's row of the orthonormal basis."""
    u, v, w = basis
    # A weight of 0 or 1 excludes clipped samples without a branch, so that the loop vectorises.
    weight = ZERO if get_clip_bit(sample) else ONE
    weighted_sample = weight * sample
    return (
        sums[0] + weight * (u * u),
        sums[1] + weight * (u * v),
        sums[2] + weight * (u * w),
        sums[3] + weight * (v * v),
        sums[4] + weight * (v * w),
        sums[5] + weight * (w * w),
        sums[6] + weighted_sample * u,
        sums[7] + weighted_sample * v,
        sums[8] + weighted_sample * w,
        sums[9] + sample * u,
        sums[10] + sample * v,
        sums[11] + sample * w,
        select_min(sums[12], _compute_rank(sample)),
    )


@register_scalar
def load_fit_constants(table: Table) -> Real:
    """Return the rows of the 3x3 matrix that converts basis coefficients to a Stokes vector."""
    return load_three(table, FIT_STOKES), load_three(table, FIT_STOKES + 3), load_three(table, FIT_STOKES + 6)


@register_scalar
def _convert_to_stokes(u: Real, v: Real, w: Real, min_sample: Real, constants: Real) -> Real:
    to_s0, to_s1, to_s2 = constants
    s0 = to_s0[0] * u + to_s0[1] * v + to_s0[2] * w
    s1 = to_s1[0] * u + to_s1[1] * v + to_s1[2] * w
    s2 = to_s2[0] * u + to_s2[1] * v + to_s2[2] * w
    return s0, s1, s2, min_sample


@register_scalar
def solve_fit(sums: Real, constants: Real) -> Real:
    """Return (solution, undetermined) by least squares over the unclipped samples.

    The basis is orthonormal over all the angles. That keeps float32 accurate enough, and makes the determinant the
    fraction of information that remains after clipping, which is zero with fewer than three samples.
    """
    a, b, c, d, e, f = sums[:6]
    m00 = d * f - e * e
    m01 = c * e - b * f
    m02 = b * e - c * d
    m11 = a * f - c * c
    m12 = b * c - a * e
    m22 = a * d - b * b
    determinant = a * m00 + b * m01 + c * m02
    undetermined = determinant < MIN_INFORMATION_FRACTION
    scale = divide_rounded(ONE, select_max(determinant, MIN_INFORMATION_FRACTION))
    u = sums[9] if undetermined else scale * (m00 * sums[6] + m01 * sums[7] + m02 * sums[8])
    v = sums[10] if undetermined else scale * (m01 * sums[6] + m11 * sums[7] + m12 * sums[8])
    w = sums[11] if undetermined else scale * (m02 * sums[6] + m12 * sums[7] + m22 * sums[8])
    return _convert_to_stokes(u, v, w, sums[12], constants), undetermined


@register_scalar
def solve_unmasked_fit(sums: Real, constants: Real) -> Real:
    """Return the same as `solve_fit`, for three angles or for more angles with no clipped sample.

    `sums[0]` is the fraction of the samples that is not clipped.
    """
    return _convert_to_stokes(sums[9], sums[10], sums[11], sums[12], constants), sums[0] < np.float32(0.9)


@register_scalar
def filter_glare(solution: Real, settings: Real) -> Real:
    """Apply a virtual polariser at extinction.

    Returns:
        The filtered value, and whether it was further below zero than noise and sensor error explain.
    """
    s0, s1, s2, min_sample = solution
    polarised = compute_sqrt(s1 * s1 + s2 * s2)
    unpolarised = s0 - polarised
    bypasses_filter = (settings[INVERSE_K] > ZERO) & (polarised < unpolarised * settings[INVERSE_K])
    value = HALF * s0 if bypasses_filter else select_min(HALF * unpolarised, min_sample)
    inconsistent = not HALF * unpolarised >= -(SENSOR_ERROR * s0 + settings[NOISE_FLOOR])
    return select_max(value, ZERO) * settings[RATIO], inconsistent


@register_scalar
def scale_unfiltered(sample: Real, settings: Real) -> Real:
    """Return the output value of a sample without polarisation: non-negative, and scaled by the exposure ratio."""
    return select_max(mark_clipped(sample, False), ZERO) * settings[RATIO]


# --- Encoding a network's input ---


@register_scalar
def encode_value(value: Real, scale: Real, log_gain: Real) -> Real:
    """Map `value` to about 0 to 1, by a log curve if `log_gain` is positive. The cap of 2 is safe for FP16."""
    scaled = select_min(select_max(value, ZERO) * scale, HUGE)
    return select_min(approximate_log2(ONE + scaled) * log_gain if log_gain > ZERO else scaled, TWO)


@register_scalar
def compute_footprint(index: Real, step: Real, size: Real) -> Real:
    """Return the source interval that a resized pixel averages, which is at least one pixel wide.

    Returns:
        The start and end coordinates, and the first and last source pixel index.
    """
    centre = (np.float32(index) + HALF) * step
    radius = HALF * select_max(step, ONE)
    start = select_max(centre - radius, ZERO)
    end = select_min(centre + radius, np.float32(size))
    return start, end, np.int32(start), select_min(np.int32(end), np.int32(size - 1))


@register_scalar
def compute_footprint_weight(source_index: Real, start: Real, end: Real) -> Real:
    """Return the weight of a source pixel in the footprint from `start` to `end`."""
    covered = select_min(np.float32(source_index) + ONE, end) - select_max(np.float32(source_index), start)
    return divide_rounded(select_max(covered, ZERO), end - start)


@register_scalar
def mix_channels(pixels: Table, pixel_offset: Real, weights: Table, weight_offset: Real, channel_count: Real) -> Real:
    """Return the weighted sum of the channels of the pixel at `pixel_offset`."""
    total = ZERO
    for channel in range(channel_count):
        total += weights[weight_offset + channel] * np.float32(pixels[pixel_offset + channel])
    return total
