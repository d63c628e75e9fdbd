"""A camera's calibration file: a NumPy archive with measured values as JSON, a dark frame and a flat field."""

import hashlib
import io
import json
import math
import zipfile
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from pydantic import Field, PositiveFloat

from unglint.core.arrays import Array
from unglint.core.errors import InputError
from unglint.files.limits import check_memory_capacity
from unglint.files.settings import FormatVersion, Settings, validate_model

_VALUES_KEY = "measured"
_DARK_KEY = "dark"
_FLAT_KEY = "flat"


class CalibrationValues(Settings):
    """The scalar results of calibration. Each is None until its step has run.

    The aliases are the stored keys. The field order is stored too, since the file's hash identifies a calibration.
    """

    format_version: FormatVersion = Field(default=1, alias="format_version")
    revision: int = Field(default=0, alias="revision")
    taken_at: str = Field(default="", alias="taken_at")
    camera_settings: str = Field(default="", alias="camera_settings")
    """The serial number, pixel format, sensor window and gain for which the calibration is valid."""
    black: float | None = Field(default=None, alias="black")
    white: float | None = Field(default=None, alias="white")
    non_linearity: float | None = Field(default=None, alias="non_linearity")
    polariser_zero_deg: float | None = Field(default=None, alias="polariser_zero_deg")
    extinction_ratio: float | None = Field(default=None, alias="extinction_ratio")
    wedge_px: tuple[float, float, float, float] | None = Field(default=None, alias="wedge_px")
    """(a, b, c, d), where the image shift at rotator angle t is y = a cos t + b sin t, x = c cos t + d sin t."""
    flicker: float | None = Field(default=None, alias="flicker")
    mm_per_px: PositiveFloat | None = Field(default=None, alias="mm_per_px")
    cylinder_radius_mm: float | None = Field(default=None, alias="cylinder_radius_mm")
    cylinder_axis_px: float | None = Field(default=None, alias="cylinder_axis_px")
    sharpness: float | None = Field(default=None, alias="sharpness")
    bracket_us: tuple[float, ...] | None = Field(default=None, alias="bracket_us")


@dataclass(frozen=True, eq=False)
class Calibration:
    """The measured values, dark frame and flat field of one camera."""

    values: CalibrationValues
    dark: Array | None = None
    flat: Array | None = None

    @cached_property
    def content(self) -> bytes:
        """The `.npz` file: as it was read, or else serialised without timestamps."""
        arrays = {_VALUES_KEY: np.array(self.values.model_dump_json()), _DARK_KEY: self.dark, _FLAT_KEY: self.flat}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for key, array in arrays.items():
                if array is not None:
                    with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                        np.save(member, array)
        return buffer.getvalue()

    @cached_property
    def sha256(self) -> str:
        """The hexadecimal digest of `content`."""
        return hashlib.sha256(self.content).hexdigest()

    def compute_shift_px(self, angle_deg: float | None) -> Array:
        """Return the (y, x) image shift at `angle_deg`, which is relative to the polariser's zero."""
        if angle_deg is None or self.values.wedge_px is None:
            return np.zeros(2)
        angle_rad = math.radians(angle_deg + (self.values.polariser_zero_deg or 0))
        return np.asarray(np.reshape(self.values.wedge_px, (2, 2)) @ [math.cos(angle_rad), math.sin(angle_rad)])


@lru_cache(maxsize=8)
def _read_calibration(path: Path, _file_version: object) -> Calibration:
    """Read a calibration file. `_file_version` is only part of the cache key."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_memory_capacity(sum(member.file_size for member in archive.infolist()), path)
        content = path.read_bytes()
        with np.load(io.BytesIO(content)) as arrays:
            values = validate_model(CalibrationValues, json.loads(str(arrays[_VALUES_KEY])), path)
            calibration = Calibration(values, arrays.get(_DARK_KEY), arrays.get(_FLAT_KEY))
        # Python versions write different ZIP headers, so serialising it again could change the hash in the records.
        vars(calibration)["content"] = content
        return calibration
    except InputError:
        raise
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a calibration ({error}). Run `unglint calibrate` again.") from error


def load_calibration(path: Path) -> Calibration:
    """Load a calibration, which is cached until its file changes.

    Raises:
        InputError: The file is missing or invalid.
    """
    if not path.is_file():
        raise InputError(f"{path}: the calibration is missing. Copy it along with the capture.")
    status = path.stat()
    return _read_calibration(path.resolve(), (status.st_mtime_ns, status.st_size))
