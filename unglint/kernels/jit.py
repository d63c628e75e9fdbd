"""Typed Numba decorators, LLVM intrinsics, and the thread pool that runs the compiled loops."""

import os
import warnings
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

# Types inside compiled code, which only Numba can check: a float32, and an array or raw pointer.
Real = Any
Table = Any


def _can_cache() -> bool:
    try:
        numba.njit(cache=True)(_can_cache)
    except RuntimeError:  # in a read-only container, or for a user without a home directory
        warnings.warn("Kernels are compiled at every start. Set NUMBA_CACHE_DIR to a writable directory.", stacklevel=1)
        return False
    return True


def _compute_source_checksum(package_directory: Path) -> int:
    """Return the CRC-32 of every Python source file in a package and its subpackages."""
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(package_directory.rglob("*.py"))))


# Excludes "nnan" and "ninf": float frames may contain NaN and infinity, and those pixels must be marked blind.
_FASTMATH_FLAGS = {"contract", "nsz"}
_COMPILE_OPTIONS = {"cache": _can_cache(), "fastmath": _FASTMATH_FLAGS, "error_model": "numpy"}
_SOURCE_CHECKSUM = _compute_source_checksum(Path(__file__).parent)
# Dispatching a band to another thread costs about as much as fusing this many pixels.
_MIN_PIXELS_PER_BAND = 150_000


def register_scalar(function: Function) -> Function:
    """Make a scalar function callable from both CPU loops and CUDA kernels."""

    def get_implementation(*_args: Any) -> Function:
        return function

    cpu_options = {"fastmath": _FASTMATH_FLAGS, "error_model": "numpy", "forceinline": True}
    overload(function, cpu_options, strict=False, target="cpu")(get_implementation)
    # On CUDA any fastmath flag enables approximate division, which could reorder nearly equal samples.
    overload(function, strict=False, target="cuda")(get_implementation)
    return function


def _add_source_checksum(function: Function) -> Function:
    """Append the package's source checksum to the function's qualified name, which is part of Numba's cache key.

    Numba detects changes only in the file that defines a function, and not in the files of its callees.
    """
    function.__qualname__ = f"{function.__name__}_{_SOURCE_CHECKSUM:08x}"
    return function


def compile_loop(function: Function) -> Function:
    """Compile a CPU loop that releases the GIL, and cache it on disk."""
    return cast(Function, numba.njit(nogil=True, **_COMPILE_OPTIONS)(_add_source_checksum(function)))


def compile_reduction(function: Function) -> Function:
    """Compile a loop as `compile_loop` does, but allow reassociation so that its sums vectorise."""
    options = _COMPILE_OPTIONS | {"fastmath": _FASTMATH_FLAGS | {"reassoc", "arcp"}}
    return cast(Function, numba.njit(nogil=True, **options)(_add_source_checksum(function)))


def compile_driver(function: Function) -> Function:
    """Compile a loop that allocates nothing, without the reference counts on which threads would contend."""
    return cast(Function, numba.njit(nogil=True, _nrt=False, **_COMPILE_OPTIONS)(_add_source_checksum(function)))


def compile_stage(function: Callable[..., None], *example_args: Any) -> Any:
    """Compile a function for the types of `example_args`, as a function pointer to pass to a driver loop.

    A direct call would be compiled again into each caller, and each caller once per combination of stages.
    """
    signature = numba.void(*map(numba.typeof, example_args))
    compiled = numba.cfunc(signature, _nrt=False, **_COMPILE_OPTIONS)(_add_source_checksum(function))
    # Otherwise Numba infers the type again on every call, while holding the GIL.
    compiled._numba_type_ = numba.typeof(compiled)  # noqa: SLF001, RUF100
    return compiled


