"""Commands that process image files."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from unglint import app
from unglint.cli.console import CONSOLE_REPORTER, print_json, print_lines, print_message
from unglint.cli.options import BackendOption, JsonOption, MinScoreOption, ModelOption, RecipeOption, parse_number_list
from unglint.core.choices import Representation
from unglint.core.text import escape_text

_FilesArgument = Annotated[list[Path], Argument(metavar="FILE...")]
_StepsOption = Annotated[str, Option("--steps", help="Any of stretch, median and sharpen, in order, with commas.")]


def _print_quality_table(report: "app.fuse_files.FusionQuality") -> None:
    rows = [(escape_text(name), quality, f"{quality.clipped_fraction:7.2%}") for name, quality in report.inputs]
    rows.append(("result", report.result, f"{report.blind_fraction:7.2%} blind"))
    width = max(len(name) for name, _, _ in rows)
    print_lines(
        f"{'':{width}}  RMS noise  deviation  uniformity  entropy  {'histogram, % (dark to bright)':29}  clipped"
    )
    for name, quality, clipped_text in rows:
        histogram = " ".join(f"{100 * fraction:5.1f}" for fraction in quality.histogram)
        print_lines(
            f"{name:{width}}  {quality.rms_noise:9.2f}  {quality.deviation:9.2f}  {quality.uniformity:10.4f}  "
            f"{quality.entropy_bits:7.2f}  {histogram}  {clipped_text}"
        )


def fuse_frames(
    frame_paths: _FilesArgument,
    output_path: Annotated[
        Path, Option("--output", "-o", help=".tiff, .exr and .hdr are linear; .png is for viewing.")
    ],
    angles_deg: Annotated[
        str | None, Option("--angles", help="The polariser's angle for each file, in degrees: 0,45,90,135.")
    ] = None,
    exposures_s: Annotated[
        str | None, Option("--exposures", help="Each file's exposure in seconds, like 1/4000. Else from EXIF.")
    ] = None,
    mosaic: Annotated[bool, Option("--mosaic", help="Raw frames of a Sony polarisation sensor.")] = False,
    bayer: Annotated[str | None, Option("--bayer", help="The colour pattern of raw frames, such as RGGB.")] = None,
    white: Annotated[
        float | None, Option("--white", help="Counts from here up are clipped. Else judged from the data.")
    ] = None,
    black: Annotated[float, Option("--black", help="The count that means no light.")] = 0.0,
    dark_frame_path: Annotated[Path | None, Option("--dark", help="A dark frame, in place of --black.")] = None,
    flat_field_path: Annotated[Path | None, Option("--flat", help="A frame of an evenly lit target.")] = None,
    threshold_k: Annotated[
        float | None, Option("--threshold-k", help="Pass a pixel whose unpolarised light is K times the rest.")
    ] = None,
    exposure_ratio: Annotated[float, Option("--exposure-ratio", help="Scales the result.")] = 1.0,
    response: Annotated[
        str, Option("--response", help="auto, linear, recover, or the file of a saved curve.")
    ] = "auto",
    response_output_path: Annotated[
        Path | None, Option("--save-response", help="Recover the response curve and save it as a .tiff.")
    ] = None,
    representation: Annotated[Representation, Option("--representation", help="log leaves the data linear.")] = "log",
    steps: _StepsOption = "",
    polarised_lamp: Annotated[bool, Option("--polarised-lamp", help="Also check that the polariser turned.")] = False,
    check_consistency: Annotated[
        bool, Option("--check/--no-check", help="Refuse inconsistent frames, and register small shifts.")
    ] = True,
    blind_mask_path: Annotated[Path | None, Option("--blind", help="Write the blind pixels as a mask.")] = None,
    dolp_path: Annotated[Path | None, Option("--dolp", help="Write the degree of polarisation, 0 to 1.")] = None,
    aolp_path: Annotated[Path | None, Option("--aolp", help="Write its angle, 0 to 180 degrees.")] = None,
    comparison_path: Annotated[
        Path | None, Option("--compare", help="Write the inputs and the result side by side.")
    ] = None,
    backend_name: BackendOption = "cpu",
) -> None:
    """Fuse frames into one image without glare, and print the quality of each."""
    source = app.fuse_files.FusionInput(
        paths=frame_paths,
        angles_deg=parse_number_list(angles_deg, "--angles"),
        exposures_s=parse_number_list(exposures_s, "--exposures"),
        white=white,
        black=black,
        mosaic=mosaic,
        bayer=bayer,
    )
    options = app.fuse_files.FusionOptions(
        representation=representation,
        steps=steps,
        threshold_k=threshold_k,
        exposure_ratio=exposure_ratio,
        dark_frame=dark_frame_path,
        flat_field=flat_field_path,
        polarised_lamp=polarised_lamp,
        response=response,
        check_consistency=check_consistency,
        backend_name=backend_name,
    )
    output = app.fuse_files.FusionOutput(
        image_path=output_path,
        blind_mask_path=blind_mask_path,
        dolp_path=dolp_path,
        aolp_path=aolp_path,
        comparison_path=comparison_path,
        response_path=response_output_path,
    )
    _print_quality_table(app.fuse_files.fuse_frame_files(source, options, output, print_lines))


def stitch_tiles(
    tile_paths: _FilesArgument,
    output_path: Annotated[Path, Option("--output", "-o", help=".tiff and .png keep the tiles' depth.")],
    positions_px: Annotated[
        str | None, Option("--positions", help="Each tile's nominal x,y in pixels: '0,0 900,0'.")
    ] = None,
    steps: _StepsOption = "",
    as_json: JsonOption = False,
) -> None:
    """Join overlapping tiles, given in any order, and print where each went."""
    coordinates_px = parse_number_list(positions_px, "--positions")
    result = app.stitch_files.stitch_tile_files(tile_paths, output_path, coordinates_px, steps)
    for placement in result.placements:
        if as_json:
            print_json(placement.to_json_dict())
        else:
            x, y = placement.origin_px
            print_lines(f"{placement.name}: at {x:.1f}, {y:.1f} by {placement.method}")
    print_message(f"Wrote {output_path}, {result.width}x{result.height}.")


def inspect_parts(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, stored captures, or folders of them.")],
    model_path: ModelOption = None,
    recipe_path: RecipeOption = None,
    min_score: MinScoreOption = None,
    as_json: JsonOption = False,
    backend_name: BackendOption = "auto",
) -> None:
    """Judge images or stored captures, one line for each part."""
    options = app.inspect_files.InspectorOptions(model_path, recipe_path, min_score, backend_name)
    with closing(app.inspect_files.inspect_parts(paths, options, CONSOLE_REPORTER)) as results:
        for part_path, result in results:
            if as_json:
                print_json({"source": str(part_path), **result.to_json_dict()})
            else:
                print_lines(f"{part_path}: {result.verdict.value}, {result.reason}")
