"""Rendering, training and detection. Results are cached on disk, so that an interrupted study can be resumed."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from rich.progress import track

from bench.measure import build_command
from bench.study.methods import METHODS, Method
from bench.study.scene import Scene
from unglint.datasets.sample import Dataset
from unglint.evaluation.average_precision import MIN_COLLECTED_SCORE
from unglint.files.images import read_image, write_image
from unglint.inference.detector import Detector

FOLD_COUNT = 4
_TRAINING_SCALE = 0.8  # 160 px, at half the cost of 224 px


def select_fold_indices(sample_count: int, fold: int) -> list[int]:
    return sorted(np.random.default_rng(0).permutation(sample_count)[fold::FOLD_COUNT].tolist())


def render_dataset(dataset: Dataset, output_directory: Path) -> list[list[float]]:
    """Write every method's image of every surface. Return, per surface, the fraction of every label under glare."""
    cache_path = output_directory / "cover.json"
    if not cache_path.exists():
        glare_fractions = []
        for index, sample in enumerate(track(dataset.samples, "Rendering")):
            scene = Scene(cv2.imread(str(sample.path), cv2.IMREAD_GRAYSCALE), index)
            for method in METHODS:
                write_image(output_directory / method.key / "images" / f"{index}.tiff", method.render_image(scene))
            mask = scene.glare_mask
            boxes = (np.round(label.box).astype(int) for label in sample.labels)
            glare_fractions.append([float(mask[top:bottom, left:right].mean()) for left, top, right, bottom in boxes])
        cache_path.write_text(json.dumps(glare_fractions))
    return json.loads(cache_path.read_text())


def _write_training_set(
    dataset: Dataset, image_directory: Path, sample_indices: Sequence[int], output_directory: Path
) -> None:
    """Write a data set in YOLO format, with hard links to the files in `image_directory`."""
    for name in ("images", "labels"):
        (output_directory / name).mkdir(parents=True, exist_ok=True)
    classes = dataset.classes
    (output_directory / "classes.txt").write_text("\n".join(classes) + "\n")
    for index in sample_indices:
        sample = dataset.samples[index]
        link = output_directory / "images" / f"{index}.tiff"
        if not link.exists():
            link.hardlink_to(image_directory / link.name)
        lines = []
        for label in sample.labels:
            left, top, right, bottom = np.divide(label.box, sample.size * 2)
            box = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
            lines.append(" ".join([str(classes.index(label.name)), *(f"{value:.5f}" for value in box)]) + "\n")
        (output_directory / "labels" / f"{index}.txt").write_text("".join(lines))


def train_and_detect(
    dataset: Dataset, method: Method, fold: int, step_count: int, output_directory: Path
) -> dict[int, list[list[float]]]:
    """Train on the other folds, and return the (n, 6) detections on the surfaces of `fold`, by sample index."""
    image_directory = output_directory / method.key / "images"
    run_directory = output_directory / method.key / f"fold{fold}-{step_count}"
    cache_path = run_directory / "found.json"
    if not cache_path.exists():
        test_indices = select_fold_indices(len(dataset.samples), fold)
        training_indices = sorted(set(range(len(dataset.samples))) - set(test_indices))
        _write_training_set(dataset, image_directory, training_indices, run_directory / "data")
        print(f"Training on {method.title}, fold {fold + 1}", file=sys.stderr)
        options = ["-o", run_directory / "model", "--steps", step_count, "--scale", _TRAINING_SCALE, "--hold-out", 0.02]
        subprocess.run(build_command("train", run_directory / "data", *options), check=True, stdout=sys.stderr)
        detector = Detector(run_directory / "model" / "model.onnx")
        boxes_by_index = {}
        for index in test_indices:
            detections = detector.predict_defects(read_image(image_directory / f"{index}.tiff"), MIN_COLLECTED_SCORE)
            boxes_by_index[index] = detections.to_rows().tolist()
        cache_path.write_text(json.dumps(boxes_by_index))
    return {int(index): boxes for index, boxes in json.loads(cache_path.read_text()).items()}
