"""Loss functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ulpfuzz.arithmetic import library as lib
from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.dual import not_smooth
from ulpfuzz.arithmetic.steps import (
    cancelling,
    choose,
    either,
    in_any_order,
    saturating,
    spread_over,
    stored,
    undefined_unless_finite,
    undefined_where,
    where,
    zero,
)
from ulpfuzz.strategies.dtypes import Array, Shape

from . import conditioned
from .activation import soft_positive_part, soft_slope
from .elementwise import Gradients, clipped, inverse, magnitude
from .reduce import log_softmax, log_softmax_backward

_LOWEST_LOG = -100
_SMALLEST_VARIANCE = 1e-12
"""PyTorch's documented bounds in the binary cross entropy, and in its gradient."""

Optional = Bounded | None
Slopes = Callable[..., tuple[Bounded, Bounded]]


def _divisor(shape: Shape, reduction: str) -> int:
    return {"mean": math.prod(shape), "batchmean": math.prod(shape[:1])}.get(reduction, 1)


def _pairwise(
    each: Callable[..., Bounded], slopes: Slopes
) -> tuple[Callable[..., Bounded], Callable[..., Gradients]]:
    """From the loss of one element, and its slopes in the input and the target.

    `sets` are the leading axes of a stack of sets of values, which no reduction crosses.
    """

    def forward(
        input: Bounded, reduction: str, weight: Optional = None, sets: Shape = (), **arguments: Any
    ) -> Bounded:
        losses = each(input, **arguments) * (weight or 1)
        if reduction == "none":
            return losses
        total = losses.sum(tuple(range(len(sets), input.ndim)))
        return total / _divisor(input.shape[len(sets) :], reduction)

    def backward(
        grad: Bounded,
        input: Bounded,
        reduction: str,
        weight: Optional = None,
        sets: Shape = (),
        **arguments: Any,
    ) -> Gradients:
        share = grad * (weight or 1) / _divisor(input.shape[len(sets) :], reduction)
        found = (
            in_any_order(share * slope, grad, weight, slope) for slope in slopes(input, **arguments)
        )
        return {
            name: spread_over(x, input) for name, x in zip(("input", "target"), found, strict=True)
        }

    return forward, backward


def _of_the_gap(
    each: Callable[..., Bounded], slope: Callable[..., Bounded]
) -> tuple[Callable[..., Bounded], Callable[..., Gradients]]:
    def slopes(input: Bounded, target: Bounded, **params: float) -> tuple[Bounded, Bounded]:
        return (found := slope(input - target, **params)), -found

    return _pairwise(lambda input, target, **params: each(input - target, **params), slopes)


def _sign(x: Bounded) -> Bounded:
    return choose(x, 0, x.lift(-1), x.lift(1), kink=True)


def _huber(gap: Bounded, delta: float) -> Bounded:
    return choose(magnitude(gap), delta, 0.5 * gap * gap, delta * (magnitude(gap) - 0.5 * delta))


mse_loss, mse_loss_backward = _of_the_gap(lambda gap: gap * gap, lambda gap: 2 * gap)
l1_loss, l1_loss_backward = _of_the_gap(magnitude, _sign)
huber_loss, huber_loss_backward = _of_the_gap(
    _huber, lambda gap, delta: clipped(gap, -delta, delta)
)
smooth_l1_loss, smooth_l1_loss_backward = _of_the_gap(
    lambda gap, beta: _huber(gap, beta) / beta if beta else magnitude(gap),
    lambda gap, beta: clipped(gap, -beta, beta) / beta if beta else _sign(gap),
)


def _at_the_bound(input: Bounded) -> Array:
    """Where PyTorch bounds the slope by design, so that no derivative is the right one."""
    return np.asarray(input.value * (1 - input.value) <= 2 * _SMALLEST_VARIANCE)


def _entropy(input: Bounded, target: Bounded) -> Bounded:
    logs = (clipped(x, _LOWEST_LOG, None) for x in (lib.log(input), lib.log1p(-input)))
    return not_smooth(_at_the_bound(input), -(target * next(logs) + (1 - target) * next(logs)))


def _entropy_slopes(input: Bounded, target: Bounded) -> tuple[Bounded, Bounded]:
    bounded = _at_the_bound(input)
    return (
        undefined_where(bounded, (input - target) / (input * (1 - input))),
        undefined_where(bounded, lib.log1p(-input) - lib.log(input)),
    )


binary_cross_entropy, binary_cross_entropy_backward = _pairwise(_entropy, _entropy_slopes)


def _boost(target: Bounded, pos_weight: Optional) -> Bounded:
    return 1 + (pos_weight - 1) * target if pos_weight else target.lift(1)


def _logit_entropy(input: Bounded, target: Bounded, pos_weight: Optional) -> Bounded:
    usual = (1 - target) * input + _boost(target, pos_weight) * soft_positive_part(-input)
    operands = input, target, pos_weight or target.lift(1)
    return undefined_unless_finite(cancelling(usual, conditioned.logit_entropy, *operands))


