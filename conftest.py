"""Settings for both tests/ and bench/tests/."""

import os
from importlib import import_module

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
import_module("unglint")  # disables ONNX Runtime's telemetry before any test module imports that library


def pytest_configure(config: pytest.Config) -> None:
    """Make deprecation warnings errors in the subprocesses that tests start."""
    os.environ["PYTHONWARNINGS"] = ",".join(config.getini("filterwarnings"))
