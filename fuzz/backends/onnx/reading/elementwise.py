"""Nodes that work on each element by itself."""

import math
from functools import partial

import numpy as np

from ulpfuzz.strategies.dtypes import DTYPES

from ...base import unless
from .seen import Readers, Reading, Seen, reading

_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Div Erf Exp Floor HardSwish Log"
    " Mish Mul Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh"
)
_SELU = {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805}


def _plain(op: str, node: Seen) -> Reading:
    return reading(op, node.inputs)


def _with_alpha(op: str, param: str, default: float, node: Seen, **params: float) -> Reading:
    return reading(op, node.inputs, **{param: node.attribute("alpha", default)}, **params)


def _is(found: float, constant: float) -> bool:
    """An attribute holds a constant in float32."""
    return bool(np.float32(found) == np.float32(constant))


def _selu(node: Seen) -> Reading:
    for name, usual in _SELU.items():
        unless(_is(node.attribute(name, usual), usual), f"its {name} is not {usual:.5g}")
    return reading("selu", node.inputs)


def _hard_sigmoid(node: Seen) -> Reading:
    unless(_is(node.attribute("alpha", 0.2), 1 / 6), "its slope is not 1/6")
    unless(node.attribute("beta", 0.5) == 0.5, "its beta is not 1/2")
    return reading("hardsigmoid", node.inputs)


def _swish(node: Seen) -> Reading:
    unless(node.attribute("alpha", 1) == 1, "its alpha is not 1")
    return reading("silu", node.inputs)


def _shrink(node: Seen) -> Reading:
    limit, bias = node.attribute("lambd", 0.5), node.attribute("bias", 0)
    unless(bias in (0, limit), "its bias is neither 0 nor its lambd")
    return reading("softshrink" if bias else "hardshrink", node.inputs, lambd=limit)


def _prelu(node: Seen) -> Reading:
    """ONNX broadcasts the slope from the last axis, and the op has one for each channel."""
    slope = node.input(1)
    sizes = (1,) * (node.x.ndim - slope.ndim) + slope.shape
    unless(slope.size == math.prod(sizes[1:2]), "its slope is not along the channels")
    return reading("prelu", [node.x, slope.ravel()])


def _clip(node: Seen) -> Reading:
    """Exporters write an absent bound as an infinity, or as the largest finite value."""
    largest = DTYPES[node.x.dtype.name].largest
    low, high = node.setting("min", 1), node.setting("max", 2)
    low = None if low is None or np.ravel(low)[0] <= -largest else float(np.ravel(low)[0])
    high = None if high is None or np.ravel(high)[0] >= largest else float(np.ravel(high)[0])
    unless(low is not None or high is not None, "it has no bound")
    return reading("clamp", [node.x], min=low, max=high)


def _variadic(pairwise: str | None, reduction: str, node: Seen) -> Reading:
    if pairwise and len(node.inputs) == 2:
        return reading(pairwise, node.inputs)
    operands = np.broadcast_arrays(*map(node.input, range(len(node.inputs))))
    return reading(reduction, [np.stack(operands)], dim=0)


READERS: Readers = {
    **{name: partial(_plain, name.lower()) for name in _SAME_NAME.split()},
    "Max": partial(_variadic, "maximum", "amax"),
    "Min": partial(_variadic, "minimum", "amin"),
    "Sum": partial(_variadic, "add", "sum"),
    "Mean": partial(_variadic, None, "mean"),
    "Pow": lambda node: reading("pow", [node.x, node.input(1).astype(node.x.dtype)]),
    "Mod": lambda node: reading("fmod" if node.attribute("fmod") else "remainder", node.inputs),
    "LeakyRelu": partial(_with_alpha, "leaky_relu", "negative_slope", 0.01),
    "Elu": partial(_with_alpha, "elu", "alpha", 1.0),
    "Celu": partial(_with_alpha, "celu", "alpha", 1.0),
    "ThresholdedRelu": partial(_with_alpha, "threshold", "threshold", 1.0, value=0),
    "Gelu": lambda node: reading("gelu", node.inputs, **node.attributes),
    "Selu": _selu,
    "HardSigmoid": _hard_sigmoid,
    "Swish": _swish,
    "Shrink": _shrink,
    "PRelu": _prelu,
    "Clip": _clip,
}
