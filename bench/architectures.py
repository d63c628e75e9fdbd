"""Size, speed and mAP of every architecture on NEU-DET, with the same split and step count.

Usage: python -m bench.architectures OUTPUT_DIRECTORY [--steps N]

Models that are already in OUTPUT_DIRECTORY are reused, so an interrupted run can be resumed.
"""

import argparse
import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np

from bench.measure import build_command, get_data_directory, measure_median_ms, print_table
from unglint import Detector
from unglint.models.checkpoint import CHECKPOINT_FILENAME, load_checkpoint
from unglint.models.networks.network_config import ARCHITECTURES

OPTIONS_BY_VARIANT = {name: ["--arch", name] for name in ARCHITECTURES} | {
    "swift-scratch": ["--no-pretrained"],
    "swift-whole": ["--depth", "1"],
    "swift-long": ["--steps", "2000"],  # about the CPU time of the slowest architecture
}


def get_child_cpu_time_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def train_model(model_directory: Path, options: list[str], step_count: int) -> None:
    dataset_directory = get_data_directory() / "labelled/neu-det"
    start_cpu_time_s = get_child_cpu_time_s()
    arguments = [dataset_directory, "-o", model_directory, "--steps", step_count, "--hold-out", "0.2", *options]
    subprocess.run(build_command("train", *arguments), check=True, stdout=sys.stderr)
    (model_directory / "cpu_seconds.txt").write_text(f"{get_child_cpu_time_s() - start_cpu_time_s:.0f}")


def measure_model(model_directory: Path) -> list[str]:
    """Return the table row of a trained model."""
    network = load_checkpoint(model_directory / CHECKPOINT_FILENAME).restore_network()
    parameter_count = sum(weight.numel() for weight in network.parameters())
    metrics = json.loads((model_directory / "report.json").read_text())
    detector = Detector(model_directory / "model.onnx")
    image = np.random.default_rng(0).integers(100, 140, (640, 640), np.uint8)
    return [
        model_directory.name,
        f"{parameter_count / 1e6:.2f} M",
        f"{measure_median_ms(lambda: detector.predict_defects(image, scale=1)):.1f}",
        f"{float((model_directory / 'cpu_seconds.txt').read_text()) / 60:.1f}",
        f"{metrics['map50']:.3f}",
        f"{metrics['map50_95']:.3f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--steps", type=int, default=600)
    arguments = parser.parse_args()
    for name, options in OPTIONS_BY_VARIANT.items():
        if not (arguments.output_directory / name / "cpu_seconds.txt").exists():
            train_model(arguments.output_directory / name, options, arguments.steps)
    header = ["Architecture", "Parameters", "ms at 640x640", "CPU minutes to train", "mAP50", "mAP50-95"]
    print_table(header, (measure_model(arguments.output_directory / name) for name in OPTIONS_BY_VARIANT))


if __name__ == "__main__":
    main()
