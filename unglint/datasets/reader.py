"""Reading of a dataset directory: its images, and the labels and declarations that belong to each."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from unglint.core.errors import InputError
from unglint.datasets import formats, masks
from unglint.datasets.formats import Annotation, UnknownFormatError
from unglint.datasets.groups import GroupRow, read_groups
from unglint.datasets.image_index import ImageIndex, IndexedImage
from unglint.datasets.names import LABEL_SUFFIXES, fold_name, get_directory_names, get_folded_stem
from unglint.datasets.review import REVIEW_SUFFIX, get_capture_name, read_review
from unglint.datasets.sample import Dataset, Label, Sample
from unglint.files.images import compute_natural_sort_key, is_image
from unglint.files.manifest import MANIFEST_NAME

_CLEAN_DIRECTORY = "good"
_NON_LABEL_NAMES = re.compile(r"(readme|license|licence|train|val|valid|trainval|test)(\..*)?\.txt")
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, OSError)
# The same box, exported in two formats, differs by rounding.
_DUPLICATE_TOLERANCE_PX = 1.5


def _list_files(root: Path) -> Iterator[Path]:
    """Yield the files under `root`, skipping hidden entries, symbolic link cycles and captures' subdirectories."""
    for parent, directory_names, file_names in os.walk(root, followlinks=True):
        directory = Path(parent)
        if MANIFEST_NAME in file_names:
            directory_names.clear()
        if directory_names:
            ancestors = {ancestor.resolve() for ancestor in (directory, *directory.parents)}
            directory_names[:] = [
                name for name in directory_names if name[0] != "." and (directory / name).resolve() not in ancestors
            ]
        yield from (directory / name for name in file_names if name[0] != ".")


def _is_duplicate(first: Label, second: Label) -> bool:
    differences_px = (abs(a - b) for a, b in zip(first.box, second.box, strict=True))
    boxes_match = all(difference_px <= _DUPLICATE_TOLERANCE_PX for difference_px in differences_px)
    return boxes_match and fold_name(first.name) == fold_name(second.name)


def _describe_error(error: Exception) -> str:
    return f"the field {error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")


