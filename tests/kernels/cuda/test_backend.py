import os
import subprocess
import sys
from types import ModuleType

import pytest

from tests.support.emulated_driver import DriverError
from unglint.core.errors import Fault, InputError
from unglint.kernels.backend import open_backend

# The numba-cuda package installs a hook in a module of this name, which redirects `numba.cuda` to its own code.
NUMBA_CUDA_REDIRECTOR = """
import sys
class NumbaCudaFinder:
    def find_spec(self, name, path, target=None):
        if "numba.cuda" in name:
            raise AttributeError("module 'numpy' has no attribute 'row_stack'")
sys.meta_path.insert(0, NumbaCudaFinder())
"""
COMPILE_SCRIPT = """
import _numba_cuda_redirector
from unglint.kernels.cuda import pixel_kernels, ptx
print(ptx.compile_ptx(pixel_kernels.COMBINE_MASKS_KERNEL, (8, 7)))
"""


def raise_driver_error(*_):
    raise DriverError("no CUDA-capable device is detected")


@pytest.mark.parametrize("missing", ["pycuda.driver", "tensorrt", "device", "compile_ptx"])
def test_without_a_working_gpu_cuda_fails_and_auto_reports_why_it_selected_the_cpu(cuda_driver, monkeypatch, missing):
    if missing == "device":
        cuda_driver.init = raise_driver_error
    elif missing == "compile_ptx":
        monkeypatch.delattr("numba.cuda.compile_ptx")
        monkeypatch.setitem(sys.modules, "tensorrt", ModuleType("tensorrt"))
        cuda_driver.get_driver_version = lambda: 0  # forces a cache miss
    else:
        monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(Fault, match=f"cannot start: .*{missing}"):
        open_backend("cuda")
    backend = open_backend("auto")
    assert backend.name == "cpu" and missing in backend.description


def test_kernels_compile_when_a_broken_numba_cuda_is_installed(cuda_toolkit, tmp_path):
    (tmp_path / "_numba_cuda_redirector.py").write_text(NUMBA_CUDA_REDIRECTOR)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    process = subprocess.run([sys.executable, "-c", COMPILE_SCRIPT], env=environment, capture_output=True, text=True)
    assert ".entry unglint(" in process.stdout, process.stderr


def test_a_driver_error_is_a_fault_and_leaves_the_gpu_usable(emulated_backend):
    gpu = emulated_backend.device
    with pytest.raises(Fault, match="The GPU failed"):
        gpu.run_in_context(raise_driver_error)
    assert gpu.run_in_context(lambda: gpu.allocate_buffer(64, host_visible=True)).size_bytes == 64


def test_an_unknown_backend_name_is_rejected():
    with pytest.raises(InputError, match="auto, cpu, cuda"):
        open_backend("gpu")
