"""`unglint.Detector`, which runs a model on an image of any size and returns the defects."""

import hashlib
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.core.choices import BackendName
from unglint.core.errors import InputError
from unglint.inference.backends.onnx_runtime import OnnxRuntimeSession
from unglint.inference.backends.selection import select_inference_backend
from unglint.inference.boxes import DEFAULT_NMS_IOU, compute_areas, decode_candidates, suppress_non_maxima
from unglint.inference.defect import Defect
from unglint.inference.detections import Detections
from unglint.inference.metadata import INPUT_ALIGNMENT_PX, ModelMetadata, align_size
from unglint.inference.session import InferenceBackend, Shape
from unglint.inference.tiling import Window, compute_tile_windows, merge_tiles
from unglint.kernels.backend import ComputeBackend, open_backend
from unglint.kernels.encode import compute_resized_shape
from unglint.kernels.fused import Fused
from unglint.kernels.fusion import make_rows_contiguous

# In network pixels. Tiling larger images bounds memory: a network needs about 60 bytes per pixel.
TILE_SIZE_PX = 1408
TILE_OVERLAP_PX = 64
_IMPORTED_NMS_IOU = {"yolov5": 0.45, "yolov8": 0.7}  # the defaults of the tools that train these models
_LETTERBOX_GREY = 114


def _validate_image(image: Array | Fused) -> Array:
    """Return the pixels in a layout that the kernels can read."""
    pixels = image.image if isinstance(image, Fused) else np.asarray(image)
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise InputError(f"The image has shape {pixels.shape}. Give (height, width) or (height, width, channels).")
    if not (pixels.dtype.kind == "f" or (pixels.dtype.kind == "u" and pixels.itemsize <= 2)):
        raise InputError(f"The image is {pixels.dtype}. Give uint8, uint16 or float pixels.")
    return make_rows_contiguous(pixels)


def _letterbox_image(image: Array, resized_shape: Shape, padded_shape: Shape) -> tuple[Array, tuple[int, int]]:
    """Resize bilinearly and centre on grey, as the YOLO tools do. Also return the (left, top) offset."""
    height, width = resized_shape
    top = (padded_shape[0] - height) // 2
    left = (padded_shape[1] - width) // 2
    grey = _LETTERBOX_GREY * 257 if image.dtype == np.uint16 else _LETTERBOX_GREY
    canvas = np.full((*padded_shape, *image.shape[2:]), grey, image.dtype)
    resized = cv2.resize(image, (width, height)).reshape(height, width, *image.shape[2:])
    canvas[top : top + height, left : left + width] = resized
    return canvas, (left, top)


class Detector:
    """Finds defects with a model from `unglint train` or `unglint import`.

    Args:
        model: The ONNX file.
        backend: "cpu" for ONNX Runtime, "cuda" for TensorRT, or "auto" for TensorRT where there is a GPU.
        threads: The thread count for ONNX Runtime. The default is every CPU that the process may use.
        inference_backend: A runtime to use instead of the one that `backend` implies.
    """

    def __init__(
        self,
        model: Path | str,
        *,
        backend: BackendName | ComputeBackend = "cpu",
        threads: int | None = None,
        inference_backend: InferenceBackend | None = None,
    ) -> None:
        self.path = Path(model)
        try:
            onnx_bytes = self.path.read_bytes()
        except OSError as error:
            raise InputError(f"{self.path}: the model cannot be read ({error.strerror}). Check the path.") from error
        self.sha256 = hashlib.sha256(onnx_bytes).hexdigest()
        reference = OnnxRuntimeSession(onnx_bytes, self.path, threads)
        self.metadata: ModelMetadata = reference.metadata
        self._box_output_name = reference.box_output_name
        self.backend = open_backend(backend) if isinstance(backend, str) else backend
        inference_backend = inference_backend or select_inference_backend(self.backend, TILE_SIZE_PX)
        self._session = inference_backend.create_session(onnx_bytes, reference)

    def compute_scale(self, shape: tuple[int, ...]) -> float:
        """Return the default number of network pixels per image pixel, for an image of `shape`."""
        input_shape = self.metadata.input_size
        if input_shape is None:
            return self.metadata.scale
        return min(input_shape[0] / shape[0], input_shape[1] / shape[1])

    def _predict_image(self, image: Array, scale: float, min_score: float) -> Detections:
        """Return the detections of an image that fits the network's input, in the pixels of `image`."""
        metadata = self.metadata
        encoder = metadata.encoding.create_encoder(image)
        resized_shape = compute_resized_shape(image.shape, scale)
        padded_shape = metadata.input_size or align_size(resized_shape)
        if metadata.input_size:
            canvas, offset = _letterbox_image(image, resized_shape, padded_shape)
            outputs = self._session.run_inference(canvas, encoder, padded_shape, padded_shape)
        else:
            offset = (0, 0)
            outputs = self._session.run_inference(image, encoder, resized_shape, padded_shape)
        candidates = decode_candidates(outputs[self._box_output_name], metadata, padded_shape, min_score)
        iou_threshold = _IMPORTED_NMS_IOU.get(metadata.output, DEFAULT_NMS_IOU)
        detections = suppress_non_maxima(candidates, iou_threshold, box_voting=metadata.output == "distances")
        image_extent = np.array(image.shape[1::-1] * 2, np.float32)
        resized_extent = np.array(resized_shape[::-1] * 2, np.float32)
        boxes = (detections.boxes - offset * 2) * (image_extent / resized_extent)
        boxes = np.clip(boxes, 0, image_extent).astype(np.float32)
        return replace(detections, boxes=boxes).select_indices(np.flatnonzero(compute_areas(boxes) > 0))

    def _predict_tile(self, image: Array, window: Window, scale: float, min_score: float) -> Detections:
        left, top, right, bottom = window
        detections = self._predict_image(image[top:bottom, left:right], scale, min_score)
        return replace(detections, boxes=detections.boxes + np.array([left, top, left, top], np.float32))

    def predict_defects(
        self, image: Array | Fused, min_score: float | None = None, scale: float | None = None
    ) -> Detections:
        """Return the same defects as a call of the detector, as arrays.

        Args:
            image: An image of any size. One that exceeds the network's input is tiled.
            min_score: The score threshold. The default is the model's.
            scale: Network pixels per image pixel. The default is that of `compute_scale`.
        """
        pixels = _validate_image(image)
        min_score = self.metadata.threshold if min_score is None else min_score
        if not 0 <= min_score <= 1:
            raise InputError(f"min_score is {min_score:g}. Give a number from 0 to 1.")
        scale = scale or self.compute_scale(pixels.shape)
        input_shape = self.metadata.input_size
        if np.less_equal(compute_resized_shape(pixels.shape, scale), input_shape or TILE_SIZE_PX).all():
            return self._predict_image(pixels, scale, min_score)
        tile_size_px = min(input_shape) if input_shape else TILE_SIZE_PX - INPUT_ALIGNMENT_PX
        overlap_px = min(TILE_OVERLAP_PX, tile_size_px / 4)
        height, width = pixels.shape[:2]
        windows = compute_tile_windows(height, width, int(tile_size_px / scale), int(overlap_px / scale))
        return merge_tiles([self._predict_tile(pixels, window, scale, min_score) for window in windows], windows)

    def __call__(self, image: Array | Fused, min_score: float | None = None) -> list[Defect]:
        """Return the defects in an image of any size, as read or fused, in order of descending score. Colour is RGB.

        An empty list is not a verdict: a black image has no defects either. `unglint inspect` checks for that.
        """
        return self.predict_defects(image, min_score).to_defects(self.metadata.classes)
