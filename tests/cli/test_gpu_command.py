import re

import numpy as np
import pytest

from testkit import reference_fusion
from tests.support.fusion_cases import BRACKET_S, SQUARE_ANGLES_DEG, generate_case
from unglint.app import gpu_benchmark
from unglint.cli.diagnostics import benchmark_gpu, run_diagnostics
from unglint.cli.training import export_model
from unglint.core.errors import Fault
from unglint.inference.metadata import BUNDLED_MODEL_PATH

PARITY_CHECKS = [
    "four angles x three exposures",
    "uneven angles and a flat field",
    "six angles in float",
    "a response curve",
    "a mosaic",
    "a colour mosaic",
    "resizing and encoding",
]


def parse_passed_checks(report):
    return re.findall(r"(?m)^Matches the CPU: (.*)$", report)


def parse_doctor_statuses(report):
    """Return the status of each check whose line mentions the GPU's parity or a TensorRT engine, by name."""
    return {name: status for status, name in re.findall(r"(?m)^(\w+) +([^:]+): .*(?:GPU matches|engine)", report)}


def test_the_gpu_command_checks_every_kernel_type_and_the_engine(tensorrt_library, cuda_driver, capsys):
    benchmark_gpu(width=61, height=35, duration_s=0)
    report = capsys.readouterr().out
    assert report.splitlines()[0] == "Emulated GPU (sm_87), on frames of 61x35"
    assert parse_passed_checks(report) == PARITY_CHECKS
    assert f"Matches ONNX Runtime: the TensorRT engine for {BUNDLED_MODEL_PATH.name}" in report
    assert tensorrt_library.build_count == 1
    for label in ("three exposures", "same traffic", "copies up and down", "detecting"):
        assert re.search(rf"{label}: [\d.]+ ms", report)


def test_the_gpu_command_reports_the_ratios_of_the_measured_times(cuda_driver, monkeypatch, capsys):
    monkeypatch.setattr(gpu_benchmark, "time_fusion_and_copy", lambda *_: (0.3, 0.2))
    monkeypatch.setattr(gpu_benchmark, "time_pytorch_fusion", lambda *_: 2.4)
    benchmark_gpu(width=61, height=35, with_tensorrt=False, duration_s=0)
    report = capsys.readouterr().out
    assert "0.200 ms; fusing takes 1.50x that" in report
    assert "2.400 ms; fusing is 8.0x as fast" in report
    assert "TensorRT" not in report


@pytest.mark.parametrize(("index", "kernel_marker"), [(0, "st.global.v4.f32"), (4, "st.global.f32")])
def test_the_gpu_command_stops_at_the_first_incorrect_kernel(cuda_driver, capsys, index, kernel_marker):
    """The fusion kernels store vectors, and the mosaic kernels store scalars."""

    def corrupt_square_root(code):
        return code.replace("rsqrt.approx", "rcp.approx") if kernel_marker in code else code

    cuda_driver.transform_ptx = corrupt_square_root
    with pytest.raises(Fault, match="differs from the CPU's"):
        benchmark_gpu(width=61, height=35, with_tensorrt=False, duration_s=0)
    report = capsys.readouterr().out
    assert parse_passed_checks(report) == PARITY_CHECKS[:index]
    assert " ms" not in report


def test_the_pytorch_baseline_matches_the_float64_reference():
    torch = pytest.importorskip("torch")
    from unglint.app.eager_fusion import fuse_with_pytorch

    frames, keywords = generate_case((23, 37), "uint8", SQUARE_ANGLES_DEG, BRACKET_S, {})
    counts = torch.from_numpy(np.array(frames)).unflatten(0, (3, 4)).transpose(0, 1)
    image, blind = fuse_with_pytorch(counts, torch.tensor(BRACKET_S), keywords["white"])
    expected = reference_fusion.compute_reference_fusion(frames, **keywords)
    assert ((np.abs(image.numpy() - expected.image) <= 1e-3 * expected.total) | expected.tied).all()
    assert blind.numpy()[expected.undetermined].all()


def test_doctor_checks_the_parity_of_the_kernel_and_the_engine(tensorrt_library, capsys):
    run_diagnostics()
    assert parse_doctor_statuses(capsys.readouterr().out) == {"fusing": "ok", "bundled model": "ok"}
    tensorrt_library.transform_output = lambda output: output + 3
    with pytest.raises(Fault, match="1 of the checks"):
        run_diagnostics()
    assert parse_doctor_statuses(capsys.readouterr().out) == {"fusing": "ok", "bundled model": "FAIL"}


def test_export_builds_and_caches_an_engine(tensorrt_library, gpu_cache_directory):
    export_model(BUNDLED_MODEL_PATH, "tensorrt")
    export_model(BUNDLED_MODEL_PATH, "tensorrt")
    assert len(list(gpu_cache_directory.glob("engines/*.engine"))) == tensorrt_library.build_count == 1
