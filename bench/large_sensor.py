"""A station whose simulated camera has 5 MP. The benchmarks run it as `python -m bench.large_sensor STATION_FILE`."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from unglint.app.device_factory import create_devices
from unglint.app.logging_setup import configure_logging
from unglint.app.service import serve_station
from unglint.app.station_factory import create_station
from unglint.core.arrays import Array
from unglint.inspection.recipe import load_recipe
from unglint.kernels.backend import CpuBackend
from unglint.runtime.config import SimulatedCameraConfig, load_config
from unglint.runtime.devices.protocols import Devices
from unglint.sim import optics
from unglint.sim.camera import SimulatedCamera
from unglint.sim.cell import SimulatedCell
from unglint.sim.part import generate_part

WIDTH_PX = 2448
HEIGHT_PX = 2048


@dataclass(frozen=True)
class FixedAxis:
    position_deg: float

    def get_position_deg(self) -> float:
        return self.position_deg


class LargeSensor:
    """A good part's surface, mirrored to fill the sensor. Frames are precomputed, since a real camera uses no CPU."""

    def __init__(self, cell: SimulatedCell, config: SimulatedCameraConfig, views_deg: tuple[float, ...]) -> None:
        self.cell = cell
        self._frames: dict[tuple[float, int, int], Array] = {}
        self._exposure_count = 0
        rng = np.random.default_rng(0)
        for view_deg in views_deg:
            for angle_deg in (0,) if config.mosaic else (0, 45, 90, 135):
                static_cell = SimulatedCell(FixedAxis(view_deg), FixedAxis(angle_deg), subject=generate_part(2))
                irradiance = static_cell.compute_irradiance(config.model_copy(update={"window": None}))
                extended = np.full((HEIGHT_PX, WIDTH_PX), irradiance[0, 0])
                # Reflection about a pixel preserves a mosaic's pattern.
                extended[104:1944, 164:2284] = np.pad(irradiance[24:264, 44:372], ((0, 1600), (0, 1792)), "reflect")
                for exposure_us in optics.EXPOSURES_US:
                    frame = optics.expose_frame(extended, exposure_us / 1e6, rng)
                    self._frames[view_deg, angle_deg, round(exposure_us)] = frame

    def expose_frame(self, exposure_s: float) -> Array:
        axes = self.cell.turntable, self.cell.rotator
        view_deg, angle_deg = (round(axis.get_position_deg()) if axis else 0 for axis in axes)
        pixels = self._frames[view_deg % 360, angle_deg % 180, round(1e6 * exposure_s)].copy()
        self._exposure_count += 1
        # Identical frames would be reported as a frozen camera.
        pixels[0, :4] = [2 + (self._exposure_count >> shift & 7) for shift in (0, 3, 6, 9)]
        return pixels


class LargeSensorCamera(SimulatedCamera):
    def begin_part(self, part_id: int) -> str:
        """Load no part, since the frames are precomputed."""
        return ""


def create_large_sensor_devices(station_file: Path) -> Devices:
    """Create the station's devices, with a `LargeSensor` in the camera `top`."""
    config = load_config(station_file)
    cell = SimulatedCell()
    devices = create_devices(config, cell)
    camera_config = config.cameras["top"]
    views_deg = load_recipe(config.recipes / "part.toml").capture.views_deg or (0,)
    camera = LargeSensorCamera(LargeSensor(cell, camera_config, views_deg), camera_config)
    return replace(devices, cameras={"top": camera})


def main(station_file: Path) -> None:
    configure_logging()
    serve_station(create_station(load_config(station_file), create_large_sensor_devices(station_file), CpuBackend()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
