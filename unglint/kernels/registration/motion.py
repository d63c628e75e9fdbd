"""Detection of motion between the frames of one view, which differ in exposure and glare."""

from collections.abc import Sequence

import numpy as np

from unglint.core.arrays import Array
from unglint.core.errors import CaptureError
from unglint.kernels.registration.patches import (
    PATCH_BORDER,
    PATCH_SIZE,
    PatchGrid,
    Texture,
    correlate_near_shift,
    correlate_patches,
)

FramePair = tuple[int, int, bool]
"""The index of a registered frame, the index of a frame to register, and whether their polariser angles are equal."""

_SEARCH_RADIUS = 12  # in patch pixels
_AXIS_SEARCH_MASK = np.abs(np.fft.fftfreq(PATCH_SIZE, 1 / PATCH_SIZE)) <= _SEARCH_RADIUS
_SEARCH_MASK = np.outer(_AXIS_SEARCH_MASK, _AXIS_SEARCH_MASK)
# The search cannot reliably distinguish a smaller shift from zero.
_MIN_SHIFT_PX = 0.75
_LOCAL_TOLERANCE_PX = 2.5
_MIN_EXPECTED_CORRELATION = 0.35
_MAX_CHANGED_FRACTION = 0.35
_MIN_PATCH_COUNT = 4


def _find_peak(surface: Array) -> tuple[int, int]:
    """Return the signed (y, x) of a circular correlation surface's maximum within the search radius."""
    y, x = divmod(int((surface * _SEARCH_MASK).argmax()), PATCH_SIZE)
    if y > _SEARCH_RADIUS:
        y -= PATCH_SIZE
    if x > _SEARCH_RADIUS:
        x -= PATCH_SIZE
    return y, x


def _is_clearly_stationary(first: Texture, second: Texture, comparable: Array) -> bool:
    """Test the shifts within one pixel of zero. Most frames pass, which avoids the full search."""
    correlations = correlate_near_shift(first, second, np.zeros(2))[:, comparable]
    at_zero = correlations[4]
    improved_count = ((correlations > at_zero + 0.04) & (correlations > 0.3)).sum(axis=1).max()
    expected = (first.signal_correlation * second.signal_correlation)[comparable]
    mismatched_count = np.count_nonzero(at_zero < expected - 0.25)
    has_few_outliers = improved_count < _MIN_PATCH_COUNT and mismatched_count < max(
        _MIN_PATCH_COUNT, comparable.sum() / 8
    )
    return bool(has_few_outliers and at_zero.mean() > 0.15 and correlations.mean(axis=1).argmax() == 4)


def _estimate_shift(first: Texture, second: Texture) -> tuple[Array, bool]:
    """Return the (y, x) shift in patch pixels, and whether it is global, meaning that most patches agree with it."""
    comparable = first.find_comparable_patches(second)
    if not comparable.any() or _is_clearly_stationary(first, second, comparable):
        return np.zeros(2), True
    correlations = correlate_patches(first, second)[comparable]
    at_zero = correlations[:, 0, 0]
    surface = correlations.mean(axis=0)
    is_global = True
    y, x = _find_peak(surface)
    # Along a brushed texture or a straight edge every shift matches, so only a clearly better match counts as motion.
    if surface[y, x] < max(1 / len(correlations) ** 0.5, surface[0, 0] + 0.03):
        # A stationary outline or background can dominate the mean, so count the patches whose correlation improves.
        y, x = _find_peak(np.maximum(correlations, np.maximum(at_zero, 0.2)[:, None, None] + 0.05).sum(axis=0))
        at_peak = correlations[:, y, x]
        moved = at_peak > np.maximum(at_zero + 0.08, 0.4)
        stationary = at_zero > np.maximum(at_peak + 0.08, 0.4)
        if moved.sum() < max(_MIN_PATCH_COUNT, stationary.sum() / 5):
            return np.zeros(2), True
        surface = correlations[moved].mean(axis=0)
        is_global = bool(moved.sum() > stationary.sum())
    offsets = np.arange(-1, 2)
    profiles = surface[y + offsets, x], surface[y, x + offsets]
    subpixel_shift = np.clip([(c - a) / (4 * b - 2 * a - 2 * c + 1e-9) for a, b, c in profiles], -0.5, 0.5)
    return subpixel_shift + (y, x), is_global


