"""Every kernel is compiled by CUDA 12.6, and its PTX is run on small frames of odd sizes."""

import re
import subprocess
import threading

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from testkit import reference_fusion
from tests.support.fusion_cases import FUSION_CASES, MOSAIC_CASES, generate_case, plan_case
from unglint.core.errors import Fault
from unglint.kernels import native, scalar
from unglint.kernels.backend import CpuBackend, open_backend
from unglint.kernels.cuda import pixel_kernels, ptx
from unglint.kernels.cuda.memory import cast_pointer
from unglint.kernels.cuda.pipeline import FusionPipeline
from unglint.kernels.cuda.pixel_kernels import COMBINE_MASKS_KERNEL, Kernel
from unglint.kernels.cuda.strip_kernels import STRIP_HEIGHT
from unglint.kernels.encode import LUMA, Encoder, encode_image
from unglint.kernels.jit import register_scalar

ENCODING_CASES = [("uint8", 1, 1), ("uint8", 3, 1), ("uint16", 3, 3), ("float32", 1, 1), ("float32", 4, 4)]


def assert_matches_reference(fused, frames, keywords):
    expected = reference_fusion.compute_reference_fusion(
        frames, **{name: value for name, value in keywords.items() if name != "stokes"}
    )
    assert ((np.abs(fused.image - expected.image) <= 1e-3 * expected.total + 1e-6) | expected.tied).all()
    assert fused.blind[expected.undetermined.reshape(*fused.blind.shape, -1).any(axis=2)].all()
    if keywords.get("stokes"):
        assert ((np.abs(fused.stokes - expected.stokes) <= 1e-3 * expected.total) | expected.tied).all()


def encode_on_gpu(backend, image, encoder, resized_shape, padded_shape):
    def encode_and_download():
        output = backend.get_buffer(
            "test", 4 * len(encoder.table) * padded_shape[0] * padded_shape[1], host_visible=True
        )
        backend.encode_image(image, encoder, resized_shape, padded_shape, output)
        return backend.download_array(output, (len(encoder.table), *padded_shape))

    return backend.device.run_in_context(encode_and_download)


def clear_on_another_thread(references):
    thread = threading.Thread(target=references.clear)
    thread.start()
    thread.join()


@pytest.mark.parametrize("name", FUSION_CASES)
def test_fusion_matches_the_float64_reference(cuda_backend, name):
    frames, keywords = generate_case(*FUSION_CASES[name])
    fused = cuda_backend.fuse_frames(plan_case(frames, keywords), frames)
    assert_matches_reference(fused, frames, keywords)
    assert 0 < fused.blind.mean() < 0.8


@pytest.mark.parametrize("height", [8, STRIP_HEIGHT + 2, 3 * STRIP_HEIGHT - 2])
@pytest.mark.parametrize("name", MOSAIC_CASES)
def test_mosaics_match_the_cpu(cuda_backend, name, height):
    shape, *arguments = MOSAIC_CASES[name]
    frames, keywords = generate_case((height - shape[0] % 2, *shape[1:]), *arguments)
    plan = plan_case(frames, keywords)
    actual = cuda_backend.fuse_frames(plan, frames)
    expected = CpuBackend().fuse_frames(plan, frames)
    np.testing.assert_allclose(actual.image, expected.image, rtol=1e-3, atol=1e-5 * expected.image.max())
    np.testing.assert_array_equal(actual.blind, expected.blind)
    if plan.stokes_shape:
        np.testing.assert_allclose(actual.stokes, expected.stokes, rtol=1e-3, atol=1e-5 * expected.stokes.max())


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(height=st.integers(1, 9), width=st.integers(1, 1100), seed=st.integers(0, 99))
def test_any_size_is_fused_to_its_last_pixel(cuda_backend, height, width, seed):
    frames, keywords = generate_case((height, width), *FUSION_CASES["four angles, three exposures"][1:], seed)
    assert_matches_reference(cuda_backend.fuse_frames(plan_case(frames, keywords), frames), frames, keywords)


@register_scalar
def _compute_quotient_and_root(x, _y, arguments):
    operands = cast_pointer(arguments[0], np.float32)
    results = cast_pointer(arguments[1], np.float32)
    results[2 * x] = native.divide_rounded(operands[2 * x], operands[2 * x + 1])
    results[2 * x + 1] = native.compute_sqrt(operands[2 * x])


