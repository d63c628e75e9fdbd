"""A deprecation warning fails the test that causes it."""

import subprocess
import sys
import warnings

import pytest

pytestmark = pytest.mark.parametrize("category", [DeprecationWarning, PendingDeprecationWarning, FutureWarning])


def test_deprecation_is_an_error_in_the_test_process(category):
    with pytest.raises(category):
        warnings.warn("example", category, stacklevel=1)


def test_deprecation_is_an_error_in_a_subprocess(category):
    code = f"import warnings; warnings.warn('example', {category.__name__})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Traceback")  # and no complaint about an invalid filter precedes it
