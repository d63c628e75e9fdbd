"""Evaluation of a model or a recipe on labelled images."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from unglint.core.arrays import Array
from unglint.core.errors import CaptureError
from unglint.datasets.names import fold_name
from unglint.datasets.sample import Label, Sample
from unglint.evaluation.average_precision import (
    MIN_COLLECTED_SCORE,
    ImageBoxes,
    compute_mean_average_precision,
    compute_precision_curves,
    match_detections,
)
from unglint.evaluation.error_rates import Rate
from unglint.files.capture import DEFAULT_CAMERA, Shot, load_capture
from unglint.inference.boxes import CLASS_COLUMN, compute_areas
from unglint.inference.defect import Defect
from unglint.inspection.camera_pipeline import CameraPipeline
from unglint.inspection.geometry import get_box_corners, intersects_box
from unglint.inspection.inspector import Inspector
from unglint.inspection.measurement import extract_outlines
from unglint.inspection.preprocessing import PreprocessedImage
from unglint.inspection.recipe import Rule
from unglint.inspection.result import Finding, InspectionResult, Verdict
from unglint.inspection.rules import evaluate_rules

SIZE_EDGES_PX = (0, 16, 32, 96, np.inf)


@dataclass(frozen=True, eq=False)
class SampleOutcome:
    """The labels, detections and verdict of one labelled image."""

    sample: Sample
    all_boxes: ImageBoxes
    """With every detection down to `MIN_COLLECTED_SCORE`."""
    reported_boxes: ImageBoxes
    """With the detections that inspection reported."""
    result: InspectionResult
    label_findings: Sequence[Finding]
    """The labels, located and measured like defects, so that the recipe's rules can decide whether the part is bad."""


def load_shot(sample: Sample, camera: str = DEFAULT_CAMERA) -> Shot:
    """Load the frames of `sample`. A plain image file is attributed to `camera`."""
    return load_capture(sample.path, camera, sample.shot).shots[0]


def normalise_class_names(samples: Sequence[Sample], class_names: Sequence[str]) -> list[Sample]:
    """Return `samples` with each label spelt as in `class_names`, where only the letter case differs."""
    spellings = {fold_name(name): name for name in class_names}

    def normalise_label(label: Label) -> Label:
        return replace(label, name=spellings.get(fold_name(label.name), label.name))

    return [replace(sample, labels=tuple(map(normalise_label, sample.labels))) for sample in samples]


def _convert_to_rows(defects: Iterable[Defect], class_names: Sequence[str]) -> Array:
    rows = [(*defect.box, defect.score, class_names.index(defect.label)) for defect in defects]
    return np.array(rows, np.float64).reshape(-1, 6)


def _convert_labels_to_defects(sample: Sample) -> list[Defect]:
    return [Defect(label.name, 1, label.box) for label in sample.labels]


def _get_pipeline(inspector: Inspector, shot: Shot) -> CameraPipeline:
    """Return the shot's pipeline, or its camera's if the shot lacks the calibration that the recipe requires."""
    with suppress(CaptureError):
        return inspector.get_pipeline_for_shot(shot)
    return inspector.get_pipeline(shot.camera)


def _fuse_shot(inspector: Inspector, shot: Shot) -> PreprocessedImage | None:
    """Return the linear image, or None if the frames are invalid, for which inspection gives no decision."""
    with suppress(CaptureError):
        return inspector.get_pipeline_for_shot(shot).preprocessor.fuse_shot_linear(shot)
    return None


def _score_image(
    pipeline: CameraPipeline, linear_image: PreprocessedImage | None, sample: Sample, class_names: Sequence[str]
) -> ImageBoxes:
    defects: list[Defect] = []
    if linear_image is not None:
        with suppress(CaptureError):
            image = pipeline.preprocessor.apply_tone_mapping(linear_image).image
            defects = pipeline.detect_defects(image, MIN_COLLECTED_SCORE)
    labels = _convert_to_rows(_convert_labels_to_defects(sample), class_names)
    return ImageBoxes(labels, _convert_to_rows(defects, class_names)).limit_detections()


