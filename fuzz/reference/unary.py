"""Functions of one number, and casts."""

import math
from collections.abc import Callable

import numpy as np

from ulpfuzz.arithmetic import library as lib
from ulpfuzz.arithmetic import steps
from ulpfuzz.arithmetic.bounded import Bounded, Choice
from ulpfuzz.arithmetic.steps import (
    cancelling,
    either,
    in_any_order,
    refined,
    stored,
    undefined_where,
)
from ulpfuzz.strategies.dtypes import DTYPES, Array, DType, portable

from . import conditioned
from .elementwise import clipped, flat, inside, inverse, kinked, magnitude, with_slope

_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)


def _squared(x: Bounded) -> Bounded:
    return x * x


def _checked(x: Bounded) -> Bounded:
    """Adding 0 finds the one integer whose negative overflows."""
    return x if np.dtype(x.arithmetic.dtype).kind == "f" else x + 0


def _asin_slope(x: Bounded) -> Bounded:
    return cancelling(lib.rsqrt(1 - x * x), conditioned.asin_slope, x)


def _acosh_slope(x: Bounded) -> Bounded:
    usual = either(lib.rsqrt(x * x - 1), inverse(lib.sinh(stored(lib.acosh(x)))))
    return cancelling(usual, conditioned.acosh_slope, x)


def _atanh_slope(x: Bounded) -> Bounded:
    usual = either(inverse(1 - x * x), inverse(1 - x) / (1 + x))
    return cancelling(usual, conditioned.atanh_slope, x)


def usual_tanh_slope(x: Bounded) -> Bounded:
    return 1 - _squared(stored(lib.tanh(x)))


def _erfinv_slope(x: Bounded) -> Bounded:
    usual = lib.exp(_squared(stored(lib.erfinv(x)))) / _ERF_SLOPE
    return refined(usual, conditioned.erfinv_slope, x)


exp, exp_backward = with_slope(lib.exp, lambda x: stored(lib.exp(x)))
exp2, exp2_backward = with_slope(lib.exp2, lambda x: stored(lib.exp2(x)) * _LN2)
expm1, expm1_backward = with_slope(
    lib.expm1, lambda x: cancelling(stored(lib.expm1(x)) + 1, np.exp, x)
)
sqrt, sqrt_backward = with_slope(lib.sqrt, lambda x: 0.5 * inverse(stored(lib.sqrt(x))))
square, square_backward = with_slope(_squared, lambda x: 2 * x)
neg, neg_backward = with_slope(lambda x: _checked(-x), lambda x: x.lift(-1))
sin, sin_backward = with_slope(lib.sin, lib.cos)
cos, cos_backward = with_slope(lib.cos, lambda x: -lib.sin(x))
tan, tan_backward = with_slope(
    lib.tan, lambda x: either(1 + _squared(stored(lib.tan(x))), _squared(inverse(lib.cos(x))))
)
asin, asin_backward = with_slope(lib.asin, _asin_slope)
acos, acos_backward = with_slope(lib.acos, lambda x: -_asin_slope(x))
atan, atan_backward = with_slope(lib.atan, lambda x: inverse(1 + x * x))
sinh, sinh_backward = with_slope(lib.sinh, lib.cosh)
cosh, cosh_backward = with_slope(lib.cosh, lib.sinh)
tanh, tanh_backward = with_slope(
    lib.tanh, lambda x: cancelling(usual_tanh_slope(x), conditioned.tanh_slope, x)
)
asinh, asinh_backward = with_slope(
    lib.asinh, lambda x: either(lib.rsqrt(x * x + 1), inverse(lib.cosh(stored(lib.asinh(x)))))
)
acosh, acosh_backward = with_slope(lib.acosh, _acosh_slope)
atanh, atanh_backward = with_slope(lib.atanh, _atanh_slope)
erf, erf_backward = with_slope(lib.erf, lambda x: _ERF_SLOPE * lib.exp(-x * x))
erfc, erfc_backward = with_slope(lib.erfc, lambda x: -_ERF_SLOPE * lib.exp(-x * x))
erfinv, erfinv_backward = with_slope(lib.erfinv, _erfinv_slope)


def lgamma(input: Bounded) -> Bounded:
    return undefined_where(np.isneginf(input.value), lib.lgamma(input))


def _angle(x: Bounded) -> Bounded:
    return math.pi * (x - steps.stepped(np.trunc, x))


def _digamma(input: Bounded) -> Bounded:
    # Below 0, digamma is defined by reflection, whose two terms cancel.
    reflected = lib.digamma(1 - input) - math.pi * inverse(lib.tan(_angle(input)))
    reflected = cancelling(reflected, conditioned.reflected_digamma, input)
    return steps.where(input.value < 0, reflected, lib.digamma(input))


def lgamma_backward(grad: Bounded, input: Bounded) -> Bounded:
    return grad * _digamma(input)


def digamma(input: Bounded) -> Bounded:
    poles = (input.value <= 0) & ~(input.value % 1 > 0)
    return undefined_where(poles, _digamma(input))


def digamma_backward(grad: Bounded, input: Bounded) -> Bounded:
    reflected = _squared(math.pi * inverse(lib.sin(math.pi * input))) - lib.trigamma(1 - input)
    reflected = refined(reflected, conditioned.reflected_trigamma, input)
    return grad * steps.where(input.value < 0, reflected, lib.trigamma(input))


def identity_backward(grad: Bounded, input: Bounded) -> Bounded:
    return grad


def trigamma_backward(grad: Bounded, input: Bounded) -> Bounded:
    return grad * lib.tetragamma(input)


i0, i0_backward = with_slope(
    lambda x: undefined_where(np.isinf(x.value), lib.i0(magnitude(x))), lib.i1
)


