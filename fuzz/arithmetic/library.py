"""The functions of a maths library, and the one table of how far each may be off."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from ulpfuzz.strategies.dtypes import Array

from .bounded import Bounded, pointwise
from .plain import Function, Function2

_USUAL_ULPS = 4


def special(name: str) -> Callable[[Array], Array]:
    def apply(x: Array) -> Array:
        function = getattr(import_module("scipy.special"), name)  # Slow to import.
        return np.asarray(function(x.astype(np.float64) if x.dtype == np.longdouble else x))

    return apply


def _log_gamma_series() -> Array:
    """The coefficients of log Γ(1 - z)."""
    orders = np.arange(2.0, 30)
    return np.concatenate([[0, np.euler_gamma], special("zeta")(orders) / orders])


def _log_gamma(x: Array) -> Array:
    # SciPy's takes a reciprocal, which overflows for a subnormal.
    result = special("gammaln")(x)
    for root in (1, 2):  # There it is only absolutely accurate, and a series is better.
        if (near := np.abs(x - root) < 0.25).any():
            step = np.where(near, x - root, 0)
            series = np.polynomial.polynomial.polyval(-step, _log_gamma_series())
            result = np.where(
                near, (series + np.log1p(step) * (root - 1)).astype(result.dtype), result
            )
    return np.where(np.abs(x) < 1e-300, -np.log(np.abs(x)).astype(result.dtype), result)


def complementary_error(x: Array) -> Array:
    # SciPy's squares x in float64, which costs x² ULP.
    tail = special("erfcx")(np.maximum(x, 0.5)) * np.exp(-np.square(x.astype(np.longdouble)))
    plain = special("erfc")(x)
    return np.where(x > 0.5, tail.astype(plain.dtype), plain)


def _inverse_error(x: Array) -> Array:
    # SciPy's loses the sign of a zero.
    return np.asarray(
        np.copysign(special("erfinv")(x), x.astype(np.float64) if x.dtype == np.longdouble else x)
    )


def sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x > 0, 1, small) / (1 + small))


def _unary(
    apply: Callable[[Array], Array], ulps: int = _USUAL_ULPS, **options: Any
) -> Callable[[Bounded], Bounded]:
    function = Function(apply, ulps, **options)
    return pointwise(lambda x: x.arithmetic.apply(function, x))


def _binary(
    apply: Callable[[Array, Array], Array], ulps: int = _USUAL_ULPS, **options: Any
) -> Callable[[Bounded, Bounded], Bounded]:
    function = Function2(apply, ulps, **options)
    return pointwise(lambda a, b: a.arithmetic.combine(function, a, b))


def _power(base: Array, exponent: Array) -> Array:
    # np.power takes a square root for one exponent of 0.5, which differs at -inf and -0.
    return np.asarray(np.float_power(base, exponent), np.result_type(base, exponent))


def _whole_power(base: int, exponent: int) -> int | None:
    return None if exponent < 0 or (abs(base) > 1 and exponent > 64) else base**exponent


def _truncated_remainder(a: int, b: int) -> int | None:
    return abs(a) % abs(b) * (-1 if a < 0 else 1) if b else None


exp, exp2, expm1 = (_unary(f, exponential=True) for f in (np.exp, np.exp2, np.expm1))
log, log2, log10, log1p = map(_unary, (np.log, np.log2, np.log10, np.log1p))
sqrt, rsqrt = _unary(np.sqrt), _unary(lambda x: 1 / np.sqrt(x))
sin, cos, tan = (_unary(function, periodic=True) for function in (np.sin, np.cos, np.tan))
asin, acos, atan = map(_unary, (np.arcsin, np.arccos, np.arctan))
sinh, cosh, tanh = _unary(np.sinh), _unary(np.cosh), _unary(np.tanh, 8)
asinh, acosh, atanh = map(_unary, (np.arcsinh, np.arccosh, np.arctanh))
erf, erfc, erfinv = (_unary(f, 8) for f in (special("erf"), complementary_error, _inverse_error))
erf_beside_one = _unary(special("erf"), 8, scale=0.5)
"""Only ever added to 1, which a kernel may do in one call to erfc, at 4 ULP of 1."""
lgamma, digamma = (_unary(apply, 8, scale=1) for apply in (_log_gamma, special("digamma")))
"""Libraries are only absolutely accurate near the roots of these."""
log_of_exp = _unary(np.positive)
"""x, which a kernel may get back from a logarithm, with that function's allowance."""
decay = _unary(np.exp, flushes=True, exponential=True)
"""exp(x) for a negative x, which a kernel may get as 1 / (1 + exp(-x))."""
logistic = _unary(sigmoid, 5, flushes=True, exponential=True)
"""1 / (1 + exp(-x)), with the allowance of its three steps."""

power = _binary(_power, integers=_whole_power)
atan2, hypot = _binary(np.arctan2), _binary(np.hypot)
fmod = _binary(np.fmod, 0, jumps=True, integers=_truncated_remainder)
remainder = _binary(np.remainder, 1, jumps=True, integers=lambda a, b: a % b if b else None)
