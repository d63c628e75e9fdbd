import json
import shutil
from contextlib import closing

import pytest

from tests.support.station_harness import BAD_PART_ID, GOOD_PART_ID, run_station, write_station
from unglint.datasets.reader import read_dataset
from unglint.runtime.records.marks import mark_part
from unglint.runtime.records.reader import RecordReader
from unglint.runtime.records.training_set import export_training

ACCEPTED = 1
REJECTED = 2
CAUGHT_CHALLENGE = 3
MISSED_CHALLENGE = 4
MANUAL_SHAPE = {"label": "dent", "points": [[10, 10], [30, 30]], "shape_type": "rectangle"}


def record_parts(directory, parts):
    station_path = write_station(directory)
    with run_station(station_path) as station:
        for part_id, is_challenge in parts:
            station.plc.inspect_part(part_id, is_challenge)
    return station_path.with_name("data")


@pytest.fixture(scope="module")
def recorded_directory(tmp_path_factory):
    return record_parts(
        tmp_path_factory.mktemp("station"),
        [(GOOD_PART_ID, False), (BAD_PART_ID, False), (BAD_PART_ID, True), (GOOD_PART_ID, True)],
    )


@pytest.fixture(scope="module")
def other_station_directory(tmp_path_factory):
    return record_parts(tmp_path_factory.mktemp("other"), [(BAD_PART_ID, False)])


@pytest.fixture
def data_directory(recorded_directory, tmp_path):
    return shutil.copytree(recorded_directory, tmp_path / "data")


@pytest.fixture
def set_directory(tmp_path):
    return tmp_path / "set"


def mark_and_export(data_directory, set_directory, serial, mark):
    mark_part(data_directory, serial, mark, "")
    with closing(RecordReader(data_directory)) as records:
        return [outcome for _, outcome in export_training(data_directory, records.find_marked_parts(), set_directory)]


def read_class_names(set_directory, unlabelled_are_clean=False):
    samples = read_dataset(set_directory, unlabelled_are_clean).samples
    return [[label.name for label in sample.labels] for sample in samples]


def delete_frames(data_directory):
    shutil.rmtree(data_directory / "images" / "0")


@pytest.mark.parametrize("frames_deleted", [False, True])
@pytest.mark.parametrize(("serial", "expected"), [(ACCEPTED, [[]]), (REJECTED, [["crack"]])])
def test_latest_mark_wins_in_both_directions(data_directory, set_directory, frames_deleted, serial, expected):
    mark_and_export(data_directory, set_directory, serial, "right")
    if frames_deleted:
        delete_frames(data_directory)
    for _ in range(2):
        assert read_class_names(set_directory) == expected
        assert "withdrawn" in mark_and_export(data_directory, set_directory, serial, "wrong")[0]
        assert read_class_names(set_directory) == []
        assert mark_and_export(data_directory, set_directory, serial, "right") == ["model-labelled"]
    assert mark_and_export(data_directory, set_directory, serial, "right") == ["exported before"]
    assert read_dataset(set_directory).error_messages == ()


@pytest.mark.parametrize("declaration", ["option", "good directory", "empty label", "groups.csv"])
def test_escape_never_trains_as_clean(data_directory, set_directory, declaration):
    mark_and_export(data_directory, set_directory, ACCEPTED, "wrong")
    (image_path,) = set_directory.glob("images/*.png")
    if declaration == "good directory":
        (set_directory / "images/good").mkdir()
        image_path.rename(set_directory / "images/good" / image_path.name)
    elif declaration == "empty label":
        image_path.with_suffix(".txt").touch()
    elif declaration == "groups.csv":
        (set_directory / "images/groups.csv").write_text(f"file,clean\n{image_path.name},yes\n")
    for root in (set_directory, set_directory / "images"):
        dataset = read_dataset(root, unlabelled_are_clean=declaration == "option")
        assert dataset.samples == ()
        assert "defective" in dataset.error_messages[0]


def test_false_reject_can_be_declared_clean(data_directory, set_directory):
    for mark in ("right", "wrong"):
        mark_and_export(data_directory, set_directory, REJECTED, mark)
    assert read_class_names(set_directory, unlabelled_are_clean=True) == [[]]


def test_edited_label_survives_every_mark(data_directory, set_directory):
    mark_and_export(data_directory, set_directory, ACCEPTED, "right")
    (label_path,) = set_directory.glob("images/*.json")
    edited_text = json.dumps(json.loads(label_path.read_text()) | {"shapes": [MANUAL_SHAPE]})
    label_path.write_text(edited_text)
    for mark in ("wrong", "right"):
        assert "kept" in mark_and_export(data_directory, set_directory, ACCEPTED, mark)[0]
        assert label_path.read_text() == edited_text
        assert read_class_names(set_directory) == [["dent"]]


def test_label_drawn_in_another_format_is_not_merged_with_model_boxes(data_directory, set_directory):
    mark_and_export(data_directory, set_directory, REJECTED, "wrong")
    (set_directory / "labels").mkdir()
    (set_directory / "labels/record2_view0_top.txt").write_text("0 0.5 0.5 0.1 0.1")
    mark_and_export(data_directory, set_directory, REJECTED, "right")
    assert read_class_names(set_directory) == [["class0"]]


@pytest.mark.parametrize("frames_deleted", [False, True])
def test_label_is_withdrawn_from_a_set_without_review_files(data_directory, set_directory, frames_deleted):
    mark_and_export(data_directory, set_directory, ACCEPTED, "right")
    (set_directory / "images/record1.review").unlink()
    if frames_deleted:
        delete_frames(data_directory)
    mark_and_export(data_directory, set_directory, ACCEPTED, "wrong")
    assert read_class_names(set_directory, unlabelled_are_clean=True) == []


@pytest.mark.parametrize("mark", ["right", "wrong"])
def test_missed_challenge_part_never_trains_as_clean(data_directory, set_directory, mark):
    mark_and_export(data_directory, set_directory, CAUGHT_CHALLENGE, "right")
    assert mark_and_export(data_directory, set_directory, MISSED_CHALLENGE, mark)[1] == "to label"
    assert read_class_names(set_directory, unlabelled_are_clean=True) == [["crack"]]


@pytest.mark.parametrize("reviews_deleted", [False, True])
def test_two_stations_export_to_the_same_set(data_directory, other_station_directory, set_directory, reviews_deleted):
    mark_and_export(data_directory, set_directory, 1, "right")
    if reviews_deleted:
        (set_directory / "images/record1.review").unlink()
    mark_and_export(other_station_directory, set_directory, 1, "right")
    assert sorted(read_class_names(set_directory)) == [[], ["crack"]]
    mark_and_export(other_station_directory, set_directory, 1, "wrong")
    assert read_class_names(set_directory) == [[]]
