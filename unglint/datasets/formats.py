"""Parsers for the YOLO, Pascal VOC, LabelMe and COCO formats. Each raises ValueError for an unusable label."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from unglint.core.errors import InputError
from unglint.core.geometry import Box
from unglint.datasets.names import fold_name, normalise_text
from unglint.datasets.sample import Label
from unglint.files.settings import read_text

Size = tuple[int, int]
"""Width and height, in pixels."""
CLASS_LIST_NAMES = ("classes.txt", "obj.names", "classes.names", "labels.txt")
# A polyline along a scratch has zero width.
_MIN_LINE_WIDTH_PX = 3.0


class UnknownFormatError(ValueError):
    """The file is well-formed, but is not in a supported label format."""


@dataclass(frozen=True)
class Annotation:
    """The labels of one image. They are parsed once the image, and so its size, is known."""

    format_name: str
    source_path: Path
    image_name: str
    """A name or relative path of the image, with or without its suffix."""
    read_labels: Callable[[Size], list[Label]]
    fallback_image_name: str = ""


def _create_label(raw_name: Any, box: Sequence[float], size: Size) -> Label:
    """Create a label with its corners sorted and its box clipped to the image."""
    class_name = normalise_text("" if raw_name is None else str(raw_name))
    if not class_name:
        raise ValueError("a box has no class name")
    left, right = sorted(box[::2])
    top, bottom = sorted(box[1::2])
    clipped_box: Box = max(left, 0), max(top, 0), min(right, size[0]), min(bottom, size[1])
    if not (all(map(math.isfinite, box)) and clipped_box[0] < clipped_box[2] and clipped_box[1] < clipped_box[3]):
        rounded_box = [round(coordinate, 1) for coordinate in box]
        raise ValueError(f"the {class_name} box {rounded_box} is empty or outside the {size[0]}x{size[1]} image")
    return Label(class_name, clipped_box)


def check_stated_size(width: Any, height: Any, actual_size: Size) -> None:
    """Raise ValueError if a label file states an image size other than `actual_size`. Zero or None states nothing."""
    stated_size = round(float(width or 0)), round(float(height or 0))
    if all(stated_size) and stated_size != actual_size:
        raise ValueError(
            f"it was drawn on a {stated_size[0]}x{stated_size[1]} image, "
            f"but the image is {actual_size[0]}x{actual_size[1]}"
        )


def _compute_bounding_box(xs: Sequence[float], ys: Sequence[float], min_extent: float = 0.0) -> Box:
    margin_x = max(0.0, min_extent - (max(xs) - min(xs))) / 2
    margin_y = max(0.0, min_extent - (max(ys) - min(ys))) / 2
    return min(xs) - margin_x, min(ys) - margin_y, max(xs) + margin_x, max(ys) + margin_y


def read_class_list(path: Path) -> dict[int, str] | None:
    """Return YOLO class names by class ID, or None or an empty dict if `path` is not a class list."""
    if fold_name(path.name) in CLASS_LIST_NAMES:
        return dict(enumerate(line.strip() for line in read_text(path).strip().splitlines()))
    if path.suffix.lower() not in (".yaml", ".yml"):
        return None
    try:
        # BaseLoader keeps scalars as strings. Other loaders would convert a class named `no` to False.
        content = yaml.load(read_text(path), yaml.BaseLoader)
        names = content.get("names") if isinstance(content, dict) else None
        pairs = names.items() if isinstance(names, dict) else enumerate(names if isinstance(names, list) else ())
        return {int(class_id): str(name) for class_id, name in pairs}
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} has no readable list of names: {normalise_text(str(error))}") from error


def read_yolo_labels(path: Path, class_names: dict[int, str] | None, size: Size) -> list[Label]:
    """Read YOLO boxes or polygons. Without `class_names`, the classes are named class0, class1 and so on."""
    labels = []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        try:
            class_id, *values = map(float, line.split())
        except ValueError:
            raise ValueError(f"line {line_number} is not a class number and coordinates: {line[:40]!r}") from None
        if len(values) not in (4, 5) and (len(values) < 6 or len(values) % 2):
            raise ValueError(f"line {line_number} has {len(values)} coordinates; a box has 4")
        if not all(-0.1 <= value <= 1.1 for value in values):
            raise ValueError(
                f"line {line_number} has coordinates outside 0 to 1; YOLO uses fractions of the image size"
            )
        if not (class_id.is_integer() and class_id >= 0 and (class_names is None or int(class_id) in class_names)):
            raise ValueError(f"line {line_number} has class {class_id:g}, which is not in the class list")
        if len(values) > 5:
            box = _compute_bounding_box(values[::2], values[1::2])
        else:
            x, y, width, height = values[:4]
            box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        class_name = class_names[int(class_id)] if class_names else f"class{int(class_id)}"
        labels.append(_create_label(class_name, [value * size[axis % 2] for axis, value in enumerate(box)], size))
    return labels


def _parse_voc_labels(root: ElementTree.Element, size: Size) -> list[Label]:
    check_stated_size(root.findtext("size/width"), root.findtext("size/height"), size)
    labels = []
    for element in root.iter("object"):
        left, top, right, bottom = (
            float(element.findtext(f"bndbox/{key}", "nan")) for key in ("xmin", "ymin", "xmax", "ymax")
        )
        # VOC pixel ranges are one-based and inclusive.
        labels.append(_create_label(element.findtext("name"), (left - 1, top - 1, right, bottom), size))
    return labels


def read_voc_annotation(path: Path) -> Annotation:
    """Read a Pascal VOC file, raising UnknownFormatError for other XML."""
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not valid XML: {error}") from error
    for element in root.iter():
        # An <Object> that was skipped for its case or namespace would make the image clean.
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise UnknownFormatError("it is not a Pascal VOC annotation")
    stated_name = root.findtext("filename", "").strip()
    return Annotation("Pascal VOC", path, path.name, partial(_parse_voc_labels, root), stated_name)


def _parse_labelme_labels(content: dict[str, Any], size: Size) -> list[Label]:
    check_stated_size(content.get("imageWidth"), content.get("imageHeight"), size)
    labels = []
    for shape in content["shapes"]:
        xs = [float(point[0]) for point in shape["points"]]
        ys = [float(point[1]) for point in shape["points"]]
        shape_type = fold_name(shape.get("shape_type") or "polygon")
        if shape_type in ("point", "points") or not xs:
            raise ValueError(f"the {shape['label']} is a point, which has no size; draw a box")
        if shape_type == "circle":
            radius = math.hypot(xs[1] - xs[0], ys[1] - ys[0])
            xs = [xs[0] - radius, xs[0] + radius]
            ys = [ys[0] - radius, ys[0] + radius]
        min_extent = _MIN_LINE_WIDTH_PX if "line" in shape_type else 0
        labels.append(_create_label(shape["label"], _compute_bounding_box(xs, ys, min_extent), size))
    return labels


def _parse_coco_labels(
    image: dict[str, Any], instances: list[dict[str, Any]], class_names: dict[Any, str], size: Size
) -> list[Label]:
    check_stated_size(image.get("width"), image.get("height"), size)
    labels = []
    for instance in instances:
        if instance["category_id"] not in class_names:
            raise ValueError(f"category {instance['category_id']} is not among the categories")
        if instance.get("bbox") or not instance.get("segmentation"):
            x, y, width, height = map(float, instance["bbox"])
            box = x, y, x + width, y + height
        else:
            coordinates = [float(value) for polygon in instance["segmentation"] for value in polygon]
            box = _compute_bounding_box(coordinates[::2], coordinates[1::2])
        labels.append(_create_label(class_names[instance["category_id"]], box, size))
    return labels


def _parse_coco_annotations(path: Path, content: dict[str, Any]) -> Iterator[Annotation]:
    class_names = {category["id"]: category["name"] for category in content["categories"]}
    instances_by_image: dict[Any, list[dict[str, Any]]] = {image["id"]: [] for image in content["images"]}
    if len(instances_by_image) < len(content["images"]):
        raise ValueError("two of its images have the same id")
    for instance in content["annotations"]:
        if instance["image_id"] not in instances_by_image:
            raise ValueError(f"an annotation has image_id {instance['image_id']!r}, which is not among the images")
        instances_by_image[instance["image_id"]].append(instance)
    for image in content["images"]:
        read_labels = partial(_parse_coco_labels, image, instances_by_image[image["id"]], class_names)
        yield Annotation("COCO", path, image["file_name"], read_labels)


def read_json_annotations(path: Path) -> Iterator[Annotation]:
    """Yield the annotations in a LabelMe or COCO file, raising UnknownFormatError for other JSON."""
    try:
        content = json.loads(path.read_bytes())
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error}") from error
    if isinstance(content, dict) and "shapes" in content:
        content.pop("imageData", None)
        stated_name = content.get("imagePath") or ""
        yield Annotation("LabelMe", path, path.name, partial(_parse_labelme_labels, content), stated_name)
    elif isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys():
        yield from _parse_coco_annotations(path, content)
    else:
        raise UnknownFormatError("it is neither LabelMe nor COCO")
