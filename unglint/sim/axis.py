"""An axis in the simulated cell."""

import threading
import time
from typing import NamedTuple

from unglint.runtime.config import AxisConfig


class _Move(NamedTuple):
    start_deg: float
    end_deg: float
    start_time: float = 0.0
    duration_s: float = 0.0
    """Includes the settling time."""


class SimulatedAxis:
    """An `Axis` whose moves take their predicted time, at a constant speed."""

    def __init__(self, config: AxisConfig) -> None:
        self.config = config
        self._move = _Move(0.0, 0.0)

    def get_position_deg(self) -> float:
        """Return the position, interpolated during a move."""
        move = self._move
        motion_s = move.duration_s - self.config.settle_ms / 1000
        elapsed_s = time.monotonic() - move.start_time
        if elapsed_s >= motion_s:
            return move.end_deg
        return move.start_deg + (move.end_deg - move.start_deg) * elapsed_s / motion_s

    def start_move(self, angle_deg: float) -> None:
        """Start a move from the current position."""
        start_deg = self.get_position_deg()
        duration_s = self.config.compute_travel_time_s(angle_deg - start_deg)
        self._move = _Move(start_deg, angle_deg, time.monotonic(), duration_s)

    def is_moving(self) -> bool:
        """Return True until the last move has settled."""
        move = self._move
        return time.monotonic() < move.start_time + move.duration_s

    def check_health(self) -> None:
        """Do nothing. `SimulatedStandaController` simulates axis faults."""

    def stop_motion(self) -> None:
        """Stop immediately."""
        position_deg = self.get_position_deg()
        self._move = _Move(position_deg, position_deg)

    def connect_device(self, abort: threading.Event) -> None:
        """Stop the axis, which needs no homing."""
        self.stop_motion()

    def close(self) -> None:
        """Stop the axis."""
        self.stop_motion()
