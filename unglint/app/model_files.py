"""Export and import of model files. Only the conversions that need the train extra import it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from unglint.core.errors import InputError
from unglint.core.filesystem import get_cache_directory
from unglint.inference.detector import Detector
from unglint.inference.metadata import ModelMetadata
from unglint.kernels.backend import open_backend


@dataclass(frozen=True)
class OnnxExported:
    """An ONNX file was written, and matches PyTorch."""

    model_path: Path


@dataclass(frozen=True)
class EngineCached:
    """A TensorRT engine is in the cache, and matches ONNX Runtime."""

    device_description: str
    cache_directory: Path


def _export_checkpoint(source_path: Path, model_path: Path) -> None:
    from unglint.export.to_onnx import export_onnx
    from unglint.models.checkpoint import CHECKPOINT_FILENAME, load_checkpoint

    checkpoint = load_checkpoint(source_path / CHECKPOINT_FILENAME if source_path.is_dir() else source_path)
    if "held_out" not in checkpoint.metadata.provenance:
        raise InputError(
            f"{source_path} is unfinished and has no threshold. Run the same `unglint train` again to resume."
        )
    export_onnx(checkpoint, model_path)


def export_model(
    source_path: Path, output_path: Path | None, build_engine: bool, report_message: Callable[[str], None]
) -> Iterator[OnnxExported | EngineCached]:
    """Export a model, and yield an event for each verified result.

    Args:
        source_path: A training directory or its checkpoint. With `build_engine`, it may be an ONNX file.
        output_path: The ONNX file; by default model.onnx beside the checkpoint.
        build_engine: Whether to build a TensorRT engine. An existing ONNX file is then used unchanged.
        report_message: Receives a notice before the slow engine build.
    """
    if not source_path.exists():
        raise InputError(f"{source_path}: no such file or directory.")
    if source_path.suffix.lower() != ".onnx":
        model_path = output_path or (source_path if source_path.is_dir() else source_path.parent) / "model.onnx"
    elif build_engine:
        model_path = source_path
    else:
        raise InputError(
            f"{source_path} is ONNX already. Give a checkpoint, or use `unglint import` for another tool's model."
        )
    if not (build_engine and model_path.exists()):
        _export_checkpoint(source_path, model_path)
        yield OnnxExported(model_path)
    if build_engine:
        report_message("Building and checking the engine. The first build takes minutes.")
        with closing(open_backend("cuda")) as backend:
            Detector(model_path, backend=backend)
        yield EngineCached(backend.description, get_cache_directory())


def import_model(
    source_path: Path,
    good_images_path: Path,
    output_path: Path,
    threshold: float,
    class_names: Sequence[str] | None,
    smallest_defect_px: float,
) -> ModelMetadata:
    """Write a YOLO model with unglint's metadata. See `import_yolo_model` for the arguments."""
    from unglint.export.import_yolo import import_yolo_model

    return import_yolo_model(source_path, good_images_path, output_path, threshold, class_names, smallest_defect_px)
