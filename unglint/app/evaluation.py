"""Evaluation of a model or a recipe on a labelled data set."""

from collections.abc import Callable, Sequence
from pathlib import Path

from unglint.app.inspect_files import InspectorOptions, open_inspector
from unglint.app.labelled_data import load_labelled_data
from unglint.app.reporter import Reporter
from unglint.core.errors import InputError
from unglint.datasets.sample import Sample
from unglint.evaluation.evaluate import Evaluation, evaluate_sample, normalise_class_names
from unglint.inspection.inspector import Inspector


def _select_samples_by_camera(samples: Sequence[Sample], inspector: Inspector, reporter: Reporter) -> Sequence[Sample]:
    if not inspector.cameras:
        return samples
    unused_cameras = {sample.camera for sample in samples if sample.camera} - set(inspector.cameras)
    if unused_cameras:
        camera_names = ", ".join(sorted(unused_cameras))
        reporter.report_message(f"Excluded the camera {camera_names}, which the recipe does not use.")
    return [sample for sample in samples if sample.camera not in unused_cameras]


def evaluate_dataset(
    data_directory: Path,
    unlabelled_are_clean: bool,
    options: InspectorOptions,
    report_path: Path | None,
    reporter: Reporter,
    report_evaluation: Callable[[Evaluation], None],
) -> None:
    """Inspect every labelled sample, and compare the results with the labels.

    Args:
        data_directory: The images or captures, with their labels.
        unlabelled_are_clean: Whether an image without a label counts as free of defects.
        options: The model or recipe to evaluate.
        report_path: The HTML report to write, if any.
        reporter: Receives messages and progress.
        report_evaluation: Receives the metrics before the report is written, so that a failure there loses nothing.
    """
    with open_inspector(options) as inspector:
        dataset = load_labelled_data(data_directory, unlabelled_are_clean, reporter.report_message)
        samples = _select_samples_by_camera(
            normalise_class_names(dataset.samples, inspector.classes), inspector, reporter
        )
        if not samples:
            raise InputError(f"{data_directory} has no labelled image from the camera {', '.join(inspector.cameras)}.")
        labelled_classes = {label.name for sample in samples for label in sample.labels}
        unknown_classes = sorted(labelled_classes - set(inspector.classes))
        if unknown_classes:
            reporter.report_message(
                f"The model's classes are {', '.join(inspector.classes)}, "
                f"so it cannot classify {', '.join(unknown_classes)}."
            )
        class_names = [*inspector.classes, *unknown_classes]
        outcomes = [
            evaluate_sample(inspector, sample, class_names) for sample in reporter.track_fraction(samples, "Evaluating")
        ]
        evaluation = Evaluation(class_names, outcomes, inspector.recipe.rules)
        report_evaluation(evaluation)
        if report_path:
            from unglint.evaluation.report import write_report  # needs Matplotlib, from the train extra

            title = f"{options.model_path or options.recipe_path} on {data_directory}"
            write_report(evaluation, inspector, title, report_path)
