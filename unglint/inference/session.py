"""The interfaces of an inference runtime."""

from collections.abc import Mapping
from typing import Protocol

from unglint.core.arrays import Array, Floats
from unglint.inference.metadata import ModelMetadata
from unglint.kernels.encode import Encoder

Shape = tuple[int, int]
"""Height and width."""


class InferenceSession(Protocol):
    """A loaded model. Its outputs are keyed by their ONNX names, and have no batch axis."""

    def run_inference(
        self, image: Array, encoder: Encoder, resized_shape: Shape, padded_shape: Shape
    ) -> Mapping[str, Array]:
        """Run the model on `image`, encoded at `resized_shape` in the top left of an input of `padded_shape`."""

    def run_encoded(self, encoded: Floats) -> Mapping[str, Array]:
        """Run the model on a (channels, height, width) input that is already encoded."""


class ReferenceSession(InferenceSession, Protocol):
    """The session that read a model's metadata, and whose outputs every other session must reproduce."""

    metadata: ModelMetadata
    box_output_name: str
    """The output that `metadata.output` describes."""


class InferenceBackend(Protocol):
    """An inference runtime."""

    def create_session(self, onnx_bytes: bytes, reference: ReferenceSession) -> InferenceSession:
        """Load a model. A new session must pass `verify_parity` against `reference` before it is returned."""
