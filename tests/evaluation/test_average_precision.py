import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from unglint.evaluation.average_precision import ImageBoxes, compute_mean_average_precision, compute_precision_curves


def generate_boxes(rng, count):
    corners = rng.uniform(0, 200, (count, 2))
    sizes = rng.uniform(5, 90, (count, 2))
    return np.column_stack([corners, corners + sizes, rng.random(count).round(2), rng.integers(0, 3, count)])


def generate_labels_and_detections(rng):
    labels = generate_boxes(rng, rng.integers(0, 6))
    labels[:, 5] = np.minimum(labels[:, 5], 1)  # the third class occurs only in false positives
    jittered_boxes = np.repeat(labels, 2, axis=0)
    jittered_boxes[:, :4] += rng.normal(0, 1.5, (len(jittered_boxes), 4)).clip(-2, 2)
    jittered_boxes[:, 4] = rng.random(len(jittered_boxes)).round(2)
    detections = np.vstack(
        [jittered_boxes[rng.random(len(jittered_boxes)) < 0.6], generate_boxes(rng, rng.choice([0, 3, 400]))]
    )
    return labels, detections[np.argsort(-detections[:, 4], kind="stable")]


def convert_to_coco(boxes_by_image):
    return [
        {
            "image_id": image_id,
            "category_id": int(class_id),
            "bbox": [left, top, right - left, bottom - top],
            "area": (right - left) * (bottom - top),
            "score": score,
        }
        for image_id, boxes in enumerate(boxes_by_image)
        for left, top, right, bottom, score, class_id in boxes.tolist()
    ]


def compute_map_with_pycocotools(labels_by_image, detections_by_image):
    ground_truth = COCO()
    ground_truth.dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in range(len(labels_by_image))],
        "categories": [{"id": class_id} for class_id in range(3)],
        "annotations": [
            {"id": annotation_id, "iscrowd": 0, **annotation}
            for annotation_id, annotation in enumerate(convert_to_coco(labels_by_image), 1)
        ],
    }
    ground_truth.createIndex()
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(convert_to_coco(detections_by_image)), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats[1], evaluator.stats[0]


@pytest.mark.parametrize("seed", range(3))
def test_map_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    box_pairs = [generate_labels_and_detections(rng) for _ in range(25)]
    actual = compute_mean_average_precision(compute_precision_curves([ImageBoxes(*pair) for pair in box_pairs], 3))
    assert actual == pytest.approx(compute_map_with_pycocotools(*zip(*box_pairs, strict=True)), abs=1e-9)


def test_detecting_all_of_a_thousand_labels_gives_a_map_of_1():
    labels = np.array([[x, 0, x + 5, 5, 1, 0] for x in range(0, 10_000, 10)], float)
    assert compute_mean_average_precision(compute_precision_curves([ImageBoxes(labels, labels)], 1)) == (1, 1)
