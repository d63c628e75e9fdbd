from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unglint
from testkit import real_captures, reference_fusion
from testkit.real_captures import SQUARE_ANGLES_DEG
from unglint import InputError

seeds = st.integers(0, 2**32 - 1)
sizes = st.tuples(st.integers(1, 23), st.integers(1, 301))
dtypes = st.sampled_from([np.uint8, np.uint16, np.float32])


def generate_spread_angles(rng, count):
    """Return roughly evenly spaced angles, with a random offset and in random order."""
    angles_deg = rng.uniform(0, 180) + (np.arange(count) + rng.uniform(-0.15, 0.15, count)) * 180 / count
    return rng.permutation(angles_deg + 180 * rng.integers(-1, 2, count))


def generate_scene(rng, shape, diffuse_range=(0.1, 0.3), glare=0.5):
    """Return the intensity at extinction and the Stokes vector, as fractions of white."""
    diffuse = rng.uniform(*diffuse_range, shape)
    polarised = rng.uniform(0, glare, shape)
    doubled_rad = rng.uniform(0, 7, shape)
    return diffuse, np.array(
        [2 * diffuse + polarised, polarised * np.cos(doubled_rad), polarised * np.sin(doubled_rad)]
    )


def simulate_frames(stokes, angles_deg, exposures_s, dtype, black=0.0):
    """Return the frames and the white level of an ideal sensor."""
    white = {np.uint8: 255, np.uint16: 65535, np.float32: 1000}[dtype]
    intensity = np.tensordot(
        reference_fusion.build_malus_matrix(angles_deg) * np.reshape(exposures_s, (-1, 1)), stokes, 1
    )
    counts = np.minimum(intensity * white + black, white)
    return (counts if dtype == np.float32 else np.rint(counts)).astype(dtype), white


def assert_matches_reference(fused, expected):
    error = np.abs(fused.image - expected.image) / (expected.total + 1e-9)
    assert np.max(error, where=~np.asarray(expected.tied), initial=0) < 1e-3
    undetermined = expected.undetermined.any(axis=2) if expected.undetermined.ndim == 3 else expected.undetermined
    assert fused.blind[undetermined].all()


@settings(max_examples=60)
@given(seeds, sizes, dtypes, st.integers(3, 9), st.integers(1, 5))
def test_known_stokes_vectors_are_recovered(seed, size, dtype, angle_count, exposure_count):
    rng = np.random.default_rng(seed)
    diffuse, stokes = generate_scene(rng, size)
    bracket_s = np.r_[1, rng.uniform(1.5, 12, exposure_count - 1)]
    permutation = rng.permutation(angle_count * exposure_count)
    angles_deg = np.repeat(generate_spread_angles(rng, angle_count), exposure_count)[permutation]
    exposures_s = np.tile(bracket_s, angle_count)[permutation]
    frames, white = simulate_frames(stokes, angles_deg, exposures_s, dtype, black=3)
    fused = unglint.fuse(frames, angles_deg, exposures_s, white=white, black=3, stokes=True)
    tolerance = 4 / 255 if dtype == np.uint8 else 1e-4
    np.testing.assert_allclose(fused.stokes / white, stokes, atol=tolerance)
    np.testing.assert_allclose(fused.image / white, diffuse, atol=tolerance)
    assert not fused.blind.any()


@settings(max_examples=40)
@given(seeds, sizes, dtypes, st.integers(1, 11))
def test_known_radiances_are_recovered(seed, size, dtype, count):
    rng = np.random.default_rng(seed)
    exposures_s = rng.permutation(1e-4 * 2.0 ** np.arange(count))
    radiance = 0.9e4 * 2 ** rng.uniform(-count, 0, size)
    frames, white = simulate_frames(
        np.array([2 * radiance, 0 * radiance, 0 * radiance]), [0] * count, exposures_s, dtype
    )
    fused = unglint.fuse(frames, exposures_s=exposures_s, white=white)
    np.testing.assert_allclose(fused.image / white, radiance, rtol=0.02 if dtype == np.uint8 else 1e-4)
    assert not fused.blind.any()


