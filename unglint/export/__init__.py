"""Conversion of a checkpoint or a YOLO file to a verified ONNX model."""
