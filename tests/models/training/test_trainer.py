import itertools
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch

from unglint.core.errors import InputError
from unglint.datasets.sample import Label, Sample
from unglint.files.capture import Capture, Frame, Shot, save_capture
from unglint.files.images import write_image
from unglint.inference.metadata import Encoding
from unglint.inspection.recipe import ImagingSettings
from unglint.models.networks.architectures import build_network
from unglint.models.networks.network_config import create_network_config
from unglint.models.networks.swift import BACKBONE
from unglint.models.training import fit
from unglint.models.training.augmentation import CropSampler
from unglint.models.training.dataset_cache import (
    QUANTISATION_SCALE,
    CachedImage,
    DatasetCache,
    choose_encoding,
    choose_scale,
)
from unglint.models.training.trainer import TrainingOptions, train_detector

LABELS = (Label("pit", (20, 24, 36, 40)),)
OPTIONS = TrainingOptions(
    create_network_config("yolov5", 0.05),
    ImagingSettings(),
    time_budget_min=1,
    step_count=4,
    seed=0,
    backbone_weights=False,
    scale=None,
)
SINGLE_WORKER = fit.TrainingProcess(0, 1, torch.device("cpu"))


def generate_texture(max_value, dtype, shape=(64, 64)):
    return np.random.default_rng(0).uniform(max_value / 8, max_value, shape).astype(dtype)


def write_samples(directory, *images):
    paths = [directory / f"{index}.tiff" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        write_image(path, image)
    return [Sample(path, (64, 64), LABELS, path.name) for path in paths]


def run_training(samples, output_directory, report_progress=lambda progress, message: None, **overrides):
    options = replace(OPTIONS, **overrides)
    return train_detector(
        samples, [], ["pit"], output_directory, options, SINGLE_WORKER, time.monotonic(), report_progress
    )


def flatten_weights(checkpoint):
    return torch.cat([tensor.flatten().float() for tensor in checkpoint.averaged_weights.values()])


def test_same_seed_reproduces_a_run_exactly(tmp_path):
    samples = write_samples(tmp_path, generate_texture(200, np.uint8))
    first_weights, same_seed_weights, other_seed_weights = (
        flatten_weights(run_training(samples, tmp_path / f"{index}", seed=seed)) for index, seed in enumerate((5, 5, 6))
    )
    assert torch.equal(first_weights, same_seed_weights)
    assert not torch.equal(first_weights, other_seed_weights)


def test_interrupted_run_resumes_from_its_last_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "_CHECKPOINT_INTERVAL_S", 0)
    samples = write_samples(tmp_path, generate_texture(200, np.uint8))
    progress_values = []

    def interrupt_third_step(progress, message):
        if progress == 0.75:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_training(samples, tmp_path / "run", interrupt_third_step)
    checkpoint = run_training(samples, tmp_path / "run", lambda progress, message: progress_values.append(progress))
    assert [progress for progress in progress_values if progress] == [0.75, 1]
    assert checkpoint.steps == 4
    assert {int(state["step"]) for state in checkpoint.optimisers[-1]["state"].values()} == {4}
    with pytest.raises(InputError, match="other data or options"):
        run_training(samples, tmp_path / "run", seed=1)


def test_time_budget_ends_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "time", SimpleNamespace(monotonic=itertools.count(0, 100).__next__))  # 100 s per step
    samples = write_samples(tmp_path, generate_texture(200, np.uint8))
    checkpoint = run_training(samples, tmp_path / "run", step_count=None, time_budget_min=10)
    assert 4 <= checkpoint.steps <= 6


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (generate_texture(200, np.uint8), (255, 1)),
        (np.dstack([generate_texture(200, np.uint8)] * 3), (255, 1)),
        (generate_texture(200, np.uint8, (64, 64, 3)), (255, 3)),
        (generate_texture(3000, np.uint16), (4095, 1)),
        (generate_texture(60000, np.uint16, (64, 64, 3)), (65535, 3)),
    ],
)
def test_encoding_matches_the_bit_depth_and_colour_count_of_the_data(image, expected):
    encoding = choose_encoding([image], "log", False, False)
    assert (encoding.white, encoding.colours) == expected


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_high_bit_depth_images_are_not_quantised_to_eight_bits(tmp_path, dtype):
    ramp = np.linspace(20000, 60000, 64 * 64).reshape(64, 64).astype(dtype)
    encoding = choose_encoding([ramp], "log", False, False)
    cache = DatasetCache(write_samples(tmp_path, ramp), lambda sample: ramp, ["pit"], encoding, 1, tmp_path)
    assert len(np.unique(cache.images[0].pixels)) > 4000


