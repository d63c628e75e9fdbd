"""The whole station on the simulated cell, over real Modbus."""

import json
import os
import signal
import socket
import threading

import pytest

from tests.support.station_harness import (
    BAD_PART_ID,
    BRACKET_TOML,
    FIXED_CAMERA_TOML,
    GOOD_PART_ID,
    RECIPE_HEADER_TOML,
    ROTATOR_TOML,
    SWEEP_TOML,
    TURNTABLE_TOML,
    build_station,
    connect_plc,
    run_service,
    run_station,
    wait_until,
    write_station,
)
from unglint.core.errors import InputError
from unglint.runtime.config import load_config
from unglint.runtime.control import controller
from unglint.runtime.messages.codes import ErrorCode
from unglint.runtime.messages.registers import StatusBit
from unglint.runtime.station.event_loop import WorkerTimeoutError
from unglint.sim.optics import Lamp

FULL_CELL = '[cameras.top]\ndriver = "simulated"\n' + ROTATOR_TOML + TURNTABLE_TOML
FULL_RECIPE = RECIPE_HEADER_TOML + SWEEP_TOML + "views_deg = [0, 180]\n[imaging]\npolarised_lamp = true\n"
SLOW_TABLE = FIXED_CAMERA_TOML + '[turntable]\ndriver = "simulated"\nspeed_deg_s = 1\n'
SLOW_RECIPE = RECIPE_HEADER_TOML + BRACKET_TOML + "views_deg = [0, 180]\n"


@pytest.fixture(scope="module")
def full_station(tmp_path_factory):
    with run_station(write_station(tmp_path_factory.mktemp("full"), FULL_CELL, FULL_RECIPE)) as running:
        yield running


