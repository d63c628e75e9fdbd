"""Checks that frames are consistent with their stated angles and exposures. Each check uses a subsample of pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from unglint.core.arrays import Array
from unglint.core.errors import CaptureError, InputError
from unglint.kernels.fusion import Frames, validate_frames
from unglint.kernels.plan import build_malus_matrix, get_default_white, group_angles
from unglint.kernels.registration.motion import FramePair, find_shifts
from unglint.kernels.registration.shift import undo_shift
from unglint.kernels.response import subsample_frames

_SAMPLE_PIXEL_COUNT = 10_000
_MIN_PIXEL_COUNT = 50
_EXPOSURE_TOLERANCE = 1.25
_BLACK_UNCERTAINTY = 0.01  # as a fraction of white
_MALUS_TOLERANCE = 0.12  # as a fraction of the total intensity over the image; valid frames stay below 0.05
_MIN_POLARISATION = 0.15


class ExposureMismatchError(CaptureError):
    """The brightness of two frames is not proportional to their exposure times, as with a non-linear camera."""


@dataclass(frozen=True)
class _FrameSamples:
    counts: Array
    """(frames, pixels), as fractions of the range from black to white."""
    intensities: Array
    """`counts`, linearised by the response curve."""
    exposures_s: Array
    names: Sequence[str]

    def measure_brightness_error(self, short_index: int, long_index: int) -> float | None:
        """Return the long exposure's actual brightness over its expected brightness, or None if within tolerance."""
        ratio = self.exposures_s[long_index] / self.exposures_s[short_index]
        short_intensity = self.intensities[short_index]
        long_intensity = self.intensities[long_index]
        # Each frame in turn selects the pixels, so that a black or saturated frame is detected in either position.
        selected_by_long = (self.counts[long_index] > 0.15) & (self.counts[long_index] < 0.9)
        selected_by_short = (self.counts[short_index] > 0.1) & (short_intensity * ratio < 0.6)
        for selected in (selected_by_long, selected_by_short):
            if np.count_nonzero(selected) >= _MIN_PIXEL_COUNT:
                short_median = float(np.median(short_intensity[selected]))
                long_median = float(np.median(long_intensity[selected]))
                min_expected = (short_median - _BLACK_UNCERTAINTY) * ratio
                max_expected = (short_median + _BLACK_UNCERTAINTY) * ratio
                if not min_expected / _EXPOSURE_TOLERANCE <= long_median <= max_expected * _EXPOSURE_TOLERANCE:
                    return long_median / max(short_median * ratio, 1e-4)
        return None


def _check_exposures(samples: _FrameSamples, bracket: Sequence[int]) -> None:
    pairs = list(pairwise(bracket))
    errors = {pair: error for pair in pairs if (error := samples.measure_brightness_error(*pair)) is not None}
    if not errors:
        return
    pair, error = next(iter(errors.items()))
    baseline_index, faulty_index = pair
    # Report the frame that also disagrees with its other neighbour, or that has no other neighbour to confirm it.
    if pair == pairs[0] and len(pairs) > 1 and pairs[1] not in errors:
        faulty_index, baseline_index = pair
        error = 1 / max(error, 1e-4)
    raise ExposureMismatchError(
        f"{samples.names[faulty_index]} is {error:.2f} times as bright as {samples.names[baseline_index]} and their "
        "exposures imply. "
        "Check the exposure times, the black level, that the lamp is steady and that the camera is linear."
    )


