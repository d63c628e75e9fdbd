"""GPU access through PyCUDA: one thread, the primary context, and one stream that TensorRT shares."""

import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from unglint.core.arrays import Array
from unglint.core.errors import Fault
from unglint.kernels.cuda.pixel_kernels import BLOCK_SIZE, COMBINE_MASKS_KERNEL, Kernel
from unglint.kernels.cuda.ptx import ENTRY_NAME, load_ptx

Result = TypeVar("Result")


class GpuUnavailableError(Exception):
    """There is no GPU, or the software for it is missing."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """An allocation on the GPU, which is freed with its last reference.

    Attributes:
        address: The device address.
        size_bytes: The length of the allocation.
        host: Its counterpart in pinned memory, as bytes. Empty if the buffer is not host-visible.
        mapped: Whether the GPU accesses `host` directly, so that no transfer is needed.
    """

    address: int
    size_bytes: int
    host: Array
    mapped: bool = False


def _import_dependency(module_name: str, remedy: str) -> Any:
    try:
        return import_module(module_name)
    except (ImportError, OSError) as error:
        raise GpuUnavailableError(f"{module_name} does not load ({error}). {remedy}") from error


def _run_with_context(context: Any, function: Callable[[], Result]) -> Result:
    context.push()
    try:
        return function()
    finally:
        context.pop()  # A context that is still pushed at exit aborts the process.


class Gpu:
    """CUDA device 0. Copies and launches are asynchronous, and run in order.

    Every method except `run_in_context` and `close` must be called from inside `run_in_context`.
    """

    def __init__(self, with_tensorrt: bool = True) -> None:
        """Open the device, and check that a kernel compiles for it.

        Args:
            with_tensorrt: Whether TensorRT and ONNX must be importable too.

        Raises:
            GpuUnavailableError: If the device or a dependency is missing.
            Fault: If the device exists but no context can be created on it.
        """
        driver = _import_dependency("pycuda.driver", "Install the cuda extra.")
        self._driver = driver
        try:
            driver.init()
            device = driver.Device(0)
        except driver.Error as error:
            raise GpuUnavailableError(
                f"CUDA finds no GPU ({error}). On a Jetson, join the groups video and render."
            ) from error
        if with_tensorrt:
            _import_dependency("tensorrt", "On a Jetson, create the environment with --system-site-packages.")
            _import_dependency("onnx", "Install the cuda extra.")
        self.capability: tuple[int, int] = device.compute_capability()
        try:
            load_ptx(COMBINE_MASKS_KERNEL, self.capability, driver.get_driver_version())
        except Fault as error:
            raise GpuUnavailableError(str(error)) from error
        self.description = f"{device.name()} (sm_{self.capability[0]}{self.capability[1]})"
        # A Jetson's GPU shares the host's memory, so transfers would only cost time.
        self._use_mapped_memory = bool(device.get_attribute(driver.device_attribute.INTEGRATED))
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="gpu")
        try:
            self._context = self._executor.submit(device.retain_primary_context).result()
        except driver.Error as error:
            raise Fault(f"The GPU cannot be used ({error}). Check its free memory.") from error
        # The stream, and each kernel's module and function by the kernel's name.
        self._resources: dict[str, Any] = {"stream": self.run_in_context(driver.Stream)}
        self._release_resources = self._register_finalizer(self, self._resources.clear)

    def _register_finalizer(self, owner: object, release: Callable[[], None]) -> Callable[[], object]:
        """Call `release` inside the context when `owner` is collected.

        The last reference to an image may be dropped on any thread, and PyCUDA leaks what is freed outside its context.
        """
        return weakref.finalize(owner, _run_with_context, self._context, release)

    @property
    def _stream(self) -> Any:
        return self._resources["stream"]

    @property
    def stream_handle(self) -> int:
        """The stream's `CUstream`, for TensorRT."""
        return int(self._stream.handle)

    def run_in_context(self, function: Callable[[], Result]) -> Result:
        """Run `function` on the GPU thread with the context current, and return its result.

        Raises:
            Fault: If the driver reports an error.
        """
        try:
            return self._executor.submit(_run_with_context, self._context, function).result()
        except self._driver.Error as error:
            raise Fault(f"The GPU failed ({error}). Restart the station, and run `unglint doctor`.") from error

    def _allocate_pinned(self, size_bytes: int) -> Any:
        flags = self._driver.host_alloc_flags.DEVICEMAP if self._use_mapped_memory else 0
        host = self._driver.pagelocked_empty(size_bytes, np.uint8, mem_flags=flags)
        self._register_finalizer(host, host.base.free)
        return host

    def allocate_buffer(self, size_bytes: int, host_visible: bool) -> Buffer:
        """Allocate uninitialised device memory, with a counterpart in pinned memory if `host_visible`."""
        host: Any = self._allocate_pinned(size_bytes) if host_visible else np.empty(0, np.uint8)
        if host_visible and self._use_mapped_memory:
            return Buffer(int(host.base.get_device_pointer()), size_bytes, host, mapped=True)
        allocation = self._driver.mem_alloc(size_bytes)
        buffer = Buffer(int(allocation), size_bytes, host)
        self._register_finalizer(buffer, allocation.free)
        return buffer

    def upload_bytes(self, buffer: Buffer, start: int, stop: int) -> None:
        """Queue the transfer of `buffer.host[start:stop]` to the device."""
        if not buffer.mapped:
            self._driver.memcpy_htod_async(buffer.address + start, buffer.host[start:stop], self._stream)

    def download_bytes(self, buffer: Buffer, size_bytes: int) -> None:
        """Queue the transfer of the buffer's first `size_bytes` to `buffer.host`."""
        if not buffer.mapped:
            self._driver.memcpy_dtoh_async(buffer.host[:size_bytes], buffer.address, self._stream)

    def copy_buffer(self, source: Buffer, target: Buffer) -> None:
        """Queue a device-to-device copy of all of `source`."""
        self._driver.memcpy_dtod_async(target.address, source.address, source.size_bytes, self._stream)

    def launch_kernel(self, kernel: Kernel, column_count: int, row_count: int, *arguments: int) -> None:
        """Queue `kernel` with one thread for each column of each row. The first launch loads or compiles it."""
        if kernel.name not in self._resources:
            ptx = load_ptx(kernel, self.capability, self._driver.get_driver_version())
            module = self._driver.module_from_buffer(ptx.encode() + b"\0")
            function = module.get_function(ENTRY_NAME)
            function.prepare("q" * (2 + kernel.argument_count))
            self._resources[kernel.name] = module, function
        _, function = self._resources[kernel.name]
        blocks_per_row = -(-column_count // BLOCK_SIZE)
        grid = blocks_per_row * row_count, 1
        function.prepared_async_call(grid, (BLOCK_SIZE, 1, 1), self._stream, blocks_per_row, column_count, *arguments)

    def synchronise_stream(self) -> None:
        """Block until all queued work has finished."""
        self._stream.synchronize()

    def close(self) -> None:
        """Stop the GPU thread, and release the stream and the kernels. Buffers that are still referenced stay valid."""
        self._executor.shutdown()
        self._release_resources()
