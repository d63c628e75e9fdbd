"""Import of a YOLO model that another tool exported to ONNX, by adding the metadata that unglint needs."""

import ast
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

from unglint.core.errors import InputError
from unglint.export.model_file import write_model
from unglint.files.capture import find_parts
from unglint.files.images import read_image
from unglint.inference import valid_range
from unglint.inference.backends.onnx_runtime import open_session
from unglint.inference.metadata import METADATA_KEY, Encoding, ModelMetadata, ParityCrop
from unglint.kernels.encode import compute_resized_shape, encode_image

_MIN_GOOD_IMAGE_COUNT = 3
_PARITY_CROP_COUNT = 3
_PARITY_CROP_SIZE_PX = 160
_DEFAULT_INPUT_SIZE = (640, 640)


def _parse_literal(source_metadata: dict[str, str], key: str) -> object:
    """Return the Python literal stored under `key`, or None if it is missing or malformed."""
    try:
        return ast.literal_eval(source_metadata.get(key, "None"))
    except (ValueError, SyntaxError):
        return None


def _resolve_class_names(
    source_metadata: dict[str, str], requested_names: Sequence[str] | None, source_path: Path
) -> tuple[str, ...]:
    names = requested_names or _parse_literal(source_metadata, "names")
    if isinstance(names, dict):
        names = [names[class_id] for class_id in sorted(names)]
    if not isinstance(names, list | tuple) or not names:
        raise InputError(
            f'{source_path} has no class names under the metadata key "names". List them in order with --classes.'
        )
    return tuple(map(str, names))


def _validate_signature(inputs: Sequence[Any], output_count: int, source_path: Path) -> None:
    """Require one float32 input of shape (1 or dynamic, 1 or 3, height, width), and one output."""
    if len(inputs) == 1 and output_count == 1 and inputs[0].type == "tensor(float)" and len(inputs[0].shape) == 4:
        batch_size, channel_count = inputs[0].shape[:2]
        if channel_count in (1, 3) and (batch_size == 1 or not isinstance(batch_size, int)):
            return
    description = ", ".join(f"{node.type} {node.shape}" for node in inputs)
    raise InputError(
        f"{source_path} has the inputs ({description}) and {output_count} output(s), but must have one float32 image "
        "input with 1 or 3 channels and one output. Export it with a batch size of 1 and without half precision."
    )


def _resolve_input_size(input_shape: Sequence[Any], source_metadata: dict[str, str]) -> tuple[Any, ...]:
    """Return the model's fixed (height, width), or else the size in its metadata, or else the default."""
    if all(isinstance(side, int) for side in input_shape[2:]):
        return tuple(input_shape[2:])
    declared_size = _parse_literal(source_metadata, "imgsz")
    if isinstance(declared_size, list) and len(declared_size) == 2:
        return tuple(declared_size)
    return _DEFAULT_INPUT_SIZE


def _detect_layout(output_shape: tuple[int, ...], class_count: int, source_path: Path) -> Literal["yolov5", "yolov8"]:
    if len(output_shape) == 3 and output_shape[1] == 4 + class_count:
        return "yolov8"
    # Three anchors on three grids give a multiple of 63 rows, unlike the 300 rows of a model with built-in NMS.
    if len(output_shape) == 3 and output_shape[2] == 5 + class_count and output_shape[1] % 63 == 0:
        return "yolov5"
    raise InputError(
        f"{source_path} has an output of shape {output_shape}, which does not match a YOLOv5, v8 or 11 detector with "
        f"{class_count} classes. Export it without NMS, and check --classes."
    )


def _analyse_good_images(
    image_paths: Sequence[Path], encoding: Encoding, input_size: tuple[int, ...]
) -> tuple[list[dict[str, float]], list[ParityCrop]]:
    """Return the validity metrics of every image, and parity crops from the centres of the first images."""
    validity_metrics = []
    parity_crops: list[ParityCrop] = []
    for path in image_paths:
        image = read_image(path)
        if image.dtype != np.uint8:
            raise InputError(f"{path} is {image.dtype}, but a YOLO model requires uint8. Use 8-bit images for --good.")
        scale = min(input_size[0] / image.shape[0], input_size[1] / image.shape[1])
        validity_metrics.append(valid_range.measure_image_metrics(image, encoding, scale))
        if len(parity_crops) < _PARITY_CROP_COUNT:
            planes = encode_image(image, encoding.create_encoder(image), compute_resized_shape(image.shape, scale))
            top, left = (max(0, (side - _PARITY_CROP_SIZE_PX) // 2) for side in planes.shape[1:])
            crop = planes[:, top : top + _PARITY_CROP_SIZE_PX, left : left + _PARITY_CROP_SIZE_PX]
            parity_crops.append(ParityCrop.from_array(crop))
    return validity_metrics, parity_crops


def import_yolo_model(
    source_path: Path,
    good_images_path: Path,
    output_path: Path,
    threshold: float,
    class_names: Sequence[str] | None,
    smallest_defect_px: float,
) -> ModelMetadata:
    """Write a copy of a YOLOv5, v8 or 11 ONNX model with unglint metadata, and return that metadata.

    Args:
        source_path: The ONNX file, exported without NMS.
        good_images_path: A directory of 8-bit images of good parts, from which the valid range is learned.
        output_path: The file to write.
        threshold: The minimum score of a reported detection.
        class_names: The classes in output order. None reads them from the source file.
        smallest_defect_px: The length of the smallest defect that the model must be able to see.

    Raises:
        InputError: The model is unsupported, the images are too few or not 8-bit, or `output_path` is the source.
    """
    if output_path.resolve() == source_path.resolve():
        raise InputError(f"--output {output_path} is the input file and would be overwritten. Choose another path.")
    onnx_bytes = source_path.read_bytes()
    session = open_session(onnx_bytes, source_path)
    source_metadata = session.get_modelmeta().custom_metadata_map
    if METADATA_KEY in source_metadata:
        raise InputError(f"{source_path} is already an unglint model. Use it without importing it.")
    _validate_signature(session.get_inputs(), len(session.get_outputs()), source_path)
    image_input = session.get_inputs()[0]
    channel_count = image_input.shape[1]
    input_size = _resolve_input_size(image_input.shape, source_metadata)
    class_names = _resolve_class_names(source_metadata, class_names, source_path)
    output = session.run(None, {image_input.name: np.zeros((1, channel_count, *input_size), np.float32)})[0]
    layout = _detect_layout(output.shape, len(class_names), source_path)
    image_paths = find_parts(good_images_path) if good_images_path.exists() else []
    if len(image_paths) < _MIN_GOOD_IMAGE_COUNT:
        raise InputError(
            f"--good {good_images_path} contains {len(image_paths)} images. "
            f"Provide at least {_MIN_GOOD_IMAGE_COUNT} images of good parts; 20 are recommended."
        )
    encoding = Encoding(white=255, trained_on="uint8", colours=channel_count)
    validity_metrics, parity_crops = _analyse_good_images(image_paths, encoding, input_size)
    metadata = ModelMetadata(
        architecture=f"imported {layout}",
        classes=class_names,
        encoding=encoding,
        scale=1,
        threshold=threshold,
        output=layout,
        input_size=input_size,
        smallest_defect_px=smallest_defect_px,
        valid_range=valid_range.fit_valid_range(validity_metrics),
        check_crops=tuple(parity_crops),
        provenance={"source_sha256": hashlib.sha256(onnx_bytes).hexdigest(), "good_images": len(image_paths)},
    )
    write_model(onnx.load_from_string(onnx_bytes), metadata, output_path)
    return metadata