class _DatasetReader:
    """Attaches labels and declarations to the indexed images, and collects error messages."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.error_messages: list[str] = []
        self.unattributed_errors: list[str] = []
        """Error messages for label files whose images are unknown."""
        self._paths = sorted(_list_files(root), key=compute_natural_sort_key)
        self._mask_paths = masks.find_masks(self._paths, root)
        image_paths = [path for path in self._paths if is_image(path) and path not in self._mask_paths]
        capture_directories = [path.parent for path in self._paths if path.name == MANIFEST_NAME]
        self._index = ImageIndex(root, image_paths, capture_directories)
        self._class_lists = {path.parent: names for path in self._paths if (names := formats.read_class_list(path))}

    def _find_class_names(self, label_path: Path) -> dict[int, str] | None:
        """Return the nearest class list above `label_path`, or else the list on which all others agree."""
        for directory in label_path.parents:
            if directory in self._class_lists:
                return self._class_lists[directory]
        first_list, *other_lists = [*self._class_lists.values()] or [{}]
        if any(class_list != first_list for class_list in other_lists):
            raise ValueError("the class lists in other directories differ; put a class list beside it")
        return first_list or None

    def _read_annotations(self, path: Path) -> Iterator[Annotation]:
        suffix = path.suffix.lower()
        name = fold_name(path.name)
        if path in self._mask_paths:
            yield masks.create_mask_annotation(path, self._root)
        elif suffix == ".xml":
            yield formats.read_voc_annotation(path)
        elif suffix == ".json":
            yield from formats.read_json_annotations(path)
        elif name not in formats.CLASS_LIST_NAMES and (
            get_folded_stem(name) in self._index.images_by_stem or not _NON_LABEL_NAMES.fullmatch(name)
        ):
            read_labels = partial(formats.read_yolo_labels, path, self._find_class_names(path))
            yield Annotation("YOLO", path, path.name, read_labels)

    def _attach_annotation(self, annotation: Annotation) -> None:
        image = None
        path = annotation.source_path
        try:
            image = self._index.find_image(path, annotation.image_name, annotation.fallback_image_name)
            existing_labels = image.labels or []
            image.labels = existing_labels + [
                label
                for label in annotation.read_labels(image.size)
                if not any(_is_duplicate(label, existing_label) for existing_label in existing_labels)
            ]
            image.format_names.add(annotation.format_name)
        except _PARSE_ERRORS as error:
            location = f"{path} ({annotation.image_name})" if annotation.format_name == "COCO" else path
            self.error_messages.append(f"{location}: {_describe_error(error)}")
            if image:
                image.is_excluded = True

    def apply_labels(self) -> None:
        """Attach every label file to its images, and exclude the images of unusable ones."""
        for path in self._paths:
            if path.name == MANIFEST_NAME or not (path.suffix.lower() in LABEL_SUFFIXES or path in self._mask_paths):
                continue
            try:
                for annotation in self._read_annotations(path):
                    self._attach_annotation(annotation)
            except _PARSE_ERRORS as error:
                message = f"{path}: {_describe_error(error)}"
                self.error_messages.append(message)
                images = self._index.images_by_stem.get(get_folded_stem(path.name), [])
                for image in images:
                    image.is_excluded = True
                if not (images or isinstance(error, UnknownFormatError)):
                    self.unattributed_errors.append(message)

    def _apply_group_row(self, path: Path, row: GroupRow) -> None:
        image = self._index.find_image(path, row.file)
        if row.is_clean is not None:
            if image.is_clean not in (None, row.is_clean):
                image.is_excluded = True
                raise ValueError(f"{row.file} is listed both as clean and as not clean")
            image.is_clean = row.is_clean
        image.part = fold_name(row.part) or image.part

    def apply_groups(self) -> None:
        """Apply the part assignments and clean declarations of every `groups.csv`."""
        for path in self._paths:
            if fold_name(path.name) != "groups.csv":
                continue
            for row in read_groups(path):
                try:
                    self._apply_group_row(path, row)
                except ValueError as error:
                    self.error_messages.append(f"{path} line {row.line_number}: {error}")

    def apply_reviews(self) -> None:
        """Flag the images of parts that a review file declares defective. Call it after `apply_labels`."""
        images_by_capture: dict[str, list[IndexedImage]] = defaultdict(list)
        for stem, images in self._index.images_by_stem.items():
            images_by_capture[get_capture_name(stem)] += images
        for path in self._paths:
            if path.suffix == REVIEW_SUFFIX and read_review(path).defective:
                set_directory = path.parent.parent
                candidates = images_by_capture[fold_name(path.stem)]
                images = [image for image in candidates if image.sample_path.is_relative_to(set_directory)]
                has_labels = any(image.labels for image in images)
                for image in images:
                    image.part_is_defective = True
                    image.part_has_labels = has_labels

    def _is_declared_clean(self, image: IndexedImage) -> bool:
        if image.is_clean is not None:
            return image.is_clean
        directory_names = get_directory_names(image.image_path, self._root)
        directory_names |= get_directory_names(image.sample_path, self._root)
        return _CLEAN_DIRECTORY in {*directory_names, fold_name(self._root.name)}

    def build_dataset(self, unlabelled_are_clean: bool) -> Dataset:
        """Create a sample from each image whose labels and declarations are complete and consistent."""
        images = [image for images in self._index.images_by_stem.values() for image in images]
        images.sort(key=lambda image: compute_natural_sort_key(image.image_path))
        name_counts = Counter(label.name for image in images for label in image.labels or [])
        # Each class takes its most frequent spelling.
        class_names = {fold_name(name): name for name, _ in reversed(name_counts.most_common())}
        samples = []
        unlabelled_paths = []
        format_counts = Counter[str]()
        for image in images:
            if image.is_excluded:
                continue
            is_clean = self._is_declared_clean(image)
            if image.labels is None and image.is_clean is None and not (is_clean or unlabelled_are_clean):
                unlabelled_paths.append(str(image.image_path))
            elif contradiction := _find_contradiction(image, is_clean):
                self.error_messages.append(f"{image.image_path}: {contradiction}")
            else:
                labels = dict.fromkeys(
                    Label(class_names[fold_name(label.name)], label.box) for label in image.labels or []
                )
                part = image.part or str(image.image_path.relative_to(self._root))
                try:
                    samples.append(Sample(image.sample_path, image.size, tuple(labels), part, image.shot))
                    format_counts.update(image.format_names)
                except InputError as error:
                    self.error_messages.append(_describe_error(error))
        return Dataset(tuple(samples), dict(format_counts), tuple(unlabelled_paths), tuple(self.error_messages))


def _find_contradiction(image: IndexedImage, is_declared_clean: bool) -> str | None:
    """Return an error message if the image's labels contradict a declaration or a review file."""
    if image.labels and is_declared_clean:
        return "it is declared clean but has defects labelled"
    if image.is_clean is False and not image.labels:
        return "groups.csv says that it is not clean, but no defect is labelled"
    if image.part_is_defective and not image.part_has_labels:
        return (
            "its record shows that the part is defective, but no defect is labelled; "
            "label it, or change the mark and run `unglint records training` again"
        )
    if image.part_is_defective and image.labels is None and not is_declared_clean:
        return "the part is defective, so this image needs a label of its own"
    return None


def read_dataset(root: Path, unlabelled_are_clean: bool = False) -> Dataset:
    """Read every image under `root` that is labelled or declared clean.

    Raises:
        InputError: `root` is not a directory, or `unlabelled_are_clean` is set while a label file is so damaged that
            its images are unknown.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a directory. Give the directory that holds the images and their labels.")
    reader = _DatasetReader(root)
    reader.apply_labels()
    reader.apply_groups()
    reader.apply_reviews()
    if unlabelled_are_clean and reader.unattributed_errors:
        raise InputError(f"{reader.unattributed_errors[0]}. Its images would be treated as clean. Repair or remove it.")
    return reader.build_dataset(unlabelled_are_clean)
