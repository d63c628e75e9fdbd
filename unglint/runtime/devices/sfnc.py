"""Camera set-up through GenICam's Standard Features Naming Convention (SFNC), independent of any vendor library."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from unglint.runtime.config import CameraConfig

_PIXEL_FORMAT_PATTERN = re.compile(
    r"(?:Mono|Bayer(?P<bayer>RG|GR|GB|BG)|(?P<colour>RGB|BGR))(?P<bits>8|10|12|16)(?:p|Packed)?"
)
_BAYER_PATTERNS = {"RG": "RGGB", "GR": "GRBG", "GB": "GBRG", "BG": "BGGR"}
_AUTOMATIC_FEATURES = ("ExposureAuto", "GainAuto", "BalanceWhiteAuto", "SequencerMode")
_LINEAR_FEATURE_VALUES = {
    "LUTEnable": False,
    "AcquisitionFrameRateEnable": False,
    "ReverseX": False,
    "ReverseY": False,
    "Gamma": 1.0,
    "ExposureMode": "Timed",
    "AcquisitionMode": "Continuous",
}


class UnsupportedFeatureError(Exception):
    """The camera does not support a required value. The message continues "the camera NAME ..."."""


class FeatureMap(Protocol):
    """A camera's features by SFNC name. An implementation maps these names to those of older models."""

    def has_feature(self, name: str) -> bool:
        """Return whether the camera implements the feature."""

    def is_writable(self, name: str) -> bool:
        """Return whether the feature exists and can be set now."""

    def get_value(self, name: str) -> Any:
        """Return the feature's value."""

    def get_range(self, name: str) -> tuple[Any, Any]:
        """Return the minimum and maximum of a numeric feature, in the feature's type."""

    def list_choices(self, name: str) -> list[str]:
        """Return the values to which an enumeration can be set now."""

    def set_value(self, name: str, value: object) -> None:
        """Set the feature, raising the vendor library's exception on failure."""

    def try_set_value(self, name: str, value: object) -> bool:
        """Set the feature if the camera supports the value, and return whether it did."""


@dataclass(frozen=True)
class PixelFormat:
    """The properties of a linear pixel format."""

    bit_depth: int
    bayer: str | None
    is_bgr: bool


def parse_pixel_format(name: str) -> PixelFormat | None:
    """Parse a name such as "BayerRG12p". Return None unless it is a linear mono, Bayer or RGB format."""
    match = _PIXEL_FORMAT_PATTERN.fullmatch(name)
    if match is None:
        return None
    return PixelFormat(int(match["bits"]), _BAYER_PATTERNS.get(match["bayer"]), match["colour"] == "BGR")


def _configure_window(features: FeatureMap, config: CameraConfig) -> None:
    for axis, (offset_name, size_name) in enumerate((("OffsetX", "Width"), ("OffsetY", "Height"))):
        features.try_set_value(offset_name, 0)
        if config.window is None:
            features.set_value(size_name, features.get_range(size_name)[1])
            continue
        offset_px = config.window[axis]
        features.set_value(size_name, config.window[axis + 2] - offset_px)
        if offset_px:
            features.set_value(offset_name, offset_px)


def configure_linear_response(features: FeatureMap, config: CameraConfig, vendor_values: Mapping[str, object]) -> None:
    """Set the pixel format, window and gain, and disable all that is automatic, non-linear or shifts a mosaic.

    Args:
        features: The camera. Each model has only some of the features to disable; the others are skipped.
        config: The pixel format, window and gain.
        vendor_values: The values that disable the vendor's non-standard image processing, by feature name.

    Raises:
        UnsupportedFeatureError: The camera does not have `config.pixel_format`.
    """
    if not features.try_set_value("PixelFormat", config.pixel_format):
        choices = ", ".join(features.list_choices("PixelFormat"))
        raise UnsupportedFeatureError(f"does not support pixel_format {config.pixel_format}; use one of {choices}")
    for name, value in {**dict.fromkeys(_AUTOMATIC_FEATURES, "Off"), **vendor_values, **_LINEAR_FEATURE_VALUES}.items():
        features.try_set_value(name, value)
    _configure_window(features, config)
    min_gain, _ = features.get_range("Gain")
    features.set_value("Gain", min_gain if config.gain is None else type(min_gain)(config.gain))
    # Without a dark frame, the offset that a black level adds is unknown.
    if features.is_writable("BlackLevel"):
        min_black_level, _ = features.get_range("BlackLevel")
        features.set_value("BlackLevel", max(min_black_level, type(min_black_level)(0)))


def enable_frame_trigger(features: FeatureMap) -> None:
    """Enable the FrameStart trigger, and disable every other trigger."""
    for selector in features.list_choices("TriggerSelector"):
        features.set_value("TriggerSelector", selector)
        features.try_set_value("TriggerMode", "Off")
    features.set_value("TriggerSelector", "FrameStart")
    features.set_value("TriggerMode", "On")


def set_trigger_source(features: FeatureMap, source: str) -> None:
    """Select "Software", or the rising edge of an input such as "Line1"."""
    features.set_value("TriggerSource", source)
    features.try_set_value("TriggerActivation", "RisingEdge")


def enable_exposure_chunk(features: FeatureMap) -> bool:
    """Make each frame carry its exposure time, and return whether the camera supports that."""
    # pylon's emulator accepts ChunkModeActive although it has no chunks, and then cannot grab.
    return (
        features.has_feature("ChunkSelector")
        and features.try_set_value("ChunkModeActive", True)
        and features.try_set_value("ChunkSelector", "ExposureTime")
        and features.try_set_value("ChunkEnable", True)
    )


def set_exposure_time(features: FeatureMap, exposure_us: float) -> float:
    """Set the exposure time, clamped to the camera's range, and return the actual one in microseconds."""
    min_exposure_us, max_exposure_us = features.get_range("ExposureTime")
    features.set_value("ExposureTime", min(max(exposure_us, min_exposure_us), max_exposure_us))
    return float(features.get_value("ExposureTime"))


def configure_output_line(features: FeatureMap, line: str, output_index: int) -> None:
    """Connect `line` to a user output. `output_index` is the number of lines that are configured already.

    Raises:
        UnsupportedFeatureError: No user output can drive `line`.
    """
    features.set_value("LineSelector", line)
    features.try_set_value("LineMode", "Output")
    features.try_set_value("LineInverter", False)
    # Newer models offer every user output on every line; older models offer one for each line.
    sources = [name for name in features.list_choices("LineSource") if name.startswith("UserOutput")]
    if not sources:
        raise UnsupportedFeatureError(f"cannot use {line} as an output; connect the lamp to another line")
    features.set_value("LineSource", sources[output_index % len(sources)])


def set_output_value(features: FeatureMap, line: str, is_on: bool) -> None:
    """Set a line that `configure_output_line` has configured."""
    features.set_value("LineSelector", line)
    source = features.get_value("LineSource")
    features.set_value("UserOutputSelector", source if source[-1].isdigit() else f"UserOutput{line[-1]}")
    features.set_value("UserOutputValue", is_on)
