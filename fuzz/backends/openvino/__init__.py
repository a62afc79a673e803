"""OpenVINO, on the ONNX models of the `onnx` folder."""
