import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unglint
from unglint import CaptureError

OUTLINE = np.array([[200, 150], [600, 150], [600, 260], [330, 260], [330, 450], [200, 450]], float)


def render_plate(x=0.0, y=0.0, turn_deg=0.0, lamp_gain=1.0, holes=((260, 210), (540, 205), (265, 400))):
    """Return an image of an L-shaped plate on a dark fixture, and the plate's corner positions."""
    image = np.full((600, 800), 20, np.float32)
    cv2.fillPoly(image, [OUTLINE.astype(np.int32)], 160)
    for hole in holes:
        cv2.circle(image, hole, 28, 20, -1)
    matrix = cv2.getRotationMatrix2D((400, 300), turn_deg, 1) + np.array([[0, 0, x], [0, 0, y]])
    image = cv2.warpAffine(image, matrix, (800, 600), borderValue=20) * lamp_gain
    return image + np.random.default_rng(0).normal(0, 1.5, image.shape), cv2.transform(OUTLINE[None], matrix)[0]


@pytest.fixture(scope="module")
def plate_reference():
    return unglint.Reference(render_plate()[0])


@settings(max_examples=20)
@given(st.floats(-120, 120), st.floats(-90, 90), st.floats(-9, 9), st.floats(0.5, 2))
def test_part_is_located_within_one_pixel_at_any_lamp_brightness(plate_reference, x, y, turn_deg, lamp_gain):
    image, corners = render_plate(x, y, turn_deg, lamp_gain)
    np.testing.assert_allclose(
        plate_reference.find(image).transform_reference_points(OUTLINE + 0.5) - 0.5, corners, atol=1
    )


def test_large_rotation_is_located_only_within_max_turn_deg(plate_reference):
    image, corners = render_plate(10, 5, 127)
    np.testing.assert_allclose(
        plate_reference.find(image, max_turn_deg=180).transform_reference_points(OUTLINE), corners, atol=2
    )
    with pytest.raises(CaptureError):
        plate_reference.find(image)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (render_plate(2000)[0], "missing"),
        (np.zeros((600, 800)), "missing"),
        (render_plate(-230)[0], "cropped"),
        (render_plate()[0][:, ::-1], "wrong"),
        (render_plate(holes=())[0], "wrong"),
        (render_plate(turn_deg=12)[0], "turned"),
        (render_plate()[0][:300], "Capture a new reference"),
    ],
    ids=["empty", "black", "cropped", "mirrored", "undrilled", "turned", "another size"],
)
def test_missing_cropped_rotated_or_wrong_part_is_rejected(plate_reference, image, message):
    with pytest.raises(CaptureError, match=message):
        plate_reference.find(image)


def test_real_part_is_located_under_different_glare(data_directory):
    reference_image, image = (
        unglint.read_image(data_directory / f"polar/knife/NIR_filtre_nir_{angle}_aligned.tif")[16:-16, 16:-16]
        for angle in (0, 90)
    )
    matrix = cv2.getRotationMatrix2D((500, 370), 1.5, 1) + np.array([[0, 0, 9], [0, 0, 6]])
    pose = unglint.Reference(reference_image).find(
        cv2.warpAffine(image, matrix, image.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    )
    points = np.array([[100.0, 100], [900, 600]])
    np.testing.assert_allclose(pose.transform_reference_points(points), cv2.transform(points[None], matrix)[0], atol=2)
