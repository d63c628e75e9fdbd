import shutil
import socket
import sys
from contextlib import closing, suppress
from importlib import metadata

import pytest

from unglint.app.diagnostics import compute_checks, station_checks
from unglint.cli.diagnostics import run_diagnostics
from unglint.core.errors import Fault
from unglint.runtime.records.lock import DataDirectoryLock
from unglint.sim.standa import SimulatedStandaController

CAMERA_TOML = '[cameras.top]\ndriver = "simulated"\n'
ROTATOR_TOML = '[rotator]\ndriver = "standa"\nport = "{}"\n'


@pytest.fixture
def write_station_file(tmp_path):
    def write_files(devices=CAMERA_TOML, model="bundled", port=0):
        (tmp_path / "recipes").mkdir(exist_ok=True)
        (tmp_path / "recipes" / "part.toml").write_text(f'number = 1\nmodel = "{model}"\n')
        (tmp_path / "station.toml").write_text(f"[plc]\nport = {port}\n[screen]\nport = 0\n{devices}")
        return tmp_path / "station.toml"

    return write_files


@pytest.fixture
def get_failures(capsys):
    def run_doctor(path=None):
        with suppress(Fault):
            run_diagnostics(path)
        return "\n".join(line for line in capsys.readouterr().out.splitlines() if line.startswith("FAIL"))

    return run_doctor


def test_a_valid_station_passes_and_nothing_is_written(run_unglint, write_station_file, tmp_path):
    report = run_unglint("doctor", write_station_file()).stdout
    for subject in ("packages", "fusing", "disk", "PLC link", "camera top", "recipe 1"):
        assert f"ok    {subject}:" in report
    assert not (tmp_path / "data").exists()


def test_every_fault_is_listed_in_a_single_run_and_the_status_is_1(run_unglint, write_station_file, tmp_path):
    (tmp_path / "data").touch()
    with socket.create_server(("127.0.0.1", 0)) as busy_socket:
        path = write_station_file(
            CAMERA_TOML + ROTATOR_TOML.format(tmp_path / "tty"), "absent.onnx", busy_socket.getsockname()[1]
        )
        process = run_unglint("doctor", path, status=1)
    for cause in ("is a file", "address already in use", "tty does not exist", "absent.onnx"):
        assert cause in process.stdout
    assert "4 of the checks failed" in process.stderr


def test_a_station_file_that_cannot_be_read_is_bad_input(run_unglint, tmp_path):
    assert "absent.toml" in run_unglint("doctor", tmp_path / "absent.toml", status=2).stderr


def test_a_controller_is_queried_and_never_moved(write_station_file, get_failures):
    with closing(SimulatedStandaController()) as controller:
        path = write_station_file(CAMERA_TOML + ROTATOR_TOML.format(controller.port))
        assert not get_failures(path)
        controller.overheated = True
        assert "in alarm" in get_failures(path)
        controller.unresponsive = True
        assert "does not answer" in get_failures(path)
        assert not controller.received_commands


def test_a_running_stations_devices_are_not_checked(write_station_file, get_failures, tmp_path):
    path = write_station_file(CAMERA_TOML + ROTATOR_TOML.format(tmp_path / "tty"))
    with closing(DataDirectoryLock(tmp_path / "data")):
        (tmp_path / "data" / "station.lock").unlink()
        assert not get_failures(path)
    assert "rotator" in get_failures(path)


def test_a_missing_camera_is_reported_with_the_connected_serial_numbers(write_station_file, get_failures):
    pytest.importorskip("pypylon")
    failures = get_failures(
        write_station_file('[cameras.top]\ndriver = "basler"\ntransport = "emulator"\nserial = "42"\n')
    )
    assert "0815-0000" in failures and "cable" in failures


def test_a_port_that_the_user_may_not_open_names_its_group(write_station_file, get_failures, tmp_path, monkeypatch):
    (port := tmp_path / "tty").touch()
    monkeypatch.setattr("os.access", lambda path, _mode, **_: path != port)
    assert f"usermod -aG {port.group()}" in get_failures(write_station_file(CAMERA_TOML + ROTATOR_TOML.format(port)))


def test_a_full_disk_fails(write_station_file, get_failures, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=5_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "only 5 MB free" in get_failures(write_station_file())


def test_the_kernels_default_usb_memory_fails(write_station_file, get_failures, tmp_path, monkeypatch):
    pytest.importorskip("pypylon")
    (limit := tmp_path / "limit").write_text("16\n")
    monkeypatch.setattr(station_checks, "USB_MEMORY", limit)
    monkeypatch.setattr(station_checks, "_check_camera", lambda *_: "not enumerated")
    assert "usbfs_memory_mb" in get_failures(write_station_file('[cameras.top]\ndriver = "basler"\nserial = "42"\n'))


def test_a_package_with_an_unsupported_version_is_reported_with_its_pip_command(get_failures, monkeypatch):
    monkeypatch.setattr(metadata, "requires", lambda _: ["numpy<1", "absent", "torch>99; extra == 'train'"])
    assert "absent is missing. Run: pip install 'numpy<1' 'absent'" in get_failures()


def test_a_jetson_without_its_gpu_fails_where_a_pc_does_not(get_failures, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    monkeypatch.setattr(compute_checks, "JETSON_RELEASE", release := tmp_path / "release")
    assert not get_failures()
    release.touch()
    assert "cuda extra" in get_failures()
