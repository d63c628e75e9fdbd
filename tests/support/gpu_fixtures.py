"""Fixtures for the CUDA and TensorRT tests: NVIDIA's tools, the emulated GPU and a real one."""

import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.emulated_driver import EmulatedDriver
from tests.support.emulated_tensorrt import EmulatedTensorRt
from unglint.kernels.backend import open_backend
from unglint.kernels.cuda.backend import CudaBackend
from unglint.kernels.cuda.gpu import Gpu, GpuUnavailableError

TOOLS_DIRECTORY = Path(__file__).parents[2] / ".tools"


@pytest.fixture(scope="session")
def nvidia_tool_finder():
    """Return a function that gives the path of a tool from `make tools`, or skips the test."""

    def find_tool(name):
        if not (TOOLS_DIRECTORY / name).exists():
            pytest.skip(f"`make tools` has not fetched {name}")
        return TOOLS_DIRECTORY / name

    return find_tool


@pytest.fixture(scope="session")
def cuda_toolkit(nvidia_tool_finder):
    """Select JetPack 6's CUDA release. Numba reads CUDA_HOME once per process."""
    toolkit_directory = nvidia_tool_finder("cuda/nvidia/cuda_nvcc")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_HOME", str(toolkit_directory))
        yield toolkit_directory


@pytest.fixture
def gpu_cache_directory(tmp_path, tmp_path_factory, monkeypatch):
    """Select a cache directory that is empty except for the compiled kernels, which all tests share."""
    kernel_directory = tmp_path_factory.getbasetemp() / "kernels"
    kernel_directory.mkdir(exist_ok=True)
    directory = tmp_path / "cache"
    directory.mkdir()
    (directory / "kernels").symlink_to(kernel_directory)
    monkeypatch.setenv("CACHE_DIRECTORY", os.fspath(directory))
    return directory


@pytest.fixture
def cuda_driver(cuda_toolkit, gpu_cache_directory, monkeypatch):
    """Replace `pycuda.driver` with the emulated driver."""
    driver = EmulatedDriver()
    monkeypatch.setitem(sys.modules, "pycuda.driver", driver)
    return driver


@pytest.fixture
def tensorrt_library(cuda_driver, monkeypatch):
    """Replace `tensorrt` with the emulated library."""
    library = EmulatedTensorRt(cuda_driver)
    monkeypatch.setitem(sys.modules, "tensorrt", library)
    from unglint.inference.backends import tensorrt_api

    monkeypatch.setattr(tensorrt_api, "trt", library)
    return library


@pytest.fixture(params=["discrete", "integrated"])
def emulated_backend(request, cuda_driver):
    cuda_driver.integrated = request.param == "integrated"
    with closing(open_backend("cuda", with_inference=False)) as backend:
        yield backend


def _open_real_gpu(use_mapped_memory):
    try:
        gpu = Gpu(with_tensorrt=False)
    except GpuUnavailableError as error:
        pytest.skip(f"No GPU: {error}")
    gpu._use_mapped_memory = use_mapped_memory  # Any GPU can read mapped memory, as a Jetson's does.
    return CudaBackend(gpu)


@pytest.fixture(params=["discrete", "integrated", "real-copied", "real-mapped"])
def cuda_backend(request, gpu_cache_directory):
    """Open the emulated GPU, and this machine's if it has one."""
    if request.param.startswith("real"):
        backend = _open_real_gpu(use_mapped_memory=request.param == "real-mapped")
    else:
        request.getfixturevalue("cuda_driver").integrated = request.param == "integrated"
        backend = open_backend("cuda", with_inference=False)
    with closing(backend):
        yield backend
