"""Speed of the imaging kernels against their peers, with the same thread count.

Usage: python -m bench.imaging [fuse] [tone] [stitch] [growth]
"""

import sys
import tracemalloc
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import cv2
import numba
import numpy as np
import polanalyser

import unglint
from bench.measure import Workload, get_data_directory, measure_interleaved_ms, measure_median_ms, print_table
from testkit.scenes import BRACKET_S, SQUARE_ANGLES_DEG, generate_frames, generate_mosaic
from unglint.core.arrays import Array
from unglint.kernels.jit import run_in_row_bands

SIZE = 2448, 2048
GROWTH_SIZES = ((640, 480), (1281, 1023), SIZE, (5472, 3648), (8192, 6144))
CALIBRATED_ANGLES_DEG = (0.4, 44.1, 90.7, 135.2)
NINE_EXPOSURES_S = 40e-6 * 2.0 ** np.arange(9)
BRACKET_ARGUMENTS = np.repeat(SQUARE_ANGLES_DEG, 3), BRACKET_S * 4
"""The angle and the exposure of every frame in a capture of 4 angles x 3 exposures."""
Row = list[object]


def create_fusion_workload(frames: Sequence[Array], *arguments: Any, **options: Any) -> Workload:
    """Return a call of `unglint.fuse` that reuses its output buffers."""
    return partial(unglint.fuse, frames, *arguments, **options, out=unglint.fuse(frames, *arguments, **options))


def fuse_with_polanalyser(planes: Sequence[Array], angles_deg: Sequence[float] = SQUARE_ANGLES_DEG) -> Array:
    return polanalyser.cvtStokesToImin(polanalyser.calcStokes(planes, np.radians(angles_deg)))


def fuse_mosaic_with_polanalyser(mosaic: Array, demosaicing_code: object) -> Array:
    return fuse_with_polanalyser(polanalyser.demosaicing(mosaic, demosaicing_code))


def merge_with_opencv(frames: Sequence[Array], exposures_s: Sequence[float], response: Array | None = None) -> Array:
    response_arguments = () if response is None else (response.reshape(256, 1),)
    return cv2.createMergeDebevec().process(frames, np.array(exposures_s, np.float32), *response_arguments)


@numba.njit(nogil=True)
def _move_bytes(a: Array, b: Array, c: Array, d: Array, image: Array, blind: Array, start: int, stop: int) -> None:
    """Read and write as many bytes as the fusion of four frames does, with minimal arithmetic."""
    for y in range(start, stop):
        for x in range(image.shape[1]):
            value = a[y, x] ^ b[y, x]
            is_blind = c[y, x] > d[y, x]
            image[y, x] = value
            blind[y, x] = is_blind


def compare_with_peer(name: str, workload: Workload, peer_name: str, peer: Workload, round_count: int = 9) -> Row:
    unglint_ms, peer_ms = measure_interleaved_ms(workload, peer, round_count=round_count)
    return [name, f"{unglint_ms:.1f}", peer_name, f"{peer_ms:.1f}", f"{peer_ms / unglint_ms:.3g}x"]


def compare_fusion() -> Iterator[Row]:
    four_frames = generate_frames(SIZE, SQUARE_ANGLES_DEG, BRACKET_S[1:2])
    twelve_frames = generate_frames(SIZE, SQUARE_ANGLES_DEG, BRACKET_S)
    buffers = np.empty(SIZE[::-1], np.float32), np.empty(SIZE[::-1], np.bool_)
    peer = partial(fuse_with_polanalyser, four_frames)
    yield compare_with_peer("4 angles", create_fusion_workload(four_frames, SQUARE_ANGLES_DEG), "polanalyser", peer)
    yield compare_with_peer(
        "4 angles",
        create_fusion_workload(four_frames, SQUARE_ANGLES_DEG),
        "a loop that moves the same bytes",
        partial(run_in_row_bands, _move_bytes, SIZE[::-1], *four_frames, *buffers),
    )
    allocating_workload = partial(unglint.fuse, four_frames, SQUARE_ANGLES_DEG)
    yield compare_with_peer("4 angles, new buffers", allocating_workload, "polanalyser", peer)
    for name, angles_deg, dtype in (
        ("4 angles, 16 bit", SQUARE_ANGLES_DEG, np.uint16),
        ("4 calibrated angles", CALIBRATED_ANGLES_DEG, np.uint8),
        ("3 angles", (0, 60, 120), np.uint8),
        ("8 angles", np.arange(8) * 22.5, np.uint8),
    ):
        frames = generate_frames(SIZE, angles_deg, BRACKET_S[1:2], dtype)
        peer = partial(fuse_with_polanalyser, frames, angles_deg)
        yield compare_with_peer(name, create_fusion_workload(frames, angles_deg), "polanalyser", peer)
    brackets = [twelve_frames[start : start + 3] for start in range(0, 12, 3)]
    yield compare_with_peer(
        "4 angles x 3 exposures",
        create_fusion_workload(twelve_frames, *BRACKET_ARGUMENTS),
        "MergeDebevec, then polanalyser",
        lambda: fuse_with_polanalyser([merge_with_opencv(bracket, BRACKET_S) for bracket in brackets]),
    )
    mosaic = generate_mosaic(SIZE, BRACKET_S[1])
    for name, bayer, demosaicing_code in (
        ("Mosaic", None, polanalyser.COLOR_PolarMono),
        ("Colour mosaic", "RGGB", polanalyser.COLOR_PolarRGB),
    ):
        peer = partial(fuse_mosaic_with_polanalyser, mosaic, demosaicing_code)
        yield compare_with_peer(name, create_fusion_workload([mosaic], mosaic=True, bayer=bayer), "polanalyser", peer)
    nine_frames = generate_frames(SIZE, [0], NINE_EXPOSURES_S)
    gamma_curve = (np.arange(1, 257, dtype=np.float32) / 128) ** 2.2
    for name, response in (("9 exposures, linear", None), ("9 exposures, response curve", gamma_curve)):
        yield compare_with_peer(
            name,
            create_fusion_workload(nine_frames, None, NINE_EXPOSURES_S, response=response),
            "MergeDebevec",
            partial(merge_with_opencv, nine_frames, NINE_EXPOSURES_S, response),
        )


