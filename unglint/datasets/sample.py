"""The labels, samples and summary that reading a dataset produces."""

from dataclasses import dataclass
from pathlib import Path

from unglint.core.geometry import Box


@dataclass(frozen=True)
class Label:
    """The class name and bounding box of one defect."""

    name: str
    box: Box


@dataclass(frozen=True)
class Sample:
    """An image with all its defects labelled. Empty `labels` mean that it was declared clean."""

    path: Path
    size: tuple[int, int]
    """Width and height, in pixels."""
    labels: tuple[Label, ...]
    part: str
    """Identifies the physical part. Samples of one part stay on the same side of a split."""
    shot: str | None = None
    """The shot's name, if `path` is a stored capture."""

    @property
    def camera(self) -> str | None:
        """The shot's camera, or None for an image file."""
        return self.shot.partition("_")[2] if self.shot else None

    @property
    def name(self) -> str:
        """The path, followed by the shot's name for a stored capture."""
        return str(self.path / self.shot if self.shot else self.path)


@dataclass(frozen=True)
class Dataset:
    """The usable samples in a directory, and what was excluded."""

    samples: tuple[Sample, ...]
    format_counts: dict[str, int]
    """The number of samples by label format."""
    unlabelled_paths: tuple[str, ...]
    """The paths of images that are excluded because they are neither labelled nor declared clean."""
    error_messages: tuple[str, ...]
    """One error message per unusable label. Its image is excluded."""

    @property
    def classes(self) -> list[str]:
        """The sorted class names of all labels."""
        return sorted({label.name for sample in self.samples for label in sample.labels})
