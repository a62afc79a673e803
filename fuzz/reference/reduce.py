"""Reductions, and the softmax family."""

import builtins

import numpy as np

from ulpfuzz.oracle.bounded import Bounded, Choice
from ulpfuzz.oracle.steps import (
    any_between,
    centre,
    exp,
    in_any_order,
    log,
    saturating,
    spread_over,
    stored,
    undefined_unless_finite,
)
from ulpfuzz.strategies.dtypes import Shape
from ulpfuzz.strategies.ops.reduce import reduced_axes


def _axes(input: Bounded, dim: int | Shape) -> Shape:
    return reduced_axes(dim, input.ndim)


def _kept(grad: Bounded, input: Bounded, dim: Shape) -> Bounded:
    """`grad` with the reduced axes in place."""
    return grad.reshape(*input.reduced_shape(_axes(input, dim)))


def sum(input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    return input.sum(_axes(input, dim), final=True)


def sum_backward(grad: Bounded, input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    return spread_over(_kept(grad, input, dim), input)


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


def softmax(input: Bounded, dim: int) -> Bounded:
    axes = _axes(input, dim)
    weights = exp(input - input.max(axes))
    return saturating(weights / weights.sum(axes))


def softmax_backward(grad: Bounded, input: Bounded, dim: int) -> Bounded:
    output = stored(softmax(input, dim))
    return output * centre(grad, (grad * output).sum(_axes(input, dim)))


def log_softmax(input: Bounded, dim: int) -> Bounded:
    axes = _axes(input, dim)
    shifted = input - input.max(axes)
    return shifted - log(exp(shifted).sum(axes))


def log_softmax_backward(grad: Bounded, input: Bounded, dim: int) -> Bounded:
    return grad - exp(stored(log_softmax(input, dim))) * grad.sum(_axes(input, dim))


def logsumexp(input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    axes = _axes(input, dim)
    peak = input.max(axes).value
    shift = input.exactly(np.where(np.isfinite(peak), peak, 0))
    return shift + log(exp(input - shift).sum(axes))


def logsumexp_backward(grad: Bounded, input: Bounded, dim: Shape, keepdim: bool) -> Bounded:
    output = stored(logsumexp(input, dim, keepdim))
    return _kept(grad, input, dim) * exp(input - undefined_unless_finite(output))
