"""The subscriber that maintains the metrics, the alarms and the recent parts."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import structlog

from unglint.runtime.messages.codes import StationState
from unglint.runtime.messages.notifications import Notification, PartRecorded
from unglint.runtime.messages.registers import StatusBit, StatusBlock
from unglint.runtime.messages.station_api import StationDescription, StationSnapshot
from unglint.runtime.records.part_record import PartRecord
from unglint.runtime.records.reader import RecordReader, RecordsUnavailableError, open_records
from unglint.runtime.telemetry.alarms import detect_alarms
from unglint.runtime.telemetry.feed import RecordFeed
from unglint.runtime.telemetry.metrics import StationMetrics
from unglint.runtime.telemetry.trends import MetricValues, PartSummary

log = structlog.get_logger()
_RETRY_INTERVAL_S = 0.5
_LAG_MESSAGE = "The latest records have not been read yet. If this lasts, check the disk and the station's log."


@dataclass(frozen=True)
class TelemetrySnapshot:
    """The recent parts and the alarms at one moment. Its members are never modified."""

    latest_record: PartRecord | None = None
    """The last record since the station started."""
    recent_parts: tuple[PartSummary, ...] = ()
    """The latest production parts, oldest first."""
    active_parts: tuple[PartSummary, ...] = ()
    """Those of `recent_parts` that the active recipe has judged, with its current models and calibration."""
    baseline: MetricValues = field(default_factory=dict)
    """The image metrics of the first parts judged in that way; empty until there are enough."""
    alarms: Mapping[str, str] = field(default_factory=dict)
    """Messages by alarm name."""
    records_error: str = ""
    """Why the other fields may be out of date, or empty."""


def _get_record_fields(status: StatusBlock) -> tuple[int, ...]:
    """Return the fields whose change requires reading the records, even during an inspection."""
    return status.result_id, status.recipe, status.error


def _get_progress_fields(status: StatusBlock) -> tuple[int, ...]:
    return status.acquisition_id, status.bits & StatusBit.BUSY, *_get_record_fields(status)


class StationTelemetry:
    """A `StationSubscriber` that reads the new records whenever it is notified.

    All results derive from the records, so a dropped notification loses nothing, and alarms survive a restart.

    Attributes:
        metrics: The Prometheus metrics, for any thread.
    """

    def __init__(self, description: StationDescription) -> None:
        self._description = description
        self.metrics = StationMetrics()
        self._feed = RecordFeed(self.metrics.count_part)
        self._snapshot = TelemetrySnapshot()
        self._station_snapshot: StationSnapshot | None = None
        self._retry_timer: threading.Timer | None = None
        # Readers never take the update lock, so a hung disk cannot block them.
        self._update_lock = threading.Lock()
        self._update_finished = threading.Condition()

    # --- For any thread ---

    def wait_for_snapshot(self, station_snapshot: StationSnapshot, timeout_s: float) -> TelemetrySnapshot:
        """Return a snapshot with every verdict that the station had given at `station_snapshot`.

        After `timeout_s` it returns the last snapshot, with `records_error` set.
        """
        with self._update_finished:
            if self._update_finished.wait_for(lambda: self._has_processed(station_snapshot), timeout_s):
                return self._snapshot
            return replace(self._snapshot, records_error=self._snapshot.records_error or _LAG_MESSAGE)

    def _has_processed(self, station_snapshot: StationSnapshot) -> bool:
        processed = self._station_snapshot
        if processed is None:
            return False
        if processed.taken_at >= station_snapshot.taken_at:
            return True
        # A manual trigger leaves the status as it found it, so an update in progress may hold a later verdict.
        if self._update_lock.locked():
            return False
        return _get_progress_fields(processed.status) == _get_progress_fields(station_snapshot.status)

    # --- The subscriber's thread ---

    def handle_notification(self, notification: Notification) -> None:
        """Update the metrics, the alarms and the snapshot."""
        self._run_update(notification)

    def _run_update(self, notification: Notification | None) -> None:
        """Process `notification`, or repeat a failed read if it is None."""
        try:
            with self._update_lock:
                self._apply_notification(notification)
        finally:
            with self._update_finished:
                self._update_finished.notify_all()

    def _apply_notification(self, notification: Notification | None) -> None:
        previous = self._station_snapshot
        if notification is None or isinstance(notification, PartRecorded):
            self._read_records(previous.status if previous else StatusBlock(), notification)
            return
        status = notification.snapshot.status
        # Reading at every step of an inspection would compete with it for the GIL.
        is_mid_inspection = (
            previous is not None
            and status.bits & StatusBit.BUSY
            and _get_record_fields(status) == _get_record_fields(previous.status)
        )
        if not is_mid_inspection:
            self._read_records(status)
        self._station_snapshot = notification.snapshot

    def _read_records(self, status: StatusBlock, recorded: PartRecorded | None = None) -> None:
        """Replace the snapshot. If the database is unreadable, retain the alarms and schedule a retry."""
        if self._retry_timer:
            self._retry_timer.cancel()
        try:
            with open_records(self._description.config.data) as reader:
                self._feed.read_new_records(reader)
                if recorded:
                    self._feed.confirm_new_record(recorded.serial)
                snapshot = self._create_snapshot(reader, status.recipe)
        except RecordsUnavailableError as error:
            if not self._snapshot.records_error:
                log.warning("records_not_read", error=str(error))
            self._snapshot = replace(self._snapshot, records_error=str(error))
            if status.state != StationState.STOPPING:
                self._schedule_retry()
            return
        except Exception:
            self._snapshot = replace(self._snapshot, records_error=_LAG_MESSAGE)
            raise
        for name in sorted(snapshot.alarms.keys() - self._snapshot.alarms.keys()):
            log.warning("alarm", kind=name, message=snapshot.alarms[name])
        self.metrics.set_alarms(snapshot.alarms)
        self._snapshot = snapshot

    def _schedule_retry(self) -> None:
        """Read again later: an idle station sends no notification when the database becomes readable."""
        self._retry_timer = threading.Timer(_RETRY_INTERVAL_S, self._run_update, [None])
        self._retry_timer.daemon = True
        self._retry_timer.start()

    def _select_active_parts(self, recipe_number: int) -> tuple[PartSummary, ...]:
        provenance = self._description.provenances.get(recipe_number)
        if provenance is None:
            return ()
        hashes = (provenance.recipe_sha256, provenance.model_sha256, provenance.calibration_sha256)
        parts = [part for part in self._feed.window if part.recipe == recipe_number and part.hashes == hashes]
        return tuple(part for part in parts if part.setup == parts[-1].setup)

    def _create_snapshot(self, reader: RecordReader, recipe_number: int) -> TelemetrySnapshot:
        parts = self._select_active_parts(recipe_number)
        baseline = self._feed.read_baseline(reader, parts[-1].setup) if parts else {}
        return TelemetrySnapshot(
            latest_record=self._feed.latest_record,
            recent_parts=tuple(self._feed.window),
            active_parts=parts,
            baseline=baseline,
            alarms=detect_alarms(parts, baseline, self._description.config.screen),
        )
