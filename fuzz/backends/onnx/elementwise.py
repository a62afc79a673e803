"""Elementwise ops in ONNX."""

from functools import partial

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES

from ..base import unless
from .node import Node, Writers


def _plain(operator: str, case: Case, **attributes: object) -> Node:
    unless(all(t.dtype == case.dtype for t in case.inputs.values()), "ONNX does not promote dtypes")
    return Node(operator, list(case.inputs), attributes)


def _add(case: Case) -> Node:
    unless(case.params["alpha"] == 1, "Add has no alpha")
    return _plain("Add", case)


def _div(case: Case) -> Node:
    own_mode = None if DTYPES[case.dtype].floating else "trunc"
    unless(case.params["rounding_mode"] == own_mode, "Div has no rounding mode")
    return _plain("Div", case)


OPS: Writers = {
    **{
        op: partial(_plain, op.capitalize())
        for op in ("mul", "abs", "exp", "log", "tanh", "sigmoid", "relu")
    },
    "add": _add,
    "div": _div,
    "gelu": lambda case: _plain("Gelu", case, approximate=case.params["approximate"]),
}
