"""A complete station for tests, in this process or in a subprocess, on free loopback ports."""

import inspect
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from unglint.app.device_factory import create_devices
from unglint.app.station_factory import create_station
from unglint.core.errors import Fault
from unglint.kernels.backend import CpuBackend
from unglint.runtime.config import load_config
from unglint.runtime.messages.codes import StationState
from unglint.runtime.messages.registers import VERDICTS_BY_CODE
from unglint.runtime.records.reader import RecordQuery, RecordReader
from unglint.runtime.station.event_loop import Station
from unglint.runtime.telemetry.subscriber import StationTelemetry
from unglint.runtime.web.server import WebServer
from unglint.sim.cell import SimulatedCell
from unglint.sim.plc import SimulatedPlc
from unglint.sim.station_thread import run_station_in_thread

GOOD_PART_ID = 2
BAD_PART_ID = 55
"""A part with a crack that the view at 0 degrees shows."""
FIXED_CAMERA_TOML = '[cameras.top]\ndriver = "simulated"\nscene = { polariser = "crossed" }\n'
ROTATOR_TOML = '[rotator]\ndriver = "simulated"\nspeed_deg_s = 9000\n'
TURNTABLE_TOML = '[turntable]\ndriver = "simulated"\nspeed_deg_s = 9000\n'
RECIPE_HEADER_TOML = 'model = "bundled"\nmm_per_px = 0.1\nregion = [66, 0, 350, 288]\n'
BRACKET_TOML = "[capture]\nexposures_us = [2000, 8000]\n"
SWEEP_TOML = "[capture]\nangles_deg = [0, 45, 90, 135]\nexposures_us = [500, 2000, 8000]\n"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _describe_condition(condition):
    if getattr(condition, "__name__", "") == "<lambda>":
        return inspect.getsource(condition).strip()
    return repr(condition)


def wait_until(condition, timeout_s=60):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() >= deadline:
            raise AssertionError(
                f"Still {value!r} after the timeout of {timeout_s} s: {_describe_condition(condition)}"
            )
        time.sleep(0.01)
    return value


def write_station(
    directory, devices=FIXED_CAMERA_TOML, recipe=RECIPE_HEADER_TOML + BRACKET_TOML, plc="", screen="enabled = false"
):
    """Write station.toml and one recipe from TOML fragments, and return the station file's path."""
    if "heartbeat" not in plc:
        plc += "\nheartbeat_timeout_s = 0"
    if "\nport" not in f"\n{plc}":
        plc += f"\nport = {find_free_port()}"
    (directory / "recipes").mkdir(parents=True, exist_ok=True)
    (directory / "recipes" / "part.toml").write_text(recipe, encoding="utf-8")
    text = f'backend = "cpu"\n[plc]\n{plc}\n[screen]\n{screen}\n{devices}'
    (directory / "station.toml").write_text(text, encoding="utf-8")
    return directory / "station.toml"


def build_station(path, cell=None):
    config = load_config(path)
    devices = create_devices(config, cell)
    return create_station(config, devices, CpuBackend())


@dataclass
class StationHarness:
    station: Station
    plc: SimulatedPlc
    cell: SimulatedCell
    address: str

    def inspect_part(self, part_id, **options):
        return VERDICTS_BY_CODE[self.plc.inspect_part(part_id, **options).verdict].value

    @property
    def last_record(self):
        with closing(RecordReader(self.station.config.data)) as records:
            return next(records.search_parts(RecordQuery(), 1))


@contextmanager
def run_station(path, cell=None):
    """Run a station in this process, with its telemetry and its screen if enabled, and yield a `StationHarness`."""
    cell = cell or SimulatedCell()
    station = build_station(path, cell)
    telemetry = StationTelemetry(station.description)
    station.add_subscriber(telemetry)
    with ExitStack() as stack:
        screen = stack.enter_context(closing(WebServer(station, telemetry))) if station.config.screen.enabled else None
        plc = stack.enter_context(run_station_in_thread(station, screen.start_serving if screen else lambda: None))
        plc.wait_for_status("start", lambda status: status.state != StationState.STARTING)
        yield StationHarness(station, plc, cell, screen.address if screen else "")


@contextmanager
def run_service(path, command="run", *arguments, **options):
    """Yield the process of `unglint <command>` once it is ready. Its log is station.log, beside `path`."""
    log_path = path.with_name("station.log")
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            [sys.executable, "-m", "unglint", command, path, *arguments], stderr=log_file, **options
        )
    try:
        wait_until(lambda: '"ready"' in log_path.read_text() or process.poll() is not None, 300)
        assert process.poll() is None, log_path.read_text()
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            raise Fault("The station did not stop within 30 s of SIGTERM.") from None


def connect_plc(path):
    return closing(SimulatedPlc(load_config(path).plc, 60))