def compare_tone_mapping() -> Iterator[Row]:
    """Compare on a colour image, since OpenCV's operator accepts no other."""
    grey = unglint.fuse(generate_frames(SIZE, [0], NINE_EXPOSURES_S), None, NINE_EXPOSURES_S).image
    colour = np.dstack([grey, 0.8 * grey, 0.6 * grey])
    peer = partial(cv2.createTonemapReinhard().process, colour)
    for method in ("log", "normalised", "reinhard", "ward"):
        workload = partial(unglint.tone_map, colour, method)
        yield compare_with_peer(f"Tone map: {method}", workload, "TonemapReinhard", peer)


def stitch_with_opencv(tiles: Sequence[Array]) -> Array:
    """Stitch with full-size SIFT, FLANN and RANSAC. Unlike `unglint.stitch`, this requires tiles in adjacent order."""
    features = [cv2.SIFT.create().detectAndCompute(cv2.cvtColor(tile, cv2.COLOR_RGB2GRAY), None) for tile in tiles]
    transforms = [np.eye(3)]
    for (target_keypoints, target_descriptors), (source_keypoints, source_descriptors) in pairwise(features):
        candidates = cv2.FlannBasedMatcher().knnMatch(source_descriptors, target_descriptors, 2)
        matches = [best for best, second in candidates if best.distance < 0.75 * second.distance]
        source_points = np.array([source_keypoints[match.queryIdx].pt for match in matches], np.float32)
        target_points = np.array([target_keypoints[match.trainIdx].pt for match in matches], np.float32)
        transforms.append(transforms[-1] @ cv2.findHomography(source_points, target_points, cv2.RANSAC, 3)[0])
    positions = np.array([transform[:2, 2] for transform in transforms])
    size = (np.ptp(positions, axis=0) + tiles[0].shape[1::-1]).astype(int)
    canvas = np.zeros((size[1], size[0], 3), np.uint8)
    to_canvas = np.eye(3)
    to_canvas[:2, 2] = -positions.min(axis=0)
    for tile, transform in zip(tiles, transforms, strict=True):
        cv2.warpPerspective(tile, to_canvas @ transform, size.tolist(), canvas, borderMode=cv2.BORDER_TRANSPARENT)
    return canvas


def compare_stitching() -> Iterator[Row]:
    tiles = [unglint.read_image(path) for path in sorted((get_data_directory() / "stitch/dendrite").glob("*.jpg"))]
    yield compare_with_peer(
        "Stitching the 4 dendrite tiles",
        partial(unglint.stitch, tiles),
        "full-size SIFT",
        partial(stitch_with_opencv, tiles),
        round_count=1,
    )


def measure_growth() -> Iterator[Row]:
    """Yield times and memory by image size. Memory is NumPy's peak in a call that allocates its result."""
    unglint.fuse(np.zeros((12, 8, 8), np.uint8), *BRACKET_ARGUMENTS)  # excludes the loading of code from the peak
    for width, height in GROWTH_SIZES:
        frames = generate_frames((width, height), SQUARE_ANGLES_DEG, BRACKET_S)
        tracemalloc.start()
        radiance = unglint.fuse(frames, *BRACKET_ARGUMENTS).image
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        workloads = [
            create_fusion_workload(frames[1::3], SQUARE_ANGLES_DEG),
            create_fusion_workload(frames, *BRACKET_ARGUMENTS),
            create_fusion_workload(frames[:1], mosaic=True),
            partial(unglint.tone_map, radiance, "reinhard"),
            partial(unglint.check_frames, frames, *BRACKET_ARGUMENTS),
        ]
        yield [
            f"{width}x{height}",
            *(f"{measure_median_ms(workload, 0.3):.2f}" for workload in workloads),
            f"{peak_bytes / (width * height):.1f}",
        ]


def main(table_names: Sequence[str]) -> None:
    comparisons = {"fuse": compare_fusion, "tone": compare_tone_mapping, "stitch": compare_stitching}
    if selected := [compare for name, compare in comparisons.items() if name in table_names]:
        header = ["Work", "unglint, ms", "Peer", "Peer, ms", "Speed-up"]
        print_table(header, (row for compare in selected for row in compare()))
    if "growth" in table_names:
        header = [
            "Size",
            "4 angles, ms",
            "4 x 3, ms",
            "Mosaic, ms",
            "Reinhard, ms",
            "Checks on 4 x 3, ms",
            "4 x 3, bytes a pixel",
        ]
        print_table(header, measure_growth())


if __name__ == "__main__":
    main(sys.argv[1:] or ["fuse", "tone", "stitch", "growth"])
