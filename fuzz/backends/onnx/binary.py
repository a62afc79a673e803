"""Functions of two numbers in ONNX."""

from functools import partial

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES

from ..base import unless
from .node import Node, Writers, plain


def _unscaled(case: Case) -> Node:
    unless(case.params["alpha"] == 1, "ONNX has no alpha")
    return plain(case.op.capitalize(), case)


def _div(case: Case) -> Node:
    own_mode = None if DTYPES[case.dtype].floating else "trunc"
    unless(case.params["rounding_mode"] == own_mode, "Div has no rounding mode")
    return plain("Div", case)


def _remainder(case: Case) -> Node:
    unless(not DTYPES[case.dtype].floating, "on floats, Mod takes the sign of the dividend")
    return plain("Mod", case)


OPS: Writers = {
    "add": _unscaled,
    "sub": _unscaled,
    "div": _div,
    "remainder": _remainder,
    "fmod": partial(plain, "Mod", fmod=1),
    **{op: partial(plain, op[:3].capitalize()) for op in ("mul", "pow", "maximum", "minimum")},
}
