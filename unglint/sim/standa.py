"""A Standa 8SMC controller and its stage on a pseudo-terminal, with fault injection."""

import os
import select
import struct
import threading
import time
import tty
from pathlib import Path

from unglint.runtime.devices import ximc

_PAYLOAD_LAYOUTS = {b"move": ximc.MOVE, b"smov": ximc.MOVE_SETTINGS}
_COMMAND_CODES = {b"move": 1, b"stop": 5, b"home": 6, b"sstp": 8}
_ENGINE_SETTINGS = ximc.ENGINE_SETTINGS.pack(1200, 180, 1000, 0, 0, 193, 9, 20)  # mode 9 is 1/256 of a step


def _get_request_size(buffer: bytes) -> int:
    """Return the size of the first request: a zero byte, or a command with its payload and CRC if it has one."""
    if buffer[0] == 0:
        return 1
    layout = _PAYLOAD_LAYOUTS.get(buffer[:4])
    return 4 if layout is None else 4 + layout.size + 2


class SimulatedStandaController:
    """A controller on `port`. `stalled`, `overheated`, `unresponsive` and `corrupt_reply_count` inject faults."""

    def __init__(self, steps_per_deg: float = 80, backlash_deg: float = 2.4, start_deg: float = 13.0) -> None:
        self.stalled = False
        self.overheated = False
        self.unresponsive = False
        self.corrupt_reply_count = 0
        self.received_commands: list[tuple[bytes, bytes]] = []
        """The last 100 commands other than `gets`, with their payloads."""
        self._steps_per_deg = steps_per_deg
        self._backlash_deg = backlash_deg
        # Steps are counted from the home switch. The controller reports `_motor_steps - _zero_steps`.
        self._motor_steps = start_deg * steps_per_deg
        self._target_steps = self._motor_steps
        self._zero_steps = self._motor_steps
        self._stage_deg = start_deg
        self._update_time = time.monotonic()
        self._command_code = 0
        self._flags = 0
        self._move_settings = ximc.MOVE_SETTINGS.pack(500, 0, 2000, 4000, 50, 0, 0)
        self._lock = threading.Lock()
        self._is_closing = threading.Event()
        self._controller_fd, self._terminal_fd = os.openpty()
        tty.setraw(self._terminal_fd)
        self.port = Path(os.ttyname(self._terminal_fd))
        self._thread = threading.Thread(target=self._serve_requests, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop the thread, and close the pseudo-terminal."""
        self._is_closing.set()
        self._thread.join()
        os.close(self._controller_fd)
        os.close(self._terminal_fd)

    @property
    def is_moving(self) -> bool:
        """Whether the motor was away from its target at the last update."""
        return self._target_steps != self._motor_steps

    def _advance_motion(self) -> None:
        now = time.monotonic()
        if self.overheated:
            self._flags |= ximc.ALARM
            self._target_steps = self._motor_steps
        steps_per_s = 0 if self.stalled else ximc.MOVE_SETTINGS.unpack(self._move_settings)[0]
        max_steps = (now - self._update_time) * steps_per_s
        self._motor_steps = min(max(self._target_steps, self._motor_steps - max_steps), self._motor_steps + max_steps)
        self._update_time = now
        # The stage follows the motor forwards immediately, and backwards only after the backlash.
        motor_deg = self._motor_steps / self._steps_per_deg
        self._stage_deg = min(max(self._stage_deg, motor_deg), motor_deg + self._backlash_deg)
        if self._command_code == _COMMAND_CODES[b"home"] and self._motor_steps == 0:
            self._flags |= ximc.HOMED

    def get_position_deg(self) -> float:
        """Return the actual angle of the stage, including the backlash."""
        with self._lock:
            self._advance_motion()
            return self._stage_deg

    def power_cycle(self) -> None:
        """Restart the controller, which stops the motor and resets the counter and the flags."""
        with self._lock:
            self._advance_motion()
            self._target_steps = self._motor_steps
            self._zero_steps = self._motor_steps
            self._command_code = 0
            self._flags = 0

    def _pack_status(self) -> bytes:
        steps, microsteps = divmod(round((self._motor_steps - self._zero_steps) * 256), 256)
        command_state = self._command_code | ximc.RUNNING if self.is_moving else self._command_code
        states = (self.is_moving, command_state, 3, 0, 0x33)
        return ximc.STATUS.pack(*states, steps, microsteps, 0, 0, 0, 0, 1200, 0, 500, 250, self._flags, 0, 0)

    def _execute_command(self, command: bytes, payload: bytes) -> bytes | None:
        """Return the reply's payload, or None for an unknown command."""
        self._advance_motion()
        self._command_code = _COMMAND_CODES.get(command, self._command_code)
        if command == b"move":
            steps, microsteps = ximc.MOVE.unpack(payload)
            self._target_steps = self._zero_steps + steps + microsteps / 256
        elif command == b"home":
            self._target_steps = 0.0
        elif command == b"sstp":
            self._target_steps = self._motor_steps
        elif command == b"stop":
            self._target_steps = self._motor_steps
            self._flags &= ~ximc.ALARM
        elif command == b"zero":
            self._zero_steps = self._motor_steps
        elif command == b"smov":
            self._move_settings = payload
        else:
            query_replies = {
                b"gets": self._pack_status(),
                b"gmov": self._move_settings,
                b"geng": _ENGINE_SETTINGS,
                b"gser": struct.pack("<I", 1),
            }
            return query_replies.get(command)
        return b""

    def _handle_request(self, command: bytes, payload_with_crc: bytes) -> bytes:
        payload = payload_with_crc[:-2]
        if ximc.append_crc(payload) != payload_with_crc:
            return b"errd"
        if command != b"gets":
            self.received_commands = [*self.received_commands[-99:], (command, payload)]
        with self._lock:
            reply_payload = self._execute_command(command, payload)
        reply = b"errc" if reply_payload is None else command + ximc.append_crc(reply_payload)
        if self.corrupt_reply_count:
            self.corrupt_reply_count -= 1
            return reply[:-1] + bytes([reply[-1] ^ 0x10])
        return reply

    def _serve_requests(self) -> None:
        buffer = b""
        while not self._is_closing.is_set():
            if select.select([self._controller_fd], [], [], 0.02)[0]:
                buffer += os.read(self._controller_fd, 4096)
            if self.unresponsive:
                buffer = b""
            while buffer and len(buffer) >= (size := _get_request_size(buffer)):
                os.write(self._controller_fd, b"\0" if size == 1 else self._handle_request(buffer[:4], buffer[4:size]))
                buffer = buffer[size:]
