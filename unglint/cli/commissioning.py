"""Commands that commission a station: calibration, cycle time prediction and collection of a training set."""

import select
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, prompt

from unglint import app
from unglint.cli.console import print_error, print_lines, print_message
from unglint.cli.options import StationArgument, parse_number_list
from unglint.core.errors import InputError

_RecipeNumberOption = Annotated[int | None, Option("--recipe", help="The recipe's number.")]
_STEPS_HELP = "Of focus, dark, levels, flat, flicker, scale, shift, polariser and bracket. By default all that apply."
_FOCUS_POLL_INTERVAL_S = 0.1


@dataclass(frozen=True)
class _TerminalOperator:
    """The `CalibrationOperator` on the standard streams."""

    skip_prompts: bool

    def is_interactive(self, simulated: bool) -> bool:
        return not self.skip_prompts and (not simulated or sys.stdin.isatty())

    def prompt_square_mm(self) -> float:
        return float(prompt("The side of one square of the chessboard, in millimetres", type=float, err=True))

    def prompt_target(self, instruction: str) -> None:
        prompt(f"{instruction} Then press Enter", "", show_default=False, err=True)

    def prompt_focus(self, sharpness_values: Iterator[float]) -> float:
        max_sharpness = 0.0
        for sharpness in sharpness_values:
            max_sharpness = max(max_sharpness, sharpness)
            if select.select([sys.stdin], [], [], _FOCUS_POLL_INTERVAL_S)[0]:
                break
            text = f"Focus {sharpness:6.2f}, best {max_sharpness:6.2f}. Turn the ring to the peak, then press Enter."
            print(f"\r{text}", end="", file=sys.stderr)
        sys.stdin.readline()
        return sharpness

    def report_message(self, message: str) -> None:
        print_message(message)

    def report_step(self, step_name: str) -> None:
        print(f"{step_name}: ", end="", flush=True)

    def report_result(self, message: str) -> None:
        print_lines(message)


def _parse_board_corners(text: str) -> tuple[int, int]:
    corner_counts = parse_number_list(text.lower().replace("x", " "), "--board") or []
    if len(corner_counts) != 2 or not all(3 <= count <= 100 for count in corner_counts):
        raise InputError(f"--board is {text}. Give the inner corners across and down, each 3 to 100, such as 9x6.")
    return int(corner_counts[0]), int(corner_counts[1])


def calibrate_camera(
    station_file: StationArgument,
    # The help shows this identifier. With a metavar, Typer would omit or repeat the "..." of a list.
    steps: Annotated[list[str] | None, Argument(help=_STEPS_HELP)] = None,
    camera_name: Annotated[str | None, Option("--camera", help="By default the station's first.")] = None,
    board_corners: Annotated[str, Option("--board", help="The chessboard's inner corners, across and down.")] = "9x6",
    square_mm: Annotated[float | None, Option("--square-mm", help="The side of one of its squares.")] = None,
    on_cylinder: Annotated[bool, Option("--cylinder", help="It is wrapped round an upright cylinder.")] = False,
    bypasses_rotator: Annotated[bool, Option("--fixed", help="This camera does not look through the rotator.")] = False,
    lamp_names: Annotated[list[str] | None, Option("--lamp", help="The lamps to switch on; by default all.")] = None,
    skip_prompts: Annotated[bool, Option("--yes", help="Do not wait for each target to be put in view.")] = False,
    show_stored: Annotated[bool, Option("--show", help="Print the stored calibration, and measure nothing.")] = False,
) -> None:
    """Measure a camera, its lamp and its polariser, step by step. The station must be stopped."""
    if show_stored:
        camera_name, values = app.calibration.load_stored_calibration(station_file, camera_name)
        text = values.model_dump_json(indent=1) if values else f"The camera {camera_name} is not calibrated."
        print_lines(*text.split("\n"))
        return
    options = app.calibration.CalibrationOptions(
        camera_name=camera_name,
        step_names=steps or (),
        lamp_names=lamp_names or (),
        bypasses_rotator=bypasses_rotator,
        board_corners=_parse_board_corners(board_corners),
        square_mm=square_mm,
        board_on_cylinder=on_cylinder,
    )
    calibration = app.calibration.calibrate_camera(station_file, options, _TerminalOperator(skip_prompts))
    print_lines(f"Stored revision {calibration.values.revision} in {calibration.path}")


def predict_cycles(station_file: StationArgument, recipe_number: _RecipeNumberOption = None) -> None:
    """Predict each recipe's time from trigger to Part Free, and show where it goes."""
    for prediction in app.cycle_time.predict_recipe_cycles(station_file, recipe_number):
        recipe = prediction.recipe
        total_s = prediction.total_s
        if prediction.missing_model_message:
            print_message(f"The station cannot run this recipe yet. {prediction.missing_model_message}")
        print_lines(f"Recipe {recipe.number}, {recipe.name}: {total_s:.2f} s")
        for cause, duration_s in sorted(prediction.durations_s.items(), key=lambda item: -item[1]):
            print_lines(f"  {cause:10}{duration_s:8.2f} s {duration_s / total_s:5.0%}")
        for limit_name, limit_s in (("the line's takt", recipe.takt_s), ("its time limit", recipe.time_limit_s)):
            if limit_s and total_s > limit_s:
                print_lines(f"  Warning: that exceeds {limit_name} of {limit_s:g} s.")


def _wait_for_part(requested_count: int | None, collected_count: int) -> bool:
    if requested_count is None and sys.stdin.isatty():
        print_message("Load a part and press Enter, or type q to quit.")
        return sys.stdin.readline() == "\n"
    return collected_count < (requested_count or 1)


def collect_parts(
    station_file: StationArgument,
    output_directory: Annotated[Path, Option("--output", "-o", help="The folder of the training set.")],
    recipe_number: _RecipeNumberOption = None,
    part_count: Annotated[
        int | None, Option("--parts", min=1, help="Take this many without waiting for Enter.")
    ] = None,
    with_plc: Annotated[bool, Option("--plc", help="Take a part on each PLC trigger, answering no decision.")] = False,
) -> None:
    """Collect raw frames, and fused pictures to label. It needs no model."""
    options = app.collection.CollectionOptions(output_directory, recipe_number, print_lines)
    if with_plc:
        app.collection.collect_with_plc(station_file, options, print_error)
        return
    app.collection.collect_without_plc(station_file, options, partial(_wait_for_part, part_count))
    print_message(f"Label the images in {output_directory / 'images'}, then run `unglint train {output_directory}`.")
