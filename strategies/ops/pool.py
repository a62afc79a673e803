"""Pooling."""

import math
from functools import partial
from typing import Any

from ..choices import Choices
from ..dtypes import FLOATS, NUMBERS, Shape
from ..errors import CaseError, shown
from . import params as kinds
from .spec import (
    Config,
    Dimension,
    Inputs,
    Op,
    Output,
    Params,
    Signature,
    broadcast_dimensions,
    has_rank,
    not_empty,
)
from .windows import Window


def pool_windows(shape: Shape, params: Params) -> list[Window]:
    kernel = params["kernel_size"]
    stride, dilation = params["stride"] or kernel, params.get("dilation", (1,) * len(kernel))
    axes = zip(shape[-len(kernel) :], kernel, stride, dilation, params["padding"], strict=True)
    return [Window(n, k, s, d, p, p, params["ceil_mode"]) for n, k, s, d, p in axes]


def _check(inputs: Inputs, params: Params) -> Signature:
    kernel = params["kernel_size"]
    shape = has_rank(inputs, "input", (len(kernel) + 1, len(kernel) + 2))
    leading = shape[: -len(kernel)]
    not_empty(inputs, "input", len(leading) - 1)
    windows = pool_windows(shape, params)
    if any(window.before > window.kernel // 2 for window in windows):
        problem = f"found {shown(params['padding'])}; expected at most half of {shown(kernel)}"
        raise CaseError("params.padding", problem)
    if any(window.count < 1 for window in windows):
        problem = f"{shown(kernel)} does not fit in the padded input of shape {shown(shape)}"
        raise CaseError("params.kernel_size", problem)
    pooled = (*leading, *(window.count for window in windows))
    outputs = {"output": Output(pooled, inputs["input"].dtype)}
    if params.get("return_indices"):
        outputs["indices"] = Output(pooled, "int64")
    padded = math.prod(n or 1 for n in leading) * math.prod(window.padded for window in windows)
    return Signature(outputs, math.prod(kernel), padded, {"stride": params["stride"] or kernel})


def _dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    return broadcast_dimensions({"input": inputs["input"].shape})


def _draw(draw: Choices, rank: int, dilated: bool, params: dict[str, Any]) -> Config:
    batch, channels, *space = draw.extents(2 + rank, (0,))
    if draw.chance(8) and not dilated:  # Global pooling, where the long sums are.
        kernel = list(space)
    else:
        kernel = [draw.pick((2, 1, 3, 2, 3, 4, 5)) for _ in space]
    dilation = [draw.integer(1, 3) if dilated else 1 for _ in space]
    padded = draw.chance(50)
    padding = [draw.integer(0, min(k // 2, 2)) if padded else 0 for k in kernel]
    space = [
        max(n, d * (k - 1) + 1 - 2 * p) + draw.integer(0, 2)
        for n, k, d, p in zip(space, kernel, dilation, padding, strict=True)
    ]
    stride = [draw.integer(1, 4) for _ in space] if draw.chance(70) else None
    params |= {"kernel_size": kernel, "stride": stride, "padding": padding}
    params |= {"ceil_mode": draw.chance(45)} | ({"dilation": dilation} if dilated else {})
    leading = (channels,) if draw.chance(10) else (batch, channels)
    return Config({"input": (*leading, *space)}, params)


def _draw_average(draw: Choices, dtype: str, rank: int) -> Config:
    divisor = draw.integer(1, 7) if draw.chance(12) else None
    params = {"count_include_pad": not draw.chance(45), "divisor_override": divisor}
    return _draw(draw, rank, False, params)


def _draw_max(draw: Choices, dtype: str, rank: int) -> Config:
    return _draw(draw, rank, draw.chance(25), {"return_indices": draw.chance(30)})


def _geometry(rank: int) -> dict[str, kinds.Param]:
    return {
        "kernel_size": kinds.per_axis(rank),
        "stride": kinds.per_axis(rank, None),
        "padding": kinds.per_axis(rank, 0, low=0),
        "ceil_mode": kinds.flag(),
    }


_op = partial(
    Op,
    inputs=("input",),
    check=_check,
    dimensions=_dimensions,
    large=Config({"input": (8, 16, 48, 48)}, {"kernel_size": 3, "stride": 2}),
    weight=4,
)

OPS = (
    _op(
        "avg_pool2d",
        draw=partial(_draw_average, rank=2),
        params=_geometry(2)
        | {"count_include_pad": kinds.flag(True), "divisor_override": kinds.integer(None)},
        dtypes=(*FLOATS, "int64"),
    ),
    _op(
        "max_pool2d",
        draw=partial(_draw_max, rank=2),
        params=_geometry(2) | {"dilation": kinds.per_axis(2, 1), "return_indices": kinds.flag()},
        dtypes=NUMBERS,
    ),
)
