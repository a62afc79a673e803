"""Indexed writes in ONNX."""

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.ops.index import indexed_axis

from ..base import unless
from .node import Node, Writers

_REDUCTIONS = {
    "scatter": "none",
    "scatter_add": "add",
    "sum": "add",
    "prod": "mul",
    "amax": "max",
    "amin": "min",
}


def _rows(case: Case) -> Node:
    (_, input), (name, index), (_, source) = case.inputs.items()
    plain = case.params.get("alpha", 1) == 1 and not indexed_axis(case.inputs, case.params)
    unless(plain, "ScatterND has no alpha, and indexes the first axis")
    unless(source.shape == index.shape + input.shape[1:], "ScatterND does not broadcast")
    reduction = "add" if case.params.get("accumulate", True) else "none"
    shapes = {name: (*index.shape, 1)}
    return Node("ScatterND", list(case.inputs), {"reduction": reduction}, shapes=shapes)


def _elements(case: Case) -> Node:
    unless(
        case.inputs["index"].shape == case.inputs["src"].shape, "ScatterElements uses all of src"
    )
    reduction = _REDUCTIONS.get(case.params.get("reduce", case.op))
    unless(
        reduction and case.params.get("include_self", True), "ScatterElements has no such reduction"
    )
    attributes = {"axis": case.params["dim"], "reduction": reduction}
    return Node("ScatterElements", list(case.inputs), attributes)


OPS: Writers = {
    "index_put": _rows,
    "index_add": _rows,
    **dict.fromkeys(("scatter_add", "scatter", "scatter_reduce"), _elements),
}
