"""The part of fusion that depends on the configuration and not on the pixels: validation and solver tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations

import numpy as np
from numpy.typing import DTypeLike

from unglint.core.arrays import Array, Floats
from unglint.core.errors import InputError
from unglint.kernels import scalar

ANGLE_TOLERANCE_DEG = 0.5
MAX_FRAMES = 1024
SONY_MOSAIC_DEG = (90.0, 45.0, 135.0, 0.0)
BAYER_PATTERNS = ("RGGB", "GRBG", "GBRG", "BGGR")  # a pattern's index is the position of red in the 2x2 cell
# Solving from three of 0/45/90/135 amplifies noise 2.3 times. Above this limit, a fit of all four is more accurate.
_MAX_NOISE_GAIN = 12.0
# About four standard deviations of read noise, quantisation and a dim pixel's shot noise, as a fraction of white.
_NOISE_FLOOR = 0.0125


def get_default_white(dtype: DTypeLike) -> float:
    """Return 99% of an integer type's maximum, because sensors clip slightly below it.

    Raises:
        InputError: `dtype` is a float type.
    """
    if np.dtype(dtype).kind == "f":
        raise InputError("Float frames have no default clipping level. Give the white level.")
    return float(round((256 ** np.dtype(dtype).itemsize - 1) * 0.99))


@dataclass(frozen=True)
class Solver:
    """The tables that the kernels read."""

    method: int
    """`scalar.MERGE_ONLY`, `SQUARE`, `QUAD` or `FIT`."""
    frame_order: Array
    """The frame indices, grouped by angle."""
    angle_starts: Array
    """The frames of angle `a` are `frame_order[angle_starts[a] : angle_starts[a + 1]]`."""
    exposures_s: Floats
    """In `frame_order`."""
    angle_table: Floats
    """One row per angle, with the columns `scalar.CEILING` and `scalar.BASIS`."""
    constants: Floats
    sites: Array
    """For a mosaic, each angle's position in the 2x2 cell. Otherwise empty."""


