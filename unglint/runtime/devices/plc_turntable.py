"""A turntable that the PLC drives, through the registers Move ID and Move Done."""

import secrets
import threading
import time

from unglint.runtime.config import PlcAxisConfig
from unglint.runtime.messages.codes import DeviceFault, ErrorCode

_NEXT_WRITE_TIMEOUT_S = 0.25
_MAX_MOVE_ID = 65535


class PlcTurntable:
    """An `Axis` for the capture worker. The event loop calls `receive_move_done` and reads `move_request`."""

    def __init__(self, config: PlcAxisConfig) -> None:
        self.move_request = (0, 0)
        """The Move ID, and the target in hundredths of a degree."""
        self._config = config
        self._lock = threading.Lock()
        # The first ID is random, so that a restart is unlikely to repeat the last ID that the PLC read.
        self._last_move_id = secrets.randbelow(_MAX_MOVE_ID)
        self._move_done = 0
        self._target_deg = 0.0
        self._start_time = 0.0
        self._arrival_time: float | None = None
        self._has_left_target = False
        self._write_received = threading.Event()

    def receive_move_done(self, move_done: int) -> None:
        """Update the state from the Move Done register, after each write by the PLC."""
        with self._lock:
            self._move_done = move_done
            is_on_target = move_done == self.move_request[0] != 0
            if is_on_target and self._arrival_time is None:
                self._arrival_time = time.monotonic()
            if not is_on_target and self._arrival_time is not None:
                self._has_left_target = True
        self._write_received.set()

    def get_position_deg(self) -> float:
        """Return the last target, since the PLC reports no position."""
        return self._target_deg

    def start_move(self, angle_deg: float) -> None:
        """Publish a new Move ID, which differs from the current Move Done."""
        with self._lock:
            self._last_move_id = self._last_move_id % _MAX_MOVE_ID + 1
            if self._last_move_id == self._move_done:
                self._last_move_id = self._last_move_id % _MAX_MOVE_ID + 1
            self._target_deg = angle_deg
            self._start_time = time.monotonic()
            self._arrival_time = None
            self._has_left_target = False
            self.move_request = (self._last_move_id, round(100 * angle_deg) % 36000)

    def is_moving(self) -> bool:
        """Return True until Move Done has matched and the table has settled. Raise DeviceFault after `timeout_s`."""
        if self._arrival_time is not None:
            return time.monotonic() < self._arrival_time + self._config.settle_ms / 1000
        if time.monotonic() > self._start_time + self._config.timeout_s:
            message = f"the PLC did not answer Move ID {self.move_request[0]} within {self._config.timeout_s:g} s"
            raise DeviceFault(ErrorCode.TURNTABLE_NEVER_ARRIVED, message)
        return True

    def check_health(self) -> None:
        """Raise DeviceFault if Move Done has changed since the table arrived."""
        if self.move_request[0]:  # only the PLC's next write shows a movement during the last exposure
            self._write_received.clear()
            self._write_received.wait(_NEXT_WRITE_TIMEOUT_S)
        if self._has_left_target:
            raise DeviceFault(ErrorCode.TURNTABLE_LEFT_EARLY, "Move Done changed before the view's last frame")

    def stop_motion(self) -> None:
        """Clear the request. Between parts the PLC controls the table, whose position then counts as 0."""
        with self._lock:
            self.move_request = (0, 0)
            self._target_deg = 0.0
            self._arrival_time = None
            self._has_left_target = False

    def connect_device(self, abort: threading.Event) -> None:
        """Clear the request."""
        self.stop_motion()

    def close(self) -> None:
        """Clear the request."""
        self.stop_motion()
