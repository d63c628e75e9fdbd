"""Ultralytics' networks and SAHI, through their public interfaces. They are benchmark peers, never dependencies.

Install them in a separate environment, with this package: pip install ultralytics sahi polanalyser '.[train]'.
The networks are untrained, and have the bundled model's class count. They detect nothing, so their NMS takes no time.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

THREAD_COUNT = len(os.sched_getaffinity(0))
INPUT_SIDE_PX = 640
CLASS_COUNT = 4
MODEL_DIRECTORY = Path("build/peers").resolve()
Predictor = Callable[[np.ndarray], Any]


def _wrap_session_class(session_class: Any) -> Any:
    """Return a replacement for `session_class` that creates sessions with `THREAD_COUNT` threads."""

    def create_session(model: Any, sess_options: Any = None, *args: Any, **kwargs: Any) -> Any:
        options = sess_options or onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREAD_COUNT
        if sess_options is None:  # spinning threads would compete with PyTorch's
            options.add_session_config_entry("session.force_spinning_stop", "1")
        return session_class(model, options, *args, **kwargs)

    return create_session


def import_ultralytics() -> Any:
    """Import Ultralytics offline, without usage reporting, and with the same thread count as unglint."""
    MODEL_DIRECTORY.mkdir(parents=True, exist_ok=True)
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=str(MODEL_DIRECTORY))
    import ultralytics

    ultralytics.settings.update({"sync": False})
    if isinstance(onnxruntime.InferenceSession, type):
        onnxruntime.InferenceSession = _wrap_session_class(onnxruntime.InferenceSession)
    return ultralytics


def calibrate_batch_norm(network: Any, images: np.ndarray) -> None:
    """Set the batch statistics from `images`. Otherwise an untrained network's activations decay to slow subnormals."""
    import torch

    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.from_numpy(images.transpose(0, 3, 1, 2) / np.float32(255)))
    network.eval()


def _suppress_detections(network: Any) -> None:
    """Scale down the weights of the class outputs, so that their negative bias dominates."""
    import torch

    for layer in network.modules():
        is_output = isinstance(layer, torch.nn.Conv2d) and layer.out_channels == CLASS_COUNT and layer.in_channels > 16
        if is_output and layer.bias is not None and layer.bias.max() < 0:
            layer.weight.data *= 0.001


def export_model(name: str, side_px: int = INPUT_SIDE_PX, images: np.ndarray | None = None, tag: str = "") -> Path:
    """Return an ONNX file from Ultralytics' exporter, with the PyTorch file beside it. Both are cached.

    Args:
        name: The architecture, such as "yolo11n".
        side_px: The side of the square input.
        images: Images on which the network is to give detections. By default it gives none on any image.
        tag: Distinguishes the cached files for different `images`.
    """
    path = MODEL_DIRECTORY / f"{name}-{side_px}{tag}.onnx"
    if not path.exists():
        ultralytics = import_ultralytics()
        import torch

        torch.manual_seed(0)
        model = ultralytics.YOLO(f"{name}.yaml")
        model.model = ultralytics.nn.tasks.DetectionModel(f"{name}.yaml", nc=CLASS_COUNT, verbose=False)
        if images is None:
            calibrate_batch_norm(model.model, np.random.default_rng(0).integers(0, 256, (2, 320, 320, 3), np.uint8))
            _suppress_detections(model.model)
        else:
            calibrate_batch_norm(model.model, images)
        model.save(path.with_suffix(".pt"))
        ultralytics.YOLO(path.with_suffix(".pt")).export(format="onnx", simplify=False, imgsz=side_px)
    return path


def create_predictor(model_path: Path, **options: Any) -> Predictor:
    """Return Ultralytics' prediction on the CPU, with `options` for its `predict`."""
    model = import_ultralytics().YOLO(model_path, task="detect")
    return lambda image: model.predict(image, verbose=False, device="cpu", **options)[0].boxes


def create_sliced_predictor(model_path: Path) -> Predictor:
    """Return SAHI's prediction at full resolution, with its default overlap and without its extra full-image pass."""
    import_ultralytics()
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained(
        "ultralytics", model_path=str(model_path), device="cpu", image_size=INPUT_SIDE_PX
    )
    options = {"slice_height": INPUT_SIDE_PX, "slice_width": INPUT_SIDE_PX, "perform_standard_pred": False}
    return lambda image: get_sliced_prediction(image, model, verbose=0, **options).object_prediction_list
