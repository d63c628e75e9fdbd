"""Escape and false-reject rates, their confidence intervals, and threshold selection."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unglint.core.arrays import Array
from unglint.evaluation.average_precision import MIN_COLLECTED_SCORE, ImageBoxes, match_detections
from unglint.inference.boxes import SCORE_COLUMN

CANDIDATE_THRESHOLDS = np.round(np.geomspace(0.02, 0.9, 120), 4)
DEFAULT_MAX_ESCAPE_RATE = 0.05
_ESCAPE_RATE_WEIGHT = 2.0  # relative to the false-reject rate
_MIN_BANDWIDTH = 0.2
_MIN_RELATIVE_F2 = 0.98


@dataclass(frozen=True)
class Rate:
    """An observed proportion: a number of events out of a number of trials."""

    count: int
    total: int

    @property
    def fraction(self) -> float | None:
        """The proportion, or None if there were no trials."""
        return self.count / self.total if self.total else None

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """The exact (Clopper-Pearson) two-sided 95% interval."""
        from scipy.special import betaincinv

        lower = betaincinv(self.count, self.total - self.count + 1, 0.025) if self.count else 0.0
        upper = betaincinv(self.count + 1, self.total - self.count, 0.975) if self.count < self.total else 1.0
        return float(lower), float(upper)

    def to_json(self) -> dict[str, object]:
        """Return the representation used in JSON reports."""
        return {
            "count": self.count,
            "of": self.total,
            "rate": self.fraction,
            "bounds_95": list(self.confidence_interval),
        }

    def __str__(self) -> str:
        if not self.total:
            return "none to count"
        lower, upper = self.confidence_interval
        return f"{self.count} of {self.total} ({self.fraction:.1%}; 95% bounds {lower:.1%} to {upper:.1%})"


def _compute_max_scores(images: Sequence[ImageBoxes]) -> tuple[Array, Array]:
    """Return the highest detection score of each defective image, and of each clean image."""
    max_scores = np.array([image.detections[:, SCORE_COLUMN].max(initial=0) for image in images])
    defective_mask = np.array([len(image.labels) > 0 for image in images], np.bool_)
    return max_scores[defective_mask], max_scores[~defective_mask]


def compute_image_error_rates(images: Sequence[ImageBoxes]) -> tuple[Array, Array]:
    """Compute the escape rate and the false-reject rate at each of `CANDIDATE_THRESHOLDS`.

    An escape is a defective image without a detection, and a false reject is a clean image with a detection.
    """
    defective_scores, clean_scores = _compute_max_scores(images)
    escape_counts = (defective_scores < CANDIDATE_THRESHOLDS[:, None]).sum(axis=1)
    false_reject_counts = (clean_scores >= CANDIDATE_THRESHOLDS[:, None]).sum(axis=1)
    return escape_counts / max(len(defective_scores), 1), false_reject_counts / max(len(clean_scores), 1)


def _compute_f2_scores(images: Sequence[ImageBoxes]) -> Array:
    """Compute the box-level F2 score at each of `CANDIDATE_THRESHOLDS`.

    A poorly localised or misclassified box still rejects the part, so it counts as a true positive.
    """
    scores = np.concatenate([image.detections[:, SCORE_COLUMN] for image in images])
    matched_mask = np.concatenate(
        [match_detections(image, np.array([0.25]), ignore_class=True)[:, 0] >= 0 for image in images]
    )
    reported_mask = scores >= CANDIDATE_THRESHOLDS[:, None]
    label_count = sum(len(image.labels) for image in images)
    return np.asarray(5 * (reported_mask & matched_mask).sum(axis=1) / (4 * label_count + reported_mask.sum(axis=1)))


def _compute_logits(probabilities: Array) -> Array:
    return np.asarray(np.log(probabilities / (1 - probabilities)))


def _estimate_exceedance_rates(scores: Array) -> Array:
    """Estimate the fraction of new images, distributed like `scores`, that reach each of `CANDIDATE_THRESHOLDS`.

    This is a kernel estimate on logits. Its bandwidth follows Silverman's rule, so few or widely scattered scores
    result in a larger margin.
    """
    score_logits = _compute_logits(np.clip(scores, MIN_COLLECTED_SCORE, 1 - MIN_COLLECTED_SCORE))
    threshold_logits = _compute_logits(CANDIDATE_THRESHOLDS[:, None])
    bandwidth = max(_MIN_BANDWIDTH, 0.58 * score_logits.std() * len(score_logits) ** -0.2)
    return np.asarray((1 / (1 + np.exp((threshold_logits - score_logits) / bandwidth))).mean(axis=1))


def choose_threshold(
    images: Sequence[ImageBoxes], max_escape_rate: float | None, max_false_reject_rate: float | None
) -> float:
    """Choose a score threshold that meets the target rate on `images`, or comes closest. Each image counts as a part.

    If `max_false_reject_rate` is set, the result is the lowest threshold that meets it. Otherwise the target is
    `max_escape_rate`, or its default. The threshold then retains nearly the best box-level F2 score, and keeps a
    margin from the scores of both defective and clean images, because a threshold without one fails on new parts.
    """
    escape_rates, false_reject_rates = compute_image_error_rates(images)
    if max_false_reject_rate is not None:
        attainable_rate = max(max_false_reject_rate, false_reject_rates[-1])
        return float(CANDIDATE_THRESHOLDS[np.argmax(false_reject_rates <= attainable_rate)])
    if max_escape_rate is None:
        max_escape_rate = DEFAULT_MAX_ESCAPE_RATE
    allowed_indices = np.flatnonzero(escape_rates <= max(max_escape_rate, escape_rates[0]))
    f2_scores = _compute_f2_scores(images)
    defective_scores, clean_scores = _compute_max_scores(images)
    min_f2_score = f2_scores.max() * (_MIN_RELATIVE_F2 if len(clean_scores) else 1)
    max_index = min(allowed_indices[-1], np.flatnonzero(f2_scores >= min_f2_score)[-1])
    if not len(clean_scores):
        return float(CANDIDATE_THRESHOLDS[max_index])
    expected_escape_rates = 1 - _estimate_exceedance_rates(defective_scores)
    costs = _ESCAPE_RATE_WEIGHT * expected_escape_rates + _estimate_exceedance_rates(clean_scores)
    return float(CANDIDATE_THRESHOLDS[np.argmin(costs[: max_index + 1])])
