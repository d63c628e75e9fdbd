"""The calibration files of a station."""

from unglint.core.errors import InputError
from unglint.files.calibration import Calibration, load_calibration
from unglint.runtime.config.station import StationConfig


def load_camera_calibration(config: StationConfig, camera: str) -> Calibration | None:
    """Return the camera's stored calibration, or None if it has none.

    Raises:
        InputError: The camera's `optical_identity` has changed since the calibration.
    """
    path = config.get_calibration_path(camera)
    if not path.exists():
        return None
    calibration = load_calibration(path)
    if calibration.values.camera_settings != config.cameras[camera].optical_identity:
        raise InputError(
            f"{path} is for another camera, format, window or gain than [cameras.{camera}] has. "
            "Run `unglint calibrate` again."
        )
    return calibration
