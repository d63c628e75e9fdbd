"""A complete station on pylon's camera emulator, the Standa driver on a pty, and a turntable that the PLC drives."""

import itertools
import threading
from contextlib import closing

import numpy as np
import pytest

from tests.support.station_harness import (
    BAD_PART_ID,
    GOOD_PART_ID,
    RECIPE_HEADER_TOML,
    SWEEP_TOML,
    run_station,
    wait_until,
    write_station,
)
from unglint.app.device_factory import create_devices
from unglint.core.errors import InputError
from unglint.runtime.config import load_config
from unglint.runtime.devices.protocols import FrameRequest
from unglint.runtime.messages.codes import DeviceFault, ErrorCode
from unglint.runtime.messages.registers import StatusBit
from unglint.sim.cell import SimulatedCell
from unglint.sim.standa import SimulatedStandaController

pytest.importorskip("pypylon")
CAMERA_TOML = (
    '[cameras.top]\ndriver = "basler"\ntransport = "emulator"\nserial = "0815-0001"\nwindow = [0, 0, 416, 288]\n'
)


@pytest.fixture(scope="module")
def running_station(tmp_path_factory):
    with closing(SimulatedStandaController()) as controller:
        devices = f"""{CAMERA_TOML}
            [lamps.ring]\ncamera = "top"\nline = "Line2"\nsettle_ms = 1
            [rotator]\ndriver = "standa"\nport = "{controller.port}"\nspeed_deg_s = 1200
            [turntable]\ndriver = "plc"\ntimeout_s = 2"""
        recipe = (
            f'lamps = ["ring"]\n{RECIPE_HEADER_TOML}{SWEEP_TOML}views_deg = [0, 180]\n[imaging]\npolarised_lamp = true'
        )
        with run_station(
            write_station(tmp_path_factory.mktemp("station"), devices, recipe), SimulatedCell(rotator=controller)
        ) as running:
            yield running


def test_parts_are_inspected_and_the_polariser_never_reverses(running_station):
    start_deg = running_station.cell.rotator.get_position_deg()
    assert [running_station.inspect_part(GOOD_PART_ID), running_station.inspect_part(BAD_PART_ID)] == [
        "accept",
        "reject",
    ]
    assert running_station.cell.rotator.get_position_deg() - start_deg == pytest.approx(4 * 135, abs=0.01)
    assert (
        running_station.last_record["origin"],
        running_station.last_record["source"],
        running_station.plc.run_scan().move_id,
    ) == (
        "simulated",
        "Basler 0815-0001",
        0,
    )


def fail_buffers(camera, count):
    camera.find_node("ForceFailedBufferCount").SetValue(count)
    camera.find_node("ForceFailedBuffer").Execute()


def test_failed_buffer_is_retried(running_station):
    fail_buffers(running_station.station.devices.cameras["top"], 1)
    assert running_station.inspect_part(GOOD_PART_ID) == "accept"


def queue_stale_frame(camera):
    camera.send_trigger()
    wait_until(lambda: camera.device.GetGrabResultWaitObject().Wait(0))


FAULT_INJECTORS = {
    ErrorCode.CAMERA_BUFFERS_FAILED: lambda camera, stage, plc, patch: fail_buffers(camera, 3),
    ErrorCode.CAMERA_MISSING: lambda camera, stage, plc, patch: camera.find_node("FirePnPCallback").Execute(),
    ErrorCode.CAMERA_STALE_FRAME: lambda camera, stage, plc, patch: queue_stale_frame(camera),
    ErrorCode.ROTATOR_STALLED: lambda camera, stage, plc, patch: patch.setattr(stage, "stalled", True),
    ErrorCode.ROTATOR_ALARM: lambda camera, stage, plc, patch: patch.setattr(stage, "overheated", True),
    ErrorCode.ROTATOR_BAD_CRC: lambda camera, stage, plc, patch: patch.setattr(stage, "corrupt_reply_count", 10**6),
    ErrorCode.ROTATOR_SILENT: lambda camera, stage, plc, patch: patch.setattr(stage, "unresponsive", True),
    ErrorCode.TURNTABLE_NEVER_ARRIVED: lambda camera, stage, plc, patch: patch.setattr(
        plc, "_drive_turntable", lambda _: 0
    ),
}


