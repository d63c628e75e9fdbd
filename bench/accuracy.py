"""Accuracy of `unglint train` with default options, on NEU-DET or on three held-out ball-screw positions.

Usage: python -m bench.accuracy neu-det|bsdata OUTPUT_DIRECTORY [TRAIN_OPTIONS]
"""

import csv
import subprocess
import sys
from pathlib import Path

from bench.measure import build_command, get_data_directory

TEST_POSITIONS = ("332500_225", "490000_180", "585000_090")


def run_unglint(*arguments: object) -> None:
    subprocess.run(build_command(*arguments), check=True)


def split_ball_screws(source_directory: Path, output_directory: Path) -> None:
    """Create the subsets `train` and `test` from symbolic links, with their rows of groups.csv."""
    with (source_directory / "groups.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    for subset in ("train", "test"):
        subset_rows = [row for row in rows if (row[1] in TEST_POSITIONS) == (subset == "test")]
        for name in (name for row in subset_rows for name in (row[0], f"label/{Path(row[0]).stem}.json")):
            link = output_directory / subset / name
            if (source_directory / name).exists() and not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to((source_directory / name).resolve())
        with (output_directory / subset / "groups.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *subset_rows])


def main(dataset_name: str, output_directory: Path, train_options: list[str]) -> None:
    source_directory = get_data_directory() / "labelled" / dataset_name
    model_directory = output_directory / "model"
    if dataset_name == "bsdata":
        split_ball_screws(source_directory, output_directory)
        run_unglint("train", output_directory / "train", "-o", model_directory, *train_options)
        print("On the held-out positions:", flush=True)
        options = ["--model", model_directory / "model.onnx", "--report", output_directory / "test.html"]
        run_unglint("evaluate", output_directory / "test", *options)
    else:
        run_unglint("train", source_directory, "-o", model_directory, *train_options)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
