"""Ops that read an image between its pixels."""

import math
from typing import Any

from ..choices import Choices
from ..errors import require, shown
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
    each_axis,
    has_rank,
    has_shape,
    not_empty,
    same_dtype,
)

_STEPPED = ("nearest", "nearest-exact", "area")
_SMOOTH = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
"""With the number of spatial axes of each."""
_WIDEST = 40
"""An axis that is drawn larger than this grows by half at most."""


def _check_interpolate(inputs: Inputs, params: Params) -> Signature:
    mode, size, factors = params["mode"], params["size"], params["scale_factor"]
    batch, channels, *space = has_rank(
        inputs, "input", (_SMOOTH[mode] + 2,) if mode in _SMOOTH else (3, 4, 5)
    )
    not_empty(inputs, "input", 1)
    require((size is None) != (factors is None), "params.size", "give either it or scale_factor")
    name, given = ("size", size) if size else ("scale_factor", factors)
    require(
        len(given) in (1, len(space)),
        f"params.{name}",
        f"found {shown(given)}; expected {len(space)} numbers",
    )
    given *= len(space) // len(given)
    require(
        mode in _SMOOTH or params["align_corners"] is None,
        "params.align_corners",
        f"{mode} has none",
    )
    require(
        not params["antialias"] or _SMOOTH.get(mode) == 2,
        "params.antialias",
        "needs bilinear or bicubic",
    )
    require(
        factors or not params["recompute_scale_factor"],
        "params.recompute_scale_factor",
        "needs scale_factor",
    )
    sizes = given if size else [math.floor(n * f) for n, f in zip(space, given, strict=True)]
    require(all(sizes), f"params.{name}", "leaves no output")
    wide = params["antialias"] or mode == "area"
    terms = sum(6 * (-(-old // new) if wide else 1) for old, new in zip(space, sizes, strict=True))
    output = Output((batch, channels, *sizes), inputs["input"].dtype)
    padded = max(batch, 1) * channels * math.prod(map(max, space, sizes))
    return Signature({"output": output}, terms, padded, {name: given})


def _draw_interpolate(draw: Choices, dtype: str) -> Config:
    mode = draw.pick((*_STEPPED, *_SMOOTH, "bilinear", "bicubic", "bilinear"))
    batch, channels, *space = draw.extents(2 + (_SMOOTH.get(mode) or draw.pick((2, 1, 2, 3))), (0,))
    params: dict[str, Any] = {"mode": mode}
    if draw.chance(60):
        params["size"] = [
            draw.pick((1, 2, 3, 5, 7, n, n + 1, n * 2 if n <= _WIDEST else n // 2)) for n in space
        ]
    else:
        options = [
            [f for f in (2, 1.5, 0.5, 1, 3, 0.7, 1.2) if n * f >= 1 and (n <= _WIDEST or f < 2)]
            for n in space
        ]
        params["scale_factor"] = [draw.pick(factors) for factors in options]
        params["recompute_scale_factor"] = draw.pick((None, None, True))
    if mode in _SMOOTH:
        params["antialias"] = len(space) == 2 and draw.chance(45)
        params["align_corners"] = draw.pick((None, None, True))
    return Config({"input": (batch, channels, *space)}, params)


def _check_grid(inputs: Inputs, params: Params) -> Signature:
    batch, channels, *space = has_rank(
        inputs, "input", (4,) if params["mode"] == "bicubic" else (4, 5)
    )
    grid = has_rank(inputs, "grid", (len(space) + 2,))
    has_shape(inputs, "grid", (batch, *grid[1:-1], len(space)))
    not_empty(inputs, "input", 2)
    output = Output((batch, channels, *grid[1:-1]), same_dtype(inputs))
    return Signature(
        {"output": output},
        5 ** len(space),
        math.prod(output.shape) * 4 ** len(space),
        only_pytorch=not all(output.shape),
    )


def _grid_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    batch, *image = each_axis({"input": inputs["input"]}, params)
    points = each_axis({"grid": inputs["grid"]}, params)[1:-1]
    return [Dimension(batch.size, (Place("input", 0), Place("grid", 0))), *image, *points]


def _draw_grid(draw: Choices, dtype: str) -> Config:
    mode = draw.pick(("bilinear", "bilinear", "nearest", "bicubic"))
    rank = 3 if mode != "bicubic" and draw.chance(25) else 2
    batch, channels, *sizes = (min(size, 300) for size in draw.extents(2 + 2 * rank))
    params = {
        "mode": mode,
        "padding_mode": draw.pick(("zeros", "border", "reflection")),
        "align_corners": draw.chance(50),
    }
    return Config(
        {"input": (batch, channels, *sizes[:rank]), "grid": (batch, *sizes[rank:], rank)}, params
    )


OPS = (
    Op(
        "interpolate",
        ("input",),
        _check_interpolate,
        _draw_interpolate,
        each_axis,
        {
            "size": kinds.optional(kinds.integers(low=1)),
            "scale_factor": kinds.optional(kinds.factors()),
            "mode": kinds.one_of(*_STEPPED, *_SMOOTH),
            "align_corners": kinds.one_of(None, True, False),
            "recompute_scale_factor": kinds.one_of(None, True, False),
            "antialias": kinds.flag(),
        },
        large=Config({"input": (8, 16, 40, 40)}, {"size": 56, "mode": "bilinear"}),
        weight=14,
    ),
    Op(
        "grid_sample",
        ("input", "grid"),
        _check_grid,
        _draw_grid,
        _grid_dimensions,
        {
            "mode": kinds.one_of("bilinear", "nearest", "bicubic"),
            "padding_mode": kinds.one_of("zeros", "border", "reflection"),
            "align_corners": kinds.one_of(False, True, None),
        },
        large=Config({"input": (8, 16, 40, 40), "grid": (8, 32, 32, 2)}),
        weight=7,
    ),
)
