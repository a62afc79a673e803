"""Reductions and the softmax family in ONNX. It has no variance."""

from functools import partial

from ulpfuzz.strategies.case import Case

from ..base import unless
from .node import Node, Writers


def _reduce(operator: str, case: Case) -> Node:
    dtypes = case.dtype, case.outputs["output"].dtype
    unless(dtypes[0] == dtypes[1], "ONNX reduces within the input's dtype")
    attributes = {"keepdims": int(case.params["keepdim"])}
    if case.params["dim"] is None or not case.inputs["input"].shape:
        return Node(operator, ["input"], attributes)
    axes = f"np.array({list(case.params['dim'])})"
    return Node(operator, ["input", "axes"], attributes, constants={"axes": axes})


def _softmax(operator: str, case: Case) -> Node:
    unless(case.inputs["input"].shape, f"{operator} needs an axis")
    return Node(operator, ["input"], {"axis": case.params["dim"]})


OPS: Writers = {
    "sum": partial(_reduce, "ReduceSum"),
    "mean": partial(_reduce, "ReduceMean"),
    "amax": partial(_reduce, "ReduceMax"),
    "logsumexp": partial(_reduce, "ReduceLogSumExp"),
    "softmax": partial(_softmax, "Softmax"),
    "log_softmax": partial(_softmax, "LogSoftmax"),
}
