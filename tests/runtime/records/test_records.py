import csv
import json
import sqlite3
from contextlib import closing
from datetime import datetime

import numpy as np
import pytest

from tests.support.controller_harness import PIT_FINDING
from tests.support.station_harness import (
    BAD_PART_ID,
    BRACKET_TOML,
    GOOD_PART_ID,
    RECIPE_HEADER_TOML,
    run_station,
    wait_until,
    write_station,
)
from unglint.core.errors import InputError
from unglint.datasets.reader import read_dataset
from unglint.files.capture import Frame, Shot
from unglint.files.images import read_image
from unglint.inference.metadata import BUNDLED_MODEL_PATH
from unglint.inspection.preprocessing import PreprocessedImage
from unglint.inspection.result import InspectionResult, Verdict
from unglint.runtime.config import StorageSettings
from unglint.runtime.messages.codes import ErrorCode
from unglint.runtime.messages.effects import SaveState
from unglint.runtime.messages.state import PartContext, PendingRecord, PersistentState, PlcResult
from unglint.runtime.records.database import DATABASE_FILENAME
from unglint.runtime.records.image_store import ImageStore, get_image_directory
from unglint.runtime.records.marks import mark_part
from unglint.runtime.records.part_record import ChangeRecord, DefectRecord, PartDetails, PartRecord, ViewRecord
from unglint.runtime.records.reader import RecordQuery, RecordReader, RecordsUnavailableError, open_records
from unglint.runtime.records.writer import RecordWriter

RECIPE = (
    'name = "=HYPERLINK(1) pièce"\ngood_challenge_ids = [4]\n'
    + RECIPE_HEADER_TOML.replace("bundled", "own.onnx")
    + BRACKET_TOML
)


@pytest.fixture(scope="module")
def station_file(tmp_path_factory):
    """Records 1 to 7: good, bad, both challenge parts, good, bad, and a challenge that fails."""
    station_file = write_station(tmp_path_factory.mktemp("a station"), recipe=RECIPE)
    station_file.with_name("recipes").joinpath("own.onnx").write_bytes(BUNDLED_MODEL_PATH.read_bytes())
    with run_station(station_file) as harness:
        for part_id, challenge in (
            (GOOD_PART_ID, 0),
            (BAD_PART_ID, 0),
            (4, 1),
            (BAD_PART_ID, 1),
            (6, 0),
            (BAD_PART_ID, 0),
            (8, 1),
        ):
            harness.plc.inspect_part(part_id, challenge)
        assert harness.plc.run_scan().error == ErrorCode.CHALLENGE_FAILED
    return station_file


def parse_json_lines(process):
    return [json.loads(text) for text in process.stdout.splitlines()]


def test_the_parts_since_the_last_good_check_are_listed(station_file, run_unglint):
    assert [
        record["part_id"] for record in parse_json_lines(run_unglint("records", "suspects", station_file, "--json"))
    ] == [6]
    events = [change["event"] for change in parse_json_lines(run_unglint("records", "changes", station_file))]
    assert {"started", "settings_changed", "recipes_changed", "challenge_passed", "challenge_failed"} <= set(events)


def test_stored_records_have_the_keys_of_their_types(station_file):
    with open_records(station_file.with_name("data")) as records:
        record = records.get_part(2)
        (change,) = records.list_changes(1)
    assert record.keys() == PartRecord.__required_keys__
    assert record["details"].keys() == PartDetails.__optional_keys__
    assert record["details"]["views"][0].keys() == ViewRecord.__required_keys__
    assert record["defects"][0].keys() == {key for key in DefectRecord.__annotations__ if "_px" not in key}
    assert change.keys() == ChangeRecord.__required_keys__


def test_search_command_filters_and_limits(station_file, run_unglint):
    records = parse_json_lines(
        run_unglint(
            "records", "search", station_file, "--class", "CRACK", "--verdict", "Reject", "--limit", 2, "--json"
        )
    )
    assert [record["serial"] for record in records] == [6, 4]
    assert "since" in run_unglint("records", "search", station_file, "--since", "yesterday", status=2).stderr


