"""Conversion of a model to FP16. A strongly typed TensorRT network takes its precision from the ONNX file."""

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16


def convert_to_half_precision(onnx_bytes: bytes) -> bytes:
    """Convert all but the input, the output and the nodes after the last convolutions, where FP16 would round boxes."""
    model = onnx.load_from_string(onnx_bytes)
    upstream_tensors = set[str]()  # those that a convolution depends on
    float32_nodes = []
    for index, node in reversed(list(enumerate(model.graph.node))):
        node.name = f"{node.op_type}_{index}"
        if node.op_type == "Conv" or upstream_tensors.intersection(node.output):
            upstream_tensors.update(node.input)
        else:
            float32_nodes.append(node.name)
    converted: onnx.ModelProto = convert_float_to_float16(
        model, keep_io_types=True, op_block_list=["Range"], node_block_list=float32_nodes, max_finite_val=65504.0
    )
    return bytes(converted.SerializeToString())
