"""The PLC's side of the handshake, for testing a running station."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from unglint.files.settings import validate_model
from unglint.inspection.result import Verdict
from unglint.runtime.config import PlcSettings
from unglint.runtime.messages.codes import ErrorCode, StationState
from unglint.runtime.messages.registers import VERDICTS_BY_CODE, StatusBit, StatusBlock
from unglint.sim.plc import SimulatedPlc

_PART_ID_MODULUS = 2**32


@dataclass(frozen=True)
class PlcSessionOptions:
    """What the PLC does after it connects."""

    part_ids: range
    """The parts to trigger. IDs wrap around at 32 bits."""
    lot: int
    recipe_number: int
    """0 keeps the active recipe."""
    challenge: bool
    clear_error: bool
    timeout_s: float


def _serialise_status(status: StatusBlock) -> dict[str, int]:
    """Return the registers under the keys of `unglint plc --json`."""
    return {
        "bits": status.bits,
        "heartbeat": status.heartbeat,
        "state": status.state,
        "error": status.error,
        "recipe": status.recipe,
        "acquisition_id": status.acquisition_id,
        "result_id": status.result_id,
        "verdict": status.verdict,
        "part_id": status.part_id,
        "defects": status.defects,
        "worst_class": status.worst_class,
        "worst_size_um": status.worst_size_um,
        "elapsed_ms": status.elapsed_ms,
        "move_id": status.move_id,
        "move_target_cdeg": status.move_target_cdeg,
        "map_version": status.map_version,
        "word_order_check": status.word_order_check,
        "result_recipe": status.result_recipe,
    }


@dataclass(frozen=True)
class StatusReading:
    """The status block of a station on which no part was triggered."""

    status: StatusBlock

    def format_summary(self) -> str:
        """Return the state, the error, the recipe and the set bits as one line."""
        status = self.status
        bit_names = ", ".join(str(bit.name) for bit in StatusBit if status.bits & bit)
        state_name = StationState(status.state).name
        return f"{state_name}, error {ErrorCode(status.error).name}, recipe {status.recipe}; {bit_names}"

    def to_json_dict(self) -> dict[str, int]:
        """Return every register as a number."""
        return _serialise_status(self.status)


@dataclass(frozen=True)
class ResultReading:
    """The status block while it held the result of a triggered part."""

    status: StatusBlock

    @property
    def verdict(self) -> Verdict:
        """The decoded verdict register."""
        return VERDICTS_BY_CODE[self.status.verdict]

    def format_summary(self) -> str:
        """Return the result as one line."""
        status = self.status
        summary = f"part {status.part_id}: {self.verdict.value}, {status.defects} defects, {status.elapsed_ms} ms"
        return f"{summary} (simulated or replayed)" if status.bits & StatusBit.SIMULATED else summary

    def to_json_dict(self) -> dict[str, int | str]:
        """Return the verdict by name, and every other register as a number."""
        return {**_serialise_status(self.status), "verdict": self.verdict.value}


def parse_link_settings(host: str, port: int, serial_port: Path | None, baud: int, parity: str) -> PlcSettings:
    """Validate the options that locate a station. A `serial_port` selects Modbus RTU."""
    address = "127.0.0.1" if host == "localhost" else host
    values = {"host": address, "port": port, "serial_port": serial_port, "baud": baud, "parity": parity}
    return validate_model(PlcSettings, values, "The link")


def run_plc_session(
    link: PlcSettings, options: PlcSessionOptions
) -> Generator[StatusReading | ResultReading, None, None]:
    """Yield the result of each triggered part, or one status reading if `options.part_ids` is empty.

    Raises:
        Fault: The station does not answer, or has an error that prevents a trigger.
    """
    with closing(SimulatedPlc(link, options.timeout_s)) as plc:
        if options.clear_error:
            plc.clear_error()
        if options.recipe_number or options.part_ids:
            plc.wait_for_status(
                "recipe change",
                lambda status: options.recipe_number in (0, status.recipe) or status.error,
                recipe=options.recipe_number,
                lot=options.lot,
            )
        if not options.part_ids:
            yield StatusReading(plc.read_status())
        for part_id in options.part_ids:
            yield ResultReading(plc.inspect_part(part_id % _PART_ID_MODULUS, options.challenge))
