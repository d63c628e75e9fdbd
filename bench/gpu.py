"""Time the CUDA kernels against a device copy, PyTorch and the CPU: `python -m bench.gpu [WIDTH HEIGHT]`."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.measure import measure_median_ms, print_table
from testkit.scenes import BRACKET_S, SQUARE_ANGLES_DEG, Size, generate_frames, generate_mosaic
from unglint.app.gpu_benchmark import time_fusion_and_copy, time_launch_and_copy, time_pytorch_fusion
from unglint.core.arrays import Array
from unglint.kernels.backend import CpuBackend, open_backend
from unglint.kernels.cuda import parity
from unglint.kernels.cuda.backend import CudaBackend
from unglint.kernels.encode import Encoder, compute_resized_shape
from unglint.kernels.plan import plan_fusion

DURATION_S = 0.1
BRACKET_OPTIONS = {"angles_deg": np.repeat(SQUARE_ANGLES_DEG, 3), "exposures_s": BRACKET_S * 4}


def generate_cases(size: Size) -> Iterator[tuple[str, list[Array], dict[str, Any]]]:
    """Yield each configuration's name, its frames of `size` (width, height) and its fusion options."""
    frames = generate_frames(size, SQUARE_ANGLES_DEG, BRACKET_S)
    mosaics = [generate_mosaic(size, exposure_s) for exposure_s in BRACKET_S]
    yield "4 angles x 3 exposures", frames, BRACKET_OPTIONS
    yield "4 x 3, 16 bit", [frame * np.uint16(257) for frame in frames], BRACKET_OPTIONS
    yield "4 x 3, calibrated angles", frames, BRACKET_OPTIONS | {"angles_deg": np.repeat((0.4, 44.1, 90.7, 135.2), 3)}
    yield "4 x 3, flat field", frames, BRACKET_OPTIONS | {"flat": np.full(size[::-1], 200, np.uint8)}
    yield "4 angles", frames[1::3], {"angles_deg": SQUARE_ANGLES_DEG}
    angles_deg = np.arange(8) * 22.5
    yield "8 angles", generate_frames(size, angles_deg, BRACKET_S[1:2]), {"angles_deg": angles_deg}
    curve = (np.arange(1, 257) / 128) ** 2.2
    yield "3 exposures, response curve", frames[:3], {"exposures_s": BRACKET_S, "response": curve}
    yield "Bayer, 4 x 3", frames, BRACKET_OPTIONS | {"bayer": "RGGB"}
    yield "Mosaic", mosaics[1:2], {"mosaic": True}
    yield "Mosaic, 3 exposures", mosaics, {"mosaic": True, "exposures_s": BRACKET_S}
    yield "Colour mosaic", mosaics[1:2], {"mosaic": True, "bayer": "RGGB"}


def measure_fusion(backend: CudaBackend, size: Size) -> Iterator[list[str]]:
    """Verify and time each configuration, and yield its table row."""
    for name, frames, options in generate_cases(size):
        plan = plan_fusion(len(frames), frames[0].shape, frames[0].dtype, **options)
        parity.verify_fusion_parity(plan, frames, backend.fuse_frames(plan, frames))
        kernel_ms, copy_ms = time_fusion_and_copy(backend, plan, frames, DURATION_S)
        total_ms = measure_median_ms(partial(backend.fuse_frames, plan, frames), DURATION_S)
        cpu_ms = measure_median_ms(partial(CpuBackend().fuse_frames, plan, frames), DURATION_S)
        yield [name, f"{kernel_ms:.3f}", f"{kernel_ms / copy_ms:.2f}", f"{total_ms:.1f}", f"{cpu_ms:.1f}"]


def measure_encoding(backend: CudaBackend, image: Array) -> Iterator[list[str]]:
    """Time the encoding of a fused image at three scales, and yield a table row for each."""
    encoder = Encoder.from_weights(np.ones((1, 1)), 5e5, 5e3, 1)

    def time_encoding(shape: tuple[int, int]) -> tuple[float, float]:
        output_bytes = 4 * shape[0] * shape[1]
        output = backend.get_buffer("input", output_bytes, host_visible=False)
        launch = partial(backend.encode_image, image, encoder, shape, shape, output)
        return time_launch_and_copy(backend.device, launch, image.nbytes + output_bytes, DURATION_S)

    for scale in (1, 0.5, 0.3):
        kernel_ms, copy_ms = backend.device.run_in_context(
            partial(time_encoding, compute_resized_shape(image.shape, scale))
        )
        yield [f"{scale:g}", f"{kernel_ms:.3f}", f"{kernel_ms / copy_ms:.2f}"]


def main(size: Size) -> None:
    """Print the tables for frames of `size` (width, height)."""
    backend = open_backend("cuda", with_inference=False)
    print(f"{backend.description}, {size[0]}x{size[1]}\n")
    header = ["Work", "Kernels, ms", "Times a copy", "With transfers, ms", "CPU, ms"]
    print_table(header, measure_fusion(backend, size))
    frames = generate_frames(size, SQUARE_ANGLES_DEG, BRACKET_S)
    plan = plan_fusion(12, frames[0].shape, np.uint8, **BRACKET_OPTIONS)
    image = backend.fuse_frames(plan, frames).image
    print_table(["Encoding at scale", "ms", "Times a copy"], measure_encoding(backend, image))
    if eager_ms := time_pytorch_fusion(frames, DURATION_S):
        kernel_ms, _ = time_fusion_and_copy(backend, plan, frames, DURATION_S)
        print(f"4 x 3 in eager PyTorch: {eager_ms:.3f} ms, {eager_ms / kernel_ms:.1f}x")
    backend.close()


if __name__ == "__main__":
    width, height = map(int, sys.argv[1:] or (2448, 2048))
    main((width, height))
