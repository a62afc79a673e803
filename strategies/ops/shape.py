"""Ops that only move elements."""

import math

from ..choices import Choices
from ..dtypes import DECLARED
from ..errors import require, shown
from . import params as kinds
from .spec import (
    ANY_RANK,
    Config,
    Inputs,
    Op,
    Output,
    Params,
    Signature,
    draw_shape,
    each_axis,
    fits_scalars,
    has_axis,
    has_rank,
    holds,
    not_empty,
)

_SLACK = {"constant": math.inf, "replicate": math.inf, "circular": 0, "reflect": -1}
"""How far a padding may exceed the size of its axis."""


def margins(pad: tuple[int, ...], rank: int) -> list[tuple[int, int]]:
    """What goes before and after each axis. `pad` starts from the last."""
    return [(0, 0)] * (rank - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]


def _check_pad(inputs: Inputs, params: Params) -> Signature:
    pad, mode, input = params["pad"], params["mode"], inputs["input"]
    count, found = len(pad) // 2, f"found {shown(pad)}"
    fits = len(pad) % 2 == 0 and count <= (len(input.shape) if mode == "constant" else 3)
    require(fits, "params.pad", f"{found}; expected a pair for each padded axis")
    if mode != "constant":
        has_rank(inputs, "input", (count + 1, count + 2))
        not_empty(inputs, "input", len(input.shape) - count - 1)
        require(not params["value"], "params.value", "only the constant mode takes it")
        require(min(pad) >= 0, "params.pad", f"{found}; only the constant mode may crop")
    fits_scalars(params, input.dtype, "value")
    shape = []
    for size, (before, after) in zip(input.shape, margins(pad, len(input.shape)), strict=True):
        cropped = size + min(before, 0) + min(after, 0)
        fits = not (before or after) or max(before, after) <= size + _SLACK[mode]
        require(
            fits and (cropped == size or cropped > 0),
            "params.pad",
            f"{found}; too much for an axis of {size}",
        )
        shape.append(size + before + after)
    resolved = {"value": 0} if params["value"] is None else {}
    return Signature({"output": Output(tuple(shape), input.dtype)}, resolved=resolved)


def _draw_pad(draw: Choices, dtype: str) -> Config:
    mode, count = draw.pick(("constant", *_SLACK)), draw.pick((1, 2, 2, 3))
    shape = draw.extents(count + draw.integer(mode != "constant", 2))
    pad = [
        draw.integer(-int(mode == "constant" and size > 2), int(min(size + _SLACK[mode], 4)))
        for size in shape[: -count - 1 : -1]
        for _ in range(2)
    ]
    value = (
        draw.pick([v for v in (None, None, 1, -3) if holds(dtype, v)])
        if mode == "constant"
        else None
    )
    return Config({"input": tuple(shape)}, {"pad": pad, "mode": mode, "value": value})


def _check_transpose(inputs: Inputs, params: Params) -> Signature:
    shape = list(has_rank(inputs, "input", ANY_RANK))
    first, second = (has_axis(params, name, tuple(shape)) for name in ("dim0", "dim1"))
    shape[first], shape[second] = shape[second], shape[first]
    return Signature({"output": Output(tuple(shape), inputs["input"].dtype)})


def _draw_transpose(draw: Choices, dtype: str) -> Config:
    shape = draw_shape(draw) or (1,)
    return Config({"input": shape}, {"dim0": draw.axis(len(shape)), "dim1": draw.axis(len(shape))})


OPS = (
    Op(
        "pad",
        ("input",),
        _check_pad,
        _draw_pad,
        each_axis,
        {
            "pad": kinds.integers(),
            "mode": kinds.one_of(*_SLACK),
            "value": kinds.number(None, infinite=True),
        },
        batched=False,
        large=Config({"input": (8, 16, 48, 48)}, {"pad": (2, 2, 2, 2), "mode": "reflect"}),
        dtypes=DECLARED,
        weight=5,
    ),
    Op(
        "transpose",
        ("input",),
        _check_transpose,
        _draw_transpose,
        each_axis,
        {"dim0": kinds.axis(), "dim1": kinds.axis()},
        large=Config({"input": (512, 512)}, {"dim0": 0, "dim1": 1}),
        dtypes=DECLARED,
        sparse_inputs=("input",),
        batched=False,
    ),
)
