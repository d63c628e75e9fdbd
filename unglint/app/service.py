"""A station as the main job of a process: signal handlers, thread priorities and the operator's screen."""

import asyncio
import faulthandler
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import structlog

from unglint.app.device_factory import create_devices
from unglint.app.logging_setup import configure_logging
from unglint.app.station_factory import create_station, subscribe_telemetry
from unglint.core.worker_thread import lower_thread_priority
from unglint.kernels.backend import open_backend
from unglint.runtime.config import load_config
from unglint.runtime.station.event_loop import Station, WorkerTimeoutError

_GIL_SWITCH_INTERVAL_S = 0.0005  # a trigger passes between threads several times, and each must wait for the GIL


def _lower_library_thread_priorities() -> None:
    """Lower the priority of the thread pools that loading the models has started."""
    for task_directory in Path("/proc/self/task").glob("*"):
        thread_id = int(task_directory.name)
        if thread_id != os.getpid():
            lower_thread_priority(thread_id)


def _log_fatal_error(error: Exception) -> None:
    structlog.get_logger().critical("exiting", error=str(error))


def serve_station(station: Station, report_fatal_error: Callable[[Exception], None] = _log_fatal_error) -> None:
    """Run `station`, its telemetry and its screen until SIGTERM or SIGINT. Call it from the main thread.

    If a worker exceeds its deadline, the process calls `report_fatal_error` and exits at once with status 1.
    """
    faulthandler.enable()  # so that the watchdog's SIGABRT logs the stack of each thread
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL_S)
    _lower_library_thread_priorities()
    telemetry = subscribe_telemetry(station)
    with ExitStack() as stack:
        web_server = None
        if station.config.screen.enabled:
            from unglint.runtime.web.server import WebServer

            web_server = stack.enter_context(closing(WebServer(station, telemetry)))

        def handle_started(_port: int) -> None:
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(signal_number, station.request_stop)
            if web_server:
                web_server.start_serving()
                structlog.get_logger().info("screen", address=web_server.address)

        try:
            asyncio.run(station.run_event_loop(handle_started))
        except WorkerTimeoutError as error:
            faulthandler.dump_traceback()
            report_fatal_error(error)
            os._exit(1)  # a normal exit would wait for the library call in which the thread is blocked


def run_service(station_file: Path, report_fatal_error: Callable[[Exception], None]) -> None:
    """Create the station that `station_file` describes, and pass it to `serve_station`."""
    config = load_config(station_file)
    configure_logging()
    with closing(open_backend(config.backend)) as backend:
        serve_station(create_station(config, create_devices(config), backend), report_fatal_error)
