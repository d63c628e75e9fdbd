"""The comparison with the CPU that each CUDA kernel must pass before it is used."""

from itertools import pairwise

import numpy as np

from unglint.core.arrays import Array
from unglint.core.errors import Fault
from unglint.kernels import scalar
from unglint.kernels.cpu.fusion import fuse_on_cpu
from unglint.kernels.fused import Fused
from unglint.kernels.fusion import prepare_buffers
from unglint.kernels.plan import FusionPlan

_RELATIVE_TOLERANCE = 1e-3
# Where two samples, or a sample and a limit, tie to the last bit, rounding selects the branch. Both results are valid.
_MAX_MISMATCH_FRACTION = 1e-4


def generate_test_frames(plan: FusionPlan) -> list[Array]:
    """Generate seeded random frames for `plan`, with values from dark to saturated."""
    rng = np.random.default_rng(0)
    solver = plan.solver
    white = min(float(solver.constants[scalar.WHITE]), 65535.0)
    radiance = np.exp2(rng.random(plan.shape, np.float32) * 6 - 5) * (white / np.median(solver.exposures_s))
    frames = [np.empty(0)] * plan.frame_count
    for start, stop in pairwise(solver.angle_starts):
        transmitted = radiance * (0.5 + rng.random(plan.shape, np.float32))
        for slot in range(start, stop):
            counts = np.minimum(transmitted * solver.exposures_s[slot], np.ceil(white))
            frames[solver.frame_order[slot]] = counts.astype(plan.dtype)
    return frames


def verify_array_parity(array_name: str, actual: Array, expected: Array, scale: Array | float) -> None:
    """Raise a `Fault` if over one value in 10,000 differs from `expected` by more than 0.1% of `scale`."""
    mismatches = ~(np.abs(actual.astype(np.float32) - expected) <= _RELATIVE_TOLERANCE * scale)
    if np.count_nonzero(mismatches) > _MAX_MISMATCH_FRACTION * mismatches.size:
        raise Fault(
            f"The GPU's {array_name} differs from the CPU's by over 0.1% in {np.mean(mismatches):.2%} of the pixels, "
            "so it is not used. Set backend to cpu, and report this with the output of `unglint doctor`."
        )


def verify_fusion_parity(plan: FusionPlan, frames: list[Array], actual: Fused) -> None:
    """Raise a `Fault` if `actual` differs from the CPU's fusion of `frames`."""
    expected = prepare_buffers(plan)
    fuse_on_cpu(plan, frames, expected)
    # A filtered value is a difference of larger values, so near zero it inherits their absolute error.
    verify_array_parity("fused image", actual.image, expected.image, expected.image + 0.01 * expected.image.mean())
    verify_array_parity("blind mask", actual.blind, expected.blind, 1)
    if actual.stokes is not None and expected.stokes is not None:
        verify_array_parity("Stokes vector", actual.stokes, expected.stokes, np.abs(expected.stokes).sum(axis=0))
