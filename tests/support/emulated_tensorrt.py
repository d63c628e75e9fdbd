"""A fake of `tensorrt` in which an engine is its ONNX file, run by ONNX Runtime.

It exercises the session's logic and proves nothing about TensorRT. test_tensorrt_api.py checks the calls against
NVIDIA's bindings and parser.
"""

import pickle
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import onnxruntime


class _Engine:
    """An engine that is also its own execution context."""

    num_io_tensors = 2

    def __init__(self, library, model, profile):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._library = library
        self._session = onnxruntime.InferenceSession(model, options)
        self._addresses = {}
        self._input_name, self._min_shape, _, self._max_shape = profile
        self._output_name = self._session.get_outputs()[0].name

    def create_execution_context(self):
        return self

    def get_tensor_name(self, index):
        return (self._output_name, self._input_name)[index]

    def get_tensor_mode(self, name):
        return "input" if name == self._input_name else "output"

    def set_input_shape(self, _name, shape):
        self._shape = shape
        return all(low <= side <= high for low, side, high in zip(self._min_shape, shape, self._max_shape, strict=True))

    def _run_model(self, image):
        return self._session.run(None, {self._input_name: image})[0]

    def get_tensor_shape(self, _name):
        return self._run_model(np.zeros(self._shape, np.float32)).shape

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        driver = self._library.driver
        shape = self._shape
        addresses = dict(self._addresses)

        def run_queued_inference():
            image = driver.memory.view_bytes(addresses[self._input_name], 4 * int(np.prod(shape))).view(np.float32)
            output = self._library.transform_output(self._run_model(image.reshape(shape))).ravel().view(np.uint8)
            driver.memory.view_bytes(addresses[self._output_name], output.size)[:] = output

        driver.require_context()
        if self._library.execution_succeeds:
            driver.streams[stream].queue.append(run_queued_inference)
        return self._library.execution_succeeds


class EmulatedTensorRt:
    """The module's interface, with attributes for fault injection.

    Attributes:
        transform_output: Applied to each output of an engine.
        execution_succeeds: The result of `execute_async_v3`.
        engine_format: An engine that was built with another value does not deserialise.
    """

    Logger = MemoryPoolType = INetworkDefinition = Mock()
    Dims = tuple
    NetworkDefinitionCreationFlag = SimpleNamespace(STRONGLY_TYPED=1)
    TensorIOMode = SimpleNamespace(INPUT="input")

    def __init__(self, driver):
        self.driver = driver
        self.__version__ = "10.3.0"
        self.build_count = 0
        self.transform_output = lambda output: output
        self.execution_succeeds = True
        self.engine_format = 0

    def OnnxParser(self, network, _logger):  # noqa: N802
        def parse_model(model):
            network.model = model
            network.get_input(0).name = onnxruntime.InferenceSession(model).get_inputs()[0].name
            return True

        return SimpleNamespace(parse=parse_model)

    def Builder(self, _logger):  # noqa: N802
        def build_engine(network, config):
            self.build_count += 1
            (profile,) = config.add_optimization_profile.call_args.args
            return pickle.dumps((self.engine_format, network.model, profile.set_shape.call_args.args))

        return Mock(build_serialized_network=build_engine)

    def Runtime(self, _logger):  # noqa: N802
        def load_engine(plan):
            engine_format, model, profile = pickle.loads(plan)
            return _Engine(self, model, profile) if engine_format == self.engine_format else None

        return SimpleNamespace(deserialize_cuda_engine=load_engine)
