import json
import re

import pytest

from unglint.core.errors import InputError
from unglint.runtime.config import (
    BaslerCameraConfig,
    PlcAxisConfig,
    ReplayCameraConfig,
    SimulatedAxisConfig,
    SimulatedCameraConfig,
    StandaAxisConfig,
    load_config,
)

CAMERA_TOML = '[cameras.top]\ndriver = "simulated"\n'
ALL_CAMERA_KEYS_TOML = """mosaic = true\nserial = 7\ntransport = "gige"\npixel_format = "Mono12"\nwindow = [0, 0, 8, 8]
    gain = 3\nretries = 1\nlink_mb_s = 50\npath = "images"\nselect = "by_part_id"\nscene = { bearing_deg = 30 }"""
ALL_AXIS_KEYS_TOML = """port = "/dev/ttyACM0"\nsteps_per_deg = 40\nspeed_deg_s = 90\nacceleration_deg_s2 = 900
    backlash_deg = 1\nsettle_ms = 5\ntimeout_s = 2"""


@pytest.fixture
def load_toml(tmp_path):
    def load_text(text):
        (tmp_path / "station.toml").write_text(text, encoding="utf-8")
        return load_config(tmp_path / "station.toml")

    return load_text


@pytest.mark.parametrize(
    ("driver", "expected_class"),
    [("basler", BaslerCameraConfig), (" Simulated ", SimulatedCameraConfig), ("replay", ReplayCameraConfig)],
)
def test_camera_loads_with_the_keys_of_other_drivers(load_toml, driver, expected_class):
    camera = load_toml(f'[cameras.top]\ndriver = "{driver}"\n{ALL_CAMERA_KEYS_TOML}').cameras["top"]
    assert type(camera) is expected_class
    assert (camera.window, camera.bandwidth_mb_s) == ((0, 0, 8, 8), 50)


@pytest.mark.parametrize(
    ("driver", "expected_class"),
    [("standa", StandaAxisConfig), ("PLC", PlcAxisConfig), ("simulated", SimulatedAxisConfig)],
)
def test_axis_loads_with_the_keys_of_other_drivers(load_toml, driver, expected_class):
    config = load_toml(f'{CAMERA_TOML}[turntable]\ndriver = "{driver}"\n{ALL_AXIS_KEYS_TOML}')
    assert type(config.turntable) is expected_class
    assert config.has_plc_turntable == (driver == "PLC")
    # 1 s at full speed, 0.1 s for both ramps, and 5 ms to settle.
    assert config.turntable.compute_travel_time_s(90) == pytest.approx(1.105)


