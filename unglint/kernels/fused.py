"""The result of fusion."""

from dataclasses import dataclass

import numpy as np

from unglint.core.arrays import Floats, Mask
from unglint.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Fused:
    """An image without glare."""

    image: Floats
    """(height, width) or (height, width, 3), in the input's counts, or in counts per second if exposures are given."""
    blind: Mask
    """(height, width): the pixels whose value the frames do not determine."""
    stokes: Floats | None = None
    """s0, s1 and s2 along the first axis, if fused with `stokes=True`."""

    def normalised_stokes(self) -> Floats:
        """Return s1/s0 and s2/s0 as (2, height, width), with colour channels summed, and zero where s0 is zero.

        Raises:
            InputError: The frames were fused without `stokes=True`.
        """
        if self.stokes is None:
            raise InputError("The result has no Stokes vector. Fuse with stokes=True.")
        stokes = self.stokes.sum(axis=3) if self.stokes.ndim == 4 else self.stokes
        ratios: Floats = np.divide(stokes[1:], stokes[0], out=np.zeros_like(stokes[1:]), where=stokes[0] > 1e-12)
        return np.clip(ratios, -1, 1, out=ratios)

    def degree_of_polarisation(self) -> Floats:
        """Return each pixel's degree of linear polarisation, from 0 to 1."""
        q, u = self.normalised_stokes()
        return np.asarray(np.minimum(np.sqrt(q * q + u * u), 1), np.float32)

    def angle_of_polarisation_deg(self) -> Floats:
        """Return each pixel's angle of polarisation, from 0 to 180, in the same convention as the polariser angles."""
        q, u = self.normalised_stokes()
        angle_deg = np.arctan2(u, q) * np.float32(90 / np.pi)
        return np.asarray(np.where(angle_deg < 0, angle_deg + 180, angle_deg), np.float32)
