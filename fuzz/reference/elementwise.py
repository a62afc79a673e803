"""Elementwise ops."""

import math

import numpy as np

from ulpfuzz.oracle import steps
from ulpfuzz.oracle.bounded import Bounded, Choice
from ulpfuzz.oracle.steps import saturating, spread_over, stored, sum_to

Gradients = dict[str, Bounded]

_CUBIC = 0.044715
_TANH_SLOPE = math.sqrt(2 / math.pi)


def _unbroadcast(input: Bounded, other: Bounded, first: Bounded, second: Bounded) -> Gradients:
    return {"input": sum_to(first, input.shape), "other": sum_to(second, other.shape)}


def add(input: Bounded, other: Bounded, alpha: float) -> Bounded:
    return input + other * alpha


def add_backward(grad: Bounded, input: Bounded, other: Bounded, alpha: float) -> Gradients:
    return _unbroadcast(input, other, grad, grad * alpha)


def mul(input: Bounded, other: Bounded) -> Bounded:
    return input * other


def mul_backward(grad: Bounded, input: Bounded, other: Bounded) -> Gradients:
    return _unbroadcast(input, other, grad * other, grad * input)


def div(input: Bounded, other: Bounded, rounding_mode: str | None) -> Bounded:
    if rounding_mode is None:
        return input / other
    return steps.quotient(input, other, {"floor": np.floor, "trunc": np.trunc}[rounding_mode])


def div_backward(
    grad: Bounded, input: Bounded, other: Bounded, rounding_mode: str | None
) -> Gradients:
    if rounding_mode is not None:
        zero = grad.exactly(np.zeros(()))
        return {"input": spread_over(zero, input), "other": spread_over(zero, other)}
    inverse = other.lift(1) / other
    slope = steps.in_any_order(-grad * (input / other / other), grad, input, *[other, inverse] * 2)
    return _unbroadcast(input, other, grad / other, slope)


def _kinked(grad: Bounded, input: Bounded, left: float, right: float) -> Bounded | Choice:
    """The gradient of a function whose slope steps from `left` to `right` at 0."""
    low = np.where(input.value - input.radius > 0, right, left)
    high = np.where(input.value + input.radius < 0, left, right)
    low, high = (np.where(np.isnan(input.value), np.nan, slope) for slope in (low, high))
    return steps.any_between(grad * grad.exactly(low), grad * grad.exactly(high))


def abs(input: Bounded) -> Bounded:
    # Adding 0 finds the one integer whose absolute value overflows.
    magnitude = steps.without_rounding(np.abs, input)
    return magnitude if np.dtype(input.arithmetic.dtype).kind == "f" else magnitude + 0


def abs_backward(grad: Bounded, input: Bounded) -> Bounded | Choice:
    return _kinked(grad, input, -1, 1)


def relu(input: Bounded) -> Bounded:
    return steps.without_rounding(lambda x: np.maximum(x, 0), input)


def relu_backward(grad: Bounded, input: Bounded) -> Bounded | Choice:
    return _kinked(grad, input, 0, 1)


def exp(input: Bounded) -> Bounded:
    return steps.exp(input)


def exp_backward(grad: Bounded, input: Bounded) -> Bounded:
    return grad * stored(exp(input))


def log(input: Bounded) -> Bounded:
    return steps.log(input)


def log_backward(grad: Bounded, input: Bounded) -> Bounded:
    return grad / input


def tanh(input: Bounded) -> Bounded:
    return steps.tanh(input)


def tanh_backward(grad: Bounded, input: Bounded) -> Bounded:
    output = stored(tanh(input))
    return grad * (1 - output * output)


def sigmoid(input: Bounded) -> Bounded:
    return saturating(steps.logistic(input))


def sigmoid_backward(grad: Bounded, input: Bounded) -> Bounded:
    output = stored(sigmoid(input))
    return grad * (output * (1 - output))


def _gelu_gate(input: Bounded, approximate: str) -> Bounded:
    """From -1 to 1."""
    if approximate == "tanh":
        return saturating(tanh(_TANH_SLOPE * (input + _CUBIC * (input * input * input))))
    return saturating(steps.erf(input * math.sqrt(0.5)))


def gelu(input: Bounded, approximate: str) -> Bounded:
    return 0.5 * input * (1 + _gelu_gate(input, approximate))


def gelu_backward(grad: Bounded, input: Bounded, approximate: str) -> Bounded:
    gate, square = _gelu_gate(input, approximate), input * input
    if approximate == "tanh":
        slope = (1 - gate * gate) * (_TANH_SLOPE * (1 + 3 * _CUBIC * square))
    else:
        slope = _TANH_SLOPE * exp(-0.5 * square)
    return grad * (0.5 * (1 + gate) + 0.5 * input * slope)
