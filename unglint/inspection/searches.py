"""The passes of one or more models over a camera's image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unglint.core.arrays import Array
from unglint.core.errors import CaptureError, InputError
from unglint.inference import valid_range
from unglint.inference.defect import Defect
from unglint.inference.detections import DefectModel, Detections
from unglint.inference.tiling import merge_scales
from unglint.inspection.recipe import CameraOverrides, SearchSettings


@dataclass(frozen=True)
class Search:
    """One pass of a model over an image."""

    model: DefectModel
    settings: SearchSettings

    @property
    def classes(self) -> Sequence[str]:
        """The classes that this search reports."""
        return self.settings.classes or self.model.metadata.classes


def validate_search(search: Search, camera_settings: CameraOverrides) -> None:
    """Raise `InputError` unless the search's model was trained on the camera's imaging and on the search's classes."""
    path = search.model.path
    metadata = search.model.metadata
    imaging = camera_settings.imaging
    if metadata.encoding.imaging != imaging.signature:
        raise InputError(
            f"[imaging] gives {imaging.signature}, but {path} was trained on {metadata.encoding.imaging}. "
            "Change [imaging], or train with --recipe."
        )
    exposure_count = len(camera_settings.exposures_us or ())
    if exposure_count > 1 and metadata.encoding.knee is None and not imaging.is_display_referred:
        raise InputError(
            f"exposures_us merges {exposure_count} exposures, but {path} was trained on unfused images. "
            "Train on fused TIFFs, or give one exposure."
        )
    if unknown_classes := [name for name in search.settings.classes if name not in metadata.classes]:
        raise InputError(
            f"searches.classes names the class {unknown_classes[0]}, which {path} does not detect. "
            f"Use one of: {', '.join(metadata.classes)}."
        )


class SearchSet:
    """All searches of one camera.

    Attributes:
        classes: The classes that any search reports.
        dropped_classes: Each class that a model detects but no search reports, with that model's path.
        smallest_defect_px: The size of the smallest defect that any model detects.
    """

    def __init__(
        self, searches: Sequence[Search], default_model: DefectModel | None, default_min_score: float | None
    ) -> None:
        """Combine `searches`. The classes of `default_model` count as dropped even if no search uses that model."""
        self._searches = searches
        self._default_min_score = default_min_score
        self.classes = list(dict.fromkeys(name for search in searches for name in search.classes))
        self.smallest_defect_px = min(search.model.metadata.smallest_defect_px for search in searches)
        models = [search.model for search in searches]
        if default_model is not None:
            models.append(default_model)
        self.dropped_classes: dict[str, Path] = {
            name: model.path for model in models for name in model.metadata.classes if name not in self.classes
        }

    def compute_max_scale(self, shape: tuple[int, ...]) -> float:
        """Return the highest number of network pixels per image pixel, for an image of `shape`."""
        return max(search.settings.scale or search.model.compute_scale(shape) for search in self._searches)

    def validate_image_range(self, image: Array) -> None:
        """Raise `CaptureError` if the metrics of `image` are outside the range on which a model was trained."""
        for search in self._searches:
            metadata = search.model.metadata
            scale = search.model.compute_scale(image.shape)
            metrics = valid_range.measure_image_metrics(image, metadata.encoding, scale)
            if message := valid_range.describe_range_violation(metrics, metadata.valid_range):
                raise CaptureError(message)

    def _run_search(self, search: Search, image: Array, min_score: float | None) -> Detections:
        thresholds = (min_score, search.settings.min_score, self._default_min_score)
        effective_min_score = next((threshold for threshold in thresholds if threshold is not None), None)
        class_ids = [
            self.classes.index(name) if name in search.classes else -1 for name in search.model.metadata.classes
        ]
        return search.model.predict_defects(image, effective_min_score, search.settings.scale).remap_classes(class_ids)

    def detect_defects(self, image: Array, min_score: float | None) -> list[Defect]:
        """Return the merged defects of all searches. `min_score` replaces every threshold."""
        groups = [self._run_search(search, image, min_score) for search in self._searches]
        detections = groups[0] if len(groups) == 1 else merge_scales(groups)
        return detections.to_defects(self.classes)
