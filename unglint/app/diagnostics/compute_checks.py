"""Checks that the back end starts and computes correct results."""

from collections.abc import Generator
from pathlib import Path

import numpy as np

from unglint.app.diagnostics.check_result import CheckResult, run_check
from unglint.core.choices import BackendName
from unglint.core.errors import Fault
from unglint.inference.detector import Detector
from unglint.inference.metadata import BUNDLED_MODEL_PATH
from unglint.kernels.backend import ComputeBackend, CudaUnavailableError, open_backend
from unglint.kernels.plan import plan_fusion

JETSON_RELEASE = Path("/etc/nv_tegra_release")


def _check_fusion(backend: ComputeBackend) -> str:
    """Fuse frames that follow Malus's law: 40 counts of diffuse light, and 100 of glare polarised at 0 degrees."""
    frames = [np.full((35, 61), count, np.uint8) for count in (140, 90, 40, 90)]
    fused = backend.fuse_frames(plan_fusion(4, (35, 61), np.uint8, angles_deg=(0, 45, 90, 135)), frames)
    if fused.blind.any() or not np.allclose(fused.image, 40, rtol=1e-3):
        raise Fault("a known glare is fused incorrectly. Install unglint in a fresh environment.")
    return "a known glare is removed" + describe_gpu_parity(backend, "the CPU")


def describe_gpu_parity(backend: ComputeBackend, reference_name: str) -> str:
    """Return the suffix of a passed check. A GPU's kernels and engines pass a parity check whenever they load."""
    return f", and the GPU matches {reference_name}" if backend.name == "cuda" else ""


def _check_bundled_model(backend: ComputeBackend) -> str:
    Detector(BUNDLED_MODEL_PATH, backend=backend)(np.ones((64, 64), np.float32))
    return "it runs" + describe_gpu_parity(backend, "ONNX Runtime")


def run_compute_checks(backend_name: BackendName) -> Generator[CheckResult, None, ComputeBackend]:
    """Yield the results, and return the open back end. If the GPU does not start, that is the CPU."""
    try:
        backend = open_backend(backend_name)
    except Fault as error:
        message = str(error)
        if isinstance(error, CudaUnavailableError):
            message = f"{error.reason} Or set backend to cpu."
        yield CheckResult("FAIL", "back end", message)
        backend = open_backend("cpu")
    else:
        if backend_name == "auto" and backend.name == "cpu":
            # A PC may have no GPU, but a Jetson always has one.
            yield CheckResult("FAIL" if JETSON_RELEASE.exists() else "note", "back end", backend.description)
        else:
            yield CheckResult("ok", "back end", backend.description)
    yield run_check("fusing", lambda: _check_fusion(backend))
    yield run_check("bundled model", lambda: _check_bundled_model(backend))
    return backend
