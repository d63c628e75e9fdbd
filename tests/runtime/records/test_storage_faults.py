"""Files that are deleted, replaced or locked under the record writer, and stops during such faults."""

import json
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from unittest.mock import Mock

import pytest

from tests.support.station_harness import (
    BAD_PART_ID,
    GOOD_PART_ID,
    connect_plc,
    run_service,
    run_station,
    wait_until,
    write_station,
)
from unglint.core.errors import Fault, InputError
from unglint.inspection.result import InspectionResult, Verdict
from unglint.runtime.messages.codes import ErrorCode
from unglint.runtime.messages.effects import SaveState
from unglint.runtime.messages.state import LogEntry, PartContext, PendingRecord, PersistentState, PlcResult
from unglint.runtime.records import guarded_database
from unglint.runtime.records.database import DATABASE_FILENAME
from unglint.runtime.records.image_store import get_image_directory
from unglint.runtime.records.journal import JOURNAL_FILENAME
from unglint.runtime.records.part_images import PartImages
from unglint.runtime.records.reader import RecordQuery, RecordReader
from unglint.runtime.records.writer import RecordWriter


def create_save(serial, verdict=Verdict.REJECT, part_id=1, recipe=1, changes=()):
    context = PartContext(
        serial=serial, acquisition_id=serial, part_id=part_id, recipe=recipe, triggered_at=1.8e9 + serial
    )
    return SaveState(
        PersistentState(serial=serial),
        (PendingRecord(context, InspectionResult(verdict, ""), PlcResult(verdict=verdict)),),
        changes,
    )


def read_verdicts(data_directory):
    with closing(RecordReader(data_directory)) as records:
        return {record["serial"]: record["verdict"] for record in records.search_parts(RecordQuery())}


def run_sql_in_subprocess(path, statement):
    program = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"
    subprocess.run([sys.executable, "-c", program, path, statement], check=True)


def replace_database(directory):
    run_sql_in_subprocess(directory / "other", "CREATE TABLE other (value)")
    (directory / "other").replace(directory / DATABASE_FILENAME)


FILE_FAULTS = {
    "directory deleted": shutil.rmtree,
    "directory renamed": lambda directory: directory.rename(directory.with_name("old")),
    "database deleted": lambda directory: (directory / DATABASE_FILENAME).unlink(),
    "wal deleted": lambda directory: (directory / f"{DATABASE_FILENAME}-wal").unlink(),
    "shm deleted": lambda directory: (directory / f"{DATABASE_FILENAME}-shm").unlink(),
    "database replaced": replace_database,
}


