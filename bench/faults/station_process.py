"""The real station and drivers, in a process that injects a fault for each line on its standard input."""

import resource
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from bench.faults.invariants import SEED_MODULUS
from unglint.app.device_factory import create_devices
from unglint.app.logging_setup import configure_logging
from unglint.app.service import serve_station
from unglint.app.station_factory import create_station
from unglint.core.errors import Fault
from unglint.kernels.backend import CpuBackend
from unglint.runtime.config import load_config
from unglint.runtime.records.part_images import PartImages
from unglint.runtime.records.writer import RecordWriter
from unglint.runtime.station.event_loop import Station
from unglint.sim.cell import SimulatedCell
from unglint.sim.standa import SimulatedStandaController

MAX_OPEN_FILES = 1024


class SeededCell(SimulatedCell):
    def load_part(self, part_id: int) -> None:
        super().load_part(part_id % SEED_MODULUS)


def limit_file_size(byte_count: int) -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, resource.RLIM_INFINITY))


def create_actions(
    station: Station, cell: SimulatedCell, stage: SimulatedStandaController
) -> dict[str, Callable[[], object]]:
    """Return the function that injects each fault, and one named `repair` that removes them all."""
    camera = station.devices.cameras["top"]
    (detector,) = station.recipes[1].processor.inspector.detectors.values()
    real_time = time.time
    real_find = detector.predict_defects
    real_fire = camera.send_trigger
    real_save = RecordWriter.save_state
    real_details = PartImages.get_details
    camera_actions = []
    read_only = threading.Event()

    def fire_with_faults() -> None:
        """Only the thread that owns the camera may touch it."""
        while camera_actions:
            camera_actions.pop()()
        real_fire()

    def save_with_faults(store: RecordWriter, request: object) -> object:
        store.database.connection.execute(f"PRAGMA query_only = {read_only.is_set()}")
        return real_save(store, request)

    def fail_buffers() -> None:
        camera.find_node("ForceFailedBufferCount").SetValue(3)
        camera.find_node("ForceFailedBuffer").Execute()

    def repair_faults() -> None:
        limit_file_size(resource.RLIM_INFINITY)
        read_only.clear()
        camera_actions.clear()
        stage.stalled = stage.overheated = stage.unresponsive = cell.frozen = False
        stage.corrupt_reply_count = 0
        detector.predict_defects = real_find
        PartImages.get_details = real_details

    def shift_clock(offset_s: float) -> None:
        time.time = lambda: real_time() + offset_s

    camera.send_trigger = fire_with_faults
    RecordWriter.save_state = save_with_faults
    return {
        "repair": repair_faults,
        "unwritable disk": lambda: limit_file_size(0),
        "read-only database": read_only.set,
        "failed buffers": lambda: camera_actions.append(fail_buffers),
        "camera removed": lambda: camera_actions.append(lambda: camera.find_node("FirePnPCallback").Execute()),
        "frozen camera": lambda: setattr(cell, "frozen", True),
        "stalled axis": lambda: setattr(stage, "stalled", True),
        "axis alarm": lambda: setattr(stage, "overheated", True),
        "silent axis": lambda: setattr(stage, "unresponsive", True),
        "bad CRC": lambda: setattr(stage, "corrupt_reply_count", 10**6),
        "throwing detector": lambda: setattr(detector, "predict_defects", lambda *_: 1 / 0),
        "throwing worker": lambda: setattr(PartImages, "get_details", lambda *_: 1 / 0),
        "hung detector": lambda: setattr(detector, "predict_defects", lambda *_: time.sleep(3600)),
        "clock forwards": lambda: shift_clock(3e7),
        "clock backwards": lambda: shift_clock(-3e7),
    }


def serve_commands(actions: dict[str, Callable[[], object]]) -> None:
    for command in sys.stdin:
        actions[command.strip()]()
        print("done", flush=True)


def run_station(station_file: Path) -> None:
    configure_logging()
    resource.setrlimit(resource.RLIMIT_NOFILE, (MAX_OPEN_FILES, MAX_OPEN_FILES))
    stage = SimulatedStandaController()
    config = load_config(station_file)
    config = config.model_copy(update={"rotator": config.rotator.model_copy(update={"port": stage.port})})
    cell = SeededCell(rotator=stage)
    devices = create_devices(config, cell)
    station = create_station(config, devices, CpuBackend())
    threading.Thread(target=serve_commands, args=[create_actions(station, cell, stage)], daemon=True).start()
    try:
        serve_station(station)
    except Fault as error:
        sys.exit(str(error))


if __name__ == "__main__":
    run_station(Path(sys.argv[1]))
