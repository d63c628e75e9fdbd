"""An inspector reads its recipe's files during construction, and never during a part."""

import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from testkit import degradation
from unglint.core.errors import InputError
from unglint.files.calibration import Calibration, CalibrationValues
from unglint.files.capture import Capture, save_capture
from unglint.files.images import write_image
from unglint.inference.metadata import BUNDLED_MODEL_PATH
from unglint.inspection.inspector import Inspector
from unglint.inspection.preprocessing import Preprocessor
from unglint.inspection.recipe import ImagingSettings, Recipe
from unglint.kernels.backend import CpuBackend
from unglint.sim import optics

GOOD_SEED = 2
DEFECTIVE_SEED = 1


def create_shot(seed, camera="top", mm_per_px=None, black=optics.BLACK_LEVEL):
    calibration = Calibration(CalibrationValues(mm_per_px=mm_per_px)) if mm_per_px else None
    shot = degradation.generate_shot(seed, partial(degradation.dim_lamp, 1))
    frames = tuple(replace(frame, black=black) for frame in shot.frames)
    return replace(shot, camera=camera, calibration=calibration, frames=frames)


def inspect_shot(inspector, shot):
    return inspector.inspect_capture(Capture((shot,), "simulated"))


def write_recipe_files(directory, reference_format, correction_keys):
    """Write a model, a reference and corrections, and return the recipe values that name them.

    The corrections subtract the black level, so they are for frames with `black=0`.
    """
    directory.mkdir()
    shutil.copy(BUNDLED_MODEL_PATH, directory / "model.onnx")
    shot = create_shot(4, black=0)
    if reference_format == "capture":
        reference_path = directory / "reference"
        save_capture(Capture((shot, replace(shot, camera="side")), "simulated"), reference_path)
    else:
        reference_path = directory / "reference.tiff"
        write_image(reference_path, Preprocessor(ImagingSettings(), CpuBackend()).fuse_shot_linear(shot).image)
    shape = shot.frames[0].pixels.shape
    write_image(directory / "dark_frame.tiff", np.full(shape, optics.BLACK_LEVEL, np.uint8))
    write_image(directory / "flat_field.tiff", np.full(shape, 120, np.uint8))
    response = np.maximum(np.arange(256, dtype=np.float32) - np.float32(optics.BLACK_LEVEL), 0.1)
    write_image(directory / "response.tiff", response[:, None])
    return degradation.RECIPE | {
        "model": directory / "model.onnx",
        "imaging": {key: directory / f"{key}.tiff" for key in correction_keys},
        "locate": {"reference": reference_path},
        "region": [66, 16, 350, 272],  # stays inside the image when it moves with the part
    }


@pytest.mark.parametrize(
    ("reference_format", "correction_keys"), [("image", ["response"]), ("capture", ["dark_frame", "flat_field"])]
)
@pytest.mark.parametrize(
    ("settings", "camera"),
    [
        ({"scale_from_calibration": True}, "top"),
        ({"cameras": {"side": {"scale_from_calibration": True}}}, "side"),
        ({"mm_per_px": 0.1}, "side"),
    ],
    ids=["calibrated scale", "calibrated scale of a listed camera", "unlisted camera"],
)
def test_parts_are_inspected_after_the_recipe_files_are_deleted(
    tmp_path, reference_format, correction_keys, settings, camera
):
    recipe = Recipe.model_validate(write_recipe_files(tmp_path / "files", reference_format, correction_keys) | settings)
    inspector = Inspector(recipe, CpuBackend())
    shutil.rmtree(tmp_path / "files")
    good_result = inspect_shot(inspector, create_shot(GOOD_SEED, camera, mm_per_px=0.1, black=0))
    assert good_result.verdict == "accept", good_result.reason
    defective_result = inspect_shot(inspector, create_shot(DEFECTIVE_SEED, camera, mm_per_px=0.1, black=0))
    assert defective_result.verdict == "reject", defective_result.reason
    assert (defective_result.findings[0].camera, defective_result.findings[0].size.unit) == (camera, "mm")


def test_pipelines_with_common_files_use_the_scale_of_their_shot():
    inspector = Inspector(Recipe.model_validate(degradation.RECIPE | {"scale_from_calibration": True}), CpuBackend())
    lengths_mm = [
        inspect_shot(inspector, create_shot(DEFECTIVE_SEED, mm_per_px=mm_per_px)).findings[0].size.length
        for mm_per_px in (0.1, 0.3, 0.1)
    ]
    assert np.array(lengths_mm) / lengths_mm[0] == pytest.approx([1, 3, 1], rel=1e-4)
    uncalibrated_result = inspect_shot(inspector, create_shot(GOOD_SEED))
    assert uncalibrated_result.verdict == "no_decision"
    assert "scale_from_calibration" in uncalibrated_result.reason


@pytest.mark.parametrize(("camera", "expected_reason"), [("blank", "no edges"), ("absent", "locate.reference")])
def test_camera_without_a_usable_reference_is_never_accepted(tmp_path, camera, expected_reason):
    shot = create_shot(4)
    blank_frames = tuple(replace(frame, pixels=np.zeros_like(frame.pixels)) for frame in shot.frames[:1])
    save_capture(Capture((shot, replace(shot, camera="blank", frames=blank_frames)), "simulated"), tmp_path / "good")
    recipe = Recipe.model_validate(degradation.RECIPE | {"locate": {"reference": tmp_path / "good"}})
    inspector = Inspector(recipe, CpuBackend())
    assert inspect_shot(inspector, create_shot(GOOD_SEED)).verdict == "accept"
    result = inspect_shot(inspector, create_shot(GOOD_SEED, camera))
    assert result.verdict == "no_decision"
    assert expected_reason in result.reason
    with pytest.raises(InputError, match=expected_reason):
        Inspector(recipe, CpuBackend(), cameras=[camera])
