"""The stored format of checkpoints. The expected digests come from the first release and must never be updated."""

import hashlib
from dataclasses import fields, replace
from pathlib import Path

import pytest
import torch

from unglint import Detector
from unglint.core.errors import InputError
from unglint.datasets.sample import Label, Sample
from unglint.inference.metadata import BUNDLED_MODEL_PATH
from unglint.inspection.recipe import ImagingSettings
from unglint.models.checkpoint import load_checkpoint
from unglint.models.networks.architectures import build_network
from unglint.models.networks.network_config import ARCHITECTURES, create_network_config
from unglint.models.training.trainer import TrainingOptions, compute_run_digest

SAMPLES = [
    Sample(
        Path("parts/a.png"), (64, 64), (Label("pit", (20, 24, 36.5, 40)), Label("Riß's", (0.1, 2.0, 3.0, 4.0))), "a"
    ),
    Sample(Path("parts/b"), (64, 64), (Label("pit", (1.0, 2.0, 3.0, 4.0)),), "b", "view0_top"),
    Sample(Path("parts/good.png"), (64, 64), (), "good"),
]
DEFAULT_OPTIONS = TrainingOptions(create_network_config("swift"), ImagingSettings(), 20.0, None, 0, True, None)
CUSTOM_IMAGING = ImagingSettings.model_validate(
    {
        "representation": "ward",
        "threshold_k": 1.5,
        "exposure_ratio": 2,
        "polarisation_channels": True,
        "steps": ["median"],
        "dark_frame": "dark.tiff",
        "flat_field": "flat.tiff",
        "response": "response.json",
        "polarised_lamp": True,
        "max_shift_px": 3,
    }
)
CUSTOM_OPTIONS = TrainingOptions(
    create_network_config("yolov5-w", 0.5, 0.67), CUSTOM_IMAGING, 1.5, 600, 7, Path("weights/backbone.pth"), 0.5
)
STATE_DICT_DIGESTS = {
    "swift": "c64dd996b5ae22be",
    "yolov5": "cc60f48fcd82a7b5",
    "yolov5-w": "f5bd11ec641a881c",
    "yolov5-ca": "42ecd56fc562e503",
    "yolo11": "96a7808a8480c38f",
    "mf-yolo11": "f61bfaa1dd36aaeb",
}


@pytest.mark.parametrize(
    ("options", "expected_digest"),
    [
        (DEFAULT_OPTIONS, "a8b0bac79a8b902ae81c6a778d2ec8ac574dc7ef995904289901be6a62225a30"),
        (CUSTOM_OPTIONS, "e725650421a1a4ffa8bf7d585544cfbeb43749e595b4f756082557114df0ef73"),
    ],
)
def test_run_digest_matches_the_first_release(options, expected_digest):
    assert compute_run_digest(options, SAMPLES) == expected_digest


def test_every_setting_changes_the_run_digest():
    variants = {}
    for field in fields(DEFAULT_OPTIONS):
        value = getattr(DEFAULT_OPTIONS, field.name)
        if not hasattr(value, "model_copy"):
            variants[field.name] = replace(DEFAULT_OPTIONS, **{field.name: "changed"})
            continue
        for name in type(value).model_fields:
            changed_value = value.model_copy(update={name: "changed"})
            variants[f"{field.name}.{name}"] = replace(DEFAULT_OPTIONS, **{field.name: changed_value})
    default_digest = compute_run_digest(DEFAULT_OPTIONS, SAMPLES)
    assert [name for name, options in variants.items() if compute_run_digest(options, SAMPLES) == default_digest] == []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_state_dict_keys_order_and_shapes_match_the_first_release(architecture):
    with torch.device("meta"):
        state_dict = build_network(create_network_config(architecture)).state_dict()
    text = "\n".join(f"{key} {list(tensor.shape)}" for key, tensor in state_dict.items())
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == STATE_DICT_DIGESTS[architecture]


def test_version_2_checkpoint_is_saved_with_the_keys_and_values_that_were_loaded(tmp_path):
    content = {
        "format_version": 2,
        "design": {
            "architecture": "yolov5-ca",
            "improvements": ("ca",),
            "width": 0.5,
            "depth": 0.67,
            "channels": 3,
            "classes": 4,
            "anchors": ((8.0, 9.0),),
        },
        "card": Detector(BUNDLED_MODEL_PATH).metadata.model_dump(mode="json"),
        "run": "0123abcd",
        "steps": 7,
        "seconds": 1.5,
        "progress": 0.25,
        "weights": {"bias": torch.tensor(1.0)},
        "averaged_weights": {"bias": torch.tensor(2.0)},
        "optimisers": [{"state": {}}],
    }
    torch.save(content, tmp_path / "original.pt")
    checkpoint = load_checkpoint(tmp_path / "original.pt")
    checkpoint.write_file(tmp_path / "copy.pt")
    assert torch.load(tmp_path / "copy.pt", weights_only=True) == content
    # A field without a stored key would be lost on saving.
    assert len(type(checkpoint).model_fields) == len(content)
    assert len(type(checkpoint.network_config).model_fields) == len(content["design"])


@pytest.mark.parametrize(("architecture", "actual_depth"), [("swift", 1), ("yolov5", 0.33)])
def test_version_1_checkpoint_loads_all_weights_and_unknown_version_is_rejected(tmp_path, architecture, actual_depth):
    weights = build_network(create_network_config(architecture, depth=actual_depth)).state_dict()
    content = {
        "format_version": 1,
        "design": {"architecture": architecture, "improvements": (), "width": 0.25, "depth": 0.33},
        "card": Detector(BUNDLED_MODEL_PATH).metadata.model_dump(mode="json"),
        "run": "",
        "averaged_weights": weights,
    }
    path = tmp_path / "checkpoint.pt"
    torch.save(content, path)
    torch.testing.assert_close(load_checkpoint(path).restore_network().state_dict(), weights)
    torch.save(content | {"format_version": 3}, path)
    with pytest.raises(InputError, match="format_version is 3"):
        load_checkpoint(path)
