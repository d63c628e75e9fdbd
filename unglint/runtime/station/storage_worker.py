"""The thread that writes the records."""

from functools import partial

from unglint.core.errors import describe_error
from unglint.core.worker_thread import WorkerThread, log_unexpected_error
from unglint.runtime.messages.effects import SaveOutcome, SaveState
from unglint.runtime.messages.events import SaveFinished, StorageFailed
from unglint.runtime.messages.notifications import PartRecorded
from unglint.runtime.records.writer import RecordWriter
from unglint.runtime.station.event_sink import EventSink
from unglint.runtime.station.publisher import NotificationPublisher


class StorageWorker:
    """Owns the record writer. The `submit_` methods are for the event loop, and never block."""

    def __init__(self, writer: RecordWriter, events: EventSink, publisher: NotificationPublisher) -> None:
        self._writer = writer
        self._events = events
        self._publisher = publisher
        self._thread = WorkerThread("disk", events.report_error)

    def submit_save(self, save: SaveState) -> None:
        """Write `save`. It always ends with `SaveFinished`."""
        self._thread.submit_job(partial(self._save_state, save))

    def submit_health_check(self) -> None:
        """Check that the database's files are still in place, unless a check is already queued."""
        self._thread.submit_unique_job(self._check_database)

    def shut_down(self, timeout_s: float) -> bool:
        """Finish the queued work, and return whether the thread ended in time."""
        return self._thread.shut_down(timeout_s)

    def _save_state(self, save: SaveState) -> None:
        try:
            outcome = self._writer.save_state(save)
        except Exception as error:
            log_unexpected_error(error)
            outcome = SaveOutcome(f"the record could not be written: {describe_error(error)}")
        self._events.post_event(SaveFinished(outcome))
        if outcome.error is None:
            for record in save.records:
                self._publisher.publish_notification(PartRecorded(record.context.serial))

    def _check_database(self) -> None:
        if message := self._writer.check_health():
            self._events.post_event(StorageFailed(message))
