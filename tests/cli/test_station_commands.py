import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from tests.support.station_harness import (
    BAD_PART_ID,
    BRACKET_TOML,
    FIXED_CAMERA_TOML,
    GOOD_PART_ID,
    RECIPE_HEADER_TOML,
    find_free_port,
    run_service,
    run_station,
    write_station,
)
from unglint.app.examples import ExampleName, write_example
from unglint.datasets.reader import read_dataset
from unglint.files.capture import load_capture
from unglint.files.images import read_image, write_image
from unglint.runtime.config import load_config

REPOSITORY_ROOT = Path(__file__).parents[2]


def assign_free_ports(path):
    path.write_text(path.read_text().replace("5020", str(find_free_port())).replace("8080", "0"))
    return path


def test_the_demo_runs_from_a_wheel_in_an_empty_directory_without_pytorch(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "-wno", tmp_path, REPOSITORY_ROOT], check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site_directory := tmp_path / "site")
    for module_name in ("torch", "timm", "onnx", "scipy", "matplotlib", "pypylon"):
        (site_directory / f"{module_name}.py").write_text(f"raise ModuleNotFoundError(name={module_name!r})")
    (empty_directory := tmp_path / "empty").mkdir()
    command = [sys.executable, "-m", "unglint", "demo", "--parts", "6", "--json"]
    process = subprocess.run(
        command,
        cwd=empty_directory,
        env=os.environ | {"PYTHONPATH": str(site_directory)},
        capture_output=True,
        text=True,
    )
    parts = [json.loads(line) for line in process.stdout.splitlines()]
    assert [(part["verdict"], part["truth"]) for part in parts] == [("reject", "reject"), ("accept", "accept")] * 3, (
        process.stderr
    )
    assert parts[0].keys() == {"source", "verdict", "reason", "defects", "truth"}
    assert "http://127.0.0.1:" in process.stderr and not list(empty_directory.iterdir())


def test_init_run_and_plc_follow_the_readme(tmp_path, run_unglint):
    run_unglint("init", tmp_path / "cell é")
    assert "exists already" in run_unglint("init", tmp_path / "cell é", status=2).stderr
    config = load_config(path := tmp_path / "cell é" / "station.toml")
    assert (config.plc.address, f"{config.screen.host}:{config.screen.port}") == ("127.0.0.1:5020", "127.0.0.1:8080")
    port = load_config(assign_free_ports(path)).plc.port
    with run_service(path):
        output = run_unglint("plc", "--port", port, "--parts", 2).stdout
        assert "part 1: reject" in output and "part 2: accept" in output
        assert "UNKNOWN_RECIPE" in run_unglint("plc", "--port", port, "--recipe", 5, status=1).stderr
    assert "No station answers" in run_unglint("plc", "--port", port, status=1).stderr


@pytest.mark.parametrize("example", get_args(ExampleName)[1:])
def test_every_example_runs_on_the_simulator(tmp_path, example):
    with run_station(assign_free_ports(write_example(tmp_path, example))) as harness:
        for part_id, verdict in (
            (GOOD_PART_ID, "accept"),
            (BAD_PART_ID, "reject"),
            (27, "rework" if example == "bracket" else "reject"),
        ):
            assert harness.inspect_part(part_id) == verdict, harness.last_record["reason"]


def test_capture_needs_no_model_and_its_labels_map_back_to_the_raw_frames(tmp_path, run_unglint):
    path = write_station(tmp_path, recipe=BRACKET_TOML)
    run_unglint("capture", path, "-o", tmp_path / "set", "--parts", 2)
    first_image_path, _ = sorted(tmp_path.glob("set/images/*.png"))
    assert read_image(first_image_path).shape[:2] == (288, 416)
    first_image_path.with_suffix(".txt").write_text("0 0.5 0.5 0.25 0.25\n")
    (tmp_path / "set" / "classes.txt").write_text("pit\n")
    dataset = read_dataset(tmp_path / "set")
    (sample,) = dataset.samples
    assert (sample.labels[0].box, len(dataset.unlabelled_paths)) == ((156, 108, 260, 180), 1)
    assert [frame.exposure_s for frame in load_capture(sample.path).shots[0].frames] == [0.002, 0.008]


