"""How a worker thread reports to the event loop."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from unglint.core.errors import InputError, describe_error
from unglint.core.worker_thread import log_unexpected_error
from unglint.runtime.messages.codes import DeviceFault, ErrorCode
from unglint.runtime.messages.events import Event, FaultRaised


class EventSink:
    """Passes events from any thread to a handler on the running event loop, in order."""

    def __init__(self, handle_event: Callable[[Event], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._handle_event = handle_event

    def post_event(self, event: Event) -> None:
        """Queue `event`, without waiting."""
        with suppress(RuntimeError):  # a hung worker may wake after the loop has closed
            self._loop.call_soon_threadsafe(self._handle_event, event)

    def report_error(self, error: Exception) -> str:
        """Raise a station fault for an exception of a driver, a model or a worker, and return its message."""
        if not isinstance(error, DeviceFault | InputError):
            log_unexpected_error(error)
        message = describe_error(error)
        code = error.code if isinstance(error, DeviceFault) else ErrorCode.INSPECTION_FAILED
        self.post_event(FaultRaised(code, message))
        return message
