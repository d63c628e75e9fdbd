"""The parity check, which compares another runtime's output with ONNX Runtime's on a model's parity crops."""

import numpy as np

from unglint.core.arrays import Array, Floats
from unglint.core.errors import Fault
from unglint.inference.boxes import compute_areas, compute_pairwise_iou, decode_all_cells
from unglint.inference.metadata import ModelMetadata
from unglint.inference.session import InferenceSession, ReferenceSession, Shape

SCORE_TOLERANCE = 0.02
MIN_BOX_IOU = 0.95
_MIN_COMPARED_BOXES = 5
_MAX_COMPARED_BOXES = 500


class ParityError(Fault):
    """A session's output differs from the reference session's."""

    def __init__(self, mismatch: str) -> None:
        super().__init__(
            f"The inference engine is refused: against ONNX Runtime, {mismatch}. "
            "Set backend to cpu, or train the model again."
        )


def require_parity_crops(metadata: ModelMetadata) -> None:
    """Raise `Fault` if the model has no crops, without which the parity check could not fail."""
    if not metadata.check_crops:
        raise Fault("The model's metadata has no check_crops to verify an engine on. Train or import it again.")


def _pad_to_input_shape(crop: Floats, metadata: ModelMetadata) -> Floats:
    height, width = metadata.input_size or crop.shape[1:]
    return np.pad(crop, [(0, 0), (0, height - crop.shape[1]), (0, width - crop.shape[2])], "symmetric")


def _compare_outputs(metadata: ModelMetadata, input_shape: Shape, expected: Array, actual: Array) -> None:
    if actual.shape != expected.shape:
        raise ParityError(f"its output has shape {actual.shape} instead of {expected.shape}")
    if not np.isfinite(actual).all():
        raise ParityError("its output holds NaN or infinity")
    expected_boxes, expected_scores = decode_all_cells(expected, metadata, input_shape)
    actual_boxes, actual_scores = decode_all_cells(actual, metadata, input_shape)
    score_difference = np.abs(expected_scores - actual_scores).max()
    if score_difference > SCORE_TOLERANCE:
        raise ParityError(f"a score differs by {score_difference:.3f}, over {SCORE_TOLERANCE}")
    max_scores = expected_scores.max(axis=1)
    box_count = np.clip(np.count_nonzero(max_scores >= metadata.threshold), _MIN_COMPARED_BOXES, _MAX_COMPARED_BOXES)
    cells = np.argsort(-max_scores)[:box_count]
    cells = cells[compute_areas(expected_boxes[cells]) > 1]
    min_iou = compute_pairwise_iou(expected_boxes[cells], actual_boxes[cells]).diagonal().min(initial=1)
    if min_iou < MIN_BOX_IOU:
        raise ParityError(f"a box overlaps the reference box at IoU {min_iou:.3f}, under {MIN_BOX_IOU}")


def verify_parity(session: InferenceSession, reference: ReferenceSession) -> None:
    """Verify that `session` reproduces `reference` on each parity crop.

    Scores are compared in every cell. Boxes are compared in the cells that reach the model's threshold, and in the
    five highest-scoring cells even if none does.

    Raises:
        ParityError: A score or a box differs by more than its tolerance.
        Fault: The model has no parity crops.
    """
    metadata = reference.metadata
    require_parity_crops(metadata)
    for crop in metadata.check_crops:
        encoded = _pad_to_input_shape(crop.decode_pixels(), metadata)
        expected = reference.run_encoded(encoded)[reference.box_output_name]
        actual = session.run_encoded(encoded)[reference.box_output_name]
        _compare_outputs(metadata, encoded.shape[1:], expected, actual)
