"""Activation functions in ONNX."""

from dataclasses import replace
from functools import partial

from ulpfuzz.strategies.case import Case

from ..base import unless
from .node import Node, Writers, float_attribute, has_nan, plain
from .unary import clip


def _with_alpha(operator: str, param: str, case: Case) -> Node:
    return plain(operator, case, alpha=float_attribute(case, param))


def _coarse(operator: str, case: Case, **attributes: object) -> Node:
    unless(case.dtype != "float64", f"{operator} holds its constants in float32")
    return plain(operator, case, **attributes)


def _softplus(case: Case) -> Node:
    unless(not case.changed_params and case.dtype != "float64", "Softplus has no beta or threshold")
    return plain("Softplus", case)


def _shrink(case: Case) -> Node:
    unless(not has_nan(case), "Shrink is defined to give 0 for a NaN")
    limit = float_attribute(case, "lambd")
    return plain("Shrink", case, lambd=limit, bias=limit if case.op == "softshrink" else 0.0)


def _threshold(case: Case) -> Node:
    unless(
        case.params["value"] == 0 and not has_nan(case), "ThresholdedRelu gives 0, for a NaN too"
    )
    return _with_alpha("ThresholdedRelu", "threshold", case)


def _prelu(case: Case) -> Node:
    rank, weight = len(case.inputs["input"].shape), case.inputs["weight"].shape
    return replace(plain("PRelu", case), shapes={"weight": (*weight, *(1,) * (rank - 2))[:rank]})


OPS: Writers = {
    **{op: partial(plain, op.capitalize()) for op in ("relu", "sigmoid", "mish", "softsign")},
    "gelu": lambda case: plain("Gelu", case, approximate=case.params["approximate"]),
    "leaky_relu": partial(_with_alpha, "LeakyRelu", "negative_slope"),
    "elu": partial(_with_alpha, "Elu", "alpha"),
    "celu": partial(_with_alpha, "Celu", "alpha"),
    "selu": partial(_coarse, "Selu"),
    "hardsigmoid": partial(_coarse, "HardSigmoid", alpha=1 / 6),
    "hardswish": partial(_coarse, "HardSwish"),
    "silu": lambda case: replace(plain("Swish", case), opset=24),
    "relu6": partial(clip, low=0, high=6),
    "hardtanh": lambda case: clip(case, case.params["min_val"], case.params["max_val"]),
    "softplus": _softplus,
    "softshrink": _shrink,
    "hardshrink": _shrink,
    "threshold": _threshold,
    "prelu": _prelu,
}
