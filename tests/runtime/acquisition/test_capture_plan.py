from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.station_harness import RECIPE_HEADER_TOML, write_station
from unglint.inspection.recipe import Recipe
from unglint.runtime.acquisition.capture_plan import plan_capture_positions
from unglint.runtime.acquisition.cycle_time import predict_cycle_time
from unglint.runtime.config import load_config


@given(
    views=st.lists(st.integers(0, 359), unique=True, min_size=1, max_size=6),
    angles=st.lists(st.integers(0, 179), unique=True, min_size=3, max_size=6),
    table_deg=st.floats(0, 1e6),
    rotator_deg=st.floats(0, 1e6),
)
def test_every_frame_is_planned_once_and_no_axis_reverses(views, angles, table_deg, rotator_deg):
    recipe = Recipe(capture={"views_deg": views, "angles_deg": angles, "exposures_us": [100, 400]})
    positions = plan_capture_positions(recipe, ["top"], table_deg, rotator_deg)
    planned_requests = [
        (position, requests["top"])
        for position in positions
        for step in position.lighting_steps
        for requests in step.request_groups
    ]
    expected = [
        (view, angle, exposure_s) for view in range(len(views)) for angle in angles for exposure_s in (1e-4, 4e-4)
    ]
    assert sorted((request.view, request.angle_deg, request.exposure_s) for _, request in planned_requests) == sorted(
        expected
    )
    assert all(position.rotator_deg % 180 == request.angle_deg for position, request in planned_requests)
    for initial_deg, targets_deg in (
        (rotator_deg, [position.rotator_deg for position in positions]),
        (table_deg, [position.turntable_deg for position in positions]),
    ):
        path_deg = [initial_deg, *(target_deg for target_deg in targets_deg if target_deg is not None)]
        assert all(end_deg >= start_deg - 0.25 for start_deg, end_deg in pairwise(path_deg))
    assert positions[-1].rotator_deg - rotator_deg < 180 * len(views)


def test_cameras_under_the_same_lamps_expose_together_and_only_those_behind_the_rotator_sweep():
    cameras = {"top": {}, "left": {"polariser": False}, "right": {"polariser": False, "lamps": ["side"]}}
    recipe = Recipe(capture={"angles_deg": [0, 60, 120], "exposures_us": [100]}, cameras=cameras)
    plan = [
        [(step.lamps, *map(list, step.request_groups)) for step in position.lighting_steps]
        for position in plan_capture_positions(recipe, cameras, 0, 0)
    ]
    assert plan == [[((), ["top", "left"]), (("side",), ["right"])], [((), ["top"])], [((), ["top"])]]


def test_turntable_returns_only_if_the_recipe_needs_a_fixed_load_angle():
    capture = {"views_deg": [0, 120, 240]}
    zones = [{"name": "seal", "area": [0, 0, 9, 9], "views": [1]}]
    assert plan_capture_positions(Recipe(capture=capture), ["top"], 0, 0)[-1].turntable_deg == 240
    assert plan_capture_positions(Recipe(capture=capture, zones=zones), ["top"], 0, 0)[-1].turntable_deg == 360


def test_predicted_cycle_time_is_itemised_and_compared_with_the_takt(tmp_path, run_unglint):
    devices = """[cameras.top]\ndriver = "basler"\nserial = 1\ntransport = "gige"\npixel_format = "Mono12p"
        window = [0, 0, 2300, 2000]\n[rotator]\ndriver = "standa"\nport = "x"\nsettle_ms = 0"""
    capture = {"angles_deg": [0, 45, 90, 135], "exposures_us": [5000]}
    path = write_station(
        tmp_path,
        devices,
        f"takt_s = 10\n{RECIPE_HEADER_TOML}[capture]\nangles_deg = [0, 45, 90, 135]\nexposures_us = [5000]",
    )
    expected = {"rotator": 135 / 6.25, "exposure": 0.02, "transfer": 4 * 6.9 / 115, "turntable": 0, "lamps": 0}
    assert predict_cycle_time(load_config(path), Recipe(capture=capture)) == pytest.approx(expected)
    output = run_unglint("cycle", path).stdout
    assert "21.86 s" in output and "exceeds the line's takt of 10 s" in output
