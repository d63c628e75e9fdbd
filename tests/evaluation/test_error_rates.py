import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from unglint.evaluation.average_precision import ImageBoxes
from unglint.evaluation.error_rates import Rate, choose_threshold

SCORE_LISTS = st.lists(st.floats(0.03, 0.85), min_size=1, max_size=40)


def create_images(defective_scores, clean_scores):
    """Create an image with one detection for each score. In a defective image, a label coincides with it."""

    def create_image(score, label_count):
        boxes = np.array([[0, 0, 9, 9, score, 0]], float)
        return ImageBoxes(boxes[:label_count], boxes)

    return [create_image(score, 1) for score in defective_scores] + [create_image(score, 0) for score in clean_scores]


@pytest.mark.parametrize(("count", "total"), [(0, 1), (0, 300), (3, 69), (69, 69)])
def test_confidence_interval_matches_clopper_pearson(count, total):
    expected = tuple(binomtest(count, total).proportion_ci(method="exact"))
    assert Rate(count, total).confidence_interval == pytest.approx(expected, abs=1e-9)


def test_threshold_keeps_a_margin_from_defective_and_clean_scores():
    assert 0.25 < choose_threshold(create_images([0.7] * 20, [0.15] * 20), None, None) < 0.5


def test_single_undetectable_defect_does_not_cause_a_high_false_reject_rate():
    images = create_images([0.05, *np.linspace(0.4, 0.9, 49)], np.geomspace(0.001, 0.2, 50))
    assert 0.2 < choose_threshold(images, None, None) < 0.4
    assert choose_threshold(images, 0.0, None) <= 0.05


@given(SCORE_LISTS, SCORE_LISTS, st.floats(0, 1))
def test_target_rate_is_met_on_the_held_out_images(defective_scores, clean_scores, target_rate):
    images = create_images(defective_scores, clean_scores)
    defective_images = create_images(defective_scores, [])
    assert np.mean(np.array(defective_scores) < choose_threshold(images, target_rate, None)) <= target_rate
    assert np.mean(np.array(defective_scores) < choose_threshold(defective_images, target_rate, None)) <= target_rate
    assert np.mean(np.array(clean_scores) >= choose_threshold(images, None, target_rate)) <= target_rate
