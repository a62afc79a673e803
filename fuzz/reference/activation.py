"""Activation functions."""

import math
from functools import partial

import numpy as np

from ulpfuzz.arithmetic import library as lib
from ulpfuzz.arithmetic.bounded import Bounded, Choice
from ulpfuzz.arithmetic.dual import primal
from ulpfuzz.arithmetic.steps import (
    cancelling,
    choose,
    either,
    in_any_order,
    joined,
    saturating,
    stored,
    sum_to,
    undefined_unless_finite,
    undefined_where,
    where,
    zero,
)

from . import conditioned
from .conditioned import CUBIC
from .elementwise import (
    Gradients,
    clipped,
    inside,
    kinked,
    magnitude,
    positive_part,
    with_slope,
)
from .unary import usual_tanh_slope

_TANH_SLOPE = math.sqrt(2 / math.pi)
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def relu(input: Bounded) -> Bounded:
    return positive_part(input)


def relu_backward(grad: Bounded, input: Bounded) -> Bounded | Choice:
    return kinked(grad, input, 0, 1)


def leaky_relu(input: Bounded, negative_slope: float) -> Bounded:
    return choose(input, 0, input * negative_slope, input)


def leaky_relu_backward(grad: Bounded, input: Bounded, negative_slope: float) -> Bounded:
    return choose(input, 0, grad * negative_slope, grad, kink=True)


def _per_channel(weight: Bounded, input: Bounded) -> Bounded:
    return weight.reshape(*weight.shape[: input.ndim], *(1,) * (input.ndim - 2))


def prelu(input: Bounded, weight: Bounded) -> Bounded:
    slope = undefined_unless_finite(_per_channel(weight, input))
    return choose(input, 0, input * slope, input)


def prelu_backward(grad: Bounded, input: Bounded, weight: Bounded) -> Gradients:
    slope = _per_channel(weight, input)
    return {
        "input": choose(input, 0, grad * slope, grad, kink=True),
        "weight": sum_to(grad * -positive_part(-input), slope.shape),
    }


def hardtanh(input: Bounded, min_val: float, max_val: float) -> Bounded:
    return clipped(input, min_val, max_val)


def hardtanh_backward(grad: Bounded, input: Bounded, min_val: float, max_val: float) -> Bounded:
    return inside(input, min_val, max_val, grad, zero(grad))


def relu6(input: Bounded) -> Bounded:
    return hardtanh(input, 0, 6)


def relu6_backward(grad: Bounded, input: Bounded) -> Bounded:
    return hardtanh_backward(grad, input, 0, 6)


def hardsigmoid(input: Bounded) -> Bounded:
    return clipped(cancelling(input * (1 / 6) + 0.5, lambda x: (x + 3) / 6, input), 0, 1)


def hardsigmoid_backward(grad: Bounded, input: Bounded) -> Bounded:
    return inside(input + 3, 0, 6, grad * (1 / 6), zero(grad))


def hardswish(input: Bounded) -> Bounded:
    return input * relu6(6 * hardsigmoid(input)) / 6


def hardswish_backward(grad: Bounded, input: Bounded) -> Bounded:
    middle = grad * cancelling(input * (1 / 3) + 0.5, lambda x: (x + 1.5) / 3, input)
    return choose(
        input + 3, 0, zero(grad), choose(input + 3, 6, middle, grad, kink=True), kink=True
    )


def threshold(input: Bounded, threshold: float, value: float) -> Bounded:
    return where(np.isnan(input.value), input, choose(input, threshold, input.lift(value), input))


def threshold_backward(grad: Bounded, input: Bounded, threshold: float, value: float) -> Bounded:
    return choose(input, threshold, zero(grad), grad, kink=True)


def hardshrink(input: Bounded, lambd: float) -> Bounded:
    return where(np.isnan(input.value), input, choose(magnitude(input), lambd, zero(input), input))


def softshrink(input: Bounded, lambd: float) -> Bounded:
    return input - clipped(input, -lambd, lambd)


def hardshrink_backward(grad: Bounded, input: Bounded, lambd: float) -> Bounded:
    return choose(magnitude(input), lambd, zero(grad), grad, kink=True)


softshrink_backward = hardshrink_backward


def _exponential(input: Bounded, alpha: float, scale: float = 1, width: float = 1) -> Bounded:
    return choose(input, 0, saturating(lib.expm1(input * (1 / width))) * alpha, input) * scale


def _exponential_slope(input: Bounded, alpha: float, scale: float = 1, width: float = 1) -> Bounded:
    # A kernel may read the exponential back from the output.
    usual = (stored(lib.expm1(input * (1 / width)) * alpha) + alpha) * (1 / width)
    below = cancelling(usual, lambda x: np.exp(x / width) * alpha / width, input)
    return choose(input, 0, below, input.lift(1), kink=True) * scale


def elu(input: Bounded, alpha: float) -> Bounded:
    return _exponential(input, alpha)


def elu_backward(grad: Bounded, input: Bounded, alpha: float) -> Bounded:
    return grad * _exponential_slope(input, alpha)


def celu(input: Bounded, alpha: float) -> Bounded:
    return _exponential(input, alpha, width=alpha)


def celu_backward(grad: Bounded, input: Bounded, alpha: float) -> Bounded:
    return grad * _exponential_slope(input, alpha, width=alpha)


