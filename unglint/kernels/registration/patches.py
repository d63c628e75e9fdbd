"""Exposure-invariant texture patches of a frame, and their correlation with those of another frame."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.kernels import scalar as s
from unglint.kernels.jit import Real, Table, allocate_on_stack, compile_reduction, register_scalar
from unglint.kernels.native import select_max, select_min

PATCH_SIZE = 32
PATCH_BORDER = 3
_PATCH_AREA = PATCH_SIZE**2
_INTERIOR_START = PATCH_BORDER * PATCH_SIZE + PATCH_BORDER
_WORK_BUFFER_SIZE = 6 * _PATCH_AREA
_INTERIOR_MASK = np.pad(np.ones((PATCH_SIZE - 2 * PATCH_BORDER,) * 2, np.float32), PATCH_BORDER).ravel()
_LOG_OFFSET = np.float32(0.02)  # added before the logarithm, as a fraction of white
_NOISE_VARIANCE_RATIO = 0.12 / 36  # white noise's variance after the band-pass, over that after the second differences
# Film grain, JPEG and in-camera demosaicing correlate noise so that it resembles texture. These bound its variance
# after the band-pass, relative to white: the variance at zero intensity, and its increase with intensity.
_READ_NOISE = 1e-5
_SHOT_NOISE = 1e-4
# The DFT of a patch and its inverse as matrices, which at this size are several times faster than an FFT.
_DFT_X = np.fft.rfft(np.eye(PATCH_SIZE)).astype(np.complex64).view(np.float32)
_DFT_Y = np.fft.fft(np.eye(PATCH_SIZE)).astype(np.complex64)
_INVERSE_DFT_Y = np.fft.ifft(np.eye(PATCH_SIZE)).astype(np.complex64)
_INVERSE_DFT_X = np.fft.irfft(np.eye(PATCH_SIZE + 2).view(np.complex128)).astype(np.float32)


@dataclass(frozen=True)
class PatchGrid:
    """The positions and the scale of the patches in a frame of this `shape`."""

    shape: tuple[int, ...]
    stride: int
    """Every `stride`-th pixel is read. An odd stride preserves a mosaic's pattern."""
    block_size: int
    """Blocks of this many read pixels per side are averaged into one patch pixel."""
    max_patches_per_side: int

    @property
    def step(self) -> int:
        """The number of frame pixels per patch pixel, along each axis."""
        return self.stride * self.block_size

    @cached_property
    def _windows(self) -> list[tuple[slice, slice]]:
        """The slices of each patch. The frame's margin is excluded, because it is often padding."""
        span = PATCH_SIZE * self.step
        axis_slices = []
        for side in self.shape[:2]:
            margin = side // 25
            patch_count = min(self.max_patches_per_side, (side - 2 * margin) // span)
            starts = np.linspace(margin, side - margin - span, patch_count).astype(int)
            axis_slices.append([slice(start, start + span, self.stride) for start in starts.tolist()])
        return [(rows, columns) for rows in axis_slices[0] for columns in axis_slices[1]]

    def extract_patches(self, frame: Array, white: float) -> Array:
        """Return (patches, pixels), from the green channel of RGB. A block with any clipped pixel is clipped."""
        grey = frame if frame.ndim == 2 else frame[..., 1]
        stacked = np.concatenate([grey[window] for window in self._windows]).astype(np.float32, copy=False)
        if self.block_size > 1:
            stacked[stacked >= white] = 4 * white * self.block_size**2
        size = PATCH_SIZE, len(stacked) // self.block_size
        return cv2.resize(stacked, size, interpolation=cv2.INTER_AREA).reshape(-1, _PATCH_AREA)


@register_scalar
def _sum_seven(values: Table, centre: int, step: int) -> Real:
    inner = values[centre - step] + values[centre] + values[centre + step]
    return (
        inner
        + values[centre - 2 * step]
        + values[centre + 2 * step]
        + values[centre - 3 * step]
        + values[centre + 3 * step]
    )


@compile_reduction
def _apply_band_pass(patches: Array, black: Real, white: Real, metrics: Array) -> None:
    """Replace each patch by its band-passed logarithm, with unit norm, and zero near clipped pixels and the border.

    The rows of `metrics` receive each patch's mean intensity, its usable pixel count, and the sums of squares of its
    band-passed and its high-passed values.
    """
    work = allocate_on_stack(_WORK_BUFFER_SIZE)
    # The offsets of six planes in `work`.
    log = 0
    clipped = _PATCH_AREA
    low_pass = 2 * _PATCH_AREA
    high_pass = 3 * _PATCH_AREA
    box = 4 * _PATCH_AREA
    near_clipped = 5 * _PATCH_AREA
    for index in range(len(patches)):
        patch = patches[index]
        intensity_sum = s.ZERO
        for i in range(_PATCH_AREA):
            intensity = select_max(select_min((patch[i] - black) / (white - black), s.ONE), s.ZERO)
            work[log + i] = s.approximate_log2(intensity + _LOG_OFFSET) * np.float32(0.6931472)
            work[clipped + i] = s.ZERO if intensity < np.float32(0.98) else s.ONE
            patch[i] = s.ZERO
            intensity_sum += intensity
        for i in range(PATCH_BORDER, _PATCH_AREA - PATCH_BORDER):
            sides = work[log + i - 1] + work[log + i + 1]
            centre = s.TWO * work[log + i]
            low_pass_value = sides + centre
            high_pass_value = sides - centre
            work[low_pass + i] = low_pass_value
            work[high_pass + i] = high_pass_value
            box_sum = _sum_seven(work, log + i, 1)
            clipped_count = _sum_seven(work, clipped + i, 1)
            work[box + i] = box_sum
            work[near_clipped + i] = clipped_count
        usable_count = s.ZERO
        magnitude_sum = s.ZERO
        power = s.ZERO
        noise = s.ZERO
        squared_norm = s.ZERO
        for i in range(_INTERIOR_START, _PATCH_AREA - _INTERIOR_START):
            # A weight of 0 or 1 masks pixels without a branch, so that the loop vectorises.
            weight = s.ZERO if _sum_seven(work, near_clipped + i, PATCH_SIZE) > s.ZERO else _INTERIOR_MASK[i]
            blurred = work[low_pass + i - PATCH_SIZE] + s.TWO * work[low_pass + i] + work[low_pass + i + PATCH_SIZE]
            detail = weight * (
                blurred * np.float32(1 / 16) - _sum_seven(work, box + i, PATCH_SIZE) * np.float32(1 / 49)
            )
            fine_detail = weight * (
                work[high_pass + i - PATCH_SIZE] - s.TWO * work[high_pass + i] + work[high_pass + i + PATCH_SIZE]
            )
            usable_count += weight
            magnitude_sum += abs(detail)
            patch[i] = detail
            power += detail * detail
            noise += fine_detail * fine_detail
        # Clamping strong edges prevents a stationary outline from dominating the surface texture.
        limit = s.TWO * magnitude_sum / select_max(usable_count, s.ONE)
        for i in range(_PATCH_AREA):
            patch[i] = select_min(select_max(patch[i], -limit), limit)
            squared_norm += patch[i] * patch[i]
        is_usable = (usable_count > np.float32(_PATCH_AREA / 4)) & (power > np.float32(1e-6))
        scale = s.ONE / np.sqrt(squared_norm) if is_usable else s.ZERO
        for i in range(_PATCH_AREA):
            patch[i] *= scale
        mean_intensity = intensity_sum / _PATCH_AREA
        reported_count = usable_count if is_usable else s.ZERO
        metrics[0, index] = mean_intensity
        metrics[1, index] = reported_count
        metrics[2, index] = power
        metrics[3, index] = noise


class Texture:
    """The band-passed patches of one frame. Each metric is an array with one value per patch."""

    def __init__(self, grid: PatchGrid, frame: Array, black: float, white: float, exposure_s: float) -> None:
        self.exposure_s = exposure_s
        self.detail = grid.extract_patches(frame, white)
        metrics = np.empty((4, len(self.detail)), np.float32)
        _apply_band_pass(self.detail, np.float32(black), np.float32(white), metrics)
        self.mean_intensity, self.usable_count, power, noise = metrics
        signal = np.maximum(power - _NOISE_VARIANCE_RATIO * noise, 0)
        self.signal_correlation = np.where(self.usable_count > 0, np.sqrt(signal / (power + 1e-12)), 0)
        """The expected correlation of each patch with a noise-free copy of itself."""
        self.contrast = np.sqrt(signal / (self.usable_count + 1)) * (self.mean_intensity + _LOG_OFFSET) + 1e-12
        self.exceeds_noise = np.square(self.contrast) > _READ_NOISE + _SHOT_NOISE * self.mean_intensity

    def find_comparable_patches(self, other: "Texture") -> Array:
        """Return a mask of the patches whose usable area is similar in both textures.

        The boundary of clipped glare moves with the exposure even if the part is stationary.
        """
        min_count = np.minimum(self.usable_count, other.usable_count)
        return np.asarray(min_count > 0.85 * np.maximum(self.usable_count, other.usable_count))

    @cached_property
    def spectra(self) -> Array:
        """The two-dimensional real DFT of each patch."""
        return np.asarray(_DFT_Y @ (self.detail.reshape(-1, PATCH_SIZE, PATCH_SIZE) @ _DFT_X).view(np.complex64))


def correlate_patches(first: Texture, second: Texture) -> Array:
    """Return (patches, y, x): each patch's circular correlation if `second` is shifted by (y, x) from `first`."""
    return np.asarray((_INVERSE_DFT_Y @ (second.spectra * first.spectra.conj())).view(np.float32) @ _INVERSE_DFT_X)


@compile_reduction
def _compute_dot_products(first: Array, second: Array, y: int, x: int, out: Array) -> None:
    for index in range(len(first)):
        for neighbour in range(9):
            offset = (y + neighbour // 3 - 1) * PATCH_SIZE + x + neighbour % 3 - 1
            a = first[index, max(0, -offset) :]
            b = second[index, max(0, offset) :]
            total = s.ZERO
            for i in range(_PATCH_AREA - abs(offset)):
                total += a[i] * b[i]
            out[neighbour, index] = total


def correlate_near_shift(first: Texture, second: Texture, shift: Array) -> Array:
    """Return (9, patches): the correlations within one pixel of the (y, x) `shift`, which is row 4.

    This is much faster than `correlate_patches`.
    """
    out = np.empty((9, len(first.detail)), np.float32)
    _compute_dot_products(first.detail, second.detail, round(shift[0]), round(shift[1]), out)
    return out


def compile_patch_kernels() -> None:
    """Compile or load this module's kernels, so that the first part is not delayed."""
    blank = np.zeros((2 * PATCH_SIZE, 2 * PATCH_SIZE))
    texture = Texture(PatchGrid(blank.shape, 1, 1, 1), blank, 0, 1, 1)
    correlate_near_shift(texture, texture, np.zeros(2))
