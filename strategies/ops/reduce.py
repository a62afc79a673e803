"""Reductions and scans over axes, and the softmax family."""

import math
from dataclasses import replace
from functools import partial

from ..choices import Choices
from ..dtypes import DTYPES, NUMBERS, WITH_BOOL, Shape
from ..errors import CaseError, require, shown
from . import params as kinds
from .spec import (
    Config,
    Dimension,
    Inputs,
    Op,
    Output,
    Params,
    Place,
    Signature,
    draw_shape,
    has_shape,
    same_dtype,
)


def reduced_axes(dim: int | Shape | None, rank: int) -> Shape:
    """The axes that `dim` names, counted from the front. A tensor of rank 0 has none."""
    if dim is None or not rank:
        return tuple(range(rank))
    return tuple(axis % rank for axis in ((dim,) if isinstance(dim, int) else dim))


def _check_axes(dim: int | Shape | None, shape: Shape) -> Shape:
    rank = max(len(shape), 1)
    named = (dim,) if isinstance(dim, int) else dim or ()
    if not all(-rank <= axis < rank for axis in named):
        raise CaseError("params.dim", f"found {shown(dim)}; expected {-rank} to {rank - 1}")
    if len({axis % rank for axis in named}) < len(named):
        raise CaseError("params.dim", f"{shown(dim)} names an axis twice")
    return reduced_axes(dim, len(shape))


def _check(inputs: Inputs, params: Params) -> Signature:
    input = inputs["input"]
    axes = _check_axes(params["dim"], input.shape)
    shape = tuple(
        1 if axis in axes else size
        for axis, size in enumerate(input.shape)
        if params["keepdim"] or axis not in axes
    )
    resolved = {"dim": axes} if params["dim"] is None or not axes else {}
    return Signature({"output": Output(shape, input.dtype)}, resolved=resolved)


def _check_with_integers_as(dtype: str, inputs: Inputs, params: Params) -> Signature:
    signature = _check(inputs, params)
    if DTYPES[inputs["input"].dtype].floating:
        return signature
    return replace(signature, outputs={"output": Output(signature.outputs["output"].shape, dtype)})


def _check_sum(inputs: Inputs, params: Params) -> Signature:
    return _check_with_integers_as("int64", inputs, params)


def _check_logsumexp(inputs: Inputs, params: Params) -> Signature:
    return _check_with_integers_as("float32", inputs, params)


def _not_over_nothing(inputs: Inputs, params: Params) -> None:
    shape = inputs["input"].shape
    sizes = [shape[axis] for axis in reduced_axes(params["dim"], len(shape))]
    require(all(sizes), "params.dim", "names an empty axis, which has no extreme")


def _check_extreme(inputs: Inputs, params: Params) -> Signature:
    signature = _check(inputs, params)
    _not_over_nothing(inputs, params)
    return signature


def _check_one_axis(inputs: Inputs, params: Params) -> Signature:
    """`dim` is one axis, or None for all."""
    require(params["dim"] is not None or not params["keepdim"], "params.keepdim", "needs a dim")
    return replace(_check_sum(inputs, params), resolved={})


def _check_position(inputs: Inputs, params: Params) -> Signature:
    shape = _check_one_axis(inputs, params).outputs["output"].shape
    _not_over_nothing(inputs, params)
    return Signature({"output": Output(shape, "int64")})


def _check_norm(inputs: Inputs, params: Params) -> Signature:
    return (_check if 0 <= params["ord"] < math.inf else _check_extreme)(inputs, params)


def _check_scan(inputs: Inputs, params: Params) -> Signature:
    shape, dtype = _check_softmax(inputs, params).outputs["output"]
    return Signature({"output": Output(shape, dtype if DTYPES[dtype].floating else "int64")})


def _check_softmax(inputs: Inputs, params: Params) -> Signature:
    input = inputs["input"]
    _check_axes(params["dim"], input.shape)
    return Signature({"output": Output(input.shape, input.dtype)})


def reduced_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    shape = inputs["input"].shape
    axes = reduced_axes(params["dim"], len(shape))
    return [Dimension(n, (Place("input", axis),), axis in axes) for axis, n in enumerate(shape)]


def _draw(draw: Choices, dtype: str, may_be_empty: bool = True, may_omit: bool = True) -> Config:
    shape = draw_shape(draw, may_be_empty)
    rank = max(len(shape), 1)
    count = draw.integer(1, rank) if draw.chance(35) else 1
    dim = [draw.spelling(axis, rank) for axis in draw.permutation(rank)[:count]]
    omitted = may_omit and draw.chance(15)
    return Config({"input": shape}, {"dim": None if omitted else dim, "keepdim": draw.chance(35)})


def _draw_var(draw: Choices, dtype: str) -> Config:
    config = _draw(draw, dtype)
    shape = config.shapes["input"]
    count = math.prod(shape[axis] for axis in reduced_axes(config.params["dim"], len(shape)))
    correction = draw.pick((1, 0, 1, 0, 2))
    if correction >= count and not draw.chance(10):  # That has no defined result.
        correction = 0
    return replace(config, params={**config.params, "correction": correction})