def define_intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Define an operation directly in LLVM IR."""
    return cast(Callable[..., Any], intrinsic(typer))


@define_intrinsic
def bitcast_to_int(_: Any, value: Any) -> Any:
    """Reinterpret a float32 as an int32."""
    return numba.int32(numba.float32), lambda _c, builder, _s, args: builder.bitcast(args[0], ir.IntType(32))


@define_intrinsic
def bitcast_to_float(_: Any, bits: Any) -> Any:
    """Reinterpret an int32 as a float32."""
    return numba.float32(numba.int32), lambda _c, builder, _s, args: builder.bitcast(args[0], ir.FloatType())


@define_intrinsic
def cast_like(_: Any, example: Any, value: Any) -> Any:
    """Cast `value` to the type of `example`. Numba widens every integer sum, which reduces the SIMD lane count."""
    return example(example, value), lambda context, builder, _s, args: context.cast(builder, args[1], value, example)


@define_intrinsic
def make_pointer(_: Any, address: Any, array: Any) -> Any:
    """Return `address` as a pointer to elements of `array`'s dtype."""
    pointer_type = numba.types.CPointer(array.dtype)

    def generate_ir(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer_type))

    return pointer_type(numba.int64, array), generate_ir


@define_intrinsic
def allocate_on_stack(_: Any, count: Any) -> Any:
    """Return a pointer to `count` float32 values that LLVM knows to alias nothing. `count` must be a constant."""

    def generate_ir(_context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        pointer = cgutils.alloca_once(builder, ir.FloatType(), count.literal_value)
        pointer.align = 64
        return pointer

    return (numba.types.CPointer(numba.float32)(count), generate_ir) if hasattr(count, "literal_value") else None


@define_intrinsic
def prefetch_address(_: Any, address: Any) -> Any:
    """Start loading `address` into the L2 cache. An unmapped address causes no fault."""

    def generate_ir(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t), *map(cgutils.int32_t, (0, 2, 1))])

    return numba.void(numba.int64), generate_ir


def get_thread_count() -> int:
    """Return NUMBA_NUM_THREADS, which defaults to the number of CPUs that this process may use."""
    return int(numba.config.NUMBA_NUM_THREADS)


@cache
def _get_thread_pool(_process_id: int) -> ThreadPoolExecutor:
    """Return the pool of a process. It is keyed by process ID because threads do not survive a fork."""
    return ThreadPoolExecutor(get_thread_count(), thread_name_prefix="kernel")


def map_in_threads(task: Callable[[int], Result], task_count: int) -> Iterator[Result]:
    """Submit `task(0)` to `task(task_count - 1)` immediately, and yield their results in that order."""
    return _get_thread_pool(os.getpid()).map(task, range(task_count))


def run_in_row_bands(kernel: Callable[..., None], shape: tuple[int, ...], *args: Any) -> None:
    """Run `kernel(*args, start_row, end_row)` in parallel over bands of rows of an image of this `shape`.

    This uses Python threads, because the fallback threading layer of Numba's `parallel=True` aborts the process when
    two threads call it concurrently.
    """
    height = shape[0]
    max_band_count = shape[0] * shape[1] // _MIN_PIXELS_PER_BAND
    worker_count = max(1, min(get_thread_count(), height, max_band_count))
    min_band_height = -(-height // min(max_band_count, 16 * worker_count)) if worker_count > 1 else height
    # The bands shrink progressively, so that the threads finish together even if one starts late or shares a core.
    boundaries = [0]
    while (remaining_rows := height - boundaries[-1]) > 0:
        band_height = max(min_band_height, remaining_rows // (2 * worker_count))
        boundaries.append(boundaries[-1] + min(remaining_rows, band_height))
    bands = iter(list(pairwise(boundaries)))

    def process_bands() -> None:
        for start_row, end_row in bands:
            kernel(*args, start_row, end_row)

    futures = [_get_thread_pool(os.getpid()).submit(process_bands) for _ in range(worker_count - 1)]
    try:
        process_bands()
    finally:
        for future in futures:
            if not future.cancel():
                future.result()
