"""Pooling."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from ..choices import Choices
from ..dtypes import FLOATS, NUMBERS, Shape
from ..errors import CaseError, require, shown
from . import params as kinds
from .spec import (
    Config,
    Dimension,
    Inputs,
    Op,
    Output,
    Params,
    Signature,
    each_axis,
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


def _check_average(inputs: Inputs, params: Params) -> Signature:
    signature, kernel = _check(inputs, params), params["kernel_size"]
    space = inputs["input"].shape[-len(kernel) :]
    fits = len(kernel) < 3 or all(n >= k for n, k in zip(space, kernel, strict=True))
    require(fits, "params.kernel_size", "in three dimensions it must fit without the padding")
    return signature


def _check_adaptive(inputs: Inputs, params: Params) -> Signature:
    sizes = params["output_size"]
    shape = has_rank(inputs, "input", (len(sizes) + 1, len(sizes) + 2))
    leading = shape[: -len(sizes)]
    not_empty(inputs, "input", len(leading) - 1)
    outputs = {"output": Output((*leading, *sizes), inputs["input"].dtype)}
    if params.get("return_indices"):
        outputs["indices"] = Output((*leading, *sizes), "int64")
    terms = math.prod(
        -(-n // size) + 1 for n, size in zip(shape[len(leading) :], sizes, strict=True)
    )
    return Signature(outputs, terms)


def _adaptive_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    axes, sizes = each_axis(inputs, params), params["output_size"]
    pooled = zip(axes[-len(sizes) :], sizes, strict=True)
    return [*axes[: -len(sizes)], *(replace(axis, reduced=size == 1) for axis, size in pooled)]


def _draw_adaptive(draw: Choices, dtype: str, rank: int, indexed: bool) -> Config:
    batch, channels, *space = draw.extents(2 + rank, (0,))
    sizes = [draw.pick((1, 2, 3, 7, max(min(n // 2, 16), 1), min(n, 5))) for n in space]
    params: dict[str, Any] = {"output_size": 1 if draw.chance(25) else sizes}
    leading = (channels,) if draw.chance(10) else (batch, channels)
    return Config(
        {"input": (*leading, *space)},
        params | ({"return_indices": draw.chance(40)} if indexed else {}),
    )


def _draw(draw: Choices, rank: int, dilated: bool, params: dict[str, Any]) -> Config:
    batch, channels, *space = draw.extents(2 + rank, (0,))
    if draw.chance(8) and not dilated:  # Global pooling, where the long sums are.
        kernel = list(space)
    else:
        kernel = [draw.pick((2, 1, 3, 2, 3, 4, 5)[: 5 if rank == 3 else 7]) for _ in space]
    dilation = [draw.integer(1, 3) if dilated else 1 for _ in space]
    padded = draw.chance(50)
    padding = [draw.integer(0, min(k // 2, 2)) if padded else 0 for k in kernel]
    spare = 0 if rank == 3 and "count_include_pad" in params else 2
    space = [
        max(n, d * (k - 1) + 1 - spare * p) + draw.integer(0, 2)
        for n, k, d, p in zip(space, kernel, dilation, padding, strict=True)
    ]
    stride = [draw.integer(1, 4) for _ in space] if draw.chance(70) else None
    params |= {"kernel_size": kernel, "stride": stride, "padding": padding}
    params |= {"ceil_mode": draw.chance(45)} | ({"dilation": dilation} if dilated else {})
    leading = (channels,) if draw.chance(10) else (batch, channels)
    return Config({"input": (*leading, *space)}, params)


def _draw_average(draw: Choices, dtype: str, rank: int) -> Config:
    params: dict[str, Any] = {"count_include_pad": not draw.chance(45)}
    if rank > 1 and draw.chance(12):
        params["divisor_override"] = draw.integer(1, 7)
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


def _ops(rank: int) -> list[Op]:
    shapes = {"input": (8, 16, *[round(2304 ** (1 / rank))] * rank)}
    sliding = partial(
        Op,
        inputs=("input",),
        dimensions=each_axis,
        weight=6 if rank == 2 else 4,
        large=Config(shapes, {"kernel_size": 3, "stride": 2}),
    )
    adaptive = partial(
        Op,
        inputs=("input",),
        check=_check_adaptive,
        dimensions=_adaptive_dimensions,
        weight=3,
        large=Config(shapes, {"output_size": 5}),
    )
    averaging = {"count_include_pad": kinds.flag(True)}
    averaging |= {"divisor_override": kinds.integer(None)} if rank > 1 else {}
    sized, indexed = {"output_size": kinds.per_axis(rank)}, {"return_indices": kinds.flag()}
    return [
        sliding(
            f"avg_pool{rank}d",
            check=_check_average,
            draw=partial(_draw_average, rank=rank),
            params=_geometry(rank) | averaging,
            dtypes=(*FLOATS, "int64"),
        ),
        sliding(
            f"max_pool{rank}d",
            check=_check,
            draw=partial(_draw_max, rank=rank),
            params=_geometry(rank) | {"dilation": kinds.per_axis(rank, 1)} | indexed,
            dtypes=NUMBERS,
        ),
        adaptive(
            f"adaptive_avg_pool{rank}d",
            draw=partial(_draw_adaptive, rank=rank, indexed=False),
            params=sized,
            accumulates=True,
        ),
        adaptive(
            f"adaptive_max_pool{rank}d",
            draw=partial(_draw_adaptive, rank=rank, indexed=True),
            params=sized | indexed,
        ),
    ]


OPS = tuple(op for rank in (1, 2, 3) for op in _ops(rank))
