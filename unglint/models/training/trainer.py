"""Training a detector on labelled samples, with resumption from a checkpoint."""

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from unglint.core.arrays import Array
from unglint.core.errors import InputError
from unglint.datasets.sample import Sample
from unglint.evaluation.evaluate import load_shot
from unglint.inference import valid_range
from unglint.inference.metadata import ModelMetadata, ParityCrop
from unglint.inspection.preprocessing import Preprocessor
from unglint.inspection.recipe import ImagingSettings
from unglint.kernels.backend import CpuBackend
from unglint.models.checkpoint import CHECKPOINT_FILENAME, Checkpoint, load_checkpoint
from unglint.models.networks.anchors import cluster_anchors
from unglint.models.networks.architectures import build_network
from unglint.models.networks.network_config import NetworkConfig
from unglint.models.networks.swift import BACKBONE, BACKBONE_LICENCE
from unglint.models.training.augmentation import CropSampler
from unglint.models.training.dataset_cache import (
    QUANTISATION_SCALE,
    CachedImage,
    DatasetCache,
    choose_crop_size_px,
    choose_encoding,
    choose_scale,
    estimate_smallest_defect_px,
)
from unglint.models.training.fit import TrainingProcess, fit_network

_PARITY_CROP_COUNT = 3
_PARITY_CROP_SIZE_PX = 128
# The time reserved from the budget for the export, and for evaluating the held-out images.
_EXPORT_TIME_S = 20.0
_EVALUATION_S_PER_MEGAPIXEL = 0.15
_EVALUATION_S_PER_IMAGE = 0.03


@dataclass(frozen=True)
class TrainingOptions:
    """The settings of a training run. Each is part of the run digest."""

    network_config: NetworkConfig
    """Its `channel_count`, `class_count` and `anchors` are replaced by values derived from the data."""
    imaging: ImagingSettings
    time_budget_min: float
    step_count: int | None
    """If set, the run ends after this many steps and `time_budget_min` is ignored."""
    seed: int
    backbone_weights: Path | bool
    """The argument of `build_network`."""
    scale: float | None
    """Network pixels per image pixel. None derives it from the data."""


def _format_options(options: TrainingOptions) -> str:
    network = options.network_config
    imaging = options.imaging
    return (
        f"Options(design=Design(architecture={network.architecture!r}, improvements={network.improvements!r}, "
        f"width={network.width!r}, depth={network.depth!r}, channels={network.channel_count!r}, "
        f"classes={network.class_count!r}, anchors={network.anchors!r}), "
        f"imaging=Imaging(representation={imaging.representation!r}, threshold_k={imaging.threshold_k!r}, "
        f"exposure_ratio={imaging.exposure_ratio!r}, polarisation_channels={imaging.polarisation_channels!r}, "
        f"steps={imaging.steps!r}, dark_frame={imaging.dark_frame!r}, flat_field={imaging.flat_field!r}, "
        f"response={imaging.response!r}, polarised_lamp={imaging.polarised_lamp!r}, "
        f"max_shift_px={imaging.max_shift_px!r}), "
        f"minutes={options.time_budget_min!r}, steps={options.step_count!r}, seed={options.seed!r}, "
        f"backbone={options.backbone_weights!r}, scale={options.scale!r})"
    )


def _format_sample(sample: Sample) -> str:
    labels = ", ".join(f"Label(name={label.name!r}, box={tuple(label.box)!r})" for label in sample.labels)
    trailing_comma = "," if len(sample.labels) == 1 else ""
    return f"({sample.path.name!r}, {sample.shot!r}, ({labels}{trailing_comma}))"


def compute_run_digest(options: TrainingOptions, samples: Sequence[Sample]) -> str:
    """Return the SHA-256 digest that identifies a training run by its options, file names and labels.

    The hashed text is a stored format: if it changes, existing checkpoints cannot resume. Add a new setting to it
    only when the setting differs from its default.
    """
    text = f"({_format_options(options)}, [{', '.join(map(_format_sample, samples))}])"
    return hashlib.sha256(text.encode()).hexdigest()


def _select_parity_crops(images: Sequence[CachedImage]) -> tuple[ParityCrop, ...]:
    """Return crops centred on defects, of different classes where possible."""
    defective_images = [image for image in images if len(image.boxes)]
    image_by_class_id = {int(image.boxes[0, 4]): image for image in defective_images}
    size_px = _PARITY_CROP_SIZE_PX
    crops = []
    for image in [*image_by_class_id.values(), *defective_images][:_PARITY_CROP_COUNT]:
        defect_centre = (image.boxes[0, :2] + image.boxes[0, 2:4]) / 2
        max_corner = np.maximum(np.array(image.pixels.shape[1::-1]) - size_px, 0)
        left, top = np.clip(defect_centre - size_px / 2, 0, max_corner).astype(int)
        planes = image.pixels[top : top + size_px, left : left + size_px].transpose(2, 0, 1) / QUANTISATION_SCALE
        crops.append(
            ParityCrop.from_array(np.pad(planes, [(0, 0), *((0, size_px - side) for side in planes.shape[1:])]))
        )
    return tuple(crops)


