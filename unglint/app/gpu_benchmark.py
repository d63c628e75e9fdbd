"""The report of `unglint gpu`: each kernel's parity with the CPU, then timings."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import numpy as np

from unglint.core.arrays import Array
from unglint.core.errors import InputError
from unglint.inference.detector import Detector
from unglint.inference.metadata import BUNDLED_MODEL_PATH
from unglint.kernels.backend import open_backend
from unglint.kernels.cuda import parity
from unglint.kernels.cuda.backend import CudaBackend
from unglint.kernels.cuda.gpu import Gpu
from unglint.kernels.encode import Encoder
from unglint.kernels.plan import FusionPlan, get_default_white, plan_fusion

_ANGLES_DEG = 0, 45, 90, 135
_EXPOSURES_S = 5e-4, 2e-3, 8e-3
_BRACKET_OPTIONS: dict[str, Any] = {"angles_deg": np.repeat(_ANGLES_DEG, 3), "exposures_s": _EXPOSURES_S * 4}
_LAUNCHES_PER_SYNCHRONISATION = 20  # so that the synchronisation does not dominate the time


def _create_test_plans(shape: tuple[int, int]) -> Iterator[tuple[str, FusionPlan]]:
    """Yield named plans that together use every kernel and every solver."""
    even_shape = shape[0] // 2 * 2 + 4, shape[1] // 2 * 2 + 4
    flat = np.random.default_rng(0).uniform(150, 200, shape)
    gamma = (np.arange(1, 257) / 256) ** 2.2
    yield "four angles x three exposures", plan_fusion(12, shape, np.uint8, **_BRACKET_OPTIONS)
    yield "uneven angles and a flat field", plan_fusion(4, shape, np.uint16, angles_deg=(3, 50, 88, 140), flat=flat)
    yield "six angles in float", plan_fusion(6, shape, np.float32, angles_deg=range(0, 180, 30), white=1, stokes=True)
    yield "a response curve", plan_fusion(3, shape, np.uint8, exposures_s=_EXPOSURES_S, response=gamma)
    yield "a mosaic", plan_fusion(1, even_shape, np.uint8, mosaic=True)
    yield "a colour mosaic", plan_fusion(1, even_shape, np.uint16, mosaic=True, bayer="RGGB")


def _measure_median_ms(
    function: Callable[[], object], duration_s: float, synchronise: Callable[[], None] | None = None
) -> float:
    """Time `function` for about `duration_s` after a warm-up. Pass `synchronise` if it only queues its work."""
    times_s: list[float] = []
    call_count = _LAUNCHES_PER_SYNCHRONISATION if synchronise and duration_s else 1
    while len(times_s) < 2 or sum(times_s[1:]) < duration_s:
        start_time = time.perf_counter()
        for _ in range(call_count):
            function()
        if synchronise:
            synchronise()
        times_s.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(times_s[1:]) / call_count


def time_pytorch_fusion(frames: list[Array], duration_s: float) -> float | None:
    """Return the milliseconds that eager PyTorch takes for 4 x 3 frames on the GPU, or None without its CUDA build."""
    if not find_spec("torch"):
        return None
    import torch

    from unglint.app.eager_fusion import fuse_with_pytorch

    if not torch.cuda.is_available():
        return None
    counts = torch.from_numpy(np.array(frames)).cuda().unflatten(0, (len(_ANGLES_DEG), -1))
    exposures_s = torch.tensor(_EXPOSURES_S).cuda()
    white = get_default_white(np.uint8)
    return _measure_median_ms(lambda: fuse_with_pytorch(counts, exposures_s, white), duration_s, torch.cuda.synchronize)


def time_launch_and_copy(
    gpu: Gpu, launch: Callable[[], object], traffic_bytes: int, duration_s: float
) -> tuple[float, float]:
    """Return the milliseconds of `launch`, and of a device copy whose reads and writes total `traffic_bytes`.

    Call it from inside `gpu.run_in_context`.
    """
    source = gpu.allocate_buffer(traffic_bytes // 2, host_visible=True)
    target = gpu.allocate_buffer(traffic_bytes // 2, host_visible=True)
    launch_ms = _measure_median_ms(launch, duration_s, gpu.synchronise_stream)
    copy_ms = _measure_median_ms(lambda: gpu.copy_buffer(source, target), duration_s, gpu.synchronise_stream)
    return launch_ms, copy_ms


def time_fusion_and_copy(
    backend: CudaBackend, plan: FusionPlan, frames: list[Array], duration_s: float
) -> tuple[float, float]:
    """Return the milliseconds of the plan's kernels, and of a device copy with the same memory traffic."""
    result = backend.fuse_frames(plan, frames)
    arrays = *frames, result.image, result.blind, result.stokes, *((plan.dark, plan.gain) if plan.corrected else ())
    traffic_bytes = sum(array.nbytes for array in arrays if array is not None)
    gpu = backend.device
    return gpu.run_in_context(
        lambda: time_launch_and_copy(gpu, backend.get_pipeline(plan).launch_kernels, traffic_bytes, duration_s)
    )