def _draw_norm(draw: Choices, dtype: str) -> Config:
    order = draw.pick((2, 2, 1, math.inf, 3, 0, 0.5, -1, -math.inf))
    config = _draw(draw, dtype, may_be_empty=0 <= order < math.inf)
    return replace(config, params={**config.params, "ord": order})


def _draw_one_axis(draw: Choices, dtype: str, may_be_empty: bool = False) -> Config:
    shape = draw_shape(draw, may_be_empty)
    params = {} if draw.chance(15) else {"dim": draw.axis(len(shape)), "keepdim": draw.chance(35)}
    return Config({"input": shape}, params)


def _draw_softmax(draw: Choices, dtype: str) -> Config:
    shape = draw_shape(draw)
    return Config({"input": shape}, {"dim": draw.axis(len(shape))})


_PARAMS = {"dim": kinds.axes(None), "keepdim": kinds.flag()}


def _check_normalize(inputs: Inputs, params: Params) -> Signature:
    require(params["p"] >= 1, "params.p", f"found {params['p']}; expected 1 or more")
    input = inputs["input"]
    _check_axes(params["dim"], input.shape)
    require(input.size or params["p"] < math.inf, "inputs.input.shape", "no maximum is of nothing")
    return Signature({"output": Output(input.shape, input.dtype)})


def _draw_normalize(draw: Choices, dtype: str) -> Config:
    config = _draw_softmax(draw, dtype)
    orders = (2, 2, 2, 1, 3, *[math.inf] * all(config.shapes["input"]))
    return replace(
        config,
        params={**config.params, "p": draw.pick(orders), "eps": draw.pick((1e-12, 1e-12, 1e-3))},
    )


def _check_similarity(inputs: Inputs, params: Params) -> Signature:
    has_shape(inputs, "x2", inputs["x1"].shape)
    same_dtype(inputs)
    return Signature(
        _check({"input": inputs["x1"]}, {"dim": params["dim"], "keepdim": False}).outputs
    )


def _draw_similarity(draw: Choices, dtype: str) -> Config:
    config = _draw_softmax(draw, dtype)
    return Config(dict.fromkeys(("x1", "x2"), config.shapes["input"]), config.params)


def _similarity_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    own = enumerate(reduced_dimensions({"input": inputs["x1"]}, params))
    return [replace(d, places=(Place("x1", axis), Place("x2", axis))) for axis, d in own]


_op = partial(
    Op,
    inputs=("input",),
    dimensions=reduced_dimensions,
    params=_PARAMS,
    large=Config({"input": (4, 1 << 16)}, {"dim": 1}),
    weight=4,
    accumulates=True,
)
_along = partial(_op, draw=_draw_softmax, params={"dim": kinds.axis()})
_over_one = partial(_op, params={**_PARAMS, "dim": kinds.axis(None)}, dtypes=WITH_BOOL, weight=2)

OPS = (
    _op(
        "sum",
        large=Config({"input": (1 << 18,)}),
        check=_check_sum,
        draw=_draw,
        dtypes=WITH_BOOL,
        sparse_inputs=("input",),
    ),
    _op("nansum", check=_check, draw=_draw, weight=2, absorbs=lambda params: ["input"]),
    _op("mean", check=_check, draw=_draw),
    *(
        _op(name, check=_check, draw=_draw_var, params={**_PARAMS, "correction": kinds.number(1)})
        for name in ("var", "std")
    ),
    *(
        _op(name, check=_check_extreme, draw=partial(_draw, may_be_empty=False), dtypes=WITH_BOOL)
        for name in ("amax", "amin")
    ),
    *(
        _over_one(name, check=_check_position, draw=_draw_one_axis, dtypes=NUMBERS)
        for name in ("argmax", "argmin")
    ),
    _over_one(
        "prod",
        check=_check_one_axis,
        draw=partial(_draw_one_axis, may_be_empty=True),
        usually={"input": "unit"},
    ),
    _op(
        "vector_norm",
        check=_check_norm,
        draw=_draw_norm,
        params={"ord": kinds.number(2, infinite=True), **_PARAMS},
    ),
    _along("cumsum", check=_check_scan, dtypes=WITH_BOOL),
    _along("cumprod", check=_check_scan, dtypes=WITH_BOOL, usually={"input": "unit"}),
    *(_along(name, check=_check_softmax) for name in ("softmax", "log_softmax")),
    _along("logcumsumexp", check=_check_softmax, weight=2),
    _op(
        "normalize",
        check=_check_normalize,
        draw=_draw_normalize,
        params={
            "p": kinds.number(2, infinite=True),
            "dim": kinds.axis(1),
            "eps": kinds.number(1e-12, low=0),
        },
        weight=2,
    ),
    _op(
        "cosine_similarity",
        inputs=("x1", "x2"),
        check=_check_similarity,
        draw=_draw_similarity,
        dimensions=_similarity_dimensions,
        params={"dim": kinds.axis(1), "eps": kinds.number(1e-8, low=0)},
        large=Config(dict.fromkeys(("x1", "x2"), (4, 1 << 16))),
        weight=2,
    ),
    _op(
        "logsumexp",
        check=_check_logsumexp,
        draw=partial(_draw, may_omit=False),
        params={**_PARAMS, "dim": kinds.axes()},
        dtypes=WITH_BOOL,
    ),
)
