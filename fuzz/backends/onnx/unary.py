"""Functions of one number in ONNX."""

import math
from dataclasses import replace
from functools import partial

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES

from .node import Node, Writers, plain, scalars

_NAMED_ALIKE = (
    "abs neg sign sqrt exp log reciprocal sin cos tan asin acos atan sinh cosh tanh asinh acosh"
    " atanh erf floor ceil round"
)


def clip(case: Case, low: float | None, high: float | None) -> Node:
    if DTYPES[case.dtype].floating:  # Clip takes an absent bound as the largest finite value.
        low, high = -math.inf if low is None else low, math.inf if high is None else high
    bounds = {name: value for name, value in (("low", low), ("high", high)) if value is not None}
    inputs = ["input", "low" * (low is not None), *["high"] * (high is not None)]
    return replace(plain("Clip", case), inputs=inputs, constants=scalars(case, **bounds))


def _cast(case: Case) -> Node:
    saturate = {} if case.params["saturate"] is None else {"saturate": int(case.params["saturate"])}
    return Node(
        "Cast",
        ["input"],
        {"to": DTYPES[case.params["dtype"]].onnx_code, **saturate},
        has_bfloat16=True,
    )


def _square(case: Case) -> Node:
    return replace(plain("Pow", case), inputs=["input", "two"], constants=scalars(case, two=2))


OPS: Writers = {
    **{op: partial(plain, op.capitalize()) for op in _NAMED_ALIKE.split()},
    "square": _square,
    "clamp": lambda case: clip(case, case.params["min"], case.params["max"]),
    "to": _cast,
}
