"""Time from array to boxes: swift against Ultralytics' YOLO11n and YOLO26n, and against SAHI.

Usage: python -m bench.detectors [MODEL]

MODEL is any swift model, by default the bundled model. It runs at full resolution. See bench/yolo_peers.py for setup.
"""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from bench import yolo_peers as peers
from bench.measure import measure_interleaved_ms, print_table
from unglint import Detector
from unglint.inference.backends.onnx_runtime import open_session
from unglint.inference.metadata import BUNDLED_MODEL_PATH

HEADER = ["Image", "Peer", "swift, ms", "Peer, ms", "Peer's network alone, ms"]
SIDES_PX = (224, 640, 1280)


def generate_noise_image(height: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def format_row(size: str, peer_name: str, swift_ms: float, *peer_times_ms: float) -> list[str]:
    peer_cells = (f"{peer_ms:.1f} ({peer_ms / swift_ms:.1f}x)" for peer_ms in peer_times_ms)
    return [size, peer_name, f"{swift_ms:.1f}", *peer_cells, ""][: len(HEADER)]


def compare_detectors(detector: Detector) -> Iterator[list[str]]:
    for side_px, name in product(SIDES_PX, ("yolo11n", "yolo26n")):
        path = peers.export_model(name, side_px)
        image = generate_noise_image(side_px, side_px)
        inputs = {"images": image.transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255}
        run_network = partial(open_session(path.read_bytes(), path).run, None, inputs)
        times_ms = measure_interleaved_ms(
            partial(detector.predict_defects, image, scale=1),
            partial(peers.create_predictor(path, imgsz=side_px), image),
            run_network,
        )
        yield format_row(f"{side_px}x{side_px}", name, *times_ms)
    image = generate_noise_image(2048, 2448)
    for suffix, runtime in ((".onnx", "ONNX Runtime"), (".pt", "PyTorch")):
        run_sahi = partial(peers.create_sliced_predictor(peers.export_model("yolo11n").with_suffix(suffix)), image)
        times_ms = measure_interleaved_ms(partial(detector.predict_defects, image, scale=1), run_sahi, round_count=3)
        yield format_row("2448x2048", f"SAHI, yolo11n on {runtime}", *times_ms)


if __name__ == "__main__":
    print_table(HEADER, compare_detectors(Detector(sys.argv[1] if len(sys.argv) > 1 else BUNDLED_MODEL_PATH)))
