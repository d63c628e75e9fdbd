"""A Basler camera through pypylon, with a linear response and one trigger for each frame."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from pypylon import genicam, pylon

from unglint.core.errors import InputError
from unglint.files.capture import Frame
from unglint.inspection.part_inspection import EXPOSURE_TOLERANCE
from unglint.runtime.config import BaslerCameraConfig
from unglint.runtime.devices import sfnc
from unglint.runtime.devices.protocols import CaptureAbortedError, FrameRequest, SensorInfo
from unglint.runtime.messages.codes import DeviceFault, ErrorCode

_TRANSPORT_LAYERS = {"usb": "BaslerUsb", "gige": "BaslerGigE", "emulator": "BaslerCamEmu"}
# These values disable Basler's non-standard image processing.
_VENDOR_FEATURE_VALUES = {
    **dict.fromkeys(("BslColorSpace", "LightSourcePreset", "BslLightSourcePreset", "LightSourceSelector"), "Off"),
    **dict.fromkeys(("GammaEnable", "SequenceEnable"), False),
    **dict.fromkeys(("BslNoiseReduction", "BslBrightness", "BslContrast"), 0.0),
    "BslSharpnessEnhancement": 1.0,
    "BslColorSpaceMode": "RGB",
    "DemosaicingMode": "Simple",
    "DigitalShift": 0,
}
_LEGACY_FEATURE_NAMES = {"Gain": ("GainRaw",), "BlackLevel": ("BlackLevelRaw",), "ExposureTime": ("ExposureTimeAbs",)}
_TRANSFER_TIMEOUT_S = 2.0
_POLL_INTERVAL_MS = 50


class _PylonFeatureMap:
    """An `sfnc.FeatureMap` on pylon's parameter objects."""

    def __init__(self, find_node: Callable[..., Any]) -> None:
        self._find_node = find_node

    def _get_node(self, name: str) -> Any:
        return self._find_node(name, *_LEGACY_FEATURE_NAMES.get(name, ()))

    def has_feature(self, name: str) -> bool:
        return bool(self._get_node(name).IsValid())

    def is_writable(self, name: str) -> bool:
        return bool(self._get_node(name).IsWritable())

    def get_value(self, name: str) -> Any:
        return self._get_node(name).GetValue()

    def get_range(self, name: str) -> tuple[Any, Any]:
        node = self._get_node(name)
        return node.GetMin(), node.GetMax()

    def list_choices(self, name: str) -> list[str]:
        return list(self._get_node(name).GetSettableValues())

    def set_value(self, name: str, value: object) -> None:
        self._get_node(name).SetValue(value)

    def try_set_value(self, name: str, value: object) -> bool:
        return bool(self._get_node(name).TrySetValue(value))


