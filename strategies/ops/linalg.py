"""Matrix products."""

from functools import partial

from ..choices import Choices
from ..dtypes import DTYPES, NUMBERS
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
    broadcast_dimensions,
    draw_broadcast,
    fits_scalars,
    has_rank,
    has_shape,
    places,
    same_dtype,
)

_ANY_RANK = range(1, MAX_RANK + 1)


def _has_terms(inputs: Inputs, name: str, axis: int, terms: int) -> None:
    shape = inputs[name].shape
    if shape[axis] != terms:
        problem = f"found {shown(shape)}; axis {axis % len(shape)} must be {terms} to multiply"
        raise CaseError(f"inputs.{name}.shape", problem)


def _check_matmul(inputs: Inputs, params: Params) -> Signature:
    left, right = has_rank(inputs, "input", _ANY_RANK), has_rank(inputs, "other", _ANY_RANK)
    _has_terms(inputs, "other", max(len(right) - 2, 0), left[-1])
    columns = right[-1:] if len(right) > 1 else ()
    shape = (*broadcast(left[:-2], right[:-2], "other"), *left[-2:-1], *columns)
    return Signature({"output": Output(shape, same_dtype(inputs))}, left[-1])


def _matmul_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    left, right = inputs["input"].shape, inputs["other"].shape
    result = broadcast_dimensions({"input": left[:-2], "other": right[:-2]})
    if len(left) > 1:
        result.append(Dimension(left[-2], (Place("input", len(left) - 2),)))
    if len(right) > 1:
        result.append(Dimension(right[-1], (Place("other", len(right) - 1),)))
    terms = Place("input", len(left) - 1), Place("other", max(len(right) - 2, 0))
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
    shape, weight = has_rank(inputs, "input", _ANY_RANK), has_rank(inputs, "weight", (2,))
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


def _check_addmm(inputs: Inputs, params: Params) -> Signature:
    left, right = has_rank(inputs, "mat1", (2,)), has_rank(inputs, "mat2", (2,))
    _has_terms(inputs, "mat2", 0, left[1])
    shape, dtype = (left[0], right[1]), same_dtype(inputs)
    if broadcast(shape, inputs["input"].shape, "input") != shape:
        problem = f"{shown(inputs['input'].shape)} does not broadcast to {shown(shape)}"
        raise CaseError("inputs.input.shape", problem)
    fits_scalars(params, dtype, "beta", "alpha")
    return Signature({"output": Output(shape, dtype)}, left[1])


def _addmm_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    start = inputs["input"].shape

    def outer(name: str, axis: int) -> Dimension:
        size, own = inputs[name].shape[axis], axis + len(start) - 2
        shared = (Place("input", own),) if own >= 0 and start[own] == size else ()
        return Dimension(size, (Place(name, axis), *shared))

    terms = Dimension(inputs["mat1"].shape[1], (Place("mat1", 1), Place("mat2", 0)), reduced=True)
    return [outer("mat1", 0), outer("mat2", 1), terms]


def _draw_addmm(draw: Choices, dtype: str) -> Config:
    rows, terms, columns = _draw_sizes(draw, 0)
    start = draw_broadcast(draw, (rows, columns)) if draw.chance(50) else (rows, columns)
    scalars = (1, 1, 1, 2, -1, 0, *((0.5, 0.3) if DTYPES[dtype].floating else ()))
    return Config(
        {"input": start, "mat1": (rows, terms), "mat2": (terms, columns)},
        {"beta": draw.pick(scalars), "alpha": draw.pick(scalars)},
    )


_op = partial(Op, dtypes=NUMBERS, weight=4)

OPS = (
    _op(
        "matmul",
        ("input", "other"),
        _check_matmul,
        _draw_matmul,
        _matmul_dimensions,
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
    _op(
        "addmm",
        ("input", "mat1", "mat2"),
        _check_addmm,
        _draw_addmm,
        _addmm_dimensions,
        {"beta": kinds.number(1), "alpha": kinds.number(1)},
        large=Config({"input": (96,), "mat1": (96, 2048), "mat2": (2048, 96)}),
        sparse_inputs=("mat1", "mat2", "input"),
    ),
)
