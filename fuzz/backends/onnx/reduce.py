"""Reductions and the softmax family in ONNX. It has no variance."""

from dataclasses import replace
from functools import partial

from ulpfuzz.strategies.case import Case

from ..base import unless
from .node import Node, Writers, has_nan, integers, plain


def _reduce(operator: str, case: Case) -> Node:
    dtypes = case.dtype, case.outputs["output"].dtype
    unless(dtypes[0] == dtypes[1], "ONNX reduces within the input's dtype")
    attributes = {"keepdims": int(case.params["keepdim"])}
    if case.params["dim"] is None or not case.inputs["input"].shape:
        return Node(operator, ["input"], attributes)
    dim = case.params["dim"]
    axes = integers(axes=[dim] if isinstance(dim, int) else dim)
    return Node(operator, ["input", "axes"], attributes, constants=axes)


def _norm(case: Case) -> Node:
    unless(case.params["ord"] in (1, 2), "ONNX has only the norms 1 and 2")
    return _reduce(f"ReduceL{case.params['ord']}", case)


def _position(operator: str, case: Case) -> Node:
    unless(not has_nan(case), "ONNX does not say where a NaN ranks")
    input, dim = case.inputs["input"], case.params["dim"]
    if dim is None or not input.shape:
        return Node(operator, ["input"], {"keepdims": 0}, shapes={"input": (input.size,)})
    return Node(operator, ["input"], {"axis": dim, "keepdims": int(case.params["keepdim"])})


def _cumsum(case: Case) -> Node:
    unless(case.inputs["input"].shape, "CumSum needs an axis")
    axis = {"axis": f"np.array({case.params['dim']})"}
    return replace(plain("CumSum", case), inputs=["input", "axis"], constants=axis)


def _softmax(operator: str, case: Case) -> Node:
    unless(case.inputs["input"].shape, f"{operator} needs an axis")
    return Node(operator, ["input"], {"axis": case.params["dim"]})


OPS: Writers = {
    "sum": partial(_reduce, "ReduceSum"),
    "mean": partial(_reduce, "ReduceMean"),
    "amax": partial(_reduce, "ReduceMax"),
    "amin": partial(_reduce, "ReduceMin"),
    "prod": partial(_reduce, "ReduceProd"),
    "vector_norm": _norm,
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "cumsum": _cumsum,
    "logsumexp": partial(_reduce, "ReduceLogSumExp"),
    "softmax": partial(_softmax, "Softmax"),
    "log_softmax": partial(_softmax, "LogSoftmax"),
}
