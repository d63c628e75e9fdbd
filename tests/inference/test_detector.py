import numpy as np
import onnx
import pytest

import unglint
from tests.support.marker_model import create_marked_image, write_marker_model
from unglint.core.errors import Fault, InputError
from unglint.inference.detector import TILE_OVERLAP_PX, TILE_SIZE_PX
from unglint.inference.metadata import BUNDLED_MODEL_PATH

BOX = (40, 16, 48, 24)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return unglint.Detector(write_marker_model(tmp_path_factory.mktemp("marker") / "model.onnx"))


@pytest.mark.parametrize(
    "convert_image",
    [
        lambda image: image,
        lambda image: np.dstack([image] * 3),
        lambda image: image[..., None],
        lambda image: image.astype(np.uint16) * 257,
        lambda image: (image.astype(np.uint16) * 257).astype(">u2"),
        lambda image: image.astype(np.float64),
        lambda image: np.asfortranarray(image),
        lambda image: image[::-1].copy()[::-1],
        lambda image: image[:37, :53],
        lambda image: unglint.Fused(image.astype(np.float32), image < 0),
    ],
)
def test_box_is_in_image_pixels_for_every_dtype_and_layout(detector, convert_image):
    (defect,) = detector(convert_image(create_marked_image([BOX])))
    assert (defect.label, defect.box) == ("pit", pytest.approx(BOX))
    assert defect.score == pytest.approx(1 / (1 + np.exp(-40 * (230 / 255 - 0.8))), abs=1e-3)


def test_boxes_are_scaled_back_from_network_pixels(tmp_path):
    detector = unglint.Detector(write_marker_model(tmp_path / "half.onnx", scale=0.5))
    assert [defect.box for defect in detector(create_marked_image([(32, 48, 48, 64)]))] == [
        pytest.approx((32, 48, 48, 64))
    ]


def test_image_larger_than_a_tile_gives_no_duplicate_defects(detector):
    width = 3 * (TILE_SIZE_PX - 64) - 2 * TILE_OVERLAP_PX  # three tiles, each starting on a cell
    boxes = [(left, 16, left + 8, 24) for left in range(8, width, 40)]
    np.testing.assert_allclose(
        sorted(defect.box for defect in detector(create_marked_image(boxes, (64, width)))), boxes, atol=1e-2
    )


def test_detection_count_is_not_limited(detector):
    assert len(detector(np.full((1280, 1280), 230, np.uint8))) == 160 * 160


def test_single_pixel_image_is_valid(detector):
    assert detector(np.zeros((1, 1), np.uint8)) == []


@pytest.mark.parametrize(
    ("image", "reason"),
    [
        (np.zeros((0, 9), np.uint8), "shape"),
        (np.zeros((2, 9, 9, 3), np.uint8), "shape"),
        (np.zeros((9, 9), np.int64), "int64"),
        (np.zeros((9, 9, 4), np.uint8), "4 channels"),
    ],
)
def test_invalid_image_array_is_rejected(detector, image, reason):
    with pytest.raises(InputError, match=reason):
        detector(image)


@pytest.mark.parametrize("min_score", [-0.1, 1.5, np.nan])
def test_min_score_out_of_range_is_rejected(detector, min_score):
    with pytest.raises(InputError, match="min_score"):
        detector(create_marked_image(), min_score)


def test_model_that_outputs_nan_raises_instead_of_reporting_no_defects(tmp_path):
    with pytest.raises(Fault, match="NaN"):
        unglint.Detector(write_marker_model(tmp_path / "nan.onnx", gain=np.nan))(create_marked_image())


def test_missing_damaged_foreign_and_newer_models_are_named_in_the_error(tmp_path):
    (tmp_path / "truncated.onnx").write_bytes(BUNDLED_MODEL_PATH.read_bytes()[:5000])
    model = onnx.load(write_marker_model(tmp_path / "newer.onnx", format_version=2))
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "foreign.onnx")
    reasons = {"absent": "cannot be read", "truncated": "not a usable", "foreign": "unglint import", "newer": "Upgrade"}
    for name, reason in reasons.items():
        with pytest.raises(InputError, match=f"{name}.onnx.*{reason}"):
            unglint.Detector(tmp_path / f"{name}.onnx")
