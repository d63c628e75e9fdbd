"""Commands that train, evaluate and convert models."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from unglint import app
from unglint.cli.console import CONSOLE_REPORTER, print_json, print_lines, print_message
from unglint.cli.options import BackendOption, JsonOption, MinScoreOption, ModelOption, RecipeOption

if TYPE_CHECKING:
    from unglint.evaluation.evaluate import Evaluation

_DataArgument = Annotated[
    Path, Argument(metavar="data", help="A folder of images or stored captures, with their labels.")
]
_UnlabelledOption = Annotated[
    bool, Option("--unlabelled-are-clean", help="Take images without a label as free of defects.")
]


def _format_metric(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _print_evaluation_text(evaluation: "Evaluation") -> None:
    metrics = evaluation.to_json()
    print_lines(
        f"mAP50 {_format_metric(metrics['map50'])}, mAP50-95 {_format_metric(metrics['map50_95'])}, "
        f"on {metrics['images']} images"
    )
    for name, row in (metrics["by_class"] | metrics["by_size"]).items():
        print_lines(
            f"  {name:24} {row['labels']:5} labels  "
            f"precision {_format_metric(row['precision'])}  recall {_format_metric(row['recall'])}"
        )
    for unit, (escapes, false_rejects) in evaluation.error_rates.items():
        print_lines(f"Escapes per {unit}: {escapes}", f"False rejects per {unit}: {false_rejects}")
    print_lines(f"No decision on {metrics['no_decisions']} images")


def _print_evaluation_json(evaluation: "Evaluation") -> None:
    print_json(evaluation.to_json())


def train_model(
    data_directory: _DataArgument,
    output_directory: Annotated[
        Path, Option("--output", "-o", help="The folder for model.onnx, the checkpoint and the report.")
    ],
    architecture: Annotated[
        str, Option("--arch", help="swift, yolov5, yolov5-w, yolov5-ca, yolo11 or mf-yolo11.")
    ] = "swift",
    time_budget_min: Annotated[
        float, Option("--minutes", min=0.01, max=100_000, help="The time budget for the whole command.")
    ] = 20.0,
    step_count: Annotated[
        int | None, Option("--steps", min=1, help="Train this many steps instead. A CPU repeats them exactly.")
    ] = None,
    seed: Annotated[int, Option("--seed", min=0, max=2**32)] = 0,
    max_escape_rate: Annotated[
        float | None, Option("--max-escapes", min=0, max=1, help="The threshold's target; 0.05 by default.")
    ] = None,
    max_false_reject_rate: Annotated[
        float | None, Option("--max-false-rejects", min=0, max=1, help="A target to use instead.")
    ] = None,
    hold_out_fraction: Annotated[
        float | None, Option("--hold-out", min=0.01, max=0.5, help="The share kept for the threshold.")
    ] = None,
    unlabelled_are_clean: _UnlabelledOption = False,
    recipe_path: Annotated[
        Path | None, Option("--recipe", help="Prepare the images with this recipe's imaging settings.")
    ] = None,
    camera_name: Annotated[
        str | None, Option("--camera", help="Train for this camera of the recipe and the captures.")
    ] = None,
    scale: Annotated[float | None, Option("--scale", min=0.01, max=4, help="Network pixels per image pixel.")] = None,
    backbone_path: Annotated[
        Path | None, Option("--backbone", help="The pretrained backbone's file, for training offline.")
    ] = None,
    pretrained: Annotated[bool, Option("--pretrained/--no-pretrained")] = True,
    width: Annotated[float | None, Option("--width", min=0.05, max=2, help="0.25 is size n, and 0.5 is s.")] = None,
    depth: Annotated[
        float | None, Option("--depth", min=0.05, max=2, help="For swift, 1 keeps its whole backbone.")
    ] = None,
    added_improvements: Annotated[
        list[str] | None, Option("--with", help="Switch one of the papers' improvements on.")
    ] = None,
    removed_improvements: Annotated[list[str] | None, Option("--without", help="Switch one off.")] = None,
) -> None:
    """Train a detector, and choose its threshold on held-out parts. Run it again to resume."""
    start_time_s = time.monotonic()  # before `app.training` is imported, since the budget covers the whole command
    request = app.training.TrainingRequest(
        data_directory=data_directory,
        output_directory=output_directory,
        unlabelled_are_clean=unlabelled_are_clean,
        recipe_path=recipe_path,
        camera_name=camera_name,
        hold_out_fraction=hold_out_fraction,
        architecture=architecture,
        width=width,
        depth=depth,
        added_improvements=tuple(added_improvements or ()),
        removed_improvements=tuple(removed_improvements or ()),
        backbone_weights=(backbone_path or True) if pretrained else False,
        scale=scale,
        time_budget_min=time_budget_min,
        step_count=step_count,
        seed=seed,
        max_escape_rate=max_escape_rate,
        max_false_reject_rate=max_false_reject_rate,
    )
    result = app.training.train_model(request, CONSOLE_REPORTER, start_time_s)
    if result is None:
        return
    print_lines(f"Threshold {result.threshold:g}. On the held-out parts that chose it:")
    _print_evaluation_text(result.evaluation)
    for warning in result.warnings:
        print_message(warning)
    print_lines(f"Wrote {result.model_path} and {result.report_path}")


def evaluate_model(
    data_directory: _DataArgument,
    model_path: ModelOption = None,
    recipe_path: RecipeOption = None,
    min_score: MinScoreOption = None,
    as_json: JsonOption = False,
    report_path: Annotated[
        Path | None, Option("--report", help="Write an HTML report with curves and a gallery of errors.")
    ] = None,
    unlabelled_are_clean: _UnlabelledOption = False,
    backend_name: BackendOption = "auto",
) -> None:
    """Measure mAP, escapes and false rejects on labelled images that the model was not trained on."""
    options = app.inspect_files.InspectorOptions(model_path, recipe_path, min_score, backend_name)
    print_evaluation = _print_evaluation_json if as_json else _print_evaluation_text
    app.evaluation.evaluate_dataset(
        data_directory, unlabelled_are_clean, options, report_path, CONSOLE_REPORTER, print_evaluation
    )


def export_model(
    source_path: Annotated[
        Path, Argument(metavar="source", help="A training folder or its checkpoint; for tensorrt, an ONNX file too.")
    ],
    target_format: Annotated[Literal["onnx", "tensorrt"], Option("--to")],
    output_path: Annotated[
        Path | None, Option("--output", "-o", help="By default model.onnx beside the checkpoint.")
    ] = None,
) -> None:
    """Export a model and verify it. A TensorRT engine is built for this GPU and kept in the cache."""
    for event in app.model_files.export_model(source_path, output_path, target_format == "tensorrt", print_message):
        if isinstance(event, app.model_files.OnnxExported):
            print_lines(f"Wrote {event.model_path}; it matches PyTorch.")
        else:
            print_lines(
                f"The engine for {event.device_description} matches ONNX Runtime. It is in {event.cache_directory}"
            )


def import_model(
    source_path: Annotated[
        Path, Argument(metavar="source", help="A YOLOv5, v8 or 11 detection model, exported to ONNX without NMS.")
    ],
    good_images_directory: Annotated[
        Path, Option("--good", help="A folder of images of good parts, which teach what a valid picture is.")
    ],
    output_path: Annotated[Path, Option("--output", "-o")],
    threshold: Annotated[float, Option("--threshold", min=0.001, max=0.999)] = 0.25,
    class_list: Annotated[
        str | None, Option("--classes", help="Class names with commas, if the file has none.")
    ] = None,
    smallest_defect_px: Annotated[
        float, Option("--smallest-defect-px", min=1, help="A burnt-out patch this long gives no decision.")
    ] = 10.0,
) -> None:
    """Adopt a model that another tool trained."""
    class_names = [name.strip() for name in class_list.split(",")] if class_list else None
    metadata = app.model_files.import_model(
        source_path, good_images_directory, output_path, threshold, class_names, smallest_defect_px
    )
    print_lines(
        f"Wrote {output_path}: {metadata.output} layout, classes {', '.join(metadata.classes)}. "
        "Test it with `unglint evaluate`."
    )
