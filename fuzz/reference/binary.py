"""Functions of two or three numbers."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ulpfuzz.arithmetic import library as lib
from ulpfuzz.arithmetic import steps
from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.dual import Dual, not_smooth
from ulpfuzz.arithmetic.steps import (
    cancelling,
    in_any_order,
    spread_over,
    stored,
    sum_to,
    undefined_where,
    where,
)
from ulpfuzz.strategies.dtypes import Array

from . import conditioned
from .elementwise import Gradients, inverse, magnitude

Operator = Callable[..., Bounded]


def _unbroadcast(input: Bounded, other: Bounded, first: Bounded, second: Bounded) -> Gradients:
    return {"input": sum_to(first, input.shape), "other": sum_to(second, other.shape)}


def add(input: Bounded, other: Bounded, alpha: float) -> Bounded:
    return input + other * alpha


def add_backward(grad: Bounded, input: Bounded, other: Bounded, alpha: float) -> Gradients:
    return _unbroadcast(input, other, grad, grad * alpha)


def sub(input: Bounded, other: Bounded, alpha: float) -> Bounded:
    return input - other * alpha


def sub_backward(grad: Bounded, input: Bounded, other: Bounded, alpha: float) -> Gradients:
    return _unbroadcast(input, other, grad, -grad * alpha)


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
        zero = steps.zero(grad)
        return {"input": spread_over(zero, input), "other": spread_over(zero, other)}
    slope = in_any_order(-grad * (input / other / other), grad, input, *[other, inverse(other)] * 2)
    return _unbroadcast(input, other, grad / other, slope)


def floor_divide(input: Bounded, other: Bounded) -> Bounded:
    return div(input, other, "floor")


def floor_divide_backward(grad: Bounded, input: Bounded, other: Bounded) -> Gradients:
    return div_backward(grad, input, other, "floor")


def _modulo(function: Operator, mode: str) -> tuple[Operator, Callable[..., Gradients]]:
    def forward(input: Bounded, other: Bounded) -> Bounded:
        # The lowest integer divided by -1 overflows, and hardware traps on its remainder too.
        result = function(input, other)
        if np.dtype(input.arithmetic.dtype).kind == "f":
            # A rest that may be flushed to zero may also escape the change of sign.
            rest = lib.fmod(input, other) + 0
            return steps.undefined_where(
                (rest.value != 0) & (np.abs(rest.value) <= rest.radius) & (mode == "floor"), result
            )
        return result.widened(div(input, other, mode).radius)

    def backward(grad: Bounded, input: Bounded, other: Bounded) -> Gradients:
        # At a whole quotient the function jumps, and the slope of either side is right.
        jump = steps.stepped(np.floor if mode == "floor" else np.trunc, input / other).radius
        times = stored(div(input, other, mode)).widened(jump)
        return _unbroadcast(input, other, grad, -grad * times)

    return forward, backward


fmod, fmod_backward = _modulo(lib.fmod, "trunc")
remainder, remainder_backward = _modulo(lib.remainder, "floor")


def _extreme(
    pick: Callable[[Array, Array], Array], side: int
) -> tuple[Operator, Callable[..., Gradients]]:
    def backward(grad: Bounded, input: Bounded, other: Bounded) -> Gradients:
        lead, none = (input - other) * side, steps.zero(grad)
        shares = (steps.choose(lead, 0, *pair, kink=True) for pair in ((none, grad), (grad, none)))
        return _unbroadcast(input, other, *shares)

    return lambda input, other: steps.picking(pick, input, other), backward


maximum, maximum_backward = _extreme(np.maximum, 1)
minimum, minimum_backward = _extreme(np.minimum, -1)
fmax, fmax_backward = _extreme(np.fmax, 1)
fmin, fmin_backward = _extreme(np.fmin, -1)


def pow(input: Bounded, exponent: Bounded) -> Bounded:
    result = lib.power(input, exponent)
    # Whether an exponent is whole matters for a negative base, however close it is.
    return undefined_where(
        np.asarray((exponent.radius != 0) & (input.value <= input.radius)), result
    )


def pow_backward(grad: Bounded, input: Bounded, exponent: Bounded) -> Gradients:
    lower = steps.where(
        exponent.value == np.rint(exponent.value),
        steps.without_rounding(lambda whole: whole - 1, exponent),
        exponent - 1,
    )
    slope = undefined_where(input.value == 0, exponent * pow(input, lower))
    power, logarithm = stored(pow(input, exponent)), lib.log(input)
    return {
        "input": sum_to(in_any_order(grad * slope, grad, exponent), input.shape),
        "exponent": sum_to(
            in_any_order(grad * (power * logarithm), grad, logarithm), exponent.shape
        ),
    }


def _signed_zeros(result: Bounded, *operands: Bounded) -> Bounded:
    """The sign of a zero is lost when it is flushed, or left out of a sparse tensor."""
    for x in operands:
        result = undefined_where(
            np.asarray((np.abs(x.value) <= x.radius) & (x.radius != 0)), result
        )
    return result


def atan2(input: Bounded, other: Bounded) -> Bounded:
    return _signed_zeros(lib.atan2(input, other), input, other)


def atan2_backward(grad: Bounded, input: Bounded, other: Bounded) -> Gradients:
    scale = inverse(input * input + other * other)
    slopes = (in_any_order(grad * x * scale, grad, x, scale) for x in (other, -input))
    return _unbroadcast(input, other, *slopes)


def hypot(input: Bounded, other: Bounded) -> Bounded:
    return lib.hypot(input, other)


def hypot_backward(grad: Bounded, input: Bounded, other: Bounded) -> Gradients:
    output = steps.undefined_unless_finite(stored(hypot(input, other)))
    first, second = (steps.either(grad * (x / output), grad * x / output) for x in (input, other))
    return _unbroadcast(input, other, first, second)


def xlogy(input: Bounded, other: Bounded) -> Bounded:
    none, nan = (input.value == 0) & (input.radius == 0), other.value != other.value
    result = where(np.asarray(none & ~nan), steps.zero(input), input * lib.log(other))
    # For 0 and NaN, PyTorch documents NaN, and JAX and TensorFlow document 0.
    disputed = none & nan & (not input.arithmetic.follows_pytorch)
    return steps.undefined_where(np.asarray(disputed), result)


def xlogy_backward(grad: Bounded, input: Bounded, other: Bounded) -> Gradients:
    slope = in_any_order(grad * input / other, grad, input, inverse(other))
    return _unbroadcast(input, other, grad * lib.log(other), not_smooth(other.value < 0, slope))


def copysign(input: Bounded, other: Bounded) -> Bounded:
    result = where(np.signbit(other.value), -magnitude(input), magnitude(input))
    return _signed_zeros(undefined_where(np.isnan(other.value), result), other)


def copysign_backward(grad: Bounded, input: Bounded, other: Bounded) -> Gradients:
    along = steps.undefined_unless_finite(copysign(grad.lift(1), other) * grad)
    slope = undefined_where(
        ~np.isfinite(input.value), steps.choose(input, 0, -along, along, kink=True)
    )
    if isinstance(input, Dual):
        # The sign may be taken as a quotient, whose derivative is a difference of equal terms.
        slope = steps.either(slope, grad * (copysign(input, other) / input))
    return {"input": sum_to(slope, input.shape), "other": spread_over(steps.zero(grad), other)}


def _log_of_sum(base: float | None) -> tuple[Operator, Callable[..., Gradients]]:
    """None is the natural base."""
    unit = math.log(base) if base else 1

    def forward(input: Bounded, other: Bounded) -> Bounded:
        peak = steps.picking(np.maximum, input, other)
        rest = lib.log1p(lib.exp(-magnitude(input - other) * unit)) / unit
        total = steps.refined(peak + rest, partial(conditioned.log_of_sum, base=base), input, other)
        return where(np.isinf(peak.value), peak, total)

    def backward(grad: Bounded, input: Bounded, other: Bounded) -> Gradients:
        output = steps.undefined_unless_finite(stored(forward(input, other)))

        def share(own: Bounded, rest: Bounded) -> Bounded:
            usual = steps.saturating(lib.decay((own - output) * unit))
            best = partial(conditioned.share_of_sum, base=base)
            return undefined_where(
                ~np.isfinite(output.value), cancelling(usual, best, own, rest, share=True)
            )

        return _unbroadcast(input, other, grad * share(input, other), grad * share(other, input))

    return forward, backward


logaddexp, logaddexp_backward = _log_of_sum(None)
logaddexp2, logaddexp2_backward = _log_of_sum(2)


def lerp(input: Bounded, end: Bounded, weight: Bounded) -> Bounded:
    # A kernel may start from either end.
    forward, backward = input + weight * (end - input), end - (1 - weight) * (end - input)
    return steps.undefined_unless_finite(steps.either(forward, backward))


def lerp_backward(grad: Bounded, input: Bounded, end: Bounded, weight: Bounded) -> Gradients:
    return {
        "input": sum_to(steps.either(grad * (1 - weight), grad - grad * weight), input.shape),
        "end": sum_to(grad * weight, end.shape),
        "weight": sum_to(grad * (end - input), weight.shape),
    }


def addcmul(input: Bounded, tensor1: Bounded, tensor2: Bounded, value: float) -> Bounded:
    return input + in_any_order(tensor1 * tensor2 * value, tensor1, tensor2, value)


def addcmul_backward(
    grad: Bounded, input: Bounded, tensor1: Bounded, tensor2: Bounded, value: float
) -> Gradients:
    first, second = (in_any_order(grad * x * value, grad, x, value) for x in (tensor2, tensor1))
    return {
        "input": sum_to(grad, input.shape),
        "tensor1": sum_to(first, tensor1.shape),
        "tensor2": sum_to(second, tensor2.shape),
    }


def addcdiv(input: Bounded, tensor1: Bounded, tensor2: Bounded, value: float) -> Bounded:
    return input + in_any_order(tensor1 / tensor2 * value, tensor1, inverse(tensor2), value)


def addcdiv_backward(
    grad: Bounded, input: Bounded, tensor1: Bounded, tensor2: Bounded, value: float
) -> Gradients:
    scale = inverse(tensor2)
    slopes = div_backward(grad * value, tensor1, tensor2, None)
    first = in_any_order(slopes["input"], grad, value, scale)
    second = in_any_order(slopes["other"], grad, value, tensor1, *[tensor2, scale] * 2)
    return {"input": sum_to(grad, input.shape), "tensor1": first, "tensor2": second}
