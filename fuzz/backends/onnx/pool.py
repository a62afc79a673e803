"""Pooling in ONNX."""

import math

from ulpfuzz.strategies.case import Case

from ..base import unless
from .node import Node, Writers, batched


def _pool(operator: str, case: Case, **attributes: object) -> Node:
    params = case.arguments
    rank = len(params["kernel_size"])
    shapes, unbatch = batched(case, rank + 2)
    results = {"output": f"output{unbatch}"}
    if "indices" in case.outputs:  # ONNX counts through the whole tensor.
        results["indices"] = f"indices{unbatch} % {math.prod(case.inputs['input'].shape[-rank:])}"
    attributes |= {
        "kernel_shape": params["kernel_size"],
        "strides": params["stride"],
        "pads": params["padding"] * 2,
        "ceil_mode": int(params["ceil_mode"]),
    }
    return Node(operator, ["input"], attributes, list(results), shapes, results=results)


def _average(case: Case) -> Node:
    unless(case.params["divisor_override"] is None, "AveragePool has no divisor")
    return _pool("AveragePool", case, count_include_pad=int(case.params["count_include_pad"]))


OPS: Writers = {
    "avg_pool2d": _average,
    "max_pool2d": lambda case: _pool("MaxPool", case, dilations=case.params["dilation"]),
}