def test_capture_on_the_plcs_trigger_never_accepts(tmp_path, run_unglint):
    path = write_station(tmp_path, recipe=BRACKET_TOML)
    with run_service(path, "capture", "--plc", "-o", tmp_path / "set"):
        assert (
            "no_decision" in run_unglint("plc", "--port", load_config(path).plc.port, "--part-id", GOOD_PART_ID).stdout
        )
    assert len(list(tmp_path.glob("set/captures/*/capture.json"))) == 1


def test_replayed_files_get_the_verdicts_of_inspect(tmp_path, run_unglint):
    files = tmp_path / "files"
    with run_station(write_station(tmp_path / "live", FIXED_CAMERA_TOML)) as harness:
        harness.plc.inspect_part(GOOD_PART_ID)
        harness.plc.inspect_part(BAD_PART_ID)
    for serial, capture_directory in enumerate(sorted(tmp_path.glob("live/data/images/0/*/capture")), 1):
        shutil.copytree(capture_directory, files / str(serial))
    write_image(files / "3.png", np.zeros((288, 416), np.uint8))
    path = write_station(
        tmp_path, '[cameras.top]\ndriver = "replay"\npath = "files"', RECIPE_HEADER_TOML + BRACKET_TOML
    )
    with run_station(path) as harness:
        verdicts = [harness.inspect_part(0) for _ in range(3)]
        assert harness.last_record["origin"] == "replayed"
    output = run_unglint("inspect", files, "--recipe", tmp_path / "recipes" / "part.toml", "--json").stdout
    assert (
        verdicts == [json.loads(line)["verdict"] for line in output.splitlines()] == ["accept", "reject", "no_decision"]
    )


def test_help_loads_nothing_heavy():
    code = "import sys, unglint.cli; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    module_names = set(process.stdout.split())
    assert "typer" in module_names
    assert not module_names & {"numpy", "numba", "cv2", "pydantic", "torch", "structlog", "starlette"}


def test_a_station_computes_at_a_lower_priority_than_it_answers(tmp_path, run_unglint):
    path = write_station(tmp_path, recipe=RECIPE_HEADER_TOML + BRACKET_TOML)
    with run_service(path) as process:
        run_unglint("plc", "--port", load_config(path).plc.port, "--parts", 10)
        ticks_and_nice_by_thread = {}
        for task in Path(f"/proc/{process.pid}/task").iterdir():
            fields = (task / "stat").read_text().rpartition(")")[2].split()
            ticks_and_nice_by_thread[int(task.name)] = int(fields[11]), int(fields[16])
    _, loop_nice = ticks_and_nice_by_thread.pop(process.pid)
    assert loop_nice == os.nice(0)
    assert max(ticks_and_nice_by_thread.values())[1] == min(loop_nice + 5, 19)
    # The storage and capture workers keep the priority of the event loop.
    assert sum(nice == loop_nice for _, nice in ticks_and_nice_by_thread.values()) >= 2


def test_it_fuses_where_no_compiled_kernel_can_be_cached(tmp_path):
    shutil.copytree(
        REPOSITORY_ROOT / "unglint", tmp_path / "unglint", ignore=shutil.ignore_patterns("__pycache__", "*.onnx")
    )
    (tmp_path / "unglint/kernels/__pycache__").touch()
    unwritable_directories = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), os.devnull)
    code = "import numpy, unglint; print(unglint.fuse(numpy.full((4, 2, 2), 9, 'u1'), [0, 45, 90, 135]).image.max())"
    process = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=os.environ | unwritable_directories,
        capture_output=True,
        text=True,
    )
    assert process.stdout == "9.0\n" and "NUMBA_CACHE_DIR" in process.stderr
