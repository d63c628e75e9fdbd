"""The reference implementation of fusion in float64 NumPy, against which the compiled kernels are tested."""

from typing import NamedTuple

import numpy as np


class ReferenceResult(NamedTuple):
    image: np.ndarray
    undetermined: np.ndarray
    """The pixels with too few unclipped samples. The kernels also mark results far below zero as blind."""
    total: np.ndarray
    """Each pixel's total intensity in the image's units, by which tolerances are scaled."""
    stokes: np.ndarray | None = None
    tied: np.ndarray | bool = False
    """The pixels whose two largest samples are equal within rounding, so that either may be dropped."""


def build_malus_matrix(angles_deg):
    """Return the (angles, 3) matrix that maps (s0, s1, s2) to the intensity behind a polariser."""
    doubled_rad = 2 * np.radians(np.asarray(angles_deg, float))
    return np.column_stack([np.ones_like(doubled_rad), np.cos(doubled_rad), np.sin(doubled_rad)]) / 2


def _merge_exposures(frames, exposures_s, white, dark=0.0, response=None):
    """Return one angle's intensity, and the mask of pixels that are clipped in every frame."""
    counts = np.array(frames, float)
    times_s = np.reshape(np.array(exposures_s, float), (-1,) + (1,) * (counts.ndim - 1))
    usable = counts < white
    clipped = ~usable.any(axis=0)
    if response is None:
        intensity = np.where(usable, counts - dark, 0).sum(axis=0) / np.where(
            clipped, 1, (usable * times_s).sum(axis=0)
        )
        ceiling = counts[0] - dark if len(counts) == 1 else white - np.min(dark)
    else:
        curves = np.reshape(response, (len(response), -1)).astype(float)
        channel = np.arange(curves.shape[1]) if counts.ndim == 4 else 0
        black_code = (curves == curves[0]).sum(axis=0)[channel] - 1
        weight = np.where(usable, np.minimum(np.maximum(counts - black_code, 1e-6), white - counts), 0)
        weighted_log_sum = (weight * np.log(curves[np.array(frames), channel] / times_s)).sum(axis=0)
        intensity = np.exp(weighted_log_sum / np.where(clipped, 1, weight.sum(axis=0)))
        ceiling = curves[int(np.ceil(white))].max()
    return np.where(clipped, ceiling / times_s.min(), intensity), clipped


def _solve_stokes(samples, clipped, angles_deg):
    """Return (s0, s1, s2) from the three smallest samples, or with over four angles from all unclipped samples."""
    matrix = build_malus_matrix(angles_deg)
    samples = np.moveaxis(samples, 0, -1)
    clipped = np.moveaxis(clipped, 0, -1)
    if len(matrix) > 4:
        used = ~clipped | ((~clipped).sum(axis=-1, keepdims=True) < 3)
    else:
        used = np.argsort(np.lexsort((samples, clipped))) < 3
    normal = np.einsum("...a,ai,aj->...ij", used, matrix, matrix, optimize=True)
    return np.moveaxis(np.linalg.solve(normal, ((used * samples) @ matrix)[..., None])[..., 0], -1, 0)


def compute_reference_fusion(
    frames,
    angles_deg=None,
    exposures_s=None,
    *,
    white,
    black=0.0,
    threshold=None,
    exposure_ratio=1.0,
    dark=None,
    flat=None,
    response=None,
):
    """Fuse frames that are not mosaics as `unglint.fuse` does. For RGB, every result has a last axis of three."""
    dark = black if dark is None else np.asarray(dark, float)
    gain = 1.0 if flat is None else np.mean(flat - np.float64(dark)) / (flat - np.float64(dark))
    times_s = np.ones(len(frames)) if exposures_s is None else np.array(exposures_s, float)
    wrapped_deg = np.zeros(len(frames)) if angles_deg is None else np.array(angles_deg, float) % 180
    distinct_deg = np.unique(wrapped_deg)
    merged = [
        _merge_exposures(np.array(frames)[wrapped_deg == angle], times_s[wrapped_deg == angle], white, dark, response)
        for angle in distinct_deg
    ]
    samples = np.array([intensity * gain for intensity, _ in merged])
    clipped = np.array([mask for _, mask in merged])
    if angles_deg is None:
        image = np.maximum(samples[0], 0) * exposure_ratio
        return ReferenceResult(image, clipped[0], image)
    stokes = _solve_stokes(samples, clipped, distinct_deg)
    s0, s1, s2 = stokes
    polarised = np.hypot(s1, s2)
    image = np.minimum((s0 - polarised) / 2, np.where(clipped, np.inf, samples).min(axis=0))
    if threshold is not None:
        image = np.where(s0 - polarised > threshold * polarised, s0 / 2, image)
    second_largest, largest = np.sort(samples, axis=0)[-2:]
    tied = (len(distinct_deg) == 4) & (largest - second_largest <= 1e-6 * np.abs(largest)) & (clipped.sum(axis=0) != 1)
    total = np.maximum(np.abs(s0), np.abs(samples).max(axis=0)) * exposure_ratio
    return ReferenceResult(np.maximum(image, 0) * exposure_ratio, (~clipped).sum(axis=0) < 3, total, stokes, tied)
