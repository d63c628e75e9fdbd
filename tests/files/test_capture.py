import json

import numpy as np
import pytest

from unglint.core.errors import InputError
from unglint.files.calibration import Calibration, CalibrationValues
from unglint.files.capture import Capture, Frame, Shot, load_capture, save_capture
from unglint.files.images import write_image

MANIFEST_V1 = """{"format_version": 1, "origin": "camera", "shots": [{"view": 2, "camera": "side", "mosaic": true,
"bayer": null, "calibration": null,
"frames": [{"file": "frames/a.tiff", "white": 4000, "black": 8, "angle_deg": null, "exposure_s": 0.001}]}]}"""


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_stored_capture_round_trips_exactly_with_its_calibration(tmp_path, dtype):
    pixels = np.random.default_rng(0).uniform(0, 255, (2, 9, 7)).astype(dtype)
    calibration = Calibration(CalibrationValues(revision=3, mm_per_px=0.1), dark=np.ones((9, 7), np.float32))
    frames = tuple(Frame(plane, 250, 2, 45.01, 1 / 3000) for plane in pixels)
    save_capture(Capture((Shot(1, "côté", frames, False, "RGGB", calibration),), "simulated"), tmp_path / "a")
    (shot,) = load_capture((tmp_path / "a").rename(tmp_path / "moved")).shots
    assert (shot.view, shot.camera, shot.bayer, shot.calibration.sha256) == (1, "côté", "RGGB", calibration.sha256)
    for frame, expected in zip(shot.frames, pixels, strict=True):
        assert (frame.white, frame.black, frame.angle_deg, frame.exposure_s) == (250, 2, 45.01, 1 / 3000)
        np.testing.assert_array_equal(frame.pixels, expected, strict=True)


def test_version_1_opens_and_newer_versions_and_path_traversal_are_refused(tmp_path):
    write_image(tmp_path / "frames" / "a.tiff", np.full((4, 4), 9, np.uint16))
    (manifest := tmp_path / "capture.json").write_text(MANIFEST_V1)
    (shot,) = load_capture(tmp_path).shots
    assert (shot.name, shot.mosaic, shot.frames[0].white, shot.frames[0].pixels[0, 0]) == ("view2_side", True, 4000, 9)
    for old, new, message in ((': 1, "origin', ': 2, "origin', "Upgrade"), ("frames/a", "frames/../a", "file")):
        manifest.write_text(MANIFEST_V1.replace(old, new))
        with pytest.raises(InputError, match=message):
            load_capture(tmp_path)


def test_written_manifest_has_the_version_1_keys(tmp_path):
    frame = Frame(np.zeros((4, 4), np.uint16), 4000, 8, None, 0.001)
    save_capture(Capture((Shot(2, "side", (frame,), True),), "camera"), tmp_path / "a")
    expected = json.loads(MANIFEST_V1.replace("a.tiff", "view2_side_00.tiff"))
    assert json.loads((tmp_path / "a/capture.json").read_text()) == expected
