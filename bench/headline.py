"""Time from the last frame to the verdict, at 2448x2048 with four angles and three exposures.

Usage: python -m bench.headline

Every pipeline runs in a separate process, so that its peak memory can be measured. See bench/yolo_peers.py for setup.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench import yolo_peers as peers
from bench.measure import measure_median_ms, print_table

HEIGHT_PX = 2048
WIDTH_PX = 2448
ANGLES_DEG = (0, 45, 90, 135)
EXPOSURES_US = (500, 2000, 8000)
UNGLINT_PIPELINE = "unglint"
MODEL_SUFFIX_BY_PEER_PIPELINE = {"glued, YOLO11n on ONNX Runtime": ".onnx", "glued, YOLO11n on PyTorch": ".pt"}
Pipeline = Callable[[], str]
"""Processes the frames, and describes the outcome."""


def simulate_frames() -> np.ndarray:
    """Return (angles, exposures, height, width) frames of a grid of simulated parts, with and without defects."""
    from unglint.sim import optics
    from unglint.sim.part import generate_part

    views = [optics.render_stokes(generate_part(seed), 0.0) for seed in range(48)]
    stokes = np.block([views[row * 6 : row * 6 + 6] for row in range(8)])[:, :HEIGHT_PX, :WIDTH_PX]
    rng = np.random.default_rng(0)
    frames = []
    for angle_deg in ANGLES_DEG:
        irradiance = optics.apply_polariser(stokes, angle_deg)
        frames.append([optics.expose_frame(irradiance, exposure_us / 1e6, rng) for exposure_us in EXPOSURES_US])
    return np.array(frames)


def write_inputs(directory: Path) -> None:
    """Write the frames and the bundled model, whose valid range is refitted because it covers single parts only."""
    import onnx

    from unglint import Detector, fuse
    from unglint.export.model_file import write_model
    from unglint.inference import metadata, valid_range

    frames = simulate_frames()
    np.save(directory / "frames.npy", frames)
    angles_deg = np.repeat(ANGLES_DEG, 3)
    exposures_s = np.tile(EXPOSURES_US, 4) / 1e6
    image = fuse(frames.reshape(-1, HEIGHT_PX, WIDTH_PX), angles_deg, exposures_s, white=253, black=2).image
    bundled_metadata = Detector(metadata.BUNDLED_MODEL_PATH).metadata
    image_metrics = valid_range.measure_image_metrics(image, bundled_metadata.encoding, 1)
    changes = {"scale": 1, "valid_range": valid_range.fit_valid_range([image_metrics])}
    network = onnx.load(metadata.BUNDLED_MODEL_PATH)
    write_model(network, bundled_metadata.model_copy(update=changes), directory / "model.onnx")


def create_unglint_pipeline(pixels: np.ndarray, model_path: Path) -> Pipeline:
    """Return the full inspection: frame checks, fusion, valid range, full-resolution detection, measurement, rules."""
    from unglint.files.capture import Capture, Frame, Shot
    from unglint.inspection.inspector import Inspector
    from unglint.inspection.recipe import Recipe
    from unglint.kernels.backend import CpuBackend

    recipe = {
        "model": model_path,
        "mm_per_px": 0.1,
        "capture": {"angles_deg": ANGLES_DEG, "exposures_us": EXPOSURES_US},
        "imaging": {"polarised_lamp": True},
    }
    inspector = Inspector(Recipe.model_validate(recipe), CpuBackend())
    frames = (
        Frame(pixels[angle_index, exposure_index], 253, 2, angle_deg, exposure_us / 1e6)
        for angle_index, angle_deg in enumerate(ANGLES_DEG)
        for exposure_index, exposure_us in enumerate(EXPOSURES_US)
    )
    capture = Capture((Shot(0, "top", tuple(frames)),), "simulated")

    def run_pipeline() -> str:
        result = inspector.inspect_capture(capture)
        if not result.findings:
            sys.exit(f"The inspection has no findings, so its time would omit stages. Its reason: {result.reason}")
        return f"{result.verdict.value}, {len(result.findings)} defects measured"

    return run_pipeline


def create_peer_pipeline(pixels: np.ndarray, model_suffix: str) -> Pipeline:
    """Return a pipeline of OpenCV's MergeDebevec, polanalyser and SAHI."""
    import cv2
    import polanalyser

    merger = cv2.createMergeDebevec()
    predict_boxes = peers.create_sliced_predictor(peers.export_model("yolo11n").with_suffix(model_suffix))
    exposures_s = np.array(EXPOSURES_US, np.float32) / 1e6

    def run_pipeline() -> str:
        stokes = polanalyser.calcLinearStokes(
            [merger.process(list(bracket), exposures_s) for bracket in pixels], np.radians(ANGLES_DEG)
        )
        min_intensity = polanalyser.cvtStokesToImin(stokes).astype(np.float32)
        image = cv2.convertScaleAbs(cv2.log(cv2.max(min_intensity, 1.0)), alpha=30)
        return f"{len(predict_boxes(cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)))} boxes, untrained"

    return run_pipeline


def measure_pipeline(name: str, input_directory: Path) -> None:
    """Print the pipeline's time in ms, this process's peak memory in MB and the outcome, as a JSON list."""
    pixels = np.load(input_directory / "frames.npy")
    if name == UNGLINT_PIPELINE:
        run_pipeline = create_unglint_pipeline(pixels, input_directory / "model.onnx")
    else:
        run_pipeline = create_peer_pipeline(pixels, MODEL_SUFFIX_BY_PEER_PIPELINE[name])
    time_ms = measure_median_ms(run_pipeline, duration_s=2)
    outcome = run_pipeline()
    peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    print(json.dumps([time_ms, int(peak_kb) * 1024 / 1e6, outcome]))


def main() -> None:
    peers.export_model("yolo11n")
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(Path(directory))
        # The first run fills Numba's cache, as a station's first start does.
        for name in (UNGLINT_PIPELINE, UNGLINT_PIPELINE, *MODEL_SUFFIX_BY_PEER_PIPELINE):
            output = subprocess.check_output([sys.executable, "-m", "bench.headline", name, directory], text=True)
            results[name] = json.loads(output.splitlines()[-1])
    unglint_ms, unglint_mb, _ = results[UNGLINT_PIPELINE]
    rows = (
        [name, f"{time_ms:.0f} ({time_ms / unglint_ms:.1f}x)", f"{peak_mb:.0f} ({peak_mb / unglint_mb:.1f}x)", outcome]
        for name, (time_ms, peak_mb, outcome) in results.items()
    )
    print_table(["Pipeline", "ms", "Peak memory, MB", "Outcome"], rows)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure_pipeline(sys.argv[1], Path(sys.argv[2]))
    else:
        main()
