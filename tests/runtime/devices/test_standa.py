"""The Standa driver on a simulated controller, with the vendor's library as the reference."""

import threading
import time
from contextlib import closing

import pytest

from tests.support.station_harness import wait_until
from unglint.runtime.config import StandaAxisConfig
from unglint.runtime.devices import standa, ximc
from unglint.runtime.messages.codes import DeviceFault, ErrorCode
from unglint.sim.standa import SimulatedStandaController


@pytest.fixture
def controller():
    with closing(SimulatedStandaController()) as controller:
        yield controller


def connect_axis(controller, speed_deg_s=900):
    axis = standa.StandaAxis("rotator", StandaAxisConfig(port=controller.port, speed_deg_s=speed_deg_s))
    axis.connect_device(threading.Event())
    return closing(axis)


def move_and_wait(axis, angle_deg):
    axis.start_move(angle_deg)
    wait_until(lambda: not axis.is_moving())
    axis.check_health()


def test_driver_and_libximc_encode_every_used_command_equally(controller):
    vendor = pytest.importorskip("libximc.highlevel")
    with connect_axis(controller) as axis:
        move_and_wait(axis, 45.003)
        controller.stalled = True
        axis.start_move(90)
        axis.stop_motion()
        controller.stalled = False
    driver_commands = dict(controller.received_commands)
    assert driver_commands.keys() == {b"stop", b"geng", b"gmov", b"smov", b"home", b"zero", b"move", b"sstp"}

    vendor_axis = vendor.Axis(f"xi-com://{controller.port}")
    vendor_axis.open_device()
    status = vendor_axis.get_status()
    settings = vendor_axis.get_move_settings()
    assert (status.CurPosition, status.uCurPosition) == (3600, 61)  # 45.003 degrees at 80 steps of 256 each
    assert status.Flags & vendor.StateFlags.STATE_IS_HOMED
    assert (settings.Speed, settings.Accel, vendor_axis.get_engine_settings().MicrostepMode) == (72_000, 2000, 9)
    controller.received_commands = []
    vendor_axis.set_move_settings(settings)
    controller.stalled = True
    vendor_axis.command_move(7200, 0)
    assert vendor_axis.get_status().MvCmdSts & vendor.MvcmdStatus.MVCMD_RUNNING
    for command in (
        vendor_axis.command_sstp,
        vendor_axis.command_stop,
        vendor_axis.command_zero,
        vendor_axis.command_home,
    ):
        command()
    controller.overheated = True
    assert vendor_axis.get_status().Flags & vendor.StateFlags.STATE_ALARM
    vendor_axis.close_device()
    vendor_commands = dict(controller.received_commands)
    assert vendor_commands.keys() >= driver_commands.keys() - {b"geng", b"gmov"}
    for command, layout in ((b"move", ximc.MOVE), (b"smov", ximc.MOVE_SETTINGS)):
        assert layout.unpack(vendor_commands[command]) == layout.unpack(driver_commands[command])


def test_every_angle_is_reached_without_backlash(controller):
    with connect_axis(controller) as axis:
        for angle_deg in (0, 45, 10, 9.5, 400, 0):
            move_and_wait(axis, angle_deg)
            assert controller.get_position_deg() == pytest.approx(angle_deg, abs=0.01)


def test_the_step_counter_never_overflows(controller, monkeypatch):
    monkeypatch.setattr(standa, "REBASE_STEPS", 5000)
    with connect_axis(controller) as axis:
        for angle_deg in (90, 180, 270):
            move_and_wait(axis, angle_deg)
    assert controller.get_position_deg() == pytest.approx(270, abs=0.01)
    assert ximc.MOVE.unpack(dict(controller.received_commands)[b"move"]) == (7200, 0)


def test_corrupt_reply_is_retried(controller):
    with connect_axis(controller) as axis:
        controller.corrupt_reply_count = 1
        move_and_wait(axis, 30)
    assert (controller.corrupt_reply_count, controller.get_position_deg()) == (0, pytest.approx(30))


def test_stop_motion_halts_the_stage(controller):
    with connect_axis(controller, 90) as axis:
        axis.start_move(3000)
        time.sleep(0.05)
        axis.stop_motion()
        assert not controller.is_moving
        assert axis.get_position_deg() == pytest.approx(controller.get_position_deg(), abs=0.01)


def test_restarted_controller_is_detected_and_homed(controller):
    with connect_axis(controller) as axis:
        move_and_wait(axis, 45)
        controller.power_cycle()
        with pytest.raises(DeviceFault) as raised:
            axis.check_health()
        assert raised.value.code is ErrorCode.ROTATOR_ALARM
        with pytest.raises(DeviceFault, match="not been homed") as raised:
            axis.start_move(90)
        assert raised.value.code is ErrorCode.ROTATOR_ALARM
        axis.connect_device(threading.Event())
        move_and_wait(axis, 45)
    assert controller.get_position_deg() == pytest.approx(45, abs=0.01)
