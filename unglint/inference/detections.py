"""The detections of one image, and the interface of a model that produces them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Protocol

import numpy as np

from unglint.core.arrays import Array, Floats, Mask
from unglint.inference.defect import Defect
from unglint.inference.metadata import ModelMetadata


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays with one entry for each detection."""

    boxes: Floats
    """(n, 4): left, top, right and bottom, in pixels."""
    scores: Floats
    class_ids: Array
    """Integer indices into a list of class names."""
    masks: tuple[Mask, ...] | None = None
    """Each mask is cropped to its box. None if the model predicts boxes only."""

    def __len__(self) -> int:
        return len(self.scores)

    def select_indices(self, indices: Array) -> "Detections":
        """Return a copy with the detections at the integer `indices`, in that order."""
        masks = None if self.masks is None else tuple(self.masks[index] for index in indices)
        return Detections(self.boxes[indices], self.scores[indices], self.class_ids[indices], masks)

    def sort_by_score(self) -> "Detections":
        """Return a copy in order of descending score. Ties keep their order."""
        return self.select_indices(np.argsort(-self.scores, kind="stable"))

    def remap_classes(self, new_class_ids: Sequence[int] | Array) -> "Detections":
        """Return a copy in which class `i` is `new_class_ids[i]`. Classes that map to -1 are dropped."""
        class_ids = np.asarray(new_class_ids)[self.class_ids]
        return replace(self, class_ids=class_ids).select_indices(np.flatnonzero(class_ids >= 0))

    def to_defects(self, class_names: Sequence[str]) -> list[Defect]:
        """Return a `Defect` for each detection, in the same order."""
        rows = zip(self.class_ids.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True)
        return [Defect(class_names[class_id], score, tuple(box)) for class_id, score, box in rows]

    def to_rows(self) -> Floats:
        """Return the (n, 6) table that evaluation scores: left, top, right, bottom, score and class ID."""
        return np.column_stack([self.boxes, self.scores, self.class_ids]).astype(np.float32)


def concatenate_detections(groups: Sequence[Detections]) -> Detections:
    """Concatenate one or more groups that share class IDs. The result has masks only if every group has them."""
    mask_groups = [group.masks for group in groups if group.masks is not None]
    return Detections(
        np.concatenate([group.boxes for group in groups]),
        np.concatenate([group.scores for group in groups]),
        np.concatenate([group.class_ids for group in groups]),
        tuple(chain.from_iterable(mask_groups)) if len(mask_groups) == len(groups) else None,
    )


class DefectModel(Protocol):
    """A model as inspection uses it. `Detector` implements it."""

    path: Path
    metadata: ModelMetadata

    def compute_scale(self, shape: tuple[int, ...]) -> float:
        """Return the default number of network pixels per image pixel, for an image of `shape`."""

    def predict_defects(self, image: Array, min_score: float | None = None, scale: float | None = None) -> Detections:
        """Return the detections in order of descending score. Their class IDs index `metadata.classes`."""
