import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unglint
from testkit import real_captures
from testkit.real_captures import load_capture
from unglint import CaptureError
from unglint.kernels.consistency import ExposureMismatchError


def assert_frames_unchanged(frames, *args, **options):
    assert all(a is b for a, b in zip(unglint.check_frames(frames, *args, **options), frames, strict=True))


def move_frame(frame, x, y, turn_deg=0):
    matrix = cv2.getRotationMatrix2D((frame.shape[1] / 2, frame.shape[0] / 2), turn_deg, 1)
    matrix[:, 2] += x, y
    return cv2.warpAffine(frame, matrix, frame.shape[1::-1], borderMode=cv2.BORDER_REFLECT)


def test_valid_real_captures_are_neither_rejected_nor_resampled(data_directory):
    assert_frames_unchanged(*load_capture(real_captures.list_knife_capture(data_directory)))
    for name in ("camera", "carps"):
        assert_frames_unchanged(
            [plane.copy() for plane in real_captures.read_mosaic_planes(data_directory, name)],
            real_captures.SQUARE_ANGLES_DEG,
        )
    frames, angles_deg, exposures_s = load_capture(real_captures.list_window_capture(data_directory))
    assert_frames_unchanged(frames, angles_deg, exposures_s)
    assert_frames_unchanged(frames, angles_deg, exposures_s, cell=2, polarised_lamp=True)
    for index in range(4):
        assert_frames_unchanged(frames[4 * index : 4 * index + 4], real_captures.SQUARE_ANGLES_DEG)
        assert_frames_unchanged(frames[index::4], None, exposures_s[index::4])


@pytest.mark.parametrize("frame_slice", [np.s_[:], np.s_[::2], np.s_[1::3], np.s_[4:9], np.s_[8:]], ids=str)
def test_film_grain_is_not_detected_as_motion(data_directory, frame_slice):
    frames, _, exposures_s = load_capture(real_captures.list_memorial_capture(data_directory))
    frames = frames[frame_slice]
    exposures_s = exposures_s[frame_slice]
    assert_frames_unchanged(frames, None, exposures_s, response=unglint.recover_response(frames, exposures_s))


def test_exposure_mismatch_error_names_the_mislabelled_frame(data_directory):
    frames, angles_deg, exposures_s = load_capture(real_captures.list_window_capture(data_directory))
    frames[8] = unglint.read_image(data_directory / "hdr/window-polar/MISLABELLED_110199_0.png")
    exposures_s[8] = 0.110199
    with pytest.raises(ExposureMismatchError, match=r"^frame 8 is 0\.5\d times as bright"):
        unglint.check_frames(frames, angles_deg, exposures_s)


@pytest.mark.parametrize("list_capture", [real_captures.list_knife_capture, real_captures.list_window_capture])
@pytest.mark.parametrize("motion", [(0, 8), (30, 10), (-150, 60), (0, 0, 2)], ids=str)
def test_moved_real_frame_is_rejected(data_directory, list_capture, motion):
    frames, angles_deg, exposures_s = load_capture(list_capture(data_directory))
    frames[-1] = move_frame(frames[-1], *motion)
    with pytest.raises(CaptureError, match="moved"):
        unglint.check_frames(frames, angles_deg, exposures_s)


def test_misordered_angles_violate_malus_law(data_directory):
    frames = load_capture(real_captures.list_window_capture(data_directory))[0][8:12]
    with pytest.raises(CaptureError, match="Malus"):
        unglint.check_frames(frames, [0, 90, 45, 135])


def create_surface(seed, shape=(300, 400)):
    return 1 + 0.5 * cv2.GaussianBlur(np.random.default_rng(seed).standard_normal(shape), (0, 0), 1.5)


def simulate_exposure(intensity, seed):
    return np.clip(np.random.default_rng(seed).poisson(intensity * 40) / 40, 0, 255).astype(np.uint8)