def _logit_slopes(input: Bounded, target: Bounded, pos_weight: Optional) -> tuple[Bounded, Bounded]:
    boost = _boost(target, pos_weight)
    below, scale = soft_positive_part(-input), pos_weight or input.lift(1)
    towards_target = either(scale * below - soft_positive_part(input), (scale - 1) * below - input)
    chance, positive = saturating(lib.logistic(input)), target * (pos_weight or 1)
    forms = boost * (chance - 1) + (1 - target), (positive + 1 - target) * chance - positive
    by_softplus = either(
        (1 - target) - boost * soft_slope(-input),
        (1 - target) * soft_slope(input) - positive * soft_slope(-input),
    )
    usual, operands = (
        either(either(*forms), by_softplus),
        (input, target, pos_weight or target.lift(1)),
    )
    return cancelling(usual, conditioned.logit_entropy_slope, *operands), towards_target


binary_cross_entropy_with_logits, binary_cross_entropy_with_logits_backward = _pairwise(
    _logit_entropy, _logit_slopes
)


def _divergence(input: Bounded, target: Bounded, log_target: bool) -> Bounded:
    if log_target:
        return undefined_unless_finite(lib.exp(target) * (target - input))
    entropy = where(target.value == 0, zero(target), target * lib.log(target))
    return not_smooth(target.value == 0, undefined_unless_finite(entropy - target * input))


def _divergence_slopes(
    input: Bounded, target: Bounded, log_target: bool
) -> tuple[Bounded, Bounded]:
    if log_target:
        return -lib.exp(target), lib.exp(target) * (target - input) + lib.exp(target)
    return -target, lib.log(target) + target * inverse(target) - input


kl_div, kl_div_backward = _pairwise(_divergence, _divergence_slopes)


class _Classes:
    """How much each log-probability counts towards its sample's loss."""

    def __init__(
        self,
        input: Bounded,
        target: Bounded | Array,
        weight: Optional,
        ignore_index: int,
        reduction: str,
        label_smoothing: float = 0,
    ) -> None:
        self.axis, self.reduction = int(input.ndim > 1), reduction
        shape = tuple(size if axis == self.axis else 1 for axis, size in enumerate(input.shape))
        count = shape[self.axis]
        self.weight = weight.reshape(*shape) if weight else input.exactly(np.ones(shape))
        if isinstance(target, Bounded):
            wanted, counted = target, np.ones(input.shape, bool)
            self.divisor = input.lift(math.prod(input.shape) // count)
        else:
            labels = np.expand_dims(target, self.axis)
            counted = np.broadcast_to(labels != ignore_index, input.shape)
            chosen = (labels == np.arange(count).reshape(shape)) & counted
            wanted, counted = input.exactly(chosen), counted if label_smoothing else chosen
            self.divisor = where(chosen, self.weight, zero(input)).sum(tuple(range(input.ndim)))
        if label_smoothing:
            wanted = wanted * (1 - wanted.lift(label_smoothing)) + label_smoothing / count
        self.counted, self.shares = counted, where(counted, wanted * self.weight, zero(input))

    def loss(self, logs: Bounded) -> Bounded:
        terms = where(self.counted, -(self.shares * logs), zero(logs))
        total = terms.sum((self.axis,) if self.reduction == "none" else tuple(range(logs.ndim)))
        return undefined_unless_finite(total / self.divisor if self.reduction == "mean" else total)

    def spread(self, grad: Bounded) -> Bounded:
        """`grad`, for each sample."""
        if self.reduction == "none":
            return grad.rearranged(lambda x: np.expand_dims(x, self.axis))
        return grad / self.divisor if self.reduction == "mean" else grad


def nll_loss(input: Bounded, **arguments: Any) -> Bounded:
    return _Classes(input, **arguments).loss(input)


def nll_loss_backward(grad: Bounded, input: Bounded, **arguments: Any) -> Bounded:
    classes = _Classes(input, **arguments)
    return in_any_order(
        -classes.spread(grad) * classes.shares, grad, classes.weight, inverse(classes.divisor)
    )


def cross_entropy(input: Bounded, **arguments: Any) -> Bounded:
    # It is the loss of a log_softmax, whose output is stored.
    classes = _Classes(input, **arguments)
    return classes.loss(stored(log_softmax(input, classes.axis)))


def cross_entropy_backward(grad: Bounded, input: Bounded, **arguments: Any) -> Gradients:
    classes = _Classes(input, **arguments)
    towards_logs = stored(nll_loss_backward(grad, input, **arguments))
    kept = 1 - input.lift(arguments["label_smoothing"])
    return {
        "input": log_softmax_backward(towards_logs, input, classes.axis),
        "target": -classes.spread(grad)
        * kept
        * classes.weight
        * stored(log_softmax(input, classes.axis)),
    }