@settings(max_examples=80)
@given(seeds, sizes, dtypes, st.sampled_from(["square", 3, 4, None]), st.integers(1, 4), st.data())
def test_random_pixels_match_the_float64_reference(seed, size, dtype, layout, exposure_count, hypothesis_data):
    """Random counts violate Malus's law, and are often clipped or tied."""
    rng = np.random.default_rng(seed)
    angles_deg = (
        [0] if layout is None else SQUARE_ANGLES_DEG if layout == "square" else generate_spread_angles(rng, layout)
    )
    shape = (*size, 3) if hypothesis_data.draw(st.booleans()) else size
    frames = rng.integers(0, 256, (len(angles_deg) * exposure_count, *shape)).astype(dtype)
    options = {
        "white": 220,
        "black": hypothesis_data.draw(st.sampled_from([0, 7.5])),
        "exposure_ratio": rng.uniform(0.5, 2),
    }
    if hypothesis_data.draw(st.booleans()):
        options |= {"dark": rng.uniform(0, 30, shape), "flat": rng.uniform(100, 200, shape)}
    has_exposures = exposure_count > 1 or hypothesis_data.draw(st.booleans())
    exposures_s = np.tile(rng.uniform(1e-4, 1e-2, exposure_count), len(angles_deg)) if has_exposures else None
    angles_deg = None if layout is None else np.repeat(angles_deg, exposure_count)
    assert_matches_reference(
        unglint.fuse(frames, angles_deg, exposures_s, **options),
        reference_fusion.compute_reference_fusion(frames, angles_deg, exposures_s, **options),
    )


@pytest.mark.parametrize("angles_deg", [SQUARE_ANGLES_DEG, [10, 55, 100, 145], [0.4, 44, 91, 135]], ids=str)
@pytest.mark.parametrize("bracket_s", [[0.01], [0.001, 0.004, 0.016]], ids=len)
@pytest.mark.parametrize("threshold", [None, 2.1])
@pytest.mark.parametrize(("white", "black"), [(180, 4), (179.5, 4), (179.5, 3.7)])
def test_specialised_loops_match_the_reference(angles_deg, bracket_s, threshold, white, black):
    frame_metadata = np.repeat(angles_deg, len(bracket_s)), bracket_s * 4
    frames = np.random.default_rng(0).integers(0, 256, (4 * len(bracket_s), 30, 131), np.uint8)
    options = {"white": white, "black": black, "exposure_ratio": 1.5, "threshold": threshold}
    assert_matches_reference(
        unglint.fuse(frames, *frame_metadata, **options),
        reference_fusion.compute_reference_fusion(frames, *frame_metadata, **options),
    )


@pytest.mark.parametrize("count", [2, 9, 16, 17])
@pytest.mark.parametrize(("dtype", "white", "black"), [(np.uint8, 30, 0), (np.uint8, 29.5, 3.7), (np.uint16, 7000, 64)])
def test_bracket_without_angles_matches_the_reference_at_any_length(count, dtype, white, black):
    rng = np.random.default_rng(count)
    frames = rng.integers(0, 256 ** np.dtype(dtype).itemsize, (count, 60, 140), dtype)[:, ::-2, 9:]
    frames[:, 0, 0] = np.ceil(white)
    frames[:, 0, 1] = np.ceil(white) - 1
    frame_metadata = None, rng.uniform(1e-4, 1e-2, count)
    options = {"white": white, "black": black, "exposure_ratio": 1.5}
    fused = unglint.fuse(frames, *frame_metadata, **options)
    assert_matches_reference(fused, reference_fusion.compute_reference_fusion(frames, *frame_metadata, **options))
    assert (fused.blind == (frames >= white).all(axis=0)).all()


