"""Modbus latency while 5 MP parts are inspected and stored back to back, and the restart time.

Usage: python -m bench.latency
"""

import gc
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from bench.measure import print_table
from bench.station import ANGLES_TOML, BRACKET_TOML, run_station_process, write_station
from unglint.app.examples import write_example
from unglint.runtime.config import load_config
from unglint.runtime.messages.registers import ControlBit, StatusBit
from unglint.sim.plc import SimulatedPlc

# USB 3 and a rotator with negligible travel time, so that the computer is never idle.
DEVICES_TOML = """
[cameras.top]\ndriver = "simulated"\nlink_mb_s = 360
[rotator]\ndriver = "simulated"\nspeed_deg_s = 9000
[storage]\nquota_gb = 2
"""
RECIPE_TOML = f"min_score = 0.4\n[capture]\n{ANGLES_TOML}{BRACKET_TOML}"
PART_COUNT = 600  # six samples lie above the 99th percentile


def measure_latencies_ms(plc: SimulatedPlc) -> dict[str, list[float]]:
    """Inspect `PART_COUNT` parts, and return the latency samples by operation."""
    read_times_ms = []
    acknowledgement_times_ms: list[float] = []
    gc.freeze()  # garbage collection in this process would count as the station's latency
    while len(acknowledgement_times_ms) < PART_COUNT:
        time.sleep(0.004)
        start_time = time.perf_counter()
        status = plc.read_status()
        read_times_ms.append(1000 * (time.perf_counter() - start_time))
        if status.bits & StatusBit.TRIGGER_READY:
            start_time = time.perf_counter()
            while not plc.run_scan(bits=ControlBit.TRIGGER_ENABLE | ControlBit.TRIGGER).bits & StatusBit.TRIGGER_ACK:
                time.sleep(0.0005)
            acknowledgement_times_ms.append(1000 * (time.perf_counter() - start_time))
        elif status.bits & StatusBit.RESULTS_VALID:
            assert plc.collect_result().verdict == 1
        plc.run_scan(bits=ControlBit.TRIGGER_ENABLE)
    return {"Modbus read": read_times_ms, "Trigger to Trigger Ack": acknowledgement_times_ms}


def measure_restart_s(directory: Path) -> float:
    """Return the example station's median start-up time, excluding a first start that fills the caches."""
    station_file = write_example(directory)
    station_file.write_text(station_file.read_text().replace("5020", "0").replace("8080", "0"))
    times_s = []
    for _ in range(4):
        start_time = time.perf_counter()
        with run_station_process(station_file, "unglint", "run"):
            times_s.append(time.perf_counter() - start_time)
    return statistics.median(times_s[1:])


def main(directory: Path) -> None:
    station_file = write_station(directory / "large", DEVICES_TOML, RECIPE_TOML)
    config = load_config(station_file)
    with run_station_process(station_file, "bench.large_sensor"), closing(SimulatedPlc(config.plc)) as plc:
        latencies_ms = measure_latencies_ms(plc)
    rows = (
        [operation, len(samples_ms), *(f"{value_ms:.1f} ms" for value_ms in np.percentile(samples_ms, [50, 99, 100]))]
        for operation, samples_ms in latencies_ms.items()
    )
    print_table(["", "Count", "Median", "99th percentile", "Worst"], rows)
    log_text = station_file.with_name("station.log").read_text()
    print("Parts whose images were not all stored:", log_text.count("images_not_kept"))
    print(f"Restart to ready, with warm caches: {measure_restart_s(directory / 'example'):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
