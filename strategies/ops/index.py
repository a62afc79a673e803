"""Ops that write to the places that an index tensor names. Repeats make their order matter."""

from dataclasses import replace
from functools import partial

from ..choices import Choices
from ..dtypes import FLOATS, WITH_BOOL, Shape
from ..errors import CaseError, shown
from . import params as kinds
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
    broadcasts_to,
    draw_broadcast,
    fits_scalars,
    has_axis,
    has_rank,
    has_shape,
    holds,
    holds_indices,
    same_dtype,
    with_size,
)

_REDUCTIONS = ("sum", "mean", "amax", "amin", "prod")


def indexed_axis(inputs: Inputs, params: Params) -> int:
    return int(params.get("dim", 0)) % len(inputs["input"].shape)


def indexed_extent(inputs: Inputs, params: Params) -> int:
    return inputs["input"].shape[indexed_axis(inputs, params)]


def indexes_nothing(inputs: Inputs, params: Params, index: str) -> bool:
    """Whether the indexed axis is empty. Raises `CaseError` if there are indices all the same."""
    empty = not indexed_extent(inputs, params)
    if empty and inputs[index].size:
        problem = f"found {shown(inputs['input'].shape)}; the indexed axis is empty"
        raise CaseError("inputs.input.shape", problem)
    return empty


def _check(inputs: Inputs, params: Params) -> Signature:
    shape = has_rank(inputs, "input", ANY_RANK)
    (_, input), (name, _), (source, values) = inputs.items()
    has_axis({"dim": 0, **params}, "dim", shape)
    holds_indices(inputs, name)
    output = Output(shape, same_dtype({"input": input, source: values}))
    return Signature({"output": output}, only_pytorch=indexes_nothing(inputs, params, name))


def _check_put(inputs: Inputs, params: Params) -> Signature:
    signature = _check(inputs, params)
    broadcasts_to(inputs, "values", inputs["indices"].shape + inputs["input"].shape[1:])
    return signature


def _check_add(inputs: Inputs, params: Params) -> Signature:
    signature, (count,) = _check(inputs, params), has_rank(inputs, "index", (1,))
    shape = with_size(inputs["input"].shape, indexed_axis(inputs, params), count)
    has_shape(inputs, "source", shape)
    fits_scalars(params, inputs["input"].dtype, "alpha")
    return signature


def _check_scatter(inputs: Inputs, params: Params) -> Signature:
    signature, shape = _check(inputs, params), inputs["input"].shape
    index, axis = has_rank(inputs, "index", (len(shape),)), indexed_axis(inputs, params)
    limits = has_rank(inputs, "src", (len(shape),)), with_size(shape, axis, index[axis])
    if any(size > most for limit in limits for size, most in zip(index, limit, strict=True)):
        problem = f"{shown(index)} exceeds src, or exceeds input in an axis other than dim"
        raise CaseError("inputs.index.shape", problem)
    return signature


def _dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    (_, input), (name, index), (source, values) = inputs.items()
    rank, indexed = len(input.shape), indexed_axis(inputs, params)

    def shared(size: int, *candidates: Place) -> tuple[Place, ...]:
        return tuple(p for p in candidates if p.axis >= 0 and inputs[p.input].shape[p.axis] == size)

    def following(axis: int) -> list[Place]:
        """The axes of the other inputs that run along an axis of the first."""
        parallel = [Place(name, axis)] if len(index.shape) == rank and name != "indices" else []
        return [*parallel, Place(source, axis + len(values.shape) - rank)]

    result = [Dimension(input.shape[indexed], (Place("input", indexed),))]
    for axis, size in enumerate(input.shape):
        if axis != indexed:
            result.append(Dimension(size, shared(size, Place("input", axis), *following(axis))))
    if index.shape:
        own = indexed if len(index.shape) == rank and name != "indices" else len(index.shape) - 1
        size = index.shape[own]
        result.append(Dimension(size, shared(size, Place(name, own), following(indexed)[-1]), True))
    return result


def draw_indexed(draw: Choices) -> tuple[Shape, int, int]:
    """The input's shape, an axis of it, and the number of indices."""
    count, *shape = draw.extents(1 + draw.pick((1, 1, 2, 2, 3)), (0,))
    return tuple(shape), draw.axis(len(shape)), count


def _draw_put(draw: Choices, dtype: str) -> Config:
    shape, _, count = draw_indexed(draw)
    values = (count, *shape[1:])
    values = draw_broadcast(draw, values) if draw.chance(20) else values
    shapes = {"input": shape, "indices": (count,), "values": values}
    return Config(shapes, {"accumulate": draw.chance(70)}, {"indices": "int64"})


def _draw_add(draw: Choices, dtype: str) -> Config:
    shape, dim, count = draw_indexed(draw)
    shapes = {
        "input": shape,
        "index": (count,),
        "source": with_size(shape, dim % len(shape), count),
    }
    params = {"dim": dim, "alpha": draw.pick([v for v in (1, 1, 1, 2, -1) if holds(dtype, v)])}
    return Config(shapes, params, {"index": draw.pick(("int64", "int64", "int32"))})


def _draw_scatter(draw: Choices, dtype: str) -> Config:
    shape, dim, count = draw_indexed(draw)
    covered = tuple(max(size - 1, 1) for size in shape) if draw.chance(15) else shape
    index = with_size(covered, dim % len(shape), count)
    return Config({"input": shape, "index": index, "src": index}, {"dim": dim}, {"index": "int64"})


def _draw_reduce(draw: Choices, dtype: str) -> Config:
    config = _draw_scatter(draw, dtype)
    params = {"reduce": draw.pick(_REDUCTIONS), "include_self": not draw.chance(50)}
    return replace(config, params={**config.params, **params})


def _op(name: str, index: str, source: str, **params: object) -> partial[Op]:
    shapes = {"input": (16,), index: (200_000,), source: (200_000,)}
    return partial(
        Op,
        name,
        ("input", index, source),
        dimensions=_dimensions,
        dtypes=WITH_BOOL,
        indexes={index: indexed_extent},
        batched=False,
        weight=3,
        large=Config(shapes, params, {index: "int64"}),
    )


OPS = (
    _op("index_put", "indices", "values", accumulate=True)(
        _check_put, _draw_put, params={"accumulate": kinds.flag()}
    ),
    _op("index_add", "index", "source", dim=0)(
        _check_add, _draw_add, params={"dim": kinds.axis(), "alpha": kinds.number(1)}
    ),
    _op("scatter_add", "index", "src", dim=0)(
        _check_scatter, _draw_scatter, params={"dim": kinds.axis()}
    ),
    _op("scatter", "index", "src", dim=0)(
        _check_scatter, _draw_scatter, params={"dim": kinds.axis()}
    ),
    _op("scatter_reduce", "index", "src", dim=0, reduce="mean")(
        _check_scatter,
        _draw_reduce,
        params={
            "dim": kinds.axis(),
            "reduce": kinds.named(*_REDUCTIONS),
            "include_self": kinds.flag(True),
        },
        dtypes=FLOATS,
    ),
)
