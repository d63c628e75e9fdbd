"""The register map, defined once. Addresses are wire addresses: 0 is a PLC's 40001.

The names of the fields and bits are public: they are the PLC's tag names. tests/snapshots pins them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import IntFlag
from typing import Any, ClassVar, TypeVar

from unglint.inspection.result import Verdict

VERDICT_CODES = {Verdict.ACCEPT: 1, Verdict.REJECT: 2, Verdict.REWORK: 3, Verdict.NO_DECISION: 4}
VERDICTS_BY_CODE = {code: verdict for verdict, code in VERDICT_CODES.items()}
AnyBlock = TypeVar("AnyBlock", bound="RegisterBlock")


class ControlBit(IntFlag):
    """The bits of register 0."""

    TRIGGER_ENABLE = 1 << 0
    TRIGGER = 1 << 1
    RESULTS_ACK = 1 << 3
    CLEAR_ERROR = 1 << 8
    CHALLENGE_PART = 1 << 10


class StatusBit(IntFlag):
    """The bits of register 100."""

    TRIGGER_READY = 1 << 0
    TRIGGER_ACK = 1 << 1
    PART_FREE = 1 << 2
    MISSED_TRIGGER = 1 << 3
    ONLINE = 1 << 7
    BUSY = 1 << 8
    RESULTS_VALID = 1 << 11
    CHALLENGE_DUE = 1 << 12
    SIMULATED = 1 << 14
    ERROR = 1 << 15


BIT_DESCRIPTIONS = {
    "TRIGGER_ENABLE": "The line is in automatic. Dropping it before Part Free aborts the cycle.",
    "TRIGGER": "A rising edge starts a cycle.",
    "RESULTS_ACK": "The result has been copied.",
    "CLEAR_ERROR": "A rising edge clears the error. The axes may home.",
    "CHALLENGE_PART": "Set with Trigger: this is a known part, not product.",
    "TRIGGER_READY": "A trigger would be taken now.",
    "TRIGGER_ACK": "The trigger was taken, and the Acquisition ID is its own.",
    "PART_FREE": "The last frame is taken and nothing will move again.",
    "MISSED_TRIGGER": "The trigger came while the station was not ready.",
    "ONLINE": "The PLC's heartbeat is changing.",
    "BUSY": "A part still awaits its verdict.",
    "RESULTS_VALID": "The result registers hold a result.",
    "CHALLENGE_DUE": "The schedule asks for challenge parts.",
    "SIMULATED": "The frames are simulated or replayed.",
    "ERROR": "See the error code.",
}


def _define_register(address: int, meaning: str = "", word_count: int = 1, default: int = 0) -> Any:
    return field(default=default, metadata={"address": address, "meaning": meaning, "words": word_count})


@dataclass(frozen=True)
class RegisterBlock:
    """Consecutive 16-bit registers. Each field takes one or two."""

    START_ADDRESS: ClassVar[int]
    REGISTER_COUNT: ClassVar[int]

    def to_registers(self, low_word_first: bool = False) -> list[int]:
        """Return the block's words. A value that is too large for its registers saturates."""
        words = [0] * self.REGISTER_COUNT
        for register in fields(self):
            index = register.metadata["address"] - self.START_ADDRESS
            value = int(getattr(self, register.name))
            if register.metadata["words"] == 1:
                words[index] = min(value, 0xFFFF)
            else:
                high_word, low_word = divmod(min(value, 0xFFFF_FFFF), 0x10000)
                words[index : index + 2] = (low_word, high_word) if low_word_first else (high_word, low_word)
        return words

    @classmethod
    def from_registers(cls: type[AnyBlock], words: Sequence[int], low_word_first: bool = False) -> AnyBlock:
        """Decode `REGISTER_COUNT` words."""
        values = {}
        for register in fields(cls):
            index = register.metadata["address"] - cls.START_ADDRESS
            if register.metadata["words"] == 1:
                values[register.name] = words[index]
            elif low_word_first:
                values[register.name] = words[index + 1] << 16 | words[index]
            else:
                values[register.name] = words[index] << 16 | words[index + 1]
        return cls(**values)


@dataclass(frozen=True)
class CommandBlock(RegisterBlock):
    """What the PLC writes."""

    START_ADDRESS = 0
    REGISTER_COUNT = 8

    bits: int = _define_register(0)
    heartbeat: int = _define_register(1, "A counter. It must change at least once in each heartbeat timeout.")
    recipe: int = _define_register(2, "The recipe that is asked for; 0 keeps the active one.")
    part_id: int = _define_register(3, "The part's ID, written with or before Trigger.", 2)
    move_done: int = _define_register(5, "The Move ID that the PLC's turntable rests at, or else 0.")
    lot: int = _define_register(6, "The lot number, for the record. It may stay 0.", 2)


@dataclass(frozen=True)
class StatusBlock(RegisterBlock):
    """What the PLC reads."""

    START_ADDRESS = 100
    REGISTER_COUNT = 24

    bits: int = _define_register(100)
    heartbeat: int = _define_register(101, "Counts every 100 ms while the main loop runs.")
    state: int = _define_register(102, "1 starting, 2 idle, 3 capturing, 4 fault, 5 recovering, 6 stopping.")
    error: int = _define_register(103, "The error code, or 0.")
    recipe: int = _define_register(104, "The active recipe.")
    acquisition_id: int = _define_register(105, "Of the last trigger taken: 1 to 65535, and then 1 again.")
    result_id: int = _define_register(106, "The Acquisition ID that this result answers.")
    verdict: int = _define_register(107, "0 none, 1 accept, 2 reject, 3 rework, 4 no decision.")
    part_id: int = _define_register(108, "The Part ID of this result.", 2)
    defects: int = _define_register(110, "The number of defects.")
    worst_class: int = _define_register(111, "The class of the worst, as the recipe numbers it.")
    worst_size_um: int = _define_register(
        112, "The length of the worst in micrometres; 0 if the recipe has no scale.", 2
    )
    elapsed_ms: int = _define_register(114, "Milliseconds from trigger to result.", 2)
    move_id: int = _define_register(
        116, "A new value asks the PLC to turn the table; 0 outside a move and its capture."
    )
    move_target_cdeg: int = _define_register(117, "The turntable's target, in hundredths of a degree.")
    map_version: int = _define_register(118, "1.", default=1)
    word_order_check: int = _define_register(119, "The constant 0x12345678.", 2, default=0x12345678)
    result_recipe: int = _define_register(121, "The recipe of this result.")
