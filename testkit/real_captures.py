"""The public captures as (files, angles_deg, exposures_s), and errors against their published ground truth."""

import csv

import cv2
import numpy as np

import unglint

SQUARE_ANGLES_DEG = [0, 45, 90, 135]


def _read_exposure_list(directory):
    with (directory / "exposures.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [directory / row["file"] for row in rows], [float(row["seconds"]) for row in rows]


def list_knife_capture(data_directory):
    """Return the knife: four polariser angles at a single exposure."""
    files = [data_directory / f"polar/knife/NIR_filtre_nir_{angle}_aligned.tif" for angle in SQUARE_ANGLES_DEG]
    return files, SQUARE_ANGLES_DEG, None


def list_window_capture(data_directory):
    """Return the window: four exposures at four polariser angles."""
    files, exposures_s = _read_exposure_list(data_directory / "hdr/window-polar")
    return files, [int(file.stem.split("_")[1]) for file in files], exposures_s


def list_memorial_capture(data_directory):
    """Return the memorial church: a film bracket without a polariser."""
    files, exposures_s = _read_exposure_list(data_directory / "hdr/memorial")
    return files, None, exposures_s


def load_capture(capture):
    """Return a capture with its files replaced by their pixels."""
    files, angles_deg, exposures_s = capture
    return [unglint.read_image(file) for file in files], angles_deg, exposures_s


def read_mosaic_planes(data_directory, name):
    """Return the planes of a Sony polarisation mosaic at 0, 45, 90 and 135 degrees."""
    raw = unglint.read_image(data_directory / f"polar/mosaic/{name}_IMX250MZR.png")
    return [raw[1::2, 1::2], raw[::2, 1::2], raw[::2, ::2], raw[1::2, ::2]]


def compute_median_error(image, ground_truth):
    """Return the median relative error after fitting one scale factor."""
    ratio = image / np.maximum(ground_truth, 1e-9)
    return np.median(np.abs(ratio / np.median(ratio) - 1))


def measure_dendrite_error_px(data_directory, tile_order):
    """Return the maximum error of the stitched tiles' offsets."""
    directory = data_directory / "stitch/dendrite"
    names = [f"1-0{14 + index}.jpg" for index in tile_order]
    stitched = unglint.stitch([unglint.read_image(directory / name) for name in names])
    positions = {name: matrix[:2, 2] for name, matrix in zip(names, stitched.transforms, strict=True)}
    with (directory / "reference_offsets.csv").open() as file:
        rows = list(csv.DictReader(file))
    return max(
        np.hypot(*positions[row["to"]] - positions[row["from"]] - (int(row["dx"]), int(row["dy"]))) for row in rows
    )


def measure_graf_error_px(data_directory):
    """Return the maximum error over a grid of the first view's points that are visible in the other view."""
    directory = data_directory / "stitch/graf"
    third, first, second = unglint.stitch([unglint.read_image(directory / f"img{n}.png") for n in (3, 1, 2)]).transforms
    points = np.mgrid[0:800:20, 0:640:20].reshape(2, -1).T[None].astype(float)
    errors_px = []
    for number, matrix in ((2, second), (3, third)):
        storage = cv2.FileStorage(str(directory / f"H1to{number}p.xml"), cv2.FILE_STORAGE_READ)
        expected = cv2.perspectiveTransform(points, storage.getNode(f"H1{number}").mat())[0]
        actual = cv2.perspectiveTransform(points, np.linalg.inv(matrix) @ first)[0]
        is_visible = ((expected > 0) & (expected < (800, 640))).all(axis=1)
        errors_px.append(np.hypot(*(actual - expected).T)[is_visible].max())
    return max(errors_px)
