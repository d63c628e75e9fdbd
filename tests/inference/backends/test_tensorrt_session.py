"""The TensorRT session, its cache and its parity check, on the emulated GPU and the emulated TensorRT."""

import numpy as np
import onnx
import pytest

from unglint.core.errors import Fault
from unglint.files.capture import Capture, Frame, Shot
from unglint.inference.backends.half_precision import convert_to_half_precision
from unglint.inference.boxes import compute_pairwise_iou
from unglint.inference.detector import Detector
from unglint.inference.metadata import BUNDLED_MODEL_PATH
from unglint.inference.parity import ParityError
from unglint.inspection.inspector import Inspector
from unglint.inspection.result import Verdict
from unglint.kernels.backend import open_backend
from unglint.kernels.plan import plan_fusion
from unglint.sim import optics
from unglint.sim.part import generate_part

pytestmark = pytest.mark.usefixtures("tensorrt_library")
FRAME_SETTINGS = [(angle, exposure * 1e-6) for angle in (0, 45, 90, 135) for exposure in optics.EXPOSURES_US]


def create_gpu_detector(model=BUNDLED_MODEL_PATH):
    return Detector(model, backend="cuda")


def list_engines(gpu_cache_directory):
    return sorted((gpu_cache_directory / "engines").glob("*"))


@pytest.mark.parametrize("integrated", [False, True])
def test_frames_are_uploaded_once_and_detections_match_the_cpu(cuda_driver, integrated):
    cuda_driver.integrated = integrated
    rng = np.random.default_rng(0)
    stokes = optics.render_stokes(generate_part(7, defect_count=40), 0)[:, 40:201, 100:303]
    frames = [
        optics.expose_frame(optics.apply_polariser(stokes, angle), exposure_s, rng)
        for angle, exposure_s in FRAME_SETTINGS
    ]
    angles, exposures = zip(*FRAME_SETTINGS, strict=True)
    plan = plan_fusion(
        12, frames[0].shape, np.uint8, angles_deg=angles, exposures_s=exposures, black=optics.BLACK_LEVEL
    )
    gpu_detector = create_gpu_detector()
    cpu_detector = Detector(BUNDLED_MODEL_PATH)
    # The first use runs the parity checks.
    gpu_detector.predict_defects(gpu_detector.backend.fuse_frames(plan, frames))
    initial_bytes = cuda_driver.uploaded_bytes
    actual = gpu_detector.predict_defects(gpu_detector.backend.fuse_frames(plan, frames), 0.4)
    expected = cpu_detector.predict_defects(cpu_detector.backend.fuse_frames(plan, frames), 0.4)
    assert cuda_driver.uploaded_bytes - initial_bytes <= (0 if integrated else 1.01 * np.array(frames).nbytes)
    assert len(actual) == len(expected) > 0
    assert compute_pairwise_iou(actual.boxes, expected.boxes).max(axis=0).min() > 0.95
    np.testing.assert_allclose(actual.scores, expected.scores, atol=0.02)


def test_the_engine_is_fp16_with_float32_input_and_output():
    graph = onnx.load_from_string(convert_to_half_precision(BUNDLED_MODEL_PATH.read_bytes())).graph
    types = {weights.name: weights.data_type for weights in graph.initializer}
    assert {types[node.input[1]] for node in graph.node if node.op_type == "Conv"} == {onnx.TensorProto.FLOAT16}
    assert {tensor.type.tensor_type.elem_type for tensor in (*graph.input, *graph.output)} == {onnx.TensorProto.FLOAT}


def test_an_engine_is_built_once_per_model_release_and_gpu(
    tensorrt_library, cuda_driver, gpu_cache_directory, tmp_path
):
    create_gpu_detector()
    create_gpu_detector()
    assert tensorrt_library.build_count == 1
    tensorrt_library.__version__ = "11.4.0"
    create_gpu_detector()
    cuda_driver.name = "Another GPU"
    create_gpu_detector()
    model = onnx.load(BUNDLED_MODEL_PATH)
    model.doc_string = "retrained"
    onnx.save(model, tmp_path / "other.onnx")
    create_gpu_detector(tmp_path / "other.onnx")
    assert tensorrt_library.build_count == len(list_engines(gpu_cache_directory)) == 4


@pytest.mark.parametrize("failure", ["truncated", "empty", "does not load"])
def test_a_stale_engine_is_rebuilt(tensorrt_library, gpu_cache_directory, failure):
    create_gpu_detector()
    (path,) = list_engines(gpu_cache_directory)
    path.write_bytes(path.read_bytes()[: {"truncated": 5000, "empty": 0}.get(failure)])
    if failure == "does not load":
        tensorrt_library.engine_format += 1
    create_gpu_detector()
    create_gpu_detector()
    assert tensorrt_library.build_count == 2


def create_offset_transform(rows, offset):
    def add_offset(output):
        output[0, rows] += offset
        return output

    return add_offset


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (create_offset_transform(slice(4, None), 1.0), "a score differs"),
        (create_offset_transform(0, 3.0), "a box overlaps"),
        (create_offset_transform(5, np.nan), "NaN"),
    ],
)
def test_an_engine_that_differs_from_onnx_runtime_is_rejected_and_not_cached(
    tensorrt_library, gpu_cache_directory, transform, reason
):
    tensorrt_library.transform_output = transform
    with pytest.raises(ParityError, match=reason):
        create_gpu_detector()
    assert not list_engines(gpu_cache_directory)


def test_a_cached_engine_is_checked_again(tensorrt_library):
    create_gpu_detector()
    tensorrt_library.transform_output = create_offset_transform(slice(4, None), -1.0)
    with pytest.raises(ParityError):
        create_gpu_detector()


def test_a_failed_run_raises_instead_of_returning_the_previous_output(tensorrt_library):
    detector = create_gpu_detector()
    image = np.ones((40, 40), np.float32)
    detector(image)
    tensorrt_library.execution_succeeds = False
    with pytest.raises(Fault, match="could not run"):
        detector(image)


def test_auto_selects_the_gpu_and_does_not_fall_back_when_parity_fails(tensorrt_library):
    assert open_backend("auto").name == "cuda"
    tensorrt_library.transform_output = create_offset_transform(0, 3.0)
    with pytest.raises(ParityError):
        Detector(BUNDLED_MODEL_PATH, backend="auto")


@pytest.mark.parametrize(("defect_count", "verdict"), [(0, Verdict.ACCEPT), (40, Verdict.REJECT)])
def test_a_part_gets_its_true_verdict_on_the_gpu(defect_count, verdict):
    stokes = optics.render_stokes(generate_part(5, defect_count), 0)
    rng = np.random.default_rng(0)
    frames = (
        Frame(
            optics.expose_frame(optics.apply_polariser(stokes, angle), exposure_s, rng),
            optics.WHITE_LEVEL,
            optics.BLACK_LEVEL,
            angle,
            exposure_s,
        )
        for angle, exposure_s in FRAME_SETTINGS
    )
    inspector = Inspector.from_model(BUNDLED_MODEL_PATH, open_backend("cuda"))
    result = inspector.inspect_capture(Capture((Shot(0, inspector.file_camera, tuple(frames)),), "file"))
    assert result.verdict is verdict, result.reason