def i1_backward(grad: Bounded, input: Bounded) -> Bounded:
    return grad * steps.where(input.value == 0, input.lift(0.5), i0(input) - lib.i1(input) / input)


def _logarithm(
    function: Callable[[Bounded], Bounded], divisor: Callable[[Bounded], Bounded]
) -> tuple[Callable[..., Bounded], Callable[..., Bounded]]:
    return lambda input: function(input), lambda grad, input: grad / divisor(input)


def _logarithm_in_base(
    function: Callable[[Bounded], Bounded], unit: float
) -> tuple[Callable[..., Bounded], Callable[..., Bounded]]:
    def backward(grad: Bounded, input: Bounded) -> Bounded:
        return either(grad / (input * unit), grad / unit / input)

    return lambda input: function(input), backward


log, log_backward = _logarithm(lib.log, lambda x: x)
log1p, log1p_backward = _logarithm(lib.log1p, lambda x: x + 1)
log2, log2_backward = _logarithm_in_base(lib.log2, _LN2)
log10, log10_backward = _logarithm_in_base(lib.log10, _LN10)


def logit(input: Bounded) -> Bounded:
    return cancelling(lib.log(input / (1 - input)), conditioned.logit, input)


def logit_backward(grad: Bounded, input: Bounded) -> Bounded:
    return undefined_where(~np.isfinite(logit(input).value), grad / (input * (1 - input)))


def rsqrt(input: Bounded) -> Bounded:
    return lib.rsqrt(input)


def rsqrt_backward(grad: Bounded, input: Bounded) -> Bounded:
    output = stored(rsqrt(input))
    return in_any_order(-0.5 * grad * (output * output * output), grad, output, output, output)


def reciprocal(input: Bounded) -> Bounded:
    return inverse(input)


def reciprocal_backward(grad: Bounded, input: Bounded) -> Bounded:
    output = stored(inverse(input))
    return in_any_order(-grad * (output * output), grad, output, output, input, input)


def sinc(input: Bounded) -> Bounded:
    angle = math.pi * input
    ratio = cancelling(lib.sin(angle) / angle, conditioned.sinc, input)
    return steps.where(input.value == 0, input.lift(1), ratio)


def sinc_backward(grad: Bounded, input: Bounded) -> Bounded:
    angle = math.pi * input
    slope = (angle * lib.cos(angle) - lib.sin(angle)) / (angle * input)
    slope = cancelling(slope, conditioned.sinc_slope, input)
    return grad * steps.where(input.value == 0, -(math.pi**2) / 3 * input, slope)


def abs(input: Bounded) -> Bounded:
    return _checked(magnitude(input))


def abs_backward(grad: Bounded, input: Bounded) -> Bounded | Choice:
    return kinked(grad, input, -1, 1)


def _in_steps(function: Callable[[Array], Array]) -> Callable[..., Bounded]:
    return lambda input: steps.stepped(function, input)


floor, ceil, round, trunc = map(_in_steps, (np.floor, np.ceil, np.rint, np.trunc))
floor_backward = ceil_backward = round_backward = trunc_backward = sign_backward = flat


def sign(input: Bounded) -> Bounded:
    # PyTorch gives 0 for a NaN, and the others a NaN.
    return undefined_where(np.asarray(input.value != input.value), steps.stepped(np.sign, input))


frac, frac_backward = with_slope(lambda x: x - steps.stepped(np.trunc, x), lambda x: x.lift(1))


def clamp(input: Bounded, min: float | None, max: float | None) -> Bounded:
    return clipped(input, min, max)


def clamp_backward(grad: Bounded, input: Bounded, min: float | None, max: float | None) -> Bounded:
    if min is not None and max is not None and min > max:
        return flat(grad, input)
    return inside(input, min, max, grad, steps.zero(grad))


def _to_float8(input: Bounded, target: DType, saturate: bool | None) -> Bounded | Choice:
    """Unless `saturate` says which, a value beyond the range may become the largest or overflow."""
    # A kernel may take a float64 or an integer through float32.
    single = portable(DTYPES["float32"].round(input.value))
    input = input.widened(np.where(np.isfinite(single), np.abs(single - input.value), 0))
    rounded = steps.stepped(target.nearest, input)
    beyond = np.abs(rounded.value) > target.largest
    clamped = steps.where(beyond, rounded.exactly(np.sign(rounded.value) * target.largest), rounded)
    overflowed = steps.where(
        beyond, rounded.exactly(portable(target.round(rounded.value))), rounded
    )
    doubt = (rounded.radius != 0) & (
        np.abs(np.abs(rounded.value) - target.largest) <= rounded.radius
    )
    overflowed = undefined_where(doubt, overflowed)
    if saturate is not None:
        return clamped if saturate else overflowed

    def nearest(actual: Array) -> Bounded:
        return steps.where(np.isfinite(actual), clamped, overflowed)

    return Choice(clamped, nearest, lambda: undefined_where(beyond | doubt, clamped))


def to(input: Bounded, dtype: str, saturate: bool | None) -> Bounded | Choice:
    if (target := DTYPES[dtype]).floating:
        return _to_float8(input, target, saturate) if target.byte else input
    if dtype == "bool":
        doubt = (np.abs(input.value) <= input.radius) & (input.radius != 0)
        return input.exactly(input.value != 0).widened(doubt * 1.0)
    whole = steps.stepped(np.trunc, input)
    fits = (whole.value >= target.lowest) & (whole.value < target.largest + 1)
    return undefined_where(~np.asarray(fits), whole)


def to_backward(grad: Bounded, input: Bounded, dtype: str, saturate: bool | None) -> Bounded:
    return grad
