"""ONNX Runtime, with its default optimiser."""
