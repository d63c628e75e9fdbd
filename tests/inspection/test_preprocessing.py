"""Preprocessing and capture validation, through the complete path from frames to a verdict."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest

import unglint
from testkit import degradation
from unglint.files.capture import Capture, Frame, Shot, save_capture
from unglint.inference import valid_range
from unglint.inference.metadata import BUNDLED_MODEL_PATH
from unglint.inspection.inspector import Inspector
from unglint.inspection.preprocessing import Preprocessor
from unglint.inspection.recipe import ImagingSettings, Recipe
from unglint.kernels.backend import CpuBackend
from unglint.sim import optics
from unglint.sim.part import SimulatedDefect, generate_part

ANGLES_DEG = (0, 45, 90, 135)
EXPOSURES_S = (500e-6, 2000e-6, 8000e-6)
GOOD_PART = replace(generate_part(2, defect_count=0), offset_px=(0.0, 0.0), illumination_gain=1.0)
PITTED_PART = replace(GOOD_PART, defects=(SimulatedDefect("pit", -20, 130, 14, 0.5, False, 1),))
PIT_CENTRE_PX = np.array([208 + 180 * np.sin(np.radians(-20)), 144.5])
EXTINCTION_DEG = (
    np.degrees(np.arctan2(*optics.compute_reflected_stokes(np.radians(GOOD_PART.glare_deg), optics.Lamp())[:0:-1])) / 2
    + 90
)


@pytest.fixture(scope="module")
def detector():
    return unglint.Detector(BUNDLED_MODEL_PATH)


@pytest.fixture
def inspect_part(detector):
    def inspect_shots(*shots, model=detector, **settings):
        recipe = Recipe.model_validate(degradation.RECIPE | settings)
        inspector = Inspector(recipe, CpuBackend(), loaded_detectors={recipe.model: model})
        return inspector.inspect_capture(Capture(shots, "simulated"))

    return inspect_shots


def create_shot(
    scene,
    angles=ANGLES_DEG,
    exposures=EXPOSURES_S,
    view=0,
    distort=lambda angle_deg, exposure_s: (angle_deg, exposure_s),
):
    """Render a part, a Stokes image, or a list with one per angle. `distort` gives the actual angle and exposure."""
    rng = np.random.default_rng(view)
    frames = []
    for angle_deg, source in zip(angles, scene if isinstance(scene, list) else [scene] * len(angles), strict=True):
        stokes = source if isinstance(source, np.ndarray) else optics.render_stokes(source, 0)
        for exposure_s in exposures:
            actual_angle_deg, actual_exposure_s = distort(angle_deg, exposure_s)
            pixels = optics.expose_frame(optics.apply_polariser(stokes, actual_angle_deg), actual_exposure_s, rng)
            frames.append(Frame(pixels, optics.WHITE_LEVEL, optics.BLACK_LEVEL, angle_deg, exposure_s))
    return Shot(view, "top", tuple(frames))


def translate_part(part, x, y):
    return replace(part, offset_px=(float(x), float(y)))


def get_defect_centre(result):
    return np.reshape(result.findings[0].defect.box, (2, 2)).mean(axis=0)


def assert_no_decision(result, *fragments):
    assert result.verdict == "no_decision", result.reason
    assert all(fragment in result.reason for fragment in fragments), result.reason


def test_valid_capture_gets_its_true_verdict(inspect_part):
    assert inspect_part(create_shot(GOOD_PART)).verdict == "accept"
    np.testing.assert_allclose(get_defect_centre(inspect_part(create_shot(PITTED_PART))), PIT_CENTRE_PX, atol=2)


@pytest.mark.parametrize("faulty_request", [(0, 2000e-6), (45, 500e-6), (135, 8000e-6)])
@pytest.mark.parametrize("factor", [0.6, 1.6])
def test_frame_whose_brightness_contradicts_its_exposure_is_named(inspect_part, faulty_request, factor):
    result = inspect_part(
        create_shot(
            GOOD_PART, distort=lambda *request: (request[0], request[1] * (factor if request == faulty_request else 1))
        )
    )
    assert_no_decision(
        result, f"the frame at {faulty_request[0]} deg and {faulty_request[1] * 1e6:g} us is", "times as bright"
    )


@pytest.mark.parametrize("stuck_angle_deg", [0, 45, 90])
def test_polariser_that_did_not_turn_gives_no_decision(inspect_part, stuck_angle_deg):
    assert_no_decision(
        inspect_part(
            create_shot(GOOD_PART, distort=lambda angle_deg, exposure_s: (min(angle_deg, stuck_angle_deg), exposure_s))
        ),
        "turns",
    )


def test_lamp_that_dims_between_angles_gives_no_decision(inspect_part):
    result = inspect_part(
        create_shot(
            GOOD_PART, distort=lambda angle_deg, exposure_s: (angle_deg, exposure_s * (0.5 if angle_deg == 90 else 1))
        )
    )
    assert_no_decision(result, "Malus")


@pytest.mark.parametrize("shift", [(2, 0), (-1.5, 2.5)])
@pytest.mark.parametrize("shifted_angle_count", [1, 2])
def test_small_shift_is_corrected_by_registration(inspect_part, shift, shifted_angle_count):
    def create_scenes(part):
        return [part] * (4 - shifted_angle_count) + [translate_part(part, *shift)] * shifted_angle_count

    assert inspect_part(create_shot(create_scenes(GOOD_PART))).verdict == "accept"
    np.testing.assert_allclose(
        get_defect_centre(inspect_part(create_shot(create_scenes(PITTED_PART)))), PIT_CENTRE_PX, atol=3
    )


@pytest.mark.parametrize("shift", [(7, 0), (0, 9), (25, 0), (-60, 40)])
def test_part_that_moved_gives_no_decision(inspect_part, shift):
    assert_no_decision(
        inspect_part(create_shot([GOOD_PART] * 2 + [translate_part(GOOD_PART, *shift)] * 2)), "the part moved"
    )


@pytest.mark.parametrize("slip_deg", [2, 10, 90])
def test_cylinder_that_rotates_without_changing_its_outline_gives_no_decision(inspect_part, slip_deg):
    assert_no_decision(
        inspect_part(create_shot([GOOD_PART] * 2 + [optics.render_stokes(GOOD_PART, slip_deg)] * 2)), "the part moved"
    )


@pytest.mark.parametrize(
    ("degrade", "levels"),
    [
        (degradation.apply_defocus, (0.4, 0.6, 0.8, 2)),
        (degradation.apply_oil_film, (0.1, 0.2, 0.3, 0.4, 0.8)),
        (degradation.dim_lamp, (0.8, 0.5, 0.1)),
    ],
    ids=["defocus", "oil", "lamp"],
)
def test_failing_lens_or_lamp_gives_no_decision_and_not_an_accept(inspect_part, degrade, levels):
    no_degradation = partial(degradation.dim_lamp, 1)
    rejected_seeds = [
        seed
        for seed in range(1, 12, 2)
        if inspect_part(degradation.generate_shot(seed, no_degradation)).verdict == "reject"
    ]
    assert len(rejected_seeds) == 6
    for level in levels:
        verdicts = {
            inspect_part(degradation.generate_shot(seed, partial(degrade, level))).verdict.value
            for seed in rejected_seeds
        }
        assert "accept" not in verdicts
    assert verdicts == {"no_decision"}


@pytest.mark.parametrize(
    "mark", [np.s_[120:150, 140], np.s_[120, 120:150], np.s_[60:200, 130:132], np.s_[90:130, 110:150]]
)
def test_black_mark_outside_the_training_distribution_is_not_accepted(inspect_part, mark):
    stokes = optics.render_stokes(GOOD_PART, 0)
    stokes[(slice(None), *mark)] = 0
    assert inspect_part(create_shot(stokes)).verdict != "accept"


def test_crossed_polariser_bracket_is_judged_without_a_rotator(inspect_part):
    capture = {"angles_deg": [EXTINCTION_DEG], "exposures_us": [2000, 8000]}
    results = [
        inspect_part(create_shot(part, [EXTINCTION_DEG], EXPOSURES_S[1:]), capture=capture)
        for part in (GOOD_PART, PITTED_PART)
    ]
    assert [result.verdict for result in results] == ["accept", "reject"]


def test_model_trained_on_dark_images_accepts_a_dark_shot_but_not_a_dimmer_shot(inspect_part):
    def create_dark_shot(seed, lamp=1.0):
        stokes = optics.render_stokes(replace(GOOD_PART, seed=seed), 0, optics.Lamp(lamp))
        return create_shot(stokes, [EXTINCTION_DEG], [1500e-6], view=seed)

    model = unglint.Detector(BUNDLED_MODEL_PATH)
    preprocessor = Preprocessor(ImagingSettings(), CpuBackend())
    original = model.metadata.encoding
    encoding = original.model_copy(update={"white": original.white * 1500e-6, "knee": original.knee * 1500e-6})
    image_metrics = [
        valid_range.measure_image_metrics(preprocessor.fuse_shot_linear(create_dark_shot(seed)).image, encoding, 1)
        for seed in range(1, 6)
    ]
    changes = {"encoding": encoding, "valid_range": valid_range.fit_valid_range(image_metrics), "threshold": 0.6}
    model.metadata = model.metadata.model_copy(update=changes)
    assert np.median(create_dark_shot(0).frames[0].pixels) < 30
    assert inspect_part(create_dark_shot(0), model=model, capture={}).verdict == "accept"
    assert_no_decision(inspect_part(create_dark_shot(0, lamp=0.3), model=model, capture={}), "too dark")


def test_glare_that_saturates_every_exposure_is_a_blind_patch(inspect_part):
    stokes = optics.render_stokes(GOOD_PART, 0)
    stokes[0, 100:114, 100:114] *= 100
    assert_no_decision(inspect_part(create_shot(stokes), min_score=0.9999), "blind patch")


@pytest.fixture(scope="module", params=["image", "capture"])
def locate_settings(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("reference") / "good.tiff"
    reference_shot = create_shot(replace(generate_part(40), offset_px=(0.0, 0.0)))
    if request.param == "image":
        unglint.write_image(path, Preprocessor(ImagingSettings(), CpuBackend()).fuse_shot_linear(reference_shot).image)
    else:
        save_capture(Capture((reference_shot,), "simulated"), path := path.with_suffix(""))
    return {"reference": path}


def test_zones_and_the_region_move_with_the_part(inspect_part, locate_settings):
    box = np.r_[PIT_CENTRE_PX - 5, PIT_CENTRE_PX + 5].tolist()
    settings = {"region": [130, 20, 300, 268], "zones": [{"name": "seal", "area": box}]}
    shifted_shot = create_shot(translate_part(PITTED_PART, -26, 9))
    assert inspect_part(shifted_shot, **settings).verdict != "reject"
    result = inspect_part(shifted_shot, locate=locate_settings, **settings)
    assert result.verdict == "reject"
    assert result.findings[0].zones == {"seal"}
    assert (
        inspect_part(create_shot(translate_part(GOOD_PART, -26, 9)), locate=locate_settings, **settings).verdict
        == "accept"
    )


def render_scaled_part(part, scale_x, scale_y):
    matrix = np.array([[scale_x, 0, 208 * (1 - scale_x)], [0, scale_y, 144 * (1 - scale_y)]])
    planes = optics.render_stokes(part, 0)
    return np.array([cv2.warpAffine(plane, matrix, (416, 288), borderMode=cv2.BORDER_REPLICATE) for plane in planes])


@pytest.mark.parametrize(
    ("scene", "expected_reason"),
    [
        (None, "missing"),
        (translate_part(GOOD_PART, 60, 0), "cropped"),
        (translate_part(GOOD_PART, 0, -40), "cropped"),
        (render_scaled_part(GOOD_PART, 0.94, 1), "wrong"),
        (render_scaled_part(GOOD_PART, 1, 0.9), "wrong"),
    ],
    ids=["missing", "cropped at the side", "cropped at the top", "thinner", "shorter"],
)
def test_missing_cropped_or_wrong_part_gives_no_decision(inspect_part, locate_settings, scene, expected_reason):
    assert_no_decision(
        inspect_part(create_shot(scene), locate=locate_settings, imaging={}, region=None), expected_reason
    )


def create_tiles(part, corners):
    stokes = optics.render_stokes(part, 0)
    return [create_shot(stokes[:, y : y + 280, x : x + 240], view=view) for view, (x, y) in enumerate(corners)]


STITCH_SETTINGS = {
    "capture": degradation.RECIPE["capture"] | {"views_deg": [0, 1, 2]},
    "region": [66, 10, 350, 270],
    "imaging": {},
}


@pytest.mark.parametrize("offset_y_px", [0, 4])
def test_defect_in_overlapping_tiles_is_detected_once(inspect_part, offset_y_px):
    corners = [(0, 0), (88, offset_y_px), (176, 2 * offset_y_px)]
    settings = STITCH_SETTINGS | {"stitch": {"positions_px": corners}}
    assert inspect_part(*create_tiles(GOOD_PART, corners), **settings).verdict == "accept"
    result = inspect_part(*create_tiles(PITTED_PART, corners), **settings)
    assert len(result.findings) == 1
    np.testing.assert_allclose(get_defect_centre(result), PIT_CENTRE_PX, atol=2)


def test_swapped_or_missing_tiles_give_no_decision(inspect_part):
    corners = [(0, 0), (88, 0), (176, 0)]
    settings = STITCH_SETTINGS | {"stitch": {"positions_px": corners}}
    assert_no_decision(
        inspect_part(*create_tiles(GOOD_PART, [corners[0], corners[2], corners[1]]), **settings), "nominal place"
    )
    assert_no_decision(inspect_part(*create_tiles(GOOD_PART, corners)[:2], **settings))


def test_gap_between_tiles_gives_no_decision(inspect_part):
    stokes = optics.render_stokes(GOOD_PART, 0)
    halves = [create_shot(stokes[:, :, x : x + 205], view=view) for view, x in enumerate((0, 211))]
    capture = degradation.RECIPE["capture"] | {"views_deg": [0, 1]}
    for region in (STITCH_SETTINGS["region"], None):
        stitch = {"positions_px": [(0, 0), (211, 0)]}
        assert_no_decision(inspect_part(*halves, capture=capture, imaging={}, region=region, stitch=stitch))


@pytest.mark.parametrize(
    "imaging",
    [
        {"representation": "normalised"},
        {"representation": "reinhard"},
        {"representation": "ward"},
        {"representation": "best_exposure"},
        {"representation": "three_exposures"},
        {"steps": ["stretch", "median", "sharpen"]},
        {"threshold_k": 3},
        {"exposure_ratio": 2},
        {"polarisation_channels": True},
        {"polarisation_channels": True, "representation": "three_exposures", "steps": ["median"]},
    ],
    ids=str,
)
def test_imaging_setting_changes_the_model_input_and_requires_a_matching_model(inspect_part, imaging):
    def preprocess_shot(settings):
        preprocessor = Preprocessor(ImagingSettings(**settings), CpuBackend())
        return preprocessor.apply_tone_mapping(preprocessor.fuse_shot_linear(create_shot(PITTED_PART)))

    result = preprocess_shot(imaging)
    default_image = preprocess_shot({}).image
    channel_count = 3 if "three_exposures" in imaging.values() else 1
    if "polarisation_channels" in imaging:
        channel_count += 3
    assert np.atleast_3d(result.image).shape == (288, 416, channel_count)
    assert np.isfinite(result.image).all() and not np.array_equal(result.image, default_image)
    x, y = PIT_CENTRE_PX.astype(int)
    assert (
        result.intensity[y - 2 : y + 2, x - 2 : x + 2].mean()
        < 0.8 * result.intensity[y + 20 : y + 24, x - 2 : x + 2].mean()
    )
    with pytest.raises(unglint.InputError, match="was trained on log"):
        inspect_part(imaging=imaging)


def test_polarisation_channels_show_the_glare():
    image = (
        Preprocessor(ImagingSettings(polarisation_channels=True), CpuBackend())
        .fuse_shot_linear(create_shot(GOOD_PART))
        .image
    )
    s0, s1, s2 = optics.render_stokes(GOOD_PART, 0)
    expected = np.dstack([np.hypot(s1, s2) / s0, (s1 / s0 + 1) / 2, (s2 / s0 + 1) / 2])
    assert np.abs(image[..., 1:] - expected)[20:-20, 40:-40].mean() < 0.02


def test_enhancement_steps_run_before_the_detector(inspect_part, monkeypatch):
    stokes = optics.render_stokes(GOOD_PART, 0)
    model_inputs = []
    stokes[:, 120:150, 140] = 0  # a dead segment of a column, which a median removes
    model = unglint.Detector(BUNDLED_MODEL_PATH)
    encoding = model.metadata.encoding.model_copy(update={"imaging": "log+median"})
    predict_defects = model.predict_defects
    model.metadata = model.metadata.model_copy(update={"encoding": encoding, "valid_range": {}})
    monkeypatch.setattr(
        model,
        "predict_defects",
        lambda image, *rest: model_inputs.append(image.copy()) or predict_defects(image, *rest),
    )
    assert inspect_part(create_shot(stokes)).verdict != "accept"
    assert inspect_part(create_shot(stokes), model=model, imaging={"steps": ["median"]}).verdict == "accept"
    np.testing.assert_allclose(model_inputs[0][120:150, 140], model_inputs[0][120:150, 143], rtol=0.15)


def test_dark_frame_and_flat_field_correct_hot_pixels_and_shading(inspect_part, tmp_path):
    shading = np.linspace(0.6, 1.4, 416, dtype=np.float32) * np.ones((288, 1), np.float32)
    shading[140:150, 100:110] *= 0.6  # dust
    hot_pixels = np.zeros((288, 416), np.uint8)
    hot_pixels[60:70, 120:130] = 20
    degraded_shot = create_shot(optics.render_stokes(GOOD_PART, 0) * shading)
    degraded_shot = replace(
        degraded_shot,
        frames=tuple(replace(frame, pixels=cv2.add(frame.pixels, hot_pixels)) for frame in degraded_shot.frames),
    )
    unglint.write_image(dark := tmp_path / "dark.png", np.dstack([hot_pixels + 2] * 3))
    unglint.write_image(flat := tmp_path / "flat.tiff", 120 * shading + hot_pixels + 2)
    assert inspect_part(degraded_shot).verdict != "accept"
    assert inspect_part(degraded_shot, imaging={"dark_frame": dark, "flat_field": flat}).verdict == "accept"


def test_mosaic_sensor_needs_no_rotator(inspect_part):
    def create_mosaic_shot(part):
        frames = create_shot(part, (90, 45, 135, 0)).frames
        y, x = np.indices(frames[0].pixels.shape) % 2
        raw = [np.choose(2 * y + x, [frame.pixels for frame in frames[index::3]]) for index in range(3)]
        return Shot(0, "top", tuple(replace(frames[i], pixels=raw[i], angle_deg=None) for i in range(3)), mosaic=True)

    capture = {"exposures_us": optics.EXPOSURES_US}
    assert [inspect_part(create_mosaic_shot(part), capture=capture).verdict for part in (GOOD_PART, PITTED_PART)] == [
        "accept",
        "reject",
    ]
