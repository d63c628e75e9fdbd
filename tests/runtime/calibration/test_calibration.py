import math
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.support.station_harness import (
    BAD_PART_ID,
    FIXED_CAMERA_TOML,
    GOOD_PART_ID,
    RECIPE_HEADER_TOML,
    ROTATOR_TOML,
    SWEEP_TOML,
    TURNTABLE_TOML,
    run_station,
    write_station,
)
from unglint.app.device_factory import create_devices
from unglint.core.errors import InputError
from unglint.files.calibration import load_calibration
from unglint.files.capture import Capture
from unglint.inspection.inspector import Inspector
from unglint.inspection.preprocessing import Preprocessor
from unglint.inspection.recipe import load_recipe
from unglint.kernels.backend import CpuBackend
from unglint.runtime.acquisition import sequence
from unglint.runtime.calibration import procedure, sensor
from unglint.runtime.calibration.lighting import compute_shortest_bracket
from unglint.runtime.calibration.rig import CalibrationRig, Chessboard
from unglint.runtime.config import load_config
from unglint.sim import optics
from unglint.sim.cell import SimulatedCell
from unglint.sim.part import MM_PER_PX, RADIUS_PX, SimulatedDefect, generate_part

DEVICES_TOML = '[cameras.top]\ndriver = "simulated"\n' + ROTATOR_TOML + TURNTABLE_TOML
RECIPE_TOML = RECIPE_HEADER_TOML.replace("mm_per_px = 0.1", "scale_from_calibration = true") + SWEEP_TOML


def run_calibration(path, cell, steps, board=None):
    config = load_config(path)
    messages = []
    rig = CalibrationRig(
        create_devices(config, cell, calibrated=False),
        "top",
        procedure.create_next_revision(config, "top"),
        True,
        messages.append,
    )
    for step in procedure.select_steps(steps, board, lambda rig: next(procedure.stream_sharpness(rig))):
        cell.present_subject(step.subject)
        step.run(rig)
    procedure.save_camera_calibration(config, "top", rig.calibration)
    return rig.calibration, " ".join(messages)


@pytest.mark.parametrize("offset_deg", [-31.7, 0.4, 77.3])
def test_a_hidden_polariser_offset_is_recovered(tmp_path, offset_deg):
    calibration, _ = run_calibration(
        write_station(tmp_path, DEVICES_TOML), SimulatedCell(polariser_offset_deg=offset_deg), ["polariser"]
    )
    _, s1, s2 = optics.compute_reflected_stokes(math.radians(generate_part(0).glare_deg), optics.Lamp())
    error_deg = (
        calibration.values.polariser_zero_deg - offset_deg - math.degrees(math.atan2(s2, s1)) / 2 + 90
    ) % 180 - 90
    assert abs(error_deg) < 0.2


def test_unpolarised_and_flickering_lamp_causes_warnings(tmp_path):
    cell = SimulatedCell(lamp=optics.Lamp(polarisation=0), flicker=0.02)
    calibration, messages = run_calibration(write_station(tmp_path, DEVICES_TOML), cell, ["flicker", "polariser"])
    assert "unpolarised" in messages and "Warning: flicker" in messages
    assert (calibration.values.polariser_zero_deg, calibration.values.flicker) == (
        None,
        pytest.approx(0.02, rel=0.3),
    )


@pytest.mark.parametrize(
    "board", [Chessboard((9, 6), 2.5), Chessboard((9, 6), 2.5, True), Chessboard((7, 5), 3.3, True)], ids=str
)
def test_the_scale_is_recovered_on_a_plane_and_on_a_cylinder(tmp_path, board):
    measured = run_calibration(write_station(tmp_path, DEVICES_TOML), SimulatedCell(), ["scale"], board)[0].values
    assert measured.mm_per_px == pytest.approx(MM_PER_PX, rel=0.005)
    if board.on_cylinder:
        assert measured.cylinder_radius_mm == pytest.approx(RADIUS_PX * MM_PER_PX, rel=0.02)
        assert measured.cylinder_axis_px == pytest.approx(optics.FRAME_WIDTH_PX / 2, abs=1.5)


def test_calibration_corrects_a_degraded_cell_to_the_ideal_image(tmp_path):
    def create_degraded_cell():
        return SimulatedCell(vignetting=0.5, wedge_px=1.5, polariser_offset_deg=12)

    def capture_fused_image(cell, calibrated):
        devices = create_devices(load_config(path), cell, calibrated)
        recipe = load_recipe(tmp_path / "recipes/part.toml")
        cell.load_part(GOOD_PART_ID)
        (shot,) = sequence.acquire_shots(recipe, devices, threading.Event())
        intensity = Preprocessor(recipe.imaging, CpuBackend()).fuse_shot_linear(shot).intensity[30:-30, 50:230]
        return cv2.blur(intensity / intensity.mean(), (5, 5))

    path = write_station(tmp_path, DEVICES_TOML, RECIPE_TOML)
    calibration, _ = run_calibration(path, create_degraded_cell(), procedure.STEP_NAMES, Chessboard((9, 6), 2.5))
    measured = calibration.values
    assert (measured.black, measured.white) == (pytest.approx(optics.BLACK_LEVEL, abs=0.1), 252)
    assert measured.non_linearity < 0.005
    assert np.hypot(*calibration.compute_shift_px(33)) == pytest.approx(1.5, abs=0.1)
    errors = [
        np.abs(
            capture_fused_image(create_degraded_cell(), calibrated) - capture_fused_image(SimulatedCell(), False)
        ).mean()
        for calibrated in (False, True)
    ]
    assert errors[0] > 0.03 and errors[1] < 0.005
    with run_station(path, replace(create_degraded_cell(), lamp=optics.Lamp(1.18))) as running:
        assert [running.inspect_part(GOOD_PART_ID), running.inspect_part(BAD_PART_ID)] == ["accept", "reject"], (
            running.last_record["reason"]
        )
        assert running.last_record["calibration_sha256"] == calibration.sha256


