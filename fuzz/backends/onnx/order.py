"""Sorting in ONNX, whose TopK is stable."""

from ulpfuzz.strategies.case import Case

from ..base import unless
from .node import Node, Writers, has_nan, integers


def _top(case: Case) -> Node:
    unless(not has_nan(case), "ONNX does not say where a NaN ranks")
    params, outputs = case.params, ("output", "indices")
    attributes = {
        "axis": params["dim"],
        "largest": int(params.get("largest", params.get("descending", False))),
        "sorted": int(params.get("sorted", True)),
    }
    count = integers(k=[case.outputs["output"].shape[params["dim"]]])
    return Node(
        "TopK",
        ["input", "k"],
        attributes,
        outputs,
        constants=count,
        results={n: n for n in outputs},
    )


OPS: Writers = {"sort": _top, "topk": _top}
