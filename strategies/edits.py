"""Small changes to a case. Each returns None where the result would be invalid."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from ulpfuzz.strategies.ops.spec import Dimension, Inputs

from .calls import DIRECTIONS
from .case import Case
from .dtypes import DTYPES, Array, Shape, portable
from .errors import CaseError
from .tensor import Tensor
from .values import Recipe

P = ParamSpec("P")

_GROWTH = 32
"""A simpler config may be larger, as when a stride becomes 1, but not without limit."""
_MOST_GROWN = 1 << 20
"""Elements, for a case that grows faster than the dimension which is lengthened."""
_MOST_LENGTHENED, _ROOMY = 1 << 25, 1 << 17
"""Elements. Seven axes that each grow to 16 would take a gigabyte, and its reference many more."""


def _validated(edit: Callable[P, Case | None]) -> Callable[P, Case | None]:
    @wraps(edit)
    def apply(*args: P.args, **kwargs: P.kwargs) -> Case | None:
        try:
            return edit(*args, **kwargs)
        except CaseError:
            return None

    return apply


def dimensions(case: Case) -> list[Dimension]:
    return case.spec.dimensions(case.inputs, case.params)


def _rebuilt(
    case: Case, inputs: Inputs, params: Mapping[str, Any], kept: Sequence[int] = (), **changes: Any
) -> Case | None:
    """A case whose other tensors fit its new inputs and output. `kept` is what a cut kept."""
    plain: dict[str, Any] = {
        "grad_output": None,
        "tangents": {},
        "second_tangents": {},
        "out": None,
    }
    new = replace(case, inputs=inputs, params=params, **plain, **changes)
    if new.work > _GROWTH * max(case.work, 64):
        return None
    new = new.with_valid_values()
    further: dict[str, Any] = {}
    for field in ("grad_output", "out"):
        if isinstance(own := getattr(case, field), Tensor):
            own = _fitted(own, *new.outputs[new.seeded], kept)
        further |= {field: own} if own else {}
    for field in DIRECTIONS if case.tangents else ():
        pairs = ((k, t) for k, t in getattr(case, field).items() if k in new.inputs)
        further[field] = {
            k: _fitted(t, new.inputs[k].shape, new.inputs[k].dtype, kept) for k, t in pairs
        }
    return replace(new, **further) if further else new


def _fitted(tensor: Tensor, shape: Shape, dtype: str, kept: Sequence[int]) -> Tensor:
    if (
        len(shape) == len(tensor.shape)
        and shape != tensor.shape
        and math.prod(shape) == tensor.size
    ):
        tensor = tensor.with_values(tensor.array.reshape(shape))
    elif len(shape) != len(tensor.shape) or not tensor.size:
        tensor = Tensor(dtype, shape, tensor.array if tensor.size else np.ones(1))
    elif shape != tensor.shape:
        values = tensor.array
        for axis, (old, size) in enumerate(zip(tensor.shape, shape, strict=True)):
            if size != old:
                follows = len(kept) == size > 0 and max(kept) < old
                values = values.take(kept if follows else np.arange(size) % old, axis)
        tensor = tensor.with_values(values)
    return _as(tensor, dtype)


def _as(tensor: Tensor, dtype: str) -> Tensor:
    return tensor if tensor.dtype == dtype else replace(tensor, dtype=dtype, data=tensor.array)


def _with_size(params: Mapping[str, Any], dimension: Dimension, size: int | None) -> dict[str, Any]:
    if dimension.param is None:
        return dict(params)
    if dimension.entry is None:
        return {**params, dimension.param: size}
    sizes = list(params[dimension.param])
    sizes[dimension.entry : dimension.entry + 1] = [] if size is None else [size]
    return {**params, dimension.param: sizes}


def _cut(inputs: dict[str, Tensor], dimension: Dimension, kept: Sequence[int]) -> None:
    for name, axis, inner in dimension.places:
        values, shape = inputs[name].array, inputs[name].shape
        if not dimension.size:
            values = np.ones((*shape[:axis], len(kept), *shape[axis + 1 :]))
        elif shape[axis]:  # Fewer groups of no channels are still no channels.
            outer = shape[axis] // (dimension.size * inner)
            split = values.reshape(*shape[:axis], outer, dimension.size, inner, *shape[axis + 1 :])
            cut_shape = (*shape[:axis], outer * len(kept) * inner, *shape[axis + 1 :])
            values = split.take(np.array(kept, int), axis + 1).reshape(cut_shape)
        inputs[name] = inputs[name].with_values(values)


def _outgrows(case: Case, dimension: Dimension, size: int, most: int) -> bool:
    elements = max(case.size, math.prod(case.outputs["output"].shape))
    return size > dimension.size and elements * size > most * max(dimension.size, 1)


@_validated
def cut(case: Case, dimension: Dimension, kept: Sequence[int]) -> Case | None:
    """Keep these positions of a dimension. An empty dimension grows, and is filled with ones."""
    if _outgrows(case, dimension, len(kept), _MOST_LENGTHENED):
        return None
    _cut(inputs := dict(case.inputs), dimension, kept)
    return _rebuilt(case, inputs, _with_size(case.params, dimension, len(kept)), kept)


@_validated
def cut_together(case: Case, kept: Mapping[Dimension, Sequence[int]]) -> Case | None:
    """As `cut`, for dimensions that no parameter repeats and that are invalid one at a time."""
    inputs = dict(case.inputs)
    for dimension, positions in kept.items():
        _cut(inputs, dimension, positions)
    return _rebuilt(case, inputs, case.params)


@_validated
def merged(case: Case, outer: Dimension, inner: Dimension) -> Case | None:
    """Move all of a dimension into the one just before it, which leaves it of size 1."""
    neighbours = tuple(place._replace(axis=place.axis + 1) for place in outer.places)
    if inner.places != neighbours or outer.reduced != inner.reduced or not outer.size * inner.size:
        return None
    inputs, size = dict(case.inputs), outer.size * inner.size
    for name, axis, _ in outer.places:
        shape = inputs[name].shape
        if shape[axis : axis + 2] != (outer.size, inner.size):
            return None
        values = inputs[name].array.reshape(*shape[:axis], size, 1, *shape[axis + 2 :])
        inputs[name] = inputs[name].with_values(values)
    return _rebuilt(case, inputs, _with_size(_with_size(case.params, outer, size), inner, 1))


def _renumbered(case: Case, move: Callable[[int], int | None]) -> dict[str, Any]:
    """The parameters, after the first input's axes have moved."""
    params, rank = dict(case.params), max(len(next(iter(case.inputs.values())).shape), 1)
    for name, value in case.params.items():
        if case.spec.params[name].names_axes and value is not None:
            moved = [move(axis % rank) for axis in np.atleast_1d(value).tolist()]
            axes = [axis for axis in moved if axis is not None]
            if not axes:
                raise CaseError(name, "has no axis left")
            params[name] = axes[0] if isinstance(value, int) else axes
    return params


