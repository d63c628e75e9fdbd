"""The checkpoint file, which holds the state needed to resume a training run or export its model."""

import pickle
from pathlib import Path
from typing import Any, Literal

import torch

from unglint.core.errors import InputError
from unglint.core.filesystem import write_atomically
from unglint.files.settings import Settings, validate_model
from unglint.inference.metadata import ModelMetadata
from unglint.models.networks.architectures import build_network
from unglint.models.networks.network import Network
from unglint.models.networks.network_config import NetworkConfig

CHECKPOINT_FILENAME = "checkpoint.pt"
# The keys are the file format and never change. The values are the Python fields that they are stored from.
_CHECKPOINT_FIELD_BY_KEY = {
    "format_version": "format_version",
    "design": "network_config",
    "card": "metadata",
    "run": "run_digest",
    "steps": "steps",
    "seconds": "seconds",
    "progress": "progress",
    "weights": "weights",
    "averaged_weights": "averaged_weights",
    "optimisers": "optimisers",
}
_NETWORK_FIELD_BY_KEY = {
    "architecture": "architecture",
    "improvements": "improvements",
    "width": "width",
    "depth": "depth",
    "channels": "channel_count",
    "classes": "class_count",
    "anchors": "anchors",
}


def _map_fields_to_keys(model: Settings, field_by_key: dict[str, str]) -> dict[str, Any]:
    return {key: getattr(model, field) for key, field in field_by_key.items()}


def _map_keys_to_fields(content: dict[str, Any], field_by_key: dict[str, str]) -> dict[str, Any]:
    # An unknown key passes through, so that validation reports it.
    return {field_by_key.get(key, key): value for key, value in content.items()}


class Checkpoint(Settings):
    """The state of a training run."""

    format_version: Literal[2] = 2
    network_config: NetworkConfig
    metadata: ModelMetadata
    run_digest: str
    """Identifies the data and options. Only a run with the same digest may resume from this checkpoint."""
    steps: int = 0
    seconds: float = 0.0
    progress: float = 0.0
    """The completed fraction of the run."""
    weights: Any = None
    averaged_weights: Any = None
    """The `state_dict` of the moving average of `weights`. These are the weights that are exported."""
    optimisers: Any = None

    def restore_network(self) -> Network:
        """Build the network with `averaged_weights`, in evaluation mode."""
        network = build_network(self.network_config)
        network.load_state_dict(self.averaged_weights)
        return network.eval()

    def write_file(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        content = _map_fields_to_keys(self, _CHECKPOINT_FIELD_BY_KEY)
        content["design"] = _map_fields_to_keys(self.network_config, _NETWORK_FIELD_BY_KEY)
        content["card"] = self.metadata.model_dump(mode="json")
        with write_atomically(path) as temporary_path:
            torch.save(content, temporary_path)


def _migrate_content(content: Any) -> Any:
    """Convert format version 1, in which swift used its complete backbone regardless of `depth`, to version 2."""
    match content:
        case {"format_version": 1, "design": {"architecture": architecture} as stored_config}:
            overrides = {"depth": 1.0} if architecture == "swift" else {}
            return content | {"format_version": 2, "design": stored_config | overrides}
    return content


def load_checkpoint(path: Path) -> Checkpoint:
    """Load a checkpoint of format version 1 or 2 onto the CPU.

    Raises:
        InputError: The file is unreadable, or is not a valid checkpoint.
    """
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(
            f"{path} cannot be loaded as a checkpoint ({type(error).__name__}). "
            f"Specify the {CHECKPOINT_FILENAME} that `unglint train` wrote."
        ) from error
    content = _migrate_content(content)
    if isinstance(content, dict):
        if isinstance(content.get("design"), dict):
            content["design"] = _map_keys_to_fields(content["design"], _NETWORK_FIELD_BY_KEY)
        content = _map_keys_to_fields(content, _CHECKPOINT_FIELD_BY_KEY)
    return validate_model(Checkpoint, content, path)
