"""Formulas that do not cancel, on plain arrays, for the values whose textbook formula does.

One that has a root where two terms meet returns those terms: there, no formula can do better.
"""

import numpy as np

from ulpfuzz.arithmetic.library import complementary_error, polygamma, sigmoid, special
from ulpfuzz.strategies.dtypes import Array, Shape

CUBIC = 0.044715
"""The coefficient in the tanh form of gelu."""
_ORDER = 12
"""Terms of a series that are enough for extended precision, up to an argument of 1."""

Terms = tuple[Array, ...]


def _pi(like: Array) -> Array:
    return np.asarray(4 * np.arctan(like.dtype.type(1)))


def _softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, 0))


def sigmoid_slope(x: Array) -> Array:
    return np.asarray(sigmoid(x) * sigmoid(-x))


def tanh_slope(x: Array) -> Array:
    return 4 * sigmoid_slope(2 * x)


def atanh_slope(x: Array) -> Array:
    return np.asarray(1 / ((1 - x) * (1 + x)))


def asin_slope(x: Array) -> Array:
    return np.asarray(np.sqrt(atanh_slope(x)))


def acosh_slope(x: Array) -> Array:
    return np.asarray(np.sqrt(-atanh_slope(x)))


def erfinv_slope(x: Array) -> Array:
    size = np.abs(x)
    return np.asarray(np.sqrt(_pi(x)) / 2 * special("erfcx")(special("erfinv")(size)) / (1 - size))


def reflected_digamma(x: Array) -> Terms:
    return special("digamma")(1 - x), -_pi(x) / np.tan(_pi(x) * (x - np.rint(x)))


def reflected_trigamma(x: Array) -> Array:
    return np.asarray((_pi(x) / _half_turns(x)[0]) ** 2 - polygamma(1, 1 - x))


def logit(x: Array) -> Array:
    return np.asarray(np.where(x > 0.25, np.log1p((2 * x - 1) / (1 - x)), np.log(x / (1 - x))))


def _cosine_less_sine(x: Array, sign: int) -> Array:
    """x cos x - sin x for a small x, or with a `sign` of 1, x cosh x - sinh x."""
    term, total = x, np.zeros_like(x)
    for order in range(2, 2 * _ORDER, 2):
        term = term * sign * x * x / (order * (order + 1))
        total = total + order * term
    return total


def _half_turns(x: Array) -> Terms:
    """The sine and cosine of pi x."""
    whole = np.rint(x)
    sign, rest = 1 - 2 * (whole % 2), x - whole
    return sign * np.sin(_pi(x) * rest), sign * np.sin(_pi(x) * (0.5 - np.abs(rest)))


def sinc(x: Array) -> Array:
    return np.asarray(_half_turns(x)[0] / (_pi(x) * x))


def sinc_slope(x: Array) -> Terms:
    angle, (sine, cosine) = _pi(x) * x, _half_turns(x)
    small = np.abs(angle) < 1
    first = np.where(small, _cosine_less_sine(angle, -1), angle * cosine)
    return first / (angle * x), np.where(small, 0, -sine) / (angle * x)


def tanhshrink(x: Array) -> Array:
    return np.where(np.abs(x) < 1, _cosine_less_sine(x, 1) / np.cosh(x), x - np.tanh(x))


def silu_slope(x: Array) -> Terms:
    return sigmoid(x), x * sigmoid_slope(x)


def mish_slope(x: Array) -> Terms:
    return np.tanh(_softplus(x)), x * sigmoid(x) * tanh_slope(_softplus(x))


def _gelu_gate(x: Array, approximate: str) -> Terms:
    """From 0 to 1, and its slope."""
    if approximate == "tanh":
        rate = 2 * np.sqrt(2 / _pi(x))
        cubic = x.dtype.type(str(CUBIC))  # The tail magnifies a float64's rounding 500 times.
        inner = rate * (x + cubic * x * x * x)
        return sigmoid(inner), sigmoid_slope(inner) * rate * (1 + 3 * cubic * x * x)
    density = np.exp(-x * x / 2) / np.sqrt(2 * _pi(x))
    return complementary_error(-x / np.sqrt(x.dtype.type(2))) / 2, density


def gelu(x: Array, approximate: str) -> Array:
    return np.asarray(x * _gelu_gate(x, approximate)[0])


def gelu_slope(x: Array, approximate: str) -> Terms:
    gate, slope = _gelu_gate(x, approximate)
    return gate, x * slope


def log_of_sum(a: Array, b: Array, base: float | None) -> Array:
    unit = np.log(a.dtype.type(base)) if base else 1
    return np.asarray(np.maximum(a, b) + _softplus(-np.abs(a - b) * unit) / unit)


def share_of_sum(a: Array, b: Array, base: float | None) -> Array:
    return sigmoid((a - b) * (np.log(a.dtype.type(base)) if base else 1))


def logit_entropy(x: Array, target: Array, pos_weight: Array) -> Terms:
    return (1 - target) * _softplus(x), target * pos_weight * _softplus(-x)


def logit_entropy_slope(x: Array, target: Array, pos_weight: Array) -> Terms:
    return (1 - target) * sigmoid(x), -target * pos_weight * sigmoid(-x)


def _shifted(x: Array, axes: Shape) -> Terms:
    """The maximum, the scores less that, and the logarithm of the sum of their exponentials."""
    peak = x.max(axes, keepdims=True, initial=-np.inf)
    below = x - peak
    rest = np.where(below < 0, np.exp(below), 0).sum(axes, keepdims=True)
    return peak, below, np.log1p(rest + ((below == 0).sum(axes, keepdims=True) - 1))


def logsumexp(x: Array, axes: Shape) -> Array:
    peak, _, rest = _shifted(x, axes)
    return np.asarray(peak + rest)


def log_softmax(x: Array, axes: Shape) -> Array:
    _, below, rest = _shifted(x, axes)
    return np.asarray(below - rest)


def softmax_gradient(grad: Array, x: Array, axes: Shape) -> Array:
    _, below, rest = _shifted(x, axes)
    shares = np.exp(below - rest)
    apart = grad - np.where(below == 0, grad, -np.inf).max(axes, keepdims=True, initial=-np.inf)
    return np.asarray(shares * (apart - (shares * apart).sum(axes, keepdims=True)))


def log_softmax_gradient(grad: Array, x: Array, axes: Shape) -> Array:
    logs = log_softmax(x, axes)
    others = grad.sum(axes, keepdims=True) - grad
    return np.asarray(-grad * np.expm1(logs) - np.exp(logs) * others)
