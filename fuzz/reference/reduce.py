"""Reductions, scans, and the softmax family."""

import builtins
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ulpfuzz.arithmetic.bounded import EXACT, Bounded, Choice
from ulpfuzz.arithmetic.dual import held, not_smooth
from ulpfuzz.arithmetic.library import exp, log, power, sqrt
from ulpfuzz.arithmetic.scores import of_scores, total_of_scores
from ulpfuzz.arithmetic.steps import (
    accumulate,
    any_between,
    cancelling,
    centre,
    choose,
    in_any_order,
    multiplied,
    refined,
    saturating,
    spread_over,
    stored,
    undefined_unless_finite,
    undefined_where,
    where,
    zero,
)
from ulpfuzz.strategies.dtypes import Array, Shape
from ulpfuzz.strategies.ops.reduce import reduced_axes

from . import conditioned
from .elementwise import Gradients, clipped, inverse, magnitude


def _axes(input: Bounded, dim: int | Shape | None) -> Shape:
    return reduced_axes(dim, input.ndim)


def _kept(grad: Bounded, input: Bounded, dim: int | Shape | None) -> Bounded:
    """`grad` with the reduced axes in place."""
    return grad.reshape(*input.reduced_shape(_axes(input, dim)))


def sum(input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    return input.sum(_axes(input, dim), final=True)


def sum_backward(grad: Bounded, input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    return spread_over(_kept(grad, input, dim), input)


def nansum(input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    return sum(where(np.isnan(input.value), zero(input), input), dim, keepdim)


def nansum_backward(grad: Bounded, input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    return _kept(grad, input, dim) * input.exactly(~np.isnan(input.value))


def mean(input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    return input.mean(_axes(input, dim))


def mean_backward(grad: Bounded, input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    return spread_over(_kept(grad, input, dim) / input.count(_axes(input, dim)), input)


def _deviation(input: Bounded, dim: Shape, correction: float) -> tuple[Bounded, float]:
    """The input less its mean, and the degrees of freedom."""
    axes = _axes(input, dim)
    return centre(input, input.mean(axes)), builtins.max(input.count(axes) - correction, 0)


def var(input: Bounded, dim: Shape, keepdim: bool, correction: float) -> Bounded:
    deviation, freedom = _deviation(input, dim, correction)
    return (deviation * deviation).sum(_axes(input, dim)) / freedom


def var_backward(
    grad: Bounded, input: Bounded, dim: Shape, keepdim: bool, correction: float
) -> Bounded:
    deviation, freedom = _deviation(input, dim, correction)
    return in_any_order(_kept(grad, input, dim) * 2 / freedom * deviation, 4, grad, input)


def std(input: Bounded, dim: Shape, keepdim: bool, correction: float) -> Bounded:
    return _root(var(input, dim, keepdim, correction))


def _root(square: Bounded) -> Bounded:
    """Of a number that no rounding makes negative."""
    near_zero = square.radius >= square.value
    lifted = where(near_zero, square.exactly(square.value), square)
    root = sqrt(lifted).widened(np.where(near_zero, np.sqrt(square.radius + square.value), 0))
    return not_smooth(near_zero, root)


def std_backward(
    grad: Bounded, input: Bounded, dim: Shape, keepdim: bool, correction: float
) -> Bounded:
    output = undefined_unless_finite(stored(std(input, dim, keepdim, correction)))
    return var_backward(_kept(grad, input, dim) / (2 * output), input, dim, keepdim, correction)


def vector_norm(input: Bounded, ord: float, dim: Shape, keepdim: bool) -> Bounded:
    axes, size = _axes(input, dim), magnitude(input)
    if math.isinf(ord):
        return size.max(axes) if ord > 0 else -(-size).max(axes)
    if ord == 0:
        return where(
            np.isnan(size.value), size.lift(1), choose(size, 0, zero(size), size.lift(1))
        ).sum(axes)
    if ord in (1, 2):
        return size.sum(axes) if ord == 1 else _root((size * size).sum(axes))
    return power(power(size, size.lift(ord)).sum(axes), size.lift(1 / ord))


def vector_norm_backward(
    grad: Bounded, input: Bounded, ord: float, dim: Shape, keepdim: bool
) -> Bounded:
    grad, size = _kept(grad, input, dim), magnitude(input)
    if math.isinf(ord):
        least, most = shares_of_maximum(size if ord > 0 else -size, _axes(input, dim))
        slope = ((least + most) / 2).widened((most.value - least.value) / 2)
    elif ord in (0, 1):
        slope = input.lift(ord)
    else:
        output = undefined_unless_finite(stored(vector_norm(input, ord, dim, keepdim)))
        above, below = (x if ord == 2 else power(x, x.lift(ord - 1)) for x in (size, output))
        slope = in_any_order(
            above * undefined_unless_finite(inverse(below)), above, inverse(below), grad
        )
        if ord > 1 and input.arithmetic.follows_pytorch:
            # A norm is convex, and PyTorch documents that it gives a subgradient at 0.
            largest = size.max(_axes(input, dim))
            slope = where((largest.value == 0) & (largest.radius == 0), input.lift(1), slope)
    return choose(input, 0, -grad * slope, grad * slope, kink=True)


def _over(axes: Shape) -> Callable[[np.ufunc, Array], Array]:
    return lambda operator, x: np.asarray(operator.reduce(x, axes, keepdims=True))


def prod(input: Bounded, dim: int | None, keepdim: bool) -> Bounded:
    axes = _axes(input, dim)
    return multiplied(input, _over(axes), input.count(axes))


def prod_backward(grad: Bounded, input: Bounded, dim: int | None, keepdim: bool) -> Bounded:
    grad, zeros = _kept(grad, input, dim), input.value == 0
    factors = where(zeros, input.lift(1), input)
    whole = stored(prod(factors, dim, keepdim))
    others_nonzero = input.exactly(zeros.sum(_axes(input, dim), keepdims=True) == zeros)
    slope = in_any_order(grad * (whole / factors) * others_nonzero, grad, whole, inverse(factors))
    return not_smooth(np.asarray(zeros.any(_axes(input, dim), keepdims=True)), slope)


def _running(dim: int, backwards: bool = False) -> Callable[[np.ufunc, Array], Array]:
    def fold(operator: np.ufunc, x: Array) -> Array:
        if not x.ndim:
            return x
        return (
            np.flip(operator.accumulate(np.flip(x, dim), dim), dim)
            if backwards
            else operator.accumulate(x, dim)
        )

    return fold


def cumsum(input: Bounded, dim: int, backwards: bool = False) -> Bounded:
    fold, terms = _running(dim, backwards), input.count(_axes(input, dim))
    return accumulate(lambda x: fold(np.add, x), input, terms, final=True)


def cumsum_backward(grad: Bounded, input: Bounded, dim: int) -> Bounded:
    return cumsum(grad, dim, backwards=True)


def cumprod(input: Bounded, dim: int) -> Bounded:
    return multiplied(input, _running(dim), input.count(_axes(input, dim)))


def cumprod_backward(grad: Bounded, input: Bounded, dim: int) -> Bounded:
    zeros = _running(dim)(np.add, np.asarray(input.value == 0, int))
    first = (zeros == 1) & (input.value == 0)
    factors = where(first, input.lift(1), input)
    terms = grad * stored(cumprod(factors, dim))
    before = cumsum(terms * input.exactly(zeros == 0), dim, backwards=True)
    slope = where(
        zeros == 0, before / factors, cumsum(terms, dim, backwards=True) * input.exactly(first)
    )
    slope = in_any_order(slope, grad, inverse(factors), cumprod(factors, dim))
    return not_smooth(np.asarray(zeros.any(_axes(input, dim), keepdims=True)), slope)


def _position(candidates: Bounded, dim: int | None) -> Choice:
    """Of a maximum. A NaN counts as the largest, and any of several will do."""
    rows = (
        candidates.reshape(math.prod(candidates.shape))
        if dim is None or not candidates.ndim
        else candidates
    )
    axis, values = dim % rows.ndim if dim else 0, rows.value
    low, high = (
        (values, values) if rows.radius is EXACT else (values - rows.radius, values + rows.radius)
    )
    lost = (values != values).any(axis, keepdims=True)
    tied = np.where(lost, values != values, high >= low.max(axis, keepdims=True))
    usual = tied.argmax(axis, keepdims=True)

    def nearest(actual: Array) -> Bounded:
        given = actual.astype(np.int64).clip(0, rows.shape[axis] - 1)
        return rows.exactly(np.where(np.take_along_axis(tied, given, axis), given, usual))

    def hull() -> Bounded:
        return undefined_where(tied.sum(axis, keepdims=True) > 1, nearest(usual))

    return Choice(nearest(usual), nearest, hull, rows.radius is EXACT and not lost.any())


def reversed_order(x: Bounded) -> Bounded:
    """Its own inverse. Unlike a negation, it cannot overflow."""
    return -x if np.dtype(x.arithmetic.dtype).kind == "f" else x.exactly(~x.value)


def argmax(input: Bounded, dim: int | None, keepdim: bool) -> Choice:
    return _position(input, dim)


def argmin(input: Bounded, dim: int | None, keepdim: bool) -> Choice:
    return _position(reversed_order(input), dim)


def amin(input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    return reversed_order(amax(reversed_order(input), dim, keepdim))


def amin_backward(grad: Bounded, input: Bounded, dim: Shape, keepdim: bool) -> Bounded | Choice:
    return amax_backward(grad, -input, dim, keepdim)


def amax(input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    return input.max(_axes(input, dim))


def shares_of_maximum(candidates: Bounded, axes: Shape) -> tuple[Bounded, Bounded]:
    """The least and the greatest share of a maximum's gradient that each candidate may get."""
    floor = (candidates.value - candidates.radius).max(axes, keepdims=True)
    tied = candidates.value + candidates.radius >= floor
    alone = tied & (tied.sum(axes, keepdims=True) == 1)
    least, most = (np.where(np.isnan(floor), np.nan, share) for share in (alone, tied))
    return candidates.exactly(least), candidates.exactly(most)


def amax_backward(grad: Bounded, input: Bounded, dim: Shape, keepdim: bool) -> Bounded | Choice:
    grad = _kept(grad, input, dim)
    least, most = shares_of_maximum(input, _axes(input, dim))
    return any_between(grad * least, grad * most, total=grad)


def _length(input: Bounded, p: float, dim: int) -> Bounded:
    return stored(vector_norm(input, p, _axes(input, dim), True))


def normalize(input: Bounded, p: float, dim: int, eps: float) -> Bounded:
    return undefined_unless_finite(input / clipped(_length(input, p, dim), eps, None))


def normalize_backward(grad: Bounded, input: Bounded, p: float, dim: int, eps: float) -> Bounded:
    length, axes = _length(input, p, dim), _axes(input, dim)
    divisor = clipped(length, eps, None)
    along = in_any_order(
        (grad * (input / divisor / divisor)).sum(axes),
        grad,
        input,
        *[divisor, inverse(divisor)] * 2,
    )
    through = choose(length, eps, zero(along), along, kink=True)
    return grad / divisor - vector_norm_backward(through, input, p, axes, True)


def cosine_similarity(x1: Bounded, x2: Bounded, dim: int, eps: float) -> Bounded:
    return (normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps)).sum(_axes(x1, dim))


def cosine_similarity_backward(
    grad: Bounded, x1: Bounded, x2: Bounded, dim: int, eps: float
) -> Gradients:
    def towards(x: Bounded, other: Bounded) -> Bounded:
        slope = normalize_backward(
            _kept(grad, x, dim) * normalize(other, 2, dim, eps), x, 2, dim, eps
        )
        # PyTorch raises a length to `eps` without telling autograd.
        return undefined_where(_length(x, 2, dim).value <= 2 * eps, slope)

    return {"x1": towards(x1, x2), "x2": towards(x2, x1)}


def _shares(input: Bounded, axes: Shape) -> Bounded:
    weights = exp(input - held(input.max(axes)))
    return weights / weights.sum(axes)


def _log_shares(input: Bounded, axes: Shape) -> Bounded:
    shifted = input - held(input.max(axes))
    return shifted - log(exp(shifted).sum(axes))


def _log_total(input: Bounded, axes: Shape) -> Bounded:
    shift = _shift(input, axes)
    return shift + log(exp(input - shift).sum(axes))


def softmax(input: Bounded, dim: int) -> Bounded:
    return saturating(of_scores(_shares, input, _axes(input, dim), np.exp))


def softmax_backward(grad: Bounded, input: Bounded, dim: int) -> Bounded:
    output, axes = stored(softmax(input, dim)), _axes(input, dim)
    usual = output * centre(grad, (grad * output).sum(axes))
    return refined(usual, partial(conditioned.softmax_gradient, axes=axes), grad, input)


def log_softmax(input: Bounded, dim: int) -> Bounded:
    axes = _axes(input, dim)
    usual = of_scores(_log_shares, input, axes, np.positive)
    return refined(usual, partial(conditioned.log_softmax, axes=axes), input)


def log_softmax_backward(grad: Bounded, input: Bounded, dim: int) -> Bounded:
    axes = _axes(input, dim)
    usual = grad - exp(stored(log_softmax(input, dim))) * grad.sum(axes)
    return refined(usual, partial(conditioned.log_softmax_gradient, axes=axes), grad, input)


def logsumexp(input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    axes = _axes(input, dim)
    usual = total_of_scores(_log_total, input, axes)
    return refined(usual, partial(conditioned.logsumexp, axes=axes), input)


def logsumexp_backward(grad: Bounded, input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    axes, output = _axes(input, dim), stored(logsumexp(input, dim, keepdim))
    share = exp(input - undefined_unless_finite(output))
    if input.arithmetic.refines:
        share = cancelling(share, np.positive, _shares(input, axes), share=True)
    return _kept(grad, input, dim) * share


def _shift(input: Bounded, dim: int | Shape) -> Bounded:
    peak = input.max(_axes(input, dim)).value
    return input.exactly(np.where(np.isfinite(peak), peak, 0))


def _drift(size: Bounded, dim: int) -> Array:
    """How far a running logarithm of this size moves, if it is rounded at every step."""
    axes = _axes(size, dim)
    largest = size.exactly(
        np.nan_to_num(np.abs(size.value), posinf=0).max(axes, keepdims=True, initial=0) + 1
    )
    return np.asarray(accumulate(np.asarray, largest, 2 * size.count(axes)).radius)


def logcumsumexp(input: Bounded, dim: int) -> Bounded:
    # A kernel may differentiate the shift too.
    shift = input.max(_axes(input, dim)) if input.arithmetic.over else _shift(input, dim)
    output = undefined_unless_finite(shift + log(cumsum(exp(input - shift), dim)))
    return output.widened(_drift(output, dim))


def logcumsumexp_backward(grad: Bounded, input: Bounded, dim: int) -> Bounded:
    """A kernel takes this sum in logarithms too, those of the gradient included."""
    shift, output = _shift(input, dim), stored(logcumsumexp(input, dim))
    shares = grad * exp(shift - output)
    logs = output.exactly(
        np.abs(output.value) + np.abs(np.log(np.abs(grad.value) + (grad.value == 0)))
    )
    shares = shares.widened(np.abs(shares.value) * _drift(logs, dim))
    return in_any_order(exp(input - shift) * cumsum(shares, dim, backwards=True), shares)
