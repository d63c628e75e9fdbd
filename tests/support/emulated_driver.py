"""A fake of `pycuda.driver` that is stricter than a GPU: what is undefined behaviour there always fails here.

Work on a stream is deferred until the stream is synchronised. New memory contains NaN. Each access by a kernel must be
aligned and lie inside one live allocation, and each call needs the context to be current on the calling thread.
"""

import threading
import weakref
from types import SimpleNamespace

import numpy as np

from tests.support.ptx_interpreter import PtxProgram

_BASE_ADDRESS = 0x7F << 40
_SLOT_BYTES = 1 << 32  # Each allocation is alone in an address range of this size.


class DriverError(Exception):
    pass


class DeviceMemory:
    def __init__(self):
        self.live_allocations = {}
        self.allocation_count = 0

    def register_allocation(self, values):
        self.allocation_count += 1
        address = _BASE_ADDRESS + self.allocation_count * _SLOT_BYTES
        self.live_allocations[address] = values
        return address

    def _find_allocation(self, addresses, size):
        start = int(addresses.min()) // _SLOT_BYTES * _SLOT_BYTES
        assert start in self.live_allocations, "an access outside every allocation"
        values = self.live_allocations[start]
        assert addresses.max() + size <= start + len(values), "an access past the end of an allocation"
        return values, addresses - start

    def view_bytes(self, address, size):
        values, (offset,) = self._find_allocation(np.array([address]), size)
        return values[offset : offset + size]

    def _index_elements(self, addresses, size):
        assert not (addresses % size).any(), "a misaligned access"
        values, offsets = self._find_allocation(addresses, size)
        return values, offsets[:, None] + np.arange(size)

    def load_elements(self, addresses, size):
        values, indices = self._index_elements(addresses, size)
        return values[indices]

    def store_elements(self, addresses, rows):
        assert len(np.unique(addresses)) == len(addresses), "two threads write to one address"
        values, indices = self._index_elements(addresses, rows.shape[1])
        values[indices] = rows


class _Allocation:
    def __init__(self, driver, size, mapped=True):
        self._driver = driver
        self._mapped = mapped
        self._values = np.full(size, 0xFF, np.uint8)
        self.address = driver.memory.register_allocation(self._values)
        self.__array_interface__ = self._values.__array_interface__

    def __int__(self):
        return self.address

    def get_device_pointer(self):
        assert self._mapped
        return self.address

    def free(self):
        self._driver.require_context()
        self._values.fill(0xFF)
        del self._driver.memory.live_allocations[self.address]


class _Stream:
    def __init__(self, driver):
        driver.require_context()
        self._driver = driver
        self.queue = []
        self.handle = id(self)
        driver.streams[self.handle] = self

    def synchronize(self):
        self._driver.require_context()
        while self.queue:
            self.queue.pop(0)()


class _Function:
    def __init__(self, driver, program):
        self._driver = driver
        self._program = program

    def prepare(self, types):
        assert types == "q" * len(self._program.parameters)

    def prepared_async_call(self, grid, block, stream, *arguments):
        self._driver.require_context()
        assert all(type(number) is int for number in (*grid, *block, *arguments))
        assert 0 < grid[0] < 2**31 and block[0] <= 1024 and grid[1:] + block[1:] == (1, 1, 1)
        stream.queue.append(lambda: self._program.run_grid(grid[0], block[0], arguments, self._driver.memory))


class EmulatedDriver:
    """A test injects a fault by setting `transform_ptx`, which is applied to each module as it loads."""

    Error = DriverError
    device_attribute = SimpleNamespace(INTEGRATED="integrated")
    host_alloc_flags = SimpleNamespace(DEVICEMAP=2)

    def __init__(self, integrated=False, name="Emulated GPU"):
        self.integrated = integrated
        self.name = name
        self.memory = DeviceMemory()
        self.streams = weakref.WeakValueDictionary()
        self.uploaded_bytes = 0
        self.transform_ptx = lambda ptx: ptx
        self._thread_state = threading.local()

    def _change_context_depth(self, increment):
        self._thread_state.depth = getattr(self._thread_state, "depth", 0) + increment

    def require_context(self):
        assert getattr(self._thread_state, "depth", 0) > 0, "no context is current on this thread"

    def init(self):
        pass

    def get_driver_version(self):
        return 12060

    def Device(self, _index):  # noqa: N802 - PyCUDA fixes the name
        context = SimpleNamespace(
            push=lambda: self._change_context_depth(1), pop=lambda: self._change_context_depth(-1)
        )
        return SimpleNamespace(
            name=lambda: self.name,
            compute_capability=lambda: (8, 7),
            get_attribute={"integrated": int(self.integrated)}.get,
            retain_primary_context=lambda: context,
        )

    def Stream(self):  # noqa: N802 - PyCUDA fixes the name
        return _Stream(self)

    def mem_alloc(self, size):
        self.require_context()
        return _Allocation(self, size)

    def pagelocked_empty(self, size, dtype, mem_flags=0):
        self.require_context()
        assert dtype is np.uint8
        return np.asarray(_Allocation(self, size, mem_flags == self.host_alloc_flags.DEVICEMAP))

    def _queue_copy(self, target, source, stream):
        self.require_context()
        assert target.flags.c_contiguous and source.flags.c_contiguous
        stream.queue.append(lambda: np.copyto(target, source))

    def memcpy_htod_async(self, address, source, stream):
        self.uploaded_bytes += source.nbytes
        self._queue_copy(self.memory.view_bytes(address, source.nbytes), source, stream)

    def memcpy_dtoh_async(self, target, address, stream):
        self._queue_copy(target, self.memory.view_bytes(address, target.nbytes), stream)

    def memcpy_dtod_async(self, target, source, size, stream):
        self._queue_copy(self.memory.view_bytes(target, size), self.memory.view_bytes(source, size), stream)

    def module_from_buffer(self, content):
        self.require_context()
        assert content.endswith(b"\0")
        program = PtxProgram(self.transform_ptx(content.decode()))
        return SimpleNamespace(get_function={program.name: _Function(self, program)}.__getitem__)
