import json
import os
import re
import sys

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from testkit import real_captures, reference_fusion, scenes
from unglint import read_image, write_image
from unglint.cli import main


@pytest.fixture
def run_command(capfd, monkeypatch, tmp_path):
    """Run `unglint` in this process, in an empty directory. Return its output, or its one-line error message."""
    monkeypatch.chdir(tmp_path)

    def run_main(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["unglint", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capfd.readouterr()
        assert exit_info.value.code == status, output.err
        assert not status or len(output.err.splitlines()) == 1, output.err
        return output.err if status else output.out

    return run_main


def format_frame_arguments(files, angles, exposures):
    options = {"--angles": angles, "--exposures": exposures}
    return [*files, *(f"{name}={','.join(map(str, values))}" for name, values in options.items() if values is not None)]


def write_frames(frames, suffix=".png"):
    names = [f"frame {index}{suffix}" for index in range(len(frames))]
    for name, frame in zip(names, frames, strict=True):
        write_image(name, frame)
    return names


@pytest.mark.parametrize("list_capture", [real_captures.list_knife_capture, real_captures.list_window_capture])
def test_real_captures_agree_with_the_float64_reference(run_command, data_directory, list_capture):
    files, angles, exposures = list_capture(data_directory)
    output = run_command("fuse", *format_frame_arguments(files, angles, exposures), "-o", "out.tiff")
    white = float(re.search(r"White level (\d+)", output)[1])
    expected = reference_fusion.compute_reference_fusion(
        [read_image(file) for file in files], angles, exposures, white=white
    )
    image = read_image("out.tiff")
    assert image.dtype == np.float32
    assert (np.abs(image - expected.image) <= 1e-3 * expected.total)[~expected.tied].all()


@pytest.mark.parametrize(
    ("list_capture", "file_slice"),
    [(real_captures.list_knife_capture, np.s_[:]), (real_captures.list_window_capture, np.s_[8:12])],
)
def test_real_captures_agree_with_polanalyser_within_their_inconsistency(
    run_command, data_directory, list_capture, file_slice
):
    polanalyser = pytest.importorskip("polanalyser")
    files = list_capture(data_directory)[0][file_slice]
    run_command("fuse", *format_frame_arguments(files, real_captures.SQUARE_ANGLES_DEG, None), "-o", "out.tiff")
    frames = np.array([read_image(file) for file in files])
    reference_image = np.maximum(
        polanalyser.cvtStokesToImin(polanalyser.calcStokes(frames, np.radians(real_captures.SQUARE_ANGLES_DEG))), 0
    )
    within_tolerance = (
        np.abs(read_image("out.tiff") - reference_image) <= np.abs(np.tensordot([1.0, -1, 1, -1], frames, 1)) + 0.01
    )
    assert within_tolerance[frames.max(axis=0) < 0.99 * np.iinfo(frames.dtype).max].all()


def test_the_filtered_image_has_the_fewest_pixels_in_the_top_bin(run_command, data_directory):
    table = run_command(
        "fuse",
        *format_frame_arguments(*real_captures.list_knife_capture(data_directory)),
        "-o",
        "out.png",
        "--compare",
        "all.jpg",
    ).splitlines()[2:]
    *inputs, result = (float(line.split()[9]) for line in table)
    assert len(inputs) == 4 and result < min(inputs)
    assert read_image("out.png").dtype == np.uint8 and read_image("all.jpg").shape[1] > 1500


def test_the_mislabelled_frame_is_named_unless_checks_are_off(run_command, data_directory):
    files, _, exposures = real_captures.list_window_capture(data_directory)
    arguments = format_frame_arguments(
        [*files[::4], files[0].with_name("MISLABELLED_110199_0.png")], None, [*exposures[::4], 0.110199]
    )
    assert "MISLABELLED_110199_0.png is 0.5" in run_command("fuse", *arguments, "-o", "a.tiff", status=2)
    run_command("fuse", *arguments, "-o", "a.tiff", "--no-check")


def test_film_is_merged_through_its_curve_with_no_option(run_command, data_directory):
    assert "response curve" in run_command(
        "fuse", *format_frame_arguments(*real_captures.list_memorial_capture(data_directory)), "-o", "out.hdr"
    )
    assert (
        real_captures.compute_median_error(
            read_image("out.hdr"), read_image(data_directory / "hdr/memorial/memorial.hdr")
        )
        < 0.06
    )


def test_real_mosaics_lose_their_glare_and_keep_their_colour(run_command, data_directory):
    run_command(
        "fuse", data_directory / "polar/mosaic/carps_IMX250MZR.png", "--mosaic", "-o", "a.tiff", "--dolp", "dolp.tiff"
    )
    glare = np.s_[300:500, 1500:1700]
    assert (
        read_image("a.tiff")[glare].mean()
        < 0.6 * read_image(data_directory / "polar/mosaic/carps_IMX250MZR.png")[glare].mean()
    )
    assert read_image("dolp.tiff")[glare].mean() > 0.4
    run_command(
        "fuse",
        data_directory / "polar/colour-mosaic/04.png",
        "--mosaic",
        "--bayer",
        "rggb",
        "-o",
        "b.exr",
        "--blind",
        "b.png",
    )
    red, green, blue = read_image("b.exr")[420:480, 200:300].mean(axis=(0, 1))
    assert red > 1.5 * green > 1.5 * blue and read_image("b.png").mean() < 0.04 * 255


@pytest.mark.parametrize("shift", [0, 4])
def test_12_bit_clipping_is_detected_at_either_end_of_the_word(run_command, shift):
    radiance = np.linspace(100, 9000, 200) * np.ones((8, 1))
    files = write_frames(
        [np.minimum(radiance * exposure_s, 4095).astype(np.uint16) << shift for exposure_s in (0.25, 1)], ".TIF"
    )
    run_command("fuse", *files, "--exposures", "1/4, 1", "-o", "out.tiff")
    np.testing.assert_allclose(read_image("out.tiff"), radiance * 2**shift, rtol=0.02)


def test_exposures_come_from_exif_and_a_curve_can_be_saved_for_later(run_command):
    radiance = cv2.resize(np.exp2(np.random.default_rng(0).uniform(3, 9, (6, 8))), (320, 240))
    files = []
    for divisor in (1000, 500, 250, 125, 60):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ExposureTime] = 1 / divisor
        pixels = np.rint(255 * np.minimum(radiance / divisor, 1) ** (1 / 2.2)).astype(np.uint8)
        Image.fromarray(pixels).save(name := f"IMG {divisor}.JPG", exif=exif, quality=95)
        files.append(name)
    run_command("fuse", *files, "-o", "all.tiff", "--save-response", "curve.tiff")
    run_command("fuse", *files[::4], "-o", "two.tiff", "--response", "curve.tiff")
    for name in ("all.tiff", "two.tiff"):
        ratio = read_image(name) / radiance
        assert np.percentile(np.abs(ratio / np.median(ratio) - 1), 90) < 0.06
    assert "--response recover" in run_command("fuse", *files[::2][:2], "-o", "x.tiff", status=2)


@pytest.fixture
def bracket_arguments(run_command):
    frames = scenes.generate_frames((207, 143), scenes.SQUARE_ANGLES_DEG, scenes.BRACKET_S)
    return format_frame_arguments(write_frames(frames), np.repeat(scenes.SQUARE_ANGLES_DEG, 3), scenes.BRACKET_S * 4)


@pytest.mark.parametrize("name", ["normalised", "reinhard", "ward", "best_exposure", "three_exposures"])
def test_every_representation_fits_between_0_and_1(run_command, bracket_arguments, name):
    run_command("fuse", *bracket_arguments, "--representation", name, "--steps", "median", "-o", "out.tiff")
    image = read_image("out.tiff")
    assert image.shape[:2] == (143, 207) and 0 <= image.min() < 0.05 < image.max() <= 1


def test_options_reach_the_kernel(run_command, bracket_arguments):
    write_image("dark.png", dark := np.ones((143, 207), np.uint8))
    write_image("flat.tiff", flat := np.linspace(100, 200, 207, dtype=np.float32) * dark)
    options = ["--threshold-k", 4, "--exposure-ratio", 2, "--white", 240, "--dark", "dark.png", "--flat", "flat.tiff"]
    run_command("fuse", *bracket_arguments, *options, "--polarised-lamp", "-o", "out.tiff", "--aolp", "aolp.tiff")
    frames = [read_image(name) for name in bracket_arguments[:12]]
    angles_deg = np.repeat(scenes.SQUARE_ANGLES_DEG, 3)
    expected = reference_fusion.compute_reference_fusion(
        frames, angles_deg, scenes.BRACKET_S * 4, white=240, threshold=4, exposure_ratio=2, dark=dark, flat=flat
    )
    assert np.mean(np.abs(read_image("out.tiff") - expected.image) < 1e-3 * expected.total) > 0.97
    expected_aolp_deg = np.degrees(np.arctan2(expected.stokes[2], expected.stokes[1])) / 2 % 180
    np.testing.assert_allclose(read_image("aolp.tiff")[60:80, 132:142], expected_aolp_deg[60:80, 132:142], atol=0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.png small.png --exposures 1,2", "small.png is 9x8 uint8 but a.png is 10x8 uint8"),
        ("a.png deep.png --exposures 1,2", "deep.png is 10x8 uint16"),
        ("a.png missing.png --exposures 1,2", "missing.png: no such file"),
        ("a.png truncated.png --exposures 1,2", "truncated.png: cannot be read"),
        ("a.png a.png", "no angles or exposures"),
        ("a.png a.png --exposures 1,fast", "'fast', which is not a number"),
        ("a.png a.png --exposures 1/0,1", "not a number"),
        ("a.png a.png --exposures 0,1", "positive"),
        ("a.png a.png a.png --angles 0,90,180", "only 2 distinct"),
        ("a.png a.png a.png --angles 0,0,0", "only 1 distinct"),
        ("a.png --angles 0,45", "1 frames but 2 angles"),
        ("a.png --white 4095", "white level"),
        ("a.png --dark small.png", "dark frame has shape"),
        ("a.png --dark deep.png", "dark frame is uint16"),
        ("a.png --dolp d.png", "need angles or a mosaic"),
        ("a.png --steps blur", "steps"),
        ("a.png --response a.png", "not a response curve"),
        ("a.png --blind a.png", "would be overwritten"),
        ("a.png --blind b.gif", "name an image file"),
    ],
)
def test_bad_input_prints_a_single_line_and_writes_nothing(run_command, tmp_path, arguments, message):
    pixels = np.random.default_rng(0).integers(0, 200, (8, 10), np.uint8)
    for name, image in {"a.png": pixels, "small.png": pixels[:, 1:], "deep.png": pixels.astype(np.uint16)}.items():
        write_image(name, image)
    (tmp_path / "truncated.png").write_bytes((tmp_path / "a.png").read_bytes()[:-30])
    assert message in run_command("fuse", *arguments.split(), "-o", "out.tiff", status=2)
    assert not (tmp_path / "out.tiff").exists()


