"""A simulated line in one process: the station, its screen and a simulated PLC."""

import logging
import tempfile
import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from unglint.app.device_factory import create_devices
from unglint.app.examples import write_example
from unglint.app.logging_setup import configure_logging
from unglint.app.station_factory import create_station, subscribe_telemetry
from unglint.inspection.result import Verdict
from unglint.kernels.backend import CpuBackend
from unglint.runtime.config import PlcSettings, ScreenSettings, StationConfig, StorageSettings, load_config
from unglint.runtime.messages.registers import VERDICTS_BY_CODE
from unglint.runtime.records.part_record import DefectRecord
from unglint.runtime.records.reader import open_records
from unglint.runtime.station.processor import InspectionProcessor
from unglint.runtime.web.server import WebServer
from unglint.sim.ground_truth import compute_true_verdict
from unglint.sim.part import generate_part
from unglint.sim.plc import SimulatedPlc
from unglint.sim.station_thread import run_station_in_thread


@dataclass(frozen=True)
class DemoStarted:
    """The station and its screen are running."""

    screen_address: str


@dataclass(frozen=True)
class DemoPart:
    """The station's result for a simulated part, and the verdict that its true defects require."""

    part_id: int
    verdict: Verdict
    true_verdict: Verdict
    elapsed_ms: int
    reason: str
    defects: Sequence[DefectRecord]

    @property
    def is_escape(self) -> bool:
        """Whether a bad part was accepted."""
        return self.verdict is Verdict.ACCEPT and self.true_verdict is not Verdict.ACCEPT

    def to_json_dict(self) -> dict[str, object]:
        """Return the keys of `unglint demo --json`."""
        return {
            "source": f"part {self.part_id}",
            "verdict": self.verdict.value,
            "reason": self.reason,
            "defects": self.defects,
            "truth": self.true_verdict.value,
        }


def _create_demo_config(directory: Path, screen_port: int) -> StationConfig:
    overrides = {
        "plc": PlcSettings(port=0),
        "screen": ScreenSettings(port=screen_port),
        "storage": StorageSettings(frames="none", quota_gb=0.2),
    }
    return load_config(write_example(directory)).model_copy(update=overrides)


def _pause_with_heartbeat(plc: SimulatedPlc, duration_s: float) -> None:
    deadline_s = time.monotonic() + duration_s
    plc.wait_for_status("pause", lambda _: time.monotonic() >= deadline_s)


def run_demo(
    part_ids: Iterable[int], pause_s: float, screen_port: int
) -> Generator[DemoStarted | DemoPart, None, None]:
    """Yield `DemoStarted`, and then one result for each part. Closing the generator stops the station.

    Args:
        part_ids: Each is also the seed of its part.
        pause_s: The delay after each part.
        screen_port: 0 selects a free port.
    """
    configure_logging(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary_directory:
        config = _create_demo_config(Path(temporary_directory), screen_port)
        station = create_station(config, create_devices(config), CpuBackend())
        processor = station.recipes[1].processor
        assert isinstance(processor, InspectionProcessor)
        with (
            closing(WebServer(station, subscribe_telemetry(station))) as web_server,
            run_station_in_thread(station, web_server.start_serving) as plc,
        ):
            yield DemoStarted(web_server.address)
            for serial, part_id in enumerate(part_ids, 1):
                status = plc.inspect_part(part_id)
                with open_records(config.data) as reader:
                    record = reader.get_part(serial)
                verdict = VERDICTS_BY_CODE[status.verdict]
                true_verdict = compute_true_verdict(generate_part(part_id), processor.inspector)
                yield DemoPart(part_id, verdict, true_verdict, status.elapsed_ms, record["reason"], record["defects"])
                _pause_with_heartbeat(plc, pause_s)