@pytest.fixture
def data_directory(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def writer(data_directory):
    with closing(RecordWriter(data_directory)) as writer:
        assert writer.save_state(create_save(1)).error is None
        yield writer


@pytest.mark.parametrize("fault", FILE_FAULTS)
def test_deleted_or_replaced_file_fails_the_next_save_and_loses_no_record(writer, data_directory, fault):
    FILE_FAULTS[fault](data_directory)
    outcome = writer.save_state(create_save(2))
    assert "deleted or replaced" in outcome.error
    assert outcome.is_journaled
    assert writer.save_state(create_save(2)).error is None
    assert read_verdicts(data_directory) == {1: "reject", 2: "reject"}
    assert len(list(data_directory.glob("replaced-*.sqlite"))) == (fault == "database replaced")
    assert not (data_directory / JOURNAL_FILENAME).exists()
    with pytest.raises(Fault, match="Another station"):
        RecordWriter(data_directory)


@pytest.mark.parametrize("source", ["stale copy", "backup", "empty file"])
def test_database_overwritten_under_the_same_inode_is_detected_and_retained(writer, data_directory, tmp_path, source):
    path = data_directory / DATABASE_FILENAME
    copy_path = tmp_path / "copy"
    if source == "stale copy":
        subprocess.run(["cp", path, copy_path], check=True)
        run_sql_in_subprocess(path, "PRAGMA wal_checkpoint")
        assert writer.check_health() is None
    elif source == "backup":
        run_sql_in_subprocess(path, f"VACUUM INTO '{copy_path}'")
    else:
        copy_path.touch()
    subprocess.run(["cp", copy_path, path], check=True)
    assert "overwritten" in writer.check_health()
    assert writer.save_state(create_save(2)).error is None
    assert read_verdicts(data_directory) == {2: "reject"}
    assert [moved.read_bytes() for moved in data_directory.glob("replaced-*.sqlite")] == [copy_path.read_bytes()]


def test_emptied_write_ahead_log_fails_the_next_save(writer, data_directory, tmp_path):
    (data_directory / f"{DATABASE_FILENAME}-wal").write_bytes(b"")
    outcome = writer.save_state(create_save(2))
    assert outcome.error and outcome.is_journaled
    assert writer.save_state(create_save(2)).error is None
    subprocess.run(["cp", "-r", data_directory, tmp_path / "after crash"], check=True)
    assert read_verdicts(tmp_path / "after crash") == {2: "reject"}
    assert len(list(data_directory.glob("replaced-*.sqlite"))) == 1


def test_rebuild_that_cannot_open_its_copy_is_retried_without_duplicates(writer, data_directory, monkeypatch):
    FILE_FAULTS["database deleted"](data_directory)
    with monkeypatch.context() as patch:
        patch.setattr(guarded_database, "connect_database", Mock(side_effect=Fault("cannot be opened")))
        assert all(writer.save_state(create_save(2)).is_journaled for _ in range(4))
    assert writer.save_state(create_save(2)).error is None
    assert read_verdicts(data_directory) == {1: "reject", 2: "reject"}
    assert not list(data_directory.glob("replaced-*"))


def test_no_save_succeeds_until_the_archive_is_restored(data_directory):
    restore_archive = Mock(side_effect=[OSError("disk full"), OSError("disk full"), None])
    with closing(RecordWriter(data_directory, restore_archive)) as writer:
        shutil.rmtree(data_directory)
        assert writer.check_health()
        assert "disk full" in writer.save_state(create_save(1)).error
        assert [writer.save_state(create_save(serial)).error for serial in (1, 2)] == [None, None]
    assert restore_archive.call_count == 3


def test_journal_writes_release_only_the_space_that_they_need(writer, data_directory, monkeypatch):
    reserve_path = data_directory / "unsaved.reserve"
    allocated_byte_counts = []
    monkeypatch.setattr(os, "fsync", lambda _: allocated_byte_counts.append(512 * reserve_path.stat().st_blocks))
    writer.database.connection.execute("PRAGMA query_only = ON")
    assert all(writer.save_state(create_save(2)).is_journaled for _ in range(20))
    assert min(allocated_byte_counts) > 3_980_000


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [("", Fault), ("{}", Fault), ("[1]", Fault), ("null", Fault), ('{"format_version": 2}', InputError)],
)
def test_damaged_or_newer_journal_is_refused_and_retained(data_directory, content, expected_error):
    data_directory.mkdir()
    (data_directory / JOURNAL_FILENAME).write_text(content)
    with pytest.raises(expected_error, match=JOURNAL_FILENAME):
        RecordWriter(data_directory)
    assert (data_directory / JOURNAL_FILENAME).read_text() == content


def test_checkpoints_by_the_station_or_another_program_are_no_fault(writer, data_directory):
    for serial in range(2, 300):
        assert writer.save_state(create_save(serial)).error is None
    run_sql_in_subprocess(data_directory / DATABASE_FILENAME, "PRAGMA wal_checkpoint(TRUNCATE)")
    assert writer.check_health() is None
    assert writer.save_state(create_save(300)).error is None


def copy_as_after_a_crash(data_directory):
    """Return a copy of the directory, with its write-ahead log. Another process reads it, to keep SQLite's locks."""
    copy_directory = data_directory.with_name("crashed")
    subprocess.run(["cp", "-r", data_directory, copy_directory], check=True)
    return copy_directory