def _compute_training_time_s(budget_s: float, elapsed_s: float, held_out_samples: Sequence[Sample]) -> float:
    """Return the time left after reserving the export and the evaluation, but at least half of `budget_s`."""
    evaluation_s = sum(
        _EVALUATION_S_PER_IMAGE + _EVALUATION_S_PER_MEGAPIXEL * sample.size[0] * sample.size[1] / 1e6
        for sample in held_out_samples
    )
    return max(budget_s - elapsed_s - (_EXPORT_TIME_S + evaluation_s), budget_s / 2)


def train_detector(
    samples: Sequence[Sample],
    held_out_samples: Sequence[Sample],
    class_names: Sequence[str],
    output_directory: Path,
    options: TrainingOptions,
    worker: TrainingProcess,
    start_time_s: float,
    report_progress: Callable[[float, str], None],
) -> Checkpoint:
    """Train a detector, resuming from the checkpoint in `output_directory` if there is one.

    Args:
        samples: The training images.
        held_out_samples: Images that are not trained on. They contribute to the model's valid range.
        class_names: The classes, in the order of the network's outputs.
        output_directory: The directory for the checkpoint and the temporary dataset cache.
        options: The settings of the run.
        worker: This process's role in distributed training.
        start_time_s: The `time.monotonic()` value from which the time budget counts.
        report_progress: Receives the completed fraction and a status message.

    Raises:
        InputError: An image is unusable, or the existing checkpoint has a different run digest.
    """
    checkpoint_path = output_directory / CHECKPOINT_FILENAME
    imaging = options.imaging
    run_digest = compute_run_digest(options, samples)
    saved_checkpoint = worker.broadcast_checkpoint(
        load_checkpoint(checkpoint_path) if worker.rank == 0 and checkpoint_path.exists() else None
    )
    if saved_checkpoint and saved_checkpoint.run_digest != run_digest:
        raise InputError(
            f"{output_directory} contains the checkpoint of a run with other data or options. "
            "Choose another --output directory, or delete this one."
        )
    if saved_checkpoint and saved_checkpoint.progress >= 1:
        return saved_checkpoint
    preprocessor = Preprocessor(imaging, CpuBackend())

    def load_image(sample: Sample) -> Array:
        report_progress(0, f"reading {sample.path.name}")
        try:
            return preprocessor.apply_tone_mapping(preprocessor.fuse_shot_linear(load_shot(sample))).image.copy()
        except InputError as error:
            raise InputError(f"{sample.name} cannot be used for training: {error}") from error

    example_indices = np.unique(np.linspace(0, len(samples) - 1, 24).astype(int))
    example_images = [load_image(samples[index]) for index in example_indices]
    encoding = choose_encoding(
        example_images, imaging.signature, imaging.is_display_referred, imaging.polarisation_channels
    )
    del example_images
    scale = options.scale or choose_scale(samples)
    anchors = cluster_anchors(np.array([label.box for sample in samples for label in sample.labels]) * scale)
    network_config = options.network_config.model_copy(
        update={"channel_count": encoding.channel_count, "class_count": len(class_names), "anchors": anchors}
    )
    torch.manual_seed(options.seed)
    pretrained = network_config.architecture == "swift" and options.backbone_weights is not False
    network = build_network(network_config, False if saved_checkpoint else options.backbone_weights)
    output_directory.mkdir(parents=True, exist_ok=True)
    cache = DatasetCache(samples, load_image, class_names, encoding, scale, output_directory)
    held_out_metrics = [
        valid_range.measure_image_metrics(load_image(sample), encoding, scale) for sample in held_out_samples
    ]
    metadata = ModelMetadata(
        architecture=network_config.architecture,
        classes=tuple(class_names),
        encoding=encoding,
        scale=scale,
        threshold=0.25,
        strides=network.head.strides,
        smallest_defect_px=estimate_smallest_defect_px(samples),
        valid_range=valid_range.fit_valid_range(cache.validity_metrics + held_out_metrics),
        check_crops=_select_parity_crops(cache.images),
        provenance={
            "unglint": version("unglint"),
            "torch": str(torch.__version__),
            "backbone": f"timm/{BACKBONE} ({BACKBONE_LICENCE})" if pretrained else None,
            "seed": options.seed,
            "training_images": len(samples),
            "held_out_images": len(held_out_samples),
            "workers": worker.count,
        },
    )
    checkpoint = saved_checkpoint or Checkpoint(network_config=network_config, metadata=metadata, run_digest=run_digest)
    sampler_seed = [options.seed, worker.rank, checkpoint.steps]
    sampler = CropSampler(cache.images, encoding, choose_crop_size_px(samples, scale), sampler_seed)
    elapsed_s = time.monotonic() - start_time_s
    return fit_network(
        network,
        sampler,
        checkpoint,
        checkpoint_path,
        worker,
        pretrained=pretrained,
        duration_s=_compute_training_time_s(60 * options.time_budget_min, elapsed_s, held_out_samples),
        total_steps=options.step_count,
        report_progress=report_progress,
    )
