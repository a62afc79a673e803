"""Ops that put the elements along an axis in order."""

from functools import partial

from ..choices import Choices
from ..dtypes import WITH_BOOL
from ..errors import require
from . import params as kinds
from .reduce import reduced_dimensions
from .spec import (
    ANY_RANK,
    Config,
    Inputs,
    Op,
    Output,
    Params,
    Signature,
    draw_shape,
    has_axis,
    has_rank,
    with_size,
)


def _check(inputs: Inputs, params: Params) -> Signature:
    shape = has_rank(inputs, "input", ANY_RANK)
    axis = has_axis(params, "dim", shape)
    count = params.get("k", shape[axis])
    require(count <= shape[axis], "params.k", f"found {count}; the axis has {shape[axis]} elements")
    shape = with_size(shape, axis, count)
    return Signature(
        {"output": Output(shape, inputs["input"].dtype), "indices": Output(shape, "int64")}
    )


def _draw(draw: Choices, dtype: str, top: bool) -> Config:
    shape = draw_shape(draw) or (1,)
    dim = draw.axis(len(shape))
    if not top:
        return Config(
            {"input": shape}, {"dim": dim, "descending": draw.chance(50), "stable": draw.chance(50)}
        )
    count = min(draw.pick((1, 2, 3, 5, shape[dim] // 2, shape[dim])), shape[dim])
    params = {"k": count, "dim": dim, "largest": not draw.chance(40), "sorted": not draw.chance(20)}
    return Config({"input": shape}, params)


_op = partial(
    Op, inputs=("input",), check=_check, dimensions=reduced_dimensions, dtypes=WITH_BOOL, weight=3
)

OPS = (
    _op(
        "sort",
        draw=partial(_draw, top=False),
        params={"dim": kinds.axis(-1), "descending": kinds.flag(), "stable": kinds.flag()},
        large=Config({"input": (4, 1 << 16)}),
    ),
    _op(
        "topk",
        draw=partial(_draw, top=True),
        params={
            "k": kinds.integer(low=0),
            "dim": kinds.axis(-1),
            "largest": kinds.flag(True),
            "sorted": kinds.flag(True),
        },
        large=Config({"input": (4, 1 << 16)}, {"k": 100}),
    ),
)