@pytest.mark.parametrize("class_name", ["pit", "crack", "scratch"])
@pytest.mark.parametrize("azimuth_deg", [0, -45])
def test_defect_length_is_accurate_at_any_azimuth_of_the_cylinder(tmp_path, class_name, azimuth_deg):
    path = write_station(tmp_path, DEVICES_TOML, RECIPE_TOML)
    cell = SimulatedCell()
    measured = run_calibration(path, cell, ["scale"], Chessboard((9, 6), 2.5, True))[0].values
    surface = (
        f'shape = "cylinder"\nradius_mm = {measured.cylinder_radius_mm}\naxis_px = [{measured.cylinder_axis_px}, 0]'
    )
    write_station(tmp_path, DEVICES_TOML, f"{RECIPE_TOML}[surface]\n{surface}")
    inspector = Inspector.from_file(tmp_path / "recipes" / "part.toml", CpuBackend())
    cell = SimulatedCell()
    devices = create_devices(load_config(path), cell)
    for seed in range(3):
        defect = SimulatedDefect(class_name, azimuth_deg, 130, 10, 0.45, False, seed)
        cell.subject = replace(generate_part(seed, 0), defects=(defect,))
        shots = tuple(sequence.acquire_shots(inspector.recipe, devices, threading.Event()))
        true_px = np.linalg.norm(defect.outline[:, None] - defect.outline, axis=2).max() + defect.stroke_px
        length_mm = inspector.inspect_capture(Capture(shots, "simulated")).findings[0].size.length
        assert length_mm == pytest.approx(true_px * MM_PER_PX, rel=0.1)


def test_focus_peaks_when_sharp(tmp_path):
    path = write_station(tmp_path, FIXED_CAMERA_TOML)
    sharpness_values = [
        run_calibration(path, SimulatedCell(blur_px=blur), ["focus"])[0].values.sharpness for blur in (0, 1, 3)
    ]
    assert sharpness_values == sorted(sharpness_values, reverse=True)


def test_bracket_is_the_shortest_that_covers_the_dynamic_range():
    assert compute_shortest_bracket(100, 200, 4) == [0.9 / 200]
    assert compute_shortest_bracket(100, 300 * 15, 4) == pytest.approx([0.0002, 0.000775, 0.003], rel=0.01)


def test_a_dark_frame_with_the_lens_open_is_refused(tmp_path):
    config = load_config(write_station(tmp_path))
    devices = create_devices(config, SimulatedCell(lamp=optics.Lamp(0.02)))
    with pytest.raises(InputError, match="Cap the lens"):
        sensor.measure_dark_frame(
            CalibrationRig(devices, "top", procedure.create_next_revision(config, "top"), False, print)
        )


def test_steps_are_selected_by_name_in_the_order_of_execution():
    board = Chessboard((9, 6), 2.5)
    steps = procedure.select_steps(procedure.STEP_NAMES[::-1], board, print)
    assert [(step.name, step.subject) for step in steps] == [
        ("focus", "part"),
        ("dark", "cap"),
        ("levels", "card"),
        ("flat", "card"),
        ("flicker", "card"),
        ("scale", board),
        ("shift", board),
        ("polariser", "part"),
        ("bracket", "part"),
    ]


@pytest.mark.parametrize(("name", "message"), [("drak", "step drak"), ("scale", "--square-mm")])
def test_step_that_cannot_run_is_an_error(name, message):
    with pytest.raises(InputError, match=message):
        procedure.select_steps(["dark", name], None, print)


def test_command_stores_revisions_and_changed_camera_settings_invalidate_them(tmp_path, run_unglint):
    path = write_station(tmp_path, DEVICES_TOML, RECIPE_TOML)
    assert "unglint calibrate" in run_unglint("run", path, status=2).stderr
    assert "exposures_us = [" in run_unglint("calibrate", path, "--yes", "--square-mm", 2.5).stdout
    run_unglint("calibrate", path, "dark", "--yes")
    measured = load_calibration(tmp_path / "data/calibration/top.npz").values
    assert (measured.revision, measured.mm_per_px) == (2, pytest.approx(0.1, rel=0.005))
    assert [load_calibration(archive_path).values.revision for archive_path in tmp_path.glob("data/archive/*.npz")] == [
        1
    ]
    write_station(tmp_path, DEVICES_TOML.replace("[rotator]", "gain = 6\n[rotator]"), RECIPE_TOML)
    assert "another camera, format, window or gain" in run_unglint("run", path, status=2).stderr
