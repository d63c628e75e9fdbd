"""Time from start to exit, and peak memory, of the commands that read image files.

Usage: python -m bench.image_commands [KEYWORD...]

Only the cases whose names contain every KEYWORD are run.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np

import unglint
from bench.measure import build_command, print_table
from testkit.scenes import BRACKET_S, SQUARE_ANGLES_DEG, Size, generate_frames, generate_mosaic
from unglint.core.arrays import Array


class Case(NamedTuple):
    name: str
    images: Sequence[Array]
    arguments: list[str]
    """The command and its options, without the input files."""
    suffix: str = ".tiff"


def create_fuse_case(
    size: Size, angles_deg: Sequence[float], exposures_s: Sequence[float], pixel_format: str = "8 bit"
) -> Case:
    frames = generate_frames(size, angles_deg, exposures_s, np.uint16 if pixel_format == "16 bit" else np.uint8)
    if pixel_format == "colour":
        frames = [np.dstack([frame, frame, frame // 2]) for frame in frames]
    angles_option = f"--angles={','.join(map(str, np.repeat(angles_deg, len(exposures_s))))}"
    exposures_option = f"--exposures={','.join(map(str, list(exposures_s) * len(angles_deg)))}"
    name = f"fuse {len(angles_deg)} x {len(exposures_s)}, {size[0]}x{size[1]}, {pixel_format}"
    return Case(name, frames, ["fuse", angles_option, exposures_option, "-o", "out.tiff"])


def create_stitch_case(tile_size: Size, grid_side: int, with_positions: bool = False) -> Case:
    """Cut `grid_side` x `grid_side` tiles that overlap by a fifth from a random surface."""
    width, height = tile_size
    step_x = width * 4 // 5
    step_y = height * 4 // 5
    surface_size = step_x * grid_side + width, step_y * grid_side + height
    texture = np.random.default_rng(0).integers(0, 4096, (surface_size[1] // 12, surface_size[0] // 12), np.uint16)
    surface = cv2.resize(texture, surface_size, interpolation=cv2.INTER_CUBIC)
    corners = [(column * step_x, row * step_y) for row in range(grid_side) for column in range(grid_side)]
    name = f"stitch {len(corners)} tiles, {width}x{height}, 16 bit"
    arguments = ["stitch", "-o", "out.tiff"]
    if with_positions:
        name += ", with positions"
        arguments.append(f"--positions={' '.join(f'{x},{y}' for x, y in corners)}")
    return Case(name, [surface[y : y + height, x : x + width] for x, y in corners], arguments)


def generate_cases() -> Iterator[Case]:
    yield create_fuse_case((640, 480), SQUARE_ANGLES_DEG, BRACKET_S[:1])
    yield create_fuse_case((1281, 1023), (10, 47, 83, 121, 155), BRACKET_S[:2], "16 bit")
    yield create_fuse_case((2448, 2048), SQUARE_ANGLES_DEG, BRACKET_S)
    yield create_fuse_case((2448, 2048), (0, 60, 120), BRACKET_S[:1], "colour")
    yield create_fuse_case((5472, 3648), SQUARE_ANGLES_DEG, BRACKET_S, "16 bit")
    mosaic = generate_mosaic((5472, 3648), 5e-4)
    yield Case("fuse a mosaic, 5472x3648, to PNG", [mosaic], ["fuse", "--mosaic", "-o", "out.png"], ".png")
    yield create_stitch_case((641, 479), 2)
    yield create_stitch_case((1281, 1023), 5)
    yield create_stitch_case((1281, 1023), 5, with_positions=True)
    yield create_stitch_case((5472, 3648), 2)
    frames = generate_frames((416, 288), SQUARE_ANGLES_DEG, BRACKET_S)
    image = unglint.fuse(frames, np.repeat(SQUARE_ANGLES_DEG, 3), BRACKET_S * 4).image
    inspect_arguments = ["inspect", "--model", "bundled", "--backend", "cpu"]
    yield Case("inspect 1 image, 416x288", [image], inspect_arguments)
    yield Case("inspect 300 images, 416x288", [image] * 300, inspect_arguments)
    yield Case("inspect 1 image, 5408x3744", [np.tile(image, (13, 13))], inspect_arguments)


def measure_command(arguments: Sequence[str], working_directory: str) -> tuple[float, float]:
    """Run `unglint`, and return its elapsed seconds and peak resident memory in MB."""
    start_time = time.perf_counter()
    # GNU time forks the command itself, so the peak excludes the memory of this process.
    command = ["time", "-f", "%M", *build_command(*arguments)]
    environment = os.environ | {"PYTHONPATH": str(Path.cwd())}
    process = subprocess.run(command, cwd=working_directory, capture_output=True, text=True, env=environment)
    if process.returncode:
        sys.exit(process.stderr)
    return time.perf_counter() - start_time, int(process.stderr.split()[-1]) / 1024


def measure_case(case: Case) -> list[str]:
    """Return the table row of the faster of two runs."""
    with TemporaryDirectory() as directory:
        filenames = [f"{index}{case.suffix}" for index in range(len(case.images))]
        for filename, image in zip(filenames, case.images, strict=True):
            unglint.write_image(Path(directory, filename), image)
        elapsed_s, peak_mb = min(measure_command([*case.arguments, *filenames], directory) for _ in range(2))
    return [case.name, f"{elapsed_s:.1f}", f"{peak_mb:.0f}"]


if __name__ == "__main__":
    cases = (case for case in generate_cases() if all(keyword in case.name for keyword in sys.argv[1:]))
    print_table(["Command", "Seconds, second run", "Peak memory, MB"], map(measure_case, cases))
