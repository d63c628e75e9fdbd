"""The final stage of training: export, threshold selection on held-out parts, and the reports."""

import json
import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from unglint.datasets.sample import Sample
from unglint.evaluation.error_rates import DEFAULT_MAX_ESCAPE_RATE, choose_threshold
from unglint.evaluation.evaluate import Evaluation, evaluate_sample, score_sample
from unglint.evaluation.report import write_report
from unglint.export.model_file import write_model
from unglint.export.to_onnx import export_onnx
from unglint.inference.detector import Detector
from unglint.inspection.inspector import Inspector
from unglint.inspection.recipe import ImagingSettings, Recipe
from unglint.models.checkpoint import CHECKPOINT_FILENAME, Checkpoint

MODEL_FILENAME = "model.onnx"
REPORT_FILENAME = "report.html"


def _describe_target(max_escape_rate: float | None, max_false_reject_rate: float | None) -> dict[str, float]:
    if max_false_reject_rate is not None:
        return {"max_false_rejects": max_false_reject_rate}
    return {"max_escapes": DEFAULT_MAX_ESCAPE_RATE if max_escape_rate is None else max_escape_rate}


def release_model(
    checkpoint: Checkpoint,
    held_out_samples: Sequence[Sample],
    imaging: ImagingSettings,
    output_directory: Path,
    target_rates: tuple[float | None, float | None],
    track_progress: Callable[[Sequence[Sample]], Iterable[Sample]],
) -> tuple[Evaluation, float]:
    """Export a trained model with a threshold chosen on `held_out_samples`, and write its reports.

    Args:
        checkpoint: The completed run. It is saved again with the threshold.
        held_out_samples: Labelled images that were not trained on.
        imaging: The preprocessing settings that the model was trained with.
        output_directory: The directory for the model, the checkpoint and the HTML and JSON reports.
        target_rates: The maximum escape rate and the maximum false-reject rate. At most one of them is set.
        track_progress: Wraps each pass over the samples, to display progress.

    Returns:
        The evaluation at the chosen threshold, and that threshold.
    """
    metadata = checkpoint.metadata
    class_names = metadata.classes
    # A model without its threshold must never appear under the final name.
    with tempfile.TemporaryDirectory(dir=output_directory, prefix=".") as temporary_directory:
        temporary_model_path = Path(temporary_directory) / MODEL_FILENAME
        model = export_onnx(checkpoint, temporary_model_path)
        detector = Detector(temporary_model_path)
    recipe = Recipe.model_construct(model=detector.path, imaging=imaging)
    create_inspector = partial(Inspector, recipe, detector.backend, loaded_detectors={detector.path: detector})
    inspector = create_inspector()
    scored_images = [score_sample(inspector, sample, class_names) for sample in track_progress(held_out_samples)]
    threshold = choose_threshold(scored_images, *target_rates)
    inspector = create_inspector(min_score=threshold)
    outcomes = [
        evaluate_sample(inspector, sample, class_names, scored_image)
        for sample, scored_image in zip(track_progress(held_out_samples), scored_images, strict=True)
    ]
    evaluation = Evaluation(class_names, outcomes)
    metrics = evaluation.to_json()
    provenance = {
        **metadata.provenance,
        "target": _describe_target(*target_rates),
        "steps": checkpoint.steps,
        "held_out": {key: metrics[key] for key in ("map50", "map50_95", "per_image")},
    }
    metadata = metadata.model_copy(update={"threshold": threshold, "provenance": provenance})
    write_model(model, metadata, output_directory / MODEL_FILENAME)
    checkpoint.model_copy(update={"metadata": metadata}).write_file(output_directory / CHECKPOINT_FILENAME)
    (output_directory / "report.json").write_text(json.dumps({"threshold": threshold, **metrics}, indent=1))
    title = f"{metadata.architecture} on held-out parts, which also chose its threshold of {threshold:g}"
    write_report(evaluation, inspector, title, output_directory / REPORT_FILENAME)
    return evaluation, threshold