@dataclass(frozen=True, eq=False)
class FusionPlan:
    """The tables and options for fusing frames of one shape and dtype. Create it once with `plan_fusion`."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    frame_count: int
    solver: Solver
    dark: Floats
    """(1 or height, width * channels)."""
    gain: Floats
    """(1 or height, width * channels)."""
    response: Floats = field(default_factory=lambda: np.empty((0, 0, 2), np.float32))
    """(channels, codes, 2): each code's log2 intensity and weight. Empty for a linear sensor."""
    corrected: bool = False
    """Whether a dark frame or a flat field applies."""
    stokes: bool = False
    red_site: int | None = None
    """For Bayer frames, the position of red in the 2x2 cell."""
    second_pass: "FusionPlan | None" = None
    """For a colour polarisation mosaic, the plan that solves it after this plan has merged and debayered it."""

    @property
    def channels(self) -> int:
        """The number of channels in a frame."""
        return self.shape[2] if len(self.shape) == 3 else 1

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of the fused image."""
        return self.shape if self.red_site is None else (*self.shape, 3)

    @property
    def stokes_shape(self) -> tuple[int, ...] | None:
        """The shape of the Stokes planes, if requested. Bayer frames give one Stokes vector per raw pixel."""
        final_pass = self.second_pass or self
        return (3, *final_pass.shape) if final_pass.stokes else None

    @property
    def _is_basic(self) -> bool:
        """Whether the frames are integers, without corrections, Stokes planes, a response curve or a threshold K."""
        has_options = self.corrected or self.stokes or len(self.response) or self.solver.constants[scalar.INVERSE_K]
        return self.dtype.kind == "u" and not has_options

    @property
    def is_direct(self) -> bool:
        """Whether the CPU fuses in one loop: basic integer frames at four angles, with one or three exposures each."""
        solver = self.solver
        has_four_angles = solver.method in (scalar.SQUARE, scalar.QUAD) and not len(solver.sites)
        has_single_exposure = self.frame_count == 4 and np.ptp(solver.exposures_s) == 0
        return bool(
            has_four_angles and self._is_basic and (has_single_exposure or (np.diff(solver.angle_starts) == 3).all())
        )

    @property
    def is_short_bracket(self) -> bool:
        """Whether the CPU merges in one loop: 2 to 16 basic integer frames without angles."""
        return self.solver.method == scalar.MERGE_ONLY and self._is_basic and 2 <= self.frame_count <= 16

    @property
    def is_unsorted(self) -> bool:
        """Whether a mosaic pixel's samples can be solved in spatial order: centre, horizontal, diagonal, vertical.

        This holds if each diagonal of the cell is an orthogonal pair, and the Stokes vector is not requested.
        """
        sites = self.solver.sites
        return bool(self.solver.method == scalar.SQUARE and len(sites) and sites[0] + sites[2] == 3 and not self.stokes)

    @property
    def is_single_mosaic(self) -> bool:
        """Whether the input is one basic integer mosaic frame, which is interpolated in integer arithmetic."""
        return self.is_unsorted and self.frame_count == 1 and self._is_basic

    def compute_count_levels(self, units_per_count: int) -> Floats:
        """Return [white, ratio, noise floor, black] for counts of one exposure, multiplied by `units_per_count`."""
        white, _, ratio, noise_floor = self.solver.constants[:4]
        units_per_intensity = units_per_count * self.solver.exposures_s[0]
        black = units_per_count * self.dark[0, 0]
        levels = [
            units_per_count * np.ceil(white),
            ratio / units_per_intensity,
            noise_floor * units_per_intensity,
            black,
        ]
        return np.array(levels, np.float32)

    @property
    def bayer_layout(self) -> tuple[int, int, int, int, np.float32]:
        """The height, the width, the spacing of a colour cell's pixels, `red_site`, and a blind pixel's minimum."""
        clipped_value = self.second_pass.solver.constants[scalar.WHITE] if self.second_pass else scalar.ZERO
        return self.shape[0], self.shape[1], 2 if self.second_pass else 1, self.red_site or 0, clipped_value


def group_angles(angles_deg: Sequence[float]) -> list[list[int]]:
    """Return the frame indices of each distinct polariser angle, in ascending order of angle modulo 180."""
    wrapped_deg = [(angle + ANGLE_TOLERANCE_DEG) % 180 for angle in angles_deg]
    groups: list[list[int]] = []
    for index in sorted(range(len(wrapped_deg)), key=wrapped_deg.__getitem__):
        if groups and wrapped_deg[index] - wrapped_deg[groups[-1][0]] < ANGLE_TOLERANCE_DEG:
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def build_malus_matrix(angles_deg: Sequence[float]) -> Array:
    """Return the (angles, 3) matrix that maps (s0, s1, s2) to the intensity behind a polariser at each angle."""
    doubled_rad = 2 * np.radians(angles_deg)
    return np.asarray(np.stack([np.ones_like(doubled_rad), np.cos(doubled_rad), np.sin(doubled_rad)], axis=1) / 2)


def _select_method(angles_deg: Sequence[float], square_allowed: bool, constants: Array, angle_table: Array) -> int:
    """Return the solver method for these angles, and write its coefficients into `constants` and `angle_table`."""
    matrix = build_malus_matrix(angles_deg)
    if len(matrix) == 4:
        if square_allowed and np.allclose(np.diff(angles_deg), 45, atol=1e-6):
            return scalar.SQUARE
        triples = (matrix[list(rows)] for rows in combinations(range(4), 3))
        if max(np.linalg.norm(np.linalg.inv(triple), 2) for triple in triples) < _MAX_NOISE_GAIN:
            null = np.linalg.svd(matrix)[0][:, 3]
            constants[scalar.QUAD_NULL : scalar.FIT_STOKES] = [*null, *1 / null, *np.linalg.pinv(matrix).ravel()]
            return scalar.QUAD
    basis, triangular = np.linalg.qr(matrix)
    angle_table[:, scalar.BASIS :] = basis
    constants[scalar.FIT_STOKES :] = np.linalg.inv(triangular).ravel()
    return scalar.FIT


@lru_cache(maxsize=64)
def _build_solver(
    angles_deg: tuple[float, ...] | None,
    exposures_s: tuple[float, ...],
    mosaic: bool,
    white: float,
    signal_range: float,
    threshold: float | None,
    exposure_ratio: float,
    stokes: bool,
) -> Solver:
    groups = group_angles(angles_deg) if angles_deg else []
    if angles_deg and len(groups) < 3:
        angle_list = ", ".join(f"{angle:g}" for angle in dict.fromkeys(angles_deg))
        raise InputError(
            f"The angles {angle_list} are only {len(groups)} distinct polariser angle(s), counted modulo 180 degrees. "
            "Give at least three, or none for a fixed polariser."
        )
    brackets = groups if groups and not mosaic else [list(range(len(exposures_s)))]
    if mosaic and len(groups) != 4:
        raise InputError(f"A polarisation mosaic needs four distinct angles modulo 180 degrees, but has {angles_deg}.")
    angle_table = np.zeros((max(1, len(groups)), scalar.ANGLE_COLUMNS))
    angle_table[:, scalar.CEILING] = [signal_range / min(exposures_s[i] for i in bracket) for bracket in brackets]
    longest_exposure_s = min(max(exposures_s[i] for i in bracket) for bracket in brackets)
    constants = np.zeros(scalar.CONSTANT_COUNT)
    inverse_k = 0 if threshold is None else 1 / max(threshold, 1e-12)
    constants[:4] = white, inverse_k, exposure_ratio, _NOISE_FLOOR * signal_range / longest_exposure_s
    method = scalar.MERGE_ONLY
    if angles_deg:
        mean_angles_deg = [
            float(np.mean([(angles_deg[i] + ANGLE_TOLERANCE_DEG) % 180 for i in group]) - ANGLE_TOLERANCE_DEG)
            for group in groups
        ]
        # The square solver measures s1 and s2 from its first angle, and assumes that clipped samples are the largest.
        square_allowed = np.ptp(angle_table[:, scalar.CEILING]) == 0 and (not stokes or abs(mean_angles_deg[0]) < 1e-6)
        method = _select_method(mean_angles_deg, bool(square_allowed), constants, angle_table)
    frame_order = np.concatenate(brackets)
    return Solver(
        method,
        frame_order,
        np.cumsum([0, *map(len, brackets)]).astype(np.int32),
        np.array(exposures_s, np.float32)[frame_order],
        angle_table.astype(np.float32),
        constants.astype(np.float32),
        np.array([group[0] for group in groups] if mosaic else [], np.int32),
    )


def _validate_per_frame_values(name: str, values: Sequence[float] | None, frame_count: int) -> tuple[float, ...] | None:
    if values is None:
        return None
    numbers = tuple(float(value) for value in values)
    if len(numbers) != frame_count:
        raise InputError(f"There are {frame_count} frames but {len(numbers)} {name}. Give one for each frame.")
    non_finite = [number for number in numbers if not math.isfinite(number)]
    if non_finite:
        raise InputError(f"The {name} must be finite numbers, but include {non_finite[0]}.")
    return numbers


def _validate_correction_image(name: str, image: Array, shape: tuple[int, ...]) -> Floats:
    """Return a dark frame or a flat field as (height, width * channels), for frames of this `shape`."""
    if image.shape == (*shape, 3):  # a greyscale image that was saved as RGB
        image = image.mean(axis=2)
    elif image.shape == shape[:2]:
        image = np.broadcast_to(image.T, shape[::-1]).T
    if image.shape != shape:
        raise InputError(
            f"The {name} has shape {image.shape} but the frames have {shape}. Capture it with the same camera."
        )
    if not np.isfinite(image).all():
        raise InputError(f"The {name} contains NaN or infinity. Capture it again.")
    return np.array(image, np.float32, order="C").reshape(shape[0], -1)


def _compute_flat_gain(flat: Array, dark: Floats, shape: tuple[int, ...]) -> Floats:
    intensity = _validate_correction_image("flat field", flat, shape) - dark
    mean_intensity = float(intensity.mean())
    if not mean_intensity > 0 or np.mean(intensity < mean_intensity / 16) > 0.01:
        raise InputError("The flat field is black in over 1% of its pixels. Capture an evenly lit white target.")
    # The gain is limited to 16, so that dead pixels do not become highlights.
    return np.asarray(mean_intensity / np.maximum(intensity, mean_intensity / 16), np.float32)


def _build_response_table(response: Array, shape: tuple[int, ...], dtype: np.dtype[np.generic], white: float) -> Floats:
    channel_count = shape[2] if len(shape) == 3 else 1
    curves = np.asarray(response, np.float64).reshape(len(response), -1).T
    if dtype.kind != "u" or curves.shape[1] != 256**dtype.itemsize or len(curves) not in (1, channel_count):
        raise InputError(
            f"A response curve needs integer frames, and one row for each code of their type ({dtype}), "
            f"but the curve has shape {np.shape(response)}."
        )
    if not (np.isfinite(curves).all() and (curves > 0).all()):
        raise InputError("A response curve must be positive and finite.")
    codes = np.arange(curves.shape[1])
    # Debevec's hat function, starting at the last black code. Black codes keep a minimal weight, because a weight of
    # zero always means clipped.
    above_black = np.maximum(codes - np.argmax(curves > curves[:, :1], axis=1)[:, None] + 1, 1e-6)
    weight = np.where(codes < white, np.minimum(above_black, white - codes) / white, 0)
    table = np.stack(np.broadcast_arrays(np.log2(curves), weight), axis=-1)
    return np.array(np.broadcast_to(table, (channel_count, *table.shape[1:])), np.float32, order="C")


def plan_fusion(
    frame_count: int,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    *,
    angles_deg: Sequence[float] | None = None,
    exposures_s: Sequence[float] | None = None,
    white: float | None = None,
    black: float = 0.0,
    threshold: float | None = None,
    exposure_ratio: float = 1.0,
    mosaic: bool | Sequence[float] = False,
    bayer: str | None = None,
    dark: Array | None = None,
    flat: Array | None = None,
    response: Array | None = None,
    stokes: bool = False,
) -> FusionPlan:
    """Validate a fusion configuration and compute its tables. The keyword arguments are those of `unglint.fuse`.

    Raises:
        InputError: An option is invalid, or is incompatible with the frames or with another option.
    """
    frame_dtype = np.dtype(dtype)
    angles = _validate_per_frame_values("angles", angles_deg, frame_count)
    exposures = _validate_per_frame_values("exposures", exposures_s, frame_count)
    white = get_default_white(frame_dtype) if white is None else float(white)
    if dark is not None and dark.dtype.kind == frame_dtype.kind == "u" and dark.itemsize != frame_dtype.itemsize:
        raise InputError(
            f"The dark frame is {dark.dtype} but the frames are {frame_dtype}. Capture it in the frames' format."
        )
    unit_row = np.ones((1, math.prod(shape[1:])), np.float32)
    dark_rows = unit_row * np.float32(black) if dark is None else _validate_correction_image("dark frame", dark, shape)
    # The minimum of the dark frame, so that no unclipped sample can exceed a clipped sample.
    black = float(black) if dark is None else max(float(dark_rows.min()), 0)
    if frame_count > MAX_FRAMES:
        raise InputError(f"{frame_count} frames exceed the limit of {MAX_FRAMES} per fused image.")
    if not 0 <= black < white:
        raise InputError(f"The black level ({black:g}) must be at least 0 and below the white level ({white:g}).")
    if frame_dtype.kind == "u" and white >= 256**frame_dtype.itemsize:
        raise InputError(
            f"The white level {white:g} is above the maximum of {frame_dtype} frames, so clipping would be missed. "
            f"Give at most {256**frame_dtype.itemsize - 1}."
        )
    if exposures and not 1e-9 <= min(exposures) <= max(exposures) <= 1e9:
        raise InputError(f"The exposures range from {min(exposures):g} to {max(exposures):g}. Give positive seconds.")
    # The squares of the samples must fit in a float32.
    white = min(white, float(scalar.HUGE) * min(exposures or (1.0,)) / 2)
    if not 0 < exposure_ratio < 1e6:
        raise InputError(f"The exposure ratio must be between 0 and 1e6, but is {exposure_ratio:g}.")
    if threshold is not None and not threshold >= 0:
        raise InputError(f"The threshold K must be at least 0, but is {threshold:g}.")
    if mosaic is not False:
        if angles is not None:
            raise InputError("A mosaic frame already contains four angles. Give the mosaic or the angles, not both.")
        angles = SONY_MOSAIC_DEG if mosaic is True else _validate_per_frame_values("mosaic angles", mosaic, 4)
    if angles is None and exposures is None and frame_count > 1:
        raise InputError(
            f"There are {frame_count} frames but no angles or exposures. Give each frame's angle or exposure."
        )
    if angles is None and (stokes or threshold is not None):
        raise InputError("Polarisation images and the threshold K need angles or a mosaic.")
    if bayer is not None and (bayer.upper() not in BAYER_PATTERNS or len(shape) != 2):
        raise InputError(
            f"Bayer frames must have one channel and one of the patterns {', '.join(BAYER_PATTERNS)}, "
            f"but have shape {shape} and pattern {bayer!r}."
        )
    cell_size = (2 if mosaic is not False else 1) * (2 if bayer else 1)
    if cell_size > 1 and min(shape[:2]) < 2 * cell_size:
        raise InputError(
            f"A mosaic frame must be at least {2 * cell_size} pixels wide and high, but is {shape[1]}x{shape[0]}."
        )
    if bayer and mosaic is not False and (shape[0] % 2 or shape[1] % 2):
        raise InputError(f"A colour mosaic frame must have an even width and height, but is {shape[1]}x{shape[0]}.")

    gain_rows = unit_row if flat is None else _compute_flat_gain(flat, dark_rows, shape)
    response_table = np.empty((0, 0, 2), np.float32)
    signal_range = white - black
    if response is not None:
        if black or dark is not None:
            raise InputError("A response curve includes the black level. Give no black level or dark frame with it.")
        response_table = _build_response_table(response, shape, frame_dtype, white)
        signal_range = float(np.exp2(response_table[:, math.ceil(white), 0].max()))
    times_s = exposures or (1.0,) * frame_count
    red_site = BAYER_PATTERNS.index(bayer.upper()) if bayer else None
    second_pass = None
    if bayer and mosaic is not False:
        ceiling = signal_range / min(times_s) * float(np.percentile(gain_rows, 99.9))
        # The second pass reads one float frame, but its noise floor is still that of the longest exposure.
        solver = _build_solver(
            angles, (1.0,), True, ceiling, signal_range / max(times_s), threshold, exposure_ratio, stokes
        )
        rgb_row = np.tile(unit_row, 3)
        second_pass = FusionPlan((*shape, 3), np.dtype(np.float32), 1, solver, rgb_row * 0, rgb_row, stokes=stokes)
        # The first pass only merges the exposures.
        angles = None
        mosaic = False
        threshold = None
        exposure_ratio = 1.0
        stokes = False
    solver = _build_solver(angles, times_s, mosaic is not False, white, signal_range, threshold, exposure_ratio, stokes)
    corrected = dark is not None or flat is not None
    return FusionPlan(
        shape,
        frame_dtype,
        frame_count,
        solver,
        dark_rows,
        gain_rows,
        response_table,
        corrected,
        stokes,
        red_site,
        second_pass,
    )
