from dataclasses import replace

import numpy as np

from unglint.inference.defect import Defect
from unglint.inference.detections import Detections, concatenate_detections

DETECTIONS = Detections(
    boxes=np.float32([[0, 0, 1, 1], [0, 0, 2, 2], [0, 0, 3, 3]]),
    scores=np.float32([0.25, 0.75, 0.5]),
    class_ids=np.array([0, 1, 2]),
    masks=tuple(np.ones((side, side), np.bool_) for side in (1, 2, 3)),
)


def test_remapping_renumbers_classes_and_drops_unmapped_classes():
    assert DETECTIONS.remap_classes([1, -1, 0]).to_defects(["crack", "pit"]) == [
        Defect("pit", 0.25, (0, 0, 1, 1)),
        Defect("crack", 0.5, (0, 0, 3, 3)),
    ]


def test_masks_follow_their_boxes():
    detections = concatenate_detections([DETECTIONS, DETECTIONS]).remap_classes([0, 1, -1]).sort_by_score()
    assert [len(mask) for mask in detections.masks] == detections.boxes[:, 2].tolist() == [2, 2, 1, 1]


def test_concatenation_has_no_masks_unless_every_group_has_them():
    assert concatenate_detections([DETECTIONS, replace(DETECTIONS, masks=None)]).masks is None
