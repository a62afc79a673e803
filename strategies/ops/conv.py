"""Convolutions, plain and transposed."""

import math
from functools import partial
from typing import Any

from ..aim import CHANNELS, Aim
from ..choices import Choices
from ..dtypes import NUMBERS, Shape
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
    has_rank,
    has_shape,
    not_empty,
    places,
    same_dtype,
)
from .windows import Window


def conv_windows(shape: Shape, weight: Shape, params: Params) -> list[Window]:
    """How the kernel slides over the input; for a transposed convolution, over the output."""
    result = []
    for axis, kernel in enumerate(weight[2:]):
        size = shape[axis + 2 - len(weight)]
        stride, dilation = params["stride"][axis], params["dilation"][axis]
        reach = dilation * (kernel - 1)
        if params["padding"] == "same":
            before, after = reach // 2, reach - reach // 2
        else:
            before = after = params["padding"][axis]
        if "output_padding" in params:
            size = (size - 1) * stride - 2 * before + reach + params["output_padding"][axis] + 1
        result.append(Window(size, kernel, stride, dilation, before, after))
    return result


def _check(inputs: Inputs, params: Params) -> Signature:
    rank, groups, transposed = len(params["stride"]), params["groups"], "output_padding" in params
    shape = has_rank(inputs, "input", (rank + 1, rank + 2))
    weight = has_rank(inputs, "weight", (rank + 2,))
    batch = shape[: -rank - 1]
    not_empty(inputs, "input", len(batch))
    not_empty(inputs, "weight")
    if weight[0] % groups:
        raise CaseError("params.groups", f"{groups} does not divide the weight's {weight[0]} rows")
    taken, given = (weight[0], weight[1] * groups)[:: 1 if transposed else -1]
    if shape[len(batch)] != taken:
        problem = f"found {shown(shape)}; weight {shown(weight)} in {groups} group(s) takes {taken}"
        raise CaseError("inputs.input.shape", f"{problem} channels")
    has_shape(inputs, "bias", (given,))
    if params["padding"] == "same":
        require(max(params["stride"]) == 1, "params.padding", "'same' needs a stride of 1")
    windows = conv_windows(shape, weight, params)
    if transposed:
        for extra, window in zip(params["output_padding"], windows, strict=True):
            fits = extra < max(window.stride, window.dilation)
            require(fits, "params.output_padding", "must be below the stride or the dilation")
            require(window.size >= 1, "params.padding", "leaves no output")
    elif any(window.count < 1 for window in windows):
        problem = f"kernel {shown(weight[2:])} does not fit in the padded input {shown(shape)}"
        raise CaseError("inputs.weight.shape", problem)
    space = [window.size if transposed else window.count for window in windows]
    padded = math.prod(window.padded for window in windows) * (given if transposed else taken)
    # Transposed, only some of the kernel's taps land on any one output element.
    taps = [
        -(-w.kernel * math.gcd(w.stride, w.dilation) // w.stride) if transposed else w.kernel
        for w in windows
    ]
    return Signature(
        {"output": Output((*batch, given, *space), same_dtype(inputs))},
        taken // groups * math.prod(taps),
        padded * max(math.prod(batch), 1),
    )


def _dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    shape, weight, groups = inputs["input"].shape, inputs["weight"].shape, params["groups"]
    channel = len(shape) - len(weight) + 1
    rows, transposed = weight[0] // groups, "output_padding" in params
    taken, given = (rows, weight[1]) if transposed else (weight[1], rows)
    grouped = Place("input", channel, taken), Place("weight", 0, rows), Place("bias", 0, given)
    return [
        *([Dimension(shape[0], (Place("input", 0),))] if channel else []),
        Dimension(groups, places(inputs, *grouped), param="groups"),
        Dimension(given, places(inputs, Place("weight", int(transposed)), Place("bias", 0))),
        Dimension(taken, (Place("input", channel), Place("weight", int(not transposed))), True),
        *(Dimension(weight[i], (Place("weight", i),), True) for i in range(2, len(weight))),
        *(Dimension(shape[i], (Place("input", i),)) for i in range(channel + 1, len(shape))),
    ]


def _draw(draw: Choices, dtype: str, rank: int, transposed: bool) -> Config:
    batch, taken, given, *space = draw.extents(3 + rank, (0,))
    groups = draw.pick((1, 1, 1, 1, 2, 3))
    if draw.chance(15):  # Depthwise.
        groups, taken, given = taken, 1, min(given, 3)
    small = rank == 3 or batch * groups * taken * given * math.prod(space) > 5000
    kernel = [draw.pick((1, 2, 3) if small else (1, 2, 3, 3, 3, 4, 5, 7)) for _ in space]
    if draw.chance(30):
        kernel = kernel[:1] * rank
    # On so narrow an input, whole windows lie in the padding.
    if cramped := draw.chance(10):
        space[-1] = 1

    def per_axis(percent: int, low: int, high: int) -> list[int]:
        varied = cramped or draw.chance(percent)
        return [draw.integer(low, high) if varied else low for _ in space]

    stride, dilation, padding = per_axis(45, 1, 3), per_axis(30, 1, 3), per_axis(55, 0, 3)
    params: dict[str, Any] = {"stride": stride, "dilation": dilation, "groups": groups}
    reach = [d * (k - 1) for d, k in zip(dilation, kernel, strict=True)]
    if transposed:
        extra = [draw.integer(0, max(s, d) - 1) for s, d in zip(stride, dilation, strict=True)]
        full = [(space[i] - 1) * stride[i] + reach[i] + extra[i] for i in range(rank)]
        padding = [min(p, n // 2) for p, n in zip(padding, full, strict=True)]
        params |= {"padding": padding, "output_padding": extra}
    elif draw.chance(12):
        params |= {"padding": "same", "stride": 1}
    else:
        space = [max(space[i], reach[i] + 1 - 2 * padding[i]) for i in range(rank)]
        space = [size + draw.integer(0, 2) for size in space] if draw.chance(50) else space
        params |= {"padding": padding}
    rows, columns = (taken, given) if transposed else (given, taken)
    shapes = {
        "input": (*(() if draw.chance(6) else (batch,)), groups * taken, *space),
        "weight": (groups * rows, columns, *kernel),
    }
    return Config(shapes | {"bias": (groups * given,)} if draw.chance(50) else shapes, params)


_SORTS = {"direct": 30, "pointwise": 22, "depthwise": 22, "grouped": 10, "large": 10, "cramped": 30}
"""Libraries have a kernel for each of the first four. The last two are where they go wrong."""
_AIMED_WORK = 60_000


def _draw_aimed(draw: Choices, aim: Aim, rank: int, transposed: bool) -> Config:
    sort, groups = draw.weighted(_SORTS), 1
    batch, taken, given = draw.pick(aim.batches), draw.pick(CHANNELS), draw.pick(CHANNELS)
    if sort == "depthwise":
        groups, taken, given = taken, 1, draw.pick((1, 1, 1, 2))
    elif sort == "grouped":
        groups, taken, given = draw.integer(2, 4), min(taken, 17), min(given, 17)
    elif sort in ("large", "cramped"):
        taken, given = min(taken, draw.pick((2, 17))), min(given, draw.pick((2, 17)))
    kernel = [draw.pick((3, 3, 3, 2, 1, 5) if rank < 3 else (1, 2, 3)) for _ in range(rank)]
    odd = sort == "cramped"

    def per_axis(percent: int, low: int, high: int) -> list[int]:
        if odd:
            return [draw.integer(low + 1, high) if draw.chance(80) else low for _ in kernel]
        return [draw.integer(low, high) if draw.chance(percent) else low for _ in kernel]

    stride, dilation, padding = per_axis(25, 1, 3), per_axis(15, 1, 3), per_axis(50, 0, 2)
    space = [draw.pick((1, 2, 3, 4, 5, 7, 8)) for _ in kernel]
    if sort == "pointwise":
        kernel, dilation, padding = [1] * rank, [1] * rank, [0] * rank
    elif sort == "large":
        kernel[-1] = draw.pick((7, 9, 11, 13, 17, 31))
        padding[-1] = draw.pick((0, kernel[-1] // 2, kernel[-1], 17, 63))
    if odd and draw.chance(50):  # Then whole windows lie in the padding.
        kernel[-1] = 1
    space[-1] = 1 if odd else draw.pick((space[-1], space[-1], 14, 17, 29))
    if aim.plain_windows:
        kernel, dilation = [min(size, 16) for size in kernel], [1] * rank
        padding = [min(p, k - 1) for p, k in zip(padding, kernel, strict=True)]
    work = batch * groups * taken * given * math.prod(kernel)
    while work * math.prod(space) > _AIMED_WORK and max(space) > 1:
        space[space.index(max(space))] //= 2
    reach = [d * (k - 1) for d, k in zip(dilation, kernel, strict=True)]
    if transposed:
        padding = [
            min(padding[i], ((space[i] - 1) * stride[i] + reach[i]) // 2) for i in range(rank)
        ]
    else:
        space = [size + max(reach[i] - 2 * padding[i], 0) for i, size in enumerate(space)]
    rows, columns = (taken, given) if transposed else (given, taken)
    shapes = {"input": (batch, groups * taken, *space), "weight": (groups * rows, columns, *kernel)}
    params = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return Config(shapes | {"bias": (groups * given,)} if draw.chance(50) else shapes, params)


def _op(name: str, rank: int, weight: int, transposed: bool = False) -> Op:
    params = {
        "stride": kinds.per_axis(rank, 1),
        "padding": kinds.per_axis(rank, 0, low=0, word="" if transposed else "same"),
        "dilation": kinds.per_axis(rank, 1),
        "groups": kinds.integer(1),
    }
    if transposed:
        params["output_padding"] = kinds.per_axis(rank, 0, low=0)
    return Op(
        name,
        ("input", "weight", "bias"),
        _check,
        partial(_draw, rank=rank, transposed=transposed),
        _dimensions,
        params,
        large=Config(
            {
                "input": (8, 8, *[round(4096 ** (1 / rank))] * rank),
                "weight": (8, 8, *[3] * rank),
                "bias": (8,),
            }
        ),
        draw_aimed=partial(_draw_aimed, rank=rank, transposed=transposed),
        optional=("bias",),
        dtypes=NUMBERS,
        weight=weight,
    )


OPS = (
    _op("conv1d", 1, weight=4),
    _op("conv2d", 2, weight=10),
    _op("conv3d", 3, weight=4),
    *(_op(f"conv_transpose{rank}d", rank, weight=4, transposed=True) for rank in (1, 2, 3)),
)
