"""The CUDA back end. Frames are uploaded once, and the fused image stays on the device for the detector."""

import math
from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakSet

import numpy as np

from unglint.core.arrays import Array, Floats
from unglint.kernels.cuda import parity
from unglint.kernels.cuda.gpu import Buffer, Gpu
from unglint.kernels.cuda.pipeline import FusionPipeline
from unglint.kernels.cuda.pixel_kernels import Kernel, create_encoding_kernel
from unglint.kernels.encode import Encoder, encode_image
from unglint.kernels.fused import Fused
from unglint.kernels.plan import FusionPlan

_MAX_CACHED_PIPELINES = 8
Shape = tuple[int, int]


def _select_encoding_kernel(image: Array, encoder: Encoder) -> Kernel:
    return create_encoding_kernel(image.dtype.name, encoder.table.shape[1] - 2, len(encoder.table))


class CudaBackend:
    """Fuses and encodes on a GPU. Each kernel must match the CPU before its first use.

    Every method except `fuse_frames` and `close` must be called from inside `device.run_in_context`.

    Attributes:
        get_pipeline: Returns a plan's verified pipeline, from a cache of the most recently used.
    """

    name = "cuda"

    def __init__(self, device: Gpu) -> None:
        self.device = device
        self.description = device.description
        self.get_pipeline = lru_cache(_MAX_CACHED_PIPELINES)(self._create_pipeline)
        self._live_pipelines: WeakSet[FusionPipeline] = WeakSet()
        self._buffers: dict[str, Buffer] = {}
        self._verified_kernels: set[Kernel | tuple[Kernel, ...]] = set()

    def _create_pipeline(self, plan: FusionPlan) -> FusionPipeline:
        pipeline = FusionPipeline(self.device, plan)
        kernels = tuple(launch.kernel for launch in pipeline.launches)
        if kernels not in self._verified_kernels:
            frames = parity.generate_test_frames(plan)
            parity.verify_fusion_parity(plan, frames, pipeline.fuse_frames(frames))
            self._verified_kernels.add(kernels)
        self._live_pipelines.add(pipeline)
        return pipeline

    def fuse_frames(self, plan: FusionPlan, frames: Sequence[Array]) -> Fused:
        """Fuse `frames` into buffers that the next call with this plan reuses. The image is read-only.

        Raises:
            Fault: If the GPU fails, or a kernel's result differs from the CPU's.
        """
        return self.device.run_in_context(lambda: self.get_pipeline(plan).fuse_frames(frames))

    def close(self) -> None:
        """Release the device and the cached buffers. Results that are still referenced stay valid."""
        self.device.close()
        self.get_pipeline.cache_clear()
        self._buffers.clear()

    def get_buffer(self, key: str, size_bytes: int, host_visible: bool) -> Buffer:
        """Return the buffer cached under `key`, which is reallocated only if it is smaller than `size_bytes`.

        Queued work may use the buffer until the next `download_array`, so do not write to it again before that.
        """
        if key not in self._buffers or self._buffers[key].size_bytes < size_bytes:
            self._buffers[key] = self.device.allocate_buffer(size_bytes, host_visible)
        return self._buffers[key]

    def upload_array(self, key: str, values: Array) -> int:
        """Queue the upload of `values` into the buffer cached under `key`, and return its device address."""
        buffer = self.get_buffer(key, values.nbytes, host_visible=True)
        buffer.host[: values.nbytes].view(values.dtype).reshape(values.shape)[...] = values
        self.device.upload_bytes(buffer, 0, values.nbytes)
        return buffer.address

    def download_array(self, buffer: Buffer, shape: tuple[int, ...]) -> Floats:
        """Wait for all queued work, and return a copy of `buffer` as float32 of `shape`."""
        size_bytes = 4 * math.prod(shape)
        self.device.download_bytes(buffer, size_bytes)
        self.device.synchronise_stream()
        return buffer.host[:size_bytes].view(np.float32).reshape(shape).copy()

    def _ensure_on_device(self, image: Array) -> tuple[int, int]:
        """Return the image's device address and row stride in bytes. A fused image or its tile needs no upload."""
        for pipeline in self._live_pipelines:
            offset = image.ctypes.data - pipeline.image_buffer.host.ctypes.data
            if 0 <= offset < pipeline.image_buffer.size_bytes:
                return pipeline.image_buffer.address + offset, image.strides[0]
        return self.upload_array("image", image), image[0].nbytes

    def _launch_encoding(
        self, image: Array, encoder: Encoder, resized_shape: Shape, padded_shape: Shape, output: Buffer
    ) -> None:
        address, row_bytes = self._ensure_on_device(image)
        table_address = self.upload_array("encoder", encoder.table)
        arguments = address, row_bytes, *image.shape[:2], table_address, *resized_shape, *padded_shape, output.address
        self.device.launch_kernel(_select_encoding_kernel(image, encoder), padded_shape[1], padded_shape[0], *arguments)

    def verify_encoding(self, example_image: Array, encoder: Encoder) -> None:
        """Compare the encoding kernel for this image type with the CPU at unit scale, downscaling and upscaling.

        Raises:
            Fault: If the results differ.
        """
        dtype = example_image.dtype
        max_value = np.iinfo(dtype).max if dtype.kind == "u" else 8 / encoder.table[0, 0]
        test_image = (np.random.default_rng(0).random((67, 91, *example_image.shape[2:])) * max_value).astype(dtype)
        output_shape = len(encoder.table), 96, 128
        output = self.get_buffer("parity", 4 * math.prod(output_shape), host_visible=True)
        for target_shape in ((67, 91), (29, 40), (90, 122)):
            self._launch_encoding(test_image, encoder, target_shape, output_shape[1:], output)
            expected = encode_image(test_image, encoder, target_shape, np.empty(output_shape, np.float32))
            parity.verify_array_parity("encoded image", self.download_array(output, output_shape), expected, 1)
        self._verified_kernels.add(_select_encoding_kernel(example_image, encoder))

    def encode_image(
        self, image: Array, encoder: Encoder, resized_shape: Shape, padded_shape: Shape, output: Buffer
    ) -> None:
        """Queue the resizing, encoding and padding of `image` into `output`, as float32 (planes, *padded_shape)."""
        if _select_encoding_kernel(image, encoder) not in self._verified_kernels:
            self.verify_encoding(image, encoder)
        self._launch_encoding(image, encoder, resized_shape, padded_shape, output)