@pytest.mark.parametrize("save_count", [0, 1, 150, 400])
def test_own_wal_is_recovered_after_a_crash(writer, data_directory, save_count):
    for serial in range(2, 2 + save_count):
        writer.save_state(create_save(serial))
    crashed_directory = copy_as_after_a_crash(data_directory)
    RecordWriter(crashed_directory).close()
    assert len(read_verdicts(crashed_directory)) == 1 + save_count
    assert not list(crashed_directory.glob("orphaned-*"))


@pytest.mark.parametrize("source", ["stale copy", "backup"])
def test_database_restored_after_a_crash_is_not_corrupted_by_the_old_wal(writer, data_directory, tmp_path, source):
    path = data_directory / DATABASE_FILENAME
    restored_path = tmp_path / "restored"
    if source == "backup":
        run_sql_in_subprocess(path, f"VACUUM INTO '{restored_path}'")
    else:
        run_sql_in_subprocess(path, "PRAGMA wal_checkpoint")
        subprocess.run(["cp", path, restored_path], check=True)
    for serial in range(2, 400):
        writer.save_state(create_save(serial))
    crashed_directory = copy_as_after_a_crash(data_directory)
    restored_path.replace(crashed_directory / DATABASE_FILENAME)
    with closing(RecordWriter(crashed_directory)) as restarted_writer:
        assert restarted_writer.database.connection.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
    assert read_verdicts(crashed_directory) == {1: "reject"}
    assert len(list(crashed_directory.glob("orphaned-*-wal"))) == 1


@pytest.mark.usefixtures("writer")
def test_reader_in_the_stations_process_does_not_open_a_replaced_database(data_directory):
    replace_database(data_directory)
    with pytest.raises(Fault, match="was replaced"):
        RecordReader(data_directory)


def test_deleting_the_lock_file_admits_no_second_station(writer, data_directory):
    (data_directory / "station.lock").unlink()
    with pytest.raises(Fault, match="Another station"):
        RecordWriter(data_directory)


def test_record_is_never_overwritten(writer, data_directory):
    assert "exists already" in writer.save_state(create_save(1, Verdict.ACCEPT, part_id=2)).error
    for verdict in (Verdict.NO_DECISION, Verdict.ACCEPT):
        writer.save_state(create_save(1, verdict))
    assert read_verdicts(data_directory) == {1: "reject"}


def test_record_numbers_continue_after_stored_images_when_the_database_is_gone(data_directory):
    for serial in (999, 1002, 10_001):
        get_image_directory(data_directory, serial, "capture").mkdir(parents=True)
    with closing(RecordWriter(data_directory)) as writer:
        assert writer.load_state().serial == 10_001


def test_stale_journal_does_not_undo_a_later_state(data_directory):
    with closing(RecordWriter(data_directory)) as writer:
        writer.database.connection.execute("PRAGMA query_only = ON")
        assert writer.save_state(create_save(1)).is_journaled
        stale_content = (data_directory / JOURNAL_FILENAME).read_bytes()
        writer.database.connection.execute("PRAGMA query_only = OFF")
        writer.save_state(SaveState(PersistentState(serial=7), create_save(1).records, ()))
    (data_directory / JOURNAL_FILENAME).write_bytes(stale_content)
    with closing(RecordWriter(data_directory)) as writer:
        assert writer.load_state().serial == 7


def test_suspects_are_those_of_the_recipe_that_failed(writer, data_directory):
    events = {3: "challenge_passed", 5: "challenge_passed", 8: "challenge_failed", 10: "challenge_passed"}
    for serial, recipe in {2: 1, 3: 1, 4: 1, 5: 2, 6: 2, 7: 1, 8: 1, 9: 1, 10: 1, 11: 1}.items():
        changes = (LogEntry(events[serial], {"serial": serial}),) if serial in events else ()
        writer.save_state(
            create_save(serial, Verdict.REJECT if changes else Verdict.ACCEPT, recipe=recipe, changes=changes)
        )
    with closing(RecordReader(data_directory)) as records:
        assert [record["serial"] for record in records.find_suspect_parts()] == [4, 7, 9]