def _measure_labels(pipeline: CameraPipeline, intensity: Array | None, sample: Sample, view: int) -> list[Finding]:
    """Measure each label in the region, by its outline in `intensity`, or by its box if that is None."""
    region = None if pipeline.settings.locate else pipeline.settings.region
    findings = []
    for defect in _convert_labels_to_defects(sample):
        if region is None or intersects_box(np.array(region), defect.box):
            outlines = [get_box_corners(defect.box)] if intensity is None else extract_outlines(intensity, defect.box)
            findings.append(pipeline.measure_defect(view, defect, outlines))
    return findings


def score_sample(inspector: Inspector, sample: Sample, class_names: Sequence[str]) -> ImageBoxes:
    """Return the labels of `sample`, and its detections down to `MIN_COLLECTED_SCORE`."""
    shot = load_shot(sample, inspector.file_camera)
    return _score_image(_get_pipeline(inspector, shot), _fuse_shot(inspector, shot), sample, class_names)


def evaluate_sample(
    inspector: Inspector, sample: Sample, class_names: Sequence[str], all_boxes: ImageBoxes | None = None
) -> SampleOutcome:
    """Inspect and score `sample`, from one fusion. `all_boxes` is the result of `score_sample`, if already known."""
    shot = load_shot(sample, inspector.file_camera)
    inspected_images: list[PreprocessedImage] = []
    result = inspector.inspect_shot(shot, lambda _view, _camera, image: inspected_images.append(image))
    # If fusion failed, inspection gave no decision. Repeat it, so that an error in the settings is raised.
    linear_image = inspected_images[0] if inspected_images else _fuse_shot(inspector, shot)
    pipeline = _get_pipeline(inspector, shot)
    all_boxes = all_boxes or _score_image(pipeline, linear_image, sample, class_names)
    reported_defects = sorted((finding.defect for finding in result.findings), key=lambda defect: -defect.score)
    reported_boxes = ImageBoxes(all_boxes.labels, _convert_to_rows(reported_defects, class_names))
    # Only rules use the sizes. Without an image, the labels' boxes still show whether this is a false reject.
    intensity = linear_image.intensity if linear_image and inspector.recipe.rules else None
    label_findings = _measure_labels(pipeline, intensity, sample, shot.view)
    return SampleOutcome(sample, all_boxes, reported_boxes, result, label_findings)


@dataclass(frozen=True, eq=False)
class _MatchedBoxes:
    """The (n, 6) labels or reported detections of all images, and whether each has a match at IoU 0.5."""

    rows: Array
    matched_mask: Array

    def select_class(self, class_id: int) -> Array:
        return np.asarray(self.matched_mask[self.rows[:, CLASS_COLUMN] == class_id])

    def select_size(self, min_side_px: float, max_side_px: float) -> Array:
        areas = compute_areas(self.rows)
        return self.matched_mask[(areas >= min_side_px**2) & (areas < max_side_px**2)]


def _match_reported_boxes(outcomes: Sequence[SampleOutcome]) -> tuple[_MatchedBoxes, _MatchedBoxes]:
    """Return the labels and the reported detections."""
    images = [outcome.reported_boxes for outcome in outcomes]
    matches = [match_detections(image)[:, 0] for image in images]
    label_masks = [
        np.isin(np.arange(len(image.labels)), label_indices)
        for image, label_indices in zip(images, matches, strict=True)
    ]
    return (
        _MatchedBoxes(np.concatenate([image.labels for image in images]), np.concatenate(label_masks)),
        _MatchedBoxes(np.concatenate([image.detections for image in images]), np.concatenate(matches) >= 0),
    )


def _summarise_matches(label_mask: Array, detection_mask: Array) -> dict[str, Any]:
    """Return the JSON metrics of labels and detections, given whether each has a match."""
    return {
        "labels": len(label_mask),
        "precision": Rate(int(detection_mask.sum()), len(detection_mask)).fraction,
        "recall": Rate(int(label_mask.sum()), len(label_mask)).fraction,
    }