@pytest.mark.parametrize(("white", "black"), [(250, 0), (249.5, 3), (250, 2.6)])
def test_bracket_is_blind_exactly_from_the_white_level(white, black):
    frames = np.full((12, 1, 3), 255, np.uint8)
    frames[::3] = 249, 250, 250  # each angle's shortest exposure
    frames[3::3, 0, 2] = 249
    fused = unglint.fuse(frames, np.repeat(SQUARE_ANGLES_DEG, 3), [0.001, 0.004, 0.016] * 4, white=white, black=black)
    assert fused.blind.tolist() == [[False, True, False]]
    np.testing.assert_allclose(fused.image[0], (np.array([249, white, 249]) - black) / 0.001, rtol=1e-6)


@pytest.mark.parametrize("count", [5, 6, 7, 8, 12])
def test_more_than_four_angles_are_fitted_over_the_unclipped_samples(count):
    rng = np.random.default_rng(count)
    angles_deg = np.arange(count) * 180 / count
    frames = simulate_frames(generate_scene(rng, (20, 300), glare=0.9)[1], angles_deg, np.ones(count), np.uint8)[0]
    frames[frames < 250] += rng.integers(0, 5, frames.shape, np.uint8)[frames < 250]
    assert (frames == 255).any()
    assert_matches_reference(
        unglint.fuse(frames, angles_deg, white=255),
        reference_fusion.compute_reference_fusion(frames, angles_deg, white=255),
    )


@pytest.mark.parametrize("glare", [0, 0.05, 0.5])
@pytest.mark.parametrize("angles_deg", [np.arange(5) * 36, np.arange(8) * 22.5, [0, 10, 20, 30, 45, 90, 135]], ids=len)
def test_more_angles_are_no_noisier_than_four(angles_deg, glare):
    rng = np.random.default_rng(0)
    diffuse, stokes = generate_scene(rng, (200, 300), glare=glare)

    def compute_errors(candidate_angles_deg):
        frames = np.tensordot(reference_fusion.build_malus_matrix(candidate_angles_deg), stokes, 1) + rng.normal(
            0, 0.005, (len(candidate_angles_deg), *diffuse.shape)
        )
        return unglint.fuse(frames, candidate_angles_deg, white=2).image - diffuse

    assert compute_errors(angles_deg).std() < compute_errors(SQUARE_ANGLES_DEG).std()


def test_clustered_angles_amplify_noise_less_than_a_three_sample_solve():
    rng = np.random.default_rng(0)
    angles_deg = [0, 8, 16, 90]
    diffuse, stokes = generate_scene(rng, (100, 100))
    frames = np.tensordot(reference_fusion.build_malus_matrix(angles_deg), stokes, 1) + rng.normal(
        0, 0.002, (4, *diffuse.shape)
    )
    three_sample_image = reference_fusion.compute_reference_fusion(frames, angles_deg, white=2).image
    assert (unglint.fuse(frames, angles_deg, white=2).image - diffuse).std() < (three_sample_image - diffuse).std() / 2


@pytest.mark.parametrize(
    "rearrange_frames",
    [
        lambda frames: frames[:, ::2, ::3],
        lambda frames: frames[:, 5:-3, 7:-11],
        lambda frames: frames[:, ::-1, ::-1],
        lambda frames: frames[:, ::-1],
        lambda frames: frames.transpose(0, 2, 1),
        np.asfortranarray,
        lambda frames: frames.astype(">u2"),
        lambda frames: np.broadcast_to(frames[:, :1], frames.shape),
        list,
    ],
)
@pytest.mark.parametrize("exposures_s", [None, [1, 2, 1, 3]])
def test_result_is_independent_of_memory_layout(rearrange_frames, exposures_s):
    frames = rearrange_frames(np.random.default_rng(0).integers(0, 60000, (4, 37, 91), np.uint16))
    assert_matches_reference(
        unglint.fuse(frames, SQUARE_ANGLES_DEG, exposures_s),
        reference_fusion.compute_reference_fusion(frames, SQUARE_ANGLES_DEG, exposures_s, white=64880),
    )


def fuse_pixel(counts, angles_deg=SQUARE_ANGLES_DEG, exposures_s=None, dtype=np.uint8, **options):
    """Return the approximate value and the blind flag of one fused pixel."""
    fused = unglint.fuse(np.array(counts, dtype)[:, None, None], angles_deg, exposures_s, **options)
    return pytest.approx(fused.image.item(), rel=1e-5, abs=1e-3), fused.blind.item()


