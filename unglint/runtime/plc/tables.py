"""The register map and the error codes, formatted for the manual and for a PLC's tag table."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass, fields

from unglint.runtime.messages.codes import ErrorCode
from unglint.runtime.messages.registers import (
    BIT_DESCRIPTIONS,
    CommandBlock,
    ControlBit,
    RegisterBlock,
    StatusBit,
    StatusBlock,
)

_FIRST_PLC_ADDRESS = 40001
# PLC programs import these names, so they are spelled out by wire address and bit, and not taken from identifiers.
_TAG_NAMES = {
    (0, 0): "trigger_enable",
    (0, 1): "trigger",
    (0, 3): "results_ack",
    (0, 8): "clear_error",
    (0, 10): "challenge_part",
    (1, None): "heartbeat",
    (2, None): "recipe",
    (3, None): "part_id",
    (5, None): "move_done",
    (6, None): "lot",
    (100, 0): "trigger_ready",
    (100, 1): "trigger_ack",
    (100, 2): "part_free",
    (100, 3): "missed_trigger",
    (100, 7): "online",
    (100, 8): "busy",
    (100, 11): "results_valid",
    (100, 12): "challenge_due",
    (100, 14): "simulated",
    (100, 15): "error",
    (101, None): "heartbeat",
    (102, None): "state",
    (103, None): "error",
    (104, None): "recipe",
    (105, None): "acquisition_id",
    (106, None): "result_id",
    (107, None): "verdict",
    (108, None): "part_id",
    (110, None): "defects",
    (111, None): "worst_class",
    (112, None): "worst_size_um",
    (114, None): "elapsed_ms",
    (116, None): "move_id",
    (117, None): "move_target_cdeg",
    (118, None): "map_version",
    (119, None): "word_order_check",
    (121, None): "result_recipe",
}


@dataclass(frozen=True)
class _Tag:
    address: int
    bit_index: int | None
    data_type: str
    meaning: str

    @property
    def name(self) -> str:
        return _TAG_NAMES[self.address, self.bit_index]


def _generate_tags(block: type[RegisterBlock]) -> Iterator[_Tag]:
    """Yield a tag for each bit of the block's first word, and for each later register."""
    for field in fields(block):
        address = field.metadata["address"]
        if address == block.START_ADDRESS:
            for flag in list(ControlBit) if block is CommandBlock else list(StatusBit):
                yield _Tag(address, flag.bit_length() - 1, "BOOL", BIT_DESCRIPTIONS[str(flag.name)])
        else:
            yield _Tag(address, None, "UDINT" if field.metadata["words"] == 2 else "UINT", field.metadata["meaning"])


def _format_address(tag: _Tag) -> str:
    if tag.bit_index is not None:
        return f"{tag.address} bit {tag.bit_index}"
    return f"{tag.address}-{tag.address + 1}" if tag.data_type == "UDINT" else str(tag.address)


def format_register_table(block: type[RegisterBlock]) -> str:
    """Return the registers of `block` as a Markdown table."""
    rows = (f"| {_format_address(tag)} | `{tag.name}` | {tag.meaning} |" for tag in _generate_tags(block))
    return "\n".join(["| Address | Name | Meaning |", "|---|---|---|", *rows])


def format_error_table() -> str:
    """Return the error codes as a Markdown table."""
    rows = (f"| {code:d} | `{code.name}` | {code.remedy} |" for code in ErrorCode if code)
    return "\n".join(["| Code | Name | Remedy |", "|---|---|---|", *rows])


def format_tag_csv() -> str:
    """Return the tags of both blocks as CSV."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(["tag", "wire_address", "plc_address", "bit", "type", "written_by", "meaning"])
    for block, prefix, written_by in ((CommandBlock, "cmd", "PLC"), (StatusBlock, "sts", "station")):
        for tag in _generate_tags(block):
            addresses = [tag.address, _FIRST_PLC_ADDRESS + tag.address, tag.bit_index]
            writer.writerow([f"{prefix}_{tag.name}", *addresses, tag.data_type, written_by, tag.meaning])
    return buffer.getvalue()
