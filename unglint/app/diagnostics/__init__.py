"""The checks of `unglint doctor`. This package must import when the compiled libraries do not."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from unglint.app.diagnostics.check_result import CheckResult
from unglint.app.diagnostics.software_checks import check_cache_directory, run_software_checks


def run_diagnostics(station_file: Path | None) -> Iterator[CheckResult]:
    """Check the installation, the back end and, if `station_file` is given, that station.

    Raises:
        InputError: `station_file` cannot be loaded.
    """
    software_results = list(run_software_checks())
    yield from software_results
    yield check_cache_directory()
    if any(result.failed for result in software_results):
        return  # the remaining checks would import the broken packages
    from unglint.app.diagnostics.compute_checks import run_compute_checks
    from unglint.app.diagnostics.station_checks import run_station_checks
    from unglint.runtime.config import load_config

    config = load_config(station_file) if station_file else None
    backend = yield from run_compute_checks(config.backend if config else "auto")
    with closing(backend):
        if config:
            yield from run_station_checks(config, backend)
