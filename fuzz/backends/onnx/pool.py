"""Pooling in ONNX."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ulpfuzz.strategies.case import Case

from ..base import as_sliding, unless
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
    unless(case.params.get("divisor_override") is None, "AveragePool has no divisor")
    return _pool("AveragePool", case, count_include_pad=int(case.params["count_include_pad"]))


def _maximum(case: Case) -> Node:
    return _pool("MaxPool", case, dilations=case.params["dilation"])


def _adaptive(sliding: Callable[[Case], Node], case: Case) -> Node:
    node = sliding(as_sliding(case))
    if max(case.params["output_size"]) > 1 or "indices" in case.outputs:
        return node
    return replace(node, operator=f"Global{node.operator}", attributes={})


OPS: Writers = {
    f"{prefix}{kind}_pool{rank}d": partial(_adaptive, write) if prefix else write
    for kind, write in (("avg", _average), ("max", _maximum))
    for prefix in ("", "adaptive_")
    for rank in (1, 2, 3)
}