def _measure_backend(
    backend: CudaBackend, shape: tuple[int, int], model_path: Path | None, duration_s: float
) -> Iterator[str]:
    yield f"{backend.description}, on frames of {shape[1]}x{shape[0]}"
    for name, plan in _create_test_plans(shape):
        frames = parity.generate_test_frames(plan)
        parity.verify_fusion_parity(plan, frames, backend.fuse_frames(plan, frames))
        yield f"Matches the CPU: {name}"
    _, plan = next(_create_test_plans(shape))
    frames = parity.generate_test_frames(plan)
    image = backend.fuse_frames(plan, frames).image
    encoder = Encoder.from_weights(np.ones((1, 1)), 5e5, 5e3, 1)
    backend.device.run_in_context(lambda: backend.verify_encoding(image, encoder))
    yield "Matches the CPU: resizing and encoding"
    kernel_ms, copy_ms = time_fusion_and_copy(backend, plan, frames, duration_s)
    yield f"Fusing four angles x three exposures: {kernel_ms:.3f} ms"
    yield f"A copy on the device with the same traffic: {copy_ms:.3f} ms; fusing takes {kernel_ms / copy_ms:.2f}x that"
    eager_ms = time_pytorch_fusion(frames, duration_s)
    if eager_ms is None:
        yield "The same maths in eager PyTorch: not timed, since no PyTorch with CUDA is installed"
    else:
        yield f"The same maths in eager PyTorch: {eager_ms:.3f} ms; fusing is {eager_ms / kernel_ms:.1f}x as fast"
    total_ms = _measure_median_ms(lambda: backend.fuse_frames(plan, frames), duration_s)
    yield f"Fusing, with the copies up and down: {total_ms:.3f} ms"
    if model_path:
        detector = Detector(model_path, backend=backend)
        yield f"Matches ONNX Runtime: the TensorRT engine for {model_path.name}"
        if detector.metadata.encoding.extra_channels:
            image = np.dstack([image] * detector.metadata.encoding.channel_count)
        # A minimum score of 1 leaves no detections in the noise, whose post-processing would time the CPU.
        detection_ms = _measure_median_ms(lambda: detector.predict_defects(image, 1.0), duration_s)
        yield f"Encoding and detecting: {detection_ms:.3f} ms"


def run_gpu_benchmark(
    shape: tuple[int, int], with_tensorrt: bool, model_path: Path | None, duration_s: float
) -> Iterator[str]:
    """Open the GPU, and yield the lines of the report.

    Args:
        shape: Height and width of the frames.
        with_tensorrt: Whether to check and time a TensorRT engine as well as the kernels.
        model_path: The model for TensorRT; by default the bundled one.
        duration_s: How long each measurement lasts.

    Raises:
        Fault: There is no GPU, or a result differs from the CPU's.
    """
    if model_path and not with_tensorrt:
        raise InputError("--model is run by TensorRT. Omit either --no-tensorrt or --model.")
    if with_tensorrt:
        model_path = model_path or BUNDLED_MODEL_PATH
    with closing(open_backend("cuda", with_inference=with_tensorrt)) as backend:
        yield from _measure_backend(cast(CudaBackend, backend), shape, model_path, duration_s)
