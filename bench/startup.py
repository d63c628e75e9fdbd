"""Time of `unglint --help`, against that of an empty Typer program.

Usage: python -m bench.startup
"""

import subprocess
import sys
from functools import partial

from bench.measure import measure_median_ms, print_table

PROGRAMS = {"An empty Typer program": ["-c", "import typer; typer.run(lambda: None)"], "unglint": ["-m", "unglint"]}


def measure_help_ms(arguments: list[str]) -> float:
    command = [sys.executable, *arguments, "--help"]
    return measure_median_ms(partial(subprocess.run, command, capture_output=True, check=True), 2)


if __name__ == "__main__":
    rows = ([name, f"{measure_help_ms(arguments):.0f} ms"] for name, arguments in PROGRAMS.items())
    print_table(["--help", "Time"], rows)
