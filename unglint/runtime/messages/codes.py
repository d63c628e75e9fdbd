"""The numbers that the PLC reads for the station's state and errors."""

from enum import IntEnum

from unglint.core.errors import Fault


class StationState(IntEnum):
    """Register 102. The names are public: they appear in the log, in `/health` and in `unglint plc`."""

    STARTING = 1
    IDLE = 2
    CAPTURING = 3
    FAULT = 4
    RECOVERING = 5
    STOPPING = 6


class ErrorCode(IntEnum):
    """Register 103. The names are public, like those of `StationState`."""

    NONE = 0
    UNKNOWN_RECIPE = 1
    RECORD_NOT_WRITTEN = 2
    CHALLENGE_FAILED = 3
    INSPECTION_FAILED = 4
    WORKER_HUNG = 5
    CAMERA_FAILED = 10
    CAMERA_BUFFERS_FAILED = 11
    CAMERA_MISSING = 12
    CAMERA_STALE_FRAME = 13
    CAMERA_NO_FRAME = 14
    CAMERA_WRONG_EXPOSURE = 15
    ROTATOR_SILENT = 20
    ROTATOR_STALLED = 21
    ROTATOR_ALARM = 22
    ROTATOR_BAD_CRC = 23
    TURNTABLE_SILENT = 30
    TURNTABLE_STALLED = 31
    TURNTABLE_ALARM = 32
    TURNTABLE_BAD_CRC = 33
    TURNTABLE_NEVER_ARRIVED = 34
    TURNTABLE_LEFT_EARLY = 35

    @property
    def is_device_fault(self) -> bool:
        """Whether a camera or an axis is the cause."""
        return self.name.startswith(("CAMERA_", "ROTATOR_", "TURNTABLE_"))

    @property
    def remedy(self) -> str:
        """What to do about the error. The two axes have common remedies, keyed without the axis name."""
        return _REMEDIES[self.name if self.name in _REMEDIES else self.name.partition("_")[2]]


_REMEDIES = {
    "NONE": "",
    "UNKNOWN_RECIPE": "The requested recipe, or else the last active one, has no file. Ask for another.",
    "RECORD_NOT_WRITTEN": "Free space on the data disk, make it writable, and close programs that lock the database.",
    "CHALLENGE_FAILED": (
        "Hold the parts that `unglint records suspects` lists. Check the lamp, lens and focus, and repeat the check."
    ),
    "INSPECTION_FAILED": "Read the log for the cause, and run `unglint doctor`.",
    "WORKER_HUNG": "The station exits, and systemd starts it again. If it recurs, read the log.",
    "CAMERA_FAILED": "Check the camera's settings against the log, and that no other program holds it.",
    "CAMERA_BUFFERS_FAILED": "Check the cable; for USB raise usbfs_memory_mb, and for GigE use a network of its own.",
    "CAMERA_MISSING": "Check the camera's cable, power and serial number.",
    "CAMERA_STALE_FRAME": "Power the camera off and on, and check that nothing else triggers it.",
    "CAMERA_NO_FRAME": "Check the camera's cable, and the wiring and timing of a hardware trigger.",
    "CAMERA_WRONG_EXPOSURE": "Give exposures that the camera can take.",
    "SILENT": "Check the controller's power and USB cable, and the group dialout.",
    "STALLED": "Free the stage, or lower its speed. It homes when the error is cleared.",
    "ALARM": "Check the controller's supply, temperature and motor cable. It homes when the error is cleared.",
    "BAD_CRC": "Replace the USB cable, or route it away from drives.",
    "TURNTABLE_NEVER_ARRIVED": "Check the table, and that the PLC copies Move ID to Move Done on arrival.",
    "TURNTABLE_LEFT_EARLY": "Keep the table still, and Move Done unchanged, until Move ID changes.",
}


def get_axis_error_code(axis: str, fault_name: str) -> ErrorCode:
    """Return the code of a fault, such as "STALLED", of the axis "rotator" or "turntable"."""
    return ErrorCode[f"{axis.upper()}_{fault_name}"]


class DeviceFault(Fault):
    """A camera or an axis failed, with the error code that the PLC reads."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code
