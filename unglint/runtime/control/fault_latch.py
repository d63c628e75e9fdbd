"""The error that the station shows, and whether it waits for Clear Error."""

from unglint.runtime.messages.codes import ErrorCode

RECONNECT_INTERVAL_S = 2.0


class FaultLatch:
    """Selects one of several simultaneous faults.

    Attributes:
        code: The error code. It stays while the devices recover.
        message: Its cause.
    """

    def __init__(self) -> None:
        self.code = ErrorCode.NONE
        self.message = ""
        self._is_latched = False
        self._reconnect_time = 0.0

    def raise_fault(self, code: ErrorCode, message: str, now_s: float, is_capturing: bool) -> bool:
        """Record a fault, and return whether it changes the error that is shown."""
        # A device's later errors mostly follow from its first, so they do not replace a latched error.
        is_shown = not (self._is_latched and code.is_device_fault)
        has_changed = is_shown and (code, message) != (self.code, self.message)
        if is_shown:
            self.code = code
            self.message = message
        # A camera that disconnects between parts has cost no part, and is reconnected without Clear Error.
        if code is not ErrorCode.CAMERA_MISSING or is_capturing:
            self._is_latched = True
        self._reconnect_time = now_s + RECONNECT_INTERVAL_S
        return has_changed

    def is_reconnection_due(self, now_s: float) -> bool:
        """Return whether a fault that is not latched should be retried now."""
        return not self._is_latched and now_s > self._reconnect_time

    def release_latch(self) -> None:
        """Handle Clear Error."""
        self._is_latched = False

    def reset_error(self) -> None:
        """Remove the error once the devices have recovered."""
        self.code = ErrorCode.NONE
        self.message = ""
