"""Captures. A capture holds every frame of one part, by view and camera, and is stored as a directory."""

import os
import secrets
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from unglint.core.arrays import Array
from unglint.core.errors import InputError
from unglint.core.filesystem import sync_directory, write_atomically
from unglint.files.calibration import Calibration, load_calibration
from unglint.files.images import (
    compute_natural_sort_key,
    is_image,
    read_image,
    read_page_headers,
    read_pages,
    write_image,
)
from unglint.files.limits import check_memory_capacity
from unglint.files.manifest import MANIFEST_NAME, FrameEntry, Manifest, Origin, ShotEntry, read_manifest
from unglint.files.settings import write_json
from unglint.kernels.levels import infer_white

DEFAULT_CAMERA = "top"


@dataclass(frozen=True, eq=False)
class Frame:
    """One exposure. The `white` and `black` levels are in the counts of `pixels`."""

    pixels: Array
    white: float
    black: float = 0.0
    angle_deg: float | None = None
    exposure_s: float | None = None


@dataclass(frozen=True, eq=False)
class Shot:
    """The frames of one view from one camera. `mosaic` is True for a polarisation sensor's raw frames."""

    view: int
    camera: str
    frames: tuple[Frame, ...]
    mosaic: bool = False
    bayer: str | None = None
    calibration: Calibration | None = None

    @property
    def name(self) -> str:
        """The shot's name in file names, such as `view0_top`."""
        return format_shot_name(self.view, self.camera)


@dataclass(frozen=True, eq=False)
class Capture:
    """All shots of one part."""

    shots: tuple[Shot, ...]
    origin: Origin


def format_shot_name(view: int, camera: str) -> str:
    """Return a shot's name, such as `view0_top`."""
    return f"view{view}_{camera}"


def format_image_stem(capture_name: str, shot: str) -> str:
    """Return the file stem of the image that represents the shot named `shot` in a training set."""
    return f"{capture_name}_{shot}"


def is_capture(path: Path) -> bool:
    """Return whether `path` is the directory of a stored capture."""
    return (path / MANIFEST_NAME).is_file()


def _save_calibration(calibration: Calibration, directory: Path) -> Path:
    path = directory / f"{calibration.sha256}.npz"
    if not path.exists():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(calibration.content)
    return path


def _save_frame(frame: Frame, capture_directory: Path, file: str) -> FrameEntry:
    write_image(capture_directory / file, frame.pixels)
    return FrameEntry(
        file=file, white=frame.white, black=frame.black, angle_deg=frame.angle_deg, exposure_s=frame.exposure_s
    )


def _save_shot(shot: Shot, capture_directory: Path, calibration_directory: Path) -> ShotEntry:
    frame_entries = [
        _save_frame(frame, capture_directory, f"frames/{shot.name}_{index:02}.tiff")
        for index, frame in enumerate(shot.frames)
    ]
    calibration_file = None
    if shot.calibration:
        calibration_path = _save_calibration(shot.calibration, calibration_directory)
        calibration_file = os.path.relpath(calibration_path.resolve(), capture_directory.resolve())
    return ShotEntry(
        view=shot.view,
        camera=shot.camera,
        frames=frame_entries,
        mosaic=shot.mosaic,
        bayer=shot.bayer,
        calibration=calibration_file,
    )


def save_capture(capture: Capture, directory: Path, calibration_directory: Path | None = None) -> None:
    """Store lossless frames and a manifest. The directory is created atomically.

    Args:
        capture: The capture to store.
        directory: The directory to create.
        calibration_directory: A directory of calibrations that many captures share. The default is `directory`.

    Raises:
        InputError: `directory` exists.
    """
    if directory.exists():
        raise InputError(f"{directory} exists already. Choose another name for the capture.")
    temporary_directory = directory.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        calibration_directory = calibration_directory or temporary_directory
        shot_entries = [_save_shot(shot, temporary_directory, calibration_directory) for shot in capture.shots]
        manifest = Manifest(format_version=1, origin=capture.origin, shots=shot_entries)
        write_json(temporary_directory / MANIFEST_NAME, manifest)
        temporary_directory.rename(directory)
        sync_directory(directory.parent)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def read_first_frame_paths(directory: Path) -> dict[str, Path]:
    """Return the path of each shot's first frame in a stored capture, by shot name."""
    shots = read_manifest(directory).shots
    return {format_shot_name(shot.view, shot.camera): directory / shot.frames[0].file for shot in shots}


def _check_decoded_size(directory: Path, shots: list[ShotEntry]) -> None:
    """Check from the frames' headers that `shots` fit in memory, stopping at the first frame that does not."""
    byte_count = 0
    for shot in shots:
        for frame in shot.frames:
            byte_count += sum(header.byte_count for header in read_page_headers(directory / frame.file))
            check_memory_capacity(byte_count, directory)


def _load_frame(entry: FrameEntry, directory: Path) -> Frame:
    return Frame(read_image(directory / entry.file), entry.white, entry.black, entry.angle_deg, entry.exposure_s)


def load_capture(path: Path, camera: str = DEFAULT_CAMERA, selected_shot: str | None = None) -> Capture:
    """Load a stored capture, or an image file with one view per page.

    Args:
        path: A capture's directory or an image file.
        camera: The camera to which an image file's pages are assigned.
        selected_shot: The name of the only shot to load from a stored capture. The default is all shots.

    Raises:
        InputError: A file is missing or invalid, or the capture exceeds a limit.
    """
    if not is_capture(path):
        frames = [Frame(page, infer_white([page])) for page in read_pages(path)]
        return Capture(tuple(Shot(view, camera, (frame,)) for view, frame in enumerate(frames)), "file")
    manifest = read_manifest(path)
    entries = [entry for entry in manifest.shots if selected_shot in (None, format_shot_name(entry.view, entry.camera))]
    _check_decoded_size(path, entries)
    load_shared_calibration = cache(load_calibration)
    shots = []
    for entry in entries:
        frames = [_load_frame(frame_entry, path) for frame_entry in entry.frames]
        calibration = load_shared_calibration((path / entry.calibration).resolve()) if entry.calibration else None
        shots.append(Shot(entry.view, entry.camera, tuple(frames), entry.mosaic, entry.bayer, calibration))
    return Capture(tuple(shots), manifest.origin)


def find_parts(path: Path) -> list[Path]:
    """Return the images and stored captures at or under `path`, in natural order."""
    if not path.is_dir() or is_capture(path):
        return [path]
    entries = sorted(
        (entry for entry in path.iterdir() if not entry.name.startswith(".")), key=compute_natural_sort_key
    )
    return [part for entry in entries if entry.is_dir() or is_image(entry) for part in find_parts(entry)]
