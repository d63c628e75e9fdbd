"""A real ONNX model with known outputs: each 8x8 cell that is nearly all bright is a defect."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from unglint.export.model_file import write_model
from unglint.inference.metadata import Encoding, ModelMetadata

CELL_SIZE_PX = 8
MARK_LEVEL = 230


def create_onnx_model(nodes, constants, input_shape, **properties):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info("cells", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    helper.set_model_props(model, properties)
    return model


def write_marker_model(path, name="pit", gain=40.0, **metadata_changes):
    weights = np.zeros((5, 1, CELL_SIZE_PX, CELL_SIZE_PX), np.float32)
    weights[4] = gain / CELL_SIZE_PX**2
    constants = {
        "weights": weights,
        "bias": np.float32([CELL_SIZE_PX / 2] * 4 + [-0.8 * gain]),
        "shape": np.int64([1, 5, -1]),
    }
    nodes = [
        helper.make_node("Conv", ["image", "weights", "bias"], ["grid"], strides=[CELL_SIZE_PX, CELL_SIZE_PX]),
        helper.make_node("Reshape", ["grid", "shape"], ["cells"]),
    ]
    metadata = ModelMetadata(
        architecture="marker",
        classes=(name,),
        encoding=Encoding(white=255, trained_on="uint8", colours=1),
        scale=1,
        threshold=0.5,
        strides=(CELL_SIZE_PX,),
        smallest_defect_px=CELL_SIZE_PX,
        valid_range={"brightness": (0.1, 0.8)},
    )
    write_model(
        create_onnx_model(nodes, constants, [1, 1, "height", "width"]),
        metadata.model_copy(update=metadata_changes),
        path,
    )
    return path


def create_marked_image(boxes=(), shape=(96, 128)):
    image = np.random.default_rng(0).integers(60, 100, shape, np.uint8)
    for left, top, right, bottom in boxes:
        image[top:bottom, left:right] = MARK_LEVEL
    return image
