"""The study's chart: recall by method, and recall against the false positive rate."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from bench.study.methods import Method
from bench.study.metrics import FALSE_POSITIVES_PER_IMAGE, MatchScores
from unglint.core.arrays import Array

_CURVE_METHOD_KEYS = ("matt", "filter-hdr", "crossed", "log", "best")


def _plot_recalls(axes: Axes, scores: dict[Method, MatchScores], is_under_glare: Array) -> None:
    rows = np.arange(len(scores))
    for mask, name, row_offset, colour in (
        (is_under_glare, "under glare", -0.13, "#c2410c"),
        (~is_under_glare, "elsewhere", 0.13, "#64748b"),
    ):
        detected_counts = (int(scores[method].get_detected_mask()[mask].sum()) for method in scores)
        tests = [stats.binomtest(detected_count, int(mask.sum())) for detected_count in detected_counts]
        recalls = np.array([test.statistic for test in tests])
        margins = np.abs(np.array([test.proportion_ci() for test in tests]).T - recalls)
        axes.errorbar(recalls, rows + row_offset, xerr=margins, fmt="o", ms=5, lw=1, color=colour, label=name)
    axes.set_yticks(rows, [f"{method.title} ({method.frame_count})" for method in scores])
    axes.invert_yaxis()
    axes.set_xlabel(f"Recall at {FALSE_POSITIVES_PER_IMAGE} false boxes an image, with 95% intervals")
    axes.set_title("Method (frames)")


def _plot_curves(axes: Axes, scores: dict[Method, MatchScores], is_under_glare: Array) -> None:
    rates = np.geomspace(0.03, 3, 60)
    for method in reversed(scores):
        if method.key in _CURVE_METHOD_KEYS:
            recalls = [scores[method].get_detected_mask(rate)[is_under_glare].mean() for rate in rates]
            axes.semilogx(rates, recalls, label=method.title)
    axes.set(xlabel="False boxes an image", ylabel="Recall under glare", ylim=(0, 1))


def draw_chart(scores: dict[Method, MatchScores], is_under_glare: Array) -> Figure:
    """Return the chart. `is_under_glare` has a flag for every label."""
    chart = Figure(figsize=(11, 4.6), layout="constrained")
    recall_axes, curve_axes = chart.subplots(1, 2, width_ratios=(1.1, 1))
    _plot_recalls(recall_axes, scores, is_under_glare)
    _plot_curves(curve_axes, scores, is_under_glare)
    for axes in (recall_axes, curve_axes):
        axes.grid(alpha=0.25)
        axes.legend(loc="best")
    chart.suptitle("Real steel surfaces (NEU-DET) under simulated glare")
    return chart
