"""The parity check, and a detector with an injected inference back end."""

from types import SimpleNamespace

import pytest

from tests.support.marker_model import create_marked_image, write_marker_model
from unglint.core.errors import Fault
from unglint.inference.backends.onnx_runtime import OnnxRuntimeSession
from unglint.inference.detector import Detector
from unglint.inference.metadata import ParityCrop
from unglint.inference.parity import ParityError, verify_parity

IMAGE = create_marked_image([(40, 16, 48, 24)])
CROPS = (ParityCrop.from_array(IMAGE[None] / 255),)


def load_session(path, **changes):
    return OnnxRuntimeSession(write_marker_model(path, **changes).read_bytes(), path)


def test_only_a_session_with_the_same_scores_passes(tmp_path):
    reference = load_session(tmp_path / "reference.onnx", check_crops=CROPS)
    verify_parity(load_session(tmp_path / "same.onnx"), reference)
    with pytest.raises(ParityError, match="score"):
        verify_parity(load_session(tmp_path / "different.onnx", gain=10.0), reference)


def test_model_without_parity_crops_cannot_pass(tmp_path):
    reference = load_session(tmp_path / "model.onnx")
    with pytest.raises(Fault, match="check_crops"):
        verify_parity(reference, reference)


def test_detector_runs_the_session_of_an_injected_backend(tmp_path):
    path = write_marker_model(tmp_path / "model.onnx")
    inverted_session = load_session(tmp_path / "inverted.onnx", gain=-40.0)
    inference_backend = SimpleNamespace(create_session=lambda _onnx_bytes, _reference: inverted_session)
    assert len(Detector(path)(IMAGE)) == 1
    assert len(Detector(path, inference_backend=inference_backend)(IMAGE)) == IMAGE.size // 64 - 1
