"""No dependency keeps or sends telemetry. Each process starts without the variables that unglint sets."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.support.station_harness import run_service, write_station
from unglint.files.images import write_image
from unglint.inference.metadata import BUNDLED_MODEL_PATH


@pytest.fixture
def home_directory(tmp_path):
    directory = tmp_path / "home"
    directory.mkdir()
    return directory


@pytest.fixture
def environment(home_directory):
    """An empty home directory, which is also the cache and the temporary directory."""
    inherited = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "NUMBA_", "LD_"))}
    return inherited | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "TMPDIR"], str(home_directory))


def run_python(code, environment):
    return subprocess.run([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, check=True).stdout


def test_onnx_runtime_imported_after_unglint_creates_no_files(environment, home_directory):
    run_python(f"import unglint, onnxruntime; onnxruntime.InferenceSession({str(BUNDLED_MODEL_PATH)!r})", environment)
    assert list(home_directory.iterdir()) == []


def test_command_creates_no_files(run_unglint, environment, home_directory, tmp_path):
    write_image(tmp_path / "part.png", np.random.default_rng(0).integers(90, 110, (288, 416), dtype=np.uint8))
    run_unglint("inspect", tmp_path / "part.png", "--model", "bundled", env=environment)
    assert list(home_directory.iterdir()) == []


def test_service_creates_no_files(environment, home_directory, tmp_path):
    with run_service(write_station(tmp_path / "cell"), env=environment):
        assert list(home_directory.iterdir()) == []


def test_model_hub_is_not_told_which_libraries_are_installed(environment):
    pytest.importorskip("huggingface_hub")
    code = "import unglint, huggingface_hub.utils as hub; print(hub.build_hf_headers()['user-agent'])"
    user_agent = run_python(code, environment)
    assert b"hf_hub/" in user_agent
    assert b"torch/" not in user_agent