def _summarise_curves(precision_curves: Array) -> dict[str, float | None]:
    values = zip(("map50", "map50_95"), compute_mean_average_precision(precision_curves), strict=True)
    return {key: None if np.isnan(value) else value for key, value in values}


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The metrics of a set of outcomes. `rules` decide from the labels which parts are bad."""

    class_names: Sequence[str]
    outcomes: Sequence[SampleOutcome]
    rules: Sequence[Rule] = ()

    @cached_property
    def precision_curves(self) -> Array:
        """The result of `compute_precision_curves`."""
        return compute_precision_curves([outcome.all_boxes for outcome in self.outcomes], len(self.class_names))

    def _classify_capture(self, outcomes: Sequence[SampleOutcome]) -> tuple[bool, bool]:
        """Return whether a capture is bad, and whether it is accepted. Count and area rules span all of its shots."""
        label_findings = [finding for outcome in outcomes for finding in outcome.label_findings]
        reported_findings = [finding for outcome in outcomes for finding in outcome.result.findings]
        is_bad = evaluate_rules(self.rules, label_findings, []).verdict is not Verdict.ACCEPT
        verdicts = {outcome.result.verdict for outcome in outcomes}
        verdicts.add(evaluate_rules(self.rules, reported_findings, []).verdict)
        return is_bad, verdicts == {Verdict.ACCEPT}

    def _compute_error_rates(self, parts: Iterable[Iterable[Sequence[SampleOutcome]]]) -> tuple[Rate, Rate]:
        """Compute the escape and false-reject rates. A part is a list of captures, and a capture a list of shots."""
        bad_counts = Counter[bool]()
        good_counts = Counter[bool]()
        for captures in parts:
            bad_flags, accepted_flags = zip(*map(self._classify_capture, captures), strict=True)
            counts_by_acceptance = bad_counts if any(bad_flags) else good_counts
            counts_by_acceptance[all(accepted_flags)] += 1
        return Rate(bad_counts[True], bad_counts.total()), Rate(good_counts[False], good_counts.total())

    @cached_property
    def error_rates(self) -> dict[str, tuple[Rate, Rate]]:
        """Escapes and false rejects per "part" and per "image". No decision on a good part is a false reject."""
        captures_by_part: dict[str, dict[Path, list[SampleOutcome]]] = defaultdict(lambda: defaultdict(list))
        for outcome in self.outcomes:
            captures_by_part[outcome.sample.part][outcome.sample.path].append(outcome)
        return {
            "part": self._compute_error_rates(captures.values() for captures in captures_by_part.values()),
            "image": self._compute_error_rates([[outcome]] for outcome in self.outcomes),
        }

    @cached_property
    def confusion_matrix(self) -> Array:
        """Counts indexed by [labelled class, detected class]. The last row and column count unmatched boxes."""
        matrix = np.zeros((len(self.class_names) + 1,) * 2, int)
        for outcome in self.outcomes:
            boxes = outcome.reported_boxes
            label_indices = match_detections(boxes, ignore_class=True)[:, 0]
            label_classes = boxes.labels[:, CLASS_COLUMN].astype(int)
            matched_classes = np.r_[label_classes, -1][label_indices]
            np.add.at(matrix, (matched_classes, boxes.detections[:, CLASS_COLUMN].astype(int)), 1)
            np.add.at(matrix[:, -1], np.delete(label_classes, label_indices[label_indices >= 0]), 1)
        return matrix

    def to_json(self) -> dict[str, Any]:
        """Return the metrics as `unglint evaluate --json` prints them."""
        labels, detections = _match_reported_boxes(self.outcomes)
        by_class = {
            name: _summarise_matches(labels.select_class(class_id), detections.select_class(class_id))
            | _summarise_curves(self.precision_curves[[class_id]])
            for class_id, name in enumerate(self.class_names)
        }
        by_size = {}
        for min_px, max_px in pairwise(SIZE_EDGES_PX):
            name = f"{min_px} px and up" if max_px == np.inf else f"{min_px} to {max_px} px"
            by_size[name] = _summarise_matches(
                labels.select_size(min_px, max_px), detections.select_size(min_px, max_px)
            )
        rates = {
            f"per_{unit}": {"escapes": escapes.to_json(), "false_rejects": false_rejects.to_json()}
            for unit, (escapes, false_rejects) in self.error_rates.items()
        }
        return {
            "images": len(self.outcomes),
            "no_decisions": sum(outcome.result.verdict is Verdict.NO_DECISION for outcome in self.outcomes),
            **_summarise_curves(self.precision_curves),
            **_summarise_matches(labels.matched_mask, detections.matched_mask),
            **rates,
            "by_class": by_class,
            "by_size": by_size,
        }
