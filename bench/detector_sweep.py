"""How detection, measurement, rules, evaluation and training scale to sizes that they were not tuned for.

Usage: python -m bench.detector_sweep [sizes] [defects] [images]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bench.measure import build_command, measure_median_ms, print_table
from unglint import Detector, write_image
from unglint.inference.defect import Defect
from unglint.inference.metadata import BUNDLED_MODEL_PATH
from unglint.inspection.inspector import Inspector
from unglint.inspection.measurement import extract_outlines
from unglint.inspection.recipe import Recipe
from unglint.inspection.rules import evaluate_rules
from unglint.kernels.backend import CpuBackend

IMAGE_SIZES = ((640, 480), (1283, 1021), (2448, 2048), (5472, 3648))
DEFECT_COUNTS = (10, 100, 1000, 4000)
IMAGE_COUNT = 10_000
TRAINING_STEP_COUNT = 100


def sweep_image_sizes() -> Iterator[list[str]]:
    """Yield a header, then the detector's time per megapixel for every size and pixel format."""
    detector = Detector(BUNDLED_MODEL_PATH)
    rng = np.random.default_rng(0)
    pixel_formats = ((np.uint8, ()), (np.uint16, ()), (np.uint8, (3,)), (np.float32, ()))
    yield ["Image", "8 bit, ms per MP", "16 bit", "8-bit colour", "float"]
    for width, height in IMAGE_SIZES:
        row = [f"{width}x{height}"]
        for dtype, channel_shape in pixel_formats:
            image = rng.integers(100, 140, (height, width, *channel_shape), np.uint8).astype(dtype)
            row.append(f"{measure_median_ms(partial(detector, image), 0.3, 1) * 1e6 / (width * height):.0f}")
        yield row


def sweep_defect_counts() -> Iterator[list[str]]:
    """Yield a header, then the times of measurement and of count, area and spacing rules, over four views of a disc."""
    rules = [{"min_count": 5}, {"min_total_area_mm2": 50}, {"closer_than_mm": 1}]
    settings = {"model": "bundled", "mm_per_px": 0.1, "surface": {"shape": "disc", "axis_px": [1000, 1000]}}
    recipe = Recipe.model_validate({**settings, "rules": rules, "capture": {"views_deg": [0, 90, 180, 270]}})
    pipeline = Inspector(recipe, CpuBackend()).get_pipeline("top")
    rng = np.random.default_rng(0)

    def measure_defects(image: np.ndarray, defects: list[Defect]) -> list:
        return [
            pipeline.measure_defect(index % 4, defect, extract_outlines(image, defect.box))
            for index, defect in enumerate(defects)
        ]

    yield ["Defects on the part", "Measurement, ms", "Rules, ms"]
    for defect_count in DEFECT_COUNTS:
        image = rng.normal(100, 2, (2000, 2000)).astype(np.float32)
        defects = []
        for left, top in rng.integers(0, 1980, (defect_count, 2)).tolist():
            image[top : top + 12, left : left + 16] = 50
            defects.append(Defect("pit", 0.9, (left, top, left + 16, top + 12)))
        workloads = (
            partial(measure_defects, image, defects),
            partial(evaluate_rules, recipe.rules, measure_defects(image, defects), []),
        )
        yield [str(defect_count), *(f"{measure_median_ms(workload, 0.3, 1):.1f}" for workload in workloads)]


def measure_command(*arguments: object) -> list[str]:
    """Run `unglint`, and return its elapsed seconds, CPU seconds and peak memory in MB."""
    start_time = time.monotonic()
    process = subprocess.Popen(build_command(*arguments), stdout=sys.stderr)
    _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        sys.exit(f"unglint {arguments[0]} failed with exit status {os.waitstatus_to_exitcode(wait_status)}.")
    return [
        f"{time.monotonic() - start_time:.0f}",
        f"{usage.ru_utime + usage.ru_stime:.0f}",
        f"{usage.ru_maxrss / 976.6:.0f}",
    ]


def measure_large_dataset() -> Iterator[list[str]]:
    """Yield a header, then the cost of training and evaluation on `IMAGE_COUNT` images, half with a defect."""
    yield [f"{IMAGE_COUNT:,} images of 160x120", "Seconds", "CPU seconds", "Peak memory, MB"]
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        dataset_directory = Path(temporary_directory) / "data"
        run_directory = Path(temporary_directory) / "run"
        dataset_directory.mkdir()
        for index in range(IMAGE_COUNT):
            image = rng.integers(110, 140, (120, 160), np.uint8)
            x, y = rng.integers(10, 110, 2)
            label_text = ""
            if index % 2:
                image[y - 6 : y + 6, x - 8 : x + 8] //= 2
                label_text = f"0 {x / 160} {y / 120} 0.1 0.1\n"
            write_image(dataset_directory / f"{index}.bmp", image)
            (dataset_directory / f"{index}.txt").write_text(label_text)
        training_cost = measure_command("train", dataset_directory, "-o", run_directory, "--steps", TRAINING_STEP_COUNT)
        yield [f"train, {TRAINING_STEP_COUNT} steps, with export and report", *training_cost]
        options = ["--model", run_directory / "model.onnx", "--report", run_directory / "all.html"]
        yield ["evaluate, with report", *measure_command("evaluate", dataset_directory, *options)]


TABLES = {"sizes": sweep_image_sizes, "defects": sweep_defect_counts, "images": measure_large_dataset}

if __name__ == "__main__":
    for name in sys.argv[1:] or TABLES:
        rows = TABLES[name]()
        print_table(next(rows), rows)
