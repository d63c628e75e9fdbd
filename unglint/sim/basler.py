"""The Basler driver on pylon's camera emulator, which receives its images from the simulated cell."""

import tempfile
from dataclasses import replace
from pathlib import Path
from threading import Event

import cv2

from unglint.files.capture import Frame
from unglint.runtime.config import BaslerCameraConfig
from unglint.runtime.devices.basler import BaslerCamera
from unglint.sim import optics
from unglint.sim.camera import SimulatedSensor


class EmulatedBaslerCamera(BaslerCamera):
    """A `BaslerCamera` that writes a simulated exposure to the emulator's image directory before each trigger."""

    def __init__(self, name: str, config: BaslerCameraConfig, sensor: SimulatedSensor) -> None:
        super().__init__(name, config)
        self._sensor = sensor
        self._image_directory = tempfile.TemporaryDirectory(prefix="unglint-")

    def _write_emulator_images(self) -> None:
        # The emulator ignores its exposure time, and rereads its files only if there are two or more.
        pixels = self._sensor.expose_frame(self.find_node("ExposureTime").GetValue() / 1e6)
        for name in ("0.tiff", "1.tiff"):
            cv2.imwrite(str(Path(self._image_directory.name) / name), pixels, [cv2.IMWRITE_TIFF_COMPRESSION, 1])

    def configure_features(self) -> None:
        """Configure the camera, and make the emulator read the image directory."""
        super().configure_features()
        self._write_emulator_images()
        feature_values = {
            "OffsetX": 0,  # the simulated sensor has already cropped the window
            "OffsetY": 0,
            "TestImageSelector": "Off",
            "ImageFileMode": "On",
            "ImageFilename": self._image_directory.name,
        }
        for name, value in feature_values.items():
            self.find_node(name).SetValue(value)

    def begin_part(self, part_id: int) -> str:
        """Load the part whose seed is `part_id` into the cell."""
        self._sensor.cell.load_part(part_id)
        return super().begin_part(part_id)

    def send_trigger(self) -> None:
        """Render the next frame, and trigger the emulator."""
        self._write_emulator_images()
        super().send_trigger()

    def retrieve_frame(self, abort: Event) -> Frame:
        """Return the frame with the simulated sensor's black level, scaled to the pixel format."""
        frame = super().retrieve_frame(abort)
        return replace(frame, black=optics.BLACK_LEVEL * round(frame.white / optics.WHITE_LEVEL))
