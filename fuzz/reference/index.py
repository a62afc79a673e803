"""Indexed writes. Each op names a flat target in the input for every element of its source."""

import math

import numpy as np

from ulpfuzz.oracle.bounded import EXACT, Bounded, Choice
from ulpfuzz.oracle.steps import accumulate, sum_to
from ulpfuzz.strategies.dtypes import Array

Gradients = dict[str, Bounded]


def _positions(input: Bounded) -> Array:
    return np.arange(math.prod(input.shape)).reshape(input.shape)


def _counts(input: Bounded, targets: Array) -> Array:
    return np.bincount(targets.ravel(), minlength=math.prod(input.shape)).reshape(input.shape)


def _add_at(input: Bounded, targets: Array, source: Bounded) -> Bounded:
    def add_up(x: Array) -> Array:
        total = np.zeros(math.prod(input.shape), x.dtype)
        np.add.at(total, targets.ravel(), np.broadcast_to(x, targets.shape).ravel())
        return total.reshape(input.shape)

    return accumulate(add_up, source, int(_counts(input, targets).max(initial=0)), start=input)


def _read_at(grad: Bounded, targets: Array) -> Bounded:
    return grad.rearranged(lambda x: np.asarray(x.ravel()[targets]))


def _put_at(input: Bounded, targets: Array, source: Bounded) -> Choice:
    """Of several writes to one place, any may be the last."""
    flat = targets.ravel()
    written = source.rearranged(lambda x: np.broadcast_to(x, targets.shape).ravel())

    def nearest(actual: Array) -> Bounded:
        answer = actual.ravel()[flat]
        distance = np.nan_to_num(np.abs(written.value - answer).astype(float), nan=np.inf)
        distance[
            (written.value == answer) | ((written.value != written.value) & (answer != answer))
        ] = 0
        order = np.lexsort((distance, flat))
        best = order[np.unique(flat[order], return_index=True)[1]]
        value, radius = input.value.copy(), np.broadcast_to(input.radius, input.shape).copy()
        value.flat[flat[best]] = written.value[best]
        radius.flat[flat[best]] = 0 if written.radius is EXACT else written.radius[best]
        return Bounded(value, radius, input.arithmetic)

    return Choice(nearest(input.value), nearest)


def index_put(
    input: Bounded, indices: Array, values: Bounded, accumulate: bool
) -> Bounded | Choice:
    return (_add_at if accumulate else _put_at)(
        input, np.asarray(_positions(input)[indices]), values
    )


def index_put_backward(
    grad: Bounded, input: Bounded, indices: Array, values: Bounded, accumulate: bool
) -> Gradients:
    targets = np.asarray(_positions(input)[indices])
    read = _read_at(grad, targets)
    if not accumulate:
        counts = _counts(input, targets)
        # Which of several writes wins is undefined, and so is which has a gradient.
        read = read.widened(np.where(counts.ravel()[targets] > 1, np.inf, 0))
        grad = grad * grad.exactly(counts == 0)
    return {"input": grad, "values": sum_to(read, values.shape)}


def index_add(input: Bounded, index: Array, source: Bounded, dim: int, alpha: float) -> Bounded:
    return _add_at(input, _positions(input).take(index, dim), source * alpha)


def index_add_backward(
    grad: Bounded, input: Bounded, index: Array, source: Bounded, dim: int, alpha: float
) -> Gradients:
    return {"input": grad, "source": _read_at(grad, _positions(input).take(index, dim)) * alpha}


def _scattered(input: Bounded, index: Array, dim: int) -> Array:
    coordinates: list[Array] = list(np.indices(index.shape, sparse=True))
    coordinates[dim] = index
    return np.asarray(_positions(input)[tuple(coordinates)])


def scatter_add(input: Bounded, index: Array, src: Bounded, dim: int) -> Bounded:
    used = src.rearranged(lambda x: x[tuple(map(slice, index.shape))])
    return _add_at(input, _scattered(input, index, dim), used)


def scatter_add_backward(
    grad: Bounded, input: Bounded, index: Array, src: Bounded, dim: int
) -> Gradients:
    unused = [(0, size - used) for size, used in zip(src.shape, index.shape, strict=True)]
    read = _read_at(grad, _scattered(input, index, dim))
    return {"input": grad, "src": read.rearranged(lambda x: np.pad(x, unused))}
