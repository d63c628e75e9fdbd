"""A camera that replays stored images or captures, one for each part."""

import threading
from pathlib import Path

from unglint.core.errors import CaptureError, InputError
from unglint.files.capture import Capture, Frame, Shot, find_parts, is_capture, load_capture
from unglint.inspection.part_inspection import matches_request
from unglint.runtime.config import ReplayCameraConfig
from unglint.runtime.devices.protocols import FrameRequest, SensorInfo


def find_replay_paths(name: str, config: ReplayCameraConfig) -> list[Path]:
    """Return the path of each part that the camera `name` replays, raising InputError if there is none."""
    part_paths = find_parts(config.path) if config.path.exists() else []
    if not part_paths:
        raise InputError(f"{config.path} holds no images or captures to replay. Check cameras.{name}.path.")
    return part_paths


class ReplayCamera:
    """A `Camera` that selects parts cyclically in order, or by a Part ID that counts from 1."""

    def __init__(self, name: str, config: ReplayCameraConfig) -> None:
        self._name = name
        self._config = config
        self._part_paths = find_replay_paths(name, config)
        self._part_count = 0
        self._request = FrameRequest()
        self._sensor_info = SensorInfo("replayed")
        self._current_path: Path | None = None
        self._capture: Capture | None = None

    def get_sensor_info(self) -> SensorInfo:
        """Return the layout and the calibration that are stored with the last frame."""
        return self._sensor_info

    def begin_part(self, part_id: int) -> str:
        """Select the part and return its path, or "" if `part_id` is out of range."""
        index = part_id - 1 if self._config.select == "by_part_id" else self._part_count % len(self._part_paths)
        self._part_count += 1
        self._current_path = self._part_paths[index] if 0 <= index < len(self._part_paths) else None
        self._capture = None
        return str(self._current_path or "")

    def _update_sensor_info(self, shot: Shot) -> None:
        self._sensor_info = SensorInfo("replayed", shot.mosaic, shot.bayer, shot.calibration)

    def trigger_exposure(self, request: FrameRequest) -> None:
        """Store the request for `retrieve_frame`."""
        self._request = request

    def retrieve_frame(self, abort: threading.Event) -> Frame:
        """Return the only stored frame that matches the request, raising CaptureError if there is none."""
        path = self._current_path
        request = self._request
        if path is None:
            raise CaptureError(f"there is nothing to replay for this Part ID; use 1 to {len(self._part_paths)}")
        self._capture = self._capture or load_capture(path, self._name)
        shots = [shot for shot in self._capture.shots if shot.camera == self._name]
        # Inspecting one frame or page of several could accept a part whose defect is in another.
        if not is_capture(path) and len(shots) > 1:
            raise CaptureError(f"{path} has several pages; save each page as a separate file")
        for shot in shots:
            frames = [frame for frame in shot.frames if matches_request(frame, request.angle_deg, request.exposure_s)]
            if shot.view == request.view and len(frames) == 1:
                self._update_sensor_info(shot)
                return frames[0]
        raise CaptureError(f"{path} does not hold the frames that the recipe requests")

    def connect_device(self) -> Frame:
        """Return the first frame of the first part."""
        shot = load_capture(self._part_paths[0], self._name).shots[0]
        self._update_sensor_info(shot)
        return shot.frames[0]

    def set_output_line(self, line: str, on: bool) -> None:
        """Do nothing: lamps do not affect stored frames."""

    def check_health(self) -> None:
        """Do nothing: a missing file fails only the part that needs it."""

    def close(self) -> None:
        """Release the loaded capture."""
        self._capture = None
