"""The thread that fuses and inspects shots, one view while the next is captured."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from unglint.core.worker_thread import WorkerThread
from unglint.files.capture import Shot
from unglint.files.manifest import Origin
from unglint.inspection.result import InspectionResult, Verdict
from unglint.runtime.messages.events import DevicesReady, InspectionFinished, RejectDetected
from unglint.runtime.messages.state import PartContext
from unglint.runtime.records.image_store import ImageStore
from unglint.runtime.records.part_images import PartImages
from unglint.runtime.station.event_sink import EventSink
from unglint.runtime.station.processor import PartProcessor, PartSession

_MAX_QUEUED_SHOT_COUNT = 8


@dataclass(frozen=True)
class PartJob:
    """A part that the workers process. Any thread may set `abort`."""

    context: PartContext
    abort: threading.Event = field(default_factory=threading.Event)
    start_time_s: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class CaptureReport:
    """The capture worker's last message about a part."""

    job: PartJob
    failures: tuple[str, ...]
    end_time_s: float


@dataclass
class _PartProgress:
    """The part in progress. Only the worker's thread uses it."""

    images: PartImages
    session: PartSession | None = None
    failures: list[str] = field(default_factory=list)


class InspectionWorker:
    """Owns the processors and their compute back end. The `submit_` methods are for other threads."""

    def __init__(
        self, processors: Mapping[int, PartProcessor], image_store: ImageStore, origin: Origin, events: EventSink
    ) -> None:
        self._processors = processors
        self._image_store = image_store
        self._origin = origin
        self._events = events
        self._queue_capacity = threading.Semaphore(_MAX_QUEUED_SHOT_COUNT)
        self._is_warmed_up = False
        self._progress: _PartProgress | None = None
        self._thread = WorkerThread("compute", events.report_error, high_priority=False)

    def submit_warm_up(self, examples: Mapping[str, Shot]) -> None:
        """Warm up every recipe once, given a test shot from each camera, and then post `DevicesReady`."""
        self._thread.submit_job(partial(self._warm_up_processors, examples))

    def submit_shot(self, job: PartJob, shot: Shot) -> None:
        """Queue a shot. It blocks while the queue is full, which bounds the memory."""
        self._queue_capacity.acquire()
        self._thread.submit_job(partial(self._inspect_shot, job, shot))

    def submit_report(self, report: CaptureReport) -> None:
        """Queue the end of a part, which posts `InspectionFinished`."""
        self._thread.submit_job(partial(self._finish_part, report))

    def shut_down(self, timeout_s: float) -> bool:
        """Finish the queued work, and return whether the thread ended in time."""
        return self._thread.shut_down(timeout_s)

    def _warm_up_processors(self, examples: Mapping[str, Shot]) -> None:
        if not self._is_warmed_up:
            for processor in self._processors.values():
                for camera in processor.cameras:
                    processor.warm_up(examples[camera])
            self._is_warmed_up = True
        self._events.post_event(DevicesReady())

    def _get_progress(self) -> _PartProgress:
        if self._progress is None:
            self._progress = _PartProgress(self._image_store.create_part_images(self._origin))
        return self._progress

    def _get_session(self, job: PartJob, progress: _PartProgress) -> PartSession:
        if progress.session is None:
            progress.session = self._processors[job.context.recipe].begin_part(progress.images.add_view_image)
        return progress.session

    def _inspect_shot(self, job: PartJob, shot: Shot) -> None:
        progress = self._get_progress()
        try:
            progress.images.add_shot(shot)
            if reject := self._get_session(job, progress).add_shot(shot):
                self._events.post_event(RejectDetected(job.context.serial, reject))
        except Exception as error:
            progress.failures.append(self._events.report_error(error))
            job.abort.set()
        finally:
            self._queue_capacity.release()

    def _finish_part(self, report: CaptureReport) -> None:
        job = report.job
        progress = self._get_progress()
        self._progress = None
        try:
            result = self._get_session(job, progress).build_result(*progress.failures, *report.failures)
            durations_ms = {
                "capture_ms": round(1000 * (report.end_time_s - job.start_time_s), 1),
                "inspect_ms": round(1000 * (time.monotonic() - report.end_time_s), 1),
            }
            result = replace(result, details=progress.images.get_details() | durations_ms)
        except Exception as error:
            result = InspectionResult(Verdict.NO_DECISION, self._events.report_error(error))
        self._events.post_event(InspectionFinished(job.context.serial, result))
        self._image_store.store_images(job.context.serial, result.verdict is Verdict.ACCEPT, progress.images)
