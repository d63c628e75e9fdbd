"""Matching of detections to labels, and average precision as COCO defines it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unglint.core.arrays import Array
from unglint.inference.boxes import CLASS_COLUMN, SCORE_COLUMN, compute_pairwise_iou
from unglint.kernels.jit import compile_loop

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_LEVELS = np.linspace(0, 1, 101)
MIN_COLLECTED_SCORE = 0.001
"""Detections are collected down to this score, so that the precision-recall curves are complete."""
_MAX_DETECTIONS_PER_CLASS = 100


@dataclass(frozen=True, eq=False)
class ImageBoxes:
    """The labels and detections of one image, both as (n, 6) boxes. Detections are in order of descending score."""

    labels: Array
    detections: Array

    def limit_detections(self) -> "ImageBoxes":
        """Return a copy with only the 100 highest-scoring detections of each class, as in COCO.

        For a class with more than 100 labels, the limit is twice its label count.
        """
        retained_mask = np.zeros(len(self.detections), np.bool_)
        for class_id in np.unique(self.detections[:, CLASS_COLUMN]):
            label_count = np.count_nonzero(self.labels[:, CLASS_COLUMN] == class_id)
            max_count = 2 * label_count if label_count > _MAX_DETECTIONS_PER_CLASS else _MAX_DETECTIONS_PER_CLASS
            retained_mask[np.flatnonzero(self.detections[:, CLASS_COLUMN] == class_id)[:max_count]] = True
        return ImageBoxes(self.labels, self.detections[retained_mask])


@compile_loop
def _match_greedily(iou: Array, iou_thresholds: Array, matches: Array) -> None:
    for threshold_index in range(len(iou_thresholds)):
        matched_mask = np.zeros(iou.shape[1], np.bool_)
        for detection_index in range(iou.shape[0]):
            best_index = -1
            best_iou = iou_thresholds[threshold_index]
            for label_index in range(iou.shape[1]):
                if not matched_mask[label_index] and iou[detection_index, label_index] >= best_iou:
                    best_index = label_index
                    best_iou = iou[detection_index, label_index]
            matches[detection_index, threshold_index] = best_index
            if best_index >= 0:
                matched_mask[best_index] = True


def match_detections(
    image: ImageBoxes, iou_thresholds: Array = IOU_THRESHOLDS[:1], ignore_class: bool = False
) -> Array:
    """Match detections to labels greedily, in order of descending score. Classes must agree unless ignored.

    Returns:
        A (detections, thresholds) array of the matched label's index, or -1 for an unmatched detection.
    """
    iou = compute_pairwise_iou(image.detections.astype(np.float64), image.labels.astype(np.float64))
    if not ignore_class:
        iou = np.where(image.detections[:, None, CLASS_COLUMN] == image.labels[:, CLASS_COLUMN], iou, 0.0)
    matches = np.empty((len(iou), len(iou_thresholds)), np.int64)
    _match_greedily(iou, iou_thresholds, matches)
    return matches


def compute_precision_curves(images: Sequence[ImageBoxes], class_count: int) -> Array:
    """Compute the interpolated precision: the highest precision at or above each recall level.

    Returns:
        An array indexed by class, `IOU_THRESHOLDS` and `RECALL_LEVELS`. It is NaN for a class without labels.
    """
    curves = np.full((class_count, len(IOU_THRESHOLDS), len(RECALL_LEVELS)), np.nan)
    images = [image.limit_detections() for image in images]
    matched_masks = [match_detections(image, IOU_THRESHOLDS) >= 0 for image in images]
    for class_id in range(class_count):
        label_count = sum(np.count_nonzero(image.labels[:, CLASS_COLUMN] == class_id) for image in images)
        if not label_count:
            continue
        class_rows = [np.flatnonzero(image.detections[:, CLASS_COLUMN] == class_id) for image in images]
        scores = np.concatenate(
            [image.detections[rows, SCORE_COLUMN] for image, rows in zip(images, class_rows, strict=True)]
        )
        matched_mask = np.concatenate([mask[rows] for mask, rows in zip(matched_masks, class_rows, strict=True)])
        true_positive_counts = matched_mask[np.argsort(-scores, kind="stable")].cumsum(axis=0)
        for threshold_index, counts in enumerate(true_positive_counts.T):
            precision = np.maximum.accumulate((counts / np.arange(1, len(counts) + 1))[::-1])[::-1]
            recall_indices = np.searchsorted(counts / label_count, RECALL_LEVELS)
            curves[class_id, threshold_index] = np.r_[precision, 0][recall_indices]
    return curves


def compute_mean_average_precision(curves: Array) -> tuple[float, float]:
    """Compute mAP50 and mAP50-95 from precision curves. Both are NaN if there are no labels."""
    if np.isnan(curves).all():
        return float("nan"), float("nan")
    return float(np.nanmean(curves[:, 0])), float(np.nanmean(curves))
