"""The study's table, significance tests and chart."""

from pathlib import Path

import numpy as np

from bench.measure import print_table
from bench.study import metrics
from bench.study.chart import draw_chart
from bench.study.methods import BASELINE, CANDIDATE, COMPARED_METHODS, METHODS, Method
from bench.study.metrics import MatchScores
from unglint.core.arrays import Array
from unglint.evaluation.average_precision import ImageBoxes, compute_mean_average_precision, compute_precision_curves


def write_report(
    results: dict[Method, list[ImageBoxes]], class_count: int, is_under_glare: Array, chart_path: Path
) -> None:
    """Print the results and write their chart. `is_under_glare` has a flag for every label, in image order."""
    scores = {method: MatchScores.from_images(images) for method, images in results.items()}
    detected_masks = {method: scores[method].get_detected_mask() for method in results}
    label_counts = [len(image.labels) for image in results[BASELINE]]
    surface_indices = np.repeat(np.arange(len(label_counts)), label_counts)
    print(
        f"The glare is simulated. {len(label_counts)} test surfaces, with {is_under_glare.sum()} defects under glare "
        f"and {(~is_under_glare).sum()} elsewhere. "
        f"Recall is at {metrics.FALSE_POSITIVES_PER_IMAGE} false boxes an image.\n"
    )

    def format_row(method: Method) -> list[object]:
        is_detected = detected_masks[method]
        mean_precisions = compute_mean_average_precision(compute_precision_curves(results[method], class_count))
        recalls = is_detected[is_under_glare].mean(), is_detected[~is_under_glare].mean()
        miss_count = (~is_detected[is_under_glare]).sum()
        paired_outcomes = np.column_stack([is_detected, detected_masks[CANDIDATE]])[is_under_glare]
        _, p_value = metrics.compute_cochrans_q(paired_outcomes)
        fractions = (f"{fraction:.2f}" for fraction in (*mean_precisions, *recalls))
        return [method.title, method.frame_count, *fractions, miss_count, f"{p_value:.1g}"]

    header = "mAP50", "mAP50-95", "Recall under glare", "Recall elsewhere", "Missed under glare"
    print_table(["Method", "Frames", *header, f"p, against {CANDIDATE.title}"], map(format_row, METHODS))
    for name, mask in (("under glare", is_under_glare), ("elsewhere", ~is_under_glare)):
        outcomes = np.column_stack([detected_masks[method][mask] for method in COMPARED_METHODS])
        q, p_value = metrics.compute_cochrans_q(outcomes)
        print(f"Cochran's Q over the first {len(COMPARED_METHODS)} methods, {name}: {q:.1f}, p = {p_value:.1g}")
    for iou in (metrics.MATCH_IOU, metrics.STRICT_MATCH_IOU):
        candidate_mask, baseline_mask = (
            MatchScores.from_images(results[method], iou).get_detected_mask()[is_under_glare]
            for method in (CANDIDATE, BASELINE)
        )
        ratio, low, high = metrics.compute_miss_ratio(candidate_mask, baseline_mask, surface_indices[is_under_glare])
        print(
            f"At IoU {iou}, {CANDIDATE.title} misses {ratio:.2f} times as many defects under glare as the "
            f"{BASELINE.title} (95% interval {low:.2f} to {high:.2f})."
        )
    draw_chart(scores, is_under_glare).savefig(chart_path, dpi=100)
    print(f"Wrote {chart_path}")
