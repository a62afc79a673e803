"""Constants, views, joins, masks and comparisons. A bool in doubt has a radius of 1."""

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.lib import stride_tricks

from ulpfuzz.arithmetic.bounded import EXACT, Bounded, pointwise
from ulpfuzz.arithmetic.steps import joined, spread_over, sum_to, undefined_where, zero
from ulpfuzz.strategies import layouts
from ulpfuzz.strategies.dtypes import Array, Shape

from .elementwise import Gradients
from .selection import added_at, positions


def _window(values: Array, size: Shape, stride: Shape, offset: int) -> Array:
    flat = values.reshape(-1)[offset:]
    return stride_tricks.as_strided(flat, size, [step * flat.strides[0] for step in stride])


def as_strided(input: Bounded, size: Shape, stride: Shape, offset: int) -> Bounded:
    return input.rearranged(lambda values: _window(values, size, stride, offset))


def as_strided_scatter(input: Bounded, src: Bounded, stride: Shape, offset: int) -> Bounded:
    def written(old: Array, new: Array) -> Array:
        result = np.array(np.broadcast_to(old, input.shape), order="C")
        _window(result, src.shape, stride, offset)[...] = new
        return result

    exact = input.radius is EXACT and src.radius is EXACT
    radius = EXACT if exact else written(input.radius, src.radius)
    return Bounded(written(input.value, src.value), radius, input.arithmetic)


def _zeros(like: Bounded) -> Bounded:
    return spread_over(zero(like), like)


def as_strided_backward(
    grad: Bounded, input: Bounded, size: Shape, stride: Shape, offset: int
) -> Bounded:
    distinct = layouts.distinct_shape(size, stride)
    grad = grad if distinct == size else sum_to(grad, distinct)
    if layouts.overlaps(size, stride):
        return added_at(
            input.shape, _window(positions(input.shape), distinct, stride, offset), grad
        )
    nothing = zero(grad).rearranged(lambda x: np.broadcast_to(x, input.shape))
    return as_strided_scatter(nothing, grad, stride, offset)


def as_strided_scatter_backward(
    grad: Bounded, input: Bounded, src: Bounded, stride: Shape, offset: int
) -> Gradients:
    return {
        "input": as_strided_scatter(grad, _zeros(src), stride, offset),
        "src": as_strided(grad, src.shape, stride, offset),
    }


def _slab(input: Bounded, dim: int, start: int) -> tuple[Shape, int]:
    """The strides and offset of a part that begins at `start` along one axis."""
    stride = layouts.contiguous(input.shape)
    return stride, start * stride[dim]


def narrow(input: Bounded, dim: int, start: int, length: int) -> Bounded:
    kept = (*[slice(None)] * (dim % input.ndim), slice(start, start + length))
    return input.rearranged(lambda values: values[kept])


def narrow_backward(grad: Bounded, input: Bounded, dim: int, start: int, length: int) -> Bounded:
    return as_strided_backward(grad, input, grad.shape, *_slab(input, dim, start))


def update(input: Bounded, src: Bounded, dim: int, start: int) -> Bounded:
    return as_strided_scatter(input, src, *_slab(input, dim, start))


def update_backward(grad: Bounded, input: Bounded, src: Bounded, dim: int, start: int) -> Gradients:
    return as_strided_scatter_backward(grad, input, src, *_slab(input, dim, start))


def cat(input: Bounded, other: Bounded, dim: int) -> Bounded:
    return joined([input, other], dim)


def cat_backward(grad: Bounded, input: Bounded, other: Bounded, dim: int) -> Gradients:
    first, second = input.shape[dim], other.shape[dim]
    return {"input": narrow(grad, dim, 0, first), "other": narrow(grad, dim, first, second)}


def permute(input: Bounded, dims: Shape) -> Bounded:
    return input.rearranged(lambda values: values.transpose(dims))


def permute_backward(grad: Bounded, input: Bounded, dims: Shape) -> Bounded:
    return permute(grad, tuple(np.argsort(dims)))


def reshape(input: Bounded, shape: Shape) -> Bounded:
    return input.reshape(*shape)


def reshape_backward(grad: Bounded, input: Bounded, shape: Shape) -> Bounded:
    return grad


def detach(input: Bounded) -> Bounded:
    return input


def detach_backward(grad: Bounded, input: Bounded) -> Gradients:
    return {}


def assuming(input: Bounded, source: Bounded) -> Bounded:
    """`input` was worked out from `source` by PyTorch, so it holds only if that is certain."""
    return undefined_where(np.asarray((source.radius != 0).any()), input)


def assuming_backward(grad: Bounded, input: Bounded, source: Bounded) -> Gradients:
    return {"input": assuming(grad, source)}


@pointwise
def _selected(condition: Bounded, a: Bounded, b: Bounded) -> Bounded:
    """Where the condition is in doubt, anything between the two."""
    chosen = condition.value != 0
    value = np.asarray(np.where(chosen, a.value, b.value))
    if all(x.radius is EXACT for x in (condition, a, b)):
        return Bounded(value, EXACT, a.arithmetic)
    radius = np.where(chosen, a.radius, b.radius)
    if (doubt := condition.radius != 0).any():
        gap = np.where(a.value == b.value, 0, np.abs(a.value - b.value))
        radius = np.where(doubt, gap + np.maximum(a.radius, b.radius), radius)
    return Bounded(value, np.broadcast_to(radius, value.shape), a.arithmetic)


def where(condition: Bounded, input: Bounded, other: Bounded) -> Bounded:
    return _selected(condition, input, other)


def where_backward(grad: Bounded, condition: Bounded, input: Bounded, other: Bounded) -> Gradients:
    none = zero(grad)
    return {"input": _selected(condition, grad, none), "other": _selected(condition, none, grad)}


def filler(like: Bounded, value: float) -> Bounded:
    exact = like.exactly(np.array(value))
    return like.arithmetic.rounded(exact) if math.isfinite(value) else exact


def masked_fill(input: Bounded, mask: Bounded, value: float) -> Bounded:
    return _selected(mask, filler(input, value), input)


def masked_fill_backward(grad: Bounded, input: Bounded, mask: Bounded, value: float) -> Gradients:
    return {"input": _selected(mask, zero(grad), grad)}


@pointwise
def _compared(holds: Callable[[Array, Array], Array], a: Bounded, b: Bounded) -> Bounded:
    result, slack = a.exactly(holds(a.value, b.value)), (a.radius + b.radius) * a.arithmetic.reach
    doubt = ~(np.abs(a.value - b.value) > slack) & (slack != 0)
    return result.widened(doubt.astype(float)) if doubt.any() else result


def _comparison(holds: Callable[[Array, Array], Array], input: Bounded, other: Bounded) -> Bounded:
    return _compared(holds, input, other)


eq, ne, lt, le, gt, ge = (
    partial(_comparison, getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")
)


def isnan(input: Bounded) -> Bounded:
    return input.exactly(np.isnan(input.value)).widened(1.0 - (input.radius < np.inf))
