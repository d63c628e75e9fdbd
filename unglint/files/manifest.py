"""The schema of `capture.json`, which lists a stored capture's frames. The aliases are the stored keys."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from unglint.core.errors import InputError
from unglint.files.limits import MAX_IMAGE_COUNT
from unglint.files.settings import FormatVersion, Settings, read_json, validate_model
from unglint.kernels.plan import MAX_FRAMES

MANIFEST_NAME = "capture.json"
MAX_MANIFEST_BYTES = 128_000_000
"""About 800,000 frames. A recipe can request at most 362,880 from one camera."""
Origin = Literal["camera", "simulated", "replayed", "file"]
CameraName = Annotated[str, Field(pattern=r"^[\w-]{1,40}$")]


class FrameEntry(Settings):
    """A frame's file, relative to the capture's directory, and its acquisition parameters."""

    file: str = Field(alias="file", pattern=r"^frames/[^/\\]+$")
    white: float = Field(alias="white")
    black: float = Field(default=0.0, alias="black")
    angle_deg: float | None = Field(default=None, alias="angle_deg")
    exposure_s: float | None = Field(default=None, alias="exposure_s")


class ShotEntry(Settings):
    """The frames of one view from one camera."""

    view: int = Field(alias="view", ge=0)
    camera: CameraName = Field(alias="camera")
    frames: list[FrameEntry] = Field(alias="frames", min_length=1)
    mosaic: bool = Field(default=False, alias="mosaic")
    bayer: str | None = Field(default=None, alias="bayer")
    calibration: str | None = Field(default=None, alias="calibration")
    """The calibration file, relative to the capture's directory."""


class Manifest(Settings):
    """The content of `capture.json`."""

    format_version: FormatVersion = Field(alias="format_version")
    origin: Origin = Field(alias="origin")
    shots: list[ShotEntry] = Field(alias="shots", min_length=1)


def _get_list(content: object, key: str) -> list[object]:
    """Return `content[key]` if it is a list. Any other structure is left for validation to report."""
    value = content.get(key) if isinstance(content, dict) else None
    return value if isinstance(value, list) else []


def _check_counts(content: object, path: Path) -> None:
    """Check the shot and frame counts before validation, whose time grows with them."""
    shots = _get_list(content, "shots")
    if len(shots) > MAX_IMAGE_COUNT:
        raise InputError(f"{path} lists {len(shots)} shots; the limit is {MAX_IMAGE_COUNT}.")
    for number, shot in enumerate(shots, 1):
        frame_count = len(_get_list(shot, "frames"))
        if frame_count > MAX_FRAMES:
            raise InputError(f"{path}: shots[{number}] lists {frame_count} frames; the limit is {MAX_FRAMES}.")


def read_manifest(capture_directory: Path) -> Manifest:
    """Read and validate the manifest in `capture_directory`.

    Raises:
        InputError: The manifest is invalid, exceeds a limit, or names a file more than once.
    """
    path = capture_directory / MANIFEST_NAME
    if path.is_file() and path.stat().st_size > MAX_MANIFEST_BYTES:
        raise InputError(f"{path} has {path.stat().st_size / 1e6:.0f} MB; the limit is {MAX_MANIFEST_BYTES // 10**6}.")
    content = read_json(path)
    _check_counts(content, path)
    manifest = validate_model(Manifest, content, path)
    [(file, count)] = Counter(frame.file for shot in manifest.shots for frame in shot.frames).most_common(1)
    if count > 1:
        raise InputError(f"{path} names {file} {count} times. Each frame needs its own file.")
    return manifest