@pytest.mark.parametrize("code", FAULT_INJECTORS, ids=lambda code: code.name)
def test_fault_gives_no_decision_with_its_code_and_the_station_recovers(running_station, code, monkeypatch):
    camera = running_station.station.devices.cameras["top"]
    stage = running_station.cell.rotator
    with monkeypatch.context() as patch:
        begin_part = camera.begin_part

        def begin_part_with_fault(part_id):
            FAULT_INJECTORS[code](camera, stage, running_station.plc, patch)
            return begin_part(part_id)

        patch.setattr(camera, "begin_part", begin_part_with_fault)
        assert running_station.inspect_part(GOOD_PART_ID) == "no_decision"
        status = running_station.plc.run_scan()
        assert (status.error, status.bits & StatusBit.TRIGGER_READY) == (code, 0)
        assert code is ErrorCode.ROTATOR_SILENT or not stage.is_moving
    assert running_station.plc.clear_error().error == 0
    assert [running_station.inspect_part(BAD_PART_ID), running_station.inspect_part(GOOD_PART_ID)] == [
        "reject",
        "accept",
    ]


def test_turntable_that_moves_before_the_last_frame_gives_no_decision(running_station, monkeypatch):
    is_on_target = itertools.cycle([False, True])
    with monkeypatch.context() as patch:
        patch.setattr(
            running_station.plc, "_drive_turntable", lambda status: status.move_id if next(is_on_target) else 0
        )
        assert (running_station.inspect_part(GOOD_PART_ID), running_station.plc.run_scan().error) == (
            "no_decision",
            ErrorCode.TURNTABLE_LEFT_EARLY,
        )
    running_station.plc.clear_error()


def test_camera_that_disconnects_while_idle_is_reconnected(running_station):
    running_station.station.devices.cameras["top"].find_node("FirePnPCallback").Execute()
    running_station.plc.wait_for_status("error", lambda status: status.error == ErrorCode.CAMERA_MISSING)
    running_station.plc.wait_for_status("reconnection", lambda status: status.bits & StatusBit.TRIGGER_READY)
    assert running_station.inspect_part(GOOD_PART_ID) == "accept"


def create_camera(tmp_path, settings):
    return closing(create_devices(load_config(write_station(tmp_path, settings))).cameras["top"])


@pytest.mark.parametrize(
    ("name", "bayer", "shape", "white"),
    [
        ("Mono12", None, (288, 416), 4054),
        ("BayerGB8", "GBRG", (288, 416), 252),
        ("BGR8Packed", None, (288, 416, 3), 252),
    ],
)
def test_pixel_format_sets_the_layout_and_the_white_level(tmp_path, name, bayer, shape, white):
    with create_camera(tmp_path, CAMERA_TOML + f'pixel_format = "{name}"') as camera:
        camera.connect_device()
        camera.trigger_exposure(FrameRequest(exposure_s=0.5))
        frame = camera.retrieve_frame(threading.Event())
    assert (camera.get_sensor_info().bayer, frame.pixels.shape, frame.white, frame.exposure_s) == (
        bayer,
        shape,
        white,
        0.5,
    )
    assert np.median(frame.pixels) >= white


def test_output_lines_switch_and_a_missing_hardware_trigger_times_out(tmp_path):
    with create_camera(tmp_path, CAMERA_TOML) as camera:
        camera.connect_device()
        for on in (True, False):
            camera.set_output_line("Line2", on)
            assert (camera.find_node("LineSource").GetValue(), camera.find_node("UserOutputValue").GetValue()) == (
                "UserOutput1",
                on,
            )
        camera.trigger_exposure(FrameRequest(0, None, 0.001, "Line1", 0.1))
        with pytest.raises(DeviceFault, match="Line1") as raised:
            camera.retrieve_frame(threading.Event())
        assert raised.value.code is ErrorCode.CAMERA_NO_FRAME
        with pytest.raises(DeviceFault) as raised:
            camera.trigger_exposure(FrameRequest(exposure_s=100))
        assert raised.value.code is ErrorCode.CAMERA_WRONG_EXPOSURE


def test_wrong_serial_number_or_pixel_format_is_reported(tmp_path):
    with (
        create_camera(tmp_path, CAMERA_TOML.replace("0815-0001", "1234")) as camera,
        pytest.raises(DeviceFault, match="0815-0000") as raised,
    ):
        camera.connect_device()
    assert raised.value.code is ErrorCode.CAMERA_MISSING
    with (
        create_camera(tmp_path, CAMERA_TOML + 'pixel_format = "Mono10Packed"') as camera,
        pytest.raises(DeviceFault, match=r"pixel_format Mono10Packed.*Mono8") as raised,
    ):
        camera.connect_device()
    assert raised.value.code is ErrorCode.CAMERA_FAILED
    with pytest.raises(InputError, match=r"cameras\.top\.pixel_format is YUV422"):
        create_camera(tmp_path, CAMERA_TOML + 'pixel_format = "YUV422"')