@_validated
def without_axis(case: Case, dimension: Dimension) -> Case | None:
    """Remove the axes of a dimension of size 1."""
    inputs, params = dict(case.inputs), _with_size(case.params, dimension, None)
    # From the last, since an einsum may have one dimension twice in an input.
    for name, axis, _ in sorted(dimension.places, reverse=True):
        tensor = inputs[name]
        if tensor.shape[axis] != 1 or len(tensor.shape) == 1:
            return None
        shape, strides = (s[:axis] + s[axis + 1 :] for s in (tensor.shape, tensor.steps))
        inputs[name] = replace(tensor, shape=shape, strides=strides)
    if any(param.names_axes for param in case.spec.params.values()):
        gone = dimension.places[0].axis
        params = _renumbered(case, lambda axis: None if axis == gone else axis - (axis > gone))
    return _rebuilt(case, inputs, params)


@_validated
def with_axis_last(case: Case, axis: int) -> Case | None:
    """Swap an axis with the last, in every tensor that has as many as the first input."""
    first = next(iter(case.inputs.values()))
    last = len(first.shape) - 1
    tensors = {k: t for k, t in case.tensors.items() if len(t.shape) == len(first.shape)}
    tensors = {k: t.with_values(t.array.swapaxes(axis, last)) for k, t in tensors.items()}
    params = _renumbered(case, lambda a: {axis: last, last: axis}.get(a, a))
    return case.with_tensors(tensors, params=params).with_valid_values()


@_validated
def with_param(case: Case, name: str, value: object) -> Case | None:
    params = {**case.params, name: value}
    return _rebuilt(case, case.spec.complete(case.inputs, params), params)


@_validated
def without_inputs(case: Case, *names: str) -> Case | None:
    inputs = {name: tensor for name, tensor in case.inputs.items() if name not in names}
    return _rebuilt(case, inputs, case.params)


@_validated
def with_dtype(case: Case, dtype: str) -> Case | None:
    inputs = {k: _as(t, dtype) if k in case.operands else t for k, t in case.inputs.items()}
    if case.graph and not case.traced:
        constants = {k: _as(t, dtype) for k, t in case.graph.constants.items() if t.dtype != "bool"}
        graph = replace(case.graph, constants={**case.graph.constants, **constants})
        return _rebuilt(case, inputs, case.params, graph=graph)
    return _rebuilt(case, inputs, case.params)


def with_gradients(case: Case) -> Case:
    """With a `grad_output`, if any input has a gradient."""
    if case.grad_output is not None or case.out is not None or not case.differentiable:
        return case
    cotangents = {
        "grad_output" if name == case.seeded else f"grad_{name}": Tensor(
            dtype, shape, Recipe("normal", seed)
        )
        for seed, (name, (shape, dtype)) in enumerate(case.outputs.items())
        if name.startswith("output") and DTYPES[dtype].has_gradient
    }
    return case.with_tensors(cotangents)


def needed_for(case: Case, output: str) -> Case:
    """Without derivatives, if that output is a single op's forward one. Otherwise the same case."""
    spare = (case.grad_output is not None or case.tangents) and not case.spec.graph
    if spare and output in case.signature.outputs:
        return replace(case, grad_output=None, tangents={}, second_tangents={})
    return case


