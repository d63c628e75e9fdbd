"""Run `unglint fuse` and `unglint inspect` in another interpreter, and verify their results in this interpreter.

Usage: python -m tests.arm.compare PYTHON_COMMAND...
"""

import json
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

from testkit import reference_fusion
from unglint.files.images import read_image, write_image
from unglint.inference.boxes import compute_pairwise_iou
from unglint.inference.detector import Detector
from unglint.inference.metadata import BUNDLED_MODEL_PATH
from unglint.sim import optics
from unglint.sim.part import generate_part

FRAME_REQUESTS = list(product((0, 45, 90, 135), (exposure_us * 1e-6 for exposure_us in optics.EXPOSURES_US)))
ANGLES_DEG, EXPOSURES_S = zip(*FRAME_REQUESTS, strict=True)
PRINT_VERSIONS = (
    "import numpy, platform; print(platform.machine(), 'Python', platform.python_version(), 'NumPy', numpy.__version__)"
)


def run_target_python(*arguments):
    command = [*sys.argv[1:], *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def verify_fusion(output_path, defect_count):
    """Fuse a simulated part on the target, and return the maximum relative error against the float64 reference."""
    stokes = optics.render_stokes(generate_part(5, defect_count), 0)
    rng = np.random.default_rng(0)
    frames = [
        optics.expose_frame(optics.apply_polariser(stokes, angle_deg), exposure_s, rng)
        for angle_deg, exposure_s in FRAME_REQUESTS
    ]
    frame_paths = [output_path.with_name(f"{index}.png") for index in range(len(frames))]
    for path, frame in zip(frame_paths, frames, strict=True):
        write_image(path, frame)
    options = ["--angles", ",".join(map(str, ANGLES_DEG)), "--exposures", ",".join(map(str, EXPOSURES_S))]
    options += ["--white", optics.WHITE_LEVEL, "--black", optics.BLACK_LEVEL, "-o", output_path]
    run_target_python("-m", "unglint", "fuse", *frame_paths, *options)
    expected = reference_fusion.compute_reference_fusion(
        frames, ANGLES_DEG, EXPOSURES_S, white=optics.WHITE_LEVEL, black=optics.BLACK_LEVEL
    )
    max_error = (np.abs(read_image(output_path) - expected.image) / expected.total)[~expected.tied].max()
    assert max_error < 1e-3, max_error
    return max_error


def verify_inspection(image_path, expected_verdict):
    """Inspect an image on the target, compare its boxes with the host's, and return their count."""
    result = json.loads(run_target_python("-m", "unglint", "inspect", image_path, "--model", "bundled", "--json"))
    assert result["verdict"] == expected_verdict, result
    target_boxes = np.reshape([defect["box"] for defect in result["defects"]], (-1, 4))
    host_boxes = Detector(BUNDLED_MODEL_PATH).predict_defects(read_image(image_path)).boxes
    assert len(target_boxes) == len(host_boxes), result
    assert (compute_pairwise_iou(target_boxes, host_boxes).max(axis=1, initial=0) > 0.95).all(), result
    return len(host_boxes)


def main(directory):
    print(run_target_python("-c", PRINT_VERSIONS), end="", flush=True)
    fused_path = directory / "fused.tiff"
    for defect_count, verdict in ((40, "reject"), (0, "accept")):
        max_error = verify_fusion(fused_path, defect_count)
        box_count = verify_inspection(fused_path, verdict)
        print(f"Fused to {max_error:.0e} of the float64 reference; {verdict}, with the host's {box_count} defects.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
