"""The evaluation report: one HTML file with embedded plots and thumbnails."""

import base64
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from unglint.core.arrays import Array
from unglint.core.filesystem import write_atomically
from unglint.evaluation.average_precision import RECALL_LEVELS, match_detections
from unglint.evaluation.error_rates import CANDIDATE_THRESHOLDS, compute_image_error_rates
from unglint.evaluation.evaluate import Evaluation, SampleOutcome, load_shot
from unglint.inference.boxes import CLASS_COLUMN, SCORE_COLUMN
from unglint.inspection.drawing import DETECTION_COLOUR, GROUND_TRUTH_COLOUR, convert_to_display_rgb, draw_box
from unglint.inspection.inspector import Inspector
from unglint.inspection.result import Verdict

_MAX_THUMBNAILS_PER_GALLERY = 24
_THUMBNAIL_SIZE_PX = 200
_MAX_NO_DECISION_ROWS = 100


@dataclass(frozen=True, eq=False)
class _DetectionError:
    """A missed label or a false positive."""

    outcome: SampleOutcome
    box: Array
    caption: str
    severity: float
    """The sort key of a gallery. Errors that changed a verdict have the highest values."""


def _encode_data_url(media_subtype: str, content: bytes) -> str:
    return f"data:image/{media_subtype};base64,{base64.b64encode(content).decode()}"


def _render_plot(draw_plot: Callable[[Any, Evaluation], None], evaluation: Evaluation) -> str:
    buffer = io.BytesIO()
    # Class names are user input and must not be parsed as formulas.
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        plot = Figure(figsize=(5.2, 3.6), layout="constrained")
        draw_plot(plot.subplots(), evaluation)
        plot.savefig(buffer, format="svg")
    return _encode_data_url("svg+xml", buffer.getvalue())


def _draw_precision_curves(axes: Any, evaluation: Evaluation) -> None:
    lines = [axes.plot(RECALL_LEVELS, curve[0])[0] for curve in evaluation.precision_curves]
    axes.set(xlabel="recall", ylabel="precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(lines, evaluation.class_names, fontsize=8)


def _draw_error_rates(axes: Any, evaluation: Evaluation) -> None:
    escape_rates, false_reject_rates = compute_image_error_rates([outcome.all_boxes for outcome in evaluation.outcomes])
    axes.plot(CANDIDATE_THRESHOLDS, 100 * escape_rates, label="defective images with no detection")
    axes.plot(CANDIDATE_THRESHOLDS, 100 * false_reject_rates, label="clean images with one")
    axes.set(xlabel="threshold", ylabel="%", xlim=(0, 0.9))
    axes.legend(fontsize=8)


def _render_thumbnail(inspector: Inspector, outcome: SampleOutcome, centre_box: Array) -> str:
    shot = load_shot(outcome.sample, inspector.file_camera)
    image = convert_to_display_rgb(
        inspector.get_pipeline(shot.camera).preprocessor.fuse_shot_linear(shot, check_consistency=False).intensity
    )
    zoom = _THUMBNAIL_SIZE_PX / max(64, 1.6 * (centre_box[2:4] - centre_box[:2]).max())
    offset = _THUMBNAIL_SIZE_PX / 2 - zoom * (centre_box[:2] + centre_box[2:4]) / 2
    crop = cv2.warpAffine(image, np.column_stack([np.eye(2) * zoom, offset]), (_THUMBNAIL_SIZE_PX, _THUMBNAIL_SIZE_PX))
    for boxes, colour in (
        (outcome.reported_boxes.labels, GROUND_TRUTH_COLOUR),
        (outcome.reported_boxes.detections, DETECTION_COLOUR),
    ):
        for box in boxes:
            draw_box(crop, box[:4] * zoom + np.tile(offset, 2), colour)
    return _encode_data_url("jpeg", cv2.imencode(".jpg", crop[..., ::-1])[1].tobytes())


def _match_leniently(outcome: SampleOutcome) -> Array:
    """Return each reported detection's label index, or -1, tolerating poor localisation and a wrong class."""
    return match_detections(outcome.reported_boxes, np.array([0.1]), ignore_class=True)[:, 0]


def _find_missed_labels(evaluation: Evaluation) -> Iterator[_DetectionError]:
    for outcome in evaluation.outcomes:
        label_indices = _match_leniently(outcome)
        severity = 1 if outcome.result.verdict is Verdict.ACCEPT else 0
        for box in np.delete(outcome.reported_boxes.labels, label_indices[label_indices >= 0], axis=0):
            yield _DetectionError(outcome, box, evaluation.class_names[int(box[CLASS_COLUMN])], severity)


def _find_false_positives(evaluation: Evaluation) -> Iterator[_DetectionError]:
    for outcome in evaluation.outcomes:
        base_severity = 0 if outcome.sample.labels else 1
        for box in outcome.reported_boxes.detections[_match_leniently(outcome) < 0]:
            caption = f"{evaluation.class_names[int(box[CLASS_COLUMN])]} {box[SCORE_COLUMN]:.2f}"
            yield _DetectionError(outcome, box, caption, base_severity + box[SCORE_COLUMN])


def _build_gallery(errors: Iterable[_DetectionError], inspector: Inspector) -> dict[str, Any]:
    sorted_errors = sorted(errors, key=lambda error: -error.severity)
    thumbnails = [
        {
            "url": _render_thumbnail(inspector, error.outcome, error.box),
            "caption": error.caption,
            "source": error.outcome.sample.name,
        }
        for error in sorted_errors[:_MAX_THUMBNAILS_PER_GALLERY]
    ]
    return {"count": len(sorted_errors), "thumbnails": thumbnails}


def write_report(evaluation: Evaluation, inspector: Inspector, title: str, path: Path) -> None:
    """Write the HTML report to `path` atomically. `inspector` preprocesses the images for the error galleries."""
    galleries = {
        "Missed defects": _build_gallery(_find_missed_labels(evaluation), inspector),
        "False alarms": _build_gallery(_find_false_positives(evaluation), inspector),
    }
    no_decisions = [
        (outcome.sample.name, outcome.result.reason)
        for outcome in evaluation.outcomes
        if outcome.result.verdict is Verdict.NO_DECISION
    ]
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    html = environment.get_template("report.html").render(
        title=title,
        metrics=evaluation.to_json(),
        rates=evaluation.error_rates,
        plots=[_render_plot(_draw_precision_curves, evaluation), _render_plot(_draw_error_rates, evaluation)],
        class_names=[*evaluation.class_names, "nothing"],
        confusion=evaluation.confusion_matrix.tolist(),
        galleries=galleries,
        no_decisions=no_decisions[:_MAX_NO_DECISION_ROWS],
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="replace")
