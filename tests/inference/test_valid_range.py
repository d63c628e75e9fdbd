import cv2
import numpy as np
import pytest

from unglint.datasets.reader import read_dataset
from unglint.files.images import read_image
from unglint.inference.metadata import Encoding
from unglint.inference.valid_range import describe_range_violation, fit_valid_range, measure_image_metrics

ENCODING = Encoding(white=255, trained_on="uint8", colours=1)


def add_noise(image):
    return np.clip(image + np.random.default_rng(0).normal(0, 1.5, image.shape), 0, 255).astype(np.uint8)


DEGRADATIONS = {
    "black": lambda image: add_noise(image * 0 + 2),
    "white": lambda image: image * 0 + 255,
    "empty": lambda image: add_noise(image * 0 + np.linspace(0.6, 1.4, image.shape[1]) * image.mean()),
    "blurred": lambda image: add_noise(cv2.GaussianBlur(image, (0, 0), 4)),
    "half missing": lambda image: np.vstack([image[: len(image) // 2], image[len(image) // 2 :] * 0]),
    "dim": lambda image: image // 3,
}


def generate_machined_surface(seed):
    rng = np.random.default_rng(seed)
    tool_marks = cv2.GaussianBlur(rng.normal(0, 90, (192, 256)), (0, 0), 3, sigmaY=0.8)
    return add_noise((120 + 50 * np.sin(np.arange(256) / 25 + seed) + tool_marks) * rng.uniform(0.95, 1.05))


@pytest.fixture(scope="module", params=["synthetic", "ball screws"])
def training_and_test_images(request):
    if request.param == "synthetic":
        images = [generate_machined_surface(seed) for seed in range(40)]
        return images[:20], images[20:]
    samples = read_dataset(request.getfixturevalue("data_directory") / "labelled/bsdata").samples
    clean_parts = sorted({sample.part for sample in samples if not sample.labels})
    splits = (
        [sample for sample in samples if sample.part in parts][::4] for parts in (clean_parts[::2], clean_parts[1::2])
    )
    return [[cv2.cvtColor(read_image(sample.path), cv2.COLOR_RGB2GRAY) for sample in split] for split in splits]


def test_range_includes_new_parts_and_excludes_degraded_images(training_and_test_images):
    training_images, test_images = training_and_test_images
    limits = fit_valid_range([measure_image_metrics(image, ENCODING, 1) for image in training_images])

    def describe_violation(image):
        return describe_range_violation(measure_image_metrics(image, ENCODING, 1), limits)

    assert [message for message in map(describe_violation, test_images) if message] == []
    undetected_degradations = [
        name
        for name, degrade_image in DEGRADATIONS.items()
        for image in test_images[::10]
        if not describe_violation(degrade_image(image))
    ]
    assert undetected_degradations == []
    assert "too dark" in describe_violation(DEGRADATIONS["black"](test_images[0]))
