"""Writing a model as one ONNX file with embedded metadata."""

from pathlib import Path

import onnx

from unglint.core.filesystem import write_atomically
from unglint.inference.metadata import METADATA_KEY, ModelMetadata


def serialise_model(model: onnx.ModelProto, metadata: ModelMetadata) -> bytes:
    """Store `metadata` in `model` and serialise it. Other metadata entries, such as a licence, are preserved."""
    existing_entries = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, existing_entries | {METADATA_KEY: metadata.model_dump_json()})
    return bytes(model.SerializeToString())


def write_model(model: onnx.ModelProto, metadata: ModelMetadata, path: Path) -> None:
    """Store `metadata` in `model` and write it to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(serialise_model(model, metadata))
