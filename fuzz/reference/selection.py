"""Reading and adding at flat positions, for the ops that move elements about."""

import math

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.dual import not_smooth
from ulpfuzz.arithmetic.plain import Fold
from ulpfuzz.arithmetic.steps import accumulate, where, zero
from ulpfuzz.strategies.dtypes import Array, Shape


def positions(shape: Shape) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def positions_along(shape: Shape, index: Array, dim: int) -> Array:
    """What each element of `index` names: its own place, but for the axis `dim`."""
    coordinates: list[Array] = list(np.indices(index.shape, sparse=True))
    coordinates[dim] = index
    return np.asarray(positions(shape)[tuple(coordinates)])


def counts(shape: Shape, targets: Array) -> Array:
    return np.bincount(targets.ravel(), minlength=math.prod(shape)).reshape(shape)


def read_at(x: Bounded, targets: Array) -> Bounded:
    return x.rearranged(lambda values: np.asarray(values.ravel()[targets], values.dtype))


def folding_at(shape: Shape, targets: Array, start: float | None = None) -> Fold:
    """Combines the elements that have the same target."""

    def fold(operator: np.ufunc, x: Array) -> Array:
        total = np.full(math.prod(shape), operator.identity if start is None else start, x.dtype)
        operator.at(total, targets.ravel(), np.broadcast_to(x, targets.shape).ravel())
        return total.reshape(shape)

    return fold


def added_at(
    shape: Shape, targets: Array, source: Bounded, start: Bounded | None = None, final: bool = True
) -> Bounded:
    """The transpose of `read_at`."""
    fold, terms = folding_at(shape, targets), int(counts(shape, targets).max(initial=0))
    return accumulate(lambda x: fold(np.add, x), source, terms, start, final)


def reaching(extremes: Array, targets: Array, source: Bounded) -> Bounded:
    """The extreme of each target, as the element that reaches it, so that it has that tangent."""
    reaches = source.value == extremes.ravel()[targets]
    count = counts(extremes.shape, targets[reaches])
    total = added_at(extremes.shape, targets, where(reaches, source, zero(source)))
    return not_smooth(count > 1, total / total.exactly(np.maximum(count, 1)))
