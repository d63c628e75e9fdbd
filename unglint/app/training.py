"""Training of a detector, from a labelled data set to a model file with its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from unglint.app.labelled_data import load_labelled_data
from unglint.app.reporter import Reporter
from unglint.core.errors import InputError
from unglint.datasets.sample import Sample
from unglint.evaluation.error_rates import DEFAULT_MAX_ESCAPE_RATE
from unglint.evaluation.evaluate import Evaluation
from unglint.evaluation.split import split_by_part
from unglint.inspection.recipe import ImagingSettings, load_recipe
from unglint.models.networks.network_config import create_network_config


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """The options of `unglint train`. None selects the default."""

    data_directory: Path
    output_directory: Path
    unlabelled_are_clean: bool
    recipe_path: Path | None
    camera_name: str | None
    hold_out_fraction: float | None
    architecture: str
    width: float | None
    depth: float | None
    added_improvements: tuple[str, ...]
    removed_improvements: tuple[str, ...]
    backbone_weights: Path | bool
    """A file of pretrained weights, True to download them, or False for random weights."""
    scale: float | None
    time_budget_min: float
    step_count: int | None
    seed: int
    max_escape_rate: float | None
    max_false_reject_rate: float | None


@dataclass(frozen=True)
class TrainingResult:
    """A trained model, and its evaluation on the held-out parts that selected its threshold."""

    model_path: Path
    report_path: Path
    threshold: float
    evaluation: Evaluation
    warnings: tuple[str, ...]


def _split_samples(samples: Sequence[Sample], request: TrainingRequest) -> tuple[Sequence[Sample], Sequence[Sample]]:
    """Return the selected camera's training samples and held-out samples."""
    if request.camera_name is not None:
        samples = [sample for sample in samples if sample.camera in (None, request.camera_name)]
    if not any(sample.labels for sample in samples):
        raise InputError(f"{request.data_directory} has no labelled defect to train on. Label the defects first.")
    training_samples, held_out_samples = split_by_part(samples, request.seed, request.hold_out_fraction)
    if not any(sample.labels for sample in held_out_samples):
        raise InputError(
            f"{request.data_directory} has too few parts with defects to hold one out for the threshold. "
            "Label more parts."
        )
    return training_samples, held_out_samples


def list_target_warnings(
    evaluation: Evaluation, max_escape_rate: float | None, max_false_reject_rate: float | None
) -> tuple[str, ...]:
    """Return a message for a missed target, and one for a false-reject rate that could not be measured."""
    escapes, false_rejects = evaluation.error_rates["image"]
    if max_false_reject_rate is None:
        actual_rate = escapes.fraction
        target_rate = DEFAULT_MAX_ESCAPE_RATE if max_escape_rate is None else max_escape_rate
    else:
        actual_rate = false_rejects.fraction
        target_rate = max_false_reject_rate
    warnings = []
    if (actual_rate or 0) > target_rate:
        warnings.append(
            f"No threshold meets the target of {target_rate:.1%}. Check the labels in the report, or train longer."
        )
    if not false_rejects.total:
        warnings.append(
            "No clean image was held out, so false rejects are unknown. Add good parts in a directory named good."
        )
    return tuple(warnings)


def train_model(request: TrainingRequest, reporter: Reporter, start_time_s: float) -> TrainingResult | None:
    """Train or resume, select the threshold on held-out parts, and write the model and its report.

    Args:
        request: The data and the settings.
        reporter: Receives messages and progress.
        start_time_s: The `time.monotonic()` from which the time budget counts.

    Returns:
        None in every `torchrun` process but the first, which alone writes the model.
    """
    if request.max_escape_rate is not None and request.max_false_reject_rate is not None:
        raise InputError("One threshold cannot meet two targets. Give either --max-escapes or --max-false-rejects.")
    network_config = create_network_config(
        request.architecture.lower(),
        request.width,
        request.depth,
        request.added_improvements,
        request.removed_improvements,
    )
    imaging = ImagingSettings()
    if request.recipe_path:
        imaging = load_recipe(request.recipe_path).get_camera_settings(request.camera_name or "").imaging
    dataset = load_labelled_data(request.data_directory, request.unlabelled_are_clean, reporter.report_message)
    training_samples, held_out_samples = _split_samples(dataset.samples, request)
    reporter.report_message(
        f"Training on {len(training_samples)} images; holding out {len(held_out_samples)}, "
        f"of {len({sample.part for sample in held_out_samples})} parts."
    )

    # PyTorch takes seconds to load, so invalid input is refused first.
    from unglint.export.release import MODEL_FILENAME, REPORT_FILENAME, release_model
    from unglint.models.training.fit import join_process_group
    from unglint.models.training.trainer import TrainingOptions, train_detector

    output_directory = request.output_directory
    options = TrainingOptions(
        network_config,
        imaging,
        request.time_budget_min,
        request.step_count,
        request.seed,
        request.backbone_weights,
        request.scale,
    )
    with join_process_group() as process, reporter.show_progress("Training") as report_progress:
        checkpoint = train_detector(
            training_samples,
            held_out_samples,
            dataset.classes,
            output_directory,
            options,
            process,
            start_time_s,
            report_progress,
        )
    if process.rank != 0:
        return None
    reporter.report_message(f"Trained for {checkpoint.steps} steps. Exporting.")
    target_rates = (request.max_escape_rate, request.max_false_reject_rate)
    track_progress = partial(reporter.track_fraction, title="Evaluating")
    evaluation, threshold = release_model(
        checkpoint, held_out_samples, imaging, output_directory, target_rates, track_progress
    )
    warnings = list_target_warnings(evaluation, *target_rates)
    return TrainingResult(
        output_directory / MODEL_FILENAME, output_directory / REPORT_FILENAME, threshold, evaluation, warnings
    )
