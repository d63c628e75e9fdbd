"""The use cases work without a terminal: they report through results and callbacks only."""

import shutil
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import pytest

from tests.support.station_harness import BRACKET_TOML, FIXED_CAMERA_TOML, write_station
from unglint import app
from unglint.app.reporter import Reporter
from unglint.core.choices import VerdictName
from unglint.core.errors import InputError
from unglint.evaluation.error_rates import Rate
from unglint.inspection.result import Verdict
from unglint.runtime.messages.registers import StatusBlock

GOLDEN_STATION = Path(__file__).parents[1] / "golden" / "format-1" / "station"


class RecordingOperator:
    def __init__(self):
        self.calls = []

    def is_interactive(self, simulated):
        return True

    def prompt_target(self, instruction):
        self.calls.append("prompt")

    def prompt_focus(self, sharpness_values):
        return next(sharpness_values)

    def report_step(self, step_name):
        self.calls.append(step_name)

    def report_message(self, message):
        pass

    report_result = report_message


@pytest.fixture(autouse=True)
def silent_output(capfd):
    yield
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def progress_calls():
    return []


@pytest.fixture
def reporter(progress_calls):
    @contextmanager
    def show_progress(title):
        yield lambda fraction, text: progress_calls.append((title, fraction, text))

    return Reporter(pytest.fail, show_progress)


@pytest.fixture
def calibration_options():
    return app.calibration.CalibrationOptions(None, (), (), False, (9, 6), None, False)


def test_calibration_prompts_only_when_the_target_changes(tmp_path, calibration_options):
    station_file = write_station(tmp_path, FIXED_CAMERA_TOML)
    options = replace(calibration_options, step_names=("flat", "Focus", "dark", "levels"))
    operator = RecordingOperator()
    calibration = app.calibration.calibrate_camera(station_file, options, operator)
    assert operator.calls == ["prompt", "focus", "prompt", "dark", "prompt", "levels", "flat"]
    assert calibration.values.revision == 1
    assert app.calibration.load_stored_calibration(station_file, None) == ("top", calibration.values)


@pytest.mark.parametrize(
    ("changes", "expected_key"),
    [
        ({"camera_name": "side"}, "side"),
        ({"lamp_names": ["ring"]}, "ring"),
        ({"step_names": ["polariser"]}, "polariser"),
        ({"step_names": ["scale"], "square_mm": float("nan")}, "--square-mm"),
    ],
)
def test_invalid_calibration_options_write_nothing(tmp_path, calibration_options, changes, expected_key):
    station_file = write_station(tmp_path, FIXED_CAMERA_TOML)
    with pytest.raises(InputError, match=expected_key):
        app.calibration.calibrate_camera(station_file, replace(calibration_options, **changes), RecordingOperator())
    assert not (tmp_path / "data").exists()


def test_collection_reports_every_part(tmp_path):
    outcomes = []
    options = app.collection.CollectionOptions(tmp_path / "set", None, outcomes.append)
    station_file = write_station(tmp_path, FIXED_CAMERA_TOML, BRACKET_TOML)
    app.collection.collect_without_plc(station_file, options, lambda part_count: part_count < 2)
    assert len(outcomes) == len(list(tmp_path.glob("set/captures/*/capture.json"))) == 2


def test_inspection_yields_every_part_before_raising_for_unreadable_files(tmp_path, reporter, progress_calls):
    for name in ("1.png", "2.png"):
        (tmp_path / name).write_bytes(b"damaged")
    options = app.inspect_files.InspectorOptions(Path("bundled"), None, None, "cpu")
    results = app.inspect_files.inspect_parts([tmp_path], options, reporter)
    assert [next(results)[1].verdict for _ in range(2)] == [Verdict.NO_DECISION] * 2
    with pytest.raises(InputError, match=r"1\.png.* 1 more"):
        next(results)
    assert progress_calls == [("Inspecting", 0.5, ""), ("Inspecting", 1, "")]


def test_replay_reports_a_changed_verdict_and_its_progress(tmp_path, reporter, progress_calls):
    station_file = shutil.copytree(GOLDEN_STATION, tmp_path / "station") / "station.toml"
    recipe_path = station_file.with_name("recipes") / "rework.toml"
    recipe_path.write_text(recipe_path.with_name("bushing.toml").read_text() + 'verdict = "rework"\n')
    query = app.records.parse_record_query({"part_id": 5})
    (part,) = app.records.replay_stored_parts(station_file, query, None, recipe_path, "cpu", reporter)
    assert (part.record["judged"], part.result.verdict, part.verdict_changed) == ("reject", Verdict.REWORK, True)
    assert progress_calls == [("Replaying", None, "1 records")]


def test_plc_json_contains_every_register():
    values = [index + 1 for index, _ in enumerate(fields(StatusBlock))]
    assert list(app.plc_session.StatusReading(StatusBlock(*values)).to_json_dict().values()) == values


@pytest.mark.parametrize(
    ("false_rejects", "targets", "expected_fragments"),
    [
        (Rate(0, 10), (0.1, None), []),
        (Rate(0, 10), (None, None), ["5.0%"]),
        (Rate(0, 10), (0, None), ["0.0%"]),
        (Rate(0, 10), (None, 0), []),
        (Rate(3, 10), (None, 0.2), ["20.0%"]),
        (Rate(0, 0), (0.1, None), ["No clean image"]),
    ],
)
def test_training_warns_about_the_selected_target_only(false_rejects, targets, expected_fragments):
    evaluation = SimpleNamespace(error_rates={"image": (Rate(1, 10), false_rejects)})
    warnings = app.training.list_target_warnings(evaluation, *targets)
    assert all(fragment in warning for fragment, warning in zip(expected_fragments, warnings, strict=True))


def test_verdict_names_match_the_enumeration():
    assert get_args(VerdictName) == tuple(verdict.value for verdict in Verdict)
