"""Compilation of kernels to PTX by Numba's built-in CUDA target, which needs the CUDA toolkit but no GPU."""

import hashlib
import re
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numba

from unglint.core.errors import Fault
from unglint.core.filesystem import get_cache_directory, write_atomically
from unglint.kernels.cuda.pixel_kernels import Kernel, compute_thread_position

ENTRY_NAME = "unglint"
"""The only function in each module. Its arguments are int64: blocks per row, column count, then the kernel's."""


def _disable_numba_cuda_redirect() -> None:
    """Remove the import hook by which the numba-cuda package replaces `numba.cuda`, unless that is imported already.

    numba-cuda 0.30 cannot compile with NumPy 2.5, and the kernels are tested with the built-in target only.
    """
    if "numba.cuda" not in sys.modules:
        sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__module__ != "_numba_cuda_redirector"]


def compile_ptx(kernel: Kernel, capability: tuple[int, int]) -> str:
    """Compile `kernel` for a compute capability, as a module whose entry point is `ENTRY_NAME`."""
    _disable_numba_cuda_redirect()
    from numba import cuda

    thread_function = kernel.thread_function

    def run_kernel(blocks_per_row: int, column_count: int, arguments: Any) -> None:
        x, y = compute_thread_position(cuda.blockIdx.x, cuda.threadIdx.x, blocks_per_row)
        if x < column_count:
            thread_function(x, y, arguments)

    signature = numba.int64, numba.int64, numba.types.UniTuple(numba.int64, kernel.argument_count)
    # Numba queries the driver for each function that a kernel calls, but only PyCUDA may use the driver.
    device = SimpleNamespace(compute_capability=capability)
    with mock.patch("numba.cuda.dispatcher.get_current_device", lambda: device):
        ptx: str = cuda.compile_ptx(run_kernel, signature, cc=capability)[0]
    (mangled_name,) = re.findall(r"\.entry\s+([\w$]+)", ptx)
    return ptx.replace(mangled_name, ENTRY_NAME)


@cache
def _read_kernel_sources() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))


def load_ptx(kernel: Kernel, capability: tuple[int, int], driver_version: int) -> str:
    """Return the kernel's PTX from the disk cache, compiling it on a miss.

    Raises:
        Fault: If compilation fails.
    """
    key = repr((kernel.name, capability, driver_version, numba.__version__)).encode() + _read_kernel_sources()
    path = get_cache_directory() / "kernels" / f"{hashlib.sha256(key).hexdigest()[:32]}.ptx"
    if not path.exists():
        try:
            ptx = compile_ptx(kernel, capability)
        except Exception as error:  # The errors of Numba and of NVVM have no common base class.
            cause = str(error).strip().partition("\n")[0][:160]
            raise Fault(
                f"Numba cannot compile for the GPU ({cause}). Set CUDA_HOME to the directory that contains "
                "nvvm/lib64/libnvvm.so. If numba-cuda is installed, do not import numba.cuda before unglint uses it."
            ) from error
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(ptx)
    return path.read_text()
