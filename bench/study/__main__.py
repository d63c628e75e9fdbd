"""The imaging study: `python -m bench.study`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from bench.measure import get_data_directory
from bench.study import metrics, runs
from bench.study.methods import METHODS, Method
from bench.study.report import write_report
from unglint.datasets.reader import read_dataset
from unglint.evaluation.average_precision import ImageBoxes

DEFAULT_OUTPUT_DIRECTORY = Path("build/study")


def main(
    folds: Annotated[int, typer.Option(min=1, max=runs.FOLD_COUNT, help="How many of the four folds to test on.")] = 1,
    steps: Annotated[int, typer.Option(min=1, help="Training steps per detector.")] = 1200,
    output_directory: Annotated[
        Path, typer.Option("--folder", help="The directory for 3 GB of images, the models and the chart.")
    ] = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Train the same detector on every method of imaging real surfaces under simulated glare, and compare them."""
    dataset = read_dataset(get_data_directory() / "labelled" / "neu-det", False)
    classes = dataset.classes
    glare_fractions = runs.render_dataset(dataset, output_directory)
    results: dict[Method, list[ImageBoxes]] = {method: [] for method in METHODS}
    is_under_glare = []
    for fold in range(folds):
        for index in runs.select_fold_indices(len(glare_fractions), fold):
            is_under_glare += [fraction > metrics.MIN_GLARE_FRACTION for fraction in glare_fractions[index]]
        for method in METHODS:
            for index, boxes in runs.train_and_detect(dataset, method, fold, steps, output_directory).items():
                labels = [(*label.box, 1, classes.index(label.name)) for label in dataset.samples[index].labels]
                results[method].append(ImageBoxes(np.reshape(labels, (-1, 6)), np.reshape(boxes, (-1, 6))))
    write_report(results, len(classes), np.array(is_under_glare), output_directory / "study.png")


if __name__ == "__main__":
    typer.run(main)
