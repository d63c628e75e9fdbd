"""The training images as network input: encoded, resized and cached on disk as 16-bit values."""

import math
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unglint.core.arrays import Array
from unglint.core.errors import InputError
from unglint.datasets.sample import Sample
from unglint.files.images import is_grey
from unglint.inference import valid_range
from unglint.inference.metadata import INPUT_ALIGNMENT_PX, POLARISATION_CHANNEL_COUNT, Encoding
from unglint.kernels.encode import compute_resized_shape, encode_image
from unglint.kernels.levels import infer_bit_depth

ImageLoader = Callable[[Sample], Array]
QUANTISATION_SCALE = 32767.0
"""The cached value of an encoded value of 1."""
_MIN_DEFECT_LENGTH_PX = 9
_SMALL_IMAGE_PX = 256
_CROP_SIZE_RANGE_PX = (160, 320)


def _compute_label_lengths_px(samples: Iterable[Sample]) -> Array:
    boxes = np.array([label.box for sample in samples for label in sample.labels])
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).max(axis=1))


def estimate_smallest_defect_px(samples: Sequence[Sample]) -> float:
    """Return the fifth percentile of the label lengths, which is robust to a few mislabelled boxes."""
    return float(np.percentile(_compute_label_lengths_px(samples), 5))


def choose_scale(samples: Sequence[Sample]) -> float:
    """Choose the number of network pixels per image pixel.

    Large images are downscaled as far as their smallest defects allow. Small images are upscaled to a multiple of
    the network's largest stride.
    """
    image_size_px = float(np.median([max(sample.size) for sample in samples]))
    if image_size_px <= _SMALL_IMAGE_PX:
        return math.ceil(image_size_px / INPUT_ALIGNMENT_PX) * INPUT_ALIGNMENT_PX / image_size_px
    return min(1.0, max(_MIN_DEFECT_LENGTH_PX / estimate_smallest_defect_px(samples), _SMALL_IMAGE_PX / image_size_px))


def choose_crop_size_px(samples: Sequence[Sample], scale: float) -> int:
    """Choose the side of a square crop that contains almost any defect with its surroundings.

    Smaller crops present more defects to the network per second.
    """
    image_size_px = np.percentile([max(sample.size) for sample in samples], 90) * scale
    required_size_px = np.clip(
        1.5 * scale * np.percentile(_compute_label_lengths_px(samples), 95), *_CROP_SIZE_RANGE_PX
    )
    return max(2, math.ceil(min(image_size_px, required_size_px) / INPUT_ALIGNMENT_PX - 1e-6)) * INPUT_ALIGNMENT_PX


def choose_encoding(
    images: Sequence[Array], imaging_signature: str, is_display_referred: bool, has_polarisation_channels: bool
) -> Encoding:
    """Choose a linear encoding for integer or display-referred images, and a logarithmic encoding for radiance."""
    extra_channels = POLARISATION_CHANNEL_COUNT if has_polarisation_channels else 0
    colour_images = [np.squeeze(image[..., :-extra_channels]) if extra_channels else image for image in images]
    common_fields = {
        "colours": 1 if all(map(is_grey, colour_images)) else 3,
        "extra_channels": extra_channels,
        "imaging": imaging_signature,
    }
    widest_dtype = max((image.dtype for image in images), key=lambda dtype: dtype.itemsize)
    if widest_dtype.kind == "u":
        bit_depth = infer_bit_depth([image for image in images if image.dtype == widest_dtype])
        return Encoding.model_validate({"white": 2**bit_depth - 1, "trained_on": widest_dtype.name, **common_fields})
    if is_display_referred:
        return Encoding.model_validate({"white": 1, "trained_on": "float32", **common_fields})
    values = np.concatenate([image[:: max(1, len(image) // 100)].ravel() for image in colour_images])
    values = values[np.isfinite(values) & (values > 0)]
    median, peak = np.percentile(values, [50, 99.9]) if len(values) else (1.0, 1.0)
    return Encoding.model_validate({"white": 1.5 * peak, "knee": median / 4, "trained_on": "float32", **common_fields})


def _validate_dtype(sample: Sample, image: Array, encoding: Encoding) -> None:
    if (image.dtype.kind == "f") != (encoding.trained_on == "float32"):
        raise InputError(
            f"{sample.name} is {image.dtype} among {encoding.trained_on} images. Fused images and integer images "
            "have different scales. Train on only one of these types."
        )


@dataclass(frozen=True)
class CachedImage:
    """An encoded training image with its labels, at the network's scale."""

    pixels: Array  # (height, width, channels), uint16
    boxes: Array  # (n, 5): left, top, right, bottom, class ID


class DatasetCache:
    """The encoded training images, in an unnamed temporary file in `cache_directory`.

    The file is memory-mapped, so a large dataset occupies only as much memory as is free.

    Attributes:
        images: One image per sample.
        validity_metrics: The metrics of each image, from which the model's valid range is learned.
    """

    def __init__(
        self,
        samples: Iterable[Sample],
        load_image: ImageLoader,
        class_names: Sequence[str],
        encoding: Encoding,
        scale: float,
        cache_directory: Path,
    ) -> None:
        self.validity_metrics: list[dict[str, float]] = []
        shapes = []
        boxes_by_image = []
        with tempfile.TemporaryFile(dir=cache_directory) as cache_file:
            for sample in samples:
                image = load_image(sample)
                _validate_dtype(sample, image, encoding)
                height, width = compute_resized_shape(image.shape, scale)
                planes = encode_image(image, encoding.create_encoder(image), (height, width))
                cache_file.write((planes.transpose(1, 2, 0) * QUANTISATION_SCALE + 0.5).astype(np.uint16).tobytes())
                shapes.append((height, width, len(planes)))
                column_scales = [width / image.shape[1], height / image.shape[0]] * 2 + [1]
                label_rows = [(*label.box, class_names.index(label.name)) for label in sample.labels]
                boxes_by_image.append(np.array(label_rows).reshape(-1, 5) * column_scales)
                self.validity_metrics.append(valid_range.measure_image_metrics(image, encoding, scale))
            cache_file.flush()
            cached_values = np.asarray(np.memmap(cache_file, np.uint16, "r"))
        flat_images = np.split(cached_values, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        self.images = [
            CachedImage(flat_image.reshape(shape), boxes)
            for flat_image, shape, boxes in zip(flat_images, shapes, boxes_by_image, strict=True)
        ]
