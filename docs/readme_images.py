"""Render the README's two images from the simulator. It needs the test extra and Chromium.

Usage: python -m docs.readme_images
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from tests.support.station_harness import run_station
from unglint.app.examples import write_example
from unglint.core.arrays import Array
from unglint.files.images import read_image, write_image
from unglint.inspection.drawing import compose_image_grid, convert_to_display_rgb, draw_box
from unglint.runtime.records.image_store import get_image_directory
from unglint.runtime.records.part_record import DefectRecord
from unglint.sim import optics
from unglint.sim.part import generate_part

BAD_PART_ID = 55


def write_screenshot(path: Path) -> tuple[DefectRecord, Array]:
    """Capture the live page after a reject. Return the part's first defect and the fused image that shows it."""
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        station_file = write_example(Path(directory))
        station_file.write_text(station_file.read_text().replace("5020", "0").replace("8080", "0"))
        with run_station(station_file) as harness:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(harness.address)
            for part_id in (*range(27, 34), BAD_PART_ID):
                harness.plc.inspect_part(part_id)
            page.wait_for_timeout(1200)
            page.screenshot(path=path)
            record = harness.last_record
        defect = record["defects"][0]
        image_directory = get_image_directory(station_file.parent / "data", record["serial"], "pictures")
        return defect, read_image(image_directory / f"view{defect['view']}_top.jpg")


def write_glare_comparison(path: Path, defect: DefectRecord, fused_image: Array) -> None:
    """Write a single exposure, the fused image and the annotated fused image side by side."""
    irradiance = optics.render_stokes(generate_part(BAD_PART_ID), 90 * defect["view"])[0] / 2
    single_exposure = optics.expose_frame(irradiance, optics.EXPOSURES_US[-1] / 1e6, np.random.default_rng(0))
    annotated_image = convert_to_display_rgb(fused_image)
    draw_box(annotated_image, defect["box"], text=f"{defect['class']} {defect['length_mm']:.1f} mm")
    panels = [
        ("One ordinary exposure", convert_to_display_rgb(single_exposure)),
        ("Four angles x three exposures, fused", convert_to_display_rgb(fused_image)),
        ("Rejected", annotated_image),
    ]
    write_image(path, compose_image_grid(panels))


def main(output_directory: Path) -> None:
    defect, fused_image = write_screenshot(output_directory / "screen.png")
    write_glare_comparison(output_directory / "glare.png", defect, fused_image)


if __name__ == "__main__":
    main(Path(__file__).parent)