def test_one_clipped_angle_is_solved_and_two_are_blind():
    assert fuse_pixel([255, 170, 40, 170]) == (40, False)
    assert fuse_pixel([255, 255, 100, 100])[1]
    assert fuse_pixel([255] * 4) == (255, True)


def test_clipped_angle_is_dropped_even_if_its_exposure_makes_it_the_smallest():
    assert fuse_pixel([255, 170, 40, 170], exposures_s=[8, 1, 1, 1]) == (40, False)


def test_dark_pixel_is_valid_but_a_strongly_negative_result_is_blind():
    assert fuse_pixel([0, 0, 0, 0]) == (0, False)
    assert fuse_pixel([2, 0, 0, 1]) == (0, False)
    assert fuse_pixel([200, 100, 0, 100]) == (0, False)
    assert fuse_pixel([200, 0, 0, 200]) == (0, True)


def test_pixel_clipped_in_every_exposure_is_blind_and_takes_the_ceiling():
    assert fuse_pixel([255, 255], None, [0.01, 0.1], white=250, black=10) == (240 / 0.01, True)


def test_threshold_passes_half_the_total_intensity_of_mostly_unpolarised_light():
    """Here s0 is 200 and p is 20, so the ratio is 9."""
    assert fuse_pixel([110, 100, 90, 100], threshold=8) == (100, False)
    assert fuse_pixel([110, 100, 90, 100], threshold=10) == (90, False)
    assert fuse_pixel([110, 100, 90, 100], exposure_ratio=2) == (180, False)


def test_degree_and_angle_of_polarisation_are_recovered():
    stokes = [200, 60 * np.cos(np.radians(240)), 60 * np.sin(np.radians(240))]
    frames = (reference_fusion.build_malus_matrix(SQUARE_ANGLES_DEG) @ stokes)[:, None, None]
    fused = unglint.fuse(frames, SQUARE_ANGLES_DEG, white=255, stokes=True)
    assert fused.degree_of_polarisation().item() == pytest.approx(0.3)
    assert fused.angle_of_polarisation_deg().item() == pytest.approx(120)


def test_dark_frame_and_flat_field_correct_offset_and_vignetting():
    rng = np.random.default_rng(0)
    diffuse, stokes = generate_scene(rng, (30, 40))
    dark = rng.uniform(0, 0.05, diffuse.shape)
    vignette = rng.uniform(0.5, 1, diffuse.shape)
    frames = np.tensordot(reference_fusion.build_malus_matrix(SQUARE_ANGLES_DEG), stokes, 1) * vignette + dark
    fused = unglint.fuse(frames, SQUARE_ANGLES_DEG, white=1, dark=dark, flat=0.8 * vignette + dark)
    np.testing.assert_allclose(fused.image, diffuse * vignette.mean(), atol=1e-5)


@pytest.mark.parametrize("angles_deg", [None, [0, 60, 120], SQUARE_ANGLES_DEG, [1, 44, 92, 135], [0, 30, 60, 90, 120]])
@pytest.mark.parametrize("exposures_s", [[1e-6], [1e-6, 1]])
def test_output_is_finite_for_any_input(angles_deg, exposures_s):
    extreme_values = np.array([0, -1, 1e-40, 1, 1e17, 3e38, -3e38, np.inf, -np.inf, np.nan], np.float32)
    frames = np.random.default_rng(0).choice(extreme_values, (len(angles_deg or [0]) * len(exposures_s), 50, 50))
    frame_metadata = angles_deg and np.repeat(angles_deg, len(exposures_s)), exposures_s * len(angles_deg or [0])
    for white in (2, 1e30):
        fused = unglint.fuse(frames, *frame_metadata, white=white)
        assert np.isfinite(fused.image).all() and fused.image.min() >= 0
        assert fused.blind[np.isnan(frames).all(axis=0)].all()