def test_division_and_square_root_are_bit_identical_to_the_cpu(cuda_backend):
    rng = np.random.default_rng(0)
    count = 20_000 if "Emulated" in cuda_backend.description else 20_000_000
    operands = np.exp2(rng.uniform(-48, 48, (count, 2))).astype(np.float32)
    operands[::2] = rng.integers(0, 766, (count // 2, 2)) * [1, 5e-4]  # sums of counts and of exposure times
    operands[operands[:, 1] == 0, 0] = 0

    def launch_and_download():
        output = cuda_backend.get_buffer("results", operands.nbytes, host_visible=True)
        kernel = Kernel("test", _compute_quotient_and_root, 2)
        cuda_backend.device.launch_kernel(
            kernel, count, 1, cuda_backend.upload_array("operands", operands), output.address
        )
        return cuda_backend.download_array(output, operands.shape)

    with np.errstate(invalid="ignore"):
        expected = np.column_stack([operands[:, 0] / operands[:, 1], np.sqrt(operands[:, 0])])
    np.testing.assert_array_equal(cuda_backend.device.run_in_context(launch_and_download), expected)


def test_nan_and_infinity_in_float_frames_are_marked_blind(cuda_backend):
    frames, keywords = generate_case(*FUSION_CASES["three angles"])
    frames[0][0, :3] = np.nan, np.inf, -np.inf
    fused = cuda_backend.fuse_frames(plan_case(frames, keywords), frames)
    assert fused.blind[0, :3].all() and np.isfinite(fused.image).all()


def test_a_second_part_reuses_the_buffers_without_stale_pixels(emulated_backend, cuda_driver):
    first_frames, keywords = generate_case(*FUSION_CASES["four angles"])
    second_frames, _ = generate_case(*FUSION_CASES["four angles"], seed=1)
    plan = plan_case(first_frames, keywords)
    emulated_backend.fuse_frames(plan, first_frames)
    allocation_count = cuda_driver.memory.allocation_count
    assert_matches_reference(emulated_backend.fuse_frames(plan, second_frames), second_frames, keywords)
    assert cuda_driver.memory.allocation_count == allocation_count


def test_device_memory_stops_growing_once_the_pipeline_cache_is_full(emulated_backend, cuda_driver):
    live_counts = []
    for width in range(5, 17):
        frames, keywords = generate_case((5, width), *FUSION_CASES["four angles"][1:])
        emulated_backend.fuse_frames(plan_case(frames, keywords), frames)
        live_counts.append(len(cuda_driver.memory.live_allocations))
    assert live_counts == [live_counts[0] * min(plan_count, 8) for plan_count in range(1, 13)]


def test_an_image_outlives_its_backend_and_is_freed_from_any_thread(emulated_backend, cuda_driver):
    frames, keywords = generate_case(*FUSION_CASES["four angles"])
    results = [emulated_backend.fuse_frames(plan_case(frames, keywords), frames)]
    emulated_backend.close()
    assert_matches_reference(results[0], frames, keywords)
    clear_on_another_thread(results)
    assert not cuda_driver.memory.live_allocations


@pytest.mark.parametrize(("dtype", "channel_count", "plane_count"), ENCODING_CASES)
def test_encoding_averages_maps_and_pads(cuda_backend, dtype, channel_count, plane_count):
    image = np.random.default_rng(0).uniform(0, 255, (21, 33, channel_count)).astype(dtype)
    mixing_matrix = np.eye(plane_count) if plane_count == channel_count else np.array([LUMA])
    actual = encode_on_gpu(
        cuda_backend, image, Encoder.from_weights(mixing_matrix, 255, 16, plane_count), (7, 11), (32, 32)
    )
    averaged = image.reshape(7, 3, 11, 3, channel_count).mean(axis=(1, 3)) @ mixing_matrix.T
    expected = np.log1p(averaged / 16) / np.log1p(255 / 16)
    np.testing.assert_allclose(actual, np.pad(expected.transpose(2, 0, 1), [(0, 0), (0, 25), (0, 21)]), atol=1e-4)


def test_a_tile_of_the_fused_image_is_encoded_without_another_upload(emulated_backend, cuda_driver):
    frames, keywords = generate_case(*FUSION_CASES["four angles"])
    tile = emulated_backend.fuse_frames(plan_case(frames, keywords), frames).image[3:20, 5:36]
    encoder = Encoder.from_weights(np.ones((1, 1)), 250, None, 1)
    encode_on_gpu(emulated_backend, tile, encoder, (9, 14), (32, 32))  # The first use runs the parity check.
    initial_bytes = cuda_driver.uploaded_bytes
    actual = encode_on_gpu(emulated_backend, tile, encoder, (25, 30), (32, 32))
    assert cuda_driver.uploaded_bytes - initial_bytes <= encoder.table.nbytes
    np.testing.assert_allclose(actual[:, :25, :30], encode_image(tile, encoder, (25, 30)), atol=1e-4)


def test_more_plans_than_are_cached_encode_correctly_and_the_last_image_outlives_the_backend(cuda_backend):
    encoder = Encoder.from_weights(np.ones((1, 1)), 250, None, 1)
    results = []
    for seed in range(12):
        frames, keywords = generate_case((23, 37 + seed), *FUSION_CASES["four angles"][1:], seed)
        results[:] = [cuda_backend.fuse_frames(plan_case(frames, keywords), frames)]
        actual = encode_on_gpu(cuda_backend, results[0].image[3:20, 5:36], encoder, (25, 30), (25, 30))
        np.testing.assert_allclose(actual, encode_image(results[0].image[3:20, 5:36], encoder, (25, 30)), atol=1e-4)
    cuda_backend.close()
    assert_matches_reference(results[0], frames, keywords)
    clear_on_another_thread(results)


@pytest.mark.parametrize("knee", [None, 100.0])
def test_no_radiance_overflows_fp16(cuda_backend, knee):
    image = np.array([[0, 1e5, 3e38, np.inf, -np.inf, np.nan]], np.float32)
    actual = encode_on_gpu(cuda_backend, image, Encoder.from_weights(np.ones((1, 1)), 1e3, knee, 1), (1, 6), (32, 32))
    assert ((actual >= 0) & (actual <= 2)).all()


@pytest.mark.parametrize(
    ("original", "replacement"),
    [("rsqrt.approx", "rcp.approx"), ("0f3F000000", "0f3F008000"), ("selp.u16", "// selp.u16")],
)
def test_an_incorrect_fusion_kernel_is_rejected_on_every_call(emulated_backend, cuda_driver, original, replacement):
    cuda_driver.transform_ptx = lambda code: code.replace(original, replacement)
    frames, keywords = generate_case(*FUSION_CASES["four angles"])
    plan = plan_case(frames, keywords)
    for _ in range(2):
        with pytest.raises(Fault, match="differs from the CPU's"):
            emulated_backend.fuse_frames(plan, frames)


def test_an_incorrect_encoding_kernel_is_rejected_on_every_call(emulated_backend, cuda_driver):
    cuda_driver.transform_ptx = lambda code: code.replace("0f3F000000", "0f3F100000")
    encoder = Encoder.from_weights(np.ones((1, 1)), 255, None, 1)
    for _ in range(2):
        with pytest.raises(Fault, match="encoded image differs"):
            encode_on_gpu(emulated_backend, np.ones((9, 9), np.uint8), encoder, (9, 9), (32, 32))


@pytest.mark.parametrize(
    ("offset", "message"), [(4096, "past the end"), (4, "misaligned"), (1 << 40, "outside every allocation")]
)
def test_the_emulator_detects_an_invalid_store(emulated_backend, cuda_driver, offset, message):
    cuda_driver.transform_ptx = lambda code: re.sub(r"(st.global.v4.f32\s+\[%\w+)", rf"\1+{offset}", code)
    frames, keywords = generate_case(*FUSION_CASES["four angles"])
    with pytest.raises(AssertionError, match=message):
        emulated_backend.fuse_frames(plan_case(frames, keywords), frames)


@pytest.mark.parametrize("capability", [(8, 7), (9, 0)])
def test_every_kernel_assembles_without_float64_or_spills(cuda_driver, cuda_toolkit, tmp_path, capability):
    gpu = open_backend("cuda", with_inference=False).device
    plans = [plan_case(*generate_case(*case)) for case in (FUSION_CASES | MOSAIC_CASES).values()]
    launches = gpu.run_in_context(lambda: [launch for plan in plans for launch in FusionPipeline(gpu, plan).launches])
    kernels = {launch.kernel for launch in launches}
    assert {plan.solver.method for plan in plans} == {scalar.MERGE_ONLY, scalar.SQUARE, scalar.QUAD, scalar.FIT}
    assert kernels >= {value for value in vars(pixel_kernels).values() if isinstance(value, Kernel)}
    architecture = "-arch=sm_{}{}".format(*capability)
    for kernel in kernels | {pixel_kernels.create_encoding_kernel(*case) for case in ENCODING_CASES}:
        code = ptx.load_ptx(kernel, capability, cuda_driver.get_driver_version())
        assert "release 12.6" in code and ".f64" not in code and ".local" not in code, kernel.name
        (tmp_path / "kernel.ptx").write_text(code)
        command = cuda_toolkit / "bin/ptxas", "-v", architecture, "kernel.ptx", "-o", "kernel.cubin"
        report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
        assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report, kernel.name


def test_each_frame_is_read_by_one_wide_load_and_the_image_written_by_one_store(cuda_driver):
    kernel = pixel_kernels.create_fusion_kernel("uint8", scalar.SQUARE, (0, 3, 6, 9, 12), False, 0, False)
    code = ptx.load_ptx(kernel, (8, 7), cuda_driver.get_driver_version())
    loads = re.findall(r"ld\.global\.(u\d+)", code)
    assert set(loads) == {"u32"} and 12 <= len(loads) <= 12 + 4  # Each angle's ceiling may be loaded as bits too.
    assert sorted(re.findall(r"st\.global\.(\S+)", code)) == ["v4.f32", "v4.u8"]


def test_a_kernel_is_compiled_once_and_then_read_from_the_cache(cuda_driver, monkeypatch):
    code = ptx.load_ptx(COMBINE_MASKS_KERNEL, (8, 7), 1)
    monkeypatch.delattr(ptx, "compile_ptx")
    assert ptx.load_ptx(COMBINE_MASKS_KERNEL, (8, 7), 1) == code
