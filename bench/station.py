"""Configuration files, process and web client for the benchmarks of a running station."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from socket import create_server
from urllib.request import ProxyHandler, build_opener

ANGLES_TOML = "angles_deg = [0, 45, 90, 135]\n"
BRACKET_TOML = "exposures_us = [500, 2000, 8000]\n"
_DIRECT_OPENER = build_opener(ProxyHandler({}))


def find_free_port() -> int:
    with create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def write_station(directory: Path, devices_toml: str, recipe_toml: str, plc_toml: str = "") -> Path:
    """Write a station with free ports and a recipe for the bundled model, and return the path of its station.toml."""
    (directory / "recipes").mkdir(parents=True, exist_ok=True)
    (directory / "recipes" / "part.toml").write_text(f'model = "bundled"\nmm_per_px = 0.1\n{recipe_toml}')
    servers_toml = f"[plc]\nport = {find_free_port()}\n{plc_toml}\n[screen]\nport = {find_free_port()}\n"
    station_file = directory / "station.toml"
    station_file.write_text(f'backend = "cpu"\n{servers_toml}{devices_toml}')
    return station_file


@contextmanager
def run_station_process(station_file: Path, module: str, *arguments: str) -> Iterator["subprocess.Popen[bytes]"]:
    """Run `python -m module arguments station_file`, and yield the process once its station.log reports it ready."""
    log_path = station_file.with_name("station.log")
    command = [sys.executable, "-m", module, *arguments, str(station_file)]
    with log_path.open("w") as log_file, subprocess.Popen(command, stderr=log_file) as process:
        try:
            while '"ready"' not in log_path.read_text():
                if process.poll() is not None:
                    sys.exit(log_path.read_text())
                time.sleep(0.01)
            yield process
        finally:
            process.terminate()


def fetch_page(port: int, page: str) -> bytes:
    """Return the body of a page of the station's web server, bypassing any proxy."""
    with _DIRECT_OPENER.open(f"http://127.0.0.1:{port}/{page}") as response:
        return response.read()
