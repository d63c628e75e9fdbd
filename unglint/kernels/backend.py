"""Compute back ends, which select the device that runs the fusion kernels."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol, get_args

from unglint.core.arrays import Array
from unglint.core.choices import BackendName
from unglint.core.errors import Fault, InputError
from unglint.kernels.cpu.fusion import fuse_on_cpu
from unglint.kernels.fused import Fused
from unglint.kernels.fusion import allocate_buffers
from unglint.kernels.plan import FusionPlan

# Enough for several cameras, but bounded so that a directory of images of many sizes does not exhaust memory.
_MAX_CACHED_BUFFERS = 4


class CudaUnavailableError(Fault):
    """The cuda back end was requested, but there is no GPU or no software for it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        """The message without the general remedy."""

    def __str__(self) -> str:
        return f"{self.reason} Run `unglint doctor`, or set backend to cpu."


class ComputeBackend(Protocol):
    """A device that fuses frames."""

    name: str
    description: str
    """The device, and for `auto` the reason that it was selected."""

    def fuse_frames(self, plan: FusionPlan, frames: Sequence[Array]) -> Fused:
        """Fuse `frames`, which must match `plan`. The next call may overwrite the result's buffers."""

    def close(self) -> None:
        """Release the buffers and the device."""


class CpuBackend:
    """The `ComputeBackend` that runs on the CPU."""

    name = "cpu"

    def __init__(self, description: str = "CPU") -> None:
        self.description = description
        self._get_buffers = lru_cache(_MAX_CACHED_BUFFERS)(allocate_buffers)

    def fuse_frames(self, plan: FusionPlan, frames: Sequence[Array]) -> Fused:
        """Fuse `frames` into buffers that the next call with the same result shape overwrites."""
        buffers = self._get_buffers(plan.image_shape, plan.stokes_shape)
        fuse_on_cpu(plan, frames, buffers)
        return buffers

    def close(self) -> None:
        """Release the buffers."""
        self._get_buffers.cache_clear()


def open_backend(name: BackendName, with_inference: bool = True) -> ComputeBackend:
    """Open a back end. `auto` selects the CPU if there is no GPU or no software for it.

    A GPU that computes incorrect results is always an error. A GPU that will also run inference requires TensorRT.

    Raises:
        InputError: `name` is unknown.
        CudaUnavailableError: `name` is "cuda", and the GPU cannot be opened.
    """
    if name not in get_args(BackendName):
        raise InputError(f"The back end {name!r} is not one of {', '.join(get_args(BackendName))}.")
    if name == "cpu":
        return CpuBackend()
    from unglint.kernels.cuda.gpu import Gpu, GpuUnavailableError

    try:
        gpu = Gpu(with_tensorrt=with_inference)
    except GpuUnavailableError as error:
        if name == "cuda":
            raise CudaUnavailableError(f"The cuda back end cannot start: {error}") from error
        return CpuBackend(f"CPU, because {error}")
    from unglint.kernels.cuda.backend import CudaBackend

    return CudaBackend(gpu)
