"""Recovery of a camera's response curve from an exposure bracket (Debevec and Malik, 1997)."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from unglint.core.arrays import Array, Floats
from unglint.core.errors import InputError
from unglint.kernels.fusion import Frames, validate_frames
from unglint.kernels.plan import get_default_white

_KNOT_COUNT = 256
_SAMPLE_PIXEL_COUNT = 6000
_SMOOTHNESS = 30.0


def subsample_frames(frames: Sequence[Array], pixel_count: int) -> Array:
    """Return (frames, about `pixel_count`, channels) from a regular grid, whose odd step visits every mosaic site."""
    step = max(1, int((frames[0].shape[0] * frames[0].shape[1] / pixel_count) ** 0.5)) | 1
    grid = np.stack([frame[step // 2 :: step, step // 2 :: step] for frame in frames])
    if not grid.size:
        grid = np.stack(frames)
    return grid.reshape(len(frames), -1, frames[0].shape[2] if frames[0].ndim == 3 else 1)


def _find_black_knot(knots: Array, log_exposures: Array) -> int:
    """Return the highest dark code that does not increase with exposure: the black level, or the base fog of film."""
    sorted_knots = knots[np.argsort(log_exposures)]
    is_longer = np.diff(np.sort(log_exposures)) > 0.3
    short_knots = sorted_knots[:-1][is_longer].ravel()
    long_knots = sorted_knots[1:][is_longer].ravel()
    pixel_counts = np.bincount(short_knots, minlength=_KNOT_COUNT)
    increase_counts = np.bincount(short_knots, long_knots > short_knots, _KNOT_COUNT)
    is_constant = (pixel_counts >= 30) & (increase_counts < 0.75 * pixel_counts)
    return int(np.flatnonzero(is_constant[: _KNOT_COUNT // 4]).max(initial=0))


def _fit_log_curve(knots: Array, log_exposures: Array) -> Array:
    """Solve g(code) = log radiance + log exposure for g by least squares, with each pixel's radiance eliminated."""
    black_knot = _find_black_knot(knots, log_exposures)
    hat_weights = np.maximum(np.minimum(knots - black_knot, _KNOT_COUNT - 1 - knots), 0) / (_KNOT_COUNT / 2)
    pixel_indices = np.broadcast_to(np.arange(knots.shape[1]), knots.shape)
    curvature = np.diff(np.eye(_KNOT_COUNT), 2, axis=0)
    curvature *= np.minimum(np.arange(1, _KNOT_COUNT - 1), np.arange(_KNOT_COUNT - 2, 0, -1))[:, None] / (
        _KNOT_COUNT / 2
    )
    robust_weights = np.ones(knots.shape)
    curve = np.zeros(_KNOT_COUNT)
    # Reweighting suppresses outliers that no curve explains: moving edges, padding and flare.
    for _ in range(3):
        weights = hat_weights**2 * robust_weights
        total_weight = weights.sum(axis=0) + 1e-12
        flat_indices = (pixel_indices * _KNOT_COUNT + knots).ravel()
        knot_weights = np.bincount(flat_indices, weights.ravel(), knots.shape[1] * _KNOT_COUNT).reshape(-1, _KNOT_COUNT)
        normal = np.diag(knot_weights.sum(axis=0)) - knot_weights.T @ (knot_weights / total_weight[:, None])
        centred = log_exposures[:, None] - (weights * log_exposures[:, None]).sum(axis=0) / total_weight
        right_side = np.bincount(knots.ravel(), (weights * centred).ravel(), _KNOT_COUNT)
        normal += _SMOOTHNESS * (1 + weights.sum() / _KNOT_COUNT) * curvature.T @ curvature + 1e-9 * np.eye(_KNOT_COUNT)
        normal[_KNOT_COUNT // 2, _KNOT_COUNT // 2] += 1
        curve = np.linalg.solve(normal, right_side)
        log_radiance = curve[knots] - log_exposures[:, None]
        robust_weights = 1 / (1 + ((log_radiance - (weights * log_radiance).sum(axis=0) / total_weight) / 0.2) ** 2)
    curve = np.where(np.arange(_KNOT_COUNT) > black_knot, np.clip(curve - curve[_KNOT_COUNT // 2], -20, 20), -20)
    return np.asarray(np.maximum.accumulate(curve))


def is_non_linear(frames: Sequence[Array], exposures_s: Sequence[float], white: float) -> bool:
    """Return whether most steps of a bracket increase the brightness less than they would on a linear sensor.

    One incorrect exposure time affects only its two adjacent steps, in opposite directions, so it is not detected as a
    non-linear response.
    """
    if frames[0].dtype.kind != "u":
        return False
    levels = subsample_frames(frames, _SAMPLE_PIXEL_COUNT) / white
    gammas = []
    for short_index, long_index in pairwise(np.argsort(exposures_s)):
        usable = (levels[short_index] > 0.1) & (levels[long_index] < 0.9) & (levels[long_index] > 0.1)
        if exposures_s[long_index] > 1.2 * exposures_s[short_index] and np.count_nonzero(usable) >= 50:
            gain = np.median(levels[long_index][usable] / levels[short_index][usable])
            gammas.append(np.log(gain) / np.log(exposures_s[long_index] / exposures_s[short_index]))
    return len(gammas) > 1 and bool(np.mean([0.1 < gamma < 0.85 for gamma in gammas]) > 0.6)


def recover_response(frames: Frames, exposures_s: Sequence[float], white: float | None = None) -> Floats:
    """Return the linear intensity of each code as (codes, channels), scaled so that half of `white` maps to itself.

    Raises:
        InputError: The frames are floats, or `exposures_s` is not a bracket with one positive value per frame.
    """
    arrays = validate_frames(frames)
    if arrays[0].dtype.kind != "u":
        raise InputError("Float frames are already linear. A response curve is for 8- and 16-bit frames.")
    if len(exposures_s) != len(arrays) or len(set(exposures_s)) < 2 or not all(0 < t < np.inf for t in exposures_s):
        raise InputError(
            "A response curve needs one positive exposure for each frame, and two or more that differ, "
            f"but the {len(arrays)} frames have the exposures {np.asarray(exposures_s).tolist()}."
        )
    white = get_default_white(arrays[0].dtype) if white is None else white
    knots_per_code = (_KNOT_COUNT - 1) / white
    samples = subsample_frames(arrays, _SAMPLE_PIXEL_COUNT)
    knots = np.minimum(np.round(samples * knots_per_code), _KNOT_COUNT - 1).astype(np.int64)
    code_positions = np.arange(256 ** arrays[0].itemsize) * knots_per_code
    curves = [_fit_log_curve(knots[..., channel], np.log(exposures_s)) for channel in range(knots.shape[2])]
    table = np.column_stack([np.interp(code_positions, np.arange(_KNOT_COUNT), np.exp(curve)) for curve in curves])
    return np.asarray(table * white / 2, np.float32)
