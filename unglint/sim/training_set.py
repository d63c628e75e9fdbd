"""A labelled dataset of simulated parts: `python -m unglint.sim.training_set DIR [PARTS]`."""

import sys
from pathlib import Path

import cv2
import numpy as np
from rich.progress import track

from unglint.core.arrays import Floats
from unglint.datasets.sample import Label
from unglint.files.images import write_image
from unglint.kernels.fusion import fuse
from unglint.sim import optics
from unglint.sim.part import DEFECT_CLASSES, VIEWS_DEG, generate_part

FIRST_SEED = 2**40
"""Greater than any Part ID, so that the simulated cell never presents a part from the training set."""
_FRAME_SETTINGS = [
    (angle_deg, exposure_us * 1e-6) for angle_deg in (0, 45, 90, 135) for exposure_us in optics.EXPOSURES_US
]
# Two parts in three have many defects, which makes training faster. The sequence repeats.
_DEFECT_COUNTS = (40, 3, 40, 0, 40, 40)


def _add_gross_defect(stokes: Floats, rng: np.random.Generator) -> Label:
    """Draw a line or a patch on `stokes` that is longer, straighter and higher in contrast than any regular defect.

    A network does not extrapolate to defects more severe than its training data. It treats their edges as the
    part's outline.
    """
    is_line = rng.random() < 0.6
    length_px = 14 * 12 ** rng.random()
    size_px = (length_px, rng.uniform(0.1, 3)) if is_line else (length_px / 2, length_px / 2 * rng.uniform(0.4, 1))
    rotation_deg = float(rng.choice([0, 90, rng.uniform(0, 180)]))
    centre_px = rng.uniform((90, 60), (optics.FRAME_WIDTH_PX - 90, optics.FRAME_HEIGHT_PX - 60)).tolist()
    rotated_rectangle = (centre_px, size_px, rotation_deg)
    mask = np.zeros(stokes.shape[1:], np.uint8)
    if is_line or rng.random() < 0.6:
        cv2.fillConvexPoly(mask, cv2.boxPoints(rotated_rectangle).round().astype(np.int32), 1)
    else:
        cv2.ellipse(mask, rotated_rectangle, 1, cv2.FILLED)
    if rng.random() < 0.3:
        gain = rng.uniform(1.3, 2.5)
        class_name = "scratch" if is_line else "bulge"
    else:
        gain = 0.7 * rng.random() ** 1.5
        class_name = "crack" if is_line else "pit"
    stokes[:, mask > 0] *= gain
    left, top, width, height = cv2.boundingRect(mask)
    return Label(class_name, (left - 1, top - 1, left + width + 1, top + height + 1))


def _format_yolo_label(label: Label) -> str:
    left, top, right, bottom = label.box / np.array([optics.FRAME_WIDTH_PX, optics.FRAME_HEIGHT_PX] * 2)
    centre = f"{(left + right) / 2:.5f} {(top + bottom) / 2:.5f}"
    return f"{DEFECT_CLASSES.index(label.name)} {centre} {right - left:.5f} {bottom - top:.5f}\n"


def write_training_set(output_directory: Path, part_count: int) -> None:
    """Write the fused views of `part_count` parts, with YOLO labels and a groups.csv."""
    (output_directory / "labels").mkdir(parents=True, exist_ok=True)
    (output_directory / "classes.txt").write_text("\n".join(DEFECT_CLASSES) + "\n")
    group_rows = ["file,part"]
    rng = np.random.default_rng(0)
    angles_deg, exposures_s = zip(*_FRAME_SETTINGS, strict=True)
    for part_index in track(range(part_count), "Simulating parts"):
        defect_count = _DEFECT_COUNTS[part_index % len(_DEFECT_COUNTS)]
        part = generate_part(FIRST_SEED + part_index, defect_count)
        for view_index, view_deg in enumerate(VIEWS_DEG):
            stokes = optics.render_stokes(part, view_deg)
            labels = [label for label, _ in optics.project_visible_defects(part, view_deg)]
            if defect_count == 3:
                labels += [_add_gross_defect(stokes, rng) for _ in range(3)]
            frames = [
                optics.expose_frame(optics.apply_polariser(stokes, angle_deg), exposure_s, rng)
                for angle_deg, exposure_s in _FRAME_SETTINGS
            ]
            fused = fuse(frames, angles_deg, exposures_s, white=optics.WHITE_LEVEL, black=optics.BLACK_LEVEL)
            stem = f"part{part_index}_view{view_index}"
            write_image(output_directory / "images" / f"{stem}.tiff", fused.image)
            (output_directory / "labels" / f"{stem}.txt").write_text("".join(map(_format_yolo_label, labels)))
            group_rows.append(f"images/{stem}.tiff,{part_index}")
    (output_directory / "groups.csv").write_text("\n".join(group_rows) + "\n")


if __name__ == "__main__":
    write_training_set(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 300)