def test_export_has_a_row_and_an_image_per_defect_and_no_formula(station_file, tmp_path, run_unglint):
    run_unglint("records", "export", station_file, "-o", tmp_path, "--part-id", BAD_PART_ID)
    rows = list(csv.DictReader((tmp_path / "records.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [(row["class"], row["unit"], row["recipe_name"]) for row in rows] == [
        ("crack", "mm", "'=HYPERLINK(1) pièce")
    ] * 3
    assert [float(rows[0][side]) for side in ("left", "top", "right", "bottom")] == pytest.approx(
        [280, 240, 295, 251], abs=3
    )
    assert float(rows[0]["perimeter"]) > 2 * float(rows[0]["length"]) * 0.8 > float(rows[0]["area"]) > 0
    offset = (
        datetime.fromisoformat(rows[0]["triggered_at"]) - datetime.fromisoformat(rows[0]["local_time"]).astimezone()
    )
    assert 0 <= offset.total_seconds() < 1
    assert read_image(tmp_path / rows[0]["picture"]).shape[0] > 100
    assert "records.csv" in run_unglint("records", "export", station_file, "-o", tmp_path, status=2).stderr


def test_marks_leave_the_verdict_unchanged_and_export_as_training_data(station_file, tmp_path, run_unglint):
    data_directory = station_file.with_name("data")
    for serial, mark, note in ((1, "wrong", "dust"), (1, "right", None), (2, "right", ""), (5, "wrong", "")):
        mark_part(data_directory, serial, mark, note)
    with pytest.raises(InputError, match="99"):
        mark_part(data_directory, 99, "right", None)
    with open_records(data_directory) as records:
        assert (records.get_part(1)["mark"], records.get_part(1)["note"]) == ("right", "dust")
        assert (records.get_part(5)["mark"], records.get_part(5)["verdict"]) == ("wrong", "accept")
    run_unglint("records", "training", station_file, "-o", tmp_path)
    dataset = read_dataset(tmp_path)
    assert [[label.name for label in sample.labels] for sample in dataset.samples] == [[], ["crack"]]
    assert (len(dataset.unlabelled_paths), dataset.error_messages) == (1, ())


def test_restored_station_reproduces_every_verdict_and_continues(station_file, tmp_path, run_unglint):
    run_unglint("backup", station_file, "-o", tmp_path / "backup.zip", "--images")
    run_unglint("restore", tmp_path / "backup.zip", tmp_path / "restored")
    restored_file = tmp_path / "restored" / "station.toml"
    assert "exists already" in run_unglint("restore", tmp_path / "backup.zip", restored_file.parent, status=2).stderr
    with run_station(restored_file) as harness:
        assert harness.plc.run_scan().error == ErrorCode.CHALLENGE_FAILED
        harness.plc.clear_error()
        assert (harness.plc.inspect_part(GOOD_PART_ID).result_id, harness.last_record["serial"]) == (8, 8)
        assert harness.last_record["verdict"] == "no_decision"  # the failed check is restored too
    (restored_file.parent / "recipes" / "own.onnx").unlink()  # the archive has its own copy
    replayed = run_unglint("records", "replay", restored_file, "--json")
    assert "1 verdicts change and 7 do not" in replayed.stderr
    assert [(change["serial"], change["verdict"]) for change in parse_json_lines(replayed)] == [(8, "accept")]
    (lenient_path := tmp_path / "lenient.toml").write_text(
        RECIPE_HEADER_TOML + BRACKET_TOML + '[[rules]]\nverdict = "rework"'
    )
    changed = parse_json_lines(
        run_unglint("records", "replay", restored_file, "--recipe", lenient_path, "--verdict", "reject", "--json")
    )
    assert [(change["serial"], change["was"], change["verdict"]) for change in changed] == [
        (serial, "reject", "rework") for serial in (6, 4, 2)
    ]


def test_a_newer_database_is_refused_and_not_modified(tmp_path):
    with closing(sqlite3.connect(tmp_path / DATABASE_FILENAME)) as database:
        database.execute("PRAGMA user_version = 99")
    original_content = (tmp_path / DATABASE_FILENAME).read_bytes()
    for database_class in (RecordWriter, RecordReader):
        with pytest.raises(InputError, match="Upgrade"):
            database_class(tmp_path)
    assert (tmp_path / DATABASE_FILENAME).read_bytes() == original_content


def test_every_search_equals_a_linear_filter_with_unordered_timestamps(tmp_path):
    generator = np.random.default_rng(0)
    parts = []
    for serial in range(1, 2501):
        part_id, lot, verdict_index, offset_s = generator.integers([5, 3, 4, 600]).tolist()
        context = PartContext(
            serial=serial, acquisition_id=1, part_id=part_id, lot=lot, recipe=1, triggered_at=1.8e9 + offset_s
        )
        verdict = list(Verdict)[verdict_index]
        result = InspectionResult(verdict, "bad \udcff name", (PIT_FINDING,) if serial % 2 else ())
        parts.append(PendingRecord(context, result, PlcResult(verdict=verdict)))
    with closing(RecordWriter(tmp_path)) as writer:
        writer.log_startup({}, {})
        writer.save_state(SaveState(PersistentState(), tuple(parts), ()))
    predicates = {
        ("part_id", 0): lambda part: part.context.part_id == 0,
        ("lot", 2): lambda part: part.context.lot == 2,
        ("verdict", "no decision"): lambda part: part.plc_result.verdict is Verdict.NO_DECISION,
        ("defect_class", "Pit"): lambda part: part.result.findings,
        ("since", "2027-01-15T09:01:00+01:00"): lambda part: part.context.triggered_at >= 1.8e9 + 60,
        ("before", "2027-01-15T08:09:00Z"): lambda part: part.context.triggered_at < 1.8e9 + 540,
    }
    parts.sort(key=lambda part: (part.context.triggered_at, part.context.serial), reverse=True)
    with open_records(tmp_path) as records:
        for bits in range(64):
            filters = [key for index, key in enumerate(predicates) if bits >> index & 1]
            query = RecordQuery(**dict(filters))
            expected_serials = [part.context.serial for part in parts if all(predicates[key](part) for key in filters)]
            assert expected_serials
            assert [record["serial"] for record in records.search_parts(query)] == expected_serials
            assert records.count_matches(query, 100) == min(len(expected_serials), 100)
        assert records.list_class_names() == ["pit"]


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100])
def test_missing_or_damaged_database_is_unavailable(tmp_path, content):
    if content is not None:
        (tmp_path / DATABASE_FILENAME).write_bytes(content)
    with pytest.raises(RecordsUnavailableError, match=DATABASE_FILENAME), open_records(tmp_path) as records:
        records.list_class_names()


