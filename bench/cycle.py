"""Cycle time at 2448x2048, against its physical minimum and a nested loop, and with web clients connected.

Usage: python -m bench.cycle [rotator|mosaic|standa] [PART_COUNT]
"""

import re
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

from bench.large_sensor import create_large_sensor_devices
from bench.measure import print_table
from bench.station import ANGLES_TOML, BRACKET_TOML, run_station_process, write_station
from unglint.files.capture import Shot
from unglint.inspection.inspector import Inspector
from unglint.kernels.backend import CpuBackend
from unglint.runtime.acquisition import sequence
from unglint.runtime.acquisition.cycle_time import predict_cycle_time
from unglint.runtime.config import load_config
from unglint.runtime.config.recipe_files import select_recipes
from unglint.runtime.devices.protocols import FrameRequest
from unglint.runtime.messages.registers import StatusBit, StatusBlock
from unglint.sim.plc import SimulatedPlc

CAMERA_TOML = '[cameras.top]\ndriver = "simulated"\nlink_mb_s = 115\n'  # Gigabit Ethernet
TURNTABLE_TOML = '[turntable]\ndriver = "simulated"\nspeed_deg_s = 180\nacceleration_deg_s2 = 900\nsettle_ms = 50\n'
ROTATOR_TOML = '[rotator]\ndriver = "simulated"\nspeed_deg_s = {}\nacceleration_deg_s2 = {}\nsettle_ms = 20\n'
VIEWS_TOML = "min_score = 0.4\ntime_limit_s = 300\n[capture]\nviews_deg = [0, 90, 180, 270]\n"
CELLS = {
    "rotator": (CAMERA_TOML + TURNTABLE_TOML + ROTATOR_TOML.format(360, 3600), VIEWS_TOML + ANGLES_TOML + BRACKET_TOML),
    "standa": (CAMERA_TOML + TURNTABLE_TOML + ROTATOR_TOML.format(12.5, 33), VIEWS_TOML + ANGLES_TOML + BRACKET_TOML),
    "mosaic": (CAMERA_TOML + "mosaic = true\n" + TURNTABLE_TOML, VIEWS_TOML + BRACKET_TOML),
}
"""The devices and the recipe of every cell."""


def measure_line_times_s(plc: SimulatedPlc, part_count: int) -> tuple[float, float]:
    """Return the median times from trigger to Part Free and to the verdict.

    A part is triggered as soon as the previous part is free. An extra first part is not counted.
    """

    def is_free_or_has_result(status: StatusBlock) -> int:
        return status.bits & (StatusBit.PART_FREE | StatusBit.RESULTS_VALID)

    cycle_times_s = []
    results = []
    for part_id in range(part_count + 1):
        start_time = time.perf_counter()
        plc.trigger_part(part_id)
        while not plc.wait_for_status("Part Free", is_free_or_has_result).bits & StatusBit.PART_FREE:
            results.append(plc.collect_result())
        cycle_times_s.append(time.perf_counter() - start_time)
    while len(results) <= part_count:
        results.append(plc.collect_result())
    assert all(result.verdict == 1 for result in results), "a good part was not accepted"
    return statistics.median(cycle_times_s[1:]), statistics.median(result.elapsed_ms for result in results[1:]) / 1000


def measure_nested_loop_s(station_file: Path) -> float:
    """Time a loop that moves the axes in sequence, rewinds both, and runs the same inspection between views."""
    devices = create_large_sensor_devices(station_file)
    abort = threading.Event()
    inspector = Inspector.from_file(station_file.parent / "recipes" / "part.toml", CpuBackend(), ["top"])
    inspector.warm_up(sequence.initialise_devices(devices, abort)["top"])
    camera = devices.cameras["top"]
    capture = inspector.recipe.capture
    inspection = inspector.begin_inspection()
    start_time = time.perf_counter()
    for view, view_deg in enumerate(capture.views_deg):
        sequence.move_axes(devices, {"turntable": view_deg}, abort)
        frames = []
        for angle_deg in capture.angles_deg or [None]:
            sequence.move_axes(devices, {"rotator": angle_deg}, abort)
            for exposure_us in capture.exposures_us:
                camera.trigger_exposure(FrameRequest(exposure_s=exposure_us / 1e6))
                frames.append(replace(camera.retrieve_frame(abort), angle_deg=angle_deg))
        inspection.add_shot(Shot(view, "top", tuple(frames), camera.get_sensor_info().mosaic))
    for axis in devices.axes:
        sequence.move_axes(devices, {axis: 0}, abort)
    assert inspection.build_result().verdict == "accept"
    return time.perf_counter() - start_time


def poll_live_page(port: int, stop: threading.Event) -> None:
    """Make the requests of an open live page: its fragments at 4 Hz, and every new image."""
    connection = HTTPConnection("127.0.0.1", port)
    fetched_paths: set[str] = set()

    def fetch_path(path: str) -> bytes:
        connection.request("GET", path)
        return connection.getresponse().read()

    while not stop.wait(0.25):
        image_paths = set(re.findall(r"/parts/\d+/pictures/[\w.]+", fetch_path("/now?page=live").decode()))
        for image_path in image_paths - fetched_paths:
            fetched_paths.add(image_path)
            fetch_path(image_path)


@contextmanager
def run_web_clients(port: int) -> Iterator[None]:
    """Run five live pages, and a client that requests images but never reads the responses."""
    stop = threading.Event()
    with ExitStack() as stack:
        stalled_client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        stalled_client.sendall(b"GET /parts/1/pictures/view0_top.jpg HTTP/1.1\r\nHost: localhost\r\n\r\n" * 100)
        for _ in range(5):
            thread = threading.Thread(target=poll_live_page, args=(port, stop))
            thread.start()
            stack.callback(thread.join)
        stack.callback(stop.set)
        yield


def measure_cell(name: str, part_count: int) -> list[str]:
    """Return the table row of a cell in `CELLS`."""
    with tempfile.TemporaryDirectory() as directory:
        station_file = write_station(Path(directory), *CELLS[name])
        config = load_config(station_file)
        min_cycle_s = sum(predict_cycle_time(config, select_recipes(config.recipes, 1)[0][1]).values())
        web_client_overhead = "not run"
        with run_station_process(station_file, "bench.large_sensor"), closing(SimulatedPlc(config.plc)) as plc:
            cycle_s, verdict_s = measure_line_times_s(plc, part_count)
            if name != "standa":
                with run_web_clients(config.screen.port):
                    web_client_overhead = f"{measure_line_times_s(plc, part_count)[0] / cycle_s - 1:+.1%}"
        nested_loop_s = measure_nested_loop_s(station_file)
    return [
        name,
        f"{min_cycle_s:.2f} s",
        f"{cycle_s:.2f} s ({cycle_s / min_cycle_s - 1:+.1%})",
        f"{verdict_s:.2f} s",
        f"{nested_loop_s:.2f} s",
        web_client_overhead,
    ]


def main() -> None:
    part_count = int(sys.argv[2]) if sys.argv[2:] else 3
    header = [
        "Cell",
        "Motion, exposure and transfer",
        "Cycle",
        "Trigger to verdict",
        "Nested loop",
        "Cycle with pages open",
    ]
    print_table(header, (measure_cell(name, part_count) for name in sys.argv[1:2] or CELLS))


if __name__ == "__main__":
    main()
