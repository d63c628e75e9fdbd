import numpy as np
import onnx
import pytest
from onnx import helper

from tests.support.marker_model import create_marked_image, create_onnx_model
from unglint import Detector
from unglint.core.errors import InputError
from unglint.export.import_yolo import import_yolo_model
from unglint.files.images import write_image

INPUT_SIZE_PX = 64
CELL_COUNT = 84
# Centre, size and class scores, in the pixels of a 64x64 input. The second row duplicates the first with a lower score.
OUTPUT_ROWS = np.float32(
    [[20, 30, 8, 4, 0.1, 0.9], [20.5, 30, 8, 4, 0.1, 0.6], [50, 40, 6, 6, 0.4, 0.3], [9, 30, 4, 4, 0.2, 0]]
)


def write_constant_model(path, output, input_shape=(1, 3, INPUT_SIZE_PX, INPUT_SIZE_PX), **metadata):
    """Write a model without unglint metadata that returns `output` for every input."""
    nodes = [
        helper.make_node("ReduceMean", ["image"], ["mean"], keepdims=0),
        helper.make_node("Mul", ["mean", "zero"], ["offset"]),
        helper.make_node("Add", ["constant", "offset"], ["cells"]),
    ]
    onnx.save(
        create_onnx_model(nodes, {"constant": output, "zero": np.float32(0)}, list(input_shape), **metadata), path
    )
    return path


def create_output(layout):
    row_count = len(OUTPUT_ROWS)
    if layout == "yolov8":
        return np.pad(OUTPUT_ROWS, ((0, CELL_COUNT - row_count), (0, 0))).T[None].copy()
    objectness = np.full(row_count, 0.9, np.float32)
    rows = np.column_stack([OUTPUT_ROWS[:, :4], objectness, OUTPUT_ROWS[:, 4:] / np.float32(0.9)])
    return np.pad(rows, ((0, 3 * CELL_COUNT - row_count), (0, 0)))[None]


@pytest.fixture
def good_directory(tmp_path):
    for index in range(3):
        write_image(tmp_path / f"good/{index}.png", create_marked_image(shape=(128, 256)))
    return tmp_path / "good"


@pytest.mark.parametrize("layout", ["yolov5", "yolov8"])
def test_imported_model_maps_letterboxed_boxes_to_image_coordinates(tmp_path, good_directory, layout):
    source_path = write_constant_model(
        tmp_path / "source.onnx", create_output(layout), names="{0: 'pit', 1: 'crack'}", license="AGPL"
    )
    model_path = tmp_path / "imported.onnx"
    import_yolo_model(source_path, good_directory, model_path, 0.25, None, 10)
    # The 256x128 image is downscaled by 4 to 64x32, with a vertical offset of 16 pixels in the input.
    defects = Detector(model_path)(create_marked_image(shape=(128, 256)))
    assert [(defect.label, defect.score, defect.box) for defect in defects] == [
        ("crack", pytest.approx(0.9), pytest.approx((64, 48, 96, 64))),
        ("pit", pytest.approx(0.4), pytest.approx((188, 84, 212, 108))),
    ]
    assert ("license", "AGPL") in [(entry.key, entry.value) for entry in onnx.load(model_path).metadata_props]


def test_imported_model_returns_no_decision_outside_the_range_of_the_good_images(tmp_path, good_directory, run_unglint):
    source_path = write_constant_model(tmp_path / "source.onnx", create_output("yolov8") * 0)
    model_path = tmp_path / "imported.onnx"
    run_unglint("import", source_path, "--good", good_directory, "-o", model_path, "--classes", "pit, crack")
    write_image(tmp_path / "black.png", np.zeros((128, 256), np.uint8))
    process = run_unglint("inspect", good_directory / "0.png", tmp_path / "black.png", "--model", model_path, "--json")
    lines = process.stdout.splitlines()
    assert '"accept"' in lines[0]
    assert '"no_decision"' in lines[1]


@pytest.mark.parametrize(
    ("output", "class_names", "expected_message"),
    [
        (create_output("yolov8"), None, "--classes"),
        (create_output("yolov8"), ["pit"], "check --classes"),
        (np.zeros((1, 300, 6), np.float32), ["pit"], "without NMS"),
    ],
)
def test_model_with_an_unrecognised_output_is_rejected(tmp_path, good_directory, output, class_names, expected_message):
    source_path = write_constant_model(tmp_path / "source.onnx", output)
    with pytest.raises(InputError, match=expected_message):
        import_yolo_model(source_path, good_directory, tmp_path / "imported.onnx", 0.25, class_names, 10)


@pytest.mark.parametrize("input_shape", [(2, 3, 64, 64), (1, 4, 64, 64), (3, 64, 64)])
def test_model_with_an_unsupported_input_is_rejected(tmp_path, good_directory, input_shape):
    source_path = write_constant_model(tmp_path / "source.onnx", create_output("yolov8"), input_shape)
    with pytest.raises(InputError, match="batch size of 1") as error_info:
        import_yolo_model(source_path, good_directory, tmp_path / "imported.onnx", 0.25, ["pit", "crack"], 10)
    assert str(list(input_shape)) in str(error_info.value)
