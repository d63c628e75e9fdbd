"""A training set that labelling tools can open: fused images in `images/`, and their raw frames in `captures/`."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from unglint.core.filesystem import sync_directory, write_atomically
from unglint.datasets.names import LABEL_SUFFIXES, get_folded_stem
from unglint.datasets.review import get_capture_name
from unglint.datasets.sample import Label
from unglint.files.capture import Capture, format_image_stem, save_capture
from unglint.files.images import is_image, read_image_size, write_image
from unglint.inspection.drawing import convert_to_display_rgb
from unglint.inspection.preprocessing import Preprocessor

_MODEL_FLAG = "model-labelled"


def add_to_dataset(
    set_directory: Path, name: str, capture: Capture, preprocessors: Mapping[str, Preprocessor]
) -> list[Path]:
    """Store a capture and an unlabelled image of each shot, and return the images' paths.

    An image has the size of its frames, so boxes drawn on it fit them.
    """
    images = {}
    for shot in capture.shots:
        path = set_directory / "images" / f"{format_image_stem(name, shot.name)}.png"
        images[path] = convert_to_display_rgb(preprocessors[shot.camera].fuse_shot_linear(shot).intensity)
    save_capture(capture, set_directory / "captures" / name, set_directory / "calibrations")
    for path, image in images.items():
        write_image(path, image)
    return list(images)


def index_set_files(set_directory: Path) -> dict[str, list[Path]]:
    """Return a set's image and label files by capture name, also those moved to another subdirectory."""
    paths_by_name = defaultdict(list)
    for parent, subdirectories, file_names in os.walk(set_directory):
        # A nested set, which has its own captures, may use the same names.
        subdirectories[:] = [
            name for name in subdirectories if name != "captures" and not Path(parent, name, "captures").exists()
        ]
        for path in (Path(parent, name) for name in sorted(file_names)):
            if is_image(path) or path.suffix.lower() in LABEL_SUFFIXES:
                paths_by_name[get_capture_name(get_folded_stem(path.name))].append(path)
    return dict(paths_by_name)


def _create_shapes(labels: Sequence[Label]) -> list[dict[str, object]]:
    common_fields: dict[str, object] = {"shape_type": "rectangle", "group_id": None, "flags": {}}
    return [
        {"label": label.name, "points": [list(label.box[:2]), list(label.box[2:])], **common_fields} for label in labels
    ]


def write_model_label(image_path: Path, labels: Sequence[Label]) -> None:
    """Write a LabelMe file beside `image_path`, flagged as model-labelled."""
    width, height = read_image_size(image_path)
    content = {
        "version": "5.0.1",
        "flags": {_MODEL_FLAG: True},
        "shapes": _create_shapes(labels),
        "imagePath": image_path.name,
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
    }
    with write_atomically(image_path.with_suffix(".json")) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=1))


def withdraw_model_label(path: Path, labels: Sequence[Label]) -> bool:
    """Rename `path` to `*.withdrawn` if it is a model-labelled file of exactly `labels`, and return whether it was.

    LabelMe keeps the flag when a person edits the file, so the shapes are compared too.
    """
    try:
        content = json.loads(path.read_bytes())
        is_flagged = content["flags"][_MODEL_FLAG]
        actual_shapes = [(shape["label"], shape["points"]) for shape in content["shapes"]]
    except (ValueError, LookupError, TypeError):  # another format, so not written by write_model_label
        return False
    if not is_flagged or actual_shapes != [(shape["label"], shape["points"]) for shape in _create_shapes(labels)]:
        return False
    path.replace(path.with_name(f"{path.name}.withdrawn"))
    sync_directory(path.parent)
    return True
