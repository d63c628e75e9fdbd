"""Commands that check an installation."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from unglint import app
from unglint.cli.console import print_lines
from unglint.core.errors import Fault


def run_diagnostics(
    station_file: Annotated[
        Path | None, Argument(metavar="station", help="A station.toml, to check its devices and recipes too.")
    ] = None,
) -> None:
    """Check versions, the GPU and its engines, devices, permissions and disk, and say how to mend each."""
    failure_count = 0
    for result in app.diagnostics.run_diagnostics(station_file):
        print_lines(f"{result.severity:4}  {result.subject}: {result.message}")
        failure_count += result.failed
    if failure_count:
        raise Fault(f"{failure_count} of the checks failed. Correct each line marked FAIL, and run this again.")


def benchmark_gpu(
    model_path: Annotated[
        Path | None, Option("--model", help="The model for TensorRT; by default the bundled one.")
    ] = None,
    width: Annotated[int, Option("--width", min=4, max=8192)] = 2448,
    height: Annotated[int, Option("--height", min=4, max=8192)] = 2048,
    with_tensorrt: Annotated[
        bool, Option("--tensorrt/--no-tensorrt", help="Without it, only the kernels are checked and timed.")
    ] = True,
    duration_s: Annotated[float, Option("--seconds", min=0, max=60, help="How long each thing is timed for.")] = 1.0,
) -> None:
    """Check the GPU's results against the CPU's, and time it beside a plain copy and PyTorch."""
    for line in app.gpu_benchmark.run_gpu_benchmark((height, width), with_tensorrt, model_path, duration_s):
        print_lines(line)
