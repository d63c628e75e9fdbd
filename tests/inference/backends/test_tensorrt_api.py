"""The TensorRT calls, checked against NVIDIA's code. Each release is loaded in a separate process."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import unglint
from unglint.inference.metadata import BUNDLED_MODEL_PATH
from unglint.models.networks.network_config import ARCHITECTURES

SOURCE_PATH = Path(unglint.__file__).parent / "inference/backends/tensorrt_api.py"
# The bindings do not import without libraries that define these. Nothing calls them.
ENTRY_POINTS = (
    *(f"create{name}_INTERNAL" for name in ("InferBuilder", "InferRefitter", "InferRuntime")),
    *(f"create{name}_INTERNAL" for name in ("NvOnnxParser", "NvOnnxParserRefitter")),
    *("getBuilderPluginRegistry", "getPluginRegistry", "getNvOnnxParserVersion", "initLibNvInferPlugins"),
)
MUTATIONS = {
    "execute_async_v3(stream_handle)": "execute_async_v2(stream_handle)",
    "STRONGLY_TYPED": "STRONGLY_TYPE",
    "set_tensor_address(name, address)": "set_tensor_address(address, name)",
    "build_serialized_network(network, config)": "build_serialized_network(network)",
}


def run_python(*arguments, interpreter=sys.executable, **options):
    return subprocess.run([interpreter, *map(str, arguments)], capture_output=True, text=True, **options)


@pytest.mark.parametrize("major_version", [10, 11])
def test_every_name_and_call_matches_the_nvidia_bindings(nvidia_tool_finder, find_program, tmp_path, major_version):
    pytest.importorskip("mypy")
    bindings = nvidia_tool_finder(f"tensorrt-{major_version}/tensorrt_bindings")
    (tmp_path / "empty.c").write_text("".join(f"void {name}(void) {{}}\n" for name in ENTRY_POINTS))
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        subprocess.run(
            [find_program("cc"), "-shared", "empty.c", "-o", f"lib{library}.so.{major_version}"],
            cwd=tmp_path,
            check=True,
        )
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": f"{bindings}:{bindings.parent}"}
    interpreter = nvidia_tool_finder("tensorrt-10/python") if major_version == 10 else sys.executable
    stubgen = "from mypy.stubgen import main; main(['-m', 'tensorrt', '-o', '.'])"
    process = run_python("-c", stubgen, interpreter=interpreter, cwd=tmp_path, env=environment)
    assert process.returncode == 0, process.stderr
    # stubgen writes invalid Python for some unused layers, and lets the data type `bool` hide Python's.
    stub = re.sub(r"(?m)^(bool: .*|    def add_(?!optimization).*)$", "", (tmp_path / "tensorrt.pyi").read_text())
    # Nor does it see the buffer protocol, which the builds below exercise.
    stub = stub.replace("class IHostMemory:", "class IHostMemory:\n    def __bytes__(self) -> bytes: ...")
    (tmp_path / "tensorrt.pyi").write_text(f"# mypy: ignore-errors\n{stub}\n__version__: str\n")

    source = re.sub(r"from unglint\S* import (\w+)", r"class \1(Exception): ...", SOURCE_PATH.read_text())
    mutated_source = source
    for original, replacement in MUTATIONS.items():
        mutated_source = mutated_source.replace(original, replacement)
    (tmp_path / "original.py").write_text(source)
    (tmp_path / "mutated.py").write_text(mutated_source)
    options = "--config-file=", "--follow-imports=silent", "--no-site-packages", "--disallow-any-expr"
    report = run_python("-m", "mypy", *options, "original.py", "mutated.py", cwd=tmp_path).stdout
    assert "original.py" not in report, report
    lines = mutated_source.splitlines()
    flagged_lines = " ".join(lines[int(number) - 1] for number in re.findall(r"mutated.py:(\d+): error", report))
    assert all(replacement in flagged_lines for replacement in MUTATIONS.values()), report


BUILD_SCRIPT = """
import sys, pathlib, tensorrt_rtx_libs, tensorrt_rtx_bindings
sys.modules["tensorrt"] = tensorrt_rtx_bindings
from unglint.inference.backends import half_precision, tensorrt_api
model = half_precision.convert_to_half_precision(pathlib.Path(sys.argv[1]).read_bytes())
print(len(tensorrt_api.build_engine(model, *((1, 1, side, side) for side in (32, 1024, 2560)))))
"""


def build_with_tensorrt_rtx(nvidia_tool_finder, model):
    """Build in a subprocess with TensorRT-RTX, the only TensorRT that parses and builds without a GPU."""
    return run_python(
        "-c", BUILD_SCRIPT, model, env=os.environ | {"PYTHONPATH": str(nvidia_tool_finder("tensorrt-rtx"))}
    )


@pytest.mark.parametrize("name", ["bundled", *ARCHITECTURES])
def test_tensorrt_builds_the_fp16_form_of_every_architecture(nvidia_tool_finder, tmp_path_factory, name):
    nvidia_tool_finder("tensorrt-rtx")
    pytest.importorskip("torch")
    from tests.support.tiny_models import get_tiny_model_path

    process = build_with_tensorrt_rtx(
        nvidia_tool_finder, BUNDLED_MODEL_PATH if name == "bundled" else get_tiny_model_path(name, tmp_path_factory)
    )
    assert process.returncode == 0, process.stderr
    assert int(process.stdout) > 1_000_000


def test_an_operator_that_tensorrt_lacks_is_named_in_the_error(nvidia_tool_finder, tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(BUNDLED_MODEL_PATH)
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "UnknownOperator"
    onnx.save(model, tmp_path / "unsupported.onnx")
    assert re.search(
        "Fault: TensorRT .* cannot read the model's UnknownOperator",
        build_with_tensorrt_rtx(nvidia_tool_finder, tmp_path / "unsupported.onnx").stderr,
    )
