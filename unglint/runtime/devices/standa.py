"""A Standa rotation stage on an 8SMC controller, as the polariser's rotator or as the turntable."""

import contextlib
import threading
import time

from unglint.runtime.config import StandaAxisConfig
from unglint.runtime.devices import ximc
from unglint.runtime.devices.protocols import CaptureAbortedError
from unglint.runtime.messages.codes import DeviceFault, get_axis_error_code

_HOMING_TIMEOUT_S = 330.0  # one revolution of an 8MPR16-1 at its homing speed takes 288 s
_STALL_TIMEOUT_S = 1.0
_STOP_TIMEOUT_S = 2.0
_POLL_INTERVAL_S = 0.005
_MAX_DRIFT_DEG = 0.05
# The position grows without limit, and the controller's step counter has 32 bits.
REBASE_STEPS = 2**30


class StandaAxis:
    """An `Axis` whose `name` is "rotator" or "turntable"."""

    def __init__(self, name: str, config: StandaAxisConfig) -> None:
        self._name = name
        self._config = config
        self._open_connection: ximc.XimcConnection | None = None
        self._is_position_known = False
        self._microsteps_per_step = 256
        self._origin_deg = 0.0
        self._target_deg = 0.0
        self._pending_target_deg: float | None = None  # follows the current move, which overshoots by the backlash
        self._move_deadline = 0.0
        self._last_position_deg = 0.0
        self._last_progress_time = 0.0
        self._stop_time: float | None = 0.0  # None during a move

    @property
    def _connection(self) -> ximc.XimcConnection:
        if self._open_connection is None:
            raise DeviceFault(get_axis_error_code(self._name, "SILENT"), f"the {self._name} is not connected")
        return self._open_connection

    def _record_fault(self, fault_name: str, message: str) -> DeviceFault:
        """Return the fault to raise. The stage has no encoder, so its position is unknown until it is homed again."""
        self._is_position_known = False
        return DeviceFault(get_axis_error_code(self._name, fault_name), f"the {self._name} {message}")

    def _read_status(self) -> tuple[ximc.XimcStatus, float]:
        """Return the status and the position in degrees."""
        status = self._connection.read_status()
        if status.flags & ximc.ALARM:
            raise self._record_fault("ALARM", "is in alarm")
        if self._is_position_known and not status.flags & ximc.HOMED:
            raise self._record_fault("ALARM", "has lost its home position; its controller may have restarted")
        steps = status.steps + status.microsteps / self._microsteps_per_step
        return status, self._origin_deg + steps / self._config.steps_per_deg

    def get_position_deg(self) -> float:
        """Read the unwrapped position from the step counter."""
        return self._read_status()[1]

    def _send_motion_command(self, command: bytes, payload: bytes, start_deg: float, timeout_s: float) -> None:
        now = time.monotonic()
        self._move_deadline = now + timeout_s
        self._last_position_deg = start_deg
        self._last_progress_time = now
        self._stop_time = None
        self._connection.send_command(command, payload)

    def _send_move(self, start_deg: float, end_deg: float) -> None:
        microsteps = round((end_deg - self._origin_deg) * self._config.steps_per_deg * self._microsteps_per_step)
        payload = ximc.MOVE.pack(*divmod(microsteps, self._microsteps_per_step))
        timeout_s = 1.5 * self._config.compute_travel_time_s(end_deg - start_deg) + 2
        self._send_motion_command(b"move", payload, start_deg, timeout_s)

    def _approach_from_below(self, start_deg: float, target_deg: float) -> None:
        """Start a move that ends in the positive direction, which eliminates the gear's backlash."""
        if target_deg < start_deg:
            self._pending_target_deg = target_deg
            self._send_move(start_deg, target_deg - 1.5 * self._config.backlash_deg)
        else:
            self._pending_target_deg = None
            self._send_move(start_deg, target_deg)

    def start_move(self, angle_deg: float) -> None:
        """Start a move, raising DeviceFault if the stage needs homing."""
        status, position_deg = self._read_status()
        if not self._is_position_known:
            raise self._record_fault("ALARM", "has not been homed since its last fault")
        if abs(status.steps) > REBASE_STEPS:
            self._is_position_known = False  # until the controller has acknowledged the command
            self._connection.send_command(b"zero")
            self._origin_deg = position_deg
            self._is_position_known = True
        self._target_deg = angle_deg
        if abs(angle_deg - position_deg) > 1e-3:
            self._approach_from_below(position_deg, angle_deg)

    def _poll_move(self) -> None:
        status, position_deg = self._read_status()
        now = time.monotonic()
        if status.command & ximc.MOVE_FAILED:
            raise self._record_fault("STALLED", "reports that its move failed")
        if status.command & ximc.RUNNING:
            if position_deg != self._last_position_deg:
                self._last_position_deg = position_deg
                self._last_progress_time = now
            if now > self._move_deadline or now > self._last_progress_time + _STALL_TIMEOUT_S:
                raise self._record_fault("STALLED", "has stalled")
        elif self._pending_target_deg is not None:
            self._send_move(position_deg, self._pending_target_deg)
            self._pending_target_deg = None
        else:
            self._stop_time = now

    def is_moving(self) -> bool:
        """Poll the move, and return True until it has settled. Raise DeviceFault on a stall."""
        if self._stop_time is None:
            self._poll_move()
        return self._stop_time is None or time.monotonic() < self._stop_time + self._config.settle_ms / 1000

    def check_health(self) -> None:
        """Raise DeviceFault if the controller is in alarm, or the stage is not at its target."""
        drift_deg = self.get_position_deg() - self._target_deg
        if abs(drift_deg) > _MAX_DRIFT_DEG:
            raise self._record_fault("STALLED", f"is {drift_deg:+.2f} degrees from its target")

    def stop_motion(self) -> None:
        """Stop the stage, and wait until it is stationary."""
        self._pending_target_deg = None
        connection = self._open_connection
        if connection is None or self._stop_time is not None:
            return
        # An immediate stop can lose steps, so a stage whose position is known decelerates instead.
        connection.send_command(b"sstp" if self._is_position_known else b"stop")
        deadline = time.monotonic() + _STOP_TIMEOUT_S
        while connection.read_status().command & ximc.RUNNING:
            if time.monotonic() > deadline:
                connection.send_command(b"stop")
                raise self._record_fault("STALLED", f"did not stop within {_STOP_TIMEOUT_S:g} s")
            time.sleep(_POLL_INTERVAL_S)
        self._stop_time = time.monotonic()
        if self._is_position_known:
            self._target_deg = self.get_position_deg()

    def _wait_until_settled(self, abort: threading.Event) -> None:
        while self.is_moving():
            if abort.wait(_POLL_INTERVAL_S):
                raise CaptureAbortedError

    def _configure_motion(self) -> None:
        config = self._config
        connection = self._connection
        engine_reply = connection.send_command(b"geng", reply_size=ximc.ENGINE_SETTINGS.size)
        microstep_mode = ximc.ENGINE_SETTINGS.unpack(engine_reply)[6]
        self._microsteps_per_step = 1 << (microstep_mode - 1)
        move_reply = connection.send_command(b"gmov", reply_size=ximc.MOVE_SETTINGS.size)
        settings = list(ximc.MOVE_SETTINGS.unpack(move_reply))
        microsteps_per_s = round(config.speed_deg_s * config.steps_per_deg * self._microsteps_per_step)
        settings[:2] = divmod(microsteps_per_s, self._microsteps_per_step)
        if config.acceleration_deg_s2:
            steps_per_s2 = min(65535, max(1, round(config.acceleration_deg_s2 * config.steps_per_deg)))
            settings[2:4] = [steps_per_s2, steps_per_s2]  # acceleration and deceleration
        connection.send_command(b"smov", ximc.MOVE_SETTINGS.pack(*settings))

    def _run_homing(self, abort: threading.Event) -> None:
        self._connection.send_command(b"stop")  # this also clears an alarm whose cause is gone
        self._configure_motion()
        self._origin_deg = 0.0
        self._send_motion_command(b"home", b"", self.get_position_deg(), _HOMING_TIMEOUT_S)
        self._wait_until_settled(abort)
        if not self._connection.read_status().flags & ximc.HOMED:
            raise self._record_fault("STALLED", "did not find its home switch")
        self._connection.send_command(b"zero")
        self._target_deg = 0.0
        self._pending_target_deg = 0.0
        self._send_move(0.0, -1.5 * self._config.backlash_deg)
        self._wait_until_settled(abort)
        self._is_position_known = True

    def connect_device(self, abort: threading.Event) -> None:
        """Reopen the port, and home the stage unless its position is still known."""
        self._close_connection()
        self._open_connection = ximc.XimcConnection(self._config.port, self._name)
        status = self._connection.read_status()
        if not status.flags & ximc.HOMED or status.flags & ximc.ALARM or status.command & ximc.RUNNING:
            self._is_position_known = False
        self._pending_target_deg = None
        self._stop_time = 0.0
        if self._is_position_known:
            self._target_deg = self.get_position_deg()
        else:
            self._run_homing(abort)

    def _close_connection(self) -> None:
        if self._open_connection:
            self._open_connection.close()
        self._open_connection = None

    def close(self) -> None:
        """Stop the stage if it responds, and close the port."""
        with contextlib.suppress(DeviceFault):
            self.stop_motion()
        self._close_connection()
