"""The vocabulary of references, beyond the operators of `Bounded`."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ulpfuzz.strategies.dtypes import Array, DType, Shape, portable

from .bounded import BLOCK, EXACT, Bounded, Choice, Deferred, Index, in_blocks, pointwise
from .dual import Dual, by_parts, linear, not_smooth, primal, tangent
from .plain import Bilinear, Fold, Linear
from .recording import arrayed

_LEAST_STEP = 256
"""Terms of a matrix product that are taken at a time. Fewer would starve BLAS."""


@pointwise
def centre(x: Bounded, mean: Bounded) -> Bounded:
    """`x - mean`, which a kernel may fold into a scale and a shift."""
    return x.arithmetic.centre(x, mean)


@pointwise
def stored(x: Bounded) -> Bounded:
    return x.arithmetic.stored(x)


@pointwise
def rounded(x: Bounded) -> Bounded:
    return x.arithmetic.rounded(x)


@pointwise
def relative(x: Bounded, share: float) -> Bounded:
    return x.arithmetic.relative(x, share)


@pointwise
def saturating(x: Bounded) -> Bounded:
    return x.arithmetic.saturating(x)


@pointwise
def quotient(a: Bounded, b: Bounded, whole: Callable[[Array], Array]) -> Bounded:
    return a.arithmetic.quotient(a, b, whole)


def _slope(function: Callable[[Array], Array], x: Bounded) -> Bounded:
    """Of a function that is made of straight pieces. At a kink, anything between theirs."""
    step = 2 * x.radius + np.where(x.value == 0, 1, np.abs(x.value)) * 2.0**-20
    left, right = (
        np.round((function(x.value + side * step) - function(x.value)) / step * side, 3)
        for side in (-1, 1)
    )
    spread = np.where((x.radius == 0) | (left == right), np.abs(right - left) / 2, 2)
    return x.exactly((left + right) / 2).widened(spread)


@pointwise
def without_rounding(function: Callable[[Array], Array], x: Bounded) -> Bounded:
    """Apply a function that never rounds and never magnifies a difference, such as abs."""
    if isinstance(x, Dual):
        own = x.primal
        return Dual(
            without_rounding(function, own), x.tangent * _slope(function, own), x.arithmetic
        )
    result = x.exactly(function(x.value))
    return result if x.radius is EXACT else result.widened(x.radius)


@pointwise
def undefined_unless_finite(x: Bounded) -> Bounded:
    finite = np.isfinite(x.value)
    return x if finite.all() else x.widened(np.where(finite, 0, np.inf))


@pointwise
def spread_over(x: Bounded, like: Bounded) -> Bounded:
    """Broadcast `x` to the shape of `like`."""
    shape = np.broadcast_shapes(x.shape, like.shape)
    return x if x.shape == shape else x.rearranged(lambda a: np.broadcast_to(a, shape))


@pointwise
def choose(x: Bounded, edge: float, up_to: Bounded, above: Bounded, kink: bool = False) -> Bounded:
    """One of two results, by the side of `edge` that `x` is on. If in doubt, anything between.

    For a gradient at a `kink`, `x` is in doubt on the edge itself too. A NaN is not above it.
    """
    if Dual in (type(up_to), type(above)):
        sides = partial(choose, primal(x), edge)
        both = by_parts(partial(sides, kink=kink), partial(sides, kink=True), up_to, above)
        return not_smooth(np.asarray(kink & (x.value == edge) & isinstance(x, Dual)), both)
    threshold = (
        x.arithmetic.converted(x.lift(edge)) if math.isfinite(edge) else x.exactly(np.array(edge))
    )
    high, slack = x.value > threshold.value, x.radius * x.arithmetic.reach + threshold.radius
    value = arrayed(np.where(high, above.value, up_to.value), x.arithmetic.dtype)
    radius = np.where(high, above.radius, up_to.radius)
    if value.dtype.kind == "f":
        doubt = ~(np.abs(x.value - threshold.value) > slack) & (kink | (slack != 0))
        if doubt.any():
            gap = np.abs(above.value - up_to.value) / 2 + np.maximum(above.radius, up_to.radius)
            radius = np.where(doubt, np.where(np.isnan(x.value), np.inf, gap), radius)
            value = np.where(doubt & (gap < np.inf), above.value / 2 + up_to.value / 2, value)
            result = Bounded(value, np.broadcast_to(radius, value.shape), x.arithmetic)
            return not_smooth(doubt & isinstance(x, Dual), result)
    return Bounded(value, np.broadcast_to(radius, value.shape), x.arithmetic)


@linear
def where(condition: Array, a: Bounded, b: Bounded) -> Bounded:
    """By a condition that no rounding can change."""
    value = np.asarray(np.where(condition, a.value, b.value), a.arithmetic.dtype)
    if a.radius is EXACT and b.radius is EXACT:
        return Bounded(value, EXACT, a.arithmetic)
    return Bounded(
        value, np.broadcast_to(np.where(condition, a.radius, b.radius), value.shape), a.arithmetic
    )


def undefined_where(condition: Array, x: Bounded) -> Bounded:
    return x.widened(np.where(condition, np.inf, 0)) if condition.any() else x


@pointwise
def stepped(function: Callable[[Array], Array], x: Bounded) -> Bounded:
    """Apply a rising function that never rounds but has jumps, such as floor."""
    if x.value.dtype.kind != "f" and function is not np.sign:
        return x  # An integer is whole already.
    result = x.exactly(function(x.value))
    if x.radius is EXACT:
        return result
    low, high = function(x.value - x.radius), function(x.value + x.radius)
    return result.widened(
        np.where(x.radius == 0, 0, np.maximum(result.value - low, high - result.value))
    )


@pointwise
def picking(function: Callable[[Array, Array], Array], a: Bounded, b: Bounded) -> Bounded:
    """Apply a function that never rounds or magnifies a difference, such as the larger of two."""
    result = a.exactly(function(a.value, b.value))
    if Dual in (type(a), type(b)):
        apart = np.abs(a.value - b.value) > a.radius + b.radius
        side = primal(a).exactly(np.where(result.value == a.value, -1, 1) * apart)
        return by_parts(partial(picking, function), partial(choose, side, 0, kink=True), a, b)
    return (
        result
        if a.radius is EXACT and b.radius is EXACT
        else result.widened(np.maximum(a.radius, b.radius))
    )


@pointwise
@linear
def either(first: Bounded, second: Bounded) -> Bounded:
    """Two textbook forms of one result. A kernel may use either."""
    radius = np.broadcast_to(np.maximum(first.radius, second.radius), first.shape)
    return Bounded(first.value, radius, first.arithmetic)


@pointwise
def cancelling(
    usual: Bounded,
    best: Callable[..., Array | tuple[Array, ...]],
    *operands: Bounded,
    share: bool = False,
) -> Bounded:
    """The value of `best`, with the radius of the `usual` formula, which kernels may use.

    A `share` lies between 0 and 1, and no formula excuses a large error in it.
    """
    if not usual.arithmetic.refines:
        return usual
    terms = best(*(operand.value for operand in operands))
    return usual.arithmetic.conditioned(
        usual, terms if isinstance(terms, tuple) else [terms], share
    )


def refined(usual: Bounded, best: Callable[..., Array], *operands: Bounded) -> Bounded:
    """As `cancelling`, for a formula over whole rows. Any of its sums may cancel in any kernel."""
    if not usual.arithmetic.refines or Deferred in map(type, (usual, *operands)):
        return usual
    value = best(*(operand.value for operand in operands))
    known = np.isfinite(value) & np.isfinite(usual.value)
    return Bounded(np.where(known, value, usual.value), usual.radius, usual.arithmetic)


@pointwise
def within_domain(gradient: Bounded, output: Bounded) -> Bounded:
    """A function has no slope where it has no value."""
    return undefined_where(np.isnan(output.value), gradient)


@pointwise
def exact_if_held(x: Bounded, a: Bounded, b: Bounded, dtype: DType, divides: bool) -> Bounded:
    """A sum, product or quotient of two certain numbers is not rounded if the dtype holds it.

    A kernel may get a quotient from the divisor's reciprocal, so that must give it too.
    """
    certain = (portable(dtype.round(x.value)) == x.value) & (a.radius + b.radius < 2.0**-500)
    if divides:
        own = np.float64 if dtype.name == "float64" else np.float32
        certain &= a.value.astype(own) * np.reciprocal(b.value.astype(own)) == x.value
    return Bounded(x.value, np.where(certain, 0, x.radius), x.arithmetic) if certain.any() else x


def joined(parts: Sequence[Bounded], axis: int) -> Bounded:
    if Dual in map(type, parts):
        both = (joined(list(map(part, parts)), axis) for part in (primal, tangent))
        return Dual(next(both), next(both), parts[0].arithmetic)
    value = np.concatenate([part.value for part in parts], axis)
    radius = np.concatenate([np.broadcast_to(part.radius, part.shape) for part in parts], axis)
    return Bounded(value, radius if radius.any() else EXACT, parts[0].arithmetic)


def by_rows(formula: Callable[[Bounded], Bounded], x: Bounded, axes: Shape) -> Bounded:
    """Apply a formula that keeps the shape and needs all of `axes`, to a few rows at a time."""
    if not isinstance(x, Deferred):
        return formula(x)
    if x.count(axes) > BLOCK or sorted(axes) != list(range(x.ndim))[x.ndim - len(axes) :]:
        return in_blocks(formula(Bounded(x.value, x.radius, x.arithmetic)))

    def compute(index: Index) -> Bounded:
        rows, whole = index[: x.ndim - len(axes)], (slice(None),) * len(axes)
        part = (*[slice(None)] * len(rows), *index[len(rows) :])
        return formula(x.block((*rows, *whole))).rearranged(lambda a: a[part])

    return Deferred(x.shape, compute, x.arithmetic)


def zero(like: Bounded) -> Bounded:
    return like.exactly(np.zeros(()))


def multiplied(x: Bounded, fold: Fold, terms: int) -> Bounded:
    return x.arithmetic.product(x, fold, terms)


def in_any_order(result: Bounded, *factors: Bounded | float | None, terms: int = 1) -> Bounded:
    """Allow for a kernel that multiplies these factors of `result` in another order.

    That rounds no worse, but a partial product may overflow or underflow where ours does not.
    """
    present = [result.lift(factor) for factor in factors if factor is not None]
    return result.arithmetic.in_any_order(result, present, max(terms, 1))


def sum_to(x: Bounded, shape: Shape) -> Bounded:
    """Undo a broadcast from `shape`, as a gradient does."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    return x.sum(tuple(a for a in range(x.ndim) if padded[a] != x.shape[a]), final=True)