def test_stitch_keeps_16_bits_and_reports_the_tile_positions(run_command):
    image = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 65536, (200, 500), np.uint16), (0, 0), 2)
    files = write_frames([image[:, 200:], image[:, :300]])
    lines = [json.loads(line) for line in run_command("stitch", *files, "-o", "out.png", "--json").splitlines()]
    assert [(line["x"], line["y"], line["placed_by"]) for line in lines] == [(200, 0, "features"), (0, 0, "features")]
    np.testing.assert_array_equal(read_image("out.png"), image, strict=True)
    run_command("stitch", *files, "-o", "out.png", "--steps", "stretch,median,sharpen")
    assert read_image("out.png").std() > 2 * image.std()


def test_stitch_refuses_blank_tiles_without_positions(run_command):
    files = write_frames([np.full((50, 60), level, np.uint8) for level in (90, 91)])
    assert "nominal positions" in run_command("stitch", *files, "-o", "out.png", status=2)
    assert "at 50.0, 0.0 by position" in run_command("stitch", *files, "-o", "out.png", "--positions", "0,0 50,0")


def test_inspect_answers_for_every_ordinary_file_and_accepts_none_that_is_unlike_a_part(run_command, data_directory):
    lines = [
        json.loads(line)
        for line in run_command("inspect", data_directory / "formats", "--model", "bundled", "--json").splitlines()
    ]
    assert len(lines) > 20 and {line["verdict"] for line in lines} == {"no_decision"}


def test_a_second_run_compiles_nothing(run_unglint, bracket_arguments, tmp_path):
    def run_fuse_and_inspect():
        environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
        fuse_process = run_unglint(
            "fuse", *bracket_arguments, "-o", "a.tiff", "--representation", "ward", env=environment
        )
        return fuse_process.stdout + run_unglint("inspect", "a.tiff", "--model", "bundled", env=environment).stdout

    run_fuse_and_inspect()
    second_output = run_fuse_and_inspect()
    assert "data loaded" in second_output and "data saved" not in second_output
