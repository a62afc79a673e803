"""The ops that occur only inside a graph: constants, views, joins, masks and comparisons."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from ..choices import Choices
from ..dtypes import DTYPES, Shape
from ..errors import require, shown
from ..graph import SAMPLED
from ..layouts import span
from . import params as kinds
from .params import Param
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
    each_axis,
    has_axis,
    has_rank,
    has_shape,
    same_dtype,
    with_size,
)

STEP_FUNCTIONS = ("floor", "ceil", "round", "trunc")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_SIZES, _START = kinds.shape(), kinds.integer(0, low=0)


def _gives(shape: Shape, dtype: str) -> Signature:
    return Signature({"output": Output(tuple(shape), dtype)})


def _common_shape(inputs: Inputs) -> Shape:
    start: Shape = ()
    return reduce(lambda shape, name: broadcast(shape, inputs[name].shape, name), inputs, start)


def _is_mask(inputs: Inputs, name: str) -> None:
    found = inputs[name].dtype
    require(found == "bool", f"inputs.{name}.dtype", f"found {found}; expected bool")


def _check_full(inputs: Inputs, params: Params) -> Signature:
    return _gives(params["size"], params["dtype"])


def _check_same(inputs: Inputs, params: Params) -> Signature:
    return _gives(inputs["input"].shape, inputs["input"].dtype)


def _check_window(inputs: Inputs, params: Params, size: Shape) -> None:
    stride, length = params["stride"], inputs["input"].size
    require(len(stride) == len(size), "params.stride", f"expected {len(size)} strides")
    fits = 0 in size or params["offset"] + span(size, stride) <= length
    require(fits, "params.stride", f"reaches beyond the {length} elements of the input")


def _check_strided(inputs: Inputs, params: Params) -> Signature:
    _check_window(inputs, params, params["size"])
    return _gives(params["size"], inputs["input"].dtype)


def _check_strided_update(inputs: Inputs, params: Params) -> Signature:
    _check_window(inputs, params, inputs["src"].shape)
    return _gives(inputs["input"].shape, same_dtype(inputs))


def _check_reshape(inputs: Inputs, params: Params) -> Signature:
    shape, size = params["shape"], inputs["input"].size
    require(math.prod(shape) == size, "params.shape", f"{shown(shape)} is not {size} elements")
    return _gives(shape, inputs["input"].dtype)


def _check_permute(inputs: Inputs, params: Params) -> Signature:
    shape, dims = inputs["input"].shape, params["dims"]
    problem = f"found {shown(dims)}; expected an order of {len(shape)} axes"
    require(sorted(dims) == list(range(len(shape))), "params.dims", problem)
    return _gives(tuple(shape[axis] for axis in dims), inputs["input"].dtype)


def _axis(inputs: Inputs, params: Params) -> int:
    return has_axis(params, "dim", has_rank(inputs, "input", ANY_RANK))


def _check_narrow(inputs: Inputs, params: Params) -> Signature:
    shape, axis = inputs["input"].shape, _axis(inputs, params)
    fits = params["start"] + params["length"] <= shape[axis]
    require(fits, "params.length", f"reaches beyond an axis of {shape[axis]}")
    return _gives(with_size(shape, axis, params["length"]), inputs["input"].dtype)


def _length_of(name: str, inputs: Inputs, params: Params) -> int:
    """Of an input that has the shape of the first, but for the axis `dim`."""
    shape, axis = inputs["input"].shape, _axis(inputs, params)
    length = has_rank(inputs, name, (len(shape),))[axis]
    has_shape(inputs, name, with_size(shape, axis, length))
    return length


def _check_update(inputs: Inputs, params: Params) -> Signature:
    _check_narrow(inputs, {**params, "length": _length_of("src", inputs, params)})
    return _gives(inputs["input"].shape, same_dtype(inputs))


def _check_cat(inputs: Inputs, params: Params) -> Signature:
    shape, axis = inputs["input"].shape, _axis(inputs, params)
    length = shape[axis] + _length_of("other", inputs, params)
    return _gives(with_size(shape, axis, length), same_dtype(inputs))


def _check_where(inputs: Inputs, params: Params) -> Signature:
    _is_mask(inputs, "condition")
    return _gives(_common_shape(inputs), same_dtype({k: inputs[k] for k in ("input", "other")}))


def _check_fill(inputs: Inputs, params: Params) -> Signature:
    _is_mask(inputs, "mask")
    has_shape(inputs, "input", _common_shape(inputs))
    return _check_same(inputs, params)


def _check_comparison(inputs: Inputs, params: Params) -> Signature:
    return _gives(_common_shape(inputs), "bool")


def _apart_along_dim(inputs: Inputs, params: Params) -> list[Dimension]:
    """The inputs share every axis but `dim`."""
    joined, result = _axis(inputs, params), []
    for axis in range(len(inputs["input"].shape)):
        for names in [[name] for name in inputs] if axis == joined else [list(inputs)]:
            places = tuple(Place(name, axis) for name in names)
            result.append(Dimension(inputs[names[0]].shape[axis], places))
    return result


def _narrowed_axes(inputs: Inputs, params: Params) -> list[Dimension]:
    return [*each_axis(inputs, params), Dimension(params["length"], (), param="length")]


def _no_axes(inputs: Inputs, params: Params) -> list[Dimension]:
    return []


def never_drawn(draw: Choices, dtype: str) -> Config:
    raise AssertionError("strategies.graphs draws a graph together with its ops")


def _op(
    name: str,
    inputs: str,
    check: Callable[[Inputs, Params], Signature],
    dimensions: Callable[[Inputs, Params], list[Dimension]] = each_axis,
    /,
    **params: Param,
) -> Op:
    names = tuple(inputs.split())
    options = {"large": Config({}), "dtypes": tuple(DTYPES), "family": "structure"}
    return Op(name, names, check, never_drawn, dimensions, params, **options)  # type: ignore[arg-type]


_WINDOW = {"stride": _SIZES, "offset": _START}
_FILL, _DIM = kinds.number(0.0, infinite=True, bounded=False), kinds.axis(0)

_OPS = (
    _op("full", "", _check_full, _no_axes, size=_SIZES, value=_FILL, dtype=kinds.named(*DTYPES)),
    _op(SAMPLED, "", _check_full, _no_axes, size=_SIZES, dtype=kinds.named(*DTYPES)),
    _op("detach", "input", _check_same),
    _op("as_strided", "input", _check_strided, _no_axes, size=_SIZES, **_WINDOW),
    _op("as_strided_scatter", "input src", _check_strided_update, _no_axes, **_WINDOW),
    _op("reshape", "input", _check_reshape, _no_axes, shape=_SIZES),
    _op("permute", "input", _check_permute, dims=_SIZES),
    _op(
        "narrow",
        "input",
        _check_narrow,
        _narrowed_axes,
        dim=_DIM,
        start=_START,
        length=kinds.integer(),
    ),
    _op("update", "input src", _check_update, _apart_along_dim, dim=_DIM, start=_START),
    _op("cat", "input other", _check_cat, _apart_along_dim, dim=_DIM),
    replace(_op("where", "condition input other", _check_where), broadcasts=True),
    _op("masked_fill", "input mask", _check_fill, value=_FILL),
    *(replace(_op(name, "input other", _check_comparison), promotes=True) for name in COMPARISONS),
    _op("isnan", "input", _check_comparison),
    _op("assuming", "input source", _check_same, _no_axes),
)
STRUCTURE = {op.name: op for op in _OPS}
