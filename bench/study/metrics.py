"""The study's metrics, from a method's detections. The criteria were fixed before any detector was trained."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from unglint.core.arrays import Array
from unglint.evaluation.average_precision import ImageBoxes, match_detections
from unglint.inference.boxes import SCORE_COLUMN

FALSE_POSITIVES_PER_IMAGE = 0.5
"""Every method's threshold is set to give this rate."""
MATCH_IOU = 0.3
"""A box of a defect's class detects it at this IoU. NEU-DET's diffuse defects have no sharp outline."""
STRICT_MATCH_IOU = 0.5
MIN_GLARE_FRACTION = 0.5
"""A defect is under glare if glare covers more than this fraction of its box."""


@dataclass(frozen=True, eq=False)
class MatchScores:
    """The scores of a method's detections, divided by whether they match a label."""

    label_scores: Array
    """For every label, the score of the detection that matches it, or 0."""
    false_positive_scores: Array
    """The scores of the unmatched detections, in descending order."""
    image_count: int

    @classmethod
    def from_images(cls, images: Sequence[ImageBoxes], iou: float = MATCH_IOU) -> "MatchScores":
        label_scores = []
        false_positive_scores = []
        for image in images:
            label_indices = match_detections(image, np.array([iou]))[:, 0]
            is_matched = label_indices >= 0
            scores = np.zeros(len(image.labels))
            scores[label_indices[is_matched]] = image.detections[is_matched, SCORE_COLUMN]
            label_scores.append(scores)
            false_positive_scores.append(image.detections[~is_matched, SCORE_COLUMN])
        return cls(np.concatenate(label_scores), np.sort(np.concatenate(false_positive_scores))[::-1], len(images))

    def get_detected_mask(self, false_positives_per_image: float = FALSE_POSITIVES_PER_IMAGE) -> Array:
        """Return which labels score above the first false positive that would exceed the rate."""
        allowed_count = int(false_positives_per_image * self.image_count)
        if allowed_count >= len(self.false_positive_scores):
            return self.label_scores > 0
        return self.label_scores > self.false_positive_scores[allowed_count]


def compute_cochrans_q(is_detected: Array) -> tuple[float, float]:
    """Return Q and its p-value for a boolean (defects, methods) table. The null hypothesis is equal recall."""
    method_count = is_detected.shape[1]
    method_totals = is_detected.sum(axis=0)
    defect_totals = is_detected.sum(axis=1)
    denominator = method_count * defect_totals.sum() - (defect_totals**2).sum()
    if not denominator:  # the methods agree on every defect
        return 0.0, 1.0
    q = (method_count - 1) * (method_count * (method_totals**2).sum() - method_totals.sum() ** 2) / denominator
    return float(q), float(stats.chi2.sf(q, method_count - 1))


def compute_miss_ratio(
    candidate_mask: Array, baseline_mask: Array, surface_indices: Array
) -> tuple[float, float, float]:
    """Return the ratio of the candidate's misses to the baseline's, and its 95% interval by bootstrap over surfaces.

    The arguments have an entry for every defect: whether either method detected it, and its surface.
    """
    candidate_misses = np.bincount(surface_indices, ~candidate_mask)
    baseline_misses = np.bincount(surface_indices, ~baseline_mask)
    surface_count = len(candidate_misses)
    resamples = np.random.default_rng(0).integers(surface_count, size=(2000, surface_count))
    ratios = candidate_misses[resamples].sum(axis=1) / baseline_misses[resamples].sum(axis=1)
    low, high = np.percentile(ratios, [2.5, 97.5])
    return candidate_misses.sum() / baseline_misses.sum(), low, high
