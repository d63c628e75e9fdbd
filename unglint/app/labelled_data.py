"""Reading a labelled data set for training or evaluation."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from unglint.core.errors import InputError
from unglint.datasets.reader import read_dataset
from unglint.datasets.sample import Dataset


def load_labelled_data(
    data_directory: Path, unlabelled_are_clean: bool, report_message: Callable[[str], None]
) -> Dataset:
    """Read a data set, and report what it contains and what was excluded.

    Raises:
        InputError: It has no usable sample.
    """
    dataset = read_dataset(data_directory, unlabelled_are_clean)
    samples = dataset.samples
    label_counts = Counter(label.name for sample in samples for label in sample.labels)
    formats = ", ".join(f"{name} for {count}" for name, count in dataset.format_counts.items()) or "none"
    clean_count = sum(not sample.labels for sample in samples)
    part_count = len({sample.part for sample in samples})
    report_message(
        f"Found {len(samples)} images of {part_count} parts, {clean_count} of them clean. Labels: {formats}."
    )
    report_message("Defects: " + (", ".join(f"{name} {label_counts[name]}" for name in dataset.classes) or "none"))
    for error_message in dataset.error_messages:
        report_message(f"Not used: {error_message}.")
    if dataset.unlabelled_paths:
        report_message(
            f"Excluded {len(dataset.unlabelled_paths)} images without a label, such as {dataset.unlabelled_paths[0]}. "
            "If they are clean, move them to a directory named good, or pass --unlabelled-are-clean."
        )
    if not samples:
        raise InputError(
            f"{data_directory} has no usable labelled image. Add labels in YOLO, VOC, COCO, LabelMe or mask format."
        )
    return dataset
