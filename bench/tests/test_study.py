import cv2
import numpy as np
import pytest
from scipy import stats

from bench.study.chart import draw_chart
from bench.study.methods import METHODS
from bench.study.metrics import MatchScores, compute_cochrans_q
from bench.study.report import write_report
from bench.study.runs import FOLD_COUNT, select_fold_indices
from bench.study.scene import Scene
from unglint.evaluation.average_precision import ImageBoxes

METHODS_BY_KEY = {method.key: method for method in METHODS}
MISS_COUNTS = {method: {"best": 40, "filter-hdr": 10}.get(method.key, 20) for method in METHODS}
IS_UNDER_GLARE = np.arange(100) < 50


@pytest.fixture
def study_results():
    """100 surfaces with a defect apiece. A method misses the first `MISS_COUNTS`, which are all under glare."""
    box = np.array([[0, 0, 10, 10, 0.9, 0]])
    return {
        method: [ImageBoxes(box, box[:0])] * miss_count + [ImageBoxes(box, box)] * (100 - miss_count)
        for method, miss_count in MISS_COUNTS.items()
    }


def score_results(results):
    return {method: MatchScores.from_images(images) for method, images in results.items()}


def test_cochrans_q_equals_friedmans_test_on_binary_outcomes():
    is_detected = np.random.default_rng(0).random((60, 4)) < [0.3, 0.5, 0.5, 0.7]
    expected = tuple(stats.friedmanchisquare(*is_detected.T.astype(int)))
    assert compute_cochrans_q(is_detected) == pytest.approx(expected)


def test_recall_is_measured_at_the_requested_false_positive_rate():
    labels = np.array([[0, 0, 10, 10, 1, 0], [20, 0, 30, 10, 1, 0], [40, 0, 50, 10, 1, 0]], float)
    wrong_class = [40, 0, 50, 10, 0.8, 1]
    wrong_position = [70, 0, 80, 10, 0.4, 0]
    detections = np.array([[0, 0, 10, 10, 0.9, 0], wrong_class, [20, 0, 30, 10, 0.6, 0], wrong_position])
    scores = MatchScores.from_images([ImageBoxes(labels, detections)])
    assert [scores.get_detected_mask(rate).tolist() for rate in (0, 1, 5)] == [[1, 0, 0], [1, 1, 0], [1, 1, 0]]


def test_folds_partition_the_surfaces():
    assert sorted(index for fold in range(FOLD_COUNT) for index in select_fold_indices(103, fold)) == list(range(103))


@pytest.mark.parametrize("seed", range(3))
def test_rendered_mark_is_at_its_labelled_position(seed):
    photograph = np.full((200, 200), 128, np.uint8)
    x, y = np.random.default_rng(seed).integers(5, 195, 2).tolist()
    intensity = Scene(cv2.circle(photograph, (x, y), 2, 0, -1), seed).stokes_by_lamp["matt"][0]
    assert np.argwhere(intensity < intensity.mean() / 2).mean(axis=0) == pytest.approx((y, x), abs=0.5)


@pytest.mark.parametrize("seed", range(3))
def test_filter_removes_glare_only_under_a_polarised_lamp(seed):
    scene = Scene(np.full((200, 200), 128, np.uint8), seed)
    diffuse = 255 * scene.stokes_by_lamp["matt"][0] / 2  # counts per second, behind a polariser
    specular = 255 * scene.stokes_by_lamp["polarised"][0] / 2 - diffuse

    def measure_residual_glare(key):
        return (METHODS_BY_KEY[key].render_image(scene) - diffuse).sum() / specular.sum()

    assert 0 < measure_residual_glare("filter-hdr") < 0.21
    assert measure_residual_glare("filter-hdr-bare") > 0.8


def test_report_compares_the_misses_under_glare_and_writes_their_chart(study_results, tmp_path, capsys):
    write_report(study_results, 1, IS_UNDER_GLARE, tmp_path / "study.png")
    output = capsys.readouterr().out
    assert "misses 0.25 times as many" in output
    assert "| best single exposure | 1 | 0.60 | 0.60 | 0.20 | 1.00 | 40 |" in output
    draw_chart(score_results(study_results), IS_UNDER_GLARE).savefig(tmp_path / "expected.png", dpi=100)
    actual = cv2.imread(str(tmp_path / "study.png"))
    assert actual.std() > 0
    np.testing.assert_array_equal(actual, cv2.imread(str(tmp_path / "expected.png")))


def test_chart_shows_the_recall_and_exact_interval_in_the_row_of_every_method(study_results):
    axes, _ = draw_chart(score_results(study_results), IS_UNDER_GLARE).axes
    row_labels = [label.get_text() for label in axes.get_yticklabels()]
    assert row_labels == [f"{method.title} ({method.frame_count})" for method in METHODS]
    series = {container.get_label(): container.lines for container in axes.containers}
    miss_counts = np.array(list(MISS_COUNTS.values()))
    hit_counts = 50 - miss_counts
    markers, _, (error_bars,) = series["under glare"]
    assert list(markers.get_xdata()) == pytest.approx(hit_counts / 50)
    assert list(markers.get_ydata()) == pytest.approx(axes.get_yticks(), abs=0.25)
    lower_bounds, upper_bounds = np.array(error_bars.get_segments())[..., 0].T
    # The Clopper-Pearson bounds are quantiles of beta distributions.
    assert lower_bounds == pytest.approx(stats.beta.ppf(0.025, hit_counts, miss_counts + 1))
    assert upper_bounds == pytest.approx(stats.beta.ppf(0.975, hit_counts + 1, miss_counts))
    assert list(series["elsewhere"][0].get_xdata()) == [1] * len(METHODS)


def test_chart_curve_rises_where_the_false_positive_rate_admits_lower_scores():
    # Of the labels under glare, 10 outscore the 30 false positives and 30 do not. The rest are missed.
    label_scores = np.repeat([0.9, 0.2, 0, 0.9], [10, 30, 10, 50])
    scores = {METHODS_BY_KEY["best"]: MatchScores(label_scores, np.full(30, 0.5), image_count=100)}
    (curve,) = draw_chart(scores, IS_UNDER_GLARE).axes[1].lines
    rates, recalls = curve.get_data()
    assert curve.get_label() == "best single exposure"
    assert rates.min() < 0.3 < rates.max()
    assert recalls == pytest.approx(np.where(rates < 0.3, 0.2, 0.8))