class BaslerCamera:
    """A `Camera` that is selected by its serial number."""

    def __init__(self, name: str, config: BaslerCameraConfig) -> None:
        pixel_format = sfnc.parse_pixel_format(config.pixel_format)
        if pixel_format is None:
            raise InputError(
                f"cameras.{name}.pixel_format is {config.pixel_format}. Give a linear format such as Mono8, Mono12p, "
                "BayerRG12 or RGB8; for a polarisation sensor, its raw format with mosaic = true."
            )
        self.device: Any = None
        self._name = name
        self._config = config
        self._pixel_format = pixel_format
        self._white_level = float(round(0.99 * (2**pixel_format.bit_depth - 1)))
        self._features = _PylonFeatureMap(self.find_node)
        self._request = FrameRequest()
        self._exposure_us = 0.0
        self._trigger_source: str | None = None
        self._has_exposure_chunk = False
        self._output_states: dict[str, bool] = {}

    def get_sensor_info(self) -> SensorInfo:
        """Return the configured layout. The emulator's frames count as simulated."""
        config = self._config
        return SensorInfo("simulated" if config.is_emulated else "camera", config.mosaic, self._pixel_format.bayer)

    def _create_fault(self, code: ErrorCode, message: str) -> DeviceFault:
        return DeviceFault(code, f"the camera {self._name} {message}")

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sfnc.UnsupportedFeatureError as error:
            raise self._create_fault(ErrorCode.CAMERA_FAILED, str(error)) from error
        except genicam.GenericException as error:
            self._require_connected()
            raise self._create_fault(ErrorCode.CAMERA_FAILED, f"failed: {str(error).split(' : ')[0]}") from error

    def _require_connected(self) -> None:
        # A removed camera still reports that it is open and grabbing.
        if self.device is None or self.device.IsCameraDeviceRemoved():
            raise self._create_fault(ErrorCode.CAMERA_MISSING, f"(serial {self._config.serial}) is not connected")

    def find_node(self, *names: str) -> Any:
        """Return the first readable pylon parameter of `names`, or else the last one, which cannot be written."""
        nodes = [getattr(self.device, name) for name in names]
        return next((node for node in nodes if node.IsValid() and node.IsReadable()), nodes[-1])

    def _open_device(self) -> None:
        config = self._config
        if config.is_emulated:
            os.environ.setdefault("PYLON_CAMEMU", "4")
        # Only the configured transport is enumerated: the factory would broadcast on every network.
        layer = pylon.TlFactory.GetInstance().CreateTl(_TRANSPORT_LAYERS[config.transport])
        info_by_serial = {info.GetSerialNumber(): info for info in layer.EnumerateDevices()} if layer else {}
        if config.serial not in info_by_serial:
            serials = ", ".join(info_by_serial) or "none"
            message = f"(serial {config.serial}) is not on {config.transport}; connected serial numbers: {serials}"
            raise self._create_fault(ErrorCode.CAMERA_MISSING, message)
        self.device = pylon.InstantCamera(layer.CreateDevice(info_by_serial[config.serial]))
        try:
            self.device.Open()
        except genicam.GenericException as error:  # after a crash it stays locked until its heartbeat times out
            message = "does not open; another program may be using it"
            raise self._create_fault(ErrorCode.CAMERA_MISSING, message) from error

    def configure_features(self) -> None:
        """Configure the open device for linear, triggered frames."""
        sfnc.configure_linear_response(self._features, self._config, _VENDOR_FEATURE_VALUES)
        sfnc.enable_frame_trigger(self._features)
        self._has_exposure_chunk = sfnc.enable_exposure_chunk(self._features)
        self._trigger_source = None
        self._output_states = {}
        self._exposure_us = 0.0

    def _arm_trigger(self, source: str) -> None:
        if source != self._trigger_source or source != "Software":
            # Restarting empties the queue, in which a conveyor's edges between parts leave frames.
            self.device.StopGrabbing()
            sfnc.set_trigger_source(self._features, source)
            self.device.StartGrabbing(pylon.GrabStrategy_OneByOne)
            self._trigger_source = source
        elif self.device.GetGrabResultWaitObject().Wait(0):
            self._trigger_source = None
            raise self._create_fault(ErrorCode.CAMERA_STALE_FRAME, "sent a frame that was not requested")

    def begin_part(self, part_id: int) -> str:
        """Return the make and the serial number."""
        return f"Basler {self._config.serial}"

    def send_trigger(self) -> None:
        """Send a software trigger as soon as the camera is ready for it."""
        if not self.device.WaitForFrameTriggerReady(int(1000 * _TRANSFER_TIMEOUT_S), pylon.TimeoutHandling_Return):
            raise self._create_fault(ErrorCode.CAMERA_NO_FRAME, "is not ready for a trigger")
        self.device.ExecuteSoftwareTrigger()

    def _verify_exposure(self, requested_us: float, actual_us: float) -> None:
        if abs(actual_us / requested_us - 1) > EXPOSURE_TOLERANCE:
            message = f"exposes for {actual_us:g} us instead of the requested {requested_us:g} us"
            raise self._create_fault(ErrorCode.CAMERA_WRONG_EXPOSURE, message)

    def trigger_exposure(self, request: FrameRequest) -> None:
        """Set the exposure time, then send a software trigger or arm the hardware trigger."""
        self._require_connected()
        with self._translate_errors():
            requested_us = 1e6 * request.exposure_s if request.exposure_s else self._features.get_value("ExposureTime")
            if not math.isclose(requested_us, self._exposure_us):
                self._exposure_us = sfnc.set_exposure_time(self._features, requested_us)
            self._verify_exposure(requested_us, self._exposure_us)
            self._request = request
            self._arm_trigger(request.hardware_line or "Software")
            if not request.hardware_line:
                self.send_trigger()

    def _wait_for_grab_result(self, abort: threading.Event) -> Any:
        deadline = time.monotonic() + self._exposure_us / 1e6 + (self._request.wait_s or _TRANSFER_TIMEOUT_S)
        while not (result := self.device.RetrieveResult(_POLL_INTERVAL_MS, pylon.TimeoutHandling_Return)).IsValid():
            self._require_connected()
            if abort.is_set() or time.monotonic() > deadline:
                self._trigger_source = None  # the next trigger restarts grabbing, which discards a late frame
                if abort.is_set():
                    raise CaptureAbortedError
                line = self._request.hardware_line
                cause = f"received no trigger on {line}" if line else "sent no frame"
                raise self._create_fault(ErrorCode.CAMERA_NO_FRAME, f"{cause} before the timeout")
        return result

    def _convert_grab_result(self, result: Any) -> Frame:
        exposure_us = result.ChunkExposureTime.GetValue() if self._has_exposure_chunk else self._exposure_us
        self._verify_exposure(self._exposure_us, exposure_us)
        pixels = result.GetArray()[..., ::-1].copy() if self._pixel_format.is_bgr else result.GetArray()
        return Frame(pixels, self._white_level, 0.0, None, exposure_us / 1e6)

    def retrieve_frame(self, abort: threading.Event) -> Frame:
        """Return the frame of the last trigger. After a failed transfer, a software trigger is repeated."""
        # A hardware trigger is not repeated, because the moving part has passed by then.
        attempt_count = 1 if self._request.hardware_line else 1 + self._config.retries
        with self._translate_errors():
            for attempt_index in range(attempt_count):
                if attempt_index:
                    self.send_trigger()
                with self._wait_for_grab_result(abort) as result:
                    if result.GrabSucceeded():
                        self._require_connected()
                        return self._convert_grab_result(result)
                    reason = result.GetErrorDescription() or "no reason given"
        raise self._create_fault(ErrorCode.CAMERA_BUFFERS_FAILED, f"lost {attempt_count} frames in a row ({reason})")

    def set_output_line(self, line: str, on: bool) -> None:
        """Set an output, configuring the line on its first use."""
        if self._output_states.get(line) == on:
            return
        self._require_connected()
        with self._translate_errors():
            if line not in self._output_states:
                sfnc.configure_output_line(self._features, line, len(self._output_states))
            sfnc.set_output_value(self._features, line, on)
            self._output_states[line] = on

    def check_health(self) -> None:
        """Read one feature from the device, bypassing pylon's cache."""
        self._require_connected()
        with self._translate_errors():
            self.find_node("DeviceTemperature", "TemperatureAbs", "Width").GetValue(False, True)

    def connect_device(self) -> Frame:
        """Reopen and configure the device, and return a test frame."""
        self.close()
        with self._translate_errors():
            self._open_device()
            self.configure_features()
        self.trigger_exposure(FrameRequest())
        return self.retrieve_frame(threading.Event())

    def close(self) -> None:
        """Release the device, if it is open."""
        device = self.device
        self.device = None
        if device is not None:
            device.DestroyDevice()
