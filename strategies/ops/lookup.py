"""Ops that read from the places that an index tensor names."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..choices import Choices
from ..dtypes import DECLARED, Array
from ..errors import require, shown
from . import params as kinds
from .index import draw_indexed, indexed_extent, indexes_nothing
from .spec import (
    ANY_RANK,
    Config,
    Dimension,
    Domain,
    Inputs,
    Op,
    Output,
    Params,
    Place,
    Signature,
    each_axis,
    has_axis,
    has_rank,
    has_shape,
    holds_indices,
    places,
    same_dtype,
    with_size,
)


def _check_along(inputs: Inputs, params: Params, whole_slices: bool) -> Signature:
    shape = has_rank(inputs, "input", ANY_RANK)
    axis = has_axis(params, "dim", shape)
    holds_indices(inputs, "index")
    empty = indexes_nothing(inputs, params, "index")
    index = has_rank(inputs, "index", (1 if whole_slices else len(shape),))
    result = with_size(shape, axis, index[0]) if whole_slices else index
    fits = all(n <= most for n, most in zip(with_size(result, axis, 0), shape, strict=True))
    require(fits, "inputs.index.shape", f"{shown(index)} exceeds input in an axis other than dim")
    return Signature({"output": Output(result, inputs["input"].dtype)}, only_pytorch=empty)


def _dimensions_along(inputs: Inputs, params: Params) -> list[Dimension]:
    shape, index = inputs["input"].shape, inputs["index"].shape
    result, own = each_axis({"input": inputs["input"]}, params), params["dim"] % len(index)
    for axis, size in enumerate(index):
        if axis != own and size == shape[axis]:
            result[axis] = Dimension(size, (Place("input", axis), Place("index", axis)))
        else:
            result.append(Dimension(size, (Place("index", axis),), reduced=axis == own))
    return result


def _draw_along(draw: Choices, dtype: str, whole_slices: bool) -> Config:
    shape, dim, count = draw_indexed(draw)
    covered = tuple(max(size - 1, 1) for size in shape) if draw.chance(15) else shape
    index = (count,) if whole_slices else with_size(covered, dim % len(shape), count)
    return Config(
        {"input": shape, "index": index},
        {"dim": dim},
        {"index": draw.pick(("int64", "int64", "int32"))},
    )


def _check_embedding(inputs: Inputs, params: Params) -> Signature:
    rows, width = has_rank(inputs, "weight", (2,))
    require(rows, "inputs.weight.shape", "found no rows; expected at least one")
    holds_indices(inputs, "input")
    padding = params["padding_idx"]
    require(
        -rows <= (padding or 0) < rows,
        "params.padding_idx",
        f"found {padding}; the weight has {rows} rows",
    )
    return Signature(
        {"output": Output((*inputs["input"].shape, width), inputs["weight"].dtype)},
        only_pytorch=not width,
    )


def _check_bag(inputs: Inputs, params: Params) -> Signature:
    _check_embedding(inputs, params)
    shape = has_rank(inputs, "input", (1 if "offsets" in inputs else 2,))
    require(
        "offsets" in inputs or shape[1], "inputs.input.shape", "its rows are bags, and are empty"
    )
    bags, last = shape[0], params["include_last_offset"]
    require("offsets" in inputs or not last, "params.include_last_offset", "needs offsets")
    if "offsets" in inputs:
        same_dtype({name: inputs[name] for name in ("input", "offsets")})
        holds_indices(inputs, "offsets")
        bags = has_rank(inputs, "offsets", (1,))[0] - last
        require(bags >= 0, "inputs.offsets.shape", "lacks the last offset")
        require(inputs["offsets"].layout != "broadcast", "inputs.offsets.strides", "cannot be 0")
    weighted = "per_sample_weights" in inputs
    require(
        params["mode"] == "sum" or not weighted, "inputs.per_sample_weights", "needs the mode 'sum'"
    )
    has_shape(inputs, "per_sample_weights", shape)
    dtype = same_dtype({k: t for k, t in inputs.items() if k not in ("input", "offsets")})
    return Signature(
        {"output": Output((bags, inputs["weight"].shape[1]), dtype)},
        -(-math.prod(shape) // max(bags, 1)),
        only_pytorch=not all((bags, *shape, *inputs["weight"].shape)),
    )


def _embedding_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    shape = inputs["input"].shape
    result = [
        Dimension(
            size,
            places(inputs, Place("input", axis), Place("per_sample_weights", axis)),
            axis == len(shape) - 1,
        )
        for axis, size in enumerate(shape)
    ]
    rest = (
        each_axis({name: inputs[name]}, params) for name in ("weight", "offsets") if name in inputs
    )
    return result + [dimension for own in rest for dimension in own]


def _draw_embedding(draw: Choices, dtype: str) -> Config:
    rows, width, *shape = draw.extents(2 + draw.pick((1, 2, 2, 0)))
    params = {"padding_idx": draw.pick((None, None, 0, -1)), "scale_grad_by_freq": draw.chance(25)}
    return Config(
        {"input": tuple(shape), "weight": (rows, width)},
        params,
        {"input": draw.pick(("int64", "int32"))},
    )


def _draw_bag(draw: Choices, dtype: str) -> Config:
    rows, width, bags, length = draw.extents(4)
    params: dict[str, Any] = {
        "mode": draw.pick(("mean", "sum", "sum", "max")),
        "padding_idx": draw.pick((None, None, 0, -1)),
    }
    shapes: dict[str, tuple[int, ...]] = {"input": (bags, length), "weight": (rows, width)}
    if draw.chance(60):
        params["include_last_offset"] = last = draw.chance(30)
        shapes |= {"input": (bags * length,), "offsets": (bags + last,)}
    if params["mode"] == "sum" and draw.chance(50):
        shapes["per_sample_weights"] = shapes["input"]
    return Config(
        shapes, params, dict.fromkeys(("input", "offsets"), draw.pick(("int64", "int32")))
    )


def _as_offsets(values: Array, inputs: Inputs, params: Params) -> Array:
    offsets = np.sort(values.ravel())
    offsets[:1] = 0
    if params["include_last_offset"] and len(offsets) > 1:
        offsets[-1] = inputs["input"].size
    return offsets


def _along(name: str, whole_slices: bool) -> Op:
    return Op(
        name,
        ("input", "index"),
        partial(_check_along, whole_slices=whole_slices),
        partial(_draw_along, whole_slices=whole_slices),
        _dimensions_along,
        {"dim": kinds.axis()},
        large=Config({"input": (16,), "index": (200_000,)}, {"dim": 0}, {"index": "int64"}),
        dtypes=DECLARED,
        indexes={"index": indexed_extent},
        sparse_inputs=("input",) * whole_slices,
        batched=False,
        weight=3,
    )


def _rows(inputs: Inputs, params: Params) -> int:
    return inputs["weight"].shape[0]


_PADDING = kinds.integer(None, low=-(2**31))
_table = partial(
    Op,
    dimensions=_embedding_dimensions,
    large=Config({"input": (2048, 100), "weight": (16, 8)}, {}, {"input": "int64"}),
    batched=False,
    accumulates=True,
)

OPS = (
    _along("gather", whole_slices=False),
    _along("index_select", whole_slices=True),
    _table(
        "embedding",
        ("input", "weight"),
        _check_embedding,
        _draw_embedding,
        params={"padding_idx": _PADDING, "scale_grad_by_freq": kinds.flag()},
        indexes={"input": _rows},
        dtypes=DECLARED,
        weight=3,
    ),
    _table(
        "embedding_bag",
        ("input", "weight", "offsets", "per_sample_weights"),
        _check_bag,
        _draw_bag,
        params={
            "mode": kinds.one_of("mean", "sum", "max"),
            "include_last_offset": kinds.flag(),
            "padding_idx": _PADDING,
        },
        optional=("offsets", "per_sample_weights"),
        without_gradient=("offsets",),
        indexes={"input": _rows, "offsets": lambda inputs, params: inputs["input"].size + 1},
        domains={
            "offsets": Domain(
                _as_offsets, "rising offsets from 0 (to the end, with include_last_offset)"
            )
        },
        weight=6,
    ),
)
