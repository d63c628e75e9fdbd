"""The metadata in a model's ONNX file: its input encoding, output layout, threshold and valid range."""

import base64
import json
import math
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from unglint.core.arrays import Array, Floats
from unglint.core.errors import InputError
from unglint.files.settings import FormatVersion, Settings, validate_model
from unglint.kernels.encode import LUMA, Encoder

METADATA_KEY = "unglint"
BUNDLED_MODEL_PATH = Path(__file__).with_name("simulated.onnx")
INPUT_ALIGNMENT_PX = 32
"""The height and width of a network's input are multiples of this."""
POLARISATION_CHANNEL_COUNT = 3


class Encoding(Settings):
    """How pixel values become a network's input."""

    white: float = Field(gt=0)
    """The value that maps to 1."""
    knee: float | None = Field(None, gt=0)
    """Set for a log curve, which is linear below this value."""
    trained_on: Literal["uint8", "uint16", "float32"]
    colours: Literal[1, 3]
    extra_channels: int = Field(0, ge=0)
    """Channels after the colours that are already between 0 and 1."""
    imaging: str = "log"
    """`ImagingSettings.signature` of the recipe that made the training images."""

    @property
    def channel_count(self) -> int:
        """The number of input channels of the network."""
        return self.colours + self.extra_channels

    def create_encoder(self, image: Array) -> Encoder:
        """Return the encoder for the type and channels of `image`. Unusable channels raise `InputError`."""
        return _create_encoder(self, image.dtype.name, image.shape[2] if image.ndim == 3 else 1)


@lru_cache(maxsize=32)
def _create_encoder(encoding: Encoding, dtype: str, channel_count: int) -> Encoder:
    extra_count = encoding.extra_channels
    colour_count = channel_count - extra_count
    if colour_count not in (1, 3):
        expected = f"1 or 3 colours and then {extra_count} polarisation channels" if extra_count else "1 or 3"
        raise InputError(f"The image has {channel_count} channels, but the model takes {expected}.")
    weights = np.zeros((encoding.channel_count, channel_count))
    if colour_count == 1:
        weights[: encoding.colours, 0] = 1
    else:
        weights[: encoding.colours, :3] = np.eye(3) if encoding.colours == 3 else LUMA
    weights[encoding.colours :, colour_count:] = np.eye(extra_count)
    has_other_bit_depth = "float32" not in (dtype, encoding.trained_on) and dtype != encoding.trained_on
    white = float(np.iinfo(dtype).max) if has_other_bit_depth else encoding.white
    return Encoder.from_weights(weights, white, encoding.knee, encoding.colours)


class ParityCrop(Settings):
    """A crop of an encoded training image, on which another runtime must agree with ONNX Runtime."""

    shape: tuple[int, int, int]
    data: str

    @classmethod
    def from_array(cls, crop: Floats) -> "ParityCrop":
        """Store a (channels, height, width) crop as compressed float16."""
        channels, height, width = crop.shape
        packed = zlib.compress(crop.astype("<f2").tobytes(), 9)
        return cls(shape=(channels, height, width), data=base64.b64encode(packed).decode())

    def decode_pixels(self) -> Floats:
        """Return the (channels, height, width) crop."""
        return np.frombuffer(zlib.decompress(base64.b64decode(self.data)), "<f2").reshape(self.shape).astype(np.float32)


class ModelMetadata(Settings):
    """The JSON document under `METADATA_KEY`. The field names are its keys."""

    format_version: FormatVersion = 1
    architecture: str
    classes: tuple[str, ...] = Field(min_length=1)
    encoding: Encoding
    scale: float = Field(gt=0)
    """Network pixels per image pixel."""
    threshold: float = Field(gt=0, lt=1)
    output: Literal["distances", "yolov5", "yolov8"] = "distances"
    """For `distances`: (1, 4 + classes, cells), each cell's distances to the box's sides and then class logits."""
    strides: tuple[int, ...] = (8, 16, 32)
    """One for each grid of cells in the output, in order."""
    input_size: tuple[int, int] | None = None
    """Height and width, for a network that takes one size only. Each image is resized to fit it."""
    smallest_defect_px: float = Field(gt=0)
    valid_range: dict[str, tuple[float, float]]
    """The minimum and maximum that an image may have for each metric of `measure_image_metrics`."""
    check_crops: tuple[ParityCrop, ...] = ()
    provenance: dict[str, Any] = Field(default_factory=dict)


def parse_metadata(properties: dict[str, str], path: Path) -> ModelMetadata:
    """Parse the metadata from the ONNX `properties` of the model at `path`, or raise `InputError`."""
    if METADATA_KEY not in properties:
        raise InputError(f"{path} is not an unglint model. Make one with `unglint train` or `unglint import`.")
    try:
        return validate_model(ModelMetadata, json.loads(properties[METADATA_KEY]), path)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: its metadata is damaged ({error}). Export the model again.") from error


def align_size(shape: tuple[int, int]) -> tuple[int, int]:
    """Round a height and a width up to multiples of `INPUT_ALIGNMENT_PX`."""
    height, width = (math.ceil(side / INPUT_ALIGNMENT_PX) * INPUT_ALIGNMENT_PX for side in shape)
    return height, width
