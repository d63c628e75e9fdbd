"""Incremental reading of the records that the station writes."""

import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from unglint.core.errors import InputError
from unglint.runtime.records.database import format_timestamp
from unglint.runtime.records.part_record import PartRecord
from unglint.runtime.records.reader import RecordReader
from unglint.runtime.telemetry.alarms import BASELINE_PART_COUNT
from unglint.runtime.telemetry.trends import MetricValues, PartSummary, compute_median_metrics, is_production_part

WINDOW_SIZE = 2000


def _contains_record(reader: RecordReader, record: PartRecord) -> bool:
    with suppress(InputError):
        stored_record = reader.get_part(record["serial"])
        return (stored_record["triggered_at"], stored_record["verdict"]) == (record["triggered_at"], record["verdict"])
    return False


class RecordFeed:
    """The most recent records. It is not thread-safe.

    Attributes:
        latest_record: The last record, if it was written since the station started.
        window: At most `WINDOW_SIZE` of the latest production parts, oldest first.
    """

    def __init__(self, count_part: Callable[[PartSummary], None]) -> None:
        """`count_part` is called once for each production part that is recorded since the station started."""
        self._count_part = count_part
        self._started_at = format_timestamp()
        self._is_loaded = False
        self._last_record: PartRecord | None = None
        self._counted_serial = 0
        self._initial_parts: dict[int, PartSummary] = {}
        self._baselines: dict[int, MetricValues] = {}
        self.latest_record: PartRecord | None = None
        self.window: deque[PartSummary] = deque(maxlen=WINDOW_SIZE)

    def read_new_records(self, reader: RecordReader) -> None:
        """Append the records after the last one read. If the database has been replaced, reload the window."""
        if self._last_record and _contains_record(reader, self._last_record):
            for record in reader.list_parts_after(self._last_record["serial"], sys.maxsize):
                self._append_record(record, is_since_start=True)
        else:
            self._reload_window(reader)

    def confirm_new_record(self, serial: int) -> None:
        """Treat record `serial` as written since the station started, even if the first read already returned it."""
        if part := self._initial_parts.pop(serial, None):
            self._count_part(part)
            self._counted_serial = max(self._counted_serial, serial)
        if self._last_record and self._last_record["serial"] == serial:
            self.latest_record = self._last_record

    def read_baseline(self, reader: RecordReader, setup: int) -> MetricValues:
        """Return the median image metrics of the first parts of `setup`, or nothing until there are enough."""
        if setup not in self._baselines:
            records = reader.list_first_decided_parts(setup, BASELINE_PART_COUNT)
            if len(records) < BASELINE_PART_COUNT:
                return {}
            self._baselines[setup] = compute_median_metrics([PartSummary.from_record(record) for record in records])
        return self._baselines[setup]

    def _reload_window(self, reader: RecordReader) -> None:
        records = reader.list_parts_after(0, WINDOW_SIZE)
        self._last_record = None
        self.latest_record = None
        self.window.clear()
        self._baselines.clear()
        for record in records:
            # The first read ignores timestamps, because the clock may have been set back since the last run.
            self._append_record(record, self._is_loaded and record["triggered_at"] >= self._started_at)
        self._initial_parts = {} if self._is_loaded else {part.serial: part for part in self.window}
        self._is_loaded = True

    def _append_record(self, record: PartRecord, is_since_start: bool) -> None:
        self._last_record = record
        self.latest_record = record if is_since_start else None
        if is_production_part(record):
            part = PartSummary.from_record(record)
            self.window.append(part)
            if is_since_start and part.serial > self._counted_serial:
                self._counted_serial = part.serial
                self._count_part(part)
