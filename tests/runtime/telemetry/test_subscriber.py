"""The telemetry of a running station, with notifications that are delayed, dropped or never processed."""

import subprocess
import sys
import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families
from structlog.testing import capture_logs

from tests.support.station_harness import BAD_PART_ID, GOOD_PART_ID, build_station, wait_until, write_station
from unglint.runtime.messages.notifications import PartRecorded, StatusChanged
from unglint.runtime.records.reader import RecordReader, RecordsUnavailableError
from unglint.runtime.telemetry import feed, subscriber
from unglint.runtime.telemetry.subscriber import StationTelemetry
from unglint.sim.station_thread import run_station_in_thread


@pytest.fixture(scope="module")
def running_station(tmp_path_factory):
    path = write_station(tmp_path_factory.mktemp("telemetry"), screen="enabled = false\nalarm_run = 2")
    station = build_station(path)
    telemetry = StationTelemetry(station.description)
    station.add_subscriber(telemetry)
    with run_station_in_thread(station) as plc:
        plc.inspect_part(GOOD_PART_ID)
        yield station, plc, telemetry


def notify_status(telemetry, station):
    """Deliver the station's status, and return the resulting snapshot."""
    station_snapshot = station.get_snapshot()
    telemetry.handle_notification(StatusChanged(station_snapshot))
    return telemetry.wait_for_snapshot(station_snapshot, 0)


def start_telemetry(station):
    """Return a telemetry that has read the records, and receives only the notifications that the test delivers."""
    telemetry = StationTelemetry(station.description)
    notify_status(telemetry, station)
    return telemetry


def get_part_counts(telemetry, station):
    families = text_string_to_metric_families(telemetry.metrics.generate_exposition(station.get_snapshot(), 0).decode())
    samples = [sample for family in families for sample in family.samples if sample.name == "unglint_parts_total"]
    return {sample.labels["verdict"]: sample.value for sample in samples if sample.value}


def test_alarm_is_logged_once_with_the_screen_disabled(running_station):
    station, plc, telemetry = running_station
    plc.inspect_part(GOOD_PART_ID)
    with capture_logs() as entries:
        for _ in range(3):
            plc.inspect_part(BAD_PART_ID)
        assert list(telemetry.wait_for_snapshot(station.get_snapshot(), 30).alarms) == ["run"]
    assert [entry["kind"] for entry in entries if entry["event"] == "alarm"] == ["run"]


def test_snapshot_has_the_verdict_that_the_plc_has_just_read(running_station):
    station, plc, telemetry = running_station
    for part_id in (GOOD_PART_ID, BAD_PART_ID) * 2:
        plc.inspect_part(part_id)
        assert telemetry.wait_for_snapshot(station.get_snapshot(), 30).latest_record["part_id"] == part_id


def test_dropped_notifications_lose_no_part(running_station, monkeypatch):
    station, plc, _ = running_station
    monkeypatch.setattr(feed, "WINDOW_SIZE", 2)
    telemetry = start_telemetry(station)
    for part_id in (GOOD_PART_ID, GOOD_PART_ID, BAD_PART_ID):
        plc.inspect_part(part_id)
    snapshot = notify_status(telemetry, station)
    assert [part.verdict for part in snapshot.recent_parts] == ["accept", "reject"]
    assert get_part_counts(telemetry, station) == {"accept": 2, "reject": 1}


def test_record_in_the_first_read_is_new_only_if_its_notification_follows(running_station):
    station, plc, _ = running_station
    plc.inspect_part(GOOD_PART_ID)
    telemetry = start_telemetry(station)
    snapshot = notify_status(telemetry, station)
    assert snapshot.latest_record is None
    assert get_part_counts(telemetry, station) == {}
    serial = snapshot.recent_parts[-1].serial
    telemetry.handle_notification(PartRecorded(serial))
    assert notify_status(telemetry, station).latest_record["serial"] == serial
    assert get_part_counts(telemetry, station) == {"accept": 1}


def test_snapshot_is_marked_out_of_date_until_a_later_part_is_processed(running_station):
    station, plc, _ = running_station
    telemetry = start_telemetry(station)
    plc.inspect_part(BAD_PART_ID)
    assert telemetry.wait_for_snapshot(station.get_snapshot(), 0.01).records_error
    assert not notify_status(telemetry, station).records_error


def test_snapshot_is_marked_out_of_date_while_a_read_hangs(running_station, monkeypatch):
    station, _, _ = running_station
    telemetry = start_telemetry(station)
    read_started = threading.Event()
    read_released = threading.Event()

    def block_read(*_arguments):
        read_started.set()
        read_released.wait()
        return []

    monkeypatch.setattr(RecordReader, "list_parts_after", block_read)
    previous_snapshot = station.get_snapshot()
    thread = threading.Thread(target=telemetry.handle_notification, args=[PartRecorded(0)])
    thread.start()
    try:
        assert read_started.wait(30)
        wait_until(lambda: station.get_snapshot().taken_at > previous_snapshot.taken_at)
        assert telemetry.wait_for_snapshot(station.get_snapshot(), 0.01).records_error
    finally:
        read_released.set()
        thread.join()


def test_failed_read_is_repeated_without_a_notification(running_station, monkeypatch):
    station, _, _ = running_station
    telemetry = start_telemetry(station)

    def fail_to_open(_data_directory):
        raise RecordsUnavailableError("too many open files")

    with monkeypatch.context() as patch:
        patch.setattr(subscriber, "open_records", fail_to_open)
        assert notify_status(telemetry, station).records_error == "too many open files"
    wait_until(lambda: not telemetry.wait_for_snapshot(station.get_snapshot(), 0).records_error, 10)


def test_telemetry_imports_no_web_framework():
    script = "import sys, unglint.runtime.telemetry.subscriber; sys.exit('starlette' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
