import shutil
import subprocess
import sys
from pathlib import Path

import unglint

CALLER_SOURCE = """
from unglint.kernels.jit import compile_loop
from unglint.kernels.nested.callee import get_value

@compile_loop
def call_scalar():
    return get_value()
"""
CALLEE_SOURCE = """
from unglint.kernels.jit import register_scalar

@register_scalar
def get_value():
    return {value}
"""
SCRIPT = "from unglint.kernels.caller import call_scalar as f; print(f(), len(f.stats.cache_hits))"


def test_cached_loop_is_recompiled_when_a_scalar_in_a_subpackage_changes(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "*.onnx")
    package_directory = shutil.copytree(Path(unglint.__file__).parent, tmp_path / "unglint", ignore=ignored)
    (package_directory / "kernels/nested").mkdir()
    (package_directory / "kernels/caller.py").write_text(CALLER_SOURCE)

    def run_with_value(value):
        """Return the loop's result and its number of cache hits."""
        (package_directory / "kernels/nested/callee.py").write_text(CALLEE_SOURCE.format(value=value))
        output = subprocess.check_output([sys.executable, "-B", "-c", SCRIPT], cwd=tmp_path, text=True)
        return tuple(map(int, output.split()))

    assert run_with_value(1) == (1, 0)
    assert run_with_value(1) == (1, 1)
    assert run_with_value(2) == (2, 0)
