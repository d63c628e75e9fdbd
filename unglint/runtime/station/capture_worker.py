"""The thread that owns the devices: it homes, moves and exposes."""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial

from unglint.core.errors import InputError
from unglint.core.worker_thread import WorkerThread
from unglint.files.capture import Frame
from unglint.runtime.acquisition import sequence
from unglint.runtime.devices.protocols import CaptureAbortedError, Devices, FrameRequest
from unglint.runtime.messages.events import CaptureFinished
from unglint.runtime.messages.requests import RequestRejectedError
from unglint.runtime.station.event_sink import EventSink
from unglint.runtime.station.inspection_worker import CaptureReport, InspectionWorker, PartJob
from unglint.runtime.station.processor import PartProcessor


class CaptureWorker:
    """Runs one device operation at a time. The `submit_` methods are for the event loop, and never block."""

    def __init__(
        self,
        devices: Devices,
        processors: Mapping[int, PartProcessor],
        inspection_worker: InspectionWorker,
        events: EventSink,
    ) -> None:
        self._devices = devices
        self._processors = processors
        self._inspection_worker = inspection_worker
        self._events = events
        self._is_stopping = threading.Event()
        self._thread = WorkerThread("capture", events.report_error)

    def submit_recovery(self) -> None:
        """Connect and home the devices, and pass their test shots to the inspection worker."""
        self._thread.submit_job(self._recover_devices)

    def submit_health_check(self) -> None:
        """Check every device, unless a check is already queued."""
        self._thread.submit_unique_job(self._check_devices)

    def submit_part(self, job: PartJob) -> None:
        """Capture a part. It always ends with `CaptureFinished`, and a report to the inspection worker."""
        self._thread.submit_job(partial(self._capture_part, job))

    def submit_preview(self, camera: str, exposure_s: float | None, lamps: tuple[str, ...]) -> "Future[Frame]":
        """Take one frame without moving anything. A failure sets `RequestRejectedError` on the future."""
        future: Future[Frame] = Future()
        self._thread.submit_job(partial(self._run_preview, camera, exposure_s, lamps, future))
        return future

    def shut_down(self, timeout_s: float) -> bool:
        """Interrupt any homing, finish the queued work, and return whether the thread ended in time."""
        self._is_stopping.set()
        return self._thread.shut_down(timeout_s)

    def _recover_devices(self) -> None:
        try:
            examples = sequence.initialise_devices(self._devices, self._is_stopping)
        except CaptureAbortedError:
            return
        self._inspection_worker.submit_warm_up(examples)

    def _check_devices(self) -> None:
        for camera in self._devices.cameras.values():
            camera.check_health()
        for axis in self._devices.axes.values():
            axis.check_health()

    def _capture_preview(self, camera: str, exposure_s: float | None, lamps: tuple[str, ...]) -> Frame:
        self._devices.switch_lamps(lamps)
        try:
            time.sleep(max((self._devices.lamps[lamp].settle_ms for lamp in lamps), default=0) / 1000)
            requests = {camera: FrameRequest(exposure_s=exposure_s)}
            return sequence.expose_cameras(self._devices, requests, self._is_stopping)[camera]
        finally:
            self._devices.switch_lamps(())

    def _run_preview(
        self, camera: str, exposure_s: float | None, lamps: tuple[str, ...], future: "Future[Frame]"
    ) -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(self._capture_preview(camera, exposure_s, lamps))
        except Exception as error:  # the page shows it; a part would meet the same fault, and report it
            future.set_exception(RequestRejectedError(f"No live view: {error}."))

    def _capture_part(self, job: PartJob) -> None:
        processor = self._processors[job.context.recipe]
        sources: list[str] = []
        failures: list[str] = []
        try:
            sources = [self._devices.cameras[camera].begin_part(job.context.part_id) for camera in processor.cameras]
            for shot in sequence.acquire_shots(processor.recipe, self._devices, job.abort):
                self._inspection_worker.submit_shot(job, shot)
        except CaptureAbortedError:
            failures.append("the cycle was aborted")
        except InputError as error:  # such as a replayed file that is damaged: it concerns only this part
            failures.append(str(error))
        except Exception as error:
            failures.append(self._events.report_error(error))
        try:
            failures += map(self._events.report_error, sequence.stop_devices(self._devices))
        except Exception as error:
            failures.append(self._events.report_error(error))
        report = CaptureReport(job, tuple(failures), time.monotonic())
        self._events.post_event(CaptureFinished(job.context.serial, ", ".join(dict.fromkeys(filter(None, sources)))))
        self._inspection_worker.submit_report(report)
