"""The access of the calibration steps to one camera and the rotator."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from unglint.core.arrays import Array, Floats
from unglint.core.errors import InputError
from unglint.files.calibration import Calibration
from unglint.files.capture import Frame
from unglint.inspection.image_metrics import subsample_image
from unglint.runtime.acquisition import sequence
from unglint.runtime.acquisition.capture_plan import compute_forward_target_deg
from unglint.runtime.devices.protocols import Devices, FrameRequest, SensorInfo

MIN_EXPOSURE_S = 40e-6
MAX_EXPOSURE_S = 1.0


@dataclass(frozen=True)
class Chessboard:
    """A printed chessboard."""

    corners: tuple[int, int]
    """The number of inner corners across and down."""
    square_mm: float
    on_cylinder: bool = False


CalibrationSubject = Literal["cap", "card", "part"] | Chessboard
"""What a step needs in view: the lens cap, a plain matt card, a good part or a chessboard."""


@dataclass
class CalibrationRig:
    """The connected devices, and the calibration that the steps update."""

    devices: Devices
    camera: str
    calibration: Calibration
    has_rotator: bool
    """Whether the camera looks through the rotator."""
    report_message: Callable[[str], None]
    _abort: threading.Event = field(default_factory=threading.Event)

    def get_sensor_info(self) -> SensorInfo:
        """Return the layout of the camera's sensor."""
        return self.devices.cameras[self.camera].get_sensor_info()

    def record_values(self, **values: object) -> None:
        """Update these fields of `calibration.values`."""
        self.calibration = replace(self.calibration, values=self.calibration.values.model_copy(update=values))

    def move_rotator(self, angle_deg: float, period_deg: float = 180) -> float:
        """Move forwards to `angle_deg` modulo `period_deg`, and return the measured position."""
        target_deg = compute_forward_target_deg(self.devices.axes["rotator"].get_position_deg(), angle_deg, period_deg)
        return sequence.move_axes(self.devices, {"rotator": target_deg}, self._abort)["rotator"]

    def capture_frame(self, exposure_s: float) -> Frame:
        """Capture one frame, with the black and white levels measured so far."""
        frames = sequence.expose_cameras(self.devices, {self.camera: FrameRequest(exposure_s=exposure_s)}, self._abort)
        return sequence.apply_calibrated_levels(frames[self.camera], self.calibration)

    def capture_mean_frame(self, exposure_s: float, frame_count: int) -> Floats:
        """Return the mean of `frame_count` frames, in raw counts."""
        total = self.capture_frame(exposure_s).pixels.astype(np.float32)
        for _ in range(frame_count - 1):
            total += self.capture_frame(exposure_s).pixels
        return np.asarray(total / np.float32(frame_count))

    def capture_normalised_sample(self, exposure_s: float) -> Array:
        """Return a subsampled frame, scaled to 0 at black and 1 at white."""
        frame = self.capture_frame(exposure_s)
        return (subsample_image(frame.pixels).astype(np.float32) - frame.black) / (frame.white - frame.black)

    def find_exposure_s(self, level: float, percentile: float = 99.9, start_s: float = 0.002) -> float:
        """Return an exposure time that puts `percentile` of the image within 10% of `level`, a fraction of white.

        Raises:
            InputError: No exposure time within the limits does, or the search does not converge.
        """
        exposure_s = start_s
        for _ in range(20):
            actual_level = float(np.percentile(self.capture_normalised_sample(exposure_s), percentile))
            if abs(actual_level / level - 1) < 0.1:
                return exposure_s
            required_s = exposure_s * (0.25 if actual_level > 0.99 else level / max(actual_level, level / 8))
            clamped_s = min(max(required_s, MIN_EXPOSURE_S), MAX_EXPOSURE_S)
            if clamped_s == exposure_s:
                prefix = f"At {1e6 * exposure_s:.0f} us the image is still"
                if required_s < exposure_s:
                    raise InputError(f"{prefix} too bright. Close the aperture.")
                raise InputError(f"{prefix} too dark. Check the lamp and the lens cap.")
            exposure_s = clamped_s
        raise InputError("The image's brightness does not converge. Keep the scene still, and check the lamp.")