def test_device_paths_are_relative_to_the_file(load_toml, tmp_path):
    config = load_toml('[cameras.top]\ndriver = "replay"\npath = "images"\n[rotator]\ndriver = "standa"\nport = "tty"')
    assert (config.cameras["top"].path, config.rotator.port) == (tmp_path / "images", tmp_path / "tty")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[cameras.top]\ndrivr = "replay"\npath = "a"', "cameras.top has the unknown key drivr. Did you mean driver?"),
        (
            '[cameras.top]\ndriver = "basler"\nretrys = 1',
            "cameras.top has the unknown key retrys. Did you mean retries?",
        ),
        ('[cameras.top]\ndriver = "basler"\nserial = 1\nretries = 99', "cameras.top.retries is 99."),
        ('[cameras.top]\ndriver = "basler"', "cameras.top.serial is missing."),
        ('[cameras.top]\ndriver = "basler"\nserial = " "', "cameras.top.serial is missing."),
        ('[cameras.top]\ndriver = "replay"', "cameras.top.path is missing."),
        ('[cameras.top]\ndriver = "webcam"\npath = "a"', "cameras.top.driver is 'webcam'."),
        ('[cameras.top]\npath = "a"', "cameras.top.driver is missing."),
        ("[cameras]\ntop = 3", "cameras.top is 3."),
        (CAMERA_TOML + "scene = { bearing = 1 }", "cameras.top.scene has the unknown key bearing."),
        (CAMERA_TOML + "window = [8, 0, 8, 8]", "cameras.top.window is [8, 0, 8, 8]"),
        (CAMERA_TOML + "window = [2, 0, 8, 8]", "cameras.top.window is [2, 0, 8, 8]"),
        (CAMERA_TOML + '[rotator]\ndriver = "standa"', "rotator.port is missing."),
        (CAMERA_TOML + '[rotator]\ndriver = "simulated"\nprot = "a"', "rotator has the unknown key prot."),
        (CAMERA_TOML + '[rotator]\ndriver = "plc"', 'has rotator.driver = "plc"'),
        (CAMERA_TOML + '[lamps]\na = { camera = "side", line = "Line2" }', 'has lamps.a.camera = "side"'),
        (
            CAMERA_TOML + '[lamps]\na = { camera = "top", line = "Line2" }\nb = { camera = "top", line = "Line2" }',
            "has lamps.a and lamps.b on Line2",
        ),
        (CAMERA_TOML + "[plc]\nstatus_offset = 50", "plc has command_offset = 0 and status_offset = 50"),
        (CAMERA_TOML + '[plc]\nrole = "client"\nstatus_offset = 7', "plc has command_offset = 0 and status_offset = 7"),
    ],
)
def test_invalid_table_is_reported_with_its_key_path(load_toml, text, expected):
    with pytest.raises(InputError, match=rf"station\.toml:? {re.escape(expected)}"):
        load_toml(text)


# Calibration files store these texts. A change to them invalidates every stored calibration.
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            'driver = "basler"\nserial = 40012345',
            '{"driver":"basler","mosaic":false,"serial":"40012345","pixel_format":"Mono8","window":null,"gain":null}',
        ),
        (
            'driver = "basler"\nserial = "é1"\nmosaic = true\npixel_format = "Mono12p"\n'
            "window = [4, 8, 400, 200]\ngain = 6",
            '{"driver":"basler","mosaic":true,"serial":"é1","pixel_format":"Mono12p","window":[4,8,400,200],"gain":6.0}',
        ),
        (
            'driver = "simulated"',
            '{"driver":"simulated","mosaic":false,"serial":null,"pixel_format":"Mono8","window":null,"gain":null}',
        ),
        (
            'driver = "simulated"\nserial = 7\ngain = 1e-7\npixel_format = "Mono12"\nwindow = [0, 0, 8, 8]',
            '{"driver":"simulated","mosaic":false,"serial":"7","pixel_format":"Mono12","window":[0,0,8,8],"gain":1e-7}',
        ),
        (
            'driver = "replay"\npath = "images"\nserial = "7"\ngain = 1.5\nmosaic = true',
            '{"driver":"replay","mosaic":true,"serial":"7","pixel_format":"Mono8","window":null,"gain":1.5}',
        ),
    ],
)
def test_optical_identity_keeps_its_stored_form(load_toml, keys, expected):
    assert load_toml(f"[cameras.top]\n{keys}").cameras["top"].optical_identity == expected


def test_logged_settings_keep_every_key_in_order(load_toml):
    config = load_toml('[cameras.top]\ndriver = "basler"\nserial = 1\n[turntable]\ndriver = "plc"\ntimeout_s = 2')
    settings = config.model_dump(mode="json", by_alias=True)
    assert json.dumps(settings["cameras"]["top"]) == (
        '{"driver": "basler", "mosaic": false, "serial": "1", "transport": "usb", "pixel_format": "Mono8", '
        '"window": null, "gain": null, "retries": 2, "link_mb_s": null, "path": null, "select": "in_order", '
        '"scene": {"bearing_deg": 0.0, "polariser": "rotator", "slide_px_per_deg": 0.0}}'
    )
    assert json.dumps(settings["turntable"]) == (
        '{"driver": "plc", "port": null, "steps_per_deg": 80.0, "speed_deg_s": 6.25, "acceleration_deg_s2": null, '
        '"backlash_deg": 2.4, "settle_ms": 3.0, "timeout_s": 2.0}'
    )
