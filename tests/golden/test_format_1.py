"""Stored data of format version 1 opens completely. See README.md in this directory."""

import csv
import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.support.station_harness import run_station
from unglint import Detector
from unglint.files.calibration import load_calibration
from unglint.files.capture import load_capture
from unglint.runtime.messages.codes import ErrorCode

GOLDEN_DIRECTORY = Path(__file__).with_name("format-1")
CALIBRATION_SHA256 = "80657e69320db052e7a44c88c7ba4ec33665a4bbb2fc3530b12e398457166125"


def read_expected(name):
    return (GOLDEN_DIRECTORY / "expected" / name).read_text(encoding="utf-8-sig")


def parse_json_lines(text):
    return [json.loads(row) for row in text.splitlines()]


def assert_contains_rows(actual_rows, expected_rows):
    """Later releases may add keys, but must keep every stored value."""
    assert len(actual_rows) == len(expected_rows)
    for actual, expected in zip(actual_rows, expected_rows, strict=True):
        assert {key: actual[key] for key in expected} == expected


@pytest.fixture
def station_file(tmp_path):
    return shutil.copytree(GOLDEN_DIRECTORY / "station", tmp_path / "station") / "station.toml"


@pytest.mark.parametrize("is_migrated", [False, True])
def test_records_changes_and_suspects_are_complete(station_file, run_unglint, is_migrated):
    if is_migrated:
        with run_station(station_file):
            pass
    for command in ("search", "suspects"):
        actual_rows = parse_json_lines(run_unglint("records", command, station_file, "--json").stdout)
        assert_contains_rows(actual_rows, parse_json_lines(read_expected(f"{command}.jsonl")))
    expected_changes = parse_json_lines(read_expected("changes.jsonl"))
    actual_changes = parse_json_lines(run_unglint("records", "changes", station_file).stdout)
    assert_contains_rows(actual_changes[-len(expected_changes) :], expected_changes)
    assert "recipes_changed" not in [change["event"] for change in actual_changes[: -len(expected_changes)]]


def test_csv_export_is_complete(station_file, tmp_path, run_unglint):
    run_unglint("records", "export", station_file, "-o", tmp_path / "export")
    actual_text = (tmp_path / "export" / "records.csv").read_text(encoding="utf-8-sig")
    expected_rows = list(csv.DictReader(read_expected("records.csv").splitlines()))
    assert_contains_rows(list(csv.DictReader(actual_text.splitlines())), expected_rows)


def test_pending_results_and_failed_challenge_survive(station_file):
    with run_station(station_file) as harness:
        status = harness.plc.run_scan()
        assert (status.error, status.recipe, status.acquisition_id) == (ErrorCode.CHALLENGE_FAILED, 1, 8)
        results = [harness.plc.collect_result() for _ in range(2)]
        assert [(result.result_id, result.part_id, result.verdict) for result in results] == [(7, 7, 2), (8, 8, 2)]
        assert (results[0].defects, results[0].worst_class, results[0].worst_size_um) == (1, 7, 1097)
        harness.plc.clear_error()
        assert (harness.plc.inspect_part(2).result_id, harness.last_record["serial"]) == (9, 9)
        assert "misjudged under recipe 1" in harness.last_record["reason"]


def test_failed_check_that_was_only_cleared_still_prevents_accepts(station_file):
    with closing(sqlite3.connect(station_file.with_name("data") / "records.sqlite")) as database, database:
        database.execute("""UPDATE memory SET content = replace(content, '"failed":true', '"failed":false')""")
    with run_station(station_file) as harness:
        assert harness.plc.run_scan().error == ErrorCode.NONE
        assert "misjudged under recipe 1" in harness.station.get_snapshot().accept_inhibit


def test_captures_replay_with_archived_recipe_model_and_calibration(station_file, run_unglint):
    shutil.rmtree(station_file.with_name("recipes"))
    assert "0 verdicts change and 8 do not" in run_unglint("records", "replay", station_file).stderr


def test_capture_is_complete():
    capture = load_capture(GOLDEN_DIRECTORY / "station/data/images/0/5/capture")
    (shot,) = capture.shots
    (frame,) = shot.frames
    assert (capture.origin, shot.view, shot.camera, shot.mosaic, shot.bayer) == ("simulated", 0, "top", False, None)
    assert (frame.white, frame.black, frame.angle_deg, frame.exposure_s) == (252, 2, None, 0.002)
    assert (frame.pixels.shape, frame.pixels.dtype) == ((32, 64), np.uint8)
    assert frame.pixels[8:16, 16:24].min() > 200 > frame.pixels[16:].max()
    assert shot.calibration.sha256 == CALIBRATION_SHA256


def test_calibration_is_complete_and_matches_its_camera(station_file, run_unglint):
    shown = json.loads(run_unglint("calibrate", station_file, "--show").stdout)
    assert_contains_rows([shown], [json.loads(read_expected("calibration.json"))])
    path = station_file.with_name("data") / "calibration" / "top.npz"
    assert load_calibration(path).sha256 == hashlib.sha256(path.read_bytes()).hexdigest() == CALIBRATION_SHA256


def test_model_metadata_is_complete():
    metadata = Detector(GOLDEN_DIRECTORY / "station/recipes/marker.onnx").metadata
    assert_contains_rows(
        [json.loads(metadata.model_dump_json(by_alias=True))], [json.loads(read_expected("model_metadata.json"))]
    )


def test_backup_restores_complete(tmp_path, run_unglint):
    run_unglint("restore", GOLDEN_DIRECTORY / "backup.zip", tmp_path)
    station_file = tmp_path / "station.toml"
    for path in (GOLDEN_DIRECTORY / "station").rglob("*.*"):
        if path.suffix != ".sqlite":
            assert (tmp_path / path.relative_to(GOLDEN_DIRECTORY / "station")).read_bytes() == path.read_bytes()
    actual_rows = parse_json_lines(run_unglint("records", "search", station_file, "--json").stdout)
    assert_contains_rows(actual_rows, parse_json_lines(read_expected("search.jsonl")))
    with run_station(station_file) as harness:
        assert harness.plc.run_scan().error == ErrorCode.CHALLENGE_FAILED
