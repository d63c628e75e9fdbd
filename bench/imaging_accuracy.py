"""Error of the imaging kernels on real data, against published ground truth.

Usage: python -m bench.imaging_accuracy
"""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import unglint
from bench.measure import get_data_directory, print_table
from testkit import real_captures, reference_fusion


def measure_fusion_errors(data_directory: Path) -> Iterator[list[str]]:
    captures = {
        "knife": real_captures.load_capture(real_captures.list_knife_capture(data_directory)),
        "window-polar": real_captures.load_capture(real_captures.list_window_capture(data_directory)),
        "carps": (real_captures.read_mosaic_planes(data_directory, "carps"), real_captures.SQUARE_ANGLES_DEG, None),
    }
    for name, (frames, angles_deg, exposures_s) in captures.items():
        white = 0.99 * np.iinfo(frames[0].dtype).max
        expected = reference_fusion.compute_reference_fusion(frames, angles_deg, exposures_s, white=white)
        actual = unglint.fuse(frames, angles_deg, exposures_s, white=white)
        error = np.abs(actual.image - expected.image) / (expected.total + 1e-9)
        yield [f"{name}: worst pixel against float64, as a fraction of its total intensity", f"{error.max():.0e}"]


def measure_response_error(data_directory: Path) -> list[str]:
    frames, _, exposures_s = real_captures.load_capture(real_captures.list_memorial_capture(data_directory))
    ground_truth = unglint.read_image(data_directory / "hdr/memorial/memorial.hdr")
    radiance = unglint.fuse(frames, None, exposures_s, response=unglint.recover_response(frames, exposures_s)).image
    times_s = np.array(exposures_s, np.float32)
    opencv_response = cv2.createCalibrateDebevec().process(frames, times_s)
    opencv_radiance = cv2.createMergeDebevec().process(frames, times_s, opencv_response)
    error = real_captures.compute_median_error(radiance, ground_truth)
    opencv_error = real_captures.compute_median_error(opencv_radiance, ground_truth)
    title = "memorial: median error against the author's map, after one scale factor"
    return [title, f"{error:.1%} (OpenCV: {opencv_error:.1%})"]


def measure_errors(data_directory: Path) -> Iterator[list[str]]:
    yield from measure_fusion_errors(data_directory)
    yield measure_response_error(data_directory)
    dendrite_error_px = real_captures.measure_dendrite_error_px(data_directory, range(4))
    yield ["dendrite: worst offset against the publisher's", f"{dendrite_error_px:.1f} px"]
    graf_error_px = real_captures.measure_graf_error_px(data_directory)
    yield ["graf: worst point against the published homographies", f"{graf_error_px:.1f} px"]


if __name__ == "__main__":
    print_table(["Real data", "Error"], measure_errors(get_data_directory()))
