"""Indexed writes. Each op names a flat target in the input for every element of its source."""

import numpy as np

from ulpfuzz.arithmetic.bounded import EXACT, Bounded, Choice
from ulpfuzz.arithmetic.dual import linear, not_smooth
from ulpfuzz.arithmetic.steps import (
    in_any_order,
    joined,
    multiplied,
    stored,
    sum_to,
    undefined_where,
    where,
)
from ulpfuzz.strategies.dtypes import Array

from .elementwise import Gradients, inverse
from .selection import added_at, counts, folding_at, positions, positions_along, reaching, read_at


def _add_at(input: Bounded, targets: Array, source: Bounded) -> Bounded:
    return added_at(input.shape, targets, source, start=input)


@linear
def _put_alone(input: Bounded, targets: Array, source: Bounded) -> Bounded:
    return _put_any(input, targets, source).hull()


def _put_at(input: Bounded, targets: Array, source: Bounded) -> Bounded | Choice:
    return (_put_alone if input.arithmetic.over else _put_any)(input, targets, source)


def _put_any(input: Bounded, targets: Array, source: Bounded) -> Choice:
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

    def hull() -> Bounded:
        return undefined_where(counts(input.shape, targets) > 1, nearest(input.value))

    return Choice(nearest(input.value), nearest, hull)


def _overwritten(grad: Bounded, targets: Array) -> tuple[Bounded, Bounded]:
    """The gradients of what stays, and of what is written."""
    writes = counts(grad.shape, targets)
    # Which of several writes wins is undefined, and so is which has a gradient.
    read = undefined_where(np.asarray(writes.ravel()[targets] > 1), read_at(grad, targets))
    return grad * grad.exactly(writes == 0), read


def index_put(
    input: Bounded, indices: Array, values: Bounded, accumulate: bool
) -> Bounded | Choice:
    return (_add_at if accumulate else _put_at)(
        input, np.asarray(positions(input.shape)[indices]), values
    )


def index_put_backward(
    grad: Bounded, input: Bounded, indices: Array, values: Bounded, accumulate: bool
) -> Gradients:
    targets = np.asarray(positions(input.shape)[indices])
    kept, read = (grad, read_at(grad, targets)) if accumulate else _overwritten(grad, targets)
    return {"input": kept, "values": sum_to(read, values.shape)}


def index_add(input: Bounded, index: Array, source: Bounded, dim: int, alpha: float) -> Bounded:
    return _add_at(input, positions(input.shape).take(index, dim), source * alpha)


def index_add_backward(
    grad: Bounded, input: Bounded, index: Array, source: Bounded, dim: int, alpha: float
) -> Gradients:
    return {"input": grad, "source": read_at(grad, positions(input.shape).take(index, dim)) * alpha}


def _used(src: Bounded, index: Array) -> Bounded:
    return src.rearranged(lambda x: x[tuple(map(slice, index.shape))])


def _with_unused(gradient: Bounded, src: Bounded) -> Bounded:
    unused = [(0, size - used) for size, used in zip(src.shape, gradient.shape, strict=True)]
    return gradient.rearranged(lambda x: np.pad(x, unused))


def scatter_add(input: Bounded, index: Array, src: Bounded, dim: int) -> Bounded:
    return _add_at(input, positions_along(input.shape, index, dim), _used(src, index))


def scatter_add_backward(
    grad: Bounded, input: Bounded, index: Array, src: Bounded, dim: int
) -> Gradients:
    return {
        "input": grad,
        "src": _with_unused(read_at(grad, positions_along(input.shape, index, dim)), src),
    }


def scatter(input: Bounded, index: Array, src: Bounded, dim: int) -> Bounded | Choice:
    return _put_at(input, positions_along(input.shape, index, dim), _used(src, index))


def scatter_backward(
    grad: Bounded, input: Bounded, index: Array, src: Bounded, dim: int
) -> Gradients:
    kept, read = _overwritten(grad, positions_along(input.shape, index, dim))
    return {"input": kept, "src": _with_unused(read, src)}


def _candidates(
    input: Bounded, index: Array, src: Bounded, dim: int, include_self: bool
) -> tuple[Bounded, Array, Array]:
    """Every element that is reduced, in a row; its target; and which are the input's."""
    targets, used = positions_along(input.shape, index, dim).ravel(), _used(src, index)
    own = np.flatnonzero(include_self | (counts(input.shape, targets) == 0))
    row = joined([read_at(input, own), used.reshape(targets.size)], 0)
    return row, np.concatenate([own, targets]), own


def _reduced(x: Bounded, targets: Array, like: Bounded, reduce: str) -> Bounded:
    if reduce in ("sum", "mean"):
        total = added_at(like.shape, targets, x, final=reduce == "sum")
        return total if reduce == "sum" else total / x.exactly(counts(like.shape, targets))
    if reduce == "prod":
        return multiplied(
            x, folding_at(like.shape, targets), int(counts(like.shape, targets).max(initial=0))
        )
    side, fold = 1 if reduce == "amax" else -1, folding_at(like.shape, targets, -np.inf)
    best = side * fold(np.maximum, side * x.value)
    if x.arithmetic.over:
        return reaching(best, targets, x)
    return x.exactly(best).widened(fold(np.maximum, x.radius))


def scatter_reduce(
    input: Bounded, index: Array, src: Bounded, dim: int, reduce: str, include_self: bool
) -> Bounded:
    x, targets, _ = _candidates(input, index, src, dim, include_self)
    return _reduced(x, targets, input, reduce)


def scatter_reduce_backward(
    grad: Bounded,
    input: Bounded,
    index: Array,
    src: Bounded,
    dim: int,
    reduce: str,
    include_self: bool,
) -> Gradients:
    x, targets, own = _candidates(input, index, src, dim, include_self)
    slope, fold = read_at(grad, targets), folding_at(input.shape, targets)
    if reduce == "mean":
        slope = slope / x.exactly(counts(input.shape, targets).ravel()[targets])
    elif reduce == "prod":
        zeros = x.value == 0
        factors = where(zeros, x.lift(1), x)
        whole = read_at(stored(_reduced(factors, targets, input, reduce)), targets)
        others_nonzero = x.exactly(fold(np.add, zeros.astype(int)).ravel()[targets] == zeros)
        slope = in_any_order(
            slope * (whole / factors) * others_nonzero, slope, whole, inverse(factors)
        )
        slope = not_smooth(fold(np.add, zeros.astype(int)).ravel()[targets] > 0, slope)
    elif reduce != "sum":
        best = read_at(_reduced(x, targets, input, reduce), targets)
        tied = ~(np.abs(x.value - best.value) > x.radius + best.radius)
        shared = fold(np.add, tied.astype(int)).ravel()[targets] > 1
        slope = slope * x.exactly(np.where(shared, 0.5, 1) * tied)
        slope = undefined_where(
            ~np.isfinite(best.value), slope.widened(np.abs(slope.value) * shared)
        )
    first = slope.rearranged(lambda a: a[: len(own)])
    rest = slope.rearranged(lambda a: a[len(own) :].reshape(index.shape))
    return {"input": added_at(input.shape, own, first), "src": _with_unused(rest, src)}