@_validated
def with_tensor(case: Case, name: str, **changes: Any) -> Case | None:
    tensor = case.tensors[name]
    if tensor.layout == "broadcast" and "data" not in changes:
        changes["data"] = tensor.array
    return case.with_tensors({name: replace(tensor, **changes)}).with_valid_values()


@_validated
def with_numbers(case: Case, values: Mapping[str, Array]) -> Case | None:
    """New values, repeated to fit, for some tensors."""
    changes = {}
    for name, numbers in values.items():
        numbers = np.abs(numbers) if name in case.spec.non_negative else numbers
        changes[name] = replace(case.tensors[name], data=numbers)
    return case.with_tensors(changes).with_valid_values()


def numbers(tensor: Tensor) -> Array:
    """A tensor's values, flat and in a dtype that holds every tensor's of its kind."""
    wide = np.float64 if DTYPES[tensor.dtype].floating else np.int64
    return portable(tensor.array).astype(wide).ravel()


def with_non_finite_as(case: Case, stand_in: float) -> Case | None:
    extreme = {k: numbers(t) for k, t in case.tensors.items() if not math.isfinite(t.magnitude)}
    return with_numbers(
        case, {k: np.where(np.isfinite(v), v, stand_in) for k, v in extreme.items()}
    )


def with_plain_values(case: Case, seed: int) -> Case | None:
    """Small integers, mostly distinct from their neighbours and never zero."""
    values = {}
    for position, (name, tensor) in enumerate(case.tensors.items()):
        draws = Recipe("integers", seed * 16 + position).expand(tensor.size, DTYPES["int64"])
        if name not in case.spec.structured:
            values[name] = np.where(draws == 0, 2, draws)
    return with_numbers(case, values)


def with_normal_values(case: Case, seed: int, scale: float = 1) -> Case | None:
    """Independent ones in every operand, brought into the op's domain."""
    values = {}
    for position, (name, tensor) in enumerate(case.operands.items()):
        usual = case.spec.usually.get(name, "normal")
        recipe = Recipe(usual, seed * 16 + position, scale, absolute=name in case.spec.non_negative)
        if DTYPES[tensor.dtype].floating:
            values[name] = replace(tensor, data=recipe)
    with suppress(CaseError):
        return case.with_tensors(values).with_valid_values()
    return None


def _each_cut(case: Case, kept: Callable[[Dimension], Sequence[int] | None]) -> Case | None:
    """A cut may merge dimensions, as when one of size 1 starts to broadcast."""
    result, position = case, 0
    while position < len(sizes := dimensions(result)):
        if positions := kept(sizes[position]):
            result = cut(result, sizes[position], positions) or result
        position += 1
    return None if result is case else result


def within(case: Case, longest: int) -> Case | None:
    """Cut every dimension that can be cut to at most `longest`."""
    return _each_cut(case, lambda dimension: range(longest) if dimension.size > longest else None)


def with_fewer_outputs(case: Case, longest: int) -> Case | None:
    """Cut every dimension but that of the longest sum to at most `longest`."""
    kept = max(dimensions(case), key=lambda d: (d.reduced, d.size)).places
    return _each_cut(
        case, lambda d: range(longest) if d.size > longest and d.places != kept else None
    )


def grown(case: Case, extra: int) -> Case | None:
    """Lengthen every dimension that is not summed over, by repeating its values."""

    def kept(dimension: Dimension) -> list[int] | None:
        if not dimension.size or dimension.reduced or dimension.param:
            return None
        return [index % dimension.size for index in range(dimension.size + extra)]

    return _each_cut(case, kept)


def longer(case: Case, extra: int) -> Case | None:
    """Lengthen each dimension that a compiler keeps symbolic: not one of 0 or 1, or a parameter."""
    return _each_cut(
        case,
        lambda d: (
            [n % d.size for n in range(d.size + extra)] if d.size > 1 and not d.param else None
        ),
    )


def resized(case: Case, position: int, size: int) -> Case | None:
    """Cut one of its `dimensions`, or lengthen it by repeating its values."""
    result: Case | None = case
    while result and position < len(now := dimensions(result)) and now[position].size != size:
        old = now[position].size
        if not old:
            return None
        # In steps, since one edit may grow a case only so far.
        step = min(size, old * 4)
        result = cut(result, now[position], [index % old for index in range(step)])
        if result and [d.size for d in dimensions(result)][position : position + 1] != [step]:
            return None
        # Where two axes of one tensor share the dimension, each step is 16 times the last.
        if result and result.size > max(_MOST_GROWN, case.size * size):
            return None
    return result


def roomy(case: Case, size: int) -> Case | None:
    """Bring every dimension that allows it to this size, as long as the case stays small."""
    result = case
    for position in range(len(dimensions(case))):
        own = dimensions(result)[position : position + 1]
        if own and not _outgrows(result, own[0], size, _ROOMY):
            result = resized(result, position, size) or result
    return None if result is case else result


def extents(case: Case) -> Shape:
    """How many terms go into an output, and how many outputs there are."""
    sizes = dimensions(case)
    return tuple(math.prod(d.size for d in sizes if d.reduced == which) for which in (True, False))
