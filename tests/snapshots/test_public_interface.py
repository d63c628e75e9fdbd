"""Public names must not change when a Python identifier does.

After a deliberate change, run this file with UPDATE_SNAPSHOTS=1 and review the difference.
"""

import json
import os
import re
import shutil
from pathlib import Path
from urllib.request import urlopen

import cv2
import numpy as np
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import unglint as package
from tests.support.station_harness import run_station
from unglint.cli import app
from unglint.inspection.recipe import Recipe
from unglint.runtime.config import load_config

SNAPSHOT_DIRECTORY = Path(__file__).parent
GOLDEN_STATION = SNAPSHOT_DIRECTORY.parent / "golden" / "format-1" / "station"
BAD_CAPTURE = GOLDEN_STATION / "data" / "images" / "0" / "5" / "capture"


def assert_matches_snapshot(name, actual):
    text = actual if isinstance(actual, str) else json.dumps(actual, indent=1) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (SNAPSHOT_DIRECTORY / name).write_text(text, encoding="utf-8")
    assert text == (SNAPSHOT_DIRECTORY / name).read_text(encoding="utf-8")


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), prog_name="unglint", catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def describe_structure(value):
    """Replace each value with its type, and each list with its first element."""
    if isinstance(value, dict):
        return {key: describe_structure(item) for key, item in value.items()}
    if isinstance(value, list):
        return [describe_structure(item) for item in value[:1]]
    return type(value).__name__


def describe_json_output(*arguments):
    return describe_structure(json.loads(run_command(*arguments, "--json").splitlines()[0]))


def list_commands(command, path=()):
    yield path
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_commands(subcommand, (*path, name))


@pytest.fixture
def station_file(tmp_path):
    return shutil.copytree(GOLDEN_STATION, tmp_path / "station") / "station.toml"


def test_help_of_every_command(monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 400)
    monkeypatch.setattr("typer.rich_utils.FORCE_TERMINAL", False)
    text = "".join(run_command(*path, "--help") for path in list_commands(get_command(app)))
    rows = (" ".join(re.sub("[\u2500-\u257f]", " ", row).split()) for row in text.splitlines())
    assert_matches_snapshot("help.txt", "".join(f"{row}\n" for row in rows if row))


def test_tag_csv():
    assert_matches_snapshot("tags.csv", run_command("plc", "--tags"))


def test_python_api_names():
    assert_matches_snapshot("python_api.json", {name: getattr(package, name).__name__ for name in package.__all__})


def test_keys_and_defaults_of_a_recipe():
    assert_matches_snapshot("recipe_defaults.json", Recipe().model_dump(mode="json", by_alias=True))


def test_json_of_file_commands(station_file, tmp_path):
    recipe_file = station_file.with_name("recipes") / "bushing.toml"
    labelled_directory = tmp_path / "labelled"
    labelled_directory.mkdir()
    (labelled_directory / "classes.txt").write_text("pit\n")
    for serial, label in ((4, ""), (5, "0 0.3125 0.375 0.125 0.25\n")):
        frame = GOLDEN_STATION / f"data/images/0/{serial}/capture/frames/view0_top_00.tiff"
        shutil.copy(frame, labelled_directory / f"part{serial}.tiff")
        (labelled_directory / f"part{serial}.txt").write_text(label)
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 255, (200, 300), np.uint8), (0, 0), 1.5)
    for index, left in enumerate((0, 100)):
        cv2.imwrite(str(tmp_path / f"tile{index}.png"), cv2.equalizeHist(texture)[:, left : left + 200])
    strict_recipe = recipe_file.with_name("strict.toml")
    strict_recipe.write_text(recipe_file.read_text() + 'verdict = "rework"\n')
    outputs = {
        "inspect": describe_json_output("inspect", BAD_CAPTURE, "--recipe", recipe_file),
        "evaluate": describe_json_output(
            "evaluate", labelled_directory, "--model", recipe_file.with_name("marker.onnx")
        ),
        "stitch": describe_json_output("stitch", *sorted(tmp_path.glob("tile*")), "-o", tmp_path / "stitched.png"),
        "records search": describe_json_output("records", "search", station_file, "--part-id", 5),
        "records suspects": describe_json_output("records", "suspects", station_file),
        "records replay": describe_json_output("records", "replay", station_file, "--recipe", strict_recipe),
    }
    assert_matches_snapshot("file_commands.json", outputs)


def test_json_and_metric_names_of_a_running_station(station_file, run_unglint):
    settings = station_file.read_text().replace("enabled = false", "port = 0")
    station_file.write_text(re.sub(r"\[challenge\]\n.*", "", settings))
    shutil.rmtree(load_config(station_file).data)
    with run_station(station_file) as running:
        running.plc.wait_for_status("Trigger Ready", lambda status: status.bits & 1)
        with urlopen(f"{running.address}/health") as health, urlopen(f"{running.address}/metrics") as metrics:
            outputs = {
                "/health": describe_structure(json.load(health)),
                "/metrics": re.findall(r"# TYPE (.*)", metrics.read().decode()),
            }
        port = running.plc._client.comm_params.port
        running.plc.close()
        for part_count in (0, 1):
            output = run_unglint("plc", "--port", port, "--parts", part_count, "--json").stdout
            outputs[f"plc --parts {part_count}"] = describe_structure(json.loads(output))
    outputs["demo"] = describe_structure(json.loads(run_unglint("demo", "--parts", 1, "--json").stdout))
    assert_matches_snapshot("station_commands.json", outputs)
