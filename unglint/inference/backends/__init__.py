"""Inference runtimes: ONNX Runtime and TensorRT."""
