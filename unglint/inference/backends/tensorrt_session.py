"""Inference on the GPU with a TensorRT engine, which is built on the device, verified and cached."""

import hashlib
import math
from contextlib import suppress
from pathlib import Path

import numpy as np

from unglint.core.arrays import Array, Floats
from unglint.core.filesystem import get_cache_directory, write_atomically
from unglint.inference.backends import tensorrt_api
from unglint.inference.metadata import INPUT_ALIGNMENT_PX, ModelMetadata
from unglint.inference.parity import ParityError, require_parity_crops, verify_parity
from unglint.inference.session import ReferenceSession, Shape
from unglint.kernels.cuda.backend import CudaBackend
from unglint.kernels.encode import Encoder

_OPTIMAL_SIDE_PX = 1024
_DIGEST_BYTES = 32
_FLOAT_BYTES = 4


class TensorRtSession:
    """The `InferenceSession` of one serialised engine."""

    def __init__(self, plan: bytes, compute_backend: CudaBackend) -> None:
        self._backend = compute_backend
        self._engine = compute_backend.device.run_in_context(lambda: tensorrt_api.Engine(plan))

    def _run_engine(self, input_address: int, channel_count: int, input_shape: Shape) -> dict[str, Array]:
        shapes = self._engine.resolve_output_shapes((1, channel_count, *input_shape))
        buffers = {
            name: self._backend.get_buffer(f"output {index}", _FLOAT_BYTES * math.prod(shape), host_visible=True)
            for index, (name, shape) in enumerate(shapes.items())
        }
        addresses = {name: buffer.address for name, buffer in buffers.items()}
        self._engine.enqueue_inference(input_address, addresses, self._backend.device.stream_handle)
        return {name: np.asarray(self._backend.download_array(buffers[name], shapes[name])[0]) for name in shapes}

    def run_encoded(self, encoded: Floats) -> dict[str, Array]:
        """Upload a (channels, height, width) input and run the engine."""
        return self._backend.device.run_in_context(
            lambda: self._run_engine(self._backend.upload_array("crop", encoded), len(encoded), encoded.shape[1:])
        )

    def run_inference(
        self, image: Array, encoder: Encoder, resized_shape: Shape, padded_shape: Shape
    ) -> dict[str, Array]:
        """Encode `image` on the GPU and run the engine."""
        channel_count = len(encoder.table)

        def encode_and_run() -> dict[str, Array]:
            byte_count = _FLOAT_BYTES * channel_count * math.prod(padded_shape)
            buffer = self._backend.get_buffer("input", byte_count, host_visible=False)
            self._backend.encode_image(image, encoder, resized_shape, padded_shape, buffer)
            return self._run_engine(buffer.address, channel_count, padded_shape)

        return self._backend.device.run_in_context(encode_and_run)


def _read_cached_plan(path: Path) -> bytes | None:
    """Return the serialised engine, or None if the file is missing or does not match its leading SHA-256."""
    content = path.read_bytes() if path.exists() else b""
    plan = content[_DIGEST_BYTES:]
    return plan if hashlib.sha256(plan).digest() == content[:_DIGEST_BYTES] else None


class TensorRtBackend:
    """The `InferenceBackend` on the GPU of `compute_backend`, for inputs of up to `max_input_side_px` per side."""

    def __init__(self, compute_backend: CudaBackend, max_input_side_px: int) -> None:
        self._compute_backend = compute_backend
        self._max_input_side_px = max_input_side_px

    def _get_cache_path(self, onnx_bytes: bytes) -> Path:
        model_digest = hashlib.sha256(onnx_bytes).hexdigest()
        key = (model_digest, tensorrt_api.get_version(), self._compute_backend.description, self._max_input_side_px)
        return get_cache_directory() / "engines" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.engine"

    def _build_plan(self, onnx_bytes: bytes, metadata: ModelMetadata) -> bytes:
        from unglint.inference.backends.half_precision import convert_to_half_precision

        shapes = [
            (1, metadata.encoding.channel_count, *(metadata.input_size or (side_px, side_px)))
            for side_px in (INPUT_ALIGNMENT_PX, _OPTIMAL_SIDE_PX, self._max_input_side_px)
        ]
        return self._compute_backend.device.run_in_context(
            lambda: tensorrt_api.build_engine(convert_to_half_precision(onnx_bytes), *shapes)
        )

    def _load_verified_session(self, plan: bytes, reference: ReferenceSession) -> TensorRtSession:
        session = TensorRtSession(plan, self._compute_backend)
        verify_parity(session, reference)
        return session

    def create_session(self, onnx_bytes: bytes, reference: ReferenceSession) -> TensorRtSession:
        """Load the cached engine. If it is missing, stale or fails the parity check, build and cache a new one.

        Raises:
            Fault: The new engine cannot be built or loaded, or fails the parity check. It is not cached.
        """
        require_parity_crops(reference.metadata)  # before a build, which takes minutes
        cache_path = self._get_cache_path(onnx_bytes)
        if cached_plan := _read_cached_plan(cache_path):
            with suppress(tensorrt_api.StaleEngineError, ParityError):
                return self._load_verified_session(cached_plan, reference)
        plan = self._build_plan(onnx_bytes, reference.metadata)
        session = self._load_verified_session(plan, reference)
        with write_atomically(cache_path) as temporary_path:
            temporary_path.write_bytes(hashlib.sha256(plan).digest() + plan)
        return session
