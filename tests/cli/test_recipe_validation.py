"""`doctor`, `cycle` and `run` refuse the same recipes, with the same message."""

import numpy as np
import pytest

from tests.support.station_harness import BRACKET_TOML, FIXED_CAMERA_TOML, RECIPE_HEADER_TOML, SWEEP_TOML, write_station
from unglint.app import service
from unglint.app.device_factory import create_devices
from unglint.app.diagnostics.station_checks import run_station_checks
from unglint.cli.commissioning import predict_cycles
from unglint.cli.station import run_station
from unglint.core.errors import InputError
from unglint.files.images import write_image
from unglint.kernels.backend import CpuBackend
from unglint.runtime.acquisition.validation import get_frame_size
from unglint.runtime.config import load_config

ZONE_TOML = 'model = "bundled"\nzones = [{ name = "z", area = [500, 0, 900, 288] }]\n'


def get_doctor_failures(path):
    return [check.message for check in run_station_checks(load_config(path), CpuBackend()) if check.failed]


@pytest.mark.parametrize(
    ("devices", "recipe", "expected"),
    [
        (FIXED_CAMERA_TOML, 'model = "bundled"\nscale_from_calibration = true', "unglint calibrate"),
        (FIXED_CAMERA_TOML, RECIPE_HEADER_TOML + SWEEP_TOML, "needs a rotator"),
        (FIXED_CAMERA_TOML, RECIPE_HEADER_TOML + "[cameras.side]", "camera side"),
        (FIXED_CAMERA_TOML, RECIPE_HEADER_TOML + 'lamps = ["ring"]', "lamp ring"),
        (FIXED_CAMERA_TOML + "mosaic = true", RECIPE_HEADER_TOML + SWEEP_TOML, "mosaic sensor"),
        (FIXED_CAMERA_TOML, 'model = "gone.onnx"', "gone.onnx"),
        (FIXED_CAMERA_TOML, RECIPE_HEADER_TOML + 'rules = [{ classes = ["crak"] }]', "Did you mean crack?"),
        (FIXED_CAMERA_TOML, RECIPE_HEADER_TOML + 'searches = [{ classes = ["pit"] }]', "leave out the class"),
        (FIXED_CAMERA_TOML, 'model = "bundled"\nregion = [0, 0, 1, 1]', "too small"),
        (
            FIXED_CAMERA_TOML,
            RECIPE_HEADER_TOML + 'zones = [{ name = "z", area = [0, 0, 60, 288] }]',
            "outside the region",
        ),
        (FIXED_CAMERA_TOML, ZONE_TOML, "outside the 416x288 image"),
        (FIXED_CAMERA_TOML + "window = [0, 0, 256, 288]", RECIPE_HEADER_TOML, "inside the 256x288 image"),
        (FIXED_CAMERA_TOML, RECIPE_HEADER_TOML + 'rules = [{ verdict = "accept", min_count = 2 }]', "min_count"),
    ],
)
def test_three_commands_refuse_with_the_same_message(tmp_path, monkeypatch, devices, recipe, expected):
    monkeypatch.setattr(service, "configure_logging", lambda: None)
    monkeypatch.setattr(service, "serve_station", lambda *_: pytest.fail("the station started"))
    path = write_station(tmp_path, devices, recipe)
    with pytest.raises(InputError) as run_error:
        run_station(path)
    with pytest.raises(InputError) as cycle_error:
        predict_cycles(path)
    message = str(run_error.value)
    assert "part.toml" in message and expected in message
    assert [str(cycle_error.value)] == get_doctor_failures(path) == [message]


def test_cycle_is_predicted_before_there_is_a_model(tmp_path, capsys):
    path = write_station(tmp_path, FIXED_CAMERA_TOML, BRACKET_TOML)
    predict_cycles(path)
    output = capsys.readouterr()
    (failure,) = get_doctor_failures(path)
    assert "Recipe 1, part: 0.01 s" in output.out
    assert failure in output.err


def test_doctor_checks_zones_against_its_test_frame(tmp_path):
    write_image(tmp_path / "files" / "1.png", np.zeros((100, 200), np.uint8))
    (failure,) = get_doctor_failures(
        write_station(tmp_path, '[cameras.top]\ndriver = "replay"\npath = "files"', ZONE_TOML)
    )
    assert "outside the 200x100 image" in failure


@pytest.mark.parametrize("window", ["", "window = [8, 4, 256, 200]", "window = [8, 4, 900, 900]"])
def test_predicted_frame_size_is_that_of_the_simulated_camera(tmp_path, window):
    config = load_config(write_station(tmp_path, FIXED_CAMERA_TOML + window))
    height, width = create_devices(config).cameras["top"].connect_device().pixels.shape
    assert get_frame_size(config.cameras["top"]) == (width, height)
