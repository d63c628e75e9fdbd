"""An index of a dataset's images and capture shots, which resolves the names that label files use."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath

from unglint.datasets.names import fold_name, get_directory_names, get_folded_stem
from unglint.datasets.sample import Label
from unglint.files.capture import format_image_stem, read_first_frame_paths
from unglint.files.images import read_image_size


@dataclass(eq=False)
class IndexedImage:
    """An image or a capture's shot, with the state that accumulates while label files are read."""

    image_path: Path
    """The file that labels refer to. For a shot it is the exported image, which need not exist."""
    sample_path: Path
    """The image file, or the capture's directory."""
    pixel_path: Path
    """The file whose header gives the size: the image, or the shot's first frame."""
    shot: str | None = None
    part: str = ""
    is_clean: bool | None = None
    """The declaration in `groups.csv`, if any."""
    labels: list[Label] | None = None
    """None if no label file refers to the image."""
    is_excluded: bool = False
    part_is_defective: bool = False
    part_has_labels: bool = False
    format_names: set[str] = field(default_factory=set)

    @cached_property
    def size(self) -> tuple[int, int]:
        """Width and height, in pixels."""
        return read_image_size(self.pixel_path)


def _count_common_components(first_path: Path, second_path: Path) -> int:
    return len(Path(os.path.commonpath([first_path, second_path])).parts)


class ImageIndex:
    """The images under `root`, by case-folded stem."""

    def __init__(self, root: Path, image_paths: Iterable[Path], capture_directories: Iterable[Path]) -> None:
        self._root = root
        self.images_by_stem: dict[str, list[IndexedImage]] = defaultdict(list)
        for path in image_paths:
            self.images_by_stem[get_folded_stem(path.name)].append(IndexedImage(path, path, path))
        self._add_captures(capture_directories)

    def _add_captures(self, capture_directories: Iterable[Path]) -> None:
        """Replace each exported image with its shot. Separately collected sets may repeat names; the nearest wins."""
        shots_by_stem: dict[str, list[IndexedImage]] = defaultdict(list)
        for directory in capture_directories:
            part = str(directory.relative_to(self._root))
            for name, frame_path in read_first_frame_paths(directory).items():
                stem = format_image_stem(directory.name, name)
                shots_by_stem[fold_name(stem)].append(
                    IndexedImage(directory.parent / stem, directory, frame_path, name, part)
                )
        for stem, shots in shots_by_stem.items():
            images = self.images_by_stem[stem]
            pairs = [(shot, image) for shot in shots for image in images]
            pairs.sort(key=lambda pair: -_count_common_components(pair[0].sample_path, pair[1].sample_path))
            for shot, image in pairs:
                if image in images and not shot.image_path.is_file():
                    shot.image_path = image.image_path
                    images.remove(image)
            images += shots

    def _select_best_matches(
        self, candidates: Sequence[IndexedImage], label_path: Path, names: Sequence[str]
    ) -> list[IndexedImage]:
        """Rank by the stated directory, then by shared directory names, then by the exact file name."""
        stated_directories = PureWindowsPath(names[0]).parent.parts
        expected_directory = label_path.parent.joinpath(*stated_directories)
        file_names = {fold_name(PureWindowsPath(name).name) for name in names}
        hints = get_directory_names(label_path, self._root)
        hints.update(map(fold_name, (*stated_directories, *re.split(r"[\W_]", label_path.stem))))
        scores = [
            (
                image.image_path.parent == expected_directory,
                len(get_directory_names(image.image_path, self._root) & hints),
                fold_name(image.image_path.name) in file_names,
            )
            for image in candidates
        ]
        best_score = max(scores)
        return [image for image, score in zip(candidates, scores, strict=True) if score == best_score]

    def find_image(self, label_path: Path, *names: str) -> IndexedImage:
        """Return the image for the first of `names` that matches any. Of several, take the nearest to `label_path`.

        Raises:
            ValueError: No image matches, or several match equally well. In the latter case all of them are excluded.
        """
        candidates = next(filter(None, (self.images_by_stem.get(get_folded_stem(name)) for name in names)), None)
        if not candidates:
            raise ValueError(f"there is no image named {get_folded_stem(names[0])}")
        if len(candidates) > 1:
            candidates = self._select_best_matches(candidates, label_path, names)
        if len(candidates) > 1:
            for image in candidates:
                image.is_excluded = True
            raise ValueError(f"it could be for {candidates[0].image_path} or {candidates[1].image_path}")
        return candidates[0]
