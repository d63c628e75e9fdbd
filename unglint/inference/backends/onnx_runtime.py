"""Inference on the CPU with ONNX Runtime, which is the reference for other runtimes."""

from pathlib import Path

import numpy as np
import onnxruntime

from unglint.core.arrays import Array, Floats
from unglint.core.errors import InputError
from unglint.inference.metadata import parse_metadata
from unglint.inference.session import InferenceSession, ReferenceSession, Shape
from unglint.kernels.encode import Encoder, encode_image
from unglint.kernels.jit import get_thread_count

# ORT_DISABLE_TELEMETRY, which `unglint/__init__.py` sets, has no effect if the caller imported onnxruntime first.
onnxruntime.disable_telemetry_events()


def open_session(onnx_bytes: bytes, path: Path, thread_count: int | None = None) -> onnxruntime.InferenceSession:
    """Load any ONNX model on the CPU. `path` names it in the `InputError` that an invalid model raises."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count or get_thread_count()
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # It allocates a second copy of the memory for each input shape.
    # Idle workers that keep spinning would take CPU time from the kernels and from the PLC transport.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(onnx_bytes, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise InputError(f"{path} is not a usable ONNX model ({' '.join(str(error).split())[-160:]}).") from error


class OnnxRuntimeSession:
    """The `ReferenceSession` of a model that has unglint's metadata."""

    def __init__(self, onnx_bytes: bytes, path: Path, thread_count: int | None = None) -> None:
        self._session = open_session(onnx_bytes, path, thread_count)
        self._input_name = self._session.get_inputs()[0].name
        self._output_names: list[str] = [output.name for output in self._session.get_outputs()]
        self.box_output_name = self._output_names[0]
        self.metadata = parse_metadata(self._session.get_modelmeta().custom_metadata_map, path)

    def run_encoded(self, encoded: Floats) -> dict[str, Array]:
        """Run the model on a (channels, height, width) input."""
        batches = self._session.run(self._output_names, {self._input_name: encoded[None]})
        return {name: batch[0] for name, batch in zip(self._output_names, batches, strict=True)}

    def run_inference(
        self, image: Array, encoder: Encoder, resized_shape: Shape, padded_shape: Shape
    ) -> dict[str, Array]:
        """Encode `image` on the CPU and run the model."""
        buffer = np.empty((len(encoder.table), *padded_shape), np.float32)
        return self.run_encoded(encode_image(image, encoder, resized_shape, buffer))


class OnnxRuntimeBackend:
    """The `InferenceBackend` that runs on the CPU."""

    def create_session(self, onnx_bytes: bytes, reference: ReferenceSession) -> InferenceSession:
        """Return `reference`, which is an ONNX Runtime session already, instead of loading the model twice."""
        return reference
