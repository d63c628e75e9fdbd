"""The live station: its start, its event loop, which never blocks, and its stop."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any, TypeVar

import structlog

from unglint.core.errors import Fault, InputError
from unglint.files.capture import Frame
from unglint.runtime.config import StationConfig
from unglint.runtime.control.controller import Controller
from unglint.runtime.devices.protocols import Devices
from unglint.runtime.messages.events import RequestReceived, StopRequested, TimerElapsed
from unglint.runtime.messages.notifications import StationSubscriber
from unglint.runtime.messages.requests import Actor, Request, RequestRejectedError
from unglint.runtime.messages.station_api import StationDescription, StationSnapshot
from unglint.runtime.plc.transport import PlcTransport
from unglint.runtime.records.image_store import ImageStore
from unglint.runtime.records.writer import RecordWriter
from unglint.runtime.station.dispatcher import INITIAL_SNAPSHOT, EventDispatcher
from unglint.runtime.station.publisher import NotificationPublisher
from unglint.runtime.station.recipes import LoadedRecipe, restore_archive
from unglint.runtime.station.shutdown import report_storage_fault, save_remaining_records
from unglint.runtime.station.systemd import notify_systemd

log = structlog.get_logger()
Result = TypeVar("Result")
_TIMER_INTERVAL_S = 0.02
_HEALTH_CHECK_INTERVAL_S = 1.0
_SHUTDOWN_TIMEOUT_S = 60.0
_FORCED_SHUTDOWN_TIMEOUT_S = 0.2


class WorkerTimeoutError(Fault):
    """A thread is hung, so the process must exit without waiting for it."""


class Station:
    """One station, which runs once. It implements `StationApi`."""

    def __init__(
        self,
        config: StationConfig,
        devices: Devices,
        recipes: Mapping[int, LoadedRecipe],
        transport: PlcTransport,
        backend_description: str = "CPU",
    ) -> None:
        plc = config.plc
        if devices.origin != "camera" and (plc.serial_port or not plc.host.is_loopback) and not plc.allow_simulated:
            raise InputError(
                f"The frames are {devices.origin}, and a real PLC could be at {plc.address}. "
                "Set allow_simulated = true under [plc] if that is intended."
            )
        self.config = config
        self.devices = devices
        self.recipes = recipes
        self.description = StationDescription(
            config,
            devices.origin,
            {number: loaded_recipe.processor.recipe for number, loaded_recipe in recipes.items()},
            {number: loaded_recipe.provenance for number, loaded_recipe in recipes.items()},
        )
        self._transport = transport
        self._backend_description = backend_description
        self._publisher = NotificationPublisher()
        self._dispatcher: EventDispatcher | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def add_subscriber(self, subscriber: StationSubscriber) -> None:
        """Register a subscriber, before `run_event_loop`."""
        self._publisher.add_subscriber(subscriber)

    # --- For any thread ---

    def get_snapshot(self) -> StationSnapshot:
        """Return the latest state, without waiting."""
        return self._dispatcher.snapshot if self._dispatcher else INITIAL_SNAPSHOT

    def request_stop(self) -> None:
        """Abort a part that is still being captured, finish the others, and return from `run_event_loop`."""
        if self._dispatcher:
            self._dispatcher.events.post_event(StopRequested())

    async def _run_on_loop(self, operation: Callable[[EventDispatcher], Coroutine[Any, Any, Result]]) -> Result:
        if self._loop is None or self._dispatcher is None:
            raise RequestRejectedError("The station is not running.")
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(operation(self._dispatcher), self._loop))

    async def submit_request(self, request: Request, actor: Actor) -> None:
        """Perform a manual action. Raises `RequestRejectedError` if it is not allowed now."""

        async def dispatch_request(dispatcher: EventDispatcher) -> None:
            dispatcher.dispatch_event(RequestReceived(request, actor))

        await self._run_on_loop(dispatch_request)

    async def capture_preview(self, camera: str, exposure_s: float | None) -> Frame:
        """Take one frame under the active recipe's lamps. Raises `RequestRejectedError` if it cannot."""

        async def request_frame(dispatcher: EventDispatcher) -> Frame:
            dispatcher.controller.require_manual_mode()
            lamps = self.description.get_recipe(dispatcher.snapshot.status.recipe).get_camera_settings(camera).lamps
            return await asyncio.wrap_future(dispatcher.capture_worker.submit_preview(camera, exposure_s, lamps))

        return await self._run_on_loop(request_frame)

    # --- The event loop ---

    def _create_dispatcher(self, writer: RecordWriter) -> EventDispatcher:
        config = self.config
        controller = Controller(
            writer.load_state(),
            {number: loaded_recipe.create_summary() for number, loaded_recipe in self.recipes.items()},
            config.plc.heartbeat_timeout_s,
            config.challenge,
            is_simulated=self.devices.origin != "camera",
        )
        return EventDispatcher(
            controller,
            self.devices,
            {number: loaded_recipe.processor for number, loaded_recipe in self.recipes.items()},
            writer,
            ImageStore(config.data, config.storage),
            self._publisher,
            self._backend_description,
        )

    async def _run_timers(self, dispatcher: EventDispatcher) -> None:
        controller = dispatcher.controller
        next_check_time_s = 0.0
        while not controller.is_finished:
            dispatcher.dispatch_event(TimerElapsed())
            if time.monotonic() > next_check_time_s:
                next_check_time_s = time.monotonic() + _HEALTH_CHECK_INTERVAL_S
                message = " ".join(controller.error_message.split())
                notify_systemd(f"WATCHDOG=1\nSTATUS={controller.state.name} {message}")
                dispatcher.submit_health_checks()
            await asyncio.sleep(_TIMER_INTERVAL_S)
        notify_systemd("STOPPING=1")

    async def _shut_down(self, dispatcher: EventDispatcher, writer: RecordWriter) -> bool:
        """Stop the link and the workers, and return whether every worker ended."""
        self._loop = None
        await self._transport.close()
        timeout_s = _FORCED_SHUTDOWN_TIMEOUT_S if dispatcher.controller.worker_timed_out else _SHUTDOWN_TIMEOUT_S
        have_workers_ended = await asyncio.to_thread(dispatcher.shut_down_workers, timeout_s)
        if have_workers_ended:
            save_remaining_records(dispatcher.controller, writer)
            await asyncio.to_thread(self._publisher.close)
            self.devices.close()
            writer.close()
        return have_workers_ended

    async def run_event_loop(self, on_listening: Callable[[int], None] = lambda port: None) -> None:
        """Serve the PLC until `request_stop`.

        Args:
            on_listening: Called with the transport's TCP port, or 0, once the records are open.

        Raises:
            WorkerTimeoutError: If a worker is hung.
            Fault: If the station cannot start, or stops during a storage fault.
        """
        config = self.config
        writer = RecordWriter(config.data, partial(restore_archive, config, self.devices, self.recipes.values()))
        dispatcher = self._create_dispatcher(writer)
        self._dispatcher = dispatcher
        self._loop = asyncio.get_running_loop()
        try:
            settings = config.model_dump(mode="json", by_alias=True, exclude={"screen": {"token"}})
            writer.log_startup(settings, self.description.provenances)
            port = await self._transport.start_transport(dispatcher)
            dispatcher.dispatch_event(TimerElapsed())
            on_listening(port)
            log.info("starting", modbus=config.plc.address, role=config.plc.role, frames=self.devices.origin)
            await self._run_timers(dispatcher)
        finally:
            have_workers_ended = await self._shut_down(dispatcher, writer)
        write_buffer = dispatcher.controller.write_buffer
        storage_message = report_storage_fault(write_buffer, writer, config.data) if write_buffer.error else ""
        if dispatcher.controller.worker_timed_out or not have_workers_ended:
            message = "A camera, an axis, the disk or the detector hung, so the station has stopped. Start it again."
            raise WorkerTimeoutError(f"{message} {storage_message}".strip())
        log.info("stopped")
        if storage_message:
            raise Fault(storage_message)
