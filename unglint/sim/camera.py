"""A camera in the simulated cell."""

import threading
import time

import numpy as np

from unglint.core.arrays import Array
from unglint.files.capture import Frame
from unglint.runtime.acquisition.cycle_time import compute_transfer_time_s
from unglint.runtime.config import BaslerCameraConfig, CameraConfig, SimulatedCameraConfig
from unglint.runtime.devices.protocols import CaptureAbortedError, FrameRequest, SensorInfo
from unglint.sim import optics
from unglint.sim.cell import SimulatedCell


class SimulatedSensor:
    """An 8-bit sensor with seeded noise."""

    def __init__(self, cell: SimulatedCell, config: SimulatedCameraConfig | BaslerCameraConfig, seed: int) -> None:
        self.cell = cell
        self._config = config
        self._rng = np.random.default_rng(seed)
        self._last_pixels: Array | None = None

    def expose_frame(self, exposure_s: float) -> Array:
        """Return the pixels of a new exposure, or the previous pixels if `cell.frozen` is set."""
        if self._last_pixels is None or not self.cell.frozen:
            lamp_gain = 1 + self.cell.flicker * self._rng.standard_normal()
            irradiance = self.cell.compute_irradiance(self._config)
            self._last_pixels = optics.expose_frame(irradiance, lamp_gain * exposure_s, self._rng)
        return self._last_pixels


class SimulatedCamera:
    """A `Camera` whose frames take their exposure time and their transfer time to arrive."""

    def __init__(self, sensor: SimulatedSensor, config: CameraConfig) -> None:
        self.outputs: dict[str, bool] = {}
        self._sensor = sensor
        self._config = config
        self._exposure_s = 0.0
        self._arrival_time = 0.0

    def get_sensor_info(self) -> SensorInfo:
        """Return the configured layout."""
        return SensorInfo("simulated", self._config.mosaic)

    def begin_part(self, part_id: int) -> str:
        """Load the part whose seed is `part_id` into the cell."""
        self._sensor.cell.load_part(part_id)
        return ""

    def trigger_exposure(self, request: FrameRequest) -> None:
        """Start an exposure, by default the longest of the simulated bracket."""
        self._exposure_s = request.exposure_s or optics.EXPOSURES_US[-1] / 1e6
        self._arrival_time = time.monotonic() + self._exposure_s + compute_transfer_time_s(self._config)

    def retrieve_frame(self, abort: threading.Event) -> Frame:
        """Render the frame, and return it at its arrival time."""
        pixels = self._sensor.expose_frame(self._exposure_s)
        if abort.wait(max(0.0, self._arrival_time - time.monotonic())):
            raise CaptureAbortedError
        return Frame(pixels, optics.WHITE_LEVEL, optics.BLACK_LEVEL, None, self._exposure_s)

    def set_output_line(self, line: str, on: bool) -> None:
        """Record the state in `outputs`."""
        self.outputs[line] = on

    def check_health(self) -> None:
        """Do nothing. `EmulatedBaslerCamera` simulates camera faults."""

    def connect_device(self) -> Frame:
        """Return a test frame."""
        self.trigger_exposure(FrameRequest())
        return self.retrieve_frame(threading.Event())

    def close(self) -> None:
        """Reset the outputs."""
        self.outputs.clear()