@settings(max_examples=20)
@given(st.integers(0, 1000), st.floats(-2.6, 2.6), st.floats(-2.6, 2.6), st.integers(0, 2))
def test_small_shift_is_corrected(seed, x, y, moved_index):
    intensity = 30 * create_surface(seed)
    exposures_s = [1, 2, 4]
    scenes = [intensity] * 3
    scenes[moved_index] = move_frame(intensity, x, y)
    frames = [simulate_exposure(scene * exposures_s[index], index) for index, scene in enumerate(scenes)]
    registered = unglint.check_frames(frames, None, exposures_s)[moved_index] / exposures_s[moved_index]
    interior = np.s_[8:-8, 8:-8]
    expected = np.float32(intensity[interior])
    actual = np.float32(registered[interior])
    _, residual = cv2.findTransformECC(expected, actual, np.eye(2, 3, dtype=np.float32), cv2.MOTION_TRANSLATION)
    residual_px = residual[:, 2]
    assert np.hypot(*residual_px) < (0.4 if np.hypot(x, y) > 1.2 else 1.2)


def test_part_moving_against_a_stationary_background_is_rejected():
    first = 60 * create_surface(1)
    second = first.copy()
    part = 60 * create_surface(2, (160, 200))
    first[60:220, 100:300] = part
    second[60:220, 106:306] = part
    with pytest.raises(CaptureError, match="moved"):
        unglint.check_frames([simulate_exposure(first, 0), simulate_exposure(2 * second, 1)], None, [1, 2])


def test_registration_preserves_mosaic_pattern_and_clipping():
    pattern = np.tile([[1, 0.6], [0.6, 0.2]], (150, 200))
    intensity = 40 * cv2.resize(create_surface(0, (150, 200)), (400, 300))
    intensity[100:110, 100:110] = 2000
    frames = [
        simulate_exposure(move_frame(intensity, 3 if exposure_s == 2 else 0, 0) * pattern * exposure_s, exposure_s)
        for exposure_s in (1, 2, 3)
    ]
    registered = unglint.check_frames(frames, None, [1, 2, 3], cell=2)[1]
    assert (registered[100:110, 100:110] >= 252).all()
    assert np.median(np.abs(registered / (2 * intensity * pattern) - 1)) < 0.04


@pytest.mark.parametrize("jpeg", [False, True])
def test_correlated_colour_camera_noise_is_not_detected_as_motion(jpeg):
    frames = [
        cv2.cvtColor(simulate_exposure(np.full((400, 500), 50.0 * exposure_s), exposure_s), cv2.COLOR_BayerBG2RGB)
        for exposure_s in (1, 2, 4)
    ]
    if jpeg:
        frames = [cv2.imdecode(cv2.imencode(".jpg", frame)[1], cv2.IMREAD_COLOR) for frame in frames]
    assert_frames_unchanged(frames, None, [1, 2, 4])


@pytest.mark.parametrize("cell", [1, 2])
@pytest.mark.parametrize("knurl_px", [5, 8, 23])
def test_stationary_knurled_part_with_clipped_glare_is_unchanged(cell, knurl_px):
    y, x = np.indices((700, 900))
    knurl = 1 + 0.05 * np.sin(2 * np.pi * (x + y) / knurl_px) * np.sin(2 * np.pi * (x - y) / knurl_px)
    glare = 150 * np.exp(-0.5 * ((x % 170 - 85) / 20) ** 2)
    if cell > 1:
        glare *= np.tile([[1, 0.5], [0.5, 0]], (350, 450))
    frames = [simulate_exposure((8 * knurl + glare) * exposure_s, exposure_s) for exposure_s in (1, 4, 16)]
    assert_frames_unchanged(frames, None, [1, 4, 16], cell=cell)


def test_stuck_polariser_is_detected_only_with_a_polarised_lamp():
    frames = [simulate_exposure(10 * create_surface(0), seed) for seed in range(4)]
    assert_frames_unchanged(frames, real_captures.SQUARE_ANGLES_DEG)
    with pytest.raises(CaptureError, match="does not change with the polariser"):
        unglint.check_frames(frames, real_captures.SQUARE_ANGLES_DEG, polarised_lamp=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (71, 73), (200, 200, 3)])
@pytest.mark.parametrize("fill", [0, 100, 255, np.nan])
def test_blank_and_tiny_frames_pass_without_warnings(shape, fill):
    frames = list(np.full((4, *shape), fill, np.float32))
    assert_frames_unchanged(frames, real_captures.SQUARE_ANGLES_DEG, white=255)
    for frame in frames:
        frame[0, 0] = 50
    assert_frames_unchanged(frames, real_captures.SQUARE_ANGLES_DEG, white=255)
