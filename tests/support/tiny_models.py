"""A narrow network of each architecture, overfitted to four synthetic images and exported once per test run."""

import os

import numpy as np
import torch
from filelock import FileLock

from unglint.export.to_onnx import export_onnx
from unglint.inference.metadata import Encoding, ModelMetadata, ParityCrop
from unglint.models.checkpoint import Checkpoint
from unglint.models.networks.anchors import cluster_anchors
from unglint.models.networks.architectures import build_network
from unglint.models.networks.network import Targets
from unglint.models.networks.network_config import create_network_config
from unglint.models.training.optimiser import create_optimisers, set_learning_rates

CLASS_NAMES = ("dark", "bright")
# left, top, right, bottom, class ID
LABELS = np.array(
    [
        [[8, 10, 24, 24, 0], [50, 40, 90, 84, 1]],
        [[60, 8, 72, 44, 1], [6, 56, 46, 80, 0]],
        [[30, 28, 66, 60, 0], [74, 74, 88, 90, 1]],
        [[12, 14, 60, 30, 1], [56, 52, 76, 88, 0]],
    ]
)
_STEP_COUNT = 100


def generate_images():
    images = np.random.default_rng(0).integers(110, 146, (len(LABELS), 96, 96), np.uint8)
    for image, labels in zip(images, LABELS, strict=True):
        for left, top, right, bottom, class_id in labels:
            image[top:bottom, left:right] = 230 if class_id else 30
    return images


def overfit_network(architecture):
    torch.manual_seed(0)
    anchors = cluster_anchors(LABELS.reshape(-1, 5).astype(float))
    config = create_network_config(architecture, None if architecture == "swift" else 0.125)
    config = config.model_copy(update={"class_count": len(CLASS_NAMES), "anchors": anchors})
    network = build_network(config)
    optimisers = create_optimisers(network, pretrained=False)
    images = torch.from_numpy(generate_images()[:, None] / np.float32(255))
    targets = Targets(torch.from_numpy(LABELS[..., :4]).float(), torch.from_numpy(LABELS[..., 4]))
    for step in range(_STEP_COUNT):
        network.zero_grad()
        network.head.compute_loss(network(images), targets, (96, 96)).backward()
        set_learning_rates(optimisers, step / _STEP_COUNT)
        for optimiser in optimisers:
            optimiser.step()
    metadata = ModelMetadata(
        architecture=architecture,
        classes=CLASS_NAMES,
        encoding=Encoding(white=255, trained_on="uint8", colours=1),
        scale=1,
        threshold=0.25,
        strides=network.head.strides,
        smallest_defect_px=14,
        valid_range={},
        check_crops=tuple(ParityCrop.from_array(image) for image in images[:2].numpy()),
    )
    return Checkpoint(
        network_config=config, metadata=metadata, run_digest="test", averaged_weights=network.state_dict()
    )


def get_tiny_model_path(architecture, tmp_path_factory):
    """Return the path of the ONNX file, creating it on first use. Its checkpoint has the same stem and suffix .pt."""
    base_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base_directory = base_directory.parent
    path = base_directory / f"tiny-{architecture}.onnx"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            checkpoint = overfit_network(architecture)
            checkpoint.write_file(path.with_suffix(".pt"))
            export_onnx(checkpoint, path)
    return path