def test_out_is_filled_and_returned():
    first, second = np.random.default_rng(0).integers(0, 256, (2, 4, 9, 9), np.uint8)
    fused = unglint.fuse(first, SQUARE_ANGLES_DEG)
    image = fused.image
    assert unglint.fuse(second, SQUARE_ANGLES_DEG, out=fused).image is image
    assert_matches_reference(fused, reference_fusion.compute_reference_fusion(second, SQUARE_ANGLES_DEG, white=252))


def test_concurrent_fusion_of_large_frames_matches_the_reference():
    frames = np.random.default_rng(0).integers(0, 256, (8, 601, 703), np.uint8)
    frame_metadata = SQUARE_ANGLES_DEG * 2, [1] * 4 + [4] * 4
    expected = reference_fusion.compute_reference_fusion(frames, *frame_metadata, white=252)
    with ThreadPoolExecutor(4) as pool:
        for fused in pool.map(lambda _: unglint.fuse(frames, *frame_metadata), range(8)):
            assert_matches_reference(fused, expected)


FRAMES = np.zeros((4, 8, 8), np.uint8)


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        ([FRAMES[0], FRAMES[0, :7]], {"exposures_s": [1, 2]}, "frame 1 is 8x7 uint8 but frame 0 is 8x8"),
        ([], {}, "no frames"),
        (FRAMES.astype(int), {"angles_deg": SQUARE_ANGLES_DEG}, "int64"),
        (FRAMES.astype(float), {"angles_deg": SQUARE_ANGLES_DEG}, "white level"),
        (FRAMES, {}, "no angles or exposures"),
        (FRAMES, {"angles_deg": [0, 45, 90]}, "4 frames but 3 angles"),
        (FRAMES, {"angles_deg": [0, 90, 180, -90]}, "only 2 distinct"),
        (FRAMES, {"angles_deg": [0, 45, 90, np.nan]}, "finite"),
        (FRAMES, {"exposures_s": [0, 1, 2, 3]}, "positive"),
        (FRAMES, {"angles_deg": SQUARE_ANGLES_DEG, "white": 4095}, "clipping would be missed"),
        (FRAMES, {"angles_deg": SQUARE_ANGLES_DEG, "black": 255}, "black level"),
        (FRAMES, {"angles_deg": SQUARE_ANGLES_DEG, "dark": np.zeros((4, 4))}, "dark frame has shape"),
        (FRAMES, {"angles_deg": SQUARE_ANGLES_DEG, "flat": np.zeros((8, 8))}, "flat field is black"),
        (FRAMES, {"angles_deg": SQUARE_ANGLES_DEG, "mosaic": True}, "not both"),
        (FRAMES, {"angles_deg": SQUARE_ANGLES_DEG, "bayer": "RGBW"}, "RGGB"),
        (
            FRAMES,
            {"angles_deg": SQUARE_ANGLES_DEG, "out": unglint.Fused(np.zeros((9, 8), "f4"), FRAMES[0] > 0)},
            "does not fit",
        ),
    ],
)
def test_invalid_input_raises_an_error_that_names_the_cause(frames, options, message):
    with pytest.raises(InputError, match=message):
        unglint.fuse(frames, **options)


@pytest.mark.parametrize("name", ["camera", "carps"])
def test_real_mosaic_planes_match_the_reference_and_polanalyser(data_directory, name):
    polanalyser = pytest.importorskip("polanalyser")
    planes = real_captures.read_mosaic_planes(data_directory, name)
    fused = unglint.fuse(planes, SQUARE_ANGLES_DEG)
    assert_matches_reference(fused, reference_fusion.compute_reference_fusion(planes, SQUARE_ANGLES_DEG, white=252))
    peer_image = np.maximum(
        polanalyser.cvtStokesToImin(polanalyser.calcStokes(planes, np.radians(SQUARE_ANGLES_DEG))), 0
    )
    inconsistency = np.abs(np.tensordot([1.0, -1, 1, -1], planes, 1))
    assert (np.abs(fused.image - peer_image) <= inconsistency + 1e-3)[np.max(planes, axis=0) < 252].all()