@pytest.mark.parametrize(
    ("policy", "expected_has_frames"),
    [("all", [True, True]), ("not_accepted", [False, True]), ("none", [False, False])],
)
def test_images_stay_under_the_quota_and_rejects_are_retained_longest(tmp_path, policy, expected_has_frames):
    image_store = ImageStore(tmp_path, StorageSettings(frames=policy, quota_gb=0.003))
    pixels = np.random.default_rng(0).integers(0, 255, (200, 200), np.uint8)
    for serial in range(1, 151):
        images = image_store.create_part_images("simulated")
        images.add_shot(Shot(0, "top", (Frame(pixels, 252),)))
        images.add_view_image(0, "top", PreprocessedImage(pixels, pixels > 255))
        image_store.store_images(serial, serial % 50 != 0, images)
    assert image_store.shut_down(60)
    assert 2e6 < sum(path.stat().st_size for path in tmp_path.glob("images/*/*/**/*.*")) < 3e6
    serials = [49, 50, 51, 100, 149]
    assert [serial for serial in serials if get_image_directory(tmp_path, serial, "pictures").exists()] == [
        50,
        100,
        149,
    ]
    assert [get_image_directory(tmp_path, serial, "capture").exists() for serial in (149, 100)] == expected_has_frames


def test_a_database_that_cannot_be_written_gives_no_decision_until_it_is_unlocked(tmp_path):
    with (
        run_station(write_station(tmp_path)) as harness,
        closing(sqlite3.connect(tmp_path / "data" / DATABASE_FILENAME)) as other,
    ):
        harness.plc.wait_for_status("ready", lambda status: status.bits & 1)
        other.execute("BEGIN IMMEDIATE")
        assert (harness.inspect_part(GOOD_PART_ID), harness.plc.run_scan().error) == (
            "no_decision",
            ErrorCode.RECORD_NOT_WRITTEN,
        )
        other.rollback()
        wait_until(lambda: other.execute("SELECT 1 FROM parts WHERE verdict = 'no_decision'").fetchone())
        harness.plc.clear_error()
        assert harness.inspect_part(GOOD_PART_ID) == "accept"