def test_station_accepts_nothing_after_its_data_directory_is_deleted(tmp_path, data_directory, run_unglint):
    path = write_station(tmp_path)
    with run_station(path) as harness:
        assert harness.inspect_part(GOOD_PART_ID) == "accept"
        wait_until((get_image_directory(data_directory, 1, "capture") / "capture.json").exists)
        harness.plc.trigger_part(GOOD_PART_ID)
        data_directory.rename(tmp_path / "deleted")
        shutil.rmtree(tmp_path / "deleted")
        harness.plc.wait_for_status("error 2", lambda status: status.error == ErrorCode.RECORD_NOT_WRITTEN)
        assert harness.plc.collect_result().verdict == 4
        harness.plc.clear_error()
        assert harness.inspect_part(BAD_PART_ID) == "reject"
    assert read_verdicts(data_directory) == {1: "accept", 2: "no_decision", 3: "reject"}
    assert "1 do not" in run_unglint("records", "replay", path, "--part-id", BAD_PART_ID).stderr


def test_stop_while_the_database_is_locked_exits_with_1_and_the_reject_is_recorded(tmp_path, data_directory):
    path = write_station(tmp_path)
    with (
        run_service(path) as process,
        closing(sqlite3.connect(data_directory / DATABASE_FILENAME)) as other,
        connect_plc(path) as plc,
    ):
        plc.wait_for_status("Trigger Ready", lambda status: status.bits & 1)
        other.execute("BEGIN IMMEDIATE")
        assert plc.inspect_part(BAD_PART_ID).verdict == 2
        process.terminate()
        assert process.wait(30) == 1
    assert f"{JOURNAL_FILENAME}: 1." in path.with_name("station.log").read_text().splitlines()[-1]
    with run_station(path) as harness:
        assert harness.plc.inspect_part(GOOD_PART_ID).result_id == 2
    assert read_verdicts(data_directory) == {1: "reject", 2: "accept"}


def test_stop_while_nothing_can_be_written_names_the_record(tmp_path):
    path = write_station(tmp_path)
    command = [sys.executable, "-m", "unglint", "run", path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(row for row in process.stderr if '"ready"' in row)
            with connect_plc(path) as plc:
                plc.trigger_part(BAD_PART_ID)
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, 0))
                assert plc.collect_result().verdict == 2
        finally:
            process.terminate()
        log_rows = process.stderr.readlines()
    (event,) = [json.loads(row) for row in log_rows if '"record_not_saved"' in row]
    assert (process.returncode, event["serial"], event["part_id"], event["verdict"]) == (1, 1, BAD_PART_ID, "reject")
    assert "only in the log: 1." in log_rows[-1]


@pytest.mark.parametrize(
    ("owner", "method", "expected_code"),
    [
        (PartImages, "get_details", ErrorCode.INSPECTION_FAILED),
        (RecordWriter, "save_state", ErrorCode.RECORD_NOT_WRITTEN),
    ],
)
def test_unexpected_worker_exception_is_reported_as_itself(tmp_path, monkeypatch, owner, method, expected_code):
    with run_station(write_station(tmp_path)) as harness:
        with monkeypatch.context() as patch:
            harness.plc.trigger_part(GOOD_PART_ID)
            patch.setattr(owner, method, lambda *_: {}["missing"])
            assert harness.plc.collect_result().verdict == 4
            assert harness.plc.run_scan().error == expected_code
            assert "KeyError: 'missing'" in harness.station.get_snapshot().message
        harness.plc.clear_error()
        assert harness.inspect_part(GOOD_PART_ID) == "accept"
