"""Timing, result tables and the data directory, for all benchmarks."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

Workload = Callable[[], object]


def measure_median_ms(workload: Workload, duration_s: float = 1.0, min_call_count: int = 3) -> float:
    """Return the median time of calls repeated for `duration_s`, after a warm-up call."""
    workload()
    times_s: list[float] = []
    while len(times_s) < min_call_count or sum(times_s) < duration_s:
        start_time = time.perf_counter()
        workload()
        times_s.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(times_s)


def measure_interleaved_ms(*workloads: Workload, round_count: int = 7) -> list[float]:
    """Return every workload's median time. Interleaving spreads the machine's background load over all of them."""

    def measure_round_ms(workload: Workload) -> float:
        time.sleep(0.3)  # BLAS and OpenMP threads spin after a call, which would slow the next workload
        return measure_median_ms(workload, 0.15, 1)

    times_ms = [[measure_round_ms(workload) for workload in workloads] for _ in range(round_count)]
    return [statistics.median(column) for column in zip(*times_ms, strict=True)]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing after every row."""
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def get_data_directory() -> Path:
    """Return the directory of the public data sets, or exit if UNGLINT_DATA is not set."""
    if "UNGLINT_DATA" not in os.environ:
        sys.exit("UNGLINT_DATA is not set. Set it to the directory of the data sets that docs/benchmarks.md lists.")
    return Path(os.environ["UNGLINT_DATA"])


def build_command(*arguments: object) -> list[str]:
    """Return the command line that runs `unglint` with `arguments` in this interpreter."""
    return [sys.executable, "-m", "unglint", *map(str, arguments)]
