"""Checks that a station can start. They move no axis and write no file."""

import fcntl
import getpass
import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from unglint.app.device_factory import create_devices
from unglint.app.diagnostics.check_result import CheckResult, require_writable_directory, run_check
from unglint.app.diagnostics.compute_checks import describe_gpu_parity
from unglint.core.errors import Fault, InputError, prefix_errors
from unglint.core.sockets import create_listening_socket
from unglint.inspection.recipe import Recipe
from unglint.kernels.backend import ComputeBackend
from unglint.kernels.fusion import describe_frame
from unglint.runtime.acquisition.validation import validate_recipe_for_station
from unglint.runtime.config import (
    BaslerCameraConfig,
    PlcAxisConfig,
    PlcSettings,
    ScreenSettings,
    SimulatedAxisConfig,
    StandaAxisConfig,
    StationConfig,
)
from unglint.runtime.config.recipe_files import read_recipes
from unglint.runtime.devices import ximc
from unglint.runtime.devices.protocols import Camera, Devices
from unglint.runtime.messages.codes import DeviceFault, get_axis_error_code
from unglint.runtime.records.image_store import MIN_FREE_BYTES
from unglint.sim.axis import SimulatedAxis
from unglint.sim.cell import SimulatedCell

USB_MEMORY = Path("/sys/module/usbcore/parameters/usbfs_memory_mb")
_USB_MB_PER_CAMERA = 128
FrameSizes = dict[str, tuple[int, int]]


def _check_disk(config: StationConfig) -> str:
    free_bytes = shutil.disk_usage(require_writable_directory(config.data)).free
    if free_bytes < 2 * MIN_FREE_BYTES:
        raise Fault(f"{config.data} has only {free_bytes / 1e6:.0f} MB free. Free some space, or change data.")
    quota_gb = config.storage.quota_gb
    return f"{config.data} can be written, with {free_bytes / 1e9:.1f} GB free; the quota is {quota_gb:g} GB"


def _is_running(config: StationConfig) -> bool:
    """Return whether a process holds the `DataDirectoryLock`. Taking that lock would write to the directory."""
    if not (config.data.is_dir() and os.access(config.data, os.R_OK)):
        return False
    descriptor = os.open(config.data, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _check_listening_port(section: Literal["plc", "screen"], settings: PlcSettings | ScreenSettings) -> str:
    create_listening_socket(settings.host, settings.port, section).close()
    return f"{settings.host}:{settings.port} is free"


def _check_serial_port(port: Path) -> str:
    if not port.exists():
        raise Fault(f"{port} does not exist. Check the cable and the power, and look in /dev/serial/by-id.")
    if not os.access(port, os.R_OK | os.W_OK):
        user = getpass.getuser()
        raise Fault(f"{user} may not use {port}. Run `sudo usermod -aG {port.group()} {user}`, and log in again.")
    return f"{port} can be used"


@contextmanager
def _append_remedy() -> Iterator[None]:
    """Add the remedy of its error code to a `DeviceFault` in the block."""
    try:
        yield
    except DeviceFault as fault:
        raise Fault(f"{fault}. {fault.code.remedy}") from fault


def _check_standa_controller(name: str, port: Path) -> str:
    _check_serial_port(port)
    with _append_remedy(), closing(ximc.XimcConnection(port, name)) as connection:
        if connection.read_status().flags & ximc.ALARM:
            raise DeviceFault(get_axis_error_code(name, "ALARM"), "its controller is in alarm")
    return f"its controller answers on {port}"


def _check_camera(name: str, camera: Camera, frame_sizes: FrameSizes) -> str:
    """Take a test frame, and add its size to `frame_sizes`."""
    with _append_remedy():
        pixels = camera.connect_device().pixels
    frame_sizes[name] = (pixels.shape[1], pixels.shape[0])
    return f"a frame of {describe_frame(pixels)} ({camera.get_sensor_info().origin})"


def _check_usb_memory(camera_count: int) -> str:
    limit_mb = int(USB_MEMORY.read_text())
    if 0 < limit_mb < camera_count * _USB_MB_PER_CAMERA:
        raise Fault(f"{limit_mb} MB would drop frames. Add usbcore.usbfs_memory_mb=1000 to the kernel's command line.")
    return f"{limit_mb} MB" if limit_mb else "no limit"


def _check_recipe(
    path: Path, recipe: Recipe, config: StationConfig, backend: ComputeBackend, frame_sizes: FrameSizes
) -> str:
    with prefix_errors(path):
        validate_recipe_for_station(recipe, config, backend, frame_sizes=frame_sizes)
    return f"{path.name} fits the station, its models load" + describe_gpu_parity(backend, "ONNX Runtime")


def _run_link_checks(config: StationConfig) -> Iterator[CheckResult]:
    if config.plc.serial_port:
        yield run_check("PLC link", partial(_check_serial_port, config.plc.serial_port))
    elif config.plc.role == "server":
        yield run_check("PLC link", partial(_check_listening_port, "plc", config.plc))
    else:
        yield CheckResult("note", "PLC link", f"not checked: the station will connect to {config.plc.address}")
    if config.screen.enabled:
        yield run_check("screen", partial(_check_listening_port, "screen", config.screen))


def _list_basler_cameras(config: StationConfig) -> list[BaslerCameraConfig]:
    return [camera for camera in config.cameras.values() if isinstance(camera, BaslerCameraConfig)]


def _run_device_checks(config: StationConfig, devices: Devices, frame_sizes: FrameSizes) -> Iterator[CheckResult]:
    usb_camera_count = sum(camera.transport == "usb" for camera in _list_basler_cameras(config))
    if usb_camera_count and USB_MEMORY.exists():
        yield run_check("USB memory", partial(_check_usb_memory, usb_camera_count))
    for name, camera in devices.cameras.items():
        yield run_check(f"camera {name}", partial(_check_camera, name, camera, frame_sizes))
    for name, axis in (("rotator", config.rotator), ("turntable", config.turntable)):
        if isinstance(axis, StandaAxisConfig):
            yield run_check(name, partial(_check_standa_controller, name, axis.port))
        elif isinstance(axis, PlcAxisConfig):
            yield CheckResult("note", name, "not checked: the PLC drives it")
        elif isinstance(axis, SimulatedAxisConfig):
            yield CheckResult("note", name, "simulated")


def run_station_checks(config: StationConfig, backend: ComputeBackend) -> Iterator[CheckResult]:
    """Check the disk, ports, devices and recipes. The ports and devices of a running station are skipped."""
    yield run_check("disk", partial(_check_disk, config))
    running = _is_running(config)
    if running:
        yield CheckResult("note", "station", "it is running, so its ports and devices were not checked")
    else:
        yield from _run_link_checks(config)
    if _list_basler_cameras(config) and not find_spec("pypylon"):
        yield CheckResult("FAIL", "cameras", "pypylon is missing. Run pip install '.[basler]' in the source.")
        return
    cell = SimulatedCell()  # a simulated camera must not read the position of a real axis, which is not homed
    cell.rotator = SimulatedAxis(SimulatedAxisConfig())
    cell.turntable = cell.rotator
    frame_sizes: FrameSizes = {}
    try:
        with closing(create_devices(config, cell)) as devices:
            if not running:
                yield from _run_device_checks(config, devices, frame_sizes)
        for number, (path, recipe) in read_recipes(config.recipes).items():
            yield run_check(f"recipe {number}", partial(_check_recipe, path, recipe, config, backend, frame_sizes))
    except InputError as error:
        yield CheckResult("FAIL", "settings", str(error))
