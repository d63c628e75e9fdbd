"""The default inference back end of each compute back end."""

from typing import TYPE_CHECKING, cast

from unglint.inference.backends.onnx_runtime import OnnxRuntimeBackend
from unglint.inference.session import InferenceBackend
from unglint.kernels.backend import ComputeBackend

if TYPE_CHECKING:
    from unglint.kernels.cuda.backend import CudaBackend


def select_inference_backend(compute_backend: ComputeBackend, max_input_side_px: int) -> InferenceBackend:
    """Return the runtime on the device of `compute_backend`: TensorRT for CUDA, and otherwise ONNX Runtime."""
    if compute_backend.name != "cuda":
        return OnnxRuntimeBackend()
    from unglint.inference.backends.tensorrt_session import TensorRtBackend

    return TensorRtBackend(cast("CudaBackend", compute_backend), max_input_side_px)