def test_mixed_fused_and_integer_images_are_rejected(tmp_path):
    samples = write_samples(tmp_path, generate_texture(9e4, np.float32), generate_texture(200, np.uint8))
    with pytest.raises(InputError, match=r"1\.tiff is uint8 among float32"):
        run_training(samples, tmp_path / "run")


def test_stored_captures_are_fused_for_training_with_the_recipe_channels(tmp_path):
    diffuse = generate_texture(40, np.float32)
    rng = np.random.default_rng(1)
    frames = tuple(
        Frame(
            rng.normal((diffuse + 15 * np.cos(np.radians(angle_deg)) ** 2) * exposure_ms, 0.5).astype("u1"),
            253,
            0,
            angle_deg,
            exposure_ms / 1e3,
        )
        for angle_deg in (0, 45, 90, 135)
        for exposure_ms in (1, 4)
    )
    save_capture(Capture((Shot(0, "top", frames),), "camera"), tmp_path / "part")
    sample = Sample(tmp_path / "part", (64, 64), LABELS, "part", "view0_top")
    encoding = run_training(
        [sample], tmp_path / "run", imaging=ImagingSettings(polarisation_channels=True)
    ).metadata.encoding
    assert (encoding.channel_count, encoding.imaging) == (4, "log+polarisation")
    assert encoding.white == pytest.approx(1.5 * 40e3, rel=0.05)  # counts per second, with 50% headroom


@pytest.mark.parametrize(("length_px", "expected_scale"), [(7, 1), (36, 0.25)])
def test_large_images_are_downscaled_only_as_far_as_their_defects_allow(tmp_path, length_px, expected_scale):
    assert choose_scale([Sample(tmp_path, (4000, 3000), (Label("pit", (0, 0, length_px, 5)),), "a")]) == expected_scale


def test_augmented_boxes_remain_aligned_with_their_defects():
    pixels = np.full((500, 700, 1), 4000, np.uint16)
    boxes = np.array([[100, 90, 130, 110, 0], [400, 300, 412, 340, 0]], float)
    for left, top, right, bottom, _ in boxes.astype(int):
        pixels[top:bottom, left:right] = 30000
    sampler = CropSampler([CachedImage(pixels, boxes)], Encoding(white=255, trained_on="uint8", colours=1), 128, [0])
    crops, targets, origins = sampler.sample_batch(200, 0.3)
    box_count = 0
    for crop, crop_boxes, class_ids in zip(
        crops[:, 0].numpy(), targets.boxes.numpy(), targets.class_ids.numpy(), strict=True
    ):
        for left, top, right, bottom in crop_boxes[class_ids >= 0].round().astype(int):
            box_count += 1
            assert (crop[top:bottom, left:right] > 0.35).mean() > 0.75
            crop[max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2] = 0
        assert (crop > 0.5).sum() < 0.3 * 600 * 1.5**2  # only a small fraction of a defect may be unlabelled
    assert box_count > 60
    assert None in origins  # mosaics


def test_augmentation_includes_haze_beyond_the_valid_range():
    pixels = np.full((160, 160, 1), 16000, np.uint16)
    pixels[76:84, 76:84] = 12000
    image = CachedImage(pixels, np.array([[76.0, 76, 84, 84, 0]]))
    sampler = CropSampler([image], Encoding(white=1e4, knee=100, trained_on="float32", colours=1), 96, [0])
    crops, targets, _ = sampler.sample_batch(300, 0.9)
    centres = (targets.boxes[:, 0, :2] + targets.boxes[:, 0, 2:]).div(2).long()
    contrasts = [
        crop.median() - crop[y, x]
        for crop, (x, y) in zip(crops[:, 0], centres, strict=True)
        if 8 < min(x, y) <= max(x, y) < 88
    ]
    relative_contrasts = np.array(contrasts) / (4000 / QUANTISATION_SCALE)
    assert np.median(relative_contrasts) == pytest.approx(1, abs=0.05)
    assert 0.03 < np.mean(relative_contrasts < 0.8) < 0.15


def test_backbone_weights_load_from_a_local_file(tmp_path):
    classifier = timm.create_model(BACKBONE)
    path = tmp_path / "backbone.pth"
    torch.save(classifier.state_dict(), path)
    network = build_network(create_network_config("swift"), path)
    torch.testing.assert_close(network.body.stem[0].weight, classifier.conv_stem.weight.sum(1, keepdim=True))
    path.write_text("not weights")
    with pytest.raises(InputError, match="does not contain the weights"):
        build_network(create_network_config("swift"), path)