selu, selu_backward = with_slope(
    lambda x: _exponential(x, _SELU_ALPHA, _SELU_SCALE),
    lambda x: _exponential_slope(x, _SELU_ALPHA, _SELU_SCALE),
)


def _sigmoid(x: Bounded) -> Bounded:
    return saturating(lib.logistic(x))


def _sigmoid_slope(x: Bounded) -> Bounded:
    output = stored(_sigmoid(x))
    return cancelling(output * (1 - output), conditioned.sigmoid_slope, x)


def soft_positive_part(x: Bounded) -> Bounded:
    """log(1 + exp(x))"""
    return lib.log_of_exp(positive_part(x)) + saturating(lib.log1p(lib.exp(-magnitude(x))))


def soft_slope(x: Bounded) -> Bounded:
    """The sigmoid, which a kernel may get as exp(x - output)."""
    usual = saturating(lib.decay(x - stored(soft_positive_part(x))))
    return cancelling(usual, lib.sigmoid, x, share=True)


sigmoid, sigmoid_backward = with_slope(_sigmoid, _sigmoid_slope)
silu, silu_backward = with_slope(
    lambda x: x * _sigmoid(x),
    lambda x: cancelling(_sigmoid(x) * (1 + x * (1 - _sigmoid(x))), conditioned.silu_slope, x),
)


def _logsigmoid_slope(x: Bounded) -> Bounded:
    # The textbook's second derivative is that of 1 - sigmoid(x).
    return either(soft_slope(-x), 1 - _sigmoid(x)) if x.arithmetic.over else soft_slope(-x)


logsigmoid, logsigmoid_backward = with_slope(lambda x: -soft_positive_part(-x), _logsigmoid_slope)


def softsign(input: Bounded) -> Bounded:
    return input / (1 + magnitude(input))


def softsign_backward(grad: Bounded, input: Bounded) -> Bounded:
    """By the quotient rule."""
    divisor = 1 + magnitude(input)
    slope = grad / divisor - grad * (magnitude(input) / divisor / divisor)
    slope = cancelling(slope, lambda grad, divisor: grad / divisor / divisor, grad, divisor)
    return in_any_order(slope, grad, divisor, divisor)


def tanhshrink(input: Bounded) -> Bounded:
    return cancelling(input - lib.tanh(input), conditioned.tanhshrink, input)


def tanhshrink_backward(grad: Bounded, input: Bounded) -> Bounded:
    usual = grad - grad * usual_tanh_slope(input)
    return cancelling(usual, lambda grad, x: grad * np.tanh(x) ** 2, grad, input)


def _as_asked(x: Bounded, threshold: float, result: Bounded) -> Bounded:
    """A caller who raises the threshold so far has asked for exp(x), even where that overflows."""
    x = primal(x) if x.arithmetic.over else x
    if threshold < (limit := math.log(x.arithmetic.largest) - 1):
        return result
    return undefined_where(np.asarray((limit < x.value) & (x.value <= threshold)), result)


def softplus(input: Bounded, beta: float, threshold: float) -> Bounded:
    x = input * beta
    return _as_asked(x, threshold, choose(x, threshold, soft_positive_part(x) / beta, input))


def softplus_backward(grad: Bounded, input: Bounded, beta: float, threshold: float) -> Bounded:
    x = input * beta
    return _as_asked(x, threshold, choose(x, threshold, grad * soft_slope(x), grad, kink=True))


def mish(input: Bounded) -> Bounded:
    return input * lib.tanh(soft_positive_part(input))


def mish_backward(grad: Bounded, input: Bounded) -> Bounded:
    gate = lib.tanh(soft_positive_part(input))
    usual = gate + input * soft_slope(input) * (1 - gate * gate)
    return grad * cancelling(usual, conditioned.mish_slope, input)


def _gelu_gate(input: Bounded, approximate: str) -> Bounded:
    """From -1 to 1."""
    if approximate == "tanh":
        return saturating(lib.tanh(_TANH_SLOPE * (input + CUBIC * (input * input * input))))
    return saturating(lib.erf_beside_one(input * math.sqrt(0.5)))


def gelu(input: Bounded, approximate: str) -> Bounded:
    usual = 0.5 * input * (1 + _gelu_gate(input, approximate))
    return cancelling(usual, partial(conditioned.gelu, approximate=approximate), input)


def gelu_backward(grad: Bounded, input: Bounded, approximate: str) -> Bounded:
    gate, square = _gelu_gate(input, approximate), input * input
    if approximate == "tanh":
        slope = (1 - gate * gate) * (_TANH_SLOPE * (1 + 3 * CUBIC * square))
    else:
        slope = _TANH_SLOPE * lib.exp(-0.5 * square)
    usual = 0.5 * (1 + gate) + 0.5 * input * slope
    return grad * cancelling(usual, partial(conditioned.gelu_slope, approximate=approximate), input)


def _halves(input: Bounded, dim: int) -> list[Bounded]:
    return [input.rearranged(lambda x, i=i: np.split(x, 2, dim)[i]) for i in (0, 1)]  # type: ignore[misc]


def glu(input: Bounded, dim: int) -> Bounded:
    linear, gate = _halves(input, dim)
    return linear * _sigmoid(gate)


def glu_backward(grad: Bounded, input: Bounded, dim: int) -> Bounded:
    linear, gate = _halves(input, dim)
    parts = grad * _sigmoid(gate), in_any_order(grad * linear * _sigmoid_slope(gate), grad, linear)
    return joined(parts, dim)