def _check_polariser(
    samples: _FrameSamples, brackets: list[list[int]], angles_deg: list[float], polarised_lamp: bool
) -> None:
    usable = samples.counts < 0.98
    totals_s = np.array([samples.exposures_s[bracket] @ usable[bracket] for bracket in brackets])
    clipped = totals_s == 0
    totals = np.array([(samples.intensities[bracket] * usable[bracket]).sum(axis=0) for bracket in brackets])
    intensity = np.where(clipped, 1 / samples.exposures_s.min(), totals / np.where(clipped, 1, totals_s))
    noise_floor = 0.03 / min(samples.exposures_s[bracket].max() for bracket in brackets)
    matrix = build_malus_matrix(angles_deg)
    unclipped = intensity[:, ~clipped.any(axis=0) & (intensity.mean(axis=0) > noise_floor)]
    stokes = np.linalg.pinv(matrix) @ unclipped
    residual = (unclipped - matrix @ stokes) / stokes[0]
    if unclipped.shape[1] >= _MIN_PIXEL_COUNT and np.abs(np.median(residual, axis=1)).sum() > _MALUS_TOLERANCE:
        raise CaptureError(
            f"The frames at {', '.join(f'{angle:g}' for angle in angles_deg)} degrees do not follow Malus's law. "
            "Check their order and exposures, that the polariser turns, and that the lamp is steady."
        )
    illuminated = intensity[:, (intensity.mean(axis=0) > noise_floor) & ~clipped.all(axis=0)]
    if not polarised_lamp or illuminated.shape[1] < _MIN_PIXEL_COUNT:
        return
    # Averaging runs of eight neighbours prevents the noise of dim pixels from being measured as modulation.
    averaged = illuminated[:, : illuminated.shape[1] // 8 * 8].reshape(len(illuminated), -1, 8).mean(axis=2)
    if np.percentile(np.ptp(averaged, axis=0) / (2 * averaged.mean(axis=0)), 99) < _MIN_POLARISATION:
        raise CaptureError(
            "The image does not change with the polariser's angle. Check that it turns, and the lamp's polariser."
        )
    if unclipped.shape[1] < _MIN_PIXEL_COUNT:
        return
    glare_pixel_count = max(_MIN_PIXEL_COUNT, unclipped.shape[1] // 20)
    glare_indices = np.argsort(np.hypot(*stokes[1:]) / stokes[0])[-glare_pixel_count:]
    # Two angles that are symmetric about the glare's angle give equal intensities, but then Malus's law still holds.
    follows_malus = len(brackets) > 3 and np.abs(np.median(residual[:, glare_indices], axis=1)).sum() < 0.02
    for a, b in combinations(range(len(brackets)), 2):
        first = unclipped[a, glare_indices]
        second = unclipped[b, glare_indices]
        difference = (first - second) / (first + second + noise_floor)
        if not follows_malus and abs(np.median(difference)) < 0.005 and np.median(np.abs(difference)) < 0.03:
            raise CaptureError(
                f"The frames at {angles_deg[a]:g} and {angles_deg[b]:g} degrees show the same glare. "
                "Check that the polariser turns."
            )


def _generate_frame_pairs(samples: _FrameSamples, brackets: list[list[int]]) -> Iterator[FramePair]:
    """Yield a spanning tree of similar frames: each angle's best frame in order of brightness, then each bracket."""
    usable_counts = ((samples.counts > 0.04) & (samples.counts < 0.98)).sum(axis=1)
    anchors = [max(bracket[::-1], key=usable_counts.__getitem__) for bracket in brackets]
    brightness = samples.intensities.mean(axis=1) / samples.exposures_s
    yield from ((a, b, False) for a, b in pairwise(sorted(anchors, key=brightness.__getitem__)))
    for bracket, anchor in zip(brackets, anchors, strict=True):
        position = bracket.index(anchor)
        yield from ((a, b, True) for side in (bracket[position:], bracket[position::-1]) for a, b in pairwise(side))


def _normalise_samples(raw: Array, black: float, white: float, response: Array | None) -> tuple[Array, Array]:
    """Return the `counts` and the `intensities` of `_FrameSamples`."""
    counts = (raw.reshape(len(raw), -1).astype(np.float32) - np.float32(black)) / np.float32(white - black)
    counts = np.fmax(np.fmin(counts, 1), -1)
    if response is None:
        return counts, counts
    curves = response.reshape(len(response), -1)
    intensities = curves[raw, np.arange(raw.shape[2]) % curves.shape[1]] / curves[int(np.ceil(white))]
    return counts, intensities.reshape(len(raw), -1)


def check_frames(
    frames: Frames,
    angles_deg: Sequence[float] | None = None,
    exposures_s: Sequence[float] | None = None,
    *,
    white: float | None = None,
    black: float = 0.0,
    response: Array | None = None,
    polarised_lamp: bool = False,
    max_shift_px: float | None = 4.0,
    cell: int = 1,
    names: Sequence[str] | None = None,
) -> list[Array]:
    """Check the frames for motion and for incorrect exposures and angles, and return them with small shifts corrected.

    Args:
        frames: The frames, in any form that `fuse` accepts.
        angles_deg: The polariser angle of each frame.
        exposures_s: The exposure time of each frame.
        white: Counts at or above this level are clipped. The default is 99% of an integer type's range.
        black: The count at zero intensity.
        response: The response curve of a non-linear camera.
        polarised_lamp: The lamp has a polariser, so the glare must change with the camera's polariser angle.
        max_shift_px: The largest shift that is corrected. None disables the motion check.
        cell: The period of a polarisation mosaic or a Bayer pattern: 2, or 4 for both.
        names: The name of each frame in error messages.

    Raises:
        CaptureError: A check failed.
    """
    arrays = validate_frames(frames, names)
    white = get_default_white(arrays[0].dtype) if white is None else white
    for name, values in (("angles", angles_deg), ("exposures", exposures_s)):
        if values is not None and len(values) != len(arrays):
            raise InputError(f"There are {len(arrays)} frames but {len(values)} {name}. Give one for each frame.")
    if len(arrays) < 2:
        return arrays
    raw = subsample_frames(arrays, _SAMPLE_PIXEL_COUNT)
    if (raw == raw[:, :1]).all():  # blank frames are rejected later, by the model's validity check
        return arrays
    full_scale = white
    if raw.dtype.kind == "f":  # float files may have no white level, so their maximum replaces it
        full_scale = min(white, 1.03 * float(np.max(raw, where=np.isfinite(raw), initial=0)))
    if full_scale <= black:
        return arrays
    times_s = np.ones(len(arrays)) if exposures_s is None else np.array(exposures_s, float)
    names = names or [f"frame {index}" for index in range(len(arrays))]
    samples = _FrameSamples(*_normalise_samples(raw, black, full_scale, response), times_s, names)
    groups = [list(range(len(arrays)))] if angles_deg is None else group_angles(angles_deg)
    brackets = [sorted(group, key=lambda index: times_s[index]) for group in groups]
    if max_shift_px is not None:
        pairs = list(_generate_frame_pairs(samples, brackets))
        shifts = find_shifts(arrays, times_s, pairs, (black, full_scale), cell, max_shift_px, names)
        if shifts.any():
            arrays = [undo_shift(frame, shift, white, cell) for frame, shift in zip(arrays, shifts, strict=True)]
            raw = subsample_frames(arrays, _SAMPLE_PIXEL_COUNT)
            samples = _FrameSamples(*_normalise_samples(raw, black, full_scale, response), times_s, names)
    for bracket in brackets:
        _check_exposures(samples, bracket)
    if angles_deg is not None and len(brackets) >= 3:
        _check_polariser(samples, brackets, [float(angles_deg[bracket[0]]) for bracket in brackets], polarised_lamp)
    return arrays