def test_good_part_is_accepted_and_a_cracked_part_rejected_with_its_record(full_station):
    assert full_station.inspect_part(GOOD_PART_ID) == "accept"
    full_station.plc.run_scan(lot=70_000)
    answer = full_station.plc.inspect_part(BAD_PART_ID)
    record = full_station.last_record
    assert (answer.verdict, answer.defects, answer.worst_class, bool(answer.bits & StatusBit.SIMULATED)) == (
        2,
        1,
        2,
        True,
    )
    assert answer.worst_size_um == pytest.approx(1000 * record["defects"][0]["length_mm"], abs=1)
    expected = {"part_id": BAD_PART_ID, "lot": 70_000, "verdict": "reject", "origin": "simulated", "backend": "cpu"}
    assert {key: record[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("attribute", "value", "reason"),
    [
        ("lamp", Lamp(strength=0), ""),
        ("lamp", Lamp(strength=1e4), ""),
        ("empty", True, ""),
        ("frozen", True, "frozen"),
        ("slipping", True, "slipped"),
        ("polariser_stuck_deg", 10.0, "polariser"),
        ("blur_px", 2.5, "focus"),
    ],
    ids=["black", "white", "empty", "frozen", "slipped", "stuck", "blurred"],
)
def test_uninspectable_part_gets_no_decision(full_station, attribute, value, reason):
    default_value = getattr(full_station.cell, attribute)
    setattr(full_station.cell, attribute, value)
    try:
        assert full_station.inspect_part(GOOD_PART_ID) == "no_decision"
        assert reason in full_station.last_record["reason"]
        assert (full_station.plc.run_scan().error == ErrorCode.CAMERA_STALE_FRAME) == (attribute == "frozen")
    finally:
        setattr(full_station.cell, attribute, default_value)
        full_station.plc.clear_error()
    assert full_station.inspect_part(GOOD_PART_ID) == "accept"


def test_detector_that_throws_gives_no_decision_and_an_error(full_station, monkeypatch):
    (detector,) = full_station.station.recipes[1].processor.inspector.detectors.values()
    with monkeypatch.context() as patch:
        patch.setattr(detector, "predict_defects", lambda *_: 1 / 0)
        assert (full_station.inspect_part(GOOD_PART_ID), full_station.plc.run_scan().error) == (
            "no_decision",
            ErrorCode.INSPECTION_FAILED,
        )
    full_station.plc.clear_error()
    assert full_station.inspect_part(GOOD_PART_ID) == "accept"


def test_detector_that_hangs_gives_no_decision_and_ends_the_station(tmp_path, monkeypatch):
    monkeypatch.setattr(controller, "WORKER_TIMEOUT_S", 0.5)
    release_event = threading.Event()
    with (
        pytest.raises(WorkerTimeoutError),
        run_station(
            write_station(tmp_path, recipe="time_limit_s = 0.5\n" + RECIPE_HEADER_TOML + BRACKET_TOML)
        ) as running,
    ):
        (detector,) = running.station.recipes[1].processor.inspector.detectors.values()
        detector.predict_defects = lambda *_: release_event.wait()
        verdict = running.inspect_part(GOOD_PART_ID)
        wait_until(lambda: running.station.get_snapshot().status.error == ErrorCode.WORKER_HUNG)
    release_event.set()
    assert verdict == "no_decision"


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_stop_in_mid_cycle_gives_no_decision_after_the_restart(tmp_path, signal_number):
    path = write_station(tmp_path, SLOW_TABLE, SLOW_RECIPE)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0unglint-test-{os.getpid()}")
        with run_service(path, env=os.environ | {"NOTIFY_SOCKET": f"@unglint-test-{os.getpid()}"}) as process:
            systemd.settimeout(30)
            notifications = set()
            while not {b"READY=1", b"WATCHDOG=1"} <= notifications:
                notifications |= set(systemd.recv(4096).split())
            with connect_plc(path) as plc:
                acquisition_id = plc.trigger_part(GOOD_PART_ID)
                process.send_signal(signal_number)
                assert process.wait(30) == (0 if signal_number == signal.SIGTERM else -signal_number)
    with run_service(path), connect_plc(path) as plc:
        result = plc.collect_result()
    assert (result.result_id, result.part_id, result.verdict) == (acquisition_id, GOOD_PART_ID, 4)
    if signal_number == signal.SIGKILL:
        events = [json.loads(text) for text in path.with_name("station.log").read_text().splitlines()]
        assert {"event": "verdict", "part_id": GOOD_PART_ID, "acquisition_id": 1}.items() <= next(
            event for event in events if "part_id" in event
        ).items()


def test_second_station_on_the_same_data_directory_is_refused(full_station, run_unglint):
    directory = full_station.station.config.data.parent
    other = write_station(directory / "other")
    other.write_text('data = "../data"\n' + other.read_text())
    assert "Another station" in run_unglint("run", other, status=1).stderr


@pytest.mark.parametrize("link", ['host = "192.0.2.1"', 'serial_port = "/dev/ttyUSB0"'])
def test_simulated_frames_are_refused_where_a_real_plc_could_listen(tmp_path, link):
    with pytest.raises(InputError, match="allow_simulated"):
        build_station(write_station(tmp_path, plc=link))


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (RECIPE_HEADER_TOML + "[capture]\nangles_deg = [0, 90, 180]", "0 and 180"),
        (RECIPE_HEADER_TOML + "[capture]\nexposure_us = [1]", "Did you mean exposures_us?"),
        ('model = "gone.onnx"', "gone.onnx"),
        (RECIPE_HEADER_TOML + SWEEP_TOML, "needs a rotator"),
        (RECIPE_HEADER_TOML + '[[rules]]\nclasses = ["crak"]', "Did you mean crack?"),
    ],
)
def test_bad_recipe_gives_a_single_error_line(tmp_path, run_unglint, recipe, message):
    (error_line,) = run_unglint("run", write_station(tmp_path, recipe=recipe), status=2).stderr.splitlines()
    assert "part.toml" in error_line and message in error_line


@pytest.mark.parametrize("section", ["plc", "screen"])
def test_busy_port_gives_a_single_error_line(tmp_path, run_unglint, section):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        path = write_station(tmp_path, **{section: f"port = {listener.getsockname()[1]}"})
        (error_line,) = run_unglint("run", path, status=1).stderr.splitlines()
    assert f"{getattr(load_config(path), section).port}: address already in use" in error_line
