"""Labels stored as segmentation masks."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from unglint.core.arrays import Array
from unglint.datasets.formats import Annotation, Size, check_stated_size
from unglint.datasets.names import LABEL_SUFFIXES, fold_name, get_directory_names, get_folded_stem, normalise_text
from unglint.datasets.sample import Label
from unglint.files.images import is_image, read_image

_MASK_DIRECTORIES = frozenset({"mask", "masks", "ground_truth", "gt", "segmentationclass"})
_LABEL_DIRECTORIES = frozenset({"label", "labels", "annotation", "annotations"})
_SPLIT_DIRECTORIES = frozenset({"train", "val", "valid", "validation", "test"})
_MASK_STEM_SUFFIX = re.compile(r"[_-](mask|gt|label)$", re.IGNORECASE)
_JPEG_SUFFIXES = (".jpg", ".jpeg")
_JPEG_RINGING_LEVEL = 64
_MAX_CLASS_COUNT = 32
_VOC_VOID_INDEX = 255  # the unlabelled outline around each object
_DEFAULT_CLASS_NAME = "defect"


def _is_in_mask_directory(path: Path, root: Path) -> bool:
    return bool(get_directory_names(path, root) & _MASK_DIRECTORIES)


def find_masks(paths: Sequence[Path], root: Path) -> set[Path]:
    """Return the images among `paths` that are masks.

    A mask has a mask suffix in its stem, or is in a mask directory. A PNG is also a mask if it shares its stem with
    another image that has no label file, and lies beside a JPEG of that stem or in a label directory.
    """
    mask_paths = set()
    paths_by_stem = defaultdict(list)
    for path in paths:
        if is_image(path) and (_is_in_mask_directory(path, root) or _MASK_STEM_SUFFIX.search(path.stem)):
            mask_paths.add(path)
        elif is_image(path) or path.suffix.lower() in LABEL_SUFFIXES:
            paths_by_stem[get_folded_stem(path.name)].append(path)
    for candidates in paths_by_stem.values():
        if len(candidates) == 1 or not all(map(is_image, candidates)):
            continue
        label_paths = {path for path in candidates if get_directory_names(path, root) & _LABEL_DIRECTORIES}
        jpeg_directories = {path.parent for path in candidates if path.suffix.lower() in _JPEG_SUFFIXES}
        for path in candidates:
            labels_another_image = path in label_paths and len(label_paths) < len(candidates)
            if path.suffix.lower() == ".png" and (path.parent in jpeg_directories or labels_another_image):
                mask_paths.add(path)
    return mask_paths


def _read_mask_values(path: Path) -> Array:
    """Return a (height, width) array in which 0 is the background."""
    if path.suffix.lower() == ".png":
        with Image.open(path) as image:
            if image.mode == "P" and len(image.getcolors() or ()) <= _MAX_CLASS_COUNT and image.getpixel((0, 0)) == 0:
                indices = np.asarray(image)
                if (indices == _VOC_VOID_INDEX).any() and ((indices > 0) & (indices < _VOC_VOID_INDEX)).any():
                    indices = np.where(indices == _VOC_VOID_INDEX, 0, indices)
                return indices
            if "A" in image.mode and (alpha := np.asarray(image.getchannel("A"))).min() < alpha.max():
                return alpha
    pixels = read_image(path)
    if pixels.ndim == 3:
        pixels = pixels.max(axis=2)
    if path.suffix.lower() in _JPEG_SUFFIXES:
        return np.where(pixels > _JPEG_RINGING_LEVEL, pixels, 0)
    return pixels


def _read_mask_labels(path: Path, class_name: str | None, size: Size) -> list[Label]:
    """Return one label per connected component. Without `class_name`, small integer values are class numbers."""
    mask = _read_mask_values(path)
    check_stated_size(mask.shape[1], mask.shape[0], size)
    if np.count_nonzero(mask) > 0.9 * mask.size and mask.min() < mask.max():
        raise ValueError("over 90% of its pixels are non-zero; a mask is black where there is no defect")
    if class_name is None and mask.max() <= _MAX_CLASS_COUNT and mask.dtype.kind == "u":
        class_masks = {f"class{value}": mask == value for value in range(1, int(mask.max()) + 1)}
    else:
        class_masks = {class_name or _DEFAULT_CLASS_NAME: mask > 0}
    return [
        Label(name, (x, y, x + width, y + height))
        for name, class_mask in class_masks.items()
        for x, y, width, height, _ in cv2.connectedComponentsWithStats(class_mask.view(np.uint8))[2][1:].tolist()
    ]


def create_mask_annotation(path: Path, root: Path) -> Annotation:
    """Create the annotation for a mask. A subdirectory of a mask directory names the class: masks/crack/a.png."""
    class_name = None
    if _is_in_mask_directory(path, root) and fold_name(path.parent.name) not in _MASK_DIRECTORIES | _SPLIT_DIRECTORIES:
        class_name = normalise_text(path.parent.name)
    return Annotation("masks", path, _MASK_STEM_SUFFIX.sub("", path.stem), partial(_read_mask_labels, path, class_name))
