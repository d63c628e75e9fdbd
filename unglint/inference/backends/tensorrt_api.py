"""Every call to TensorRT, in the form that 10.3 to 11 share. The tests type-check it against their bindings."""

import tensorrt as trt

from unglint.core.errors import Fault

BatchShape = tuple[int, int, int, int]
_WORKSPACE_BYTES = 2 << 30
_logger: trt.Logger = trt.Logger(trt.Logger.Severity.ERROR)


def get_version() -> str:
    """Return the version of the installed TensorRT."""
    return str(trt.__version__)


def _parse_model(builder: trt.Builder, onnx_bytes: bytes) -> tuple[trt.INetworkDefinition, trt.OnnxParser]:
    """Return the network and its parser, which owns the weights and must outlive the network."""
    network: trt.INetworkDefinition = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _logger)
    if not parser.parse(onnx_bytes):
        error: trt.ParserError = parser.get_error(0)
        raise Fault(
            f"TensorRT {get_version()} cannot read the model's {error.node_operator() or 'file'}: {error.desc()}"
        )
    return network, parser


def build_engine(onnx_bytes: bytes, min_shape: BatchShape, optimal_shape: BatchShape, max_shape: BatchShape) -> bytes:
    """Build and serialise an engine for inputs from `min_shape` to `max_shape`. This takes minutes."""
    builder = trt.Builder(_logger)
    network, _parser = _parse_model(builder, onnx_bytes)
    config: trt.IBuilderConfig = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    profile: trt.IOptimizationProfile = builder.create_optimization_profile()
    image: trt.ITensor = network.get_input(0)
    profile.set_shape(image.name, trt.Dims(list(min_shape)), trt.Dims(list(optimal_shape)), trt.Dims(list(max_shape)))
    config.add_optimization_profile(profile)
    plan: trt.IHostMemory | None = builder.build_serialized_network(network, config)
    if plan is None:
        raise Fault(
            f"TensorRT {get_version()} could not build an engine; its log says why. Check the GPU's free memory."
        )
    return bytes(plan)


class StaleEngineError(Fault):
    """The engine was built for another GPU or release, or is damaged."""


class Engine:
    """A deserialised engine with its execution context. It has one input and any number of outputs."""

    def __init__(self, plan: bytes) -> None:
        self._runtime = trt.Runtime(_logger)
        engine: trt.ICudaEngine | None = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise StaleEngineError(f"TensorRT {get_version()} cannot load the engine. Set backend to cpu.")
        context: trt.IExecutionContext | None = engine.create_execution_context()
        if context is None:
            raise Fault("TensorRT has too little GPU memory to run the engine. Stop other programs that use it.")
        self._engine = engine
        self._context = context
        names: list[str] = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self._input_name = next(name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT)
        self._output_names = [name for name in names if name != self._input_name]

    def _get_tensor_shape(self, name: str) -> tuple[int, ...]:
        dimensions: trt.Dims = self._context.get_tensor_shape(name)
        return tuple(dimensions[axis] for axis in range(len(dimensions)))

    def resolve_output_shapes(self, input_shape: BatchShape) -> dict[str, tuple[int, ...]]:
        """Set the input's shape for the next `enqueue_inference`, and return the shape of each output by name."""
        if not self._context.set_input_shape(self._input_name, trt.Dims(list(input_shape))):
            raise Fault(f"The engine does not take an input of {input_shape[3]}x{input_shape[2]}.")
        return {name: self._get_tensor_shape(name) for name in self._output_names}

    def enqueue_inference(self, input_address: int, output_addresses: dict[str, int], stream_handle: int) -> None:
        """Enqueue one run on a CUDA stream. The addresses are device pointers."""
        addresses = {self._input_name: input_address, **output_addresses}
        is_bound = all(self._context.set_tensor_address(name, address) for name, address in addresses.items())
        # An unchecked failure would leave the previous part's result in the output buffers.
        if not (is_bound and self._context.execute_async_v3(stream_handle)):
            raise Fault("TensorRT could not run the engine; its log says why.")
