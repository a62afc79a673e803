"""Activation functions."""

from dataclasses import replace
from functools import partial

from ..choices import Choices
from ..dtypes import FLOATS
from ..errors import require
from . import params as kinds
from .elementwise import elementwise
from .spec import (
    ANY_RANK,
    Config,
    Dimension,
    Inputs,
    Op,
    Output,
    Params,
    Place,
    Signature,
    draw_shape,
    each_axis,
    has_axis,
    has_rank,
    has_shape,
    same_dtype,
    with_size,
)

_op = partial(elementwise, dtypes=FLOATS)
_PLAIN = "relu6 selu silu mish softsign logsigmoid hardsigmoid hardswish tanhshrink"
_ALPHA = kinds.number(1.0), (1.0, 1.0, 0.5, 2.0, 0.3)
_LAMBDA = kinds.number(0.5, low=0), (0.5, 0.5, 1.0, 0.0, 0.3)


def _not_zero(name: str, params: Params) -> None:
    require(params[name], f"params.{name}", "found 0; the formula divides by it")


def _ordered(params: Params) -> None:
    require(params["min_val"] <= params["max_val"], "params.min_val", "exceeds max_val")


def _check_prelu(inputs: Inputs, params: Params) -> Signature:
    shape = inputs["input"].shape
    if inputs["weight"].shape != (1,):
        has_shape(inputs, "weight", shape[1:2] or (1,))
    return Signature({"output": Output(shape, same_dtype(inputs))})


def _prelu_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    result = each_axis({"input": inputs["input"]}, params)
    if inputs["weight"].shape != (1,):
        result[1] = replace(result[1], places=(Place("input", 1), Place("weight", 0)))
    return result


def _draw_prelu(draw: Choices, dtype: str) -> Config:
    shape = draw_shape(draw, may_be_empty=False)
    return Config({"input": shape, "weight": (shape[1:2] if draw.chance(70) else ()) or (1,)})


def _check_glu(inputs: Inputs, params: Params) -> Signature:
    shape = has_rank(inputs, "input", ANY_RANK)
    axis = has_axis(params, "dim", shape)
    require(
        shape[axis] % 2 == 0, "params.dim", f"names an axis of {shape[axis]}; expected an even size"
    )
    return Signature(
        {"output": Output(with_size(shape, axis, shape[axis] // 2), inputs["input"].dtype)}
    )


def _glu_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    result = each_axis(inputs, params)
    halved = result[params["dim"]]
    result[params["dim"]] = replace(halved, size=halved.size // 2)
    return result


def _draw_glu(draw: Choices, dtype: str) -> Config:
    shape = draw_shape(draw, may_be_empty=False) or (1,)
    dim = draw.axis(len(shape))
    return Config({"input": with_size(shape, dim % len(shape), 2 * shape[dim])}, {"dim": dim})


OPS = (
    elementwise("relu", sparse=True),
    elementwise("sigmoid", fractional=True),
    *map(_op, _PLAIN.split()),
    _op("gelu", approximate=(kinds.one_of("none", "tanh"), ("none", "tanh"))),
    _op("leaky_relu", negative_slope=(kinds.number(0.01), (0.01, 0.25, 2.0, -1.0, 0.0))),
    _op("elu", alpha=_ALPHA),
    _op("celu", alpha=_ALPHA, rule=partial(_not_zero, "alpha")),
    _op(
        "softplus",
        beta=(kinds.number(1.0), (1.0, 1.0, 2.0, 0.3, -1.0)),
        threshold=(kinds.number(20.0), (20.0, 20.0, 2.0, 200.0)),
        rule=partial(_not_zero, "beta"),
    ),
    _op(
        "hardtanh",
        min_val=(kinds.number(-1.0), (-1.0, -1.0, 0.0, -0.3)),
        max_val=(kinds.number(1.0), (1.0, 1.0, 6.0, 0.7)),
        rule=_ordered,
    ),
    _op("softshrink", lambd=_LAMBDA),
    _op("hardshrink", lambd=_LAMBDA),
    _op(
        "threshold",
        threshold=(kinds.number(), (1, 0, -1, 0.3)),
        value=(kinds.number(), (0, 0, 20, -0.7)),
    ),
    Op(
        "prelu",
        ("input", "weight"),
        _check_prelu,
        _draw_prelu,
        _prelu_dimensions,
        large=Config({"input": (64, 16, 256), "weight": (16,)}),
    ),
    Op(
        "glu",
        ("input",),
        _check_glu,
        _draw_glu,
        _glu_dimensions,
        {"dim": kinds.axis(-1)},
        large=Config({"input": (512, 512)}),
    ),
)
