"""Memory, threads and open files of `unglint run` over 20,000 parts.

Usage: python -m bench.soak [PART_COUNT]
"""

import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from bench.measure import print_table
from bench.station import fetch_page, run_station_process, write_station
from unglint.app.device_factory import create_devices
from unglint.files.capture import find_parts
from unglint.inspection.recipe import load_recipe
from unglint.runtime.config import load_config
from unglint.runtime.messages.registers import VERDICTS_BY_CODE
from unglint.runtime.station.collector import DatasetCollector, collect_manually
from unglint.sim.plc import SimulatedPlc

RECIPE_TOML = "region = [66, 0, 350, 288]\n[capture]\nexposures_us = [2000, 8000]\n"
SIMULATED_CAMERA_TOML = '[cameras.top]\ndriver = "simulated"\nscene = { polariser = "crossed" }'
REPLAY_CAMERA_TOML = '[cameras.top]\ndriver = "replay"\npath = "captures"\n[storage]\nquota_gb = 0.1'
CAPTURE_COUNT = 60
PAGES = ("now?page=live", "history", "metrics", "now?page=setup", "trends")


def measure_resource_usage(pid: int, data_directory: Path) -> list[object]:
    """Return a process's resident memory, thread count and open file count, and the size of its stored images."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    memory_mb = int(status["VmRSS"].split()[0]) / 1000
    images_mb = sum(file.stat().st_size for file in data_directory.glob("images/*/**/*.*")) / 1e6
    open_file_count = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return [f"{memory_mb:.0f} MB", int(status["Threads"]), open_file_count, f"{images_mb:.0f} MB"]


def write_captures(directory: Path) -> None:
    """Capture `CAPTURE_COUNT` simulated parts into `directory`/captures."""
    devices = create_devices(load_config(write_station(directory, SIMULATED_CAMERA_TOML, RECIPE_TOML)))
    collector = DatasetCollector(load_recipe(directory / "recipes" / "part.toml"), devices, directory, lambda _: None)
    collect_manually(collector, devices, lambda captured_count: captured_count < CAPTURE_COUNT)
    assert len(find_parts(directory / "captures")) == CAPTURE_COUNT


def run_soak_test(directory: Path, part_count: int) -> list[list[object]]:
    """Replay the captures for `part_count` parts, and return five samples of the resource usage."""
    write_captures(directory)
    station_file = write_station(directory, REPLAY_CAMERA_TOML, RECIPE_TOML, "heartbeat_timeout_s = 0")
    config = load_config(station_file)
    rows = []
    verdict_counts: Counter[str] = Counter()
    with run_station_process(station_file, "unglint", "run") as process, closing(SimulatedPlc(config.plc)) as plc:
        for part_id in range(1, part_count + 1):
            verdict_counts[VERDICTS_BY_CODE[plc.inspect_part(part_id).verdict].value] += 1
            if part_id % 20 == 0:
                fetch_page(config.screen.port, PAGES[part_id // 20 % len(PAGES)])
            if part_id % (part_count // 5) == 0:
                rows.append([part_id, *measure_resource_usage(process.pid, config.data)])
    print(dict(verdict_counts))
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        table = run_soak_test(Path(temporary_directory), int(sys.argv[1]) if sys.argv[1:] else 20_000)
    print_table(["Parts", "Memory", "Threads", "Open files", "Images, of a 100 MB quota"], table)
