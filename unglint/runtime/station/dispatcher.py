"""Connects the controller to the clock, the workers, the log and the PLC transport."""

import gc
import time
from collections.abc import Mapping
from dataclasses import replace

import structlog

from unglint.runtime.control.controller import Controller
from unglint.runtime.devices.protocols import Devices
from unglint.runtime.messages.codes import StationState
from unglint.runtime.messages.effects import AbortCapture, Effect, RecoverDevices, SaveState, StartCapture
from unglint.runtime.messages.events import CommandReceived, DevicesReady, Event, InspectionFinished, Timestamps
from unglint.runtime.messages.notifications import StatusChanged
from unglint.runtime.messages.registers import CommandBlock, StatusBit, StatusBlock
from unglint.runtime.messages.state import LogEntry
from unglint.runtime.messages.station_api import StationSnapshot
from unglint.runtime.records.image_store import ImageStore
from unglint.runtime.records.writer import RecordWriter
from unglint.runtime.station.capture_worker import CaptureWorker
from unglint.runtime.station.event_sink import EventSink
from unglint.runtime.station.inspection_worker import InspectionWorker, PartJob
from unglint.runtime.station.processor import PartProcessor
from unglint.runtime.station.publisher import NotificationPublisher
from unglint.runtime.station.storage_worker import StorageWorker
from unglint.runtime.station.systemd import notify_systemd

log = structlog.get_logger()
INITIAL_SNAPSHOT = StationSnapshot(StatusBlock(state=StationState.STARTING), CommandBlock(), "", 0.0)
_HEARTBEAT_INTERVAL_S = 0.1
_WARNING_EVENTS = frozenset({"fault", "plc_lost", "trigger_missed", "challenge_failed"})


class EventDispatcher:
    """The station's `PlcEndpoint`. Only the event loop calls its methods; any thread may read `snapshot`."""

    def __init__(
        self,
        controller: Controller,
        devices: Devices,
        processors: Mapping[int, PartProcessor],
        writer: RecordWriter,
        image_store: ImageStore,
        publisher: NotificationPublisher,
        backend_description: str,
    ) -> None:
        self.controller = controller
        self.snapshot = INITIAL_SNAPSHOT
        self.events = EventSink(self.dispatch_event)
        self._inspection_worker = InspectionWorker(processors, image_store, devices.origin, self.events)
        self.capture_worker = CaptureWorker(devices, processors, self._inspection_worker, self.events)
        self._storage_worker = StorageWorker(writer, self.events, publisher)
        self._image_store = image_store
        self._plc_turntable = devices.plc_turntable
        self._publisher = publisher
        self._backend_description = backend_description
        self._jobs: dict[int, PartJob] = {}
        self._published_values: tuple[object, ...] = ()
        self._has_announced_ready = False

    def get_status_block(self) -> StatusBlock:
        """Return the controller's status, with the heartbeat and the PLC turntable's move."""
        heartbeat = int(self.snapshot.taken_at / _HEARTBEAT_INTERVAL_S) % 65536
        status = replace(self.controller.status, heartbeat=heartbeat)
        # A move is shown only once the PLC can see that the part is not free.
        if self._plc_turntable is None or status.bits & StatusBit.PART_FREE:
            return status
        move_id, move_target_cdeg = self._plc_turntable.move_request
        return replace(status, move_id=move_id, move_target_cdeg=move_target_cdeg)

    def submit_command_block(self, command: CommandBlock, control_word_written: bool) -> None:
        """Process a write by the PLC."""
        self.dispatch_event(CommandReceived(command, control_word_written))
        if self._plc_turntable:
            self._plc_turntable.receive_move_done(command.move_done)

    def dispatch_event(self, event: Event) -> None:
        """Pass `event` to the controller, start its effects, and update the snapshot."""
        controller = self.controller
        now = Timestamps(time.monotonic(), time.time())
        for effect in controller.handle_event(event, now):
            self._perform_effect(effect)
        self.snapshot = StationSnapshot(
            self.get_status_block(),
            controller.command,
            controller.error_message,
            now.monotonic_s,
            controller.accept_inhibit,
        )
        values = controller.status, controller.error_message, self.snapshot.accept_inhibit
        if values != self._published_values:
            self._published_values = values
            self._publisher.publish_notification(StatusChanged(self.snapshot))
        if isinstance(event, InspectionFinished):
            del self._jobs[event.serial]
        elif isinstance(event, DevicesReady) and not self._has_announced_ready:
            self._announce_ready()

    def _announce_ready(self) -> None:
        self._has_announced_ready = True
        gc.freeze()  # otherwise each full collection would traverse all of Numba, and block the loop for 50 ms
        log.info("ready", backend=self._backend_description)
        notify_systemd("READY=1")

    def _perform_effect(self, effect: Effect) -> None:
        match effect:
            case StartCapture(context):
                self._jobs[context.serial] = PartJob(context)
                self.capture_worker.submit_part(self._jobs[context.serial])
            case AbortCapture(serial):
                if job := self._jobs.get(serial):
                    job.abort.set()
            case SaveState():
                self._storage_worker.submit_save(effect)
            case RecoverDevices():
                self.capture_worker.submit_recovery()
            case LogEntry(name, details):
                write_log = log.warning if name in _WARNING_EVENTS else log.info
                write_log(name, **details)

    def submit_health_checks(self) -> None:
        """Check the database, and the devices if they are idle."""
        self._storage_worker.submit_health_check()
        if self.controller.state is StationState.IDLE:
            self.capture_worker.submit_health_check()

    def shut_down_workers(self, timeout_s: float) -> bool:
        """Wait for each worker in turn, and return whether all ended. It blocks, so call it off the event loop."""
        workers = self.capture_worker, self._inspection_worker, self._storage_worker, self._image_store
        has_ended = [worker.shut_down(timeout_s) for worker in workers]
        return all(has_ended)