def _predict_correlation(first: Texture, second: Texture, same_angle: bool, recurring: tuple[Array, Array]) -> Array:
    """Return each patch's expected correlation. Faint texture counts only if it is `recurring` in another frame."""
    has_texture = (first.exceeds_noise | recurring[0]) & (second.exceeds_noise | recurring[1])
    for confirmed, texture, other in ((recurring[0], first, second), (recurring[1], second, first)):
        has_texture |= (
            confirmed
            & (other.mean_intensity > 0.7 * texture.mean_intensity)
            & (other.exposure_s > 0.9 * texture.exposure_s)
        )
    # Glare adds texture. Only the texture of the darker frame is certain to be present in both.
    contrast_ratio = first.contrast / first.exposure_s / (second.contrast / second.exposure_s)
    first_is_darker = first.mean_intensity / first.exposure_s < second.mean_intensity / second.exposure_s
    common_fraction = 1 if same_angle else np.minimum(np.where(first_is_darker, contrast_ratio, 1 / contrast_ratio), 1)
    correlation = first.signal_correlation * second.signal_correlation * common_fraction
    return np.where(has_texture & first.find_comparable_patches(second), correlation, 0)


def _create_motion_error(names: Sequence[str], a: int, b: int) -> CaptureError:
    return CaptureError(f"The part moved or turned between {names[min(a, b)]} and {names[max(a, b)]}. Hold it still.")


def _require_same_surface(
    textures: list[Texture], pairs: Sequence[FramePair], shifts: Array, names: Sequence[str]
) -> None:
    pair_correlations = [
        correlate_near_shift(textures[a], textures[b], shifts[b] - shifts[a]).max(axis=0) for a, b, _ in pairs
    ]
    recurring = np.zeros((len(textures), len(pair_correlations[0])), np.bool_)
    for (a, b, _), actual in zip(pairs, pair_correlations, strict=True):
        recurring[[a, b]] |= actual > 0.45
    for (a, b, same_angle), actual in zip(pairs, pair_correlations, strict=True):
        overlap_fraction = np.prod(np.maximum(1 - np.abs(shifts[b] - shifts[a]) / (PATCH_SIZE - 2 * PATCH_BORDER), 0))
        expected = overlap_fraction * _predict_correlation(
            textures[a], textures[b], same_angle, (recurring[a], recurring[b])
        )
        testable = expected > _MIN_EXPECTED_CORRELATION
        changed_count = np.count_nonzero(testable & (actual < 0.55 * expected))
        if changed_count >= _MIN_PATCH_COUNT and changed_count > _MAX_CHANGED_FRACTION * testable.sum():
            raise _create_motion_error(names, a, b)


def find_shifts(
    frames: Sequence[Array],
    exposures_s: Array,
    pairs: Sequence[FramePair],
    levels: tuple[float, float],
    cell: int,
    max_shift_px: float,
    names: Sequence[str],
) -> Array:
    """Return (frames, 2): each frame's (y, x) shift in pixels from the median position.

    `levels` is (black, white), and `cell` is the period of the sensor's mosaic.

    Raises:
        CaptureError: A shift exceeds `max_shift_px`, or the motion is not a translation of the entire frame.
    """
    shifts = np.zeros((len(frames), 2))
    short_side, long_side = sorted(frames[0].shape[:2])
    fine_grid = PatchGrid(frames[0].shape, 1, cell * max(1, round(long_side / 1600 / cell)), 8)
    # A coarser grid detects the motion of a smooth part, and motion under an undeclared Bayer pattern.
    coarse_grid = PatchGrid(frames[0].shape, int(short_side / (8 * PATCH_SIZE) / max(2, cell)) | 1, max(2, cell), 6)
    grids = [fine_grid, coarse_grid] if coarse_grid.step > fine_grid.step else [fine_grid]
    for grid in grids:
        if short_side < 2.2 * PATCH_SIZE * grid.step:
            break
        textures = [
            Texture(grid, frame, *levels, exposure_s) for frame, exposure_s in zip(frames, exposures_s, strict=True)
        ]
        if grid is fine_grid:
            for a, b, _ in pairs:
                shift, is_global = _estimate_shift(textures[a], textures[b])
                if not is_global and grid.step * np.hypot(*shift) > _LOCAL_TOLERANCE_PX:
                    raise _create_motion_error(names, a, b)
                shifts[b] = shifts[a] + grid.step * shift if is_global else shifts[a]
        _require_same_surface(textures, pairs, shifts / grid.step, names)
    shifts -= np.sort(shifts, axis=0)[(len(frames) - 1) // 2]
    distances_px = np.hypot(*shifts.T)
    if distances_px.max() > max_shift_px:
        raise CaptureError(
            f"The part moved {distances_px.max():.1f} px in {names[distances_px.argmax()]}, "
            f"more than the {max_shift_px:g} px that max_shift_px allows. Hold it still."
        )
    shifts[distances_px < _MIN_SHIFT_PX] = 0
    return shifts
