"""Which host may write the command block. Modbus has no authentication, so the PLC is identified by its heartbeat."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from unglint.runtime.messages.registers import CommandBlock, ControlBit
from unglint.runtime.plc.modbus.register_map import HoldingRegisters

_CONTROL_ADDRESS = 0
_HEARTBEAT_ADDRESS = 1
_RECIPE_ADDRESS = 2
_DEFAULT_TIMEOUT_S = 3.0
_MAX_CANDIDATE_COUNT = 64


class WriteOutcome(Enum):
    """What became of a write."""

    APPLIED = auto()
    DEFERRED = auto()
    """Buffered until the host's heartbeat changes."""
    REFUSED = auto()
    """Another host owns the command block."""


@dataclass
class _Candidate:
    """A host that has written while no owner's heartbeat was running."""

    words: list[int] = field(default_factory=lambda: [0] * CommandBlock.REGISTER_COUNT)
    control_word_written: bool = False
    heartbeat_write_time: float | None = None


def _get_heartbeat(address: int, values: Sequence[int]) -> int | None:
    """Return the heartbeat that a write contains, or None if it does not cover that register."""
    index = _HEARTBEAT_ADDRESS - address
    return values[index] if 0 <= index < len(values) else None


class CommandOwnership:
    """Passes the writes of one host, the owner, to the station.

    A host becomes the owner by writing two different heartbeat values within the timeout. It cannot be replaced until
    its heartbeat has been constant for the timeout, whether or not it has a connection open.
    """

    def __init__(
        self, registers: HoldingRegisters, heartbeat_timeout_s: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """Start without an owner.

        Args:
            registers: Receives the owner's writes.
            heartbeat_timeout_s: If 0, every write counts as a heartbeat, with a timeout of `_DEFAULT_TIMEOUT_S`.
            clock: Returns monotonic seconds.
        """
        self._registers = registers
        self._requires_heartbeat = heartbeat_timeout_s > 0
        self._clock = clock
        self._candidates: dict[str, _Candidate] = {}
        self._expiry_time = float("-inf")
        self.timeout_s = heartbeat_timeout_s or _DEFAULT_TIMEOUT_S
        self.owner: str | None = None

    def read_command(self, host: str) -> Sequence[int]:
        """Return the command block, or the deferred writes of `host` if it has any."""
        if candidate := self._candidates.get(host):
            return candidate.words
        return self._registers.read_command()

    def read_status(self) -> Sequence[int]:
        """Return the status block, which is the same for every host."""
        return self._registers.read_status()

    def write_command(self, host: str, address: int, values: Sequence[int]) -> WriteOutcome:
        """Apply, defer or refuse a write from `host`, which may make it the owner."""
        heartbeat = _get_heartbeat(address, values)
        is_alive = not self._requires_heartbeat
        if host == self.owner:
            is_alive |= heartbeat not in (None, self._registers.read_command()[_HEARTBEAT_ADDRESS])
        elif self._clock() <= self._expiry_time:
            return WriteOutcome.REFUSED
        elif is_alive or self._has_running_heartbeat(host, heartbeat):
            self._transfer_ownership(host)
            is_alive = True
        else:
            self._defer_write(host, address, values)
            return WriteOutcome.DEFERRED
        self._registers.write_command(address, values)
        if is_alive:
            # Timed after the write, so that the station has seen the link lost before another host can take over.
            self._expiry_time = self._clock() + self.timeout_s
            self._candidates.clear()
        return WriteOutcome.APPLIED

    def _has_running_heartbeat(self, host: str, heartbeat: int | None) -> bool:
        candidate = self._candidates.get(host)
        if candidate is None or candidate.heartbeat_write_time is None:
            return False
        is_recent = self._clock() <= candidate.heartbeat_write_time + self.timeout_s
        return is_recent and heartbeat not in (None, candidate.words[_HEARTBEAT_ADDRESS])

    def _transfer_ownership(self, host: str) -> None:
        """Apply the deferred writes of `host`, so that the station sees the edges that its next write makes."""
        self.owner = host
        if candidate := self._candidates.get(host):
            start = _CONTROL_ADDRESS if candidate.control_word_written else _HEARTBEAT_ADDRESS
            self._registers.write_command(start, candidate.words[start:])

    def _defer_write(self, host: str, address: int, values: Sequence[int]) -> None:
        candidate = self._candidates.pop(host, None) or _Candidate()
        self._candidates[host] = candidate  # the dictionary is ordered by the time of the last write
        if len(self._candidates) > _MAX_CANDIDATE_COUNT:
            del self._candidates[next(iter(self._candidates))]
        candidate.words[address : address + len(values)] = values
        if _get_heartbeat(address, values) is not None:
            candidate.heartbeat_write_time = self._clock()
        if address == _CONTROL_ADDRESS:
            candidate.control_word_written = True
            if self.owner is None:
                self._forward_trigger(candidate.words)

    def _forward_trigger(self, words: Sequence[int]) -> None:
        """Let the station answer Missed Trigger to a PLC whose heartbeat has never run.

        With a heartbeat of 0 the station stays offline, and recipe 0 keeps the active recipe. Results Ack and Clear
        Error act only after they have been seen low, so holding them high disables them.
        """
        inert_words = list(words)
        inert_words[_CONTROL_ADDRESS] |= int(ControlBit.RESULTS_ACK | ControlBit.CLEAR_ERROR)
        inert_words[_HEARTBEAT_ADDRESS] = 0
        inert_words[_RECIPE_ADDRESS] = 0
        self._registers.write_command(_CONTROL_ADDRESS, inert_words)
