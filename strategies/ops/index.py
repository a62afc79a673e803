"""Ops that write to the places that an index tensor names. Repeats make their order matter."""

from functools import partial

from ..choices import Choices
from ..dtypes import DTYPES, NUMBERS, Shape
from ..errors import CaseError, shown
from ..tensor import MAX_RANK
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
    broadcast,
    draw_broadcast,
    fits_scalars,
    has_rank,
    has_shape,
    same_dtype,
)

_ANY_RANK = range(1, MAX_RANK + 1)


def indexed_axis(inputs: Inputs, params: Params) -> int:
    return int(params.get("dim", 0)) % len(inputs["input"].shape)


def _extent(inputs: Inputs, params: Params) -> int:
    return inputs["input"].shape[indexed_axis(inputs, params)]


def _check(inputs: Inputs, params: Params) -> Signature:
    shape = has_rank(inputs, "input", _ANY_RANK)
    (_, input), (name, index), (source, values) = inputs.items()
    if not -len(shape) <= params.get("dim", 0) < len(shape):
        problem = f"found {params['dim']}; expected {-len(shape)} to {len(shape) - 1}"
        raise CaseError("params.dim", problem)
    if DTYPES[index.dtype].floating or index.storage.sparse:
        raise CaseError(f"inputs.{name}", f"found {index.dtype}; expected dense int64 or int32")
    if not _extent(inputs, params):
        raise CaseError("inputs.input.shape", f"found {shown(shape)}; the indexed axis is empty")
    return Signature({"output": Output(shape, same_dtype({"input": input, source: values}))})


def _check_put(inputs: Inputs, params: Params) -> Signature:
    signature, values = _check(inputs, params), inputs["values"].shape
    selected = inputs["indices"].shape + inputs["input"].shape[1:]
    if broadcast(selected, values, "values") != selected:
        problem = f"{shown(values)} does not broadcast to the selection, {shown(selected)}"
        raise CaseError("inputs.values.shape", problem)
    return signature


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _check_add(inputs: Inputs, params: Params) -> Signature:
    signature, (count,) = _check(inputs, params), has_rank(inputs, "index", (1,))
    shape = _with_size(inputs["input"].shape, indexed_axis(inputs, params), count)
    has_shape(inputs, "source", shape)
    fits_scalars(params, inputs["input"].dtype, "alpha")
    return signature


def _check_scatter(inputs: Inputs, params: Params) -> Signature:
    signature, shape = _check(inputs, params), inputs["input"].shape
    index, axis = has_rank(inputs, "index", (len(shape),)), indexed_axis(inputs, params)
    limits = has_rank(inputs, "src", (len(shape),)), _with_size(shape, axis, index[axis])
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


def _draw_sizes(draw: Choices) -> tuple[Shape, int, int]:
    """The input's shape, an axis of it, and the number of indices."""
    count, *shape = draw.extents(1 + draw.pick((1, 1, 2, 2, 3)), (0,))
    return tuple(shape), draw.axis(len(shape)), count


def _draw_put(draw: Choices, dtype: str) -> Config:
    shape, _, count = _draw_sizes(draw)
    values = (count, *shape[1:])
    values = draw_broadcast(draw, values) if draw.chance(20) else values
    shapes = {"input": shape, "indices": (count,), "values": values}
    return Config(shapes, {"accumulate": draw.chance(70)}, {"indices": "int64"})


def _draw_add(draw: Choices, dtype: str) -> Config:
    shape, dim, count = _draw_sizes(draw)
    shapes = {
        "input": shape,
        "index": (count,),
        "source": _with_size(shape, dim % len(shape), count),
    }
    params = {"dim": dim, "alpha": draw.pick((1, 1, 1, 2, -1))}
    return Config(shapes, params, {"index": draw.pick(("int64", "int64", "int32"))})


def _draw_scatter(draw: Choices, dtype: str) -> Config:
    shape, dim, count = _draw_sizes(draw)
    covered = tuple(max(size - 1, 1) for size in shape) if draw.chance(15) else shape
    index = _with_size(covered, dim % len(shape), count)
    return Config({"input": shape, "index": index, "src": index}, {"dim": dim}, {"index": "int64"})


def _op(name: str, index: str, source: str, **params: object) -> partial[Op]:
    shapes = {"input": (16,), index: (200_000,), source: (200_000,)}
    return partial(
        Op,
        name,
        ("input", index, source),
        dimensions=_dimensions,
        dtypes=NUMBERS,
        indexes={index: _extent},
        batched=False,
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
)
