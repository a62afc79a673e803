"""Asking a framework alone whether it has a fault, so that a test skips on its word only."""

from contextlib import contextmanager

import numpy as np
import onnx
import onnxruntime
import pytest
import torch


def needs_fault(exists, mended):
    __tracebackhide__ = True  # The skip is then listed under its test.
    if not exists:
        pytest.skip(f"on this version and CPU, {mended}")


@contextmanager
def one_thread():
    """As a case runs. With more threads, each adds up only its share of a sum."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def bfloat16(values):
    return torch.tensor(values, dtype=torch.bfloat16)


def gradient(function, input, upstream):
    input = input.clone().requires_grad_()
    return torch.autograd.grad(function(input), input, upstream.to(input.dtype))[0]


def off_by(function, *inputs):
    """The largest difference from the same call in float64, as a share of the largest result."""
    exact = function(*(input.double() for input in inputs))
    return float((function(*inputs).double() - exact).abs().max() / exact.abs().max())


def onnx_runtime(graph, **inputs):
    """The first output of a graph in ONNX's text format, on float32 inputs."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 22]> graph {graph}')
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {name: np.float32(own) for name, own in inputs.items()})[0]


def needs_one_pass_group_norm():
    """E[x²] - E[x]² cancels for these values, whose right results are 1 and -1."""
    graph = """(float[1,1,2] x, float[1] w, float[1] b) => (float[1,1,2] y)
        { y = GroupNormalization <num_groups = 1> (x, w, b) }"""
    result = onnx_runtime(graph, x=[[[11777, 11775]]], w=[1], b=[0])
    right = np.allclose(result, [1, -1], atol=0.1)
    needs_fault(not right, "ONNX Runtime's variance does not cancel")
