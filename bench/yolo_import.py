"""Whether an imported ONNX file gives the same boxes as the package that exported it.

Usage: python -m bench.yolo_import

It needs the yolov5 package, besides the setup in bench/yolo_peers.py. The networks are untrained, which gives many
overlapping boxes of every class.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from bench import yolo_peers as peers
from bench.measure import get_data_directory, print_table
from unglint import Detector
from unglint.export.import_yolo import import_yolo_model
from unglint.inference.backends.onnx_runtime import open_session
from unglint.inference.boxes import CLASS_COLUMN, SCORE_COLUMN, compute_areas

BOXES_PER_IMAGE = 40
ReferencePredictor = Callable[[np.ndarray, float], np.ndarray]
"""Maps an RGB image and a minimum score to (n, 6) boxes."""


def export_with_ultralytics(name: str, images: np.ndarray) -> tuple[Path, ReferencePredictor]:
    path = peers.export_model(name, images=images, tag="-firing")

    def predict_boxes(image: np.ndarray, min_score: float) -> np.ndarray:
        return peers.create_predictor(path, conf=min_score)(image[..., ::-1].copy()).data.numpy()

    return path, predict_boxes


def export_with_yolov5(name: str, images: np.ndarray) -> tuple[Path, ReferencePredictor]:
    """Export the original layout, with objectness. The predictor uses the package's pre- and post-processing."""
    peers.import_ultralytics()
    import torch
    import yolov5
    from yolov5.models.yolo import DetectionModel
    from yolov5.utils.augmentations import letterbox
    from yolov5.utils.general import non_max_suppression, scale_boxes

    torch.manual_seed(0)
    network = DetectionModel(Path(yolov5.__file__).with_name("models") / f"{name}.yaml", nc=peers.CLASS_COUNT)
    peers.calibrate_batch_norm(network, images)
    network.model[-1].export = True
    path = peers.MODEL_DIRECTORY / f"{name}-original.onnx"
    torch.onnx.export(network, (torch.zeros(1, 3, peers.INPUT_SIDE_PX, peers.INPUT_SIDE_PX),), path, dynamo=False)
    session = open_session(path.read_bytes(), path)

    def predict_boxes(image: np.ndarray, min_score: float) -> np.ndarray:
        batch = letterbox(image, peers.INPUT_SIDE_PX, auto=False)[0].transpose(2, 0, 1)[None] / np.float32(255)
        output = session.run(None, {session.get_inputs()[0].name: batch})[0]
        boxes = non_max_suppression(torch.from_numpy(output), min_score)[0]
        scale_boxes(batch.shape[2:], boxes[:, :4], image.shape)
        return boxes.numpy()

    return path, predict_boxes


EXPORTERS = {"yolo11n": export_with_ultralytics, "yolov8n": export_with_ultralytics, "yolov5n": export_with_yolov5}


def compare_boxes(detector: Detector, predict_reference: ReferencePredictor, images: list[np.ndarray]) -> list[object]:
    """Return both box counts, and the maximum corner and score errors against the nearest reference box."""
    actual_count = 0
    reference_count = 0
    errors = []
    for image in images:
        scores = detector.predict_defects(image, 1e-6).scores
        min_score = float(scores[BOXES_PER_IMAGE - 1 : BOXES_PER_IMAGE + 1].mean())
        actual = detector.predict_defects(image, min_score).to_rows()
        reference = predict_reference(image, min_score)
        reference = reference[compute_areas(reference) > 0]  # a box in the padding is clipped to zero area
        actual_count += len(actual)
        reference_count += len(reference)
        differences = np.abs(actual[:, None] - reference)
        nearest_indices = (differences[..., :4].max(axis=2) + 1e6 * differences[..., CLASS_COLUMN]).argmin(axis=1)
        errors.append(np.abs(actual - reference[nearest_indices]))
    max_errors = np.concatenate(errors).max(axis=0)
    return [actual_count, reference_count, f"{max_errors[:4].max():.2f}", f"{max_errors[SCORE_COLUMN]:.1e}"]


def compare_models(output_directory: Path) -> Iterator[list[object]]:
    labelled_directory = get_data_directory() / "labelled"
    sources = ("bsdata/data", "aluminium/images", "neu-det/IMAGES")
    paths = [path for source in sources for path in sorted((labelled_directory / source).iterdir())[:2]]
    images = [cv2.imread(str(path))[..., ::-1].copy() for path in paths]
    resized_images = np.array([cv2.resize(image, (peers.INPUT_SIDE_PX, peers.INPUT_SIDE_PX)) for image in images])
    imported_path = output_directory / "model.onnx"
    for name, export_model in EXPORTERS.items():
        exported_path, predict_reference = export_model(name, resized_images)
        import_yolo_model(exported_path, labelled_directory / sources[1], imported_path, 0.25, list("abcd"), 10)
        yield [name, *compare_boxes(Detector(imported_path), predict_reference, images)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        header = ["Model", "unglint's boxes", "Reference boxes", "Worst corner, px", "Worst score"]
        print_table(header, compare_models(Path(temporary_directory)))
