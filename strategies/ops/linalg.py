"""Matrix products."""

from functools import partial

from ..choices import Choices
from ..dtypes import NUMBERS, Shape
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
    broadcast,
    broadcast_dimensions,
    broadcasts_to,
    draw_broadcast,
    fits_scalars,
    has_rank,
    has_shape,
    holds,
    places,
    same_dtype,
)


def _has_terms(inputs: Inputs, name: str, axis: int, terms: int) -> None:
    shape = inputs[name].shape
    if shape[axis] != terms:
        problem = f"found {shown(shape)}; axis {axis % len(shape)} must be {terms} to multiply"
        raise CaseError(f"inputs.{name}.shape", problem)


def _check_product(inputs: Inputs, params: Params, ranks: Shape | None = None) -> Signature:
    """Of the last two inputs. With `ranks`, they have those, and a batch does not broadcast."""
    *_, first, second = inputs
    left, right = (
        has_rank(inputs, name, ranks[i : i + 1] if ranks else ANY_RANK)
        for i, name in enumerate((first, second))
    )
    _has_terms(inputs, second, max(len(right) - 2, 0), left[-1])
    if ranks:
        has_shape(inputs, second, left[:-2] + right[-2:])
    columns = right[-1:] if len(right) > 1 else ()
    shape, dtype = (
        (*broadcast(left[:-2], right[:-2], second), *left[-2:-1], *columns),
        same_dtype(inputs),
    )
    if params:
        broadcasts_to(inputs, "input", shape)
        fits_scalars(params, dtype, *params)
    return Signature({"output": Output(shape, dtype)}, left[-1])


def _product_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    *start, first, second = inputs
    left, right = inputs[first].shape, inputs[second].shape
    result = broadcast_dimensions({first: left[:-2], second: right[:-2]})
    if len(left) > 1:
        result.append(Dimension(left[-2], (Place(first, len(left) - 2),)))
    if len(right) > 1:
        result.append(Dimension(right[-1], (Place(second, len(right) - 1),)))
    for name in start:
        for axis, size in enumerate(inputs[name].shape):
            own = result[position := axis - len(inputs[name].shape)]
            if size == own.size:
                result[position] = Dimension(size, (*own.places, Place(name, axis)))
    terms = Place(first, len(left) - 1), Place(second, max(len(right) - 2, 0))
    return [*result, Dimension(left[-1], terms, reduced=True)]


def _draw_sizes(draw: Choices, batch_rank: int) -> list[int]:
    """Rows, terms and columns, then the batch."""
    if draw.chance(6):  # Blocked kernels start when all three are past a vector width.
        return [draw.pick((17, 24, 32, 33, 48)) for _ in range(3)] + [1] * batch_rank
    return draw.extents(3 + batch_rank, range(3 + batch_rank))


def _draw_matmul(draw: Choices, dtype: str) -> Config:
    rows, terms, columns, *batch = _draw_sizes(draw, draw.pick((0, 0, 0, 1, 1, 2, 3)))
    left, right = (
        draw_broadcast(draw, tuple(batch)) if draw.chance(30) else tuple(batch) for _ in range(2)
    )
    return Config(
        {
            "input": (terms,) if draw.chance(12) else (*left, rows, terms),
            "other": (terms,) if draw.chance(12) else (*right, terms, columns),
        }
    )


def _check_linear(inputs: Inputs, params: Params) -> Signature:
    shape, weight = has_rank(inputs, "input", ANY_RANK), has_rank(inputs, "weight", (2,))
    _has_terms(inputs, "weight", 1, shape[-1])
    has_shape(inputs, "bias", weight[:1])
    return Signature({"output": Output((*shape[:-1], weight[0]), same_dtype(inputs))}, shape[-1])


def _linear_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    *batch, terms = inputs["input"].shape
    return [
        *broadcast_dimensions({"input": tuple(batch)}),
        Dimension(inputs["weight"].shape[0], places(inputs, Place("weight", 0), Place("bias", 0))),
        Dimension(terms, (Place("input", len(batch)), Place("weight", 1)), reduced=True),
    ]


def _draw_linear(draw: Choices, dtype: str) -> Config:
    rows, terms, columns, *batch = _draw_sizes(draw, draw.pick((0, 0, 1, 1, 2)))
    shapes = {
        "input": (terms,) if draw.chance(8) else (*batch, rows, terms),
        "weight": (columns, terms),
    }
    return Config(shapes | {"bias": (columns,)} if draw.chance(65) else shapes)


def _draw_product(draw: Choices, dtype: str, names: tuple[str, ...], ranks: Shape) -> Config:
    rows, terms, columns, *batch = _draw_sizes(draw, max(ranks[0] - 2, 0))
    left, right = (*batch, rows, terms)[-ranks[0] :], (*batch, terms, columns)[: ranks[1]]
    shapes = dict(zip(names[-2:], (left, right), strict=True))
    if len(names) == 2:
        return Config(shapes)
    whole = (*batch, rows, columns)[: len(batch) + min(ranks[1], 2)]
    scalars = [value for value in (1, 1, 1, 2, -1, 0, 0.5, 0.3) if holds(dtype, value)]
    return Config(
        {"input": draw_broadcast(draw, whole) if draw.chance(50) else whole, **shapes},
        {"beta": draw.pick(scalars), "alpha": draw.pick(scalars)},
    )


_op = partial(Op, dtypes=NUMBERS, weight=6, accumulates=True)


def _product(name: str, names: tuple[str, ...], ranks: Shape, weight: int = 2) -> Op:
    """With three inputs, the first is added to the product of the others."""
    terms = 2304 if ranks[0] > 1 else 1 << 17
    left, right = (2, 96, terms)[-ranks[0] :], (2, terms, 96)[int(ranks[1] < 3) :][: ranks[1]]
    return _op(
        name,
        names,
        partial(_check_product, ranks=ranks),
        partial(_draw_product, names=names, ranks=ranks),
        _product_dimensions,
        dict.fromkeys(("beta", "alpha") if len(names) == 3 else (), kinds.number(1)),
        large=Config(dict(zip(names, ((96,), left, right)[-len(names) :], strict=True))),
        sparse_inputs=names if ranks[0] > 1 else (),
        absorbs=lambda params: ["input"] * (params.get("beta") == 0),
        weight=weight,
    )


OPS = (
    _op(
        "matmul",
        ("input", "other"),
        _check_product,
        _draw_matmul,
        _product_dimensions,
        large=Config({"input": (96, 2048), "other": (2048, 96)}),
        sparse_inputs=("input", "other"),
    ),
    _op(
        "linear",
        ("input", "weight", "bias"),
        _check_linear,
        _draw_linear,
        _linear_dimensions,
        optional=("bias",),
        large=Config({"input": (512, 512), "weight": (96, 512), "bias": (96,)}),
        sparse_inputs=("input", "weight"),
    ),
    _product("mm", ("input", "mat2"), (2, 2), weight=4),
    _product("bmm", ("input", "mat2"), (3, 3), weight=4),
    _product("mv", ("input", "vec"), (2, 1)),
    _product("dot", ("input", "tensor"), (1, 1)),
    _product("addmm", ("input", "mat1", "mat2"), (2, 2), weight=6),
    _product("addmv", ("input", "mat", "vec"), (2, 1)),
    _product("baddbmm", ("input", "batch1", "batch2"), (3, 3), weight=4),
)
