"""Export of a checkpoint to one ONNX file, which is verified against PyTorch before it is written."""

import contextlib
import io
import logging
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from unglint.core.errors import Fault
from unglint.export.model_file import serialise_model, write_model
from unglint.inference.backends.onnx_runtime import OnnxRuntimeSession
from unglint.inference.metadata import INPUT_ALIGNMENT_PX
from unglint.models.checkpoint import Checkpoint
from unglint.models.networks.network import Network

# TensorRT 10.3 and ONNX Runtime 1.20 support these versions.
OPSET_VERSION = 18
IR_VERSION = 9


class _DecodingNetwork(nn.Module):
    """A network followed by its head's decoding, which is the graph that is exported."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        return self.network.head.decode_outputs(self.network(image))


def _trace_module(module: nn.Module, channel_count: int) -> onnx.ModelProto:
    dynamic_dimension = torch.export.Dim.DYNAMIC
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with contextlib.redirect_stdout(io.StringIO()):
        program = torch.onnx.export(
            module,
            (torch.zeros(1, channel_count, 7 * INPUT_ALIGNMENT_PX, 9 * INPUT_ALIGNMENT_PX),),
            input_names=["image"],
            output_names=["cells"],
            dynamic_shapes=({2: dynamic_dimension, 3: dynamic_dimension},),
            opset_version=OPSET_VERSION,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    model.ir_version = IR_VERSION
    # The exporter attaches stack traces, which contain local file paths, to every graph element.
    graph = model.graph
    del graph.value_info[:]
    for element in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
        del element.metadata_props[:]
    return model


def export_onnx(checkpoint: Checkpoint, path: Path) -> onnx.ModelProto:
    """Export the checkpoint's averaged weights and metadata to `path`, and return the model.

    Raises:
        Fault: The outputs of ONNX Runtime and PyTorch differ on the parity crops. Nothing is written.
    """
    module = _DecodingNetwork(checkpoint.restore_network()).eval()
    metadata = checkpoint.metadata
    model = _trace_module(module, metadata.encoding.channel_count)
    session = OnnxRuntimeSession(serialise_model(model, metadata), path)
    crops = [crop.decode_pixels() for crop in metadata.check_crops]
    # A second input shape verifies the dynamic dimensions.
    wide_image = np.concatenate(crops, axis=2)[:, :INPUT_ALIGNMENT_PX]
    for image in (*crops, wide_image):
        with torch.no_grad():
            expected = module(torch.from_numpy(np.ascontiguousarray(image[None])))[0].numpy()
        actual = session.run_encoded(np.ascontiguousarray(image))[session.box_output_name]
        if not np.allclose(actual, expected, rtol=2e-3, atol=2e-2):
            raise Fault(
                f"{path} was not written: the ONNX export does not match PyTorch {torch.__version__} "
                f"(maximum difference {np.abs(actual - expected).max():.3g}). Try another PyTorch release."
            )
    write_model(model, metadata, path)
    return model
