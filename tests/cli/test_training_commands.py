import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.support.marker_model import create_marked_image, write_marker_model
from unglint import Detector
from unglint.files.capture import Capture, Frame, Shot, save_capture
from unglint.files.images import write_image

# Runs the command, and makes each process write a digest of its final weights.
INSTRUMENTED_SCRIPT = """
import os, pathlib
from unglint.cli import main
from unglint.models.training import trainer

def fit_and_record(network, *arguments, fit_network=trainer.fit_network, **options):
    checkpoint = fit_network(network, *arguments, **options)
    pathlib.Path("rank" + os.environ["RANK"]).write_text(str([w.sum().item() for w in network.parameters()]))
    return checkpoint

trainer.fit_network = fit_and_record
main()
"""


def write_labels(path, name, boxes):
    shapes = [{"label": name, "points": [box[:2], box[2:]], "shape_type": "rectangle"} for box in boxes]
    path.with_suffix(".json").write_text(json.dumps({"shapes": shapes}))


def write_parts(directory, count, seed):
    """Write labelled 12-bit images. Those with an odd index have a dark pit."""
    generator = np.random.default_rng(seed)
    for index in range(count):
        image = generator.normal(generator.uniform(1800, 2200), 150, (64, 64))
        left, top = generator.integers(4, 40, 2).tolist()
        width, height = generator.integers(12, 20, 2).tolist()
        image[top : top + height, left : left + width] *= 0.3 if index % 2 else 1
        write_image(directory / f"{index}.png", image.astype(np.uint16))
        write_labels(directory / f"{index}.png", "pit", [[left, top, left + width, top + height]] * (index % 2))
    return directory


def test_two_torchrun_processes_train_a_single_model_that_inspects_new_parts(tmp_path, run_unglint):
    (tmp_path / "instrumented.py").write_text(INSTRUMENTED_SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    options = ["train", write_parts(tmp_path / "parts", 40, 0), "-o", "run", "--steps", "80", "--no-pretrained"]
    process = subprocess.run(
        [*torchrun, "--nproc-per-node=2", "instrumented.py", *options],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert process.returncode == 0, process.stderr
    assert "Found 40 images of 40 parts, 20 of them clean. Labels: LabelMe for 40." in process.stderr
    assert (tmp_path / "rank0").read_text() == (tmp_path / "rank1").read_text()
    assert {path.name for path in (tmp_path / "run").iterdir()} == {
        "model.onnx",
        "checkpoint.pt",
        "report.html",
        "report.json",
    }
    model = tmp_path / "run/model.onnx"
    metadata = Detector(model).metadata
    assert (metadata.provenance["workers"], metadata.encoding.white) == (2, 4095)
    assert f"Threshold {metadata.threshold:g}." in process.stdout
    metrics = json.loads(
        run_unglint("evaluate", write_parts(tmp_path / "new", 20, 1), "--model", model, "--json").stdout
    )
    assert metrics["map50"] > 0.9
    assert metrics["per_part"]["escapes"]["count"] + metrics["per_part"]["false_rejects"]["count"] <= 1


def test_offline_training_says_how_to_supply_the_backbone(tmp_path, run_unglint):
    offline_environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    process = run_unglint(
        "train", write_parts(tmp_path / "parts", 8, 0), "-o", tmp_path / "run", status=2, env=offline_environment
    )
    assert "--backbone" in process.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("count", "options", "reason"),
    [(1, [], "no labelled defect"), (2, [], "too few parts"), (8, ["--arch", "yolov9"], "Choose from swift")],
)
def test_impossible_training_is_refused(tmp_path, run_unglint, count, options, reason):
    process = run_unglint("train", write_parts(tmp_path, count, 0), "-o", tmp_path / "run", *options, status=2)
    assert reason in process.stderr.splitlines()[-1]


def test_evaluation_counts_every_error_type_and_reports_names_as_text(tmp_path, run_unglint):
    name = "<b>pit</b> $x^$"
    box = [40, 16, 48, 24]
    large_box = [8, 40, 48, 80]
    cases = {
        "detected": (create_marked_image([box]), [box]),
        "missed": (create_marked_image(), [large_box]),
        "clean": (create_marked_image(), []),
        "alarm": (create_marked_image([box]), []),
        "black": (create_marked_image() * 0, []),
    }
    for stem, (image, boxes) in cases.items():
        write_image(path := tmp_path / f"parts/{stem}.png", image)
        write_labels(path, name.upper(), boxes)
    (tmp_path / "parts/groups.csv").write_text("file,part\ndetected.png,1\nmissed.png,1\n")
    model = write_marker_model(tmp_path / "model.onnx", name)
    report = tmp_path / "report.html"
    metrics = json.loads(
        run_unglint("evaluate", tmp_path / "parts", "--model", model, "--json", "--report", report).stdout
    )
    counts = [(rate["count"], rate["of"]) for unit in ("per_image", "per_part") for rate in metrics[unit].values()]
    assert counts == [(1, 2), (2, 3), (0, 1), (2, 3)]
    assert (metrics["no_decisions"], metrics["by_class"][name]["precision"], metrics["recall"]) == (1, 0.5, 0.5)
    assert [row["recall"] for row in metrics["by_size"].values()] == [1, None, 0, None]
    page = report.read_text(encoding="utf-8")
    assert "<b>" not in page
    assert all(text in page for text in ("&lt;b&gt;pit", "Missed defects: 1", "False alarms: 1", "too dark"))


def test_recipes_rules_say_which_parts_are_bad_across_their_views(tmp_path, run_unglint):
    box = [40, 16, 48, 24]
    # Two pits reject a part. The parts have one pit, two visible pits, and two pits of which only one is visible.
    for part, (visible_count, labelled_count) in enumerate([(1, 1), (2, 2), (1, 2)]):
        shots = tuple(
            Shot(view, "top", (Frame(create_marked_image([box] * (view < visible_count)), 253),)) for view in (0, 1)
        )
        save_capture(Capture(shots, "camera"), tmp_path / f"parts/{part}")
        for view in (0, 1):
            write_labels(tmp_path / f"parts/{part}_view{view}_top", "pit", [box] * (view < labelled_count))
    write_marker_model(tmp_path / "model.onnx")
    (tmp_path / "recipe.toml").write_text('model = "model.onnx"\n[[rules]]\nclasses = ["pit"]\nmin_count = 2\n')
    metrics = json.loads(
        run_unglint("evaluate", tmp_path / "parts", "--recipe", tmp_path / "recipe.toml", "--json").stdout
    )
    assert [(rate["count"], rate["of"]) for rate in metrics["per_part"].values()] == [(1, 2), (0, 1)]
