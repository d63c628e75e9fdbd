"""Inference of the white level of frames that come from files, without camera metadata."""

from collections.abc import Sequence

import numpy as np

from unglint.core.arrays import Array
from unglint.kernels.plan import get_default_white

UNBOUNDED_WHITE = 1e12
"""The white level of radiance data, which does not clip."""


def infer_bit_depth(frames: Sequence[Array]) -> int:
    """Return 8, 10, 12, 14 or 16: the bits that integer frames occupy at the low end of their word.

    16-bit frames count as 8-bit only if their histogram shows clipping at 255.
    """
    if frames[0].dtype == np.uint8:
        return 8
    max_count = max(int(frame.max()) for frame in frames)
    if max_count == 255 and any(
        np.count_nonzero(frame == 255) > 2 * np.count_nonzero(frame == 254) + 2 for frame in frames
    ):
        return 8
    return next(bits for bits in (10, 12, 14, 16) if max_count < 2**bits)


def infer_white(frames: Sequence[Array]) -> float:
    """Return the level from which integer frames are clipped, or `UNBOUNDED_WHITE` for float frames.

    Data at the high end of a word clips within the default margin. Underestimating the depth of a dim 16-bit frame is
    harmless: none of its pixels counts as clipped, unless its maximum coincides with that depth's maximum.
    """
    if frames[0].dtype.kind == "f":
        return UNBOUNDED_WHITE
    return min(get_default_white(frames[0].dtype), float(round((2 ** infer_bit_depth(frames) - 1) * 0.99)))


def compute_max_level(frames: Sequence[Array], white: float) -> float:
    """Return `white`, or the frames' largest finite value if `white` is `UNBOUNDED_WHITE`."""
    if white != UNBOUNDED_WHITE:
        return white
    return max(1e-12, *(float(np.max(frame, where=np.isfinite(frame), initial=0)) for frame in frames))
