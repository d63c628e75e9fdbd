import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest_plugins = ["tests.support.gpu_fixtures"]


@pytest.fixture(scope="session")
def data_directory():
    """The directory of the public data sets that docs/benchmarks.md lists."""
    directory = os.environ.get("UNGLINT_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("UNGLINT_DATA does not name the directory of the public data sets")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def find_program():
    """Return a function that gives the path of an installed program, or skips the test."""

    def find_or_skip(name):
        return shutil.which(name) or pytest.skip(f"{name} is not installed")

    return find_or_skip


@pytest.fixture(scope="session")
def run_unglint():
    """Return a function that runs `unglint` in a subprocess, and asserts its exit `status` and no traceback."""

    def run_command(*arguments, status=0, **options):
        command = [sys.executable, "-m", "unglint", *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert process.returncode == status, process.stderr
        assert "Traceback" not in process.stderr, process.stderr
        return process

    return run_command
