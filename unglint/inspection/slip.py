"""Detection of a part that slipped on the turntable, so that two views show one surface and another is not imaged."""

from collections.abc import Sequence

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.kernels.tone import compute_luminance

_PATCH_SIZE_PX = 64
_PATCHES_PER_SIDE = 3
_MAX_SHIFT_PX = 12
_MIN_TEXTURE_AUTOCORRELATION = 0.25
_MIN_MATCH_CORRELATION = 0.55
_MAX_MISMATCH_CORRELATION = 0.35


def _extract_detail(window: Array) -> Array:
    """Return the high-pass filtered logarithm of `window`, resized to a patch and scaled to unit norm."""
    grey = np.nan_to_num(compute_luminance(window))
    resized = cv2.resize(grey, (_PATCH_SIZE_PX, _PATCH_SIZE_PX), interpolation=cv2.INTER_AREA)
    log_image = np.log(np.maximum(resized, 0) + 0.02 * abs(grey.mean()) + 1e-12)
    detail: Array = log_image - cv2.blur(log_image, (9, 9))
    # Grooves, outlines and shading along the direction of rotation are the same in every view, so they are removed.
    detail -= detail.mean(axis=1, keepdims=True)
    detail -= detail.mean(axis=0, keepdims=True)
    limit = 3 * np.median(np.abs(detail))
    detail = np.clip(detail, -limit, limit)
    detail /= np.linalg.norm(detail) + 1e-12
    return detail


def extract_texture(intensity: Array, region: Sequence[Sequence[float]] | None) -> Array:
    """Return (9, 64, 64) patches of fine detail from a grid over `region`: of unit norm, or zero if only noise."""
    image_size: Array = np.array(intensity.shape[1::-1])
    corners: Array = np.array([np.zeros_like(image_size), image_size])
    if region:
        corners = np.clip([np.min(region, axis=0), np.max(region, axis=0)], 0, image_size)
    origin = corners[0]
    extent = corners[1] - origin
    window_px = _PATCH_SIZE_PX * max(1, round(max(intensity.shape[:2]) / 1200))
    patches = np.zeros((_PATCHES_PER_SIDE**2, _PATCH_SIZE_PX, _PATCH_SIZE_PX), np.float32)
    if extent.min() < window_px:
        return patches
    for patch, grid_index in zip(patches, np.ndindex(_PATCHES_PER_SIDE, _PATCHES_PER_SIDE), strict=True):
        left, top = (origin + (extent - window_px) * (np.array(grid_index) + 0.5) / _PATCHES_PER_SIDE).astype(int)
        detail = _extract_detail(intensity[top : top + window_px, left : left + window_px])
        # Texture is correlated between adjacent pixels; noise and a sensor's fixed pattern are not.
        autocorrelation = max((detail[1:] * detail[:-1]).sum(), (detail[:, 1:] * detail[:, :-1]).sum())
        if autocorrelation > _MIN_TEXTURE_AUTOCORRELATION:
            patch[:] = detail
    return patches


def is_same_surface(first: Array, second: Array) -> bool:
    """Return whether over half of the patches match, allowing a small shift, and no textured patch differs.

    The second condition is necessary because patches on a fixture match in every view.
    """
    interior = np.s_[_MAX_SHIFT_PX:-_MAX_SHIFT_PX, _MAX_SHIFT_PX:-_MAX_SHIFT_PX]
    correlations = np.array(
        [
            cv2.matchTemplate(first_patch, second_patch[interior], cv2.TM_CCORR_NORMED).max()
            for first_patch, second_patch in zip(first, second, strict=True)
            if first_patch.any() and second_patch.any()
        ]
    )
    match_count = (correlations > _MIN_MATCH_CORRELATION).sum()
    return bool(match_count > len(first) / 2 and correlations.min() > _MAX_MISMATCH_CORRELATION)