def accumulate(
    add_up: Linear, x: Bounded, terms: int, start: Bounded | None = None, final: bool = False
) -> Bounded:
    """Sums of up to `terms` elements each: the op's result, if `final` or added to a `start`."""
    tally = x.arithmetic.tally(x, add_up)
    return (
        _with_start(tally, terms, x, start) if start else x.arithmetic.summed(tally, terms, final)
    )


def _added(first: list[Array], second: list[Array]) -> list[Array]:
    return [a + b for a, b in zip(first, second, strict=True)]


def contract(
    product: Bilinear,
    a: Bounded,
    b: Bounded,
    terms: int,
    start: Bounded | None = None,
    convolution: bool = False,
) -> Bounded:
    """Sums of `terms` products that are the op's result. `start` is one more term."""
    if start and convolution and a.arithmetic.transforms:
        start = undefined_unless_finite(start)
    return _with_start(
        a.arithmetic.tally_products(product, a, b, terms, convolution), terms, a, start
    )


def _with_start(tally: list[Array], terms: int, like: Bounded, start: Bounded | None) -> Bounded:
    if start is not None:
        tally, terms = _added(tally, like.arithmetic.tally(start, np.asarray)), terms + 1
    return like.arithmetic.summed(tally, terms, final=True)


def matrix_product(
    a: Bounded, b: Bounded, start: Bounded | None = None, batch: Shape | None = None
) -> Bounded:
    """`start + a @ b`, summed over the batch axes that broadcast from `batch`, if it is given."""
    full = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    padded = full if batch is None else (1,) * (len(full) - len(batch)) + batch
    axes = tuple(axis for axis, size in enumerate(full) if padded[axis] != size)

    def product(x: Array, y: Array, dot: Callable[[Array, Array], Array]) -> Array:
        return a.arithmetic.sum(dot(x, y), axes) if axes else dot(x, y)

    length, terms = a.shape[-1], a.shape[-1] * math.prod(full[axis] for axis in axes)
    step = length
    if isinstance(a, Deferred) or isinstance(b, Deferred):
        step = max(BLOCK * length // max(math.prod(a.shape), math.prod(b.shape)), _LEAST_STEP)
    every, tally = (slice(None),) * max(a.ndim, b.ndim), None
    for first in range(0, max(length, 1), max(step, 1)):
        part = slice(first, first + step)
        left, right = a.block((*every, part)), b.block((*every, part, slice(None)))
        more = a.arithmetic.tally_products(product, left, right, terms, False)
        tally = more if tally is None else _added(tally, more)
    assert tally is not None
    return _with_start(tally, terms, a, start)


def any_between(low: Bounded, high: Bounded, total: Bounded | None = None) -> Bounded | Choice:
    """Any value from `low` to `high` is right, provided that the values add up to `total`.

    `total` is 1 long in the axes that it sums over.
    """
    bottom, top = np.minimum(low.value, high.value), np.maximum(low.value, high.value)
    if np.array_equal(bottom, top, equal_nan=True):
        return high
    radius = np.broadcast_to(np.maximum(low.radius, high.radius), top.shape)
    radius = np.where(np.isfinite(top - bottom), radius, np.inf)

    def nearest(actual: Array) -> Bounded:
        value = np.clip(np.nan_to_num(actual), bottom, top)
        if total is not None:
            axes = tuple(axis for axis, size in enumerate(total.shape) if size == 1)
            noise = high.arithmetic.stored(Bounded(value, radius, high.arithmetic)).radius
            slack = total.radius + noise.sum(axes, keepdims=True)
            missing = total.value - value.sum(axes, keepdims=True)
            missing = np.where(np.abs(missing) > slack, missing, 0)
            room = np.where(missing > 0, top - value, value - bottom)
            value = value + np.nan_to_num(missing * room / room.sum(axes, keepdims=True))
        return Bounded(np.asarray(value), radius, high.arithmetic)

    def hull() -> Bounded:
        middle = np.asarray(bottom / 2 + top / 2)
        return Bounded(middle, np.asarray(radius + (top - middle)), high.arithmetic)

    return Choice(nearest(low.value), nearest, hull)
